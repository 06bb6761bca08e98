//! Reads logs that are still on their nodes, over HTTP.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::Context;
use mohair_client::NodeWeb;
use mohair_model::{ApplicationId, ContainerId};
use serde_json::Value;

use super::file::LogFile;
use super::manager::LogHost;

const LIST_BYTES_MAX: u64 = 16 << 20;

/// A client for the log routes of any node's REST API.
pub struct NodeLogs(NodeWeb);

impl NodeLogs {
    pub fn new(user: &str, retries: u32, retry_pause: Duration) -> Self {
        Self(NodeWeb::new(user, retries, retry_pause))
    }

    /// Lists the application's containers that have logs on the node, ended ones too. Returns `None` if the
    /// node is Hadoop's, which cannot say.
    pub fn containers(
        &self,
        host: &LogHost,
        application: ApplicationId,
    ) -> anyhow::Result<Option<Vec<ContainerId>>> {
        let reply = self.json(host, &format!("mohair/apps/{application}/containers"))?;
        let id = |container: &Value| container["id"].as_str()?.parse().ok();
        Ok(reply.map(|reply| items(&reply["containers"]["container"]).iter().filter_map(id).collect()))
    }

    pub fn logs(&self, host: &LogHost, container: ContainerId) -> anyhow::Result<Vec<LogFile>> {
        let reply = self.json(host, &format!("node/containers/{container}/logs"))?.unwrap_or_default();
        let groups = items(reply.get("containerLogsInfo").unwrap_or(&reply)).iter();
        let local = groups.filter(|group| group["logAggregationType"] == "LOCAL");
        let log = |file: &Value| {
            Some(LogFile {
                container,
                node: host.id.to_string(),
                name: file["fileName"].as_str()?.to_owned(),
                bytes: file["fileSize"].as_str()?.parse().ok()?,
                modified: file["lastModifiedTime"].as_str()?.to_owned(),
                is_aggregated: false,
            })
        };
        Ok(local.flat_map(|group| items(&group["containerLogInfo"])).filter_map(log).collect())
    }

    /// Reads a log together with the heading and the last lines that Hadoop puts around it.
    pub fn framed(&self, host: &LogHost, log: &LogFile, size: i64) -> anyhow::Result<impl Read + use<>> {
        Ok(self.0.framed(&host.web_address, log.container, &log.name, size)?)
    }

    /// Reads only the log's own bytes, from `start` on.
    pub fn bare(&self, host: &LogHost, log: &LogFile, start: u64) -> anyhow::Result<impl Read + use<>> {
        Ok(self.0.bare(&host.web_address, log.container, &log.name, start)?)
    }

    /// Fetches a JSON reply. Returns `None` if the node answers 404.
    fn json(&self, host: &LogHost, path: &str) -> anyhow::Result<Option<Value>> {
        let reply = self.0.get(&host.web_address, path, "application/json")?;
        let parsed = reply.map(|reply| serde_json::from_reader(BufReader::new(reply.take(LIST_BYTES_MAX))));
        parsed.transpose().with_context(|| format!("cannot read the answer of node {}", host.id))
    }
}

/// Returns the items of a list. Hadoop writes a list of one as the item alone.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}
