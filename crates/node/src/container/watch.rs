//! From a container's launch, or its adoption by a restarted node, to its exit.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::{Ending, LaunchError, Outcome};
use mohair_model::{ContainerId, Exit, ExitCause};
use tokio::sync::mpsc::UnboundedReceiver;

use super::diagnosis::{self, History};
use super::{Runner, limits, log_limit};
use crate::application::Application;
use crate::blocking;
use crate::gpu::Assignment;
use crate::health::Space;
use crate::janitor::Janitor;
use crate::ledger::{Ledger, Order};
use crate::output::Logs;
use crate::state::{Interventions, Placement};
use crate::tokens::Grant;

/// What a container holds on to from before a restart.
#[derive(Debug, Default)]
pub(crate) struct Inheritance {
    pub placement: Placement,
    pub logs: Option<Arc<Logs>>,
    pub cached: Vec<Arc<Heirloom>>,
    pub application: Option<Arc<Application>>,
}

/// A folder of an earlier node's cache, which is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct Heirloom {
    folder: PathBuf,
    janitor: Janitor,
}

pub(super) struct Watched<'a> {
    pub grant: Grant,
    pub placement: &'a Placement,
    /// `None` if a restarted node cannot act as its user.
    pub logs: Option<Arc<Logs>>,
    pub gpus: Option<&'a Assignment>,
    pub is_adopted: bool,
}

impl Runner {
    /// Its GPUs are taken at once, before a new container can ask for any.
    pub(crate) fn adopt(
        self: &Arc<Self>,
        grant: Grant,
        inheritance: Inheritance,
        orders: UnboundedReceiver<Order>,
        ledger: &Arc<Ledger>,
    ) {
        let (id, runner, ledger) = (grant.id, self.clone(), ledger.clone());
        let Inheritance { placement, logs, cached, application } = inheritance;
        let gpus = self.gpus.as_ref().map(|gpus| gpus.reclaim(id, &placement.gpus));
        self.launcher.adopt(id);
        tokio::spawn(async move {
            let watched = Watched {
                grant,
                placement: &placement,
                logs: logs.clone(),
                gpus: gpus.as_ref(),
                is_adopted: true,
            };
            let exit = runner.watch(watched, orders, &ledger).await;
            if let Some(logs) = logs {
                let delay = runner.settings.folders.deletion_delay;
                runner.janitor.remove(placement.work_dir, Some(logs.files()), delay);
            }
            drop((gpus, cached, application));
            runner.conclude(id, exit, &ledger);
        });
    }

    /// Passes orders on to the launcher until no process of the container is left.
    pub(super) async fn watch(
        &self,
        Watched { mut grant, placement, logs, gpus, is_adopted }: Watched<'_>,
        mut orders: UnboundedReceiver<Order>,
        ledger: &Arc<Ledger>,
    ) -> Exit {
        let (id, isolation) = (grant.id, &self.settings.isolation);
        let docker = self.settings.runtimes.docker.as_ref().ok().filter(|_| placement.is_in_docker);
        let stop_grace = docker.and_then(|docker| docker.stop_grace).unwrap_or(isolation.stop_grace);
        let limit = self.settings.log_limit.clone().zip(logs.as_ref().map(|logs| logs.files().clone()));
        let mut guard_logs = pin!(async {
            if let Some((limit, files)) = limit {
                let exit = log_limit::until_passed(limit, id, files, placement.log_dirs.clone()).await;
                let _ = ledger.order(id, Order::Stop(exit));
            }
            std::future::pending().await
        });
        let guarded =
            logs.as_ref().map(|logs| self.disk_guard.register(id, placement, logs.files(), is_adopted));
        let outcome: Option<Box<Outcome>> = loop {
            let order = tokio::select! {
                order = orders.recv() => order.unwrap_or(Order::Reap(None)),
                never = &mut guard_logs => never,
            };
            match order {
                Order::Reap(outcome) => break outcome,
                Order::Stop(_) => self.launcher.stop(id, stop_grace),
                Order::Resize(resized) => {
                    self.launcher.set_limits(id, limits::of(&resized, isolation, &self.capacity));
                    grant = resized;
                }
                Order::Signal(signal, _) => self.launcher.signal(id, signal),
            }
        };

        if let Some(outcome) = &outcome
            && let Some(exit) = self.exit_if_never_started(id, &outcome.ending, logs.as_ref()).await
        {
            return exit;
        }
        if let Some(logs) = logs.as_ref().filter(|_| outcome.as_ref().is_some_and(|it| it.is_silent)) {
            logs.note_silence();
        }
        let Interventions { stop, signals } = ledger.interventions(id);
        let with_cause = |(signal, cause)| Some((signal, ExitCause::from_number(cause)?));
        let history = History {
            id,
            is_shell: placement.is_shell,
            program: placement.program.clone(),
            stop: stop.map(Exit::from),
            signals: signals.into_iter().filter_map(with_cause).collect(),
            memory_mb: grant.size.memory_mb(),
            node_memory_mb: self.capacity.size.memory_mb(),
            processes_max: isolation.processes_max,
        };
        let mut exit = history.explain(outcome.as_deref());
        if let Some(guarded) = guarded
            && let Some(verdict) = guarded.conclude(&exit, ledger).await
        {
            return Exit { usage: exit.usage, ..verdict };
        }
        // Hadoop's commands write their logs themselves, so only they know whether a write failed.
        if placement.is_shell && Space::of(&placement.log_dir).is_ok_and(|space| space.is_out_of_bytes()) {
            diagnosis::note_full_log_disk(&mut exit, &placement.log_dir);
        }
        if let Some(logs) = logs.filter(|_| diagnosis::wants_stderr(&exit)) {
            exit.diagnostics.extend(gpus.map(Assignment::failures));
            let bytes_max = self.settings.folders.stderr_tail_bytes;
            diagnosis::append_tails(&mut exit, &blocking(move || logs.error_tails(bytes_max)).await);
        }
        exit
    }

    /// The exit of a container that ran none of its user's code, if the node is to blame for that.
    async fn exit_if_never_started(
        &self,
        id: ContainerId,
        ending: &Ending,
        logs: Option<&Arc<Logs>>,
    ) -> Option<Exit> {
        match ending {
            Ending::LaunchFailed(error) if error.is_nodes_fault() => {
                let file = if let LaunchError::File(file) = error { Some(file) } else { None };
                self.note_failed_launch(error, file).await;
                Some(diagnosis::never_started(id, error))
            }
            // A record can be deleted, so its absence is no proof. But the logs too are made before the program runs.
            Ending::Unrecorded => {
                let logs = logs?.clone();
                let listing = blocking(move || logs.files().list(&logs.folder())).await;
                let why = "the process that was to launch it was killed first";
                listing.ok()?.is_empty().then(|| diagnosis::never_started(id, &why))
            }
            _ => None,
        }
    }
}

impl Heirloom {
    pub(crate) fn new(folder: PathBuf, janitor: Janitor) -> Self {
        Self { folder, janitor }
    }
}

impl Drop for Heirloom {
    fn drop(&mut self) {
        self.janitor.remove(std::mem::take(&mut self.folder), None, Duration::ZERO);
    }
}
