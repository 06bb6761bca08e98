//! Starting and stopping the ResourceManager.

use std::sync::Arc;

use mohair_conf::HostLists;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::admin_port;
use crate::core::{CoreState, WaitFor};
use crate::failover::{Campaign, Intent, Role};
use crate::frontend::Frontend;
use crate::lease::LeaderLease;
use crate::links::Links;
use crate::ports::{Addresses, Ports};
use crate::settings::Settings;
use crate::start_error::{Crashed, StartError};
use crate::store::StateDir;
use crate::term::{Term, TermFactory};

/// A running ResourceManager.
///
/// The daemon calls [`start`](Self::start), waits for a signal or for [`crashed`](Self::crashed), and then calls
/// [`stop`](Self::stop). Dropping the value instead stops it as abruptly as a crash.
#[derive(Debug)]
pub struct Manager {
    addresses: Addresses,
    role: Arc<Role>,
    mode: Mode,
    /// The servers of the admin port and the web port.
    tasks: JoinSet<()>,
}

#[derive(Debug)]
enum Mode {
    /// The state is on this machine, so no other ResourceManager can be active, and there is only one term.
    Standalone(Term),
    /// The state is in ZooKeeper. The set holds one task, which runs the [`Campaign`].
    Elected(JoinSet<Result<(), Crashed>>),
}

impl Manager {
    /// Opens the ports and starts serving. With ZooKeeper, the ResourceManager starts as a standby.
    pub async fn start(mut settings: Settings, frontend: impl Frontend) -> Result<Self, StartError> {
        let id = settings.assume_own_id()?;
        let ports = Ports::open(&settings)?;
        let addresses = ports.addresses()?;
        let links = addresses.web.map(|web| Links::new(&settings.web, web.port())).unwrap_or_default();
        if let Some(dir) = &settings.state_dir {
            StateDir::migrate_from_tmp(dir, &settings.conf)?;
        }
        let frontend: Arc<dyn Frontend> = Arc::new(frontend);
        let terms = TermFactory::open(&settings, links, frontend.clone())?;
        let role = Arc::new(Role::new(settings.clone(), id));

        let mode = if let Some(ensemble) = settings.zookeeper.clone() {
            let of_term = ports.of_term.try_map(TcpListener::local_addr)?;
            drop(ports.of_term);
            // A bad host list is better found now than at the moment of a failover.
            HostLists::read_at_start(&settings.conf)?;

            let campaign = Campaign::new(role.clone(), terms, ensemble, of_term)?;
            Mode::Elected(JoinSet::from_iter([campaign.run()]))
        } else {
            let backend = terms.local_backend();
            let term = terms.recover(settings, backend, LeaderLease::endless())?.serve(ports.of_term);
            role.set_active(Some(term.admin().clone()));
            Mode::Standalone(term)
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(admin_port::server(&role).serve(ports.admin));
        if let Some(port) = ports.web {
            frontend.serve_web(role.clone(), port, &mut tasks);
        }

        let Addresses { client, scheduler, tracker, admin, web } = addresses;
        let web = web.map(tracing::field::display);
        tracing::info!(%client, %scheduler, %tracker, %admin, web, "ResourceManager is listening");
        Ok(Self { addresses, role, mode, tasks })
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    /// Kills every application with `diagnostics`, for a cluster that will not be started again.
    pub async fn kill_all(&self, diagnostics: &'static str) {
        let kill = move |CoreState { cluster, .. }: &mut CoreState| {
            for id in cluster.applications().map(|app| app.id()).collect::<Vec<_>>() {
                let _ = cluster.kill(id, diagnostics.to_owned());
            }
            Ok(())
        };
        if let Ok(admin) = self.role.admin() {
            let _ = admin.core().run(WaitFor::CommitOrOutage, kill).await;
        }
    }

    /// Stores the latest usage, hands over to a standby if there is one, and stops. Containers keep running.
    pub async fn stop(self) {
        self.role.set_intent(Intent::Stop);
        match self.mode {
            Mode::Standalone(term) => term.checkpoint().await,
            Mode::Elected(mut campaign) => drop(campaign.join_next().await),
        }
    }

    /// Returns after a bug, which leaves the state untrustworthy, or when ZooKeeper can no longer be used.
    pub async fn crashed(&mut self) -> Crashed {
        let mode_crashed = async {
            match &mut self.mode {
                Mode::Standalone(term) => term.crashed().await,
                Mode::Elected(campaign) => return campaign.join_next().await?.ok()?.err(),
            }
            None
        };
        tokio::select! {
            crash = mode_crashed => crash.unwrap_or(Crashed::Bug),
            _ = self.tasks.join_next() => Crashed::Bug,
        }
    }
}
