//! `mohair logs`: Hadoop's `yarn logs`, which here also works without aggregation, and can follow.

mod args;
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
use mohair_model::{ContainerId, printable};
use mohair_storage::LogStore;

pub use self::args::{Args, Master};
pub use self::manager::Host;
use self::manager::Manager;
pub use self::node::Nodes;
use self::print::{Printer, window};
use self::search::{Contents, Interruption, Search, Troubles};
use crate::context::{Overrides, tell};
use crate::yarn::REFUSED;
use crate::yarn::options::{self, Parser};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// One log of one container.
#[derive(Debug)]
pub struct Log {
    container: ContainerId,
    /// `host:port`, or the name of the aggregated file.
    node: String,
    pub name: String,
    pub bytes: u64,
    /// As Hadoop prints it.
    modified: String,
    is_aggregated: bool,
}

struct Session {
    args: Args,
    search: Search,
    printer: Printer,
    troubles: Troubles,
    /// The troubles that have been reported, so that following does not repeat them.
    told: HashSet<String>,
}

pub fn execute(words: Vec<OsString>, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let (args, common) = match Parser::<Args>::new("logs").parse(words) {
        Ok(parsed) => parsed,
        Err(error) => return options::report(&error, REFUSED),
    };
    let result = overrides.then(common.overrides).load().map_err(Into::into);
    match result.and_then(|conf| Session::new(args, common.json, &conf)?.run()) {
        Err(error) if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) => {
            tell(printable(&format!("{error:#}")));
            Ok(ExitCode::from(REFUSED))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

impl Session {
    fn new(args: Args, is_json: bool, conf: &Conf) -> anyhow::Result<Self> {
        let mut choice = args.choice()?;
        let manager = Manager::new(conf, choice.application)?;
        if !args.am.is_empty() {
            choice.containers = manager.masters(&args.am)?;
        }
        let nodes =
            Nodes::new(manager.client.user(), args.retries, Duration::from_millis(args.retry_pause_ms));
        let search =
            Search { choice, owner: args.owner.clone(), manager, nodes, store: LogStore::from_conf(conf)? };
        let printer = Printer::new(is_json, args.out.clone());
        Ok(Self { args, search, printer, troubles: Vec::new(), told: HashSet::new() })
    }

    fn run(mut self) -> anyhow::Result<()> {
        let found = match self.args {
            Args { follow: true, .. } => self.follow(),
            Args { lists_nodes: true, .. } => self.list_nodes(),
            _ => self.print(),
        };
        self.report_progress()?;
        ensure!(found?, "found no such logs of {}", self.search.choice.application);
        Ok(())
    }

    fn report_progress(&mut self) -> io::Result<()> {
        self.printer.flush()?;
        let texts = self.troubles.drain(..).map(|trouble| format!("{trouble:#}"));
        texts.filter(|text| self.told.insert(text.clone())).for_each(|text| tell(printable(&text)));
        Ok(())
    }

    fn list_nodes(&mut self) -> anyhow::Result<bool> {
        let standing = self.search.standing(&mut self.troubles);
        ensure!(standing.has_ended, "-list_nodes is for an application that has ended");
        let files = self.search.files(&standing, &mut self.troubles);
        files.iter().try_for_each(|file| self.printer.node(&file.status.name))?;
        self.printer.say("")?;
        Ok(true)
    }

    /// Returns whether any log was found.
    fn print(&mut self) -> anyhow::Result<bool> {
        let Self { args, search, printer, troubles, .. } = self;
        let standing = search.standing(troubles);
        if args.lists_containers {
            printer.say(if standing.has_ended {
                "Application State: Completed."
            } else {
                "Application State: Running."
            })?;
        }
        let limit_mb = args.size_limit_mb.and_then(|mb| u64::try_from(mb).ok());
        let (mut found, mut room) = (false, limit_mb.map_or(u64::MAX, |mb| mb.saturating_mul(1 << 20)));
        search.visit(&standing, &search.files(&standing, troubles), troubles, |log, contents| {
            found = true;
            match args {
                Args { lists_containers: true, .. } => return Ok(printer.container(log)?),
                Args { lists_logs: true, .. } => return Ok(printer.entry(log)?),
                _ => {}
            }
            let part = window(log, args.size);
            let too_much = || Interruption::Output(anyhow!("the logs are larger than -size_limit_mb allows"));
            room = room.checked_sub(part.end - part.start).ok_or_else(too_much)?;
            Ok(match contents {
                Contents::OnNode(host) if !printer.is_json => {
                    let framed = search.nodes.framed(host, log, args.size.unwrap_or(i64::MAX));
                    printer.framed(log, framed.map_err(Interruption::Source)?)
                }
                contents => {
                    printer.bare(log, open(search, log, contents, part.start)?.take(part.end - part.start))
                }
            }?)
        })?;
        if args.am.contains(&Master::All) && args.out.is_none() {
            printer.say("\nSpecified ALL for -am option. Printed logs for all am containers.")?;
        }
        Ok(found)
    }

    /// What a node deletes before it has been printed is read from the aggregated files in the end.
    fn follow(&mut self) -> anyhow::Result<bool> {
        let (mut printed, mut size) = (HashMap::new(), self.args.size);
        let mut is_first = true;
        loop {
            let Self { search, printer, troubles, .. } = self;
            let standing = search.standing(troubles);
            let files =
                if is_first || standing.has_ended { search.files(&standing, troubles) } else { Vec::new() };
            search.visit(&standing, &files, troubles, |log, contents| {
                let start =
                    printed.entry((log.container, log.name.clone())).or_insert(window(log, size).start);
                if *start < log.bytes {
                    *start += printer.lines(log, open(search, log, contents, *start)?, standing.has_ended)?;
                }
                Ok(())
            })?;
            if standing.has_ended {
                return Ok(!printed.is_empty());
            }
            self.report_progress()?;
            // A log that appears later is printed from its start.
            (size, is_first) = (None, false);
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    }
}

/// The log's own bytes, from `start` on.
fn open<'a>(
    search: &Search,
    log: &Log,
    contents: Contents<'a>,
    start: u64,
) -> Result<Box<dyn Read + 'a>, Interruption> {
    match contents {
        Contents::OnNode(host) => {
            Ok(Box::new(search.nodes.bare(host, log, start).map_err(Interruption::Source)?))
        }
        Contents::Aggregated(bytes) => {
            io::copy(&mut bytes.take(start), &mut io::sink())?;
            Ok(Box::new(bytes))
        }
    }
}
