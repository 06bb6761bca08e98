//! Errors. They are plain data, because most of them cross from one process to another.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::enforcement::Gap;

/// An [`io::Error`] that can be sent to another process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IoError {
    Errno(i32),
    /// The launcher has gone, or cannot fork.
    NoAnswer,
    Other(String),
}

impl IoError {
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Errno(errno) => io::Error::from_raw_os_error(*errno).kind(),
            Self::NoAnswer | Self::Other(_) => io::ErrorKind::Other,
        }
    }

    /// Whether the machine lacks something or is broken, so that the same request could work on another.
    pub fn is_nodes_fault(&self) -> bool {
        use libc::{EAGAIN, EIO, EMFILE, ENFILE, ENOMEM, ENOSPC, EROFS, ESTALE, EUCLEAN};
        matches!(
            self,
            Self::NoAnswer
                | Self::Errno(EAGAIN | EIO | EMFILE | ENFILE | ENOMEM | ENOSPC | EROFS | ESTALE | EUCLEAN)
        )
    }
}

impl<E: Into<io::Error>> From<E> for IoError {
    fn from(error: E) -> Self {
        let error = error.into();
        error.raw_os_error().map_or_else(|| Self::Other(error.to_string()), Self::Errno)
    }
}

impl fmt::Display for IoError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Errno(errno) => io::Error::from_raw_os_error(*errno).fmt(f),
            Self::NoAnswer => f.write_str("the launcher gave no answer"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

/// A failed operation on a file, a directory or a cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action} {path}: {cause}")]
pub struct FileError {
    pub action: String,
    pub path: String,
    pub cause: IoError,
}

impl FileError {
    pub(crate) fn new(action: impl Into<String>, path: &Path, cause: impl Into<IoError>) -> Self {
        Self { action: action.into(), path: path.display().to_string(), cause: cause.into() }
    }

    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

/// Why nothing can run as the requested user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum UserError {
    #[error("there is no user {0:?} on this node")]
    Unknown(String),
    #[error("user {0:?} may not run containers: it is among the banned.users of container-executor.cfg")]
    Banned(String),
    #[error("user {0:?} has uid 0, and no container may ask to run as root")]
    Root(String),
    #[error(
        "user {name:?} may not run containers: its uid {uid} is below the min.user.id of \
         container-executor.cfg, {min_uid}; add it to allowed.system.users there to let it"
    )]
    BelowMinimum { name: String, uid: u32, min_uid: u32 },
    #[error(
        "nothing can run as user {0:?} on this node; set yarn.nodemanager.container-executor.class \
         to LinuxContainerExecutor"
    )]
    NoPolicy(String),
    #[error("cannot look up user {name:?}: {cause}")]
    Lookup { name: String, cause: IoError },
    #[error("cannot become user {name:?}: {cause}")]
    Switch { name: String, cause: IoError },
}

/// Why a container did not start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum LaunchError {
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    File(#[from] FileError),
    /// A record or a cgroup could not be created. That is the node's fault, since the request affects
    /// neither.
    #[error(transparent)]
    Setup(FileError),
    #[error(transparent)]
    Docker(#[from] DockerError),
    /// The Docker daemon has worked on this node before, but did not come back in time.
    #[error(transparent)]
    DockerStopped(DockerError),
    #[error("cannot run {program:?}: {cause}")]
    Exec { program: String, cause: IoError },
    #[error("cannot start a process: {0}")]
    Spawn(IoError),
}

impl LaunchError {
    pub(crate) fn spawn(cause: impl Into<IoError>) -> Self {
        Self::Spawn(cause.into())
    }

    /// Whether the same container could have started on another node.
    pub fn is_nodes_fault(&self) -> bool {
        match self {
            Self::Setup(_) => true,
            Self::File(FileError { cause, .. }) | Self::Spawn(cause) => cause.is_nodes_fault(),
            Self::User(_) | Self::Docker(_) | Self::DockerStopped(_) | Self::Exec { .. } => false,
        }
    }

    /// The code that a shell gives for a program that is missing (127) or cannot be run (126).
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => Some(127),
            Self::Exec { .. } => Some(126),
            _ => None,
        }
    }
}

/// Why the launcher process did not start.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum StartError {
    #[error("cannot start the container launcher: {0}")]
    Spawn(IoError),
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("another NodeManager is using {0}; give each one folders of its own")]
    StateInUse(PathBuf),
    #[error("{path} has format {version}, which only a newer Mohair reads; start that version again")]
    NewerRecord { path: PathBuf, version: u32 },
    #[error("cannot run containers as other users: {0}")]
    Users(Gap),
    #[error("cannot use the cgroup hierarchy {hierarchy:?}: {gap}")]
    Hierarchy { hierarchy: String, gap: Gap },
    #[error("a new launcher could not limit containers as the last one did: {0}")]
    ProtectionLost(Gap),
    #[error("the process that could start a launcher as root has died")]
    StandbyLost,
}

impl StartError {
    pub(crate) fn spawn(cause: impl Into<IoError>) -> Self {
        Self::Spawn(cause.into())
    }
}

/// Why a Docker container was refused, or what went wrong with the Docker daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DockerError {
    #[error("Docker is not enabled on this node")]
    Disabled,
    #[error(
        "cannot reach the Docker daemon at {host}: {cause}. Start it, or give the node another DOCKER_HOST"
    )]
    Unreachable { host: String, cause: IoError },
    #[error("it was restarted. Turn on its live-restore, so that containers run on")]
    Restarted,
    #[error("Docker cannot {action}: {message}")]
    Refused { action: String, message: String },
    #[error("{0:?} is not the name of a Docker image")]
    ImageName(String),
    #[error(
        "{thing} is not allowed; {key} in the [docker] section of container-executor.cfg would have to allow it"
    )]
    NotAllowed { thing: String, key: String },
    #[error("cannot give it {path:?}: {why}")]
    Path { path: PathBuf, why: IoError },
    #[error("Docker takes only UTF-8, which {0:?} is not")]
    NotText(String),
}
