//! What the ResourceManager knows of where an application's logs are.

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
use crate::context::ANSWER_TIME_MAX;

/// Its calls block, as do those to the stores and the nodes.
pub struct Manager {
    pub client: Client,
    runtime: Runtime,
    application: ApplicationId,
}

/// A node on which the application has run.
#[derive(Debug)]
pub struct Host {
    pub id: NodeId,
    /// Such as `host:8042`.
    pub web_address: String,
    /// The live ones, and only from Hadoop's ResourceManager.
    pub containers: Vec<ContainerId>,
    /// Why its last try to upload the logs failed.
    pub complaint: String,
}

impl Host {
    pub fn at(id: NodeId, web_address: &str) -> Self {
        let web_address = web_address.trim_start_matches("http://").to_owned();
        Self { id, web_address, containers: Vec::new(), complaint: String::new() }
    }
}

impl Manager {
    pub fn new(conf: &Conf, application: ApplicationId) -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: Client::new(conf)?.answer_time_max(ANSWER_TIME_MAX), runtime, application })
    }

    pub fn report(&self) -> Result<ApplicationReport, mohair_client::Error> {
        self.runtime.block_on(self.client.report(self.application))
    }

    /// A ResourceManager that is away, or has forgotten the application, leaves it to the store's permissions.
    pub fn check_right_to_view(&self) -> Result<(), mohair_client::Error> {
        match self.runtime.block_on(self.client.explain(self.application)) {
            Err(refusal) if refusal.exception() == Some(Exception::AccessControl) => Err(refusal),
            _ => Ok(()),
        }
    }

    pub fn hosts(&self) -> anyhow::Result<Vec<Host>> {
        let Ok(explanation) = self.runtime.block_on(self.client.explain(self.application)) else {
            return self.hosts_of_live_containers();
        };
        let hosts = explanation.logs.iter().filter_map(|logs| {
            let id = logs.node_id.as_ref()?.read()?;
            let web_address = format!("{}:{}", id.host, logs.http_port());
            Some(Host { complaint: logs.complaint().to_owned(), ..Host::at(id, &web_address) })
        });
        Ok(hosts.collect())
    }

    /// All that Hadoop's ResourceManager can tell.
    pub fn hosts_of_live_containers(&self) -> anyhow::Result<Vec<Host>> {
        let mut hosts = BTreeMap::new();
        for attempt in self.attempts()? {
            let request = GetContainersRequest { application_attempt_id: attempt.application_attempt_id };
            for report in
                self.runtime.block_on(self.client.call(methods::GET_CONTAINERS, request))?.containers
            {
                let Some(id) = report.node_id.as_ref().and_then(WireId::read) else { continue };
                let host = Host::at(id.clone(), report.node_http_address());
                hosts
                    .entry(id)
                    .or_insert(host)
                    .containers
                    .extend(report.container_id.and_then(|it| it.read()));
            }
        }
        Ok(hosts.into_values().collect())
    }

    pub fn masters(&self, wanted: &[Master]) -> anyhow::Result<Vec<ContainerId>> {
        let mut all: Vec<_> = self.attempts()?.iter().filter_map(|it| it.am_container_id?.read()).collect();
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
