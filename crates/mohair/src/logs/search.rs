//! Finds an application's logs, wherever each one is.

use std::collections::HashSet;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use mohair_client::proto::{ApplicationReport, LogAggregationStatus, YarnApplicationState as State};
use mohair_storage::{LogStore, NodeFile, is_of_node, node_name};

use super::Log;
use super::args::Choice;
use super::manager::{Host, Manager};
use super::node::Nodes;
use crate::yarn::java_text;

/// How long uploads that are under way are waited for. A node deletes its logs when its upload ends.
const UPLOAD_WAIT: Duration = Duration::from_secs(10);
const UPLOAD_POLL: Duration = Duration::from_millis(100);

pub struct Search {
    pub choice: Choice,
    pub owner: Option<String>,
    pub manager: Manager,
    pub nodes: Nodes,
    pub store: LogStore,
}

/// How the application stands.
pub struct Standing {
    /// `None` if the ResourceManager is away, or has forgotten it.
    report: Option<ApplicationReport>,
    pub has_ended: bool,
}

pub enum Contents<'a> {
    Aggregated(&'a mut dyn Read),
    OnNode(&'a Host),
}

/// Whatever kept some logs from being read. The others are printed all the same.
pub type Troubles = Vec<anyhow::Error>;

/// What ends the reading of one file or node.
pub enum Interruption {
    /// A failure to print, which also ends the search.
    Output(anyhow::Error),
    Source(anyhow::Error),
}

impl Search {
    pub fn standing(&self, troubles: &mut Troubles) -> Standing {
        let started = Instant::now();
        loop {
            let report = self.manager.report().map_err(|error| troubles.push(error.into())).ok();
            let is_final = |it: &ApplicationReport| {
                matches!(it.yarn_application_state(), State::Finished | State::Failed | State::Killed)
            };
            let standing = Standing { has_ended: report.as_ref().is_none_or(is_final), report };
            let is_uploading =
                standing.has_ended && standing.upload() == Some(LogAggregationStatus::LogRunning);
            if !is_uploading || started.elapsed() > UPLOAD_WAIT {
                return standing;
            }
            std::thread::sleep(UPLOAD_POLL);
        }
    }

    pub fn files(&self, standing: &Standing, troubles: &mut Troubles) -> Vec<NodeFile> {
        if standing.upload() == Some(LogAggregationStatus::LogDisabled) {
            return Vec::new();
        }
        // A report says nothing of logs to someone who may not view them.
        if standing.report.is_some()
            && standing.upload().is_none()
            && let Err(refusal) = self.manager.check_right_to_view()
        {
            troubles.push(refusal.into());
            return Vec::new();
        }
        let owner = self.owner.as_deref().or(standing.report.as_ref().map(ApplicationReport::user));
        let files = self
            .store
            .files(self.choice.application, owner)
            .map_err(|error| troubles.push(anyhow!("{error}")));
        files.into_iter().flatten().filter(|file| self.choice.has_node(&file.status.name)).collect()
    }

    /// Gives `each` the chosen logs in `files`, and then those on the nodes.
    pub fn visit(
        &self,
        standing: &Standing,
        files: &[NodeFile],
        troubles: &mut Troubles,
        mut each: impl FnMut(&Log, Contents) -> Result<(), Interruption>,
    ) -> anyhow::Result<()> {
        let mut results = |result: Result<(), Interruption>| match result {
            Err(Interruption::Output(error)) => Err(error),
            Err(Interruption::Source(error)) => {
                troubles.push(error);
                Ok(())
            }
            Ok(()) => Ok(()),
        };
        // A node keeps its copy for a moment after the upload, or for hours if the site says so.
        let mut visited = HashSet::new();
        let mut each = |log: &Log, contents: Contents| {
            if visited.insert((log.container, log.name.clone(), log.bytes)) {
                each(log, contents)
            } else {
                Ok(())
            }
        };
        for file in files {
            results(self.visit_file(file, &mut each))?;
        }
        if standing.report.is_none() || standing.upload() == Some(LogAggregationStatus::LogSucceeded) {
            return Ok(());
        }
        let hosts = match self.manager.hosts() {
            Ok(hosts) => hosts,
            Err(error) => return results(Err(Interruption::Source(error))),
        };
        for host in hosts {
            let name = node_name(&host.id);
            let has_uploaded = standing.has_ended
                && host.complaint.is_empty()
                && files.iter().any(|file| is_of_node(&file.status.name, &name));
            if self.choice.has_node(&name) && !has_uploaded {
                if !host.complaint.is_empty() {
                    let complaint = anyhow!("node {} has not uploaded its logs: {}", host.id, host.complaint);
                    results(Err(Interruption::Source(complaint)))?;
                }
                results(self.visit_host(&host, &mut each))?;
            }
        }
        Ok(())
    }

    fn visit_file(
        &self,
        file: &NodeFile,
        each: &mut impl FnMut(&Log, Contents) -> Result<(), Interruption>,
    ) -> Result<(), Interruption> {
        let modified = java_text::date(file.status.modified_ms.unwrap_or_default());
        let mut interruption = None;
        let read = file.read(|entry, contents| {
            if !self.choice.has_container(entry.container) || !self.choice.has_log(&entry.name) {
                return Ok(());
            }
            let log = Log {
                container: entry.container,
                node: file.status.name.clone(),
                name: entry.name.clone(),
                bytes: entry.bytes,
                modified: modified.clone(),
                is_aggregated: true,
            };
            interruption = each(&log, Contents::Aggregated(contents)).err();
            if interruption.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
        });
        interruption.map_or_else(|| read.map_err(|error| Interruption::Source(anyhow!("{error}"))), Err)
    }

    fn visit_host(
        &self,
        host: &Host,
        each: &mut impl FnMut(&Log, Contents) -> Result<(), Interruption>,
    ) -> Result<(), Interruption> {
        for log in self.logs_on(host).map_err(Interruption::Source)? {
            each(&log, Contents::OnNode(host))?;
        }
        Ok(())
    }

    fn logs_on(&self, host: &Host) -> anyhow::Result<Vec<Log>> {
        let mut containers = match self.nodes.containers(host, self.choice.application)? {
            Some(containers) => containers,
            None if !self.choice.containers.is_empty() => self.choice.containers.clone(),
            None if !host.containers.is_empty() => host.containers.clone(),
            None => {
                let hosts = self.manager.hosts_of_live_containers()?;
                hosts.into_iter().filter(|it| it.id == host.id).flat_map(|it| it.containers).collect()
            }
        };
        containers.retain(|&id| self.choice.has_container(id));
        containers.sort_unstable();
        let mut logs = Vec::new();
        for container in containers {
            logs.extend(
                self.nodes.logs(host, container)?.into_iter().filter(|log| self.choice.has_log(&log.name)),
            );
        }
        Ok(logs)
    }
}

impl Standing {
    fn upload(&self) -> Option<LogAggregationStatus> {
        self.report
            .as_ref()
            .filter(|it| it.log_aggregation_status.is_some())
            .map(|it| it.log_aggregation_status())
    }
}

/// Copying a log can fail at either end. A source that is damaged or cut off leaves the others to read.
impl From<io::Error> for Interruption {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::TimedOut => {
                Self::Source(error.into())
            }
            _ => Self::Output(error.into()),
        }
    }
}
