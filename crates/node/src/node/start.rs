//! Starts a node. The order matters: ports are opened and the launcher is started before root is given up,
//! and the previous run's containers are taken over before anybody is served.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::SHUFFLE_SERVICE;
use mohair_isolate::{Event, Launcher, User, boot_id};
use mohair_model::{ApplicationId, NodeId};
use rustix::process::geteuid;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::launcher;
use super::locked_dirs::LockedDirs;
use super::running::Node;
use crate::address::{self, NodeAddress};
use crate::aggregation::{Aggregator, find_pending_uploads};
use crate::aux_services::AuxServices;
use crate::clock::{now, timeout};
use crate::container::{Localizer, NodeEnvironment, Runner};
use crate::deletion::DeletionService;
use crate::dirs::RetainedFiles;
use crate::disk_guard::DiskGuard;
use crate::error::StartError;
use crate::gpu::Gpus;
use crate::health::{Health, LauncherMonitor};
use crate::machine::Capacity;
use crate::service::ContainerService;
use crate::settings::{RunAs, Settings};
use crate::state::{NODE_RECORD, NodeRecord, Ownership};
use crate::table::ContainerTable;
use crate::tokens::TokenVerifier;
use crate::tracker::{ManagerConnection, NodeInfo, Registration, Tracker};
use crate::web::WebPort;

/// How long callers wait for fresh keys, before those from the previous run have to do.
const KEYS_TIMEOUT: Duration = Duration::from_secs(1);

/// Where the node can be reached, once its ports are open.
struct OpenPorts {
    id: NodeId,
    address: NodeAddress,
    web_port: Option<u16>,
}

impl Node {
    /// Opens the node's ports and returns. The node registers in the background, and waits for a
    /// ResourceManager that has not started yet.
    ///
    /// With `mohair.node.user` set, the whole process becomes that user.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        let trusts_only_root = runs_containers_as_root(&settings) && !settings.network.allow_root_containers;
        let (dirs, journal, mut recovered) = LockedDirs::open(&settings)?;
        let journal = Arc::new(journal);

        let previous = recovered.previous_ports(&settings);
        let (listener, address, id) =
            address::listen(&settings.network, previous.clone(), trusts_only_root).await?;
        let web = settings
            .serves_web
            .then(|| WebPort::open(&settings, &address, &id, trusts_only_root))
            .transpose()?;
        let (aux_services, aux_tasks) = AuxServices::open(&settings, &address, &previous)?;
        let ports = OpenPorts { id: id.clone(), address, web_port: web.as_ref().map(WebPort::number) };

        let table = Arc::new(ContainerTable::new(journal.clone(), aux_services, settings.dirs.log_retention));
        let monitor = Arc::new(LauncherMonitor::new());
        let retained = recovered.retained_files(&settings.types);
        let mut tasks = JoinSet::new();
        let (runner, pending_uploads) =
            new_runner(settings, &ports, &dirs, &retained, &table, &monitor, &mut tasks).await?;
        let runner = Arc::new(runner);

        let keys = recovered.keys.take();
        let keys_timeout = if keys.is_some() { KEYS_TIMEOUT } else { Duration::MAX };
        recovered.restore(pending_uploads, &dirs.roots, &id, &runner, &table);
        let _ = journal.put(NODE_RECORD, || node_record(&ports, &table));

        let registration = watch::Sender::default();
        tasks.spawn(launcher::keep_running(runner.clone(), monitor, table.clone(), registration.clone()));
        tasks.spawn(runner.disk_guard.clone().watch(table.clone(), runner.localizer.cache.clone()));
        if let Some(state) = dirs.state.clone() {
            tasks.spawn(state.keep_writable(journal.clone(), runner.launcher.clone(), runner.health.clone()));
        }
        let verifier = Arc::new(TokenVerifier::new(id.clone(), runner.settings.types.clone(), journal));
        verifier.restore(keys.unwrap_or_default(), &table.applications());

        let reporter = new_tracker(ports, &runner, &table, &verifier, trusts_only_root);
        let (unregister, shutdown) = oneshot::channel();
        let for_tracker = registration.clone();
        let mut tracker = JoinSet::new();
        tracker.spawn(async move { reporter.run(&for_tracker, shutdown).await });

        if let Some(web) = web {
            tasks.spawn(web.serve(id.clone(), table.clone(), runner.clone()));
        }
        for task in aux_tasks {
            tasks.spawn(task);
        }
        let service = ContainerService::new(verifier, table.clone(), runner.clone());
        let mut for_service = registration.subscribe();
        tasks.spawn(async move {
            // No token can be checked before the keys have come. Until then, callers wait in the backlog.
            drop(timeout(keys_timeout, for_service.wait_for(|state| *state != Registration::Pending)).await);
            service.serve(listener).await;
        });
        Ok(Self {
            id,
            runner,
            table,
            registration,
            unregister: Some(unregister),
            tracker,
            tasks,
            _dirs: dirs,
        })
    }
}

fn runs_containers_as_root(settings: &Settings) -> bool {
    let isolation = &settings.isolation;
    let daemon_is_root = match &isolation.daemon_user {
        Some(name) => {
            nix::unistd::User::from_name(name).is_ok_and(|user| user.is_some_and(|user| user.uid.is_root()))
        }
        None => geteuid().is_root(),
    };
    daemon_is_root && isolation.run_as == RunAs::Daemon
}

/// Sets up all that containers need, and gives up root on the way if the settings ask for that. It also
/// returns the applications whose logs the previous run has not uploaded.
async fn new_runner(
    settings: Settings,
    ports: &OpenPorts,
    dirs: &LockedDirs,
    retained: &RetainedFiles,
    table: &Arc<ContainerTable>,
    monitor: &Arc<LauncherMonitor>,
    tasks: &mut JoinSet<()>,
) -> Result<(Runner, BTreeMap<ApplicationId, Ownership>), StartError> {
    let OpenPorts { id, web_port, .. } = ports;
    let roots = &dirs.roots;
    let mut capacity = settings.capacity()?;
    let launcher =
        Arc::new(start_launcher(&settings, &capacity, dirs, launcher::route_events(table, monitor))?);
    let daemon_files = launcher.files(&User::Daemon)?;
    let deletions = DeletionService::start(launcher.clone()).map_err(StartError::Thread)?;
    if geteuid().is_root() {
        dirs.take_ownership(&daemon_files);
    }
    let pending_uploads =
        settings.aggregation.as_ref().map(|_| find_pending_uploads(&roots.logs)).unwrap_or_default();
    retained.delete_leftovers(roots, &settings.dirs, &deletions, |id| pending_uploads.contains_key(&id));
    if let Some(user) = &settings.isolation.daemon_user {
        mohair_isolate::drop_privileges(user)?;
    }

    // While the previous run's cache is in use, the names in it must not be used again.
    let first_serial = if retained.submitters.is_empty() { 0 } else { now().0 as usize * 1000 };
    let localizer = Localizer::new(&settings, daemon_files.clone(), deletions.clone(), first_serial);
    let health = Health::start(
        roots.in_service(&settings.dirs),
        daemon_files.clone(),
        localizer.cache.clone(),
        &settings,
        tasks,
    );
    let aggregator = settings.aggregation.clone().map(|aggregation| {
        Aggregator::new(
            aggregation,
            id,
            daemon_files.clone(),
            deletions.clone(),
            roots,
            retained,
            &settings.disks,
        )
    });
    let services = table.aux_services.metadata();
    let environment = NodeEnvironment::capture(&settings, id.clone(), web_port.unwrap_or(0), &services);
    let disk_guard = DiskGuard::new(roots.clone(), settings.disks.clone(), launcher.clone(), health.clone());
    let mut gpus = None;
    if let Some(settings) = settings.gpus.clone() {
        let (found, keep_polling) = Gpus::discover(settings, health.clone()).await;
        tasks.spawn(keep_polling);
        capacity.size = found.added_to(&capacity.size);
        gpus = Some(found);
    }
    let runner = Runner {
        settings,
        capacity,
        environment,
        launcher,
        daemon_files,
        deletions,
        log_roots: roots.logs.clone(),
        aggregator,
        health,
        disk_guard: Arc::new(disk_guard),
        gpus,
        localizer,
        workspaces: 0.into(),
    };
    Ok((runner, pending_uploads))
}

/// Starts the launcher, and checks that it can give every protection that the settings require.
fn start_launcher(
    settings: &Settings,
    capacity: &Capacity,
    LockedDirs { roots, launcher_dir, state, .. }: &LockedDirs,
    on_event: impl Fn(Event) + Send + Sync + 'static,
) -> Result<Launcher, StartError> {
    let for_launcher = mohair_isolate::Settings {
        node_state_dir: state.as_ref().map(|state| state.path().to_owned()),
        containers_outlive_daemon: settings.recovery.is_some(),
        reports_starts: tracing::enabled!(tracing::Level::DEBUG),
        ..settings.for_launcher(capacity, launcher_dir.clone(), roots.all().cloned().collect())
    };
    let launcher = Launcher::start(for_launcher, on_event)?;
    for (protection, origin) in settings.required_protections() {
        if let Some(gap) = launcher.enforcement().gap(*protection) {
            return Err(StartError::Unprotected { origin: origin.clone(), gap: gap.to_string() });
        }
    }
    Ok(launcher)
}

fn node_record(OpenPorts { id, web_port, .. }: &OpenPorts, table: &ContainerTable) -> NodeRecord {
    NodeRecord {
        complete_since: Some(table.records_complete_since()),
        boot: boot_id(),
        host: Some(id.host.to_string()),
        port: id.port,
        web_port: *web_port,
        shuffle_port: table.aux_services.port_of(SHUFFLE_SERVICE),
    }
}

fn new_tracker(
    OpenPorts { id, address, web_port }: OpenPorts,
    runner: &Runner,
    table: &Arc<ContainerTable>,
    verifier: &Arc<TokenVerifier>,
    trusts_only_root: bool,
) -> Tracker {
    let Runner { settings, capacity, launcher, daemon_files, health, aggregator, .. } = runner;
    let node = NodeInfo {
        id,
        address,
        http_port: web_port.unwrap_or(0),
        size: capacity.size.clone(),
        gpus: runner.gpus.clone(),
        types: settings.types.clone(),
        enforcement: launcher::describe_enforcement(launcher.enforcement(), settings),
    };
    let connection =
        ManagerConnection::new(&settings.network, &daemon_files.account().name, trusts_only_root);
    Tracker::new(node, connection, table.clone(), verifier.clone(), health.clone(), aggregator.clone())
}
