//! `mohair simulate`: the real scheduler on an imagined cluster.

mod play;
mod scenario;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use mohair_conf::{Conf, FAIR_FILE};
use mohair_model::printable;
use mohair_scheduler::Policy;
use serde_json::json;

use self::scenario::{Scenario, SchedulerKind};
use crate::context::{Overrides, print, tell};

const SCHEDULER_KEY: &str = "yarn.resourcemanager.scheduler.class";
const SCHEDULER_PACKAGE: &str = "org.apache.hadoop.yarn.server.resourcemanager.scheduler";

const EXAMPLES: &str = "\
Examples:
  mohair simulate monday.json
  mohair simulate monday.json --conf proposed-conf --json";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A JSON file with one scenario, or a list of them
    file: PathBuf,
    /// Take the queues from this configuration directory, with each scenario's `config` laid over it
    #[arg(long, value_name = "DIR")]
    conf: Option<PathBuf>,
    /// Print one line of JSON for each scenario
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let overrides = overrides.then(args.overrides.clone());
    let scenarios =
        scenario::read(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let mut code = ExitCode::SUCCESS;
    for (index, scenario) in scenarios.iter().enumerate() {
        let id = scenario.id.clone().unwrap_or_else(|| json!(index + 1));
        let name = printable(&id.as_str().map_or(id.to_string(), String::from)).into_owned();
        for field in scenario.unknown_fields() {
            tell(format!("scenario {name}: ignoring the unknown field {field:?}"));
        }
        match policy(scenario, &args, &overrides).and_then(|policy| play::play(scenario, policy)) {
            Ok(outcome) if args.json => {
                let containers: Vec<_> = outcome.apps.iter().map(|app| app.containers).collect();
                print(format!(r#"{{"id": {id}, "containers": {containers:?}}}"#))?;
            }
            Ok(outcome) => print(printable(&table::render(&name, &outcome)))?,
            Err(error) => {
                code = ExitCode::FAILURE;
                tell(printable(&format!("scenario {name}: {error:#}")));
                if args.json {
                    print(format!(r#"{{"id": {id}, "error": {}}}"#, json!(format!("{error:#}"))))?;
                }
            }
        }
    }
    Ok(code)
}

/// Compiles a scenario's queues. A scenario that brings its own settings does not depend on the environment
/// that it is run in.
fn policy(scenario: &Scenario, args: &Args, overrides: &Overrides) -> anyhow::Result<Policy> {
    let is_bare = scenario.config.is_empty() && scenario.scheduler.is_none();
    let named = args.conf.clone().or_else(|| overrides.config.clone());
    let dir = named.or_else(|| Conf::dir_from_env().filter(|_| is_bare));
    let mut conf = Conf::load(dir.as_deref(), &[])?;
    match scenario.scheduler {
        Some(SchedulerKind::Capacity) => {
            conf = conf.with(SCHEDULER_KEY, format!("{SCHEDULER_PACKAGE}.capacity.CapacityScheduler"))
        }
        Some(SchedulerKind::Fair) => {
            conf = conf.with(SCHEDULER_KEY, format!("{SCHEDULER_PACKAGE}.fair.FairScheduler"))
        }
        None => {}
    }
    if scenario.scheduler == Some(SchedulerKind::Fair) && dir.is_none() {
        conf = conf.with(FAIR_FILE, "<allocations/>");
    }
    let settings = scenario.settings().chain(overrides.pairs.iter().cloned());
    Ok(mohair_conf::policy(&settings.fold(conf, |conf, (key, value)| conf.with(&key, &value)))?)
}
