//! One term as the active ResourceManager, from reading the store until it stops or becomes a standby.
//!
//! This is the only module that knows every part of the ResourceManager. It builds the parts, and gives each
//! service and each background task just the ones that it needs.

use std::sync::Arc;

use mohair_auth::Authorizer;
use mohair_conf::HostLists;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use crate::applications::Applications;
use crate::core::{Core, CoreState, MasterLaunch, UptimeOffset, WaitFor, client_runtime, time_of_day};
use crate::frontend::Frontend;
use crate::lease::LeaderLease;
use crate::links::Links;
use crate::log_retention::LogRetention;
use crate::membership::Membership;
use crate::rpc_ports::TermPorts;
use crate::services::admin::{self, AdminService};
use crate::services::client::{self, ClientService};
use crate::services::master::{self, MasterService};
use crate::services::tracker::{self, TrackerService};
use crate::settings::Settings;
use crate::start_error::StartError;
use crate::store::{self, Backend, History, LocalBackend, NullBackend, StateDir, Store};
use crate::tokens::Tokens;
use crate::{archiver, key_roller, master_launcher};

/// Holds what lasts from one term to the next, and starts each term.
#[derive(Clone, Debug)]
pub struct TermFactory {
    state_dir: Option<Arc<StateDir>>,
    history: Arc<History>,
    links: Links,
    log_retention: Option<LogRetention>,
    frontend: Arc<dyn Frontend>,
}

/// A term whose core has recovered the stored state, and whose ports are not served yet.
#[derive(Debug)]
pub struct RecoveredTerm {
    factory: TermFactory,
    settings: Settings,
    hosts: HostLists,
    core: Core,
    tokens: Tokens,
    launches: UnboundedReceiver<MasterLaunch>,
}

/// A term that is serving. Dropping it stops its services and its background tasks.
#[derive(Debug)]
pub struct Term {
    admin: Arc<AdminService>,
    tasks: JoinSet<()>,
}

impl TermFactory {
    pub fn open(settings: &Settings, links: Links, frontend: Arc<dyn Frontend>) -> Result<Self, StartError> {
        let state_dir = settings.state_dir.as_ref().map(StateDir::open).transpose()?.map(Arc::new);
        let history = Arc::new(History::new(state_dir.clone(), settings.types().clone()));
        let log_retention =
            if settings.is_embedded { None } else { LogRetention::from_conf(&settings.conf)? };
        Ok(Self { state_dir, history, links, log_retention, frontend })
    }

    /// The backend of a ResourceManager that does not use ZooKeeper.
    pub fn local_backend(&self) -> Box<dyn Backend> {
        match self.state_dir.clone() {
            Some(dir) => Box::new(LocalBackend::new(dir)),
            None => Box::new(NullBackend),
        }
    }

    /// Reads the store, which blocks, and starts the core.
    pub fn recover(
        self,
        settings: Settings,
        mut backend: Box<dyn Backend>,
        lease: LeaderLease,
    ) -> Result<RecoveredTerm, StartError> {
        let hosts = HostLists::read_at_start(&settings.conf)?;
        let stored = store::load(&mut *backend, settings.types(), time_of_day())?;
        let offset = UptimeOffset::default();
        let tokens = Tokens::new(&stored.keys, stored.started, settings.types().clone(), offset.clone());
        let (launcher, launches) = unbounded_channel();
        let state = CoreState::recover(&settings, stored, Store::start(backend)?, launcher);
        let core = Core::start(state, lease, offset)?;
        Ok(RecoveredTerm { factory: self, settings, hosts, core, tokens, launches })
    }
}

impl RecoveredTerm {
    pub fn serve(self, ports: TermPorts<TcpListener>) -> Term {
        let TermFactory { history, links, log_retention, frontend, .. } = self.factory;
        let settings = Arc::new(self.settings);
        let core = Arc::new(self.core);
        let tokens = Arc::new(self.tokens);
        let authorizer = Arc::new(Authorizer::new(settings.acls.clone()));
        let membership = Arc::new(Membership::new(self.hosts));
        let applications = Applications::new(core.clone(), history.clone(), &settings);

        let client = Arc::new(ClientService {
            core: core.clone(),
            applications: applications.clone(),
            authorizer: authorizer.clone(),
            tokens: tokens.clone(),
            links,
            settings: settings.clone(),
        });
        let master = MasterService {
            core: core.clone(),
            applications: applications.clone(),
            tokens: tokens.clone(),
            settings: settings.clone(),
        };
        let tracker = TrackerService {
            core: core.clone(),
            applications,
            tokens: tokens.clone(),
            membership: membership.clone(),
            settings: settings.clone(),
        };
        let admin = Arc::new(AdminService::new(core.clone(), authorizer, membership, settings.clone()));

        let mut tasks = JoinSet::new();
        let client_server = frontend.begin_term(&client, &admin, client::server(&client), &mut tasks);
        tasks.spawn_on(client_server.serve(ports.client), client_runtime());
        tasks.spawn(master::server(&Arc::new(master)).serve(ports.scheduler));
        tasks.spawn(tracker::server(&Arc::new(tracker)).serve(ports.tracker));
        tasks.spawn(admin::queue_files::watch(admin.clone()));
        tasks.spawn(archiver::archive(core.clone(), history.clone()));
        tasks.spawn(archiver::expire(history, settings.history_time));
        tasks.spawn(key_roller::roll(core.clone(), tokens.clone(), settings.key_schedules));
        tasks.spawn(master_launcher::serve(core.clone(), tokens, self.launches));
        if let Some(retention) = log_retention {
            tasks.spawn(retention.enforce(core));
        }
        Term { admin, tasks }
    }
}

impl Term {
    /// The admin port outlives the term, and passes its calls to this service while the term lasts.
    pub fn admin(&self) -> &Arc<AdminService> {
        &self.admin
    }

    /// Stores the latest usage of every application.
    pub async fn checkpoint(&self) {
        let checkpoint = |state: &mut CoreState| {
            state.cluster.checkpoint_all();
            state.carry_out_effects();
            state.store.commit();
            Ok(())
        };
        let _ = self.admin.core().run(WaitFor::CommitOrOutage, checkpoint).await;
    }

    /// Returns when the core, a service or a background task has stopped.
    pub async fn crashed(&mut self) {
        self.tasks.join_next().await;
    }

    /// Returns once the term's ports are closed.
    pub async fn end(mut self) {
        self.tasks.shutdown().await;
    }
}
