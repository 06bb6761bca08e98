//! From a container's admission to its launch.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use mohair_isolate::{FileOp, Launch, Protection};
use mohair_model::{Allocation, ContainerId, Exit, exit_status};
use mohair_wire::proto::ContainerLaunchContext;

use super::docker::{self, GpuAccess};
use super::environment::ContainerSetup;
use super::failure::LaunchFailure;
use super::monitor::Launched;
use super::runner::Runner;
use super::spec::Spec;
use super::workspace::Workspace;
use super::{diagnosis, limits, localizer};
use crate::application::Application;
use crate::dirs::{self, PRIVATE_MODE};
use crate::gpu::GpuAssignment;
use crate::health::Component;
use crate::localization::CachePin;
use crate::logs::ContainerLogs;
use crate::state::LaunchRecord;
use crate::sync::lock;
use crate::table::{Admission, ContainerEvent, ContainerEvents, ContainerTable};

/// A container that is ready to be launched. Its workspace and pins must last for as long as it runs.
struct Prepared {
    /// What the launcher is told, still without the limits.
    launch: Launch,
    workspace: Workspace,
    pins: Vec<CachePin>,
    record: LaunchRecord,
    logs: Arc<ContainerLogs>,
}

impl Runner {
    /// Starts the task of an admitted container.
    pub(crate) fn start(
        self: &Arc<Self>,
        allocation: Allocation,
        context: ContainerLaunchContext,
        Admission { application, events, saved }: Admission,
        table: &Arc<ContainerTable>,
    ) {
        let id = allocation.id;
        let runner = self.clone();
        let table = table.clone();
        let spec = Spec::read(context).map_err(LaunchFailure::from);
        tokio::spawn(async move {
            let spec = saved.map_err(|error| runner.journal_failed(error, &table)).and(spec);
            let exit = runner.run(allocation, spec, &application, events, &table).await;
            application.release();
            runner.finish(id, exit, &table);
        });
    }

    /// Prepares, launches and monitors a container. It returns once no process of the container is left.
    async fn run(
        self: &Arc<Self>,
        mut allocation: Allocation,
        spec: Result<Spec, LaunchFailure>,
        application: &Arc<Application>,
        mut events: ContainerEvents,
        table: &Arc<ContainerTable>,
    ) -> Exit {
        let id = allocation.id;
        let gpu_count = self.gpus.as_ref().map_or(0, |gpus| gpus.count_in(&allocation.size.charged));
        let admitted = Instant::now();
        let prepared = tokio::select! {
            biased;
            exit = until_stopped(&mut events, &mut allocation) => return exit,
            prepared = async { self.prepare(id, spec?, gpu_count, application).await } => prepared,
        };
        match prepared {
            Ok(prepared) => {
                lock(&table.stats).count_launch(admitted.elapsed());
                self.launch(allocation, prepared, events, table).await
            }
            Err(failure) => self.explain_failure(id, failure).await,
        }
    }

    /// Gets the container its GPUs, its directories and its files. Dropping the future gives them all back.
    async fn prepare(
        self: &Arc<Self>,
        id: ContainerId,
        mut spec: Spec,
        gpu_count: usize,
        application: &Arc<Application>,
    ) -> Result<Prepared, LaunchFailure> {
        self.health.check_components()?;
        let docker = docker::choose_runtime(&mut spec, &self.settings.runtimes, &self.environment)?;
        let resources = std::mem::take(&mut spec.resources);
        let is_shell = spec.command.is_shell();
        let program = spec.command.first_word();
        let gpus = match &self.gpus {
            Some(gpus) => Some(gpus.assign(id, gpu_count).await?),
            None => None,
        };
        let in_docker = match (docker, gpus.as_ref().zip(self.settings.gpus.as_ref())) {
            (Some(docker), Some((held, settings))) => {
                Some(GpuAccess::through(&docker.gpu_plugin, held, settings.major).await?)
            }
            (Some(_), None) => Some(GpuAccess::default()),
            (None, _) => None,
        };
        let runner = self.clone();
        let create =
            move |application: &Application| runner.create_workspace(id, spec, gpus, in_docker, application);
        let (workspace, mut launch) = application.write_dirs(create).await?;

        let started = Instant::now();
        let pins = self.localizer.localize(resources, application, &workspace).await?;
        if is_shell {
            let counters = localizer::counters(&pins, started.elapsed());
            launch.env.push(("LOCALIZATION_COUNTERS".into(), counters.into()));
        }
        let own: Vec<_> = workspace.roots.local.iter().map(|local| application.dir_in(local)).collect();
        let shared = pins.iter().filter(|pin| !own.iter().any(|own| pin.dir.starts_with(own)));
        let record = LaunchRecord {
            work_dir: workspace.work_dir.clone(),
            log_dir: workspace.log_dir.clone(),
            log_dirs: workspace.log_dirs.clone(),
            cached: shared.map(|pin| pin.dir.clone()).collect(),
            gpus: launch.gpus.clone(),
            is_in_docker: launch.docker.is_some(),
            is_shell,
            program,
        };
        let logs = application.container_logs(id, &record.log_dir, &workspace.files, !is_shell);
        Ok(Prepared { launch, workspace, pins, record, logs })
    }

    /// Makes the container's directories, its credentials and its script. `in_docker` is `None` for a plain
    /// process. This blocks.
    fn create_workspace(
        &self,
        id: ContainerId,
        spec: Spec,
        gpus: Option<GpuAssignment>,
        in_docker: Option<GpuAccess>,
        application: &Application,
    ) -> Result<(Workspace, Launch), LaunchFailure> {
        let roots = self.health.roots_with_space()?;
        let files = application.create_dirs(&roots, &self.launcher)?;
        let name = id.to_string();
        let turn = self.workspaces.fetch_add(1, Ordering::Relaxed);
        let log_dirs: Vec<_> =
            roots.logs.iter().map(|logs| dirs::logs_of(logs, application.id).join(&name)).collect();
        let work_dir = application.dir_in(&roots.local[turn % roots.local.len()]).join(&name);
        let log_dir = log_dirs[turn % log_dirs.len()].clone();
        let workspace = Workspace {
            files,
            roots,
            work_dir,
            log_dir,
            log_dirs,
            gpus,
            deletions: self.deletions.clone(),
            deletion_delay: self.settings.dirs.deletion_delay,
        };

        let is_isolated = self.settings.gpus.as_ref().is_some_and(|gpus| gpus.is_isolated)
            && self.launcher.enforcement().gap(Protection::Gpus).is_none();
        let gpus = workspace.gpus.as_ref().map(|held| (held, is_isolated));
        let setup =
            ContainerSetup { id, application, workspace: &workspace, is_in_image: in_docker.is_some(), gpus };
        let request = |gpus| docker::request(&spec, gpus, &setup, &self.settings.runtimes, &self.environment);
        let docker = in_docker.map(request).transpose()?;
        let (launch, contents) = self.environment.compose(spec, docker, &setup);
        let dirs = workspace.log_dirs.iter().chain([&workspace.work_dir]);
        let dirs = dirs.map(|path| FileOp::CreateDir { path: path.clone(), mode: PRIVATE_MODE });
        workspace.files.apply(dirs.chain(contents).collect())?;
        Ok((workspace, launch))
    }

    /// Has the launcher start the container within the limits of its allocation, and monitors it until its
    /// exit.
    async fn launch(
        &self,
        allocation: Allocation,
        Prepared { launch, workspace, pins, record, logs }: Prepared,
        events: ContainerEvents,
        table: &Arc<ContainerTable>,
    ) -> Exit {
        if let Err(error) = table.record_launch(allocation.id, &record, logs.clone()) {
            return self.explain_failure(allocation.id, self.journal_failed(error, table)).await;
        }
        let limits = limits::of(&allocation.size, &self.settings.isolation, &self.capacity);
        self.launcher.launch(Launch { limits, ..launch });
        let launched = Launched {
            allocation,
            record: &record,
            logs: Some(logs),
            gpus: workspace.gpus.as_ref(),
            is_recovered: false,
        };
        let exit = self.monitor(launched, events, table).await;
        drop(workspace);
        drop(pins);
        exit
    }

    /// Makes the node unhealthy, unless the journal refused only because the node is stopping.
    fn journal_failed(&self, error: io::Error, table: &ContainerTable) -> LaunchFailure {
        if !table.journal.is_sealed() {
            self.health.set_fault(Component::Journal, Some(error.to_string()));
        }
        LaunchFailure::Journal(error)
    }

    /// Decides whether the node or the job is to blame for a failure. Masters replace a container that the
    /// node failed, and count the others against the job.
    async fn explain_failure(&self, id: ContainerId, failure: LaunchFailure) -> Exit {
        if matches!(failure, LaunchFailure::Unhealthy(_) | LaunchFailure::Journal(_)) {
            return diagnosis::never_started(id, &failure);
        }
        let file_error = failure.file_error();
        if file_error.is_some_and(|error| error.cause.is_nodes_fault()) {
            self.blame_node(&failure, file_error).await;
            return diagnosis::never_started(id, &failure);
        }
        if file_error.is_some() || matches!(failure, LaunchFailure::Download(_)) {
            self.health.request_disk_check();
        }
        diagnosis::launch_failure(id, exit_status::UNKNOWN, &failure)
    }
}

/// Handles the events of a container that has no process yet. It completes only if one of them ends the
/// container.
async fn until_stopped(events: &mut ContainerEvents, allocation: &mut Allocation) -> Exit {
    loop {
        match events.next().await {
            ContainerEvent::Stop(exit) => return exit,
            ContainerEvent::Resize(resized) => *allocation = resized,
            ContainerEvent::Signal(_) => {}
            ContainerEvent::Exited(_) | ContainerEvent::LauncherLost => {
                return diagnosis::launcher_lost(allocation.id);
            }
        }
    }
}
