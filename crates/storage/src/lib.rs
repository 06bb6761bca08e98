//! Files on local disks, in HDFS and in S3: those that containers need ([`Fetch`]), and aggregated logs
//! ([`LogStore`]).
//!
//! [`Fetch::run`] blocks, and acts with the rights of the calling process: whoever calls it for
//! another user must have become that user first.

mod archive;
mod error;
mod fetch;
mod local;
mod location;
mod logs;
mod remote;
mod store;
mod tree;

pub use error::{FetchError, Problem};
pub use fetch::{Fetch, UnpackMode};
pub use location::Location;
pub use logs::{LogEntry, LogError, LogStore, NodeFile, Upload, is_of_node, node_name};
pub use store::{FileStatus, Relay, StorePath, Stores, check, with_jitter};
