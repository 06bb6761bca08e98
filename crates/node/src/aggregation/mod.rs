//! Log aggregation: uploads an application's logs when it ends, as its user. They stay on the node until that
//! has worked.
//!
//! A crash at any point is repaired by doing everything again. An upload skips the logs that the store has,
//! and the application's marker file stays until the ResourceManager has acknowledged the outcome.

mod aggregator;
mod eviction;
mod marker;
mod pending_upload;
mod progress;
mod task;

pub(crate) use self::aggregator::Aggregator;
pub(crate) use self::marker::find_pending_uploads;
pub(crate) use self::pending_upload::PendingUpload;
pub(crate) use self::task::UploadTask;
