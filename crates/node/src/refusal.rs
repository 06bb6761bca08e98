//! Why the node refuses a request about a container.

use std::io;

use mohair_model::{AttemptId, ContainerId, ExitCause, NodeId};
use mohair_wire::token::InvalidToken;

/// A request that the node does not carry out. `service::exception` chooses the Java exception in which a
/// master receives each one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("This node is waiting for the ResourceManager")]
    NotRegistered,
    #[error("This node is restarting")]
    Restarting,
    #[error("This node cannot store its state: {0}")]
    JournalFailed(io::Error),

    #[error(transparent)]
    InvalidToken(#[from] InvalidToken),
    #[error("The message has no valid {kind} id")]
    MissingId { kind: &'static str },
    #[error("The NMToken is for {named}, not {node}")]
    NodeTokenForOtherNode { named: NodeId, node: NodeId },
    #[error("The token of {id} is for {named}, not {node}")]
    TokenForOtherNode { id: ContainerId, named: String, node: NodeId },
    #[error("The token of {0} was issued by a previous ResourceManager; ask for a new container")]
    TokenOfPreviousManager(ContainerId),
    #[error("The token of {id} expired {seconds} s ago; if it is new, the machines' clocks disagree")]
    TokenExpired { id: ContainerId, seconds: u64 },
    #[error("Unauthorized request: {id} does not belong to {attempt}")]
    NotOwner { id: ContainerId, attempt: AttemptId },

    /// Hadoop's clients look for these words.
    #[error("Container {0} is not handled by this NodeManager")]
    UnknownContainer(ContainerId),
    #[error("Cannot start {id}: it {cause}")]
    EndedBeforeStart { id: ContainerId, cause: ExitCause },
    #[error("Cannot start {0}: the node is shutting down")]
    ShuttingDown(ContainerId),
    #[error("Cannot start {0}: its application has ended")]
    ApplicationEnded(ContainerId),
    #[error("Mohair does not restart containers; start {0} without a retry policy")]
    RetryPolicy(ContainerId),
    #[error("The token is for version {offered} of {id}, which is at version {current}")]
    StaleVersion { id: ContainerId, offered: i32, current: i32 },
    #[error(
        "{id} cannot go from {held} to {wanted} GPUs, since it keeps those it started with; ask for a new container"
    )]
    GpuCountChanged { id: ContainerId, held: usize, wanted: usize },

    #[error("This node has no auxiliary service {name:?}, which {id} needs. {fix}")]
    NoSuchService { id: ContainerId, name: String, fix: &'static str },
    #[error("The data for {name} that came with {id} is not {expected}")]
    InvalidServiceData { id: ContainerId, name: String, expected: &'static str },
}
