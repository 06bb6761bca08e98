//! The `mohair` binary: both daemons and every command.
//!
//! Each subcommand has a module, with an `Args` for clap and an `execute`. Hadoop's own commands are under
//! `yarn`. `context`, `logging`, `signals` and `table` hold what they share.

mod check;
mod context;
mod daemons;
mod doctor;
mod load;
mod local;
mod logging;
mod manual;
mod run;
mod signals;
mod simulate;
mod stats;
mod systemd;
mod table;
mod top;
mod up;
mod usage;
mod why;
mod yarn;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use mohair_model::printable;

use crate::context::{Overrides, on_many_threads, on_one_thread};

const EXAMPLES: &str = "\
Examples:
  mohair run -n 4 --memory 256M -- sh -c 'echo $CONTAINER_ID'
  mohair up --dir ~/cluster --nodes 2
  mohair check /etc/hadoop/conf
  mohair application -list";

/// Shares a cluster's memory, CPU and GPUs between queues, and has the kernel enforce each share.
///
/// Settings come from the Hadoop files in --config, else YARN_CONF_DIR, else HADOOP_CONF_DIR, and from -D.
#[derive(Debug, Parser)]
#[command(name = "mohair", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    overrides: Overrides,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a command in containers: on the configured cluster, or with none configured, on this machine
    Run(Box<run::Args>),
    /// Start a cluster on this machine, in the foreground
    Up(up::Args),
    /// Start the ResourceManager, in the foreground
    #[command(after_help = daemons::MANAGER_HELP)]
    Resourcemanager(daemons::Args),
    /// Start a NodeManager, in the foreground
    #[command(after_help = daemons::NODE_HELP)]
    Nodemanager(daemons::Args),
    /// Say why an application waits or why it failed
    Why(why::Args),
    /// Watch what is asked, charged and used: by application, queue and node
    Top(top::Args),
    /// Suggest an application's next size, or add up resource-hours and waste over a period
    Usage(usage::Args),
    /// Find every mistake in a configuration directory, and print its queues
    Check(check::Args),
    /// Show who would get what on an imagined cluster, and why the rest would wait
    Simulate(simulate::Args),
    /// Play many nodes and masters against a spare ResourceManager, and say what it can hold
    Load(load::Args),
    /// Say what this machine can enforce, and how to fix what it cannot
    Doctor(doctor::Args),
    #[command(flatten)]
    Yarn(yarn::Command),
    /// Print a script that completes these commands in a shell
    Completions(manual::CompletionArgs),
    /// Write a man page for each command
    #[command(hide = true)]
    ManPages(manual::PageArgs),
    #[command(name = mohair_client::DETACHED_MASTER_COMMAND, hide = true)]
    DetachedMaster,
}

fn main() -> ExitCode {
    mohair_node::run_if_launcher_or_helper();
    let cli = Cli::try_parse().unwrap_or_else(|_| Cli::parse_from(top::with_two_dashes(std::env::args_os())));
    let _flush = logging::FlushGuard;
    execute(cli).unwrap_or_else(|error| {
        logging::report_failure(&printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn execute(Cli { overrides, command }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => on_one_thread(run::execute(*args, overrides)),
        Command::Up(args) => on_many_threads(up::execute(args, overrides)),
        Command::Resourcemanager(args) => on_many_threads(daemons::resource_manager(args, overrides)),
        Command::Nodemanager(args) => on_one_thread(daemons::node_manager(args, overrides)),
        Command::Why(args) => on_one_thread(why::execute(args, overrides)),
        Command::Top(args) => on_one_thread(top::execute(args, overrides)),
        Command::Usage(args) => on_one_thread(usage::execute(args, overrides)),
        Command::Check(args) => check::execute(args, overrides),
        Command::Simulate(args) => simulate::execute(args, overrides),
        Command::Load(args) => on_one_thread(load::execute(args, overrides)),
        Command::Doctor(args) => doctor::execute(args, overrides),
        Command::Yarn(command) => yarn::execute(command, overrides),
        Command::Completions(args) => manual::print_completions(&args),
        Command::ManPages(args) => manual::write_pages(&args),
        Command::DetachedMaster => on_one_thread(async {
            mohair_client::run_detached_master().await?;
            Ok(ExitCode::SUCCESS)
        }),
    }
}
