//! The names of a node's files of aggregated logs.

use mohair_model::NodeId;

/// The name of a node's first file: `<host>_<port>`.
pub fn node_name(node: &NodeId) -> String {
    node.to_string().replace(':', "_")
}

/// Whether a file belongs to `node`, which is from [`node_name`]. A node's later files have a time after that
/// name.
pub fn is_of_node(file_name: &str, node: &str) -> bool {
    file_name.strip_prefix(node).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}
