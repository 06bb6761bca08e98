//! Logs that are still on their nodes, over HTTP.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::Context;
use mohair_client::NodeWeb;
use mohair_model::{ApplicationId, ContainerId};
use serde_json::Value;

use super::Log;
use super::manager::Host;

const LIST_BYTES_MAX: u64 = 16 << 20;

pub struct Nodes(NodeWeb);

impl Nodes {
    pub fn new(user: &str, retries: u32, retry_pause: Duration) -> Self {
        Self(NodeWeb::new(user, retries, retry_pause))
    }

    /// Those with logs on the node, ended ones too. `None` if the node is Hadoop's, which cannot say.
    pub fn containers(
        &self,
        host: &Host,
        application: ApplicationId,
    ) -> anyhow::Result<Option<Vec<ContainerId>>> {
        let reply = self.json(host, &format!("mohair/apps/{application}/containers"))?;
        let id = |container: &Value| container["id"].as_str()?.parse().ok();
        Ok(reply.map(|reply| items(&reply["containers"]["container"]).iter().filter_map(id).collect()))
    }

    pub fn logs(&self, host: &Host, container: ContainerId) -> anyhow::Result<Vec<Log>> {
        let reply = self.json(host, &format!("node/containers/{container}/logs"))?.unwrap_or_default();
        let groups = items(reply.get("containerLogsInfo").unwrap_or(&reply)).iter();
        let local = groups.filter(|group| group["logAggregationType"] == "LOCAL");
        let log = |file: &Value| {
            Some(Log {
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

    /// With Hadoop's heading and last lines.
    pub fn framed(&self, host: &Host, log: &Log, size: i64) -> anyhow::Result<impl Read + use<>> {
        Ok(self.0.framed(&host.web_address, log.container, &log.name, size)?)
    }

    pub fn bare(&self, host: &Host, log: &Log, start: u64) -> anyhow::Result<impl Read + use<>> {
        Ok(self.0.bare(&host.web_address, log.container, &log.name, start)?)
    }

    /// `None` if the node has no such thing.
    fn json(&self, host: &Host, path: &str) -> anyhow::Result<Option<Value>> {
        let reply = self.0.get(&host.web_address, path, "application/json")?;
        let parsed = reply.map(|reply| serde_json::from_reader(BufReader::new(reply.take(LIST_BYTES_MAX))));
        parsed.transpose().with_context(|| format!("cannot read the answer of node {}", host.id))
    }
}

/// Hadoop writes a list of one as the item alone.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}
