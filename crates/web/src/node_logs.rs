//! The paths and replies of a node's log API, for its clients: `mohair logs` and the ResourceManager's pages.
//!
//! The paths are relative to `/ws/v1/`. Each client has its own transport, because one blocks and retries while
//! the other is async and must bound what it takes in.

use mohair_model::{ApplicationId, ContainerId};
use serde_json::Value;

/// One entry in the list of a container's logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedLog {
    pub name: String,
    pub bytes: u64,
    /// The time of the last change, as the node spelled it.
    pub modified: String,
    /// Whether the log is on the node's disk. Hadoop's nodes also list the logs that they have aggregated.
    pub is_local: bool,
}

/// Where a node lists an application's containers that have logs. Hadoop's nodes have no such route.
pub fn containers_path(id: ApplicationId) -> String {
    format!("mohair/apps/{id}/containers")
}

/// Reads the reply from [`containers_path`].
pub fn read_containers(reply: &Value) -> impl Iterator<Item = ContainerId> {
    items(&reply["containers"]["container"])
        .iter()
        .filter_map(|container| container["id"].as_str()?.parse().ok())
}

/// Where a node lists a container's logs.
pub fn logs_path(id: ContainerId) -> String {
    format!("node/containers/{id}/logs")
}

/// Reads the reply from [`logs_path`], with or without its root.
pub fn read_logs(reply: &Value) -> impl Iterator<Item = ListedLog> {
    items(reply.get("containerLogsInfo").unwrap_or(reply)).iter().flat_map(|group| {
        items(&group["containerLogInfo"]).iter().filter_map(|log| {
            Some(ListedLog {
                name: log["fileName"].as_str()?.to_owned(),
                bytes: log["fileSize"].as_str()?.parse().ok()?,
                modified: log["lastModifiedTime"].as_str().unwrap_or_default().to_owned(),
                is_local: group["logAggregationType"] == "LOCAL",
            })
        })
    })
}

/// The items of a list in Hadoop's JSON, which writes a list of one as the item alone.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn logs_are_read_from_lists_and_from_single_items() {
        let log = json!({"fileName": "stdout", "fileSize": "3", "lastModifiedTime": "then"});
        let group = |logs: Value| json!({"logAggregationType": "LOCAL", "containerLogInfo": logs});
        let expected =
            [ListedLog { name: "stdout".into(), bytes: 3, modified: "then".into(), is_local: true }];
        for reply in [json!({"containerLogsInfo": [group(json!([log]))]}), group(log)] {
            assert_eq!(Vec::from_iter(read_logs(&reply)), expected);
        }
    }
}
