//! The options of `mohair logs`, and which logs they choose.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use mohair_model::{ApplicationId, AttemptId, ContainerId, NodeId};
use mohair_storage::{is_of_node, node_name};
use regex_lite::Regex;

/// Prints the logs of an application's containers, from its nodes or from where they were aggregated
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The same as -applicationId, -applicationAttemptId or -containerId
    #[arg(value_name = "ID")]
    id: Option<String>,
    /// The logs of this application
    #[arg(long = "applicationId", value_name = "ID")]
    application: Option<ApplicationId>,
    /// Only those of this attempt
    #[arg(long = "applicationAttemptId", value_name = "ID")]
    attempt: Option<AttemptId>,
    /// Only those of this container
    #[arg(long = "containerId", value_name = "ID")]
    container: Option<ContainerId>,
    /// Only those from this node
    #[arg(long = "nodeAddress", value_name = "HOST:PORT")]
    node: Option<NodeId>,
    /// Only those of these attempts' masters: numbers from 1, -1 for the latest, or ALL
    #[arg(long, value_name = "N,...", value_delimiter = ',', num_args = 1.., allow_negative_numbers = true)]
    #[arg(value_parser = master)]
    pub am: Vec<Master>,
    /// Who submitted it [default: from the ResourceManager, else whoever has its logs]
    #[arg(long = "appOwner", value_name = "USER")]
    pub owner: Option<String>,
    /// Only the logs with these names, or ALL
    #[arg(long = "log_files", alias = "logFiles", value_name = "NAME,...", value_delimiter = ',', num_args = 1..)]
    names: Vec<String>,
    /// Only the logs in whose names one of these regular expressions is found
    #[arg(long = "log_files_pattern", value_name = "REGEX,...", value_delimiter = ',', num_args = 1..)]
    #[arg(conflicts_with = "names")]
    patterns: Vec<Regex>,
    /// Only the first N bytes of each log, or if N is negative, the last
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub size: Option<i64>,
    /// Fail once more than this would be printed; -1 is no limit
    #[arg(long = "size_limit_mb", value_name = "MB", allow_negative_numbers = true)]
    pub size_limit_mb: Option<i64>,
    /// Write each container's logs to FOLDER/NODE/CONTAINER
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// List the containers
    #[arg(long = "show_application_log_info", group = "mode")]
    pub lists_containers: bool,
    /// List the logs and their sizes
    #[arg(long = "show_container_log_info", group = "mode")]
    pub lists_logs: bool,
    /// List the nodes that have uploaded logs
    #[arg(long = "list_nodes", group = "mode")]
    pub lists_nodes: bool,
    /// Keep printing what is written, until the application ends
    #[arg(long, alias = "f", group = "mode", conflicts_with = "out")]
    pub follow: bool,
    /// How many more times to try a node that does not answer
    #[arg(long = "client_max_retries", value_name = "N", default_value_t = 2)]
    pub retries: u32,
    /// The pause before each of those tries
    #[arg(long = "client_retry_interval_ms", value_name = "MS", default_value_t = 1000)]
    pub retry_pause_ms: u64,
}

/// One item of `-am`, which chooses the masters of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    All,
    Latest,
    /// The master of the attempt with this number, counted from 1.
    Number(usize),
}

/// The logs that the options choose. A search asks it about each node, container and log that it finds.
#[derive(Debug)]
pub struct LogFilter {
    pub application: ApplicationId,
    attempt: Option<AttemptId>,
    /// The containers to show. An empty list means all.
    pub containers: Vec<ContainerId>,
    /// The node to show, spelled as in the name of an aggregated file.
    node: Option<String>,
    names: Vec<String>,
    patterns: Vec<Regex>,
}

impl Args {
    pub fn filter(&self) -> anyhow::Result<LogFilter> {
        let mut named = self.application;
        let mut attempt = self.attempt;
        let mut container = self.container;
        match self.id.as_deref() {
            Some(id) if id.starts_with("container") => container = Some(id.parse()?),
            Some(id) if id.starts_with("appattempt") => attempt = Some(id.parse()?),
            Some(id) => named = Some(id.parse()?),
            None => {}
        }
        let implied = [attempt.map(|attempt| attempt.application), container.map(ContainerId::application)];
        let application = named.or(implied[0]).or(implied[1]);
        let application =
            application.context("name an application, an attempt or a container; -help says how")?;
        if implied.into_iter().flatten().any(|other| other != application) {
            bail!("the attempt or the container is not one of {application}");
        }
        ensure!(
            !self.out.as_ref().is_some_and(|out| out.is_file()),
            "-out takes a folder, and this is a file"
        );
        let wants_all = self.names.iter().any(|name| name == "ALL" || name == "*");
        Ok(LogFilter {
            application,
            attempt,
            containers: Vec::from_iter(container),
            node: self.node.as_ref().map(node_name),
            names: if wants_all { Vec::new() } else { self.names.clone() },
            patterns: self.patterns.clone(),
        })
    }
}

impl LogFilter {
    pub fn has_node(&self, name: &str) -> bool {
        self.node.as_ref().is_none_or(|node| is_of_node(name, node))
    }

    pub fn has_container(&self, id: ContainerId) -> bool {
        self.attempt.is_none_or(|attempt| attempt == id.attempt)
            && (self.containers.is_empty() || self.containers.contains(&id))
    }

    pub fn has_log(&self, name: &str) -> bool {
        (self.names.is_empty() || self.names.iter().any(|wanted| wanted == name))
            && (self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.is_match(name)))
    }
}

fn master(text: &str) -> Result<Master, &'static str> {
    match text.trim() {
        all if all.eq_ignore_ascii_case("all") => Ok(Master::All),
        "-1" => Ok(Master::Latest),
        number => number
            .parse()
            .ok()
            .filter(|&number| number > 0)
            .map(Master::Number)
            .ok_or("write ALL, -1 or a number from 1"),
    }
}
