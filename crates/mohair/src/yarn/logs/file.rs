//! The description of a log, wherever it is kept.

use mohair_model::ContainerId;

/// One log of one container.
#[derive(Debug)]
pub struct LogFile {
    pub container: ContainerId,
    /// The node's `host:port`, or the name of the aggregated file.
    pub node: String,
    pub name: String,
    pub bytes: u64,
    /// The modification time, as Hadoop prints it.
    pub modified: String,
    pub is_aggregated: bool,
}
