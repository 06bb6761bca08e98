//! Reads logs that are still on their nodes, over HTTP.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::Context;
use mohair_client::NodeWeb;
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::node_logs::{ListedLog, containers_path, logs_path, read_containers, read_logs};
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
        let reply = self.json(host, &containers_path(application))?;
        Ok(reply.map(|reply| read_containers(&reply).collect()))
    }

    pub fn logs(&self, host: &LogHost, container: ContainerId) -> anyhow::Result<Vec<LogFile>> {
        let reply = self.json(host, &logs_path(container))?.unwrap_or_default();
        let file = |ListedLog { name, bytes, modified, .. }| LogFile {
            container,
            node: host.id.to_string(),
            name,
            bytes,
            modified,
            is_aggregated: false,
        };
        Ok(read_logs(&reply).filter(|log| log.is_local).map(file).collect())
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
