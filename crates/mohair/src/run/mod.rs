//! `mohair run`: runs a command in containers, on the configured cluster or on one started inside this
//! process.

mod args;
mod console;
mod files;
mod waits;

use std::io;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context, bail};
use mohair_client::{Client, Job, Outcome};
use mohair_conf::Conf;
use mohair_model::{ApplicationId, printable};
use tokio::sync::mpsc;

pub use self::args::Args;
use self::console::Console;
use crate::context::{CALL_TIMEOUT, Overrides, print, tell};
use crate::local::{ClusterDir, ClusterSpec, LocalCluster, withhold_gpus};
use crate::signals::StopSignals;

const SIGPIPE_EXIT_CODE: u8 = 141;

pub async fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let conf = overrides.then(args.overrides.clone()).load()?;
    if args.detach {
        return detached(&args, &conf).await;
    }
    let mut signals = StopSignals::listen()?;
    if names_a_cluster(&conf) {
        return attached(&args, &conf, &mut signals).await;
    }
    let conf = ClusterSpec::EMBEDDED.adapt(conf)?;
    let conf = if args.may_want_gpus() { conf } else { withhold_gpus(conf) };
    mohair_conf::check_protection(&conf)?;
    let cluster = LocalCluster::start(conf, &ClusterSpec::EMBEDDED, ClusterDir::temporary()?).await?;
    let gpus = cluster.nodes().iter().filter_map(|node| node.gpus()?.complaint);
    cluster.shortfall().into_iter().chain(gpus).for_each(tell);
    let result = attached(&args, cluster.conf(), &mut signals).await;
    cluster.shutdown().await;
    result
}

fn names_a_cluster(conf: &Conf) -> bool {
    conf.dir().is_some()
        || conf.is_set("yarn.resourcemanager.address")
        || conf.is_set("yarn.resourcemanager.hostname")
        || conf.flag("yarn.resourcemanager.ha.enabled").value
}

/// Fails quickly if no ResourceManager answers. The submission itself has no timeout, since it may rightly
/// take long.
async fn find_manager(client: &Client) -> Result<(), mohair_client::Error> {
    client.clone().answer_time_max(CALL_TIMEOUT).is_hadoop().await.map(drop)
}

async fn detached(args: &Args, conf: &Conf) -> anyhow::Result<ExitCode> {
    if !names_a_cluster(conf) {
        bail!(
            "--detach needs a cluster that outlives this command: start one with `mohair up`, or set HADOOP_CONF_DIR"
        );
    }
    let client = Client::new(conf)?;
    find_manager(&client).await?;
    print(args.job(&client, conf).await?.submit_detached(&client).await?)?;
    Ok(ExitCode::SUCCESS)
}

async fn attached(args: &Args, conf: &Conf, signals: &mut StopSignals) -> anyhow::Result<ExitCode> {
    let client = Client::new(conf)?;
    let submit = async {
        find_manager(&client).await?;
        let job = args.job(&client, conf).await?;
        anyhow::Ok((job.submit_attached(&client).await?, job))
    };
    let (application, job) = tokio::select! {
        submitted = submit => submitted?,
        signal = signals.next() => return Ok(signal.exit_code().into()),
    };

    let console = Console::new(job.count);
    let bar = console.bar();
    let (reason, code) = tokio::select! {
        end = run_and_show(&job, &client, application, console) => match end? {
            JobEnd::Complete { outcome, is_all_shown } => {
                return Ok(report_outcome(&job, &outcome).max(u8::from(!is_all_shown)).into());
            }
            JobEnd::StdoutFailed(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                ("Nobody reads the output of mohair run any more.".to_owned(), SIGPIPE_EXIT_CODE)
            }
            JobEnd::StdoutFailed(error) => {
                tell(format!("cannot write to stdout: {error}"));
                (format!("mohair run cannot write its output: {error}."), 1)
            }
        },
        never = waits::explain(&client, application, &bar) => match never {},
        fault = waits::until_no_node_can_start_it(&client, application, &bar) => {
            bar.finish_and_clear();
            tell(printable(&fault));
            (format!("mohair run gave up: {fault}"), 1)
        }
        signal = signals.next() => {
            bar.finish_and_clear();
            tell(format!("killing {application} on {signal}"));
            (format!("mohair run received {signal}."), signal.exit_code())
        }
    };
    tokio::select! {
        killed = client.kill(application, Some(&reason)) => killed.with_context(|| format!("cannot kill {application}"))?,
        _ = signals.next() => {}
    }
    Ok(code.into())
}

/// How an attached job ended, short of an error or a signal.
enum JobEnd {
    Complete { outcome: Outcome, is_all_shown: bool },
    StdoutFailed(io::Error),
}

async fn run_and_show(
    job: &Job,
    client: &Client,
    application: ApplicationId,
    console: Console,
) -> anyhow::Result<JobEnd> {
    let (sender, events) = mpsc::channel(32);
    // The console has a thread of its own, so that a pager at the end of the pipe cannot stall the heartbeat.
    let mut shown = tokio::task::spawn_blocking(|| console.show_all(events));
    let mut run = pin!(job.run(client, application, sender));
    let (outcome, shown) = tokio::select! {
        biased;
        outcome = &mut run => (outcome, shown.await?),
        shown = &mut shown => match shown? {
            Ok(is_all_shown) => (run.await, Ok(is_all_shown)),
            Err(error) => return Ok(JobEnd::StdoutFailed(error)),
        },
    };
    let outcome = outcome?;
    Ok(shown.map_or_else(JobEnd::StdoutFailed, |is_all_shown| JobEnd::Complete { outcome, is_all_shown }))
}

/// Prints how many containers failed, and returns the first failure's exit code. One of Hadoop's negative
/// statuses gives its low byte, as `exit(-104)` would.
fn report_outcome(job: &Job, outcome: &Outcome) -> u8 {
    let Some((_, exit)) = &outcome.first_failure else { return 0 };
    if job.count > 1 {
        tell(format!("{} of {} containers failed", outcome.failed, job.count));
    }
    exit.status.to_le_bytes()[0].max(1)
}
