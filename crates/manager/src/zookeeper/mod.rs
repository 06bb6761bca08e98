//! What failover needs from ZooKeeper: the settings for reaching it, the election, and fenced writes.

mod election;
mod ensemble;
mod fence;

pub use self::election::{Candidate, ElectionError, FENCE, LEASE, Leadership, LeadershipLoss, LeaseHolder};
pub use self::ensemble::Ensemble;
pub use self::fence::{FencedWriter, WriteError};
