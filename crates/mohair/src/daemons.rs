//! `mohair resourcemanager` and `mohair nodemanager`

use std::process::ExitCode;

use anyhow::Context;
use mohair_manager::Manager;
use mohair_manager_web::Web;
use mohair_node::Node;

use crate::context::Overrides;
use crate::signals::{Stop, StopSignals};
use crate::{logging, systemd};

pub const MANAGER_HELP: &str = "\
It logs to stderr, at the level in MOHAIR_LOG, and stops on SIGTERM.

Examples:
  mohair resourcemanager --config /etc/hadoop/conf
  mohair resourcemanager -D yarn.resourcemanager.hostname=master.example.com --log-format json";

pub const NODE_HELP: &str = "\
It logs to stderr, at the level in MOHAIR_LOG. SIGTERM leaves its containers running, for the next start to
adopt. SIGINT stops them too.

Examples:
  mohair nodemanager --config /etc/hadoop/conf
  mohair nodemanager -D yarn.resourcemanager.hostname=master.example.com -D mohair.node.user=yarn";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: logging::Options,
    #[command(flatten)]
    overrides: Overrides,
}

pub async fn resource_manager(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    args.log.start()?;
    let mut signals = StopSignals::listen()?;
    let conf = overrides.then(args.overrides).load()?;
    logging::review(&conf)?;
    mohair_conf::check_manager_state(&conf).iter().for_each(|finding| tracing::warn!("{finding}"));
    let settings = mohair_manager::Settings::from_conf(&conf)?;
    let mut manager = Manager::start(settings, Web::new(crate::check::full_report)).await?;
    systemd::announce_ready();
    tokio::select! {
        signal = signals.next() => tracing::info!("stopping on {signal}"),
        crash = manager.crashed() => return Err(crash.into()),
    }
    manager.stop().await;
    Ok(ExitCode::SUCCESS)
}

pub async fn node_manager(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    mohair_isolate::keep_heap_small();
    args.log.start()?;
    let mut signals = StopSignals::listen()?;
    let conf = overrides.then(args.overrides).load()?;
    logging::review(&conf)?;
    if rustix::process::geteuid().is_root() {
        mohair_conf::ExecutorConfig::load(&conf)?.require_only_root_can_change()?;
    }
    // A site that has not set this key may not know that the default place cannot be written.
    if !conf.is_set("hadoop.tmp.dir")
        && let Some(finding) = mohair_node::RecoverySettings::warning(&conf)
    {
        tracing::warn!("{finding}");
    }
    let settings = mohair_node::Settings::from_conf(&conf)?;
    // The start can wait a long time for a name to resolve.
    let node = tokio::select! {
        biased;
        node = Node::start(settings) => node?,
        signal = signals.next() => {
            tracing::info!("stopping on {signal}");
            return Ok(ExitCode::SUCCESS);
        }
    };
    systemd::announce_ready();
    let (may_return, result) = tokio::select! {
        signal = signals.next() => {
            tracing::info!("stopping on {signal}");
            (!matches!(signal, Stop::Interrupt), Ok(ExitCode::SUCCESS))
        }
        error = node.failed() => (error.is_transient(), Err(error).context("the node has stopped")),
    };
    if may_return {
        node.suspend().await;
    } else {
        node.shutdown().await;
    }
    result
}
