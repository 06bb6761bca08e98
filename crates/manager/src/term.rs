//! One term as the active ResourceManager: from reading the store until it stops or stands down.

use std::sync::Arc;

use mohair_conf::HostLists;
use mohair_web::Groups;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{RwLock, Semaphore};
use tokio::task::JoinSet;

use crate::core::{Core, State, UptimeOffset, client_runtime, time_of_day};
use crate::failover::Lease;
use crate::launcher::{self, Launch};
use crate::links::Links;
use crate::store::{self, Backend, Folder, Forgetful, History, Local, Store};
use crate::tokens::Tokens;
use crate::{Context, Settings, StartError, figures, history, keys, queue_files, services};

/// How many calls may go through the history at once.
const HISTORY_SCANS_MAX: usize = 2;

/// What lasts from one term to the next.
#[derive(Clone, Debug)]
pub struct Premises {
    folder: Option<Arc<Folder>>,
    history: Arc<History>,
    links: Links,
}

/// A core with its state, which nobody can reach yet.
#[derive(Debug)]
pub struct Recovered {
    context: Arc<Context>,
    launches: UnboundedReceiver<Launch>,
}

#[derive(Debug)]
pub struct Term {
    pub context: Arc<Context>,
    tasks: JoinSet<()>,
}

impl Premises {
    pub fn open(settings: &Settings, links: Links) -> Result<Self, StartError> {
        let folder = settings.state_folder.as_ref().map(Folder::open).transpose()?.map(Arc::new);
        let history = Arc::new(History::new(folder.clone(), settings.policy.types.clone()));
        Ok(Self { folder, history, links })
    }

    pub fn local_backend(&self) -> Box<dyn Backend> {
        match self.folder.clone() {
            Some(folder) => Box::new(Local::new(folder)),
            None => Box::new(Forgetful),
        }
    }

    /// Blocks while it reads the store.
    pub fn recover(
        self,
        settings: Settings,
        mut backend: Box<dyn Backend>,
        lease: Lease,
    ) -> Result<Recovered, StartError> {
        let hosts = HostLists::read_at_start(&settings.conf)?;
        let types = settings.policy.types.clone();
        let loaded = store::load(&mut *backend, &types, time_of_day())?;
        let offset = UptimeOffset::default();
        let tokens = Tokens::new(&loaded.keys, loaded.started, types.clone(), offset.clone());
        let (to_launch, launches) = unbounded_channel();
        let context = Arc::new(Context {
            core: Core::start(
                State::recover(&settings, loaded, Store::start(backend)?, to_launch),
                lease,
                offset,
            )?,
            history: self.history,
            history_scans: Arc::new(Semaphore::new(HISTORY_SCANS_MAX)),
            folder: self.folder,
            figures: figures::Cache::default(),
            pages: crate::web::Pages::new(&settings.conf),
            tokens,
            groups: Groups::new(settings.acls.static_groups.clone()),
            administrators: RwLock::new(settings.acls.administrators.clone()),
            hosts: RwLock::new(hosts.into()),
            links: self.links,
            types,
            settings,
        });
        Ok(Recovered { context, launches })
    }
}

impl Recovered {
    pub fn serve(self, [clients, masters, nodes]: [TcpListener; 3]) -> Term {
        let Self { context, launches } = self;
        let mut tasks = JoinSet::new();
        tasks.spawn_on(services::client::server(&context).serve(clients), client_runtime());
        tasks.spawn(services::master::server(&context).serve(masters));
        tasks.spawn(services::tracker::server(&context).serve(nodes));
        tasks.spawn(queue_files::watch(context.clone()));
        tasks.spawn(history::archive(context.clone()));
        tasks.spawn(keys::roll(context.clone()));
        tasks.spawn(history::expire(context.clone()));
        tasks.spawn(launcher::serve(context.clone(), launches));
        if context.settings.serves_web {
            tasks.spawn_on(crate::web::keep_sampling(context.clone()), client_runtime());
        }
        Term { context, tasks }
    }
}

impl Term {
    /// Stores the latest accounts.
    pub async fn save(&self) {
        let save = |state: &mut State| {
            state.cluster.checkpoint_all();
            state.carry_out_effects();
            state.store.commit();
            Ok(())
        };
        let _ = self.context.core.with(save).await;
    }

    /// Ends when the core or a service has.
    pub async fn crashed(&mut self) {
        self.tasks.join_next().await;
    }

    /// Returns once its ports are closed.
    pub async fn end(mut self) {
        self.tasks.shutdown().await;
    }
}
