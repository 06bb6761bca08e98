//! What the node, the launcher and the supervisors say to each other.
//!
//! The node first sends a [`Start`] and gets a [`Greeting`]. From then on it sends
//! [`Request`]s and receives [`Event`](crate::Event)s, most of which the launcher relays from supervisors.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use mohair_model::{ContainerId, Usage};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Cause, Enforcement, FileOp, Launch, Limits, Settings, StartError, Tree, User};

/// The only argument of a process that is to be the launcher. Its standard input is the node's socket.
pub const LAUNCHER_ARGUMENT: &str = "__launcher";

/// This very program, even if its file has been replaced or lies where the caller cannot look.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub settings: Settings,
    pub role: Role,
    pub node_pid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A daemon's first launcher.
    First,
    /// A launcher in place of one that died while its daemon lived.
    Successor,
    /// No launcher itself. It forks a successor for each socket that the daemon sends it.
    Standby,
}

pub type Greeting = Result<Welcome, StartError>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub pid: u32,
    pub enforcement: Enforcement,
    /// The containers that an earlier launcher left.
    pub inherited: Vec<Inherited>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inherited(#[serde(with = "id_text")] pub ContainerId);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Sent as an [`Order::Launch`], which the launcher passes on as it came.
    #[serde(skip_serializing)]
    Launch(Heading),
    /// A launch that could not be put into a message. It fails by the same route as any other.
    Unsendable(#[serde(with = "id_text")] ContainerId, Cause),
    Order(#[serde(with = "id_text")] ContainerId, Order),
    Adopt(#[serde(with = "id_text")] ContainerId),
    Forget(#[serde(with = "id_text")] ContainerId),
    Check {
        is_thorough: bool,
    },
    /// Comes with a socket of its own for the answer, so that a slow one holds up nothing else.
    Job(User, Job),
}

/// What the launcher reads of a [`Launch`].
#[derive(Debug, Deserialize)]
pub struct Heading {
    #[serde(with = "id_text")]
    pub id: ContainerId,
    pub docker: Option<IgnoredAny>,
}

/// For a container's supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Only to a supervisor that has no container. It may come with a socket on which to await later launchers.
    Launch(Box<Launch>),
    Stop {
        grace: Duration,
    },
    Signal(i32),
    SetLimits(Limits),
    /// The state folder was removed and made again. Comes with the container's socket in the new one.
    Reattach,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered with a [`FileAnswer`].
    File(FileJob),
    /// Answered with a [`TreeSize`](crate::TreeSize) for each tree.
    Measure(Vec<Tree>),
    /// Answered with the [`OpenFile`](crate::OpenFile)s in this application's shared folder.
    FindWriters(PathBuf),
    /// Answered with `Result<(), LaunchError>` and the socket that leads to the task.
    Task { args: Vec<OsString>, env: Vec<(OsString, OsString)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileJob {
    Apply(Vec<FileOp>),
    /// The answer comes with the file's descriptor.
    Open(PathBuf),
    List(PathBuf),
    /// Done with the launcher's own privilege, as are the next two.
    Claim(PathBuf, u32),
    RemoveLeftover(PathBuf),
    OpenState(PathBuf),
}

/// The entries are empty except for [`FileJob::List`].
pub type FileAnswer = Result<Vec<crate::FileEntry>, crate::FileError>;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage")]
pub struct UsageFields {
    cpu_ms: u64,
    throttled_ms: u64,
    memory_bytes: u64,
    peak_memory_bytes: u64,
}

/// A container id in its usual text form.
pub mod id_text {
    use serde::{Deserializer, Serializer, de};

    use super::{ContainerId, Deserialize};

    pub fn serialize<S: Serializer>(id: &ContainerId, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ContainerId, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
