//! Computes the types of `mohair-stats`: what is asked, charged and used, and why those differ.
//!
//! The core's thread only copies, in short slices. The sums and the sentences are made on other threads.

mod application;
mod cache;
mod load;
mod notes;
mod query;
mod sizing;
mod snapshot;
mod usage;
mod wait;

pub use self::application::{containers_on, detail, just_ended, summary};
pub use self::cache::SnapshotCache;
pub use self::query::{answer, answer_rpc};
pub use self::snapshot::{Snapshot, hidden_from};
pub use self::wait::WAIT_KINDS;
