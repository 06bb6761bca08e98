//! The ResourceManager.
//!
//! One thread (`core`) owns the [`mohair_lifecycle::Cluster`]. The `services` decode a call, hand the
//! core a closure, and encode what comes back; so reading protobuf, signing tokens and looking up names
//! never hold up scheduling. Another thread writes the `store`.

mod access;
mod core;
pub mod figures;
mod groups;
mod history;
mod launcher;
mod links;
mod queue_files;
mod refusal;
mod reports;
mod services;
mod settings;
mod state;
mod store;
mod tokens;
mod web;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use mohair_conf::{Address, Finding, HostLists};
use mohair_model::{Origin, ResourceTypes, Sourced};
use mohair_scheduler::Acl;
use mohair_wire::BindError;
use tokio::net::TcpListener;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{RwLock, Semaphore};
use tokio::task::JoinSet;

use crate::core::{Core, State, time_of_day};
use crate::groups::Groups;
use crate::links::Links;
pub use crate::settings::Settings;
use crate::store::{Backend, Folder, Forgetful, History, Local, Store};
use crate::tokens::Tokens;

/// How many calls may go through the history at once.
const HISTORY_SCANS_MAX: usize = 2;

/// A running ResourceManager. Dropping it stops it, as abruptly as a crash.
#[derive(Debug)]
pub struct Manager {
    addresses: Addresses,
    context: Arc<Context>,
    tasks: JoinSet<()>,
}

/// The ports that it listens on.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub client: SocketAddr,
    pub scheduler: SocketAddr,
    pub tracker: SocketAddr,
    pub admin: SocketAddr,
    pub web: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    File(#[from] Finding),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot find the address of {host}: {cause}. Check {origin}")]
    Host { host: String, origin: Origin, cause: io::Error },
    #[error(
        "{origin} opens {address} to other machines, and anyone who reaches it could run containers as root. \
         Run the daemons as another user, or use LinuxContainerExecutor, or accept the risk with \
         mohair.security.allow-root-containers=true"
    )]
    RootBeyondLoopback { address: SocketAddr, origin: Origin },
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("the ResourceManager has stopped on an internal error, printed above")]
pub struct Crashed;

/// What every service works with.
#[derive(Debug)]
struct Context {
    core: Core,
    folder: Option<Arc<Folder>>,
    history: Arc<History>,
    history_scans: Arc<Semaphore>,
    figures: figures::Cache,
    tokens: Tokens,
    groups: Groups,
    /// `None` when ACLs are off.
    administrators: RwLock<Option<Sourced<Acl>>>,
    links: Links,
    /// Held for the whole of a registration or a refresh, so that no node slips in between the two lists.
    hosts: RwLock<Arc<HostLists>>,
    types: ResourceTypes,
    settings: Settings,
}

impl Manager {
    /// Opens the ports and starts serving.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        let open = |address| listen(address, &settings);
        let [client, scheduler, tracker, admin] = settings.addresses.each_ref().map(open);
        let (client, scheduler, tracker, admin) = (client?, scheduler?, tracker?, admin?);
        let web = settings.serves_web.then(|| listen_for_web(&settings)).transpose()?;
        let addresses = Addresses {
            client: client.local_addr()?,
            scheduler: scheduler.local_addr()?,
            tracker: tracker.local_addr()?,
            admin: admin.local_addr()?,
            web: web.as_ref().map(TcpListener::local_addr).transpose()?,
        };

        let hosts = HostLists::read_at_start(&settings.conf)?;
        let types = settings.policy.types.clone();
        let folder = settings.state_folder.as_ref().map(Folder::open).transpose()?.map(Arc::new);
        let mut backend: Box<dyn Backend> = match folder.clone() {
            Some(folder) => Box::new(Local::new(folder)),
            None => Box::new(Forgetful),
        };
        let loaded = store::load(&mut *backend, &types, time_of_day())?;
        let tokens = Tokens::new(&loaded.keys, loaded.started, types.clone());
        let (to_launch, launches) = unbounded_channel();
        let context = Arc::new(Context {
            core: Core::start(State::recover(&settings, loaded, Store::start(backend)?, to_launch))?,
            history: Arc::new(History::new(folder.clone(), types.clone())),
            history_scans: Arc::new(Semaphore::new(HISTORY_SCANS_MAX)),
            folder,
            figures: figures::Cache::default(),
            tokens,
            groups: Groups::new(settings.static_groups.clone()),
            administrators: RwLock::new(settings.administrators.clone()),
            hosts: RwLock::new(hosts.into()),
            links: addresses.web.map(|it| Links::new(&settings.web, it.port())).unwrap_or_default(),
            types,
            settings,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(services::client::server(&context).serve(client));
        tasks.spawn(services::master::server(&context).serve(scheduler));
        tasks.spawn(services::tracker::server(&context).serve(tracker));
        tasks.spawn(services::admin::server(&context).serve(admin));
        if let Some((listener, address)) = web.zip(addresses.web) {
            tasks.spawn(web::serve(context.clone(), listener, address));
        }
        tasks.spawn(queue_files::watch(context.clone()));
        tasks.spawn(history::archive(context.clone()));
        tasks.spawn(history::expire(context.clone()));
        tasks.spawn(launcher::serve(context.clone(), launches));

        let Addresses { client, scheduler, tracker, admin, web } = addresses;
        let web = web.map(tracing::field::display);
        tracing::info!(%client, %scheduler, %tracker, %admin, web, "ResourceManager is listening");
        Ok(Self { addresses, context, tasks })
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// For a cluster that will not be started again with its work: ends every application, saying `why`.
    pub async fn kill_all(&self, why: &'static str) {
        let kill = move |State { cluster, .. }: &mut State| {
            for id in cluster.applications().map(|app| app.id()).collect::<Vec<_>>() {
                let _ = cluster.kill(id, why.to_owned());
            }
            Ok(())
        };
        let _ = self.context.core.with(kill).await;
    }

    /// Stores the latest accounts, and stops. Containers go on.
    pub async fn stop(self) {
        let save = |state: &mut State| {
            state.cluster.checkpoint_all();
            state.carry_out_effects();
            state.store.commit();
            Ok(())
        };
        let _ = self.context.core.with(save).await;
    }

    /// Ends only on a bug. Its books can then no longer be trusted, so the process should exit.
    pub async fn crashed(&mut self) -> Crashed {
        self.tasks.join_next().await;
        Crashed
    }
}

/// Nobody chose the default port, so its being taken is no reason to stay down.
fn listen_for_web(settings: &Settings) -> Result<TcpListener, StartError> {
    let address = &settings.web.address;
    match listen(address, settings) {
        Err(StartError::Bind(error)) if settings.web.port_is_default => {
            tracing::warn!(
                "{error}. Until then another port is used, which masters do not know as the proxy"
            );
            listen(&address.clone().map(|it| Address { port: 0, ..it }), settings)
        }
        result => result,
    }
}

fn listen(address: &Sourced<Address>, settings: &Settings) -> Result<TcpListener, StartError> {
    let (host, host_origin) = match &settings.bind_host {
        Some(bind_host) => (&bind_host.value, &bind_host.origin),
        None => (&address.value.host, &address.origin),
    };
    // IPv4 first, as in Hadoop.
    let found = (host.as_str(), address.value.port).to_socket_addrs();
    let found =
        found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into()));
    let socket =
        found.map_err(|cause| StartError::Host { host: host.clone(), origin: host_origin.clone(), cause })?;
    if settings.guards_root && !socket.ip().is_loopback() {
        return Err(StartError::RootBeyondLoopback { address: socket, origin: host_origin.clone() });
    }
    Ok(mohair_wire::listen(socket, &address.origin)?)
}
