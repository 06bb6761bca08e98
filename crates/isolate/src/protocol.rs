//! What the node, the launcher and the supervisors say to each other.
//!
//! The node first sends a [`StartRequest`] and gets a [`StartReply`]. From then on it sends [`Request`]s and
//! receives [`Event`](crate::Event)s, most of which the launcher relays from supervisors.
//!
//! A supervisor may be of an earlier release, so the JSON of [`SupervisorCommand`] and `Event` must stay
//! compatible. The samples in `tests/samples` check that.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_model::ContainerId;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::channel::Frame;
use crate::container::{Launch, Limits};
use crate::encoding::id_text;
use crate::enforcement::Enforcement;
use crate::error::{FileError, IoError, StartError};
use crate::files::{FileEntry, FileOp, Tree};
use crate::settings::Settings;
use crate::users::User;

/// The only argument of a process that is to be the launcher. Its standard input is the node's socket.
pub const LAUNCHER_ARGUMENT: &str = "__launcher";

/// The running program, even if its file has been replaced or lies where the caller cannot look.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// The first message to a new launcher process.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartRequest {
    pub settings: Settings,
    pub role: Role,
    pub node_pid: u32,
}

/// Why a launcher process was started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A daemon's first launcher.
    First,
    /// The replacement for a launcher that died while its daemon lived.
    Successor,
    /// A process that only keeps root. It forks a successor for each socket that the daemon sends it.
    Standby,
}

pub type StartReply = Result<LauncherInfo, StartError>;

/// What a launcher reports once it is ready.
#[derive(Debug, Serialize, Deserialize)]
pub struct LauncherInfo {
    pub pid: u32,
    pub enforcement: Enforcement,
    /// The containers that an earlier launcher left.
    pub inherited: Vec<Inherited>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inherited(#[serde(with = "id_text")] pub ContainerId);

/// A message from the node to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Sent by [`Self::launch_frame`]. The launcher reads only this header, and forwards the bytes unchanged.
    #[serde(skip_serializing)]
    Launch(LaunchHeader),
    /// A launch that could not be encoded. It goes through the launcher so that it fails like any other
    /// launch.
    Unsendable(#[serde(with = "id_text")] ContainerId, IoError),
    Command(#[serde(with = "id_text")] ContainerId, SupervisorCommand),
    Adopt(#[serde(with = "id_text")] ContainerId),
    Forget(#[serde(with = "id_text")] ContainerId),
    Check {
        is_thorough: bool,
    },
    /// A job comes with its own socket for the answer, so that a slow job delays nothing else.
    Job(User, WorkerJob),
}

impl Request {
    /// Encodes a launch once for both of its readers. The launcher parses the frame as [`Request::Launch`],
    /// and the supervisor as [`SupervisorCommand::Launch`], so the two variants must have the same name.
    pub(crate) fn launch_frame(launch: Launch) -> io::Result<Frame> {
        Frame::new(&SupervisorCommand::Launch(Box::new(launch)))
    }
}

/// What the launcher reads of a [`Launch`].
#[derive(Debug, Deserialize)]
pub struct LaunchHeader {
    #[serde(with = "id_text")]
    pub id: ContainerId,
    pub docker: Option<IgnoredAny>,
}

/// A message from the launcher to a container's supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorCommand {
    /// Starts a container on an idle supervisor. The container's reattach socket may be passed along with it.
    Launch(Box<Launch>),
    Stop {
        grace: Duration,
    },
    Signal(i32),
    SetLimits(Limits),
    /// The state directory was removed and created again. The container's new reattach socket is passed
    /// along.
    Reattach,
}

/// Work for a worker: a short-lived process that the launcher forks to do one thing with a user's rights.
#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerJob {
    /// The answer is a [`FileAnswer`].
    File(FileJob),
    /// The answer is a [`TreeSize`](crate::TreeSize) for each tree.
    Measure(Vec<Tree>),
    /// The answer lists the [`OpenFile`](crate::OpenFile)s in this application's shared directory.
    FindWriters(PathBuf),
    /// The answer is a `Result<(), LaunchError>`, with the socket that leads to the helper process.
    #[serde(rename = "Task")]
    Helper { args: Vec<OsString>, env: Vec<(OsString, OsString)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileJob {
    Apply(Vec<FileOp>),
    /// The answer comes with the file's descriptor.
    Open(PathBuf),
    List(PathBuf),
    /// `Claim`, `RemoveLeftover` and `OpenState` run with the launcher's own privilege.
    Claim(PathBuf, u32),
    RemoveLeftover(PathBuf),
    OpenState(PathBuf),
}

/// The entries are empty except for [`FileJob::List`].
pub type FileAnswer = Result<Vec<FileEntry>, FileError>;

impl FileJob {
    /// The path to name when the job as a whole fails.
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Open(path)
            | Self::List(path)
            | Self::Claim(path, _)
            | Self::RemoveLeftover(path)
            | Self::OpenState(path) => path,
            Self::Apply(steps) => steps.first().map_or(Path::new("."), FileOp::path),
        }
    }
}
