//! Why a call fails, and the one place where that becomes the Java exception that Hadoop's clients act on.

use std::io;
use std::sync::Arc;

use mohair_auth::Denied;
use mohair_lifecycle::Refusal;
use mohair_model::{ApplicationId, AttemptId, NodeId, Origin};
use mohair_scheduler::{AskError, LabelError, Rejection};
use mohair_wire::{Exception, RemoteError};

use crate::store;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message of each variant is what the caller is told.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The core has refused the call.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Denied(#[from] Denied),
    /// The exception is already chosen: `mohair-wire` could not convert a field, or a node refused a relayed call.
    #[error(transparent)]
    Remote(#[from] RemoteError),

    // The ResourceManager cannot serve the call.
    #[error("The ResourceManager is stopping")]
    Stopping,
    #[error("The ResourceManager cannot store its state: {0}")]
    StoreOutage(String),
    #[error("In the history, {0}")]
    History(Box<store::Error>),
    #[error("Cannot start a thread: {0}")]
    NoThread(io::Error),
    #[error("The reply could not be made; see the ResourceManager's log")]
    Panicked,

    // Failover.
    #[error("{name} is not active")]
    Standby { name: String },
    #[error("It is no longer the active one")]
    LeaseEnded,
    #[error("{0}")]
    ZooKeeperUnusable(String),
    #[error("Failover is off; see yarn.resourcemanager.ha.enabled")]
    FailoverOff,
    #[error("Failover is automatic here. To change roles all the same, add --forcemanual")]
    FailoverAutomatic,
    #[error("Mohair holds its own election, and takes no orders from a controller")]
    ExternalController,
    #[error("{name} has not changed its role: {cause}")]
    RoleUnchanged { name: String, cause: String },

    // Calls from clients.
    #[error("{what} has {bytes} bytes, and the limit is {bytes_max}; shorten it")]
    TooLong { what: &'static str, bytes: usize, bytes_max: usize },
    #[error("{count} tags are too many: {origin} allows {count_max}")]
    TooManyTags { count: usize, count_max: usize, origin: Origin },
    #[error("The tag that starts {start:?} is too long: {origin} allows {chars_max} characters")]
    TagTooLong { start: String, chars_max: usize, origin: Origin },
    #[error("The submission does not say how to start its ApplicationMaster")]
    MasterWithoutSpec,
    #[error("The submission gives no size for its ApplicationMaster")]
    MasterWithoutSize,
    #[error("The ApplicationMaster's tokens cannot be read: {0}")]
    UnreadableTokens(String),
    #[error("{id} was refused, since it cannot be stored: {cause}")]
    SubmissionNotStored { id: ApplicationId, cause: String },
    #[error("User {user} may not submit to queue {queue}, so cannot move {id} there")]
    MoveForbidden { user: Arc<str>, queue: String, id: ApplicationId },
    #[error("Write the end of the lifetime of {0} as 2030-01-31T18:00:00.000+0000")]
    InvalidLifetime(ApplicationId),
    #[error(transparent)]
    InvalidAttemptId(RemoteError),
    #[error("Mohair has no resource profiles; ask for amounts instead")]
    NoResourceProfiles,
    #[error("{0}")]
    InvalidStatsQuery(String),
    #[error("There is no node {0}")]
    NoSuchNode(NodeId),

    // Calls from masters and nodes.
    #[error("Mohair has no placement constraints; ask with ResourceRequest, not SchedulingRequest")]
    NoPlacementConstraints,
    #[error("A request gives no size")]
    AskWithoutSize,
    #[error(
        "There is no record of the tasks that {0} ran, so they cannot be told from the rest; submit what is left \
         as a new job"
    )]
    NoTaskRecord(AttemptId),
    #[error(transparent)]
    TasksNotSaved(#[from] store::SaveTasksError),
    #[error("Node {0} has not registered")]
    NodeNotRegistered(NodeId),
    #[error("The ResourceManager cannot reach {node}: {cause}")]
    NodeUnreachable { node: NodeId, cause: String },
    #[error("The ResourceManager cannot probe {node} now: {cause}")]
    CannotProbe { node: NodeId, cause: io::Error },

    // Calls from administrators.
    /// `what` is "queues", "nodes" or "settings".
    #[error("The {what} stay as they were: {cause}")]
    NotReloaded { what: &'static str, cause: String },
    #[error(transparent)]
    Label(#[from] LabelError),
    #[error("A node can have one label, not {}", .0.join(", "))]
    SeveralLabels(Vec<String>),
    #[error("No label was changed, since node {0} is unknown")]
    LabelForUnknownNode(NodeId),
    #[error("Mohair lets containers that no longer fit finish; give no timeout, or -1")]
    OverCommitTimeout,
    #[error("Node {0} cannot have a negative size")]
    NegativeNodeSize(NodeId),
}

impl From<store::Unavailable> for Error {
    fn from(cause: store::Unavailable) -> Self {
        match cause {
            store::Unavailable::Outage(failure) => Self::StoreOutage(failure),
            store::Unavailable::Closed => Self::Stopping,
        }
    }
}

impl From<Error> for RemoteError {
    fn from(error: Error) -> Self {
        use Error::*;
        let exception = match error {
            Remote(remote) => return remote,
            Denied(denied) => return denied.into(),
            Refused(ref refusal) => exception_for(refusal),
            // Hadoop's clients repeat the call after this exception.
            Stopping | StoreOutage(_) | NoThread(_) => Exception::Retriable,
            NodeNotRegistered(_) | NodeUnreachable { .. } | CannotProbe { .. } => Exception::Retriable,
            // Hadoop's clients try the next ResourceManager after this exception.
            Standby { .. } | LeaseEnded => Exception::Standby,
            ZooKeeperUnusable(_) => Exception::Unhealthy,
            FailoverOff | RoleUnchanged { .. } => Exception::TransitionFailed,
            FailoverAutomatic | ExternalController | MoveForbidden { .. } => Exception::AccessControl,
            MasterWithoutSize | AskWithoutSize => Exception::InvalidResourceRequest,
            // Livy asks about attempt -1 of a rejected application, and tolerates only this exception.
            InvalidAttemptId(_) => Exception::AttemptNotFound,
            // DistributedShell asks for profiles, and carries on only after this exception.
            NoResourceProfiles => Exception::FeatureNotEnabled,
            // The caller has asked for the node's containers.
            NoSuchNode(_) => Exception::ContainerNotFound,
            _ => Exception::Yarn,
        };
        exception.with(error)
    }
}

impl From<Error> for mohair_web::Error {
    fn from(error: Error) -> Self {
        RemoteError::from(error).into()
    }
}

fn exception_for(refusal: &Refusal) -> Exception {
    match refusal {
        Refusal::UnknownApplication(_) => Exception::ApplicationNotFound,
        Refusal::UnknownAttempt(_) | Refusal::Ask(AskError::NoAttempt(_)) => Exception::AttemptNotFound,
        Refusal::UnknownContainer(_) => Exception::ContainerNotFound,
        Refusal::NotRegistered(_) => Exception::MasterNotRegistered,
        Refusal::NotLaunched(_) | Refusal::AlreadyRegistered(_) | Refusal::WrongResponseId { .. } => {
            Exception::InvalidMasterRequest
        }
        Refusal::ForeignRelease { .. } => Exception::InvalidRelease,
        Refusal::BlacklistsEverything => Exception::InvalidBlacklist,
        Refusal::Ask(_) | Refusal::Queue(Rejection::Ask(_)) => Exception::InvalidResourceRequest,
        Refusal::Queue(Rejection::Forbidden { .. }) => Exception::AccessControl,
        Refusal::Queue(_)
        | Refusal::NodeOutOfStep(_)
        | Refusal::NodeDismissed(_)
        | Refusal::UnknownNode(_)
        | Refusal::IdTaken(_)
        | Refusal::DeadlinePassed(_)
        | Refusal::ApplicationEnded(_) => Exception::Yarn,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ended_lease_sends_clients_to_the_next_manager() {
        assert_eq!(RemoteError::from(Error::LeaseEnded).exception, Exception::Standby);
    }
}
