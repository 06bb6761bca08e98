//! Aggregated logs, in Hadoop's layout and format:
//!
//! ```text
//! <root>/<user>/bucket-logs-tfile/<application's number mod 10000>/<application>/<host>_<port>
//! ```

mod encoding;
mod error;
mod names;
mod node_file;
mod store;
mod tfile;
mod upload;

pub use self::error::LogError;
pub use self::names::{is_of_node, node_name};
pub use self::node_file::{LogEntry, NodeFile};
pub use self::store::LogStore;
pub(crate) use self::store::configured_root;
pub use self::upload::Upload;
