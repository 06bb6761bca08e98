//! The errors of the scheduler. A refused call changes nothing.

use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, Origin};

use crate::policy::OptionError;

/// Why an application cannot enter a queue.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("{0} was already submitted")]
    Duplicate(ApplicationId),
    #[error("{0} is not in any queue")]
    UnknownApplication(ApplicationId),
    #[error("bad application tag: {0}")]
    Tag(#[from] OptionError),
    #[error("unknown queue {name:?}; the queues that take applications are {known}")]
    UnknownQueue { name: String, known: String },
    #[error("queue name {name:?} is ambiguous; write one of {paths}")]
    AmbiguousQueue { name: String, paths: String },
    #[error("{0:?} cannot name a queue: it has an empty or unprintable part, or is too long")]
    InvalidQueueName(String),
    #[error("queue {0} is not a leaf queue; submit to one of its children")]
    NotALeaf(Arc<str>),
    #[error("queue {parent} cannot have more than {limit} queues made on demand, under {origin}")]
    TooManyQueues { parent: Arc<str>, limit: u32, origin: Origin },
    #[error("the placement rule at {origin} rejects this application of user {user}")]
    ByRule { user: String, origin: Origin },
    #[error("no placement rule finds a queue for user {user}, who asked for {queue:?}")]
    NoRule { user: String, queue: String },
    #[error("queue {queue} is STOPPED by {origin} and takes no new applications")]
    Stopped { queue: Arc<str>, origin: Origin },
    #[error("user {user} does not have permission to submit to queue {queue}; see {origin}")]
    Forbidden { user: String, queue: Arc<str>, origin: Origin },
    #[error("user {user} does not have permission to use priority {priority} in queue {queue}")]
    PriorityForbidden { user: String, queue: Arc<str>, priority: i32 },
    #[error("queue {queue} already has its limit of {limit} applications, which follows from {origin}")]
    QueueFull { queue: Arc<str>, limit: u32, origin: Origin },
    #[error(
        "user {user} already has their limit of {limit} applications in {queue}, which follows from {origin}"
    )]
    UserFull { user: String, queue: Arc<str>, limit: u32, origin: Origin },
    #[error("the move would put queue {queue} over the limit set by {origin}")]
    MoveOverLimit { queue: Arc<str>, origin: Origin },
    #[error(transparent)]
    Ask(#[from] AskError),
}

/// Why a request for a container is refused. Amounts are spelled out with their units.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AskError {
    #[error("{0} has no running attempt")]
    NoAttempt(ApplicationId),
    #[error("{0} is not running")]
    UnknownContainer(ContainerId),
    #[error("invalid resource request: {resource} cannot be negative, but {asked} was asked for")]
    Negative { resource: String, asked: String },
    #[error(
        "invalid resource request: {asked} is more {resource} than a container may have; \
         the largest possible is {largest}, set by {origin}"
    )]
    AboveMaximum { resource: String, asked: String, largest: String, origin: Origin },
    #[error(
        "invalid resource request: no node could hold a container of {asked}, for lack of {resource}; \
         the largest possible is {largest}"
    )]
    NoNodeCouldHold { resource: String, asked: String, largest: String },
    #[error("invalid resource request: it names a resource type that this cluster does not have")]
    UnknownResource,
    #[error("invalid resource request: an application may have {0} different requests at once")]
    TooMany(usize),
    #[error("{0} cannot grow in one resource and shrink in another at once")]
    MixedResize(ContainerId),
    #[error("invalid label request: {0}")]
    Label(#[from] LabelError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("node labels are off; set yarn.node-labels.enabled to true")]
    Disabled,
    #[error(
        "{0:?} is not a label: use up to 255 letters, digits, '-' and '_', starting with a letter or digit"
    )]
    InvalidName(String),
    #[error("the cluster has no label {0:?}; rmadmin -addToClusterNodeLabels adds one")]
    Unknown(String),
    #[error("label {0} exists with the other exclusivity; remove it first")]
    ExclusivityDiffers(String),
    #[error("label {label} is still used by {by}")]
    InUse { label: String, by: String },
    #[error("queue {queue} may not use label {label}; see {origin}")]
    Forbidden { queue: Arc<str>, label: String, origin: Origin },
    #[error("a cluster may have {0} labels")]
    TooMany(usize),
}

/// Why a new policy cannot replace the one in force.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReloadError {
    #[error("changing {0} needs a restart of the ResourceManager")]
    NeedsRestart(&'static str),
    #[error("queue {0} still has applications; stop it, and remove it once they have ended or moved")]
    QueueInUse(Arc<str>),
    #[error("queue {0} still has applications, so it cannot change between a leaf and a parent")]
    KindChanged(Arc<str>),
}
