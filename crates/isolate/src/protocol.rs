//! What the node, the launcher and the supervisors say to each other.
//!
//! The node first sends its [`Settings`](crate::Settings) and gets a [`Greeting`]. From then on it sends
//! [`Request`]s and receives [`Event`](crate::Event)s, most of which the launcher relays from supervisors.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use mohair_model::{ContainerId, Usage};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Cause, Enforcement, FileOp, Launch, Limits, StartError, User};

/// The only argument of a process that is to be the launcher. Its standard input is the node's socket.
pub const LAUNCHER_ARGUMENT: &str = "__launcher";

/// This very program, even if its file has been replaced or lies where the caller cannot look.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// With the containers that an earlier launcher left.
pub type Greeting = Result<(Enforcement, Vec<Inherited>), StartError>;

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
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Answered with a [`FileAnswer`].
    File(FileJob),
    /// Answered with `Result<(), LaunchError>` and the socket that leads to the task.
    Task { args: Vec<OsString>, env: Vec<(OsString, OsString)> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileJob {
    Apply(Vec<FileOp>),
    /// The answer comes with the file's descriptor.
    Open(PathBuf),
    List(PathBuf),
    /// Done with the launcher's own privilege, as is the next.
    Claim(PathBuf, u32),
    RemoveLeftover(PathBuf),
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
