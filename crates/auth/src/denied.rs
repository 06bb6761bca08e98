//! The reasons for which access is denied.

use std::sync::Arc;

use mohair_model::{ApplicationId, Origin};

use crate::Operation;

/// Why a caller is refused. It becomes an `AccessControlException` over RPC, and a 403 over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error(
        "This cluster serves only its owner, uid {owner_uid} on its own machine, and the call came from {peer}. \
         Start a cluster of your own with `mohair up`"
    )]
    NotClusterOwner { owner_uid: u32, peer: String },
    #[error("{0:?} cannot be a user's name")]
    InvalidName(String),
    #[error("User {user} is not an administrator; see {origin}")]
    NotAdministrator { user: Arc<str>, origin: Origin },
    #[error(
        "User {user} cannot perform operation {operation} on {id}: only {owner}, those in its {operation} ACL, \
         the administrators of queue {queue} and those in yarn.admin.acl can"
    )]
    Application { user: Arc<str>, operation: Operation, id: ApplicationId, owner: String, queue: Arc<str> },
    /// A node's refusal, which names no owner or queue because the node may know neither.
    #[error(
        "User {user} may not view the logs of {id}: only its owner, those in its VIEW_APP ACL, and administrators \
         can. Say who you are with ?user.name=NAME"
    )]
    Logs { user: Arc<str>, id: ApplicationId },
}
