//! The ResourceManager.
//!
//! One thread (`core`) owns the [`mohair_lifecycle::Cluster`]. The `services` decode a call, hand the
//! core a closure, and encode what comes back; so reading protobuf, signing tokens and looking up names
//! never hold up scheduling. Another thread writes the `store`. All of that is one `term`, of which a
//! ResourceManager with `failover` may serve many; only the admin and web ports are open between them.

mod access;
mod core;
mod failover;
pub mod figures;
mod history;
mod keys;
mod launcher;
mod links;
mod metrics;
mod queue_files;
mod refusal;
mod reports;
mod services;
mod settings;
mod state;
mod store;
mod term;
mod tokens;
mod web;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use mohair_conf::{Address, Finding, HostLists};
use mohair_model::{Origin, ResourceTypes, Sourced};
use mohair_scheduler::Acl;
use mohair_web::Groups;
use mohair_wire::BindError;
use tokio::net::TcpListener;
use tokio::sync::{RwLock, Semaphore};
use tokio::task::JoinSet;

use crate::core::{Core, State};
use crate::failover::{Campaign, Lease, Role, Wish};
use crate::links::Links;
pub use crate::settings::Settings;
use crate::store::{Folder, History};
use crate::term::{Premises, Term};
use crate::tokens::Tokens;

/// A running ResourceManager. Dropping it stops it, as abruptly as a crash.
#[derive(Debug)]
pub struct Manager {
    addresses: Addresses,
    role: Arc<Role>,
    tenure: Tenure,
    tasks: JoinSet<()>,
}

#[derive(Debug)]
enum Tenure {
    /// Its state is on this machine, so it has no rival.
    ForLife(Term),
    /// The one task that runs its [`Campaign`].
    Elected(JoinSet<Result<(), Crashed>>),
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
    #[error("{path} in ZooKeeper {fault}. See {origin}")]
    Tree { path: String, origin: Origin, fault: String },
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum Crashed {
    #[error("the ResourceManager has stopped on an internal error, printed above")]
    Bug,
    /// On ZooKeeper, it starts anew for every term.
    #[error(transparent)]
    Start(#[from] StartError),
}

/// What every service works with.
#[derive(Debug)]
struct Context {
    core: Core,
    folder: Option<Arc<Folder>>,
    history: Arc<History>,
    history_scans: Arc<Semaphore>,
    figures: figures::Cache,
    pages: web::Pages,
    tokens: Tokens,
    groups: Groups,
    administrators: RwLock<Sourced<Acl>>,
    links: Links,
    /// Held for the whole of a registration or a refresh, so that no node slips in between the two lists.
    hosts: RwLock<Arc<HostLists>>,
    types: ResourceTypes,
    settings: Settings,
}

impl Manager {
    /// Opens the ports and starts serving. On ZooKeeper it is a standby at first.
    pub async fn start(mut settings: Settings) -> Result<Self, StartError> {
        let id = settings.assume_own_id()?;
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

        let links = addresses.web.map(|it| Links::new(&settings.web, it.port())).unwrap_or_default();
        let premises = Premises::open(&settings, links)?;
        let role = Arc::new(Role::new(settings.clone(), id));
        let listeners = [client, scheduler, tracker];
        let tenure = if let Some(ensemble) = settings.zookeeper.clone() {
            drop(listeners);
            // Better now than at the moment of a failover.
            HostLists::read_at_start(&settings.conf)?;
            let ports = [addresses.client, addresses.scheduler, addresses.tracker];
            Tenure::Elected(JoinSet::from_iter([
                Campaign::new(role.clone(), premises, ensemble, ports)?.run()
            ]))
        } else {
            let backend = premises.local_backend();
            let term = premises.recover(settings, backend, Lease::endless())?.serve(listeners);
            role.set_context(Some(term.context.clone()));
            Tenure::ForLife(term)
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(services::admin::server(&role).serve(admin));
        if let Some((listener, address)) = web.zip(addresses.web) {
            tasks.spawn(web::serve(role.clone(), listener, address));
        }

        let Addresses { client, scheduler, tracker, admin, web } = addresses;
        let web = web.map(tracing::field::display);
        tracing::info!(%client, %scheduler, %tracker, %admin, web, "ResourceManager is listening");
        Ok(Self { addresses, role, tenure, tasks })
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
        if let Ok(context) = self.role.context() {
            let _ = context.core.with(kill).await;
        }
    }

    /// Stores the latest accounts, hands over to a standby if there is one, and stops. Containers go on.
    pub async fn stop(self) {
        self.role.set_wish(Wish::Stop);
        match self.tenure {
            Tenure::ForLife(term) => term.save().await,
            Tenure::Elected(mut campaign) => drop(campaign.join_next().await),
        }
    }

    /// Ends on a bug, after which its books cannot be trusted, or when it cannot go on with ZooKeeper.
    pub async fn crashed(&mut self) -> Crashed {
        let tenure = async {
            match &mut self.tenure {
                Tenure::ForLife(term) => term.crashed().await,
                Tenure::Elected(campaign) => return campaign.join_next().await?.ok()?.err(),
            }
            None
        };
        tokio::select! {
            crash = tenure => crash.unwrap_or(Crashed::Bug),
            _ = self.tasks.join_next() => Crashed::Bug,
        }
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
