//! `mohair logs`: Hadoop's `yarn logs`, which here also works without aggregation, and can follow.

mod args;
mod file;
mod manager;
mod node;
mod print;
mod search;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use mohair_client::Conf;
use mohair_model::printable;
use mohair_storage::LogStore;

pub use self::args::Args;
use self::args::Master;
use self::file::LogFile;
pub use self::manager::LogHost;
use self::manager::ManagerClient;
pub use self::node::NodeLogs;
use self::print::{Printer, window};
use self::search::{Contents, CopyError, Search, Warnings};
use crate::context::{Overrides, tell};
use crate::yarn::options::{self, Parser, REFUSED};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// One run of the command.
struct LogsCommand {
    args: Args,
    search: Search,
    printer: Printer,
    warnings: Warnings,
    /// The warnings that have been printed, so that `-follow` does not repeat them.
    printed_warnings: HashSet<String>,
}

pub fn execute(words: Vec<OsString>, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let (args, common) = match Parser::<Args>::new("logs").parse(words) {
        Ok(parsed) => parsed,
        Err(error) => return options::report(&error, REFUSED),
    };
    let result = overrides.then(common.overrides).load().map_err(Into::into);
    match result.and_then(|conf| LogsCommand::new(args, common.json, &conf)?.run()) {
        Err(error) if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) => {
            tell(printable(&format!("{error:#}")));
            Ok(ExitCode::from(REFUSED))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl LogsCommand {
    fn new(args: Args, is_json: bool, conf: &Conf) -> anyhow::Result<Self> {
        let mut filter = args.filter()?;
        let manager = ManagerClient::new(conf, filter.application)?;
        if !args.am.is_empty() {
            filter.containers = manager.masters(&args.am)?;
        }
        let nodes =
            NodeLogs::new(manager.client.user(), args.retries, Duration::from_millis(args.retry_pause_ms));
        let search =
            Search { filter, owner: args.owner.clone(), manager, nodes, store: LogStore::from_conf(conf)? };
        let printer = Printer::new(is_json, args.out.clone());
        Ok(Self { args, search, printer, warnings: Vec::new(), printed_warnings: HashSet::new() })
    }

    fn run(mut self) -> anyhow::Result<()> {
        let found = match self.args {
            Args { follow: true, .. } => self.follow(),
            Args { lists_nodes: true, .. } => self.list_nodes(),
            _ => self.print(),
        };
        self.flush()?;
        ensure!(found?, "found no such logs of {}", self.search.filter.application);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.printer.flush()?;
        let texts = self.warnings.drain(..).map(|warning| format!("{warning:#}"));
        texts
            .filter(|text| self.printed_warnings.insert(text.clone()))
            .for_each(|text| tell(printable(&text)));
        Ok(())
    }

    fn list_nodes(&mut self) -> anyhow::Result<bool> {
        let status = self.search.status(&mut self.warnings);
        ensure!(status.has_ended, "-list_nodes is for an application that has ended");
        let files = self.search.files(&status, &mut self.warnings);
        files.iter().try_for_each(|file| self.printer.node(&file.status.name))?;
        self.printer.say("")?;
        Ok(true)
    }

    /// Prints the logs or their list, and returns whether any log was found.
    fn print(&mut self) -> anyhow::Result<bool> {
        let Self { args, search, printer, warnings, .. } = self;
        let status = search.status(warnings);
        if args.lists_containers {
            printer.say(if status.has_ended {
                "Application State: Completed."
            } else {
                "Application State: Running."
            })?;
        }
        let limit_mb = args.size_limit_mb.and_then(|mb| u64::try_from(mb).ok());
        let mut found = false;
        let mut bytes_left = limit_mb.map_or(u64::MAX, |mb| mb.saturating_mul(1 << 20));
        search.visit(&status, &search.files(&status, warnings), warnings, |log, contents| {
            found = true;
            match args {
                Args { lists_containers: true, .. } => return Ok(printer.container(log)?),
                Args { lists_logs: true, .. } => return Ok(printer.entry(log)?),
                _ => {}
            }
            let range = window(log, args.size);
            let too_much = || CopyError::Output(anyhow!("the logs are larger than -size_limit_mb allows"));
            bytes_left = bytes_left.checked_sub(range.end - range.start).ok_or_else(too_much)?;
            Ok(match contents {
                Contents::OnNode(host) if !printer.is_json => {
                    let framed = search.nodes.framed(host, log, args.size.unwrap_or(i64::MAX));
                    printer.framed(log, framed.map_err(CopyError::Source)?)
                }
                contents => {
                    printer.bare(log, open(search, log, contents, range.start)?.take(range.end - range.start))
                }
            }?)
        })?;
        if args.am.contains(&Master::All) && args.out.is_none() {
            printer.say("\nSpecified ALL for -am option. Printed logs for all am containers.")?;
        }
        Ok(found)
    }

    /// Prints the logs as they grow, until the application ends. Whatever a node deletes before it has been
    /// printed is read from the aggregated files at the end.
    fn follow(&mut self) -> anyhow::Result<bool> {
        let mut printed = HashMap::new();
        let mut size = self.args.size;
        let mut is_first = true;
        loop {
            let Self { search, printer, warnings, .. } = self;
            let status = search.status(warnings);
            let files =
                if is_first || status.has_ended { search.files(&status, warnings) } else { Vec::new() };
            search.visit(&status, &files, warnings, |log, contents| {
                let start =
                    printed.entry((log.container, log.name.clone())).or_insert(window(log, size).start);
                if *start < log.bytes {
                    *start += printer.lines(log, open(search, log, contents, *start)?, status.has_ended)?;
                }
                Ok(())
            })?;
            if status.has_ended {
                return Ok(!printed.is_empty());
            }
            self.flush()?;
            // A log that appears later is printed from its start.
            size = None;
            is_first = false;
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    }
}

/// Opens the log's own bytes, from `start` on.
fn open<'a>(
    search: &Search,
    log: &LogFile,
    contents: Contents<'a>,
    start: u64,
) -> Result<Box<dyn Read + 'a>, CopyError> {
    match contents {
        Contents::OnNode(host) => {
            Ok(Box::new(search.nodes.bare(host, log, start).map_err(CopyError::Source)?))
        }
        Contents::Aggregated(bytes) => {
            io::copy(&mut bytes.take(start), &mut io::sink())?;
            Ok(Box::new(bytes))
        }
    }
}
