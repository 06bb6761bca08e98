//! From a container's launch, or its adoption by a restarted node, to its exit.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::{LaunchError, Termination, TerminationReason};
use mohair_model::{Allocation, ContainerId, Exit, ExitCause};

use super::diagnosis::{self, ExitContext};
use super::runner::Runner;
use super::{limits, log_limit};
use crate::application::Application;
use crate::blocking::blocking;
use crate::deletion::DeletionService;
use crate::gpu::GpuAssignment;
use crate::health::Space;
use crate::logs::ContainerLogs;
use crate::state::{Interventions, LaunchRecord};
use crate::table::{ContainerEvent, ContainerEvents, ContainerTable};

/// What a container that the previous run launched still uses. The default stands for one whose record is
/// lost.
#[derive(Debug, Default)]
pub(crate) struct RecoveredContainer {
    pub record: LaunchRecord,
    pub logs: Option<Arc<ContainerLogs>>,
    pub cached: Vec<Arc<RecoveredCacheDir>>,
    pub application: Option<Arc<Application>>,
}

/// A directory of the previous run's cache. The recovered containers that use it share this, and the
/// directory is deleted when the last of them drops it.
#[derive(Debug)]
pub(crate) struct RecoveredCacheDir {
    dir: PathBuf,
    deletions: DeletionService,
}

/// A container that the launcher has been told of.
pub(super) struct Launched<'a> {
    pub allocation: Allocation,
    pub record: &'a LaunchRecord,
    /// This is `None` if a restarted node cannot act as the container's user.
    pub logs: Option<Arc<ContainerLogs>>,
    pub gpus: Option<&'a GpuAssignment>,
    pub is_recovered: bool,
}

impl Runner {
    /// Starts the task of a container that the previous run launched. Its GPUs are taken before this returns,
    /// so that no new container can get them.
    pub(crate) fn adopt(
        self: &Arc<Self>,
        allocation: Allocation,
        RecoveredContainer { record, logs, cached, application }: RecoveredContainer,
        events: ContainerEvents,
        table: &Arc<ContainerTable>,
    ) {
        let id = allocation.id;
        let runner = self.clone();
        let table = table.clone();
        let gpus = self.gpus.as_ref().map(|gpus| gpus.reclaim(id, &record.gpus));
        if let Some(application) = &application {
            application.acquire();
        }
        self.launcher.adopt(id);
        tokio::spawn(async move {
            let launched = Launched {
                allocation,
                record: &record,
                logs: logs.clone(),
                gpus: gpus.as_ref(),
                is_recovered: true,
            };
            let exit = runner.monitor(launched, events, &table).await;
            if let Some(logs) = logs {
                let delay = runner.settings.dirs.deletion_delay;
                runner.deletions.remove(record.work_dir, Some(logs.files()), delay);
            }
            drop(gpus);
            drop(cached);
            if let Some(application) = application {
                application.release();
            }
            runner.finish(id, exit, &table);
        });
    }

    /// Follows a container until no process of it is left, and explains its end.
    pub(super) async fn monitor(
        &self,
        mut launched: Launched<'_>,
        events: ContainerEvents,
        table: &Arc<ContainerTable>,
    ) -> Exit {
        let id = launched.allocation.id;
        let guard = |logs: &Arc<ContainerLogs>| {
            self.disk_guard.register(id, launched.record, logs.files(), launched.is_recovered)
        };
        let guarded = launched.logs.as_ref().map(guard);
        let termination = self.wait_for_termination(&mut launched, events, table).await;
        let Launched { allocation, record, logs, gpus, .. } = launched;

        let mut exit = match termination {
            Some(termination) => {
                if let Some(exit) = self.exit_if_never_started(id, &termination.reason, logs.as_ref()).await {
                    return exit;
                }
                if let Some(logs) = logs.as_ref().filter(|_| termination.is_silent) {
                    logs.mark_silent();
                }
                self.exit_context(&allocation, record, table.interventions(id)).explain(&termination)
            }
            None => diagnosis::launcher_lost(id),
        };
        if let Some(guarded) = guarded
            && let Some(eviction) = guarded.finish(&exit, table).await
        {
            return Exit { usage: exit.usage, ..eviction };
        }
        // Hadoop's commands write their logs themselves, so only they know whether a write failed.
        if record.is_shell && Space::of(&record.log_dir).is_ok_and(|space| space.is_out_of_bytes()) {
            diagnosis::mention_full_log_disk(&mut exit, &record.log_dir);
        }
        if let Some(logs) = logs.filter(|_| diagnosis::wants_stderr(&exit)) {
            exit.diagnostics.extend(gpus.map(GpuAssignment::failures));
            let bytes_max = self.settings.dirs.stderr_tail_bytes;
            diagnosis::append_tails(&mut exit, &blocking(move || logs.error_tails(bytes_max)).await);
        }
        exit
    }

    /// Passes commands on to the launcher, and enforces the limit on logs, until the container has ended. The
    /// result is `None` if the launcher was lost first.
    async fn wait_for_termination(
        &self,
        launched: &mut Launched<'_>,
        mut events: ContainerEvents,
        table: &ContainerTable,
    ) -> Option<Box<Termination>> {
        let Launched { allocation, record, logs, .. } = launched;
        let id = allocation.id;
        let isolation = &self.settings.isolation;
        let docker = self.settings.runtimes.docker.as_ref().ok().filter(|_| record.is_in_docker);
        let stop_grace = docker.and_then(|docker| docker.stop_grace).unwrap_or(isolation.stop_grace);
        let mut enforce_log_limit = pin!(async {
            if let (Some(limit), Some(logs)) = (&self.settings.log_limit, logs) {
                let exit = log_limit::until_exceeded(limit, id, logs.files(), &record.log_dirs).await;
                let _ = table.stop(id, exit);
            }
            std::future::pending().await
        });
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                never = &mut enforce_log_limit => never,
            };
            match event {
                ContainerEvent::Exited(termination) => return Some(termination),
                ContainerEvent::LauncherLost => return None,
                ContainerEvent::Stop(_) => self.launcher.stop(id, stop_grace),
                ContainerEvent::Signal(signal) => self.launcher.signal(id, signal),
                ContainerEvent::Resize(resized) => {
                    self.launcher.set_limits(id, limits::of(&resized.size, isolation, &self.capacity));
                    *allocation = resized;
                }
            }
        }
    }

    fn exit_context(
        &self,
        allocation: &Allocation,
        record: &LaunchRecord,
        Interventions { stop, signals }: Interventions,
    ) -> ExitContext {
        let with_cause = |(signal, cause)| Some((signal, ExitCause::from_number(cause)?));
        ExitContext {
            id: allocation.id,
            is_shell: record.is_shell,
            program: record.program.clone(),
            stop: stop.map(Exit::from),
            signals: signals.into_iter().filter_map(with_cause).collect(),
            memory_mb: allocation.size.charged.memory_mb(),
            node_memory_mb: self.capacity.size.memory_mb(),
            processes_max: self.settings.isolation.processes_max,
        }
    }

    /// The exit of a container that ran none of its user's code, if the node is to blame for that.
    async fn exit_if_never_started(
        &self,
        id: ContainerId,
        reason: &TerminationReason,
        logs: Option<&Arc<ContainerLogs>>,
    ) -> Option<Exit> {
        match reason {
            TerminationReason::LaunchFailed(error) if error.is_nodes_fault() => {
                let file = if let LaunchError::File(file) = error { Some(file) } else { None };
                self.blame_node(error, file).await;
                Some(diagnosis::never_started(id, error))
            }
            // A missing record proves nothing, because a record can be deleted. But the log files are also
            // made before the program runs, so an empty log directory does.
            TerminationReason::Unrecorded => {
                let logs = logs?.clone();
                let listing = blocking(move || logs.files().list(&logs.dir())).await;
                let why = "the process that was to launch it was killed first";
                listing.ok()?.is_empty().then(|| diagnosis::never_started(id, &why))
            }
            _ => None,
        }
    }
}

impl RecoveredCacheDir {
    pub(crate) fn new(dir: PathBuf, deletions: DeletionService) -> Self {
        Self { dir, deletions }
    }
}

impl Drop for RecoveredCacheDir {
    fn drop(&mut self) {
        self.deletions.remove(std::mem::take(&mut self.dir), None, Duration::ZERO);
    }
}
