//! Asks the ResourceManager where an application's logs are.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use mohair_client::proto::{
    ApplicationAttemptReport, ApplicationReport, GetApplicationAttemptsRequest, GetContainersRequest,
};
use mohair_client::{Client, Conf};
use mohair_model::{ApplicationId, ContainerId, NodeId};
use mohair_wire::convert::WireId;
use mohair_wire::{Exception, methods};
use tokio::runtime::{Builder, Runtime};

use super::args::Master;
use crate::context::CALL_TIMEOUT;

/// A client for the calls about one application. They block, as do the calls to the stores and the nodes.
pub struct ManagerClient {
    pub client: Client,
    runtime: Runtime,
    application: ApplicationId,
}

/// A node on which the application has run.
#[derive(Debug)]
pub struct LogHost {
    pub id: NodeId,
    /// The node's web port, such as `host:8042`.
    pub web_address: String,
    /// The application's live containers on the node. This is filled in only for Hadoop's ResourceManager.
    pub containers: Vec<ContainerId>,
    /// Why the node's last try to upload the logs failed, or empty if none has.
    pub upload_error: String,
}

impl LogHost {
    pub fn at(id: NodeId, web_address: &str) -> Self {
        let web_address = web_address.trim_start_matches("http://").to_owned();
        Self { id, web_address, containers: Vec::new(), upload_error: String::new() }
    }
}

impl ManagerClient {
    pub fn new(conf: &Conf, application: ApplicationId) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: Client::new(conf)?.answer_time_max(CALL_TIMEOUT), runtime, application })
    }

    pub fn report(&self) -> Result<ApplicationReport, mohair_client::Error> {
        self.runtime.block_on(self.client.report(self.application))
    }

    /// Fails if the application's ACL does not let this user view it. If the ResourceManager is away or has
    /// forgotten the application, the store's own permissions decide.
    pub fn check_right_to_view(&self) -> Result<(), mohair_client::Error> {
        match self.runtime.block_on(self.client.explain(self.application)) {
            Err(refusal) if refusal.exception() == Some(Exception::AccessControl) => Err(refusal),
            _ => Ok(()),
        }
    }

    pub fn hosts(&self) -> anyhow::Result<Vec<LogHost>> {
        let Ok(explanation) = self.runtime.block_on(self.client.explain(self.application)) else {
            return self.hosts_of_live_containers();
        };
        let hosts = explanation.logs.iter().filter_map(|logs| {
            let id = logs.node_id.as_ref()?.read()?;
            let web_address = format!("{}:{}", id.host, logs.http_port());
            Some(LogHost { upload_error: logs.complaint().to_owned(), ..LogHost::at(id, &web_address) })
        });
        Ok(hosts.collect())
    }

    /// Finds only the nodes that still run a container, which is all that Hadoop's ResourceManager can tell.
    pub fn hosts_of_live_containers(&self) -> anyhow::Result<Vec<LogHost>> {
        let mut hosts = BTreeMap::new();
        for attempt in self.attempts()? {
            let request = GetContainersRequest { application_attempt_id: attempt.application_attempt_id };
            let reply = self.runtime.block_on(self.client.call(methods::GET_CONTAINERS, request))?;
            for report in reply.containers {
                let Some(id) = report.node_id.as_ref().and_then(WireId::read) else { continue };
                let host = hosts.entry(id.clone()).or_insert(LogHost::at(id, report.node_http_address()));
                host.containers.extend(report.container_id.and_then(|id| id.read()));
            }
        }
        Ok(hosts.into_values().collect())
    }

    pub fn masters(&self, wanted: &[Master]) -> anyhow::Result<Vec<ContainerId>> {
        let mut all: Vec<_> =
            self.attempts()?.iter().filter_map(|attempt| attempt.am_container_id?.read()).collect();
        all.sort_unstable();
        ensure!(!all.is_empty(), "{} has had no master in a container", self.application);
        let mut masters = Vec::new();
        for master in wanted {
            match *master {
                Master::All => masters.extend(&all),
                Master::Latest => masters.extend(all.last()),
                Master::Number(number) => masters.push(*all.get(number - 1).with_context(|| {
                    format!("-am {number}: {} has had only {} masters", self.application, all.len())
                })?),
            }
        }
        Ok(masters)
    }

    fn attempts(&self) -> anyhow::Result<Vec<ApplicationAttemptReport>> {
        let request = GetApplicationAttemptsRequest { application_id: Some(self.application.into()) };
        Ok(self.runtime.block_on(self.client.call(methods::GET_ATTEMPTS, request))?.application_attempts)
    }
}
