//! `mohair doctor`: what this machine can enforce, and how to fix what it cannot.

mod gpu_trial;
mod host_names;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, bail};
use mohair_isolate::{
    Enforcement, Event, Launch, Launcher, Limits, Program, Protection, TerminationReason, User, WaitStatus,
};
use mohair_model::{ApplicationId, Origin, printable};

use crate::context::{Overrides, on_one_thread, print, tell};
use crate::local::temporary_dir;

const HELP: &str = "\
It sets up cgroups as a node with these settings would, looks up the daemons' host names, and runs one
small container.
It exits 1 if that fails, or if the settings ask for something that is missing.

Examples:
  mohair doctor
  mohair doctor --config /etc/hadoop/conf --gpus";

#[derive(Debug, clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Check the GPUs instead: find them, and run nvidia-smi in containers with and without one
    #[arg(long)]
    gpus: bool,
    /// With --gpus, run it in this Docker image too
    #[arg(long, value_name = "IMAGE", requires = "gpus")]
    docker: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
}

pub fn execute(args: Args, overrides: Overrides) -> anyhow::Result<ExitCode> {
    let conf = overrides.then(args.overrides).load()?;
    if args.gpus {
        return on_one_thread(gpu_trial::execute(conf, args.docker));
    }
    let node = mohair_node::Settings::from_conf(&conf)?;
    let scratch = temporary_dir()?;
    let mut settings = node.trial_launcher(scratch.path())?;
    settings.scratch = Some(scratch.path().to_owned());
    let work_dir = settings.dirs[0].clone();
    let (sender, events) = mpsc::channel();
    let launcher = Launcher::start(settings, move |event| drop(sender.send(event)))?;

    let enforcement = launcher.enforcement();
    print(printable(&render(enforcement, node.required_protections())))?;
    print(printable(&host_names::report(&conf)?))?;
    run_trial(&launcher, work_dir, &events).context("a trial container failed")?;
    if node.required_protections().iter().any(|(protection, _)| enforcement.gap(*protection).is_some()) {
        bail!("a node with these settings would not start here");
    }
    print("\nA trial container ran. A node can start here.")?;
    Ok(ExitCode::SUCCESS)
}

fn render(enforcement: &Enforcement, required: &[(Protection, Origin)]) -> String {
    let mut text = String::new();
    let mut explained = Vec::new();
    for finding in &enforcement.findings {
        let protection = finding.protection;
        let gap = match &finding.state {
            Ok(how) => {
                let _ = writeln!(text, "ok       {protection:<15} {how}");
                continue;
            }
            Err(gap) => gap,
        };
        let _ = writeln!(text, "missing  {protection:<15} {}", consequence(protection));
        for (_, origin) in required.iter().filter(|(asked_for, _)| *asked_for == protection) {
            let _ = writeln!(text, "         required by: {origin}");
        }
        if let Some((earlier, _)) = explained.iter().find(|(_, earlier)| *earlier == gap) {
            let _ = writeln!(text, "         why and fix: as for {earlier}");
        } else {
            let _ = writeln!(text, "         why: {}\n         fix: {}", gap.why, gap.fix);
            explained.push((protection, gap));
        }
    }
    text.trim_end().to_owned()
}

fn consequence(missing: Protection) -> &'static str {
    match missing {
        Protection::Memory => "memory is polled, so a container can pass its limit for a moment",
        Protection::Swap => "the kernel does not hold swap to a container's limit",
        Protection::CpuWeight => "busy containers share the CPUs without regard to their vcores",
        Protection::CpuCap => "no container can be held to a part of the CPUs",
        Protection::Processes => "a fork bomb can exhaust the machine",
        Protection::Gpus => "a container can open GPUs that it was not granted",
        Protection::Users => "every container runs as the daemon's user",
    }
}

/// Runs `mohair --version` under one limit of each kind.
fn run_trial(launcher: &Launcher, work_dir: PathBuf, events: &Receiver<Event>) -> anyhow::Result<()> {
    launcher.files(&User::Daemon)?.claim_dir(&work_dir, 0o700)?;
    launcher.launch(Launch {
        id: ApplicationId { cluster_timestamp: std::process::id().into(), sequence: 1 }
            .attempt(1)
            .container(0, 1),
        user: User::Daemon,
        program: Program::Mohair,
        args: vec!["--version".into()],
        env: Vec::new(),
        work_dir,
        stdout: None,
        stderr: None,
        piped: false,
        gpus: Vec::new(),
        docker: None,
        limits: Limits {
            memory_bytes: Some(256 << 20),
            virtual_memory_bytes: None,
            cpu_weight_milli: 500,
            cpu_cap_millicores: Some(500),
            processes: Some(100),
        },
    });
    for event in events {
        match event {
            Event::Warning(warning) => tell(printable(&warning)),
            Event::Exited { termination, .. } => match termination.reason {
                TerminationReason::Exited(WaitStatus::Code(0)) => return Ok(()),
                TerminationReason::Exited(status) => bail!("it exited with code {}", status.shell_code()),
                TerminationReason::LaunchFailed(error) => return Err(error.into()),
                _ => bail!("it was killed"),
            },
            _ => {}
        }
    }
    bail!("the launcher was killed")
}
