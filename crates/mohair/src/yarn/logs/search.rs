//! Finds an application's logs, wherever each one is.

use std::collections::HashSet;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use mohair_client::proto::{ApplicationReport, LogAggregationStatus};
use mohair_storage::{LogStore, NodeFile, is_of_node, node_name};

use super::args::LogFilter;
use super::file::LogFile;
use super::manager::{LogHost, ManagerClient};
use super::node::NodeLogs;
use crate::yarn::java_text;
use crate::yarn::session::has_ended;

/// How long to wait for uploads that are under way. A node deletes its logs when its upload ends, so they
/// could vanish in the middle of a read.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(10);
const UPLOAD_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A search for one application's logs. Get the application's [`Search::status`], then its aggregated
/// [`Search::files`], and pass both to [`Search::visit`].
pub struct Search {
    pub filter: LogFilter,
    pub owner: Option<String>,
    pub manager: ManagerClient,
    pub nodes: NodeLogs,
    pub store: LogStore,
}

/// What the ResourceManager says of the application.
pub struct ApplicationStatus {
    /// The report, or `None` if the ResourceManager is away or has forgotten the application.
    report: Option<ApplicationReport>,
    pub has_ended: bool,
}

/// Where the bytes of a log can be read.
pub enum Contents<'a> {
    Aggregated(&'a mut dyn Read),
    OnNode(&'a LogHost),
}

/// The errors that kept some logs from being read. The other logs are printed all the same.
pub type Warnings = Vec<anyhow::Error>;

/// An error that ends the reading of one file or node.
pub enum CopyError {
    /// A failure to print, which also ends the search.
    Output(anyhow::Error),
    /// A failure to read, after which the search goes on with the next file or node.
    Source(anyhow::Error),
}

impl Search {
    pub fn status(&self, warnings: &mut Warnings) -> ApplicationStatus {
        let started = Instant::now();
        loop {
            let report = self.manager.report().map_err(|error| warnings.push(error.into())).ok();
            let status = ApplicationStatus { has_ended: report.as_ref().is_none_or(has_ended), report };
            let is_uploading =
                status.has_ended && status.aggregation_status() == Some(LogAggregationStatus::LogRunning);
            if !is_uploading || started.elapsed() > UPLOAD_TIMEOUT {
                return status;
            }
            std::thread::sleep(UPLOAD_POLL_INTERVAL);
        }
    }

    pub fn files(&self, status: &ApplicationStatus, warnings: &mut Warnings) -> Vec<NodeFile> {
        if status.aggregation_status() == Some(LogAggregationStatus::LogDisabled) {
            return Vec::new();
        }
        // A report hides the logs' status from someone who may not view them, so the ACL is checked when that
        // status is missing.
        if status.report.is_some()
            && status.aggregation_status().is_none()
            && let Err(refusal) = self.manager.check_right_to_view()
        {
            warnings.push(refusal.into());
            return Vec::new();
        }
        let owner = self.owner.as_deref().or(status.report.as_ref().map(ApplicationReport::user));
        let files = self
            .store
            .files(self.filter.application, owner)
            .map_err(|error| warnings.push(anyhow!("{error}")));
        files.into_iter().flatten().filter(|file| self.filter.has_node(&file.status.name)).collect()
    }

    /// Gives `each` the chosen logs in `files`, and then those on the nodes.
    pub fn visit(
        &self,
        status: &ApplicationStatus,
        files: &[NodeFile],
        warnings: &mut Warnings,
        mut each: impl FnMut(&LogFile, Contents) -> Result<(), CopyError>,
    ) -> anyhow::Result<()> {
        let mut keep_going = |result: Result<(), CopyError>| match result {
            Err(CopyError::Output(error)) => Err(error),
            Err(CopyError::Source(error)) => {
                warnings.push(error);
                Ok(())
            }
            Ok(()) => Ok(()),
        };
        // A node keeps its copy for a moment after the upload, or for hours if the site says so.
        let mut visited = HashSet::new();
        let mut each = |log: &LogFile, contents: Contents| {
            if visited.insert((log.container, log.name.clone(), log.bytes)) {
                each(log, contents)
            } else {
                Ok(())
            }
        };
        for file in files {
            keep_going(self.visit_file(file, &mut each))?;
        }
        if status.report.is_none() || status.aggregation_status() == Some(LogAggregationStatus::LogSucceeded)
        {
            return Ok(());
        }
        let hosts = match self.manager.hosts() {
            Ok(hosts) => hosts,
            Err(error) => return keep_going(Err(CopyError::Source(error))),
        };
        for host in hosts {
            let name = node_name(&host.id);
            let has_uploaded = status.has_ended
                && host.upload_error.is_empty()
                && files.iter().any(|file| is_of_node(&file.status.name, &name));
            if self.filter.has_node(&name) && !has_uploaded {
                if !host.upload_error.is_empty() {
                    let error = anyhow!("node {} has not uploaded its logs: {}", host.id, host.upload_error);
                    keep_going(Err(CopyError::Source(error)))?;
                }
                keep_going(self.visit_host(&host, &mut each))?;
            }
        }
        Ok(())
    }

    fn visit_file(
        &self,
        file: &NodeFile,
        each: &mut impl FnMut(&LogFile, Contents) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let modified = java_text::date(file.status.modified_ms.unwrap_or_default());
        let mut copy_error = None;
        let read = file.read(|entry, contents| {
            if !self.filter.has_container(entry.container) || !self.filter.has_log(&entry.name) {
                return Ok(());
            }
            let log = LogFile {
                container: entry.container,
                node: file.status.name.clone(),
                name: entry.name.clone(),
                bytes: entry.bytes,
                modified: modified.clone(),
                is_aggregated: true,
            };
            copy_error = each(&log, Contents::Aggregated(contents)).err();
            if copy_error.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
        });
        copy_error.map_or_else(|| read.map_err(|error| CopyError::Source(anyhow!("{error}"))), Err)
    }

    fn visit_host(
        &self,
        host: &LogHost,
        each: &mut impl FnMut(&LogFile, Contents) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        for log in self.logs_on(host).map_err(CopyError::Source)? {
            each(&log, Contents::OnNode(host))?;
        }
        Ok(())
    }

    fn logs_on(&self, host: &LogHost) -> anyhow::Result<Vec<LogFile>> {
        let mut containers = match self.nodes.containers(host, self.filter.application)? {
            Some(containers) => containers,
            None if !self.filter.containers.is_empty() => self.filter.containers.clone(),
            None if !host.containers.is_empty() => host.containers.clone(),
            None => {
                let hosts = self.manager.hosts_of_live_containers()?;
                hosts.into_iter().filter(|live| live.id == host.id).flat_map(|live| live.containers).collect()
            }
        };
        containers.retain(|&id| self.filter.has_container(id));
        containers.sort_unstable();
        let mut logs = Vec::new();
        for container in containers {
            logs.extend(
                self.nodes.logs(host, container)?.into_iter().filter(|log| self.filter.has_log(&log.name)),
            );
        }
        Ok(logs)
    }
}

impl ApplicationStatus {
    fn aggregation_status(&self) -> Option<LogAggregationStatus> {
        self.report
            .as_ref()
            .filter(|report| report.log_aggregation_status.is_some())
            .map(|report| report.log_aggregation_status())
    }
}

/// Copying a log can fail at either end. A source that is damaged or cut off leaves the others to read.
impl From<io::Error> for CopyError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::TimedOut => {
                Self::Source(error.into())
            }
            _ => Self::Output(error.into()),
        }
    }
}
