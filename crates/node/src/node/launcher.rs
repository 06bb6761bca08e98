//! The node's side of the launcher: the settings that it is given, and what becomes of its events.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mohair_isolate::{Enforcement, Event, NodeCaps, Protection};
use mohair_model::Resources;
use mohair_wire::proto::MohairEnforcement;
use tokio::sync::watch;

use crate::container::Runner;
use crate::error::{FatalError, StartError};
use crate::health::{Component, LauncherMonitor};
use crate::machine::{Capacity, Machine};
use crate::settings::Settings;
use crate::table::ContainerTable;
use crate::tracker::Registration;

/// These methods look at the machine, which reading the settings does not.
impl Settings {
    /// What a node with these settings offers on this machine.
    pub fn measure(&self) -> Result<Resources, StartError> {
        Ok(self.capacity()?.size)
    }

    /// What this node would tell its launcher, but with every directory inside `dir`.
    pub fn trial_launcher(&self, dir: &Path) -> Result<mohair_isolate::Settings, StartError> {
        Ok(self.for_launcher(&self.capacity()?, dir.join("state"), vec![dir.join("local")]))
    }

    pub(super) fn for_launcher(
        &self,
        capacity: &Capacity,
        state_dir: PathBuf,
        dirs: Vec<PathBuf>,
    ) -> mohair_isolate::Settings {
        let isolation = &self.isolation;
        let memory_bytes = capacity.size.memory_mb().cast_unsigned().saturating_mul(1 << 20);
        mohair_isolate::Settings {
            daemon_user: isolation.daemon_user.clone(),
            users: isolation.users.clone(),
            cgroups: isolation.cgroups.clone(),
            node_caps: NodeCaps {
                // Where each container has a limit, a limit on their total could only kill one that keeps to
                // its own.
                memory_bytes: (!isolation.limit_memory).then_some(memory_bytes),
                cpu_millicores: (self.size.cpu_percent < 100).then_some(capacity.millicores),
            },
            docker: self.runtimes.docker.as_ref().ok().map(|docker| docker.rules.clone()),
            gpu_major: self.gpus.as_ref().filter(|gpus| gpus.is_isolated).map(|gpus| gpus.major),
            always_poll_memory: isolation.always_poll_memory,
            sample_interval: isolation.sample_interval,
            stop_grace: isolation.stop_grace,
            scratch: self.scratch.clone(),
            ..mohair_isolate::Settings::new(state_dir, dirs)
        }
    }

    pub(super) fn capacity(&self) -> Result<Capacity, StartError> {
        Machine::measure(self.size.count_threads).capacity(&self.size)
    }
}

/// Returns the function that receives the launcher's events, on the launcher's own thread.
pub(super) fn route_events(
    table: &Arc<ContainerTable>,
    monitor: &Arc<LauncherMonitor>,
) -> impl Fn(Event) + use<> {
    let table = table.clone();
    let monitor = monitor.clone();
    move |event| {
        monitor.observe(&event);
        match event {
            Event::Started { id, pid } => tracing::debug!("{id} has started as process {pid}"),
            Event::Usage { id, usage } => table.record_usage(id, usage),
            Event::Exited { id, termination } => table.deliver_termination(id, termination),
            Event::Warning(text) => tracing::warn!("{text}"),
            Event::Checked(_) | Event::LauncherLost => {}
        }
    }
}

/// Keeps the launcher running. If it cannot be replaced the node fails, so that its service manager restarts
/// it.
pub(super) async fn keep_running(
    runner: Arc<Runner>,
    monitor: Arc<LauncherMonitor>,
    table: Arc<ContainerTable>,
    registration: watch::Sender<Registration>,
) {
    monitor.keep_running(&runner.launcher, &runner.health).await;
    if table.journal.is_persistent() {
        // The next run takes the containers over.
        table.journal.seal();
    } else {
        runner.health.set_fault(Component::Launcher, Some(FatalError::LauncherLost.to_string()));
        table.close_without_launcher();
    }
    registration.send_replace(Registration::Failed(FatalError::LauncherLost));
}

/// Tells the ResourceManager how containers are held to their limits, given the kernel and the settings.
pub(super) fn describe_enforcement(enforcement: &Enforcement, settings: &Settings) -> MohairEnforcement {
    let isolation = &settings.isolation;
    let by_kernel = |protection| {
        let finding = enforcement.findings.iter().find(|finding| finding.protection == protection)?;
        finding.state.as_deref().ok()
    };
    let memory = match by_kernel(Protection::Memory) {
        how if !isolation.limit_memory => ("the node's total memory", how),
        Some(how) if !isolation.always_poll_memory => ("memory", Some(how)),
        _ => ("memory", Some("polling")),
    };
    let cpu =
        (if isolation.strict_cpu { "CPU caps" } else { "CPU shares" }, by_kernel(Protection::CpuWeight));
    let processes = ("processes", isolation.processes_max.and(by_kernel(Protection::Processes)));
    let gpus = ("GPUs", by_kernel(Protection::Gpus));
    let parts = [memory, cpu, processes, gpus]
        .into_iter()
        .filter_map(|(what, how)| Some(format!("{what} by {}", how?)));
    MohairEnforcement {
        summary: Some(parts.collect::<Vec<_>>().join(", ")),
        shortfall: enforcement.summary(),
    }
}
