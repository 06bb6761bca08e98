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
mod ports;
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
use std::net::SocketAddr;
use std::sync::Arc;

use mohair_conf::{Finding, HostLists};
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
use crate::ports::Ports;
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
    #[error(
        "{cause}, so no other host could reach this ResourceManager, while {peer} is on another host. Give it \
         an address that they can reach, there or in {origin}"
    )]
    OnlyLoopback { cause: String, peer: String, origin: Origin },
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
        let Ports { client, scheduler, tracker, admin, web, web_host_ip } = Ports::open(&settings)?;
        let addresses = Addresses {
            client: client.local_addr()?,
            scheduler: scheduler.local_addr()?,
            tracker: tracker.local_addr()?,
            admin: admin.local_addr()?,
            web: web.as_ref().map(TcpListener::local_addr).transpose()?,
        };

        let links = addresses.web.map(|it| Links::new(&settings.web, it.port())).unwrap_or_default();
        if let Some(folder) = &settings.state_folder {
            Folder::migrate_from_tmp(folder, &settings.conf)?;
        }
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
            tasks.spawn(web::serve(role.clone(), listener, SocketAddr::new(web_host_ip, address.port())));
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
