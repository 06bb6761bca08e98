//! The one place where the node's refusals become Java's exceptions.

use mohair_wire::{Exception, RemoteError};

use crate::refusal::Refusal;

impl From<Refusal> for RemoteError {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let exception = match &refusal {
            // Hadoop's clients wait and try again.
            NotRegistered | Restarting | JournalFailed(_) => Exception::NodeNotReady,
            InvalidToken(_) | NodeTokenForOtherNode { .. } => Exception::InvalidToken,
            TokenForOtherNode { .. }
            | TokenOfPreviousManager(_)
            | TokenExpired { .. }
            | EndedBeforeStart { .. }
            | ShuttingDown(_)
            | ApplicationEnded(_)
            | StaleVersion { .. }
            | GpuCountChanged { .. } => Exception::InvalidContainer,
            NoSuchService { .. } | InvalidServiceData { .. } => Exception::InvalidAuxService,
            MissingId { .. } | NotOwner { .. } | UnknownContainer(_) | RetryPolicy(_) => Exception::Yarn,
        };
        exception.with(refusal)
    }
}
