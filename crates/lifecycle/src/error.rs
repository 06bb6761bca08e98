//! Why the core refuses a call.

use mohair_model::{ApplicationId, AttemptId, ContainerId, NodeId};
use mohair_scheduler::{AskError, Rejection};

/// Why a call was refused. A refused call has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Application with id '{0}' doesn't exist in RM.")]
    UnknownApplication(ApplicationId),
    #[error("{0} is unknown to this ResourceManager, or has ended")]
    UnknownAttempt(AttemptId),
    #[error("{0} is unknown to this ResourceManager, or has ended")]
    UnknownContainer(ContainerId),
    #[error("{0} is not registered, or has missed a reply")]
    NodeOutOfStep(NodeId),
    #[error("{0}")]
    NodeDismissed(String),
    #[error("node {0} is not in the cluster")]
    UnknownNode(NodeId),
    #[error("{0} belongs to another user; get a new application id")]
    IdTaken(ApplicationId),
    #[error("{0} has already ended")]
    ApplicationEnded(ApplicationId),
    #[error("the lifetime of {0} cannot end in the past; to end it now, kill it")]
    DeadlinePassed(ApplicationId),
    #[error("{0} has not been let out of its queue yet")]
    NotLaunched(AttemptId),
    #[error("the ApplicationMaster of {0} has not registered")]
    NotRegistered(AttemptId),
    // Hadoop's libraries look for these words.
    #[error("Application Master is already registered : {}", .0.application)]
    AlreadyRegistered(AttemptId),
    #[error(
        "Invalid responseId in AllocateRequest from {attempt}, expect responseId to be {expected}, but get {got}"
    )]
    WrongResponseId { attempt: AttemptId, expected: i32, got: i32 },
    #[error("{attempt} cannot release {container}, which belongs to another application")]
    ForeignRelease { attempt: AttemptId, container: ContainerId },
    #[error("\"*\" cannot be blacklisted; name hosts or racks")]
    BlacklistsEverything,
    #[error(transparent)]
    Ask(#[from] AskError),
    #[error(transparent)]
    Queue(#[from] Rejection),
}
