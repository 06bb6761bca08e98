//! The errors of this library.

use std::io;
use std::path::PathBuf;

use mohair_model::{ApplicationId, Origin};
use mohair_wire::{CallError, Exception, RemoteError};

/// The most containers that a detached job may have, since the ResourceManager keeps a record of each task.
pub(crate) const DETACHED_COUNT_MAX: u32 = 1_000_000;

/// An error that stops a [`Client`](crate::Client), a [`Master`](crate::Master) or a [`Job`](crate::Job). Its
/// message is written for the user, and [`Error::exception`] lets a program tell refusals apart.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] mohair_conf::Finding),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("cannot reach the ResourceManager at {address}: {cause}. Start it, or change {origin}")]
    ManagerUnreachable { address: String, origin: Origin, cause: io::Error },
    #[error(
        "the ResourceManager at {address} does not serve {method}; Hadoop's and Mohair's each have calls that the other lacks"
    )]
    Unsupported { address: String, method: &'static str },
    #[error("{}", ended(*application, diagnostics))]
    Ended { application: ApplicationId, diagnostics: String },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("two files would both be called {0:?} in the container; rename one with PATH#NAME")]
    SameName(String),
    #[error("this command is started by a node, as the master of a detached job: {0}")]
    NotAMaster(String),
    #[error("this cluster has Hadoop's ResourceManager, which cannot honour {0}; leave it out")]
    NeedsMohair(String),
    #[error(
        "a detached job can have at most {limit} containers, not {0}; split it",
        limit = DETACHED_COUNT_MAX
    )]
    TooManyTasks(u32),
    #[error(
        "this ResourceManager keeps no record of tasks, so those that the job's earlier master ran cannot be told \
         from the rest; submit what is left as a new job"
    )]
    NoTaskRecord,
    #[error("the ResourceManager's reply lacks {0}")]
    Incomplete(&'static str),
}

impl Error {
    /// The Java exception with which a server refused the call, if that is what happened.
    pub fn exception(&self) -> Option<Exception> {
        match self {
            Self::Call(error) => error.exception(),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Call(error) if error.is_transient())
    }
}

impl From<RemoteError> for Error {
    fn from(error: RemoteError) -> Self {
        Self::Call(error.into())
    }
}

/// Names the application once. The cluster's own diagnostics already name it, but a master's may not.
fn ended(application: ApplicationId, diagnostics: &str) -> String {
    if diagnostics.contains(&application.to_string()) {
        diagnostics.to_owned()
    } else {
        format!("{application} has ended. {diagnostics}")
    }
}
