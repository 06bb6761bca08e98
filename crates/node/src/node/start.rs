//! Puts a node together.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::{Enforcement, Event, Files, Launcher, Protection, User, boot_id};
use mohair_model::{ApplicationId, NodeId};
use mohair_wire::proto::MohairEnforcement;
use rustix::process::geteuid;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::Node;
use crate::aggregation::{Aggregator, Note};
use crate::cache::Cache;
use crate::container::{NodeEnvironment, Runner};
use crate::deadline::timeout;
use crate::disk_guard::DiskGuard;
use crate::folders::{Kept, Roots, SHARED};
use crate::gpu::Gpus;
use crate::health::{Health, LauncherNews, Part, keep_launcher_running};
use crate::janitor::Janitor;
use crate::ledger::{Ledger, Order};
use crate::service::Service;
use crate::settings::{RunAs, Settings};
use crate::shuffle::ShufflePort;
use crate::state::{Journal, NODE_RECORD, NodeRecord, Recollection, StateFolder};
use crate::tokens::Verifier;
use crate::tracker::{Introduction, Link, Standing, Tracker};
use crate::web::WebPort;
use crate::{Dismissal, StartError, address, now};

/// How long callers wait for fresh keys, before those from an earlier node have to do.
const KEYS_PATIENCE: Duration = Duration::from_secs(1);

/// The folders that are one node's for as long as this lives.
#[derive(Debug)]
pub(super) struct Grounds {
    roots: Roots,
    for_launcher: PathBuf,
    state: Option<Arc<StateFolder>>,
    _locks: Vec<File>,
}

impl Node {
    /// Opens the node's port and returns. It registers in the background, and waits for a ResourceManager
    /// that has not started yet.
    ///
    /// With `mohair.node.user` set, the whole process becomes that user.
    pub async fn start(mut settings: Settings) -> Result<Self, StartError> {
        let trusts_only_root = runs_containers_as_root(&settings) && !settings.network.allow_root_containers;
        let (grounds, journal, mut earlier) = Grounds::occupy(&settings)?;
        settings.network.earlier = earlier.ports(&settings);
        let (listener, own, id) = address::listen(&settings.network, trusts_only_root).await?;
        let web_port =
            settings.serves_web.then(|| WebPort::open(&settings, &own, &id, trusts_only_root)).transpose()?;
        settings.network.http_port = web_port.as_ref().map_or(0, WebPort::number);
        let open_shuffle = |port| ShufflePort::open(&own, port, settings.network.earlier.shuffle);
        let shuffle_port = settings.shuffle_port.as_mut().map(open_shuffle).transpose()?;
        let ledger = Arc::new(Ledger::new(journal.clone(), settings.folders.log_retention));
        let (standing, mut tasks) = (watch::Sender::default(), JoinSet::new());
        let launcher_news = Arc::new(LauncherNews::new());
        let (kept, on_event) = (earlier.kept(&settings.types), route_events(&ledger, &launcher_news));
        let (mut runner, owed) = equip(settings, &id, &grounds, &kept, on_event, &mut tasks)?;
        if let Some(settings) = runner.settings.gpus.clone() {
            let (gpus, watch) = Gpus::discover(settings, runner.health.clone()).await;
            tasks.spawn(watch);
            runner.capacity.size = gpus.added_to(&runner.capacity.size);
            runner.gpus = Some(gpus);
        }
        let runner = Arc::new(runner);
        let settings = &runner.settings;

        let keys = earlier.keys.take();
        let keys_patience = if keys.is_some() { KEYS_PATIENCE } else { Duration::MAX };
        earlier.restore(owed, &grounds.roots, &id, &runner, &ledger);
        let _ = journal.put(NODE_RECORD, || record_of(&id, settings, &ledger));
        tasks.spawn(watch_launcher(runner.clone(), launcher_news, ledger.clone(), standing.clone()));
        tasks.spawn(runner.disk_guard.clone().watch(ledger.clone(), runner.cache.clone()));
        if let Some(state) = grounds.state.clone() {
            tasks.spawn(state.keep_writable(journal.clone(), runner.launcher.clone(), runner.health.clone()));
        }
        let verifier = Arc::new(Verifier::new(id.clone(), settings.types.clone(), journal));
        verifier.restore(keys.unwrap_or_default(), &ledger.applications());

        let reporter = new_tracker(&id, own, &runner, &ledger, &verifier, trusts_only_root);
        let (leave, told_to_leave) = oneshot::channel();
        let (mut tracker, for_tracker) = (JoinSet::new(), standing.clone());
        tracker.spawn(async move { reporter.run(&for_tracker, told_to_leave).await });

        if let Some(port) = web_port {
            tasks.spawn(port.serve(id.clone(), ledger.clone(), runner.clone()));
        }
        if let Some(port) = shuffle_port {
            tasks.spawn(port.serve(ledger.clone(), settings.network.limits.http));
        }

        let service = Service {
            types: settings.types.clone(),
            verifier,
            ledger: ledger.clone(),
            runner: runner.clone(),
            watcher: Default::default(),
        };
        let mut registration = standing.subscribe();
        tasks.spawn(async move {
            // No token can be checked before the keys have come. Until then, callers wait in the backlog.
            drop(timeout(keys_patience, registration.wait_for(Option::is_some)).await);
            service.serve(listener).await;
        });
        Ok(Self { id, runner, ledger, standing, leave: Some(leave), tracker, tasks, _grounds: grounds })
    }
}

impl Grounds {
    /// Changes nothing that another node has, or that a newer one has written.
    fn occupy(settings: &Settings) -> Result<(Self, Arc<Journal>, Recollection), StartError> {
        let Settings { isolation, recovery, folders, .. } = settings;
        let is_shared = isolation.run_as != RunAs::Daemon || isolation.daemon_user.is_some();
        let (mut roots, in_local) =
            Roots::create(folders, recovery.as_ref().map(|it| &it.dir.value), is_shared)?;
        roots.logs.extend(folders.former_logs_in_use());
        let (state, journal, earlier) = match recovery {
            Some(recovery) => {
                let (state, journal, earlier) = StateFolder::open(recovery, &roots.local)?;
                (Some(state), journal, earlier)
            }
            None => Default::default(),
        };
        let for_launcher = state.as_ref().map_or(in_local, StateFolder::for_launcher);
        Ok((
            Self { _locks: roots.lock(folders)?, roots, for_launcher, state: state.map(Arc::new) },
            Arc::new(journal),
            earlier,
        ))
    }
}

fn record_of(id: &NodeId, settings: &Settings, ledger: &Ledger) -> NodeRecord {
    NodeRecord {
        complete_since: Some(ledger.records_complete_since()),
        boot: boot_id(),
        host: Some(id.host.to_string()),
        port: id.port,
        web_port: settings.serves_web.then_some(settings.network.http_port),
        shuffle_port: settings.shuffle_port.as_ref().map(|port| port.value),
    }
}

fn new_tracker(
    id: &NodeId,
    address: address::OwnAddress,
    runner: &Runner,
    ledger: &Arc<Ledger>,
    verifier: &Arc<Verifier>,
    trusts_only_root: bool,
) -> Tracker {
    let Runner { settings, capacity, launcher, own_files, health, aggregator, .. } = runner;
    let introduction = Introduction {
        id: id.clone(),
        address,
        http_port: settings.network.http_port,
        size: capacity.size.clone(),
        gpus: runner.gpus.clone(),
        types: settings.types.clone(),
        enforcement: describe(launcher.enforcement(), settings),
    };
    let link = Link::new(&settings.network, &own_files.account().name, trusts_only_root);
    Tracker::new(introduction, link, ledger.clone(), verifier.clone(), health.clone(), aggregator.clone())
}

fn runs_containers_as_root(settings: &Settings) -> bool {
    let isolation = &settings.isolation;
    let daemon_is_root = match &isolation.daemon_user {
        Some(name) => {
            nix::unistd::User::from_name(name).is_ok_and(|user| user.is_some_and(|it| it.uid.is_root()))
        }
        None => geteuid().is_root(),
    };
    daemon_is_root && isolation.run_as == RunAs::Daemon
}

/// Sets up all that containers need, and then gives up root if the settings ask for that.
/// Also returns the applications whose logs are still to be uploaded.
fn equip(
    settings: Settings,
    id: &NodeId,
    Grounds { roots, for_launcher, state, .. }: &Grounds,
    kept: &Kept,
    on_event: impl Fn(Event) + Send + Sync + 'static,
    tasks: &mut JoinSet<()>,
) -> Result<(Runner, BTreeMap<ApplicationId, Note>), StartError> {
    let isolation = &settings.isolation;
    let capacity = settings.capacity()?;
    let for_launcher = mohair_isolate::Settings {
        node_state_dir: state.as_ref().map(|state| state.path().to_owned()),
        containers_outlive_daemon: settings.recovery.is_some(),
        reports_starts: tracing::enabled!(tracing::Level::DEBUG),
        ..settings.launcher(&capacity, for_launcher.clone(), roots.all().cloned().collect())
    };
    let launcher = Launcher::start(for_launcher, on_event)?;
    for (protection, origin) in settings.required_protections() {
        if let Some(gap) = launcher.enforcement().gap(*protection) {
            return Err(StartError::Unprotected { origin: origin.clone(), gap: gap.to_string() });
        }
    }

    let launcher = Arc::new(launcher);
    let own_files = launcher.files(&User::Daemon)?;
    let janitor = Janitor::start(launcher.clone()).map_err(StartError::Thread)?;
    if geteuid().is_root() {
        take_over(roots, &own_files);
    }
    let owed = settings.aggregation.as_ref().map(|_| Note::read_all(&roots.logs)).unwrap_or_default();
    roots.clear_leftovers(&settings.folders, &janitor, kept, |id| owed.contains_key(&id));
    if let Some(user) = &isolation.daemon_user {
        mohair_isolate::drop_privileges(user)?;
    }
    let cache = Arc::new(Cache::new(settings.folders.cache_bytes));
    let aggregator =
        |it| Aggregator::new(it, id, own_files.clone(), janitor.clone(), roots, kept, &settings.disks);
    // The caches must not use a name again that an earlier node may have used.
    let serial = if kept.submitters.is_empty() { 0 } else { now().0 as usize * 1000 };
    let health =
        Health::start(settings.folders.in_service(roots), own_files.clone(), cache.clone(), &settings, tasks);
    let runner = Runner {
        aggregator: settings.aggregation.clone().map(aggregator),
        log_roots: roots.logs.clone(),
        environment: NodeEnvironment::capture(&settings, id.clone()),
        disk_guard: Arc::new(DiskGuard::new(
            roots.clone(),
            settings.disks.clone(),
            launcher.clone(),
            health.clone(),
        )),
        health,
        cache,
        gpus: None,
        serial: serial.into(),
        settings,
        capacity,
        launcher,
        own_files,
        janitor,
    };
    Ok((runner, owed))
}

/// Gives the configured folders to the daemon's user. An earlier owner could swap what is inside them.
fn take_over(roots: &Roots, daemon: &Files) {
    let is_anothers = |root: &&PathBuf| root.metadata().is_ok_and(|it| it.uid() != daemon.account().uid);
    for root in roots.all().filter(is_anothers) {
        if let Err(error) = daemon.claim_dir(root, SHARED) {
            tracing::warn!("{error}");
        }
    }
}

fn route_events(ledger: &Arc<Ledger>, launcher_news: &Arc<LauncherNews>) -> impl Fn(Event) + use<> {
    let (ledger, launcher_news) = (ledger.clone(), launcher_news.clone());
    move |event| {
        launcher_news.note(&event);
        match event {
            Event::Started { id, pid } => tracing::debug!("{id} has started as process {pid}"),
            Event::Usage { id, usage } => ledger.measured(id, usage),
            Event::Exited { id, outcome } => drop(ledger.order(id, Order::Reap(Some(Box::new(outcome))))),
            Event::Warning(text) => tracing::warn!("{text}"),
            Event::Checked(_) | Event::LauncherLost => {}
        }
    }
}

/// A node whose launcher cannot be replaced has to stop, so that its service manager starts it again.
async fn watch_launcher(
    runner: Arc<Runner>,
    news: Arc<LauncherNews>,
    ledger: Arc<Ledger>,
    standing: watch::Sender<Standing>,
) {
    keep_launcher_running(&runner.launcher, &news, &runner.health).await;
    if ledger.journal.is_kept() {
        ledger.journal.seal();
    } else {
        runner.health.note_fault(Part::Launcher, Some(Dismissal::LauncherLost.to_string()));
        ledger.close(|_| Order::Reap(None));
    }
    standing.send_replace(Some(Err(Dismissal::LauncherLost)));
}

/// What holds the containers once the settings have had their say.
fn describe(enforcement: &Enforcement, settings: &Settings) -> MohairEnforcement {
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
