//! One container's life: its folders, its files, its process, and its end.

mod admin_env;
mod diagnosis;
mod docker;
mod environment;
mod limits;
mod localize;
mod log_limit;
mod script;
mod spec;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use mohair_isolate::{FileError, FileOp, Files, Launch, Launcher, Protection, UserError};
use mohair_model::{ApplicationId, ContainerId, Exit, exit_status, printable};
use tokio::sync::mpsc::UnboundedReceiver;

pub(crate) use environment::NodeEnvironment;
pub(crate) use log_limit::LogLimit;
pub(crate) use spec::{Command, Spec, Variables};
pub(crate) use watch::{Heirloom, Inheritance};

use self::environment::Surroundings;
use self::watch::Watched;
use crate::aggregation::{Aggregator, Note};
use crate::application::Application;
use crate::blocking;
use crate::cache::{Cache, Lease};
use crate::disk_guard::DiskGuard;
use crate::docker::GpuAccess;
use crate::folders::{self, PRIVATE, Roots};
use crate::gpu::{Assignment, Gpus};
use crate::health::{Health, Part};
use crate::janitor::Janitor;
use crate::ledger::{Admission, Ledger, Order};
use crate::machine::Capacity;
use crate::output::Logs;
use crate::settings::Settings;
use crate::state::Placement;
use crate::tokens::Grant;

const JOURNAL_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the containers of one node.
#[derive(Debug)]
pub(crate) struct Runner {
    pub settings: Settings,
    pub capacity: Capacity,
    pub environment: NodeEnvironment,
    pub launcher: Arc<Launcher>,
    /// Access as the daemon's own user.
    pub own_files: Files,
    pub janitor: Janitor,
    /// Those on bad disks too, which may still be readable.
    pub log_roots: Vec<PathBuf>,
    pub aggregator: Option<Arc<Aggregator>>,
    pub health: Arc<Health>,
    pub disk_guard: Arc<DiskGuard>,
    /// `None` without the GPU plugin.
    pub gpus: Option<Arc<Gpus>>,
    /// PUBLIC and PRIVATE files.
    pub cache: Arc<Cache>,
    /// Spreads folders over the disks, and names those of the caches.
    pub serial: AtomicUsize,
}

/// Why a container never ran. Completes "could not be launched: ...".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Request(String),
    #[error("{0:?} cannot be a user's name")]
    UserName(String),
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0}")]
    Fetch(String),
    /// The node is unhealthy, and says so already.
    #[error("{0}")]
    Unhealthy(String),
    #[error("{0}")]
    Gpus(String),
}

/// A container's folders, ready for its files, and its GPUs. The working folder is deleted when this is dropped.
struct Workspace {
    files: Files,
    roots: Arc<Roots>,
    work_dir: PathBuf,
    log_dir: PathBuf,
    /// One on each disk, `log_dir` among them.
    log_dirs: Vec<PathBuf>,
    gpus: Option<Assignment>,
    runner: Arc<Runner>,
}

/// Everything that must last for as long as the container runs.
struct Prepared {
    workspace: Workspace,
    leases: Vec<Lease>,
    placement: Placement,
    logs: Arc<Logs>,
}

impl Runner {
    pub(crate) fn new_application(&self, id: ApplicationId, note: Note) -> Application {
        let pledge = self.aggregator.as_ref().map(|aggregator| aggregator.pledge(id, note.clone()));
        let user = self.settings.isolation.run_as.user(&note.owner);
        Application::new(id, note, user, &self.settings.folders, self.janitor.clone(), pledge)
    }

    /// Gives an admitted container its task.
    pub(crate) fn start(
        self: &Arc<Self>,
        grant: Grant,
        spec: Result<Spec, Failure>,
        admission: Admission,
        ledger: &Arc<Ledger>,
    ) {
        let (id, runner, ledger) = (grant.id, self.clone(), ledger.clone());
        tokio::spawn(async move {
            let exit = runner.run(grant, spec, admission, &ledger).await;
            runner.conclude(id, exit, &ledger);
        });
    }

    pub(crate) fn conclude(&self, id: ContainerId, exit: Exit, ledger: &Ledger) {
        self.cache.trim();
        if let Some(headline) = exit.diagnostics.lines().next().filter(|_| !ledger.journal.is_sealed()) {
            tracing::info!(status = exit.status, "{}", printable(headline));
        }
        // Until the exit is in the journal, only the launcher's record of it would outlive a crash.
        if ledger.finish(id, exit).is_ok() {
            return self.launcher.forget(id);
        }
        let (journal, launcher) = (ledger.journal.clone(), self.launcher.clone());
        tokio::spawn(async move {
            while !journal.is_sealed() {
                if journal.make_room().is_ok() {
                    return launcher.forget(id);
                }
                tokio::time::sleep(JOURNAL_RETRY_INTERVAL).await;
            }
        });
    }

    /// Returns once no process of the container is left.
    async fn run(
        self: &Arc<Self>,
        mut grant: Grant,
        spec: Result<Spec, Failure>,
        Admission { application, mut orders, room }: Admission,
        ledger: &Arc<Ledger>,
    ) -> Exit {
        let spec = room.map_err(|error| self.journal_failed(&error, ledger)).and(spec);
        let (id, gpus) = (grant.id, self.gpus.as_ref().map_or(0, |gpus| gpus.count_in(&grant.size)));
        let admitted = Instant::now();
        let prepared = tokio::select! {
            biased;
            exit = until_stopped(&mut orders, &mut grant) => return exit,
            prepared = async { self.prepare(id, spec?, gpus, &application).await } => prepared,
        };
        match prepared.inspect(|_| ledger.tally().launched(admitted.elapsed())) {
            Ok((prepared, launch)) => self.supervise(grant, prepared, launch, orders, ledger).await,
            Err(failure) => self.give_up(id, failure).await,
        }
    }

    fn journal_failed(&self, error: &std::io::Error, ledger: &Ledger) -> Failure {
        if !ledger.journal.is_sealed() {
            self.health.note_fault(Part::Journal, Some(error.to_string()));
        }
        Failure::Unhealthy(error.to_string())
    }

    async fn give_up(&self, id: ContainerId, failure: Failure) -> Exit {
        match &failure {
            Failure::Unhealthy(_) => diagnosis::never_started(id, &failure),
            Failure::File(error) if error.cause.is_nodes_fault() => {
                self.note_failed_launch(&failure, Some(error)).await;
                diagnosis::never_started(id, &failure)
            }
            _ => {
                if matches!(failure, Failure::File(_) | Failure::Fetch(_)) {
                    self.health.suspect_disks();
                }
                diagnosis::launch_failure(id, exit_status::UNKNOWN, &failure)
            }
        }
    }

    /// To be awaited before the exit is reported, so that the replacement is not placed here too.
    async fn note_failed_launch(&self, why: &(impl ToString + Sync), file: Option<&FileError>) {
        let (health, why, file) = (self.health.clone(), why.to_string(), file.map(|it| it.path.clone()));
        blocking(move || health.note_failed_launch(why, file.as_deref().map(Path::new))).await;
    }

    async fn prepare(
        self: &Arc<Self>,
        id: ContainerId,
        mut spec: Spec,
        gpu_count: usize,
        application: &Arc<Application>,
    ) -> Result<(Prepared, Launch), Failure> {
        self.health.fault().map_or(Ok(()), |fault| Err(Failure::Unhealthy(fault)))?;
        let docker = self.choose_runtime(&mut spec)?;
        let resources = std::mem::take(&mut spec.resources);
        let (is_shell, program) = (spec.command.is_shell(), spec.command.first_word());
        let gpus = match &self.gpus {
            Some(gpus) => Some(gpus.assign(id, gpu_count).await.map_err(Failure::Gpus)?),
            None => None,
        };
        let in_docker = match (docker, gpus.as_ref().zip(self.settings.gpus.as_ref())) {
            (Some(docker), Some((held, settings))) => {
                Some(docker.gpu_plugin.access(held, settings.major).await.map_err(Failure::Gpus)?)
            }
            (docker, _) => docker.map(|_| GpuAccess::default()),
        };
        let (runner, owner) = (self.clone(), application.clone());
        let (workspace, mut launch) =
            blocking(move || runner.furnish(id, spec, gpus, in_docker, &owner)).await?;
        let started = Instant::now();
        let leases = self.localize(resources, application, &workspace).await?;
        if is_shell {
            let counters = localize::counters(&leases, started.elapsed());
            launch.env.push(("LOCALIZATION_COUNTERS".into(), counters.into()));
        }
        let own: Vec<_> = workspace.roots.local.iter().map(|local| application.folder_in(local)).collect();
        let shared = leases.iter().filter(|lease| !own.iter().any(|own| lease.folder.starts_with(own)));
        let placement = Placement {
            work_dir: workspace.work_dir.clone(),
            log_dir: workspace.log_dir.clone(),
            log_dirs: workspace.log_dirs.clone(),
            cached: shared.map(|lease| lease.folder.clone()).collect(),
            gpus: launch.gpus.clone(),
            is_in_docker: launch.docker.is_some(),
            is_shell,
            program,
        };
        let logs = application.logs(id, &placement.log_dir, &workspace.files, !is_shell);
        Ok((Prepared { workspace, leases, placement, logs }, launch))
    }

    /// Makes the container's folders, its credentials and its script. Blocks.
    fn furnish(
        self: Arc<Self>,
        id: ContainerId,
        spec: Spec,
        gpus: Option<Assignment>,
        in_docker: Option<GpuAccess>,
        application: &Application,
    ) -> Result<(Workspace, Launch), Failure> {
        let roots = self.health.good_roots().map_err(Failure::Unhealthy)?;
        let files = application.prepare(&roots, &self.launcher)?;
        let (name, turn) = (id.to_string(), self.next_serial());
        let log_dirs: Vec<_> =
            roots.logs.iter().map(|logs| folders::logs_of(logs, application.id).join(&name)).collect();
        let work_dir = application.folder_in(&roots.local[turn % roots.local.len()]).join(&name);
        let log_dir = log_dirs[turn % log_dirs.len()].clone();
        let workspace = Workspace {
            files,
            roots,
            work_dir,
            log_dir,
            log_dirs: log_dirs.clone(),
            gpus,
            runner: self.clone(),
        };

        let is_isolated = self.settings.gpus.as_ref().is_some_and(|gpus| gpus.is_isolated)
            && self.launcher.enforcement().gap(Protection::Gpus).is_none();
        let gpus = workspace.gpus.as_ref().map(|held| (held, is_isolated));
        let is_in_image = in_docker.is_some();
        let surroundings =
            Surroundings { id, application, workspace: &workspace, log_dirs: &log_dirs, is_in_image, gpus };
        let docker = in_docker.map(|gpus| self.docker_request(&spec, gpus, &surroundings)).transpose()?;
        let (launch, contents) = self.environment.compose(spec, docker, &surroundings);
        let folders = log_dirs.into_iter().chain([workspace.work_dir.clone()]);
        let folders = folders.map(|path| FileOp::CreateDir { path, mode: PRIVATE });
        workspace.files.apply(folders.chain(contents).collect())?;
        Ok((workspace, launch))
    }

    async fn supervise(
        &self,
        grant: Grant,
        Prepared { workspace, leases, placement, logs }: Prepared,
        launch: Launch,
        orders: UnboundedReceiver<Order>,
        ledger: &Arc<Ledger>,
    ) -> Exit {
        if let Err(error) = ledger.launching(grant.id, &placement, logs.clone()) {
            return self.give_up(grant.id, self.journal_failed(&error, ledger)).await;
        }
        let limits = limits::of(&grant, &self.settings.isolation, &self.capacity);
        self.launcher.launch(Launch { limits, ..launch });
        let watched = Watched {
            grant,
            placement: &placement,
            logs: Some(logs),
            gpus: workspace.gpus.as_ref(),
            is_adopted: false,
        };
        let exit = self.watch(watched, orders, ledger).await;
        drop((workspace, leases));
        exit
    }

    fn next_serial(&self) -> usize {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

/// Takes the orders for a container that has no process yet.
async fn until_stopped(orders: &mut UnboundedReceiver<Order>, grant: &mut Grant) -> Exit {
    loop {
        match orders.recv().await.unwrap_or(Order::Reap(None)) {
            Order::Stop(exit) => return exit,
            Order::Resize(resized) => *grant = resized,
            Order::Signal(..) => {}
            Order::Reap(_) => return diagnosis::launcher_lost(grant.id),
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let Runner { janitor, settings, .. } = &*self.runner;
        janitor.remove(
            std::mem::take(&mut self.work_dir),
            Some(&self.files),
            settings.folders.deletion_delay,
        );
    }
}
