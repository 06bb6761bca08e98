//! The life of a ResourceManager on ZooKeeper: standby, active, and standby again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, process};

use mohair_conf::Finding;
use mohair_model::printable;
use mohair_wire::BindError;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Error;

use super::role::{Intent, Role};
use crate::rpc_ports::TermPorts;
use crate::start_error::{Crashed, StartError};
use crate::store::{self, ZooKeeperBackend};
use crate::term::{Term, TermFactory};
use crate::zookeeper::{
    Candidate, ElectionError, Ensemble, FencedWriter, Leadership, LeadershipLoss, LeaseHolder, WriteError,
};

/// If handing over takes longer than this, the other ResourceManagers must wait for the lease to run out.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Competes for the leader lease, serves a term whenever it wins, and competes again.
#[derive(Debug)]
pub struct Campaign {
    role: Arc<Role>,
    terms: TermFactory,
    ensemble: Arc<Ensemble>,
    me: LeaseHolder,

    addresses: TermPorts<SocketAddr>,
    /// Sockets that are bound to those addresses and do not listen. A standby thus refuses connections, as
    /// Hadoop's does, while no other process can take its ports.
    reserved: Vec<TcpSocket>,
    /// How many ZooKeeper sessions in a row could not be opened.
    failures: u32,
}

impl Campaign {
    pub fn new(
        role: Arc<Role>,
        terms: TermFactory,
        ensemble: Ensemble,
        addresses: TermPorts<SocketAddr>,
    ) -> Result<Self, StartError> {
        let ensemble = Arc::new(ensemble.with_access(&role.settings().conf, true)?);
        let cluster = ensemble.peers.as_ref().map(|peers| peers.cluster_id.clone()).unwrap_or_default();
        let me = LeaseHolder {
            id: role.id().to_owned(),
            cluster,
            endpoint: endpoint(role.id(), addresses.client),
            ..LeaseHolder::default()
        };
        let reserved = addresses.iter().copied().map(reserve).collect::<Result<_, _>>()?;
        Ok(Self { role, terms, ensemble, me, addresses, reserved, failures: 0 })
    }

    /// Returns `Ok` only after [`Intent::Stop`].
    pub async fn run(mut self) -> Result<(), Crashed> {
        let mut intents = self.role.watch_intent();
        loop {
            let (leadership, fence) = tokio::select! {
                biased;
                _ = intents.wait_for(|intent| *intent == Intent::Stop) => return Ok(()),
                won = self.win() => won?,
            };
            self.serve(leadership, fence).await?;
        }
    }

    /// Waits as a standby until this ResourceManager is elected, and opens a new session whenever one is
    /// lost.
    async fn win(&mut self) -> Result<(Leadership, FencedWriter), StartError> {
        let ensemble = self.ensemble.clone();
        let address = &ensemble.address;
        loop {
            let error = match self.compete().await {
                Ok(won) => return Ok(won),
                Err(ElectionError::ZooKeeper(error)) => error,
                Err(error) => {
                    let root = &ensemble.root;
                    return Err(StartError::Tree {
                        path: root.value.clone(),
                        origin: root.origin.clone(),
                        fault: error.to_string(),
                    });
                }
            };
            self.failures += 1;
            let problem = format!("cannot use ZooKeeper at {}: {error}", address.value);
            let (origin, fix) = match error {
                Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => (
                    self.role.settings().conf.origin("hadoop.zk.auth"),
                    "give a login that hadoop.zk.acl and the existing znodes allow",
                ),
                Error::NoNode if self.failures > 1 => {
                    (address.origin.clone(), "create the path that ends the address")
                }
                _ if self.failures > ensemble.retries => {
                    (address.origin.clone(), "start it, or raise hadoop.zk.num-retries")
                }
                _ => {
                    if self.role.zookeeper_error().is_none() {
                        tracing::warn!("{problem}. Nothing is served without it; see {}", address.origin);
                    }
                    self.role.set_zookeeper_error(problem);
                    sleep(ensemble.retry_interval).await;
                    continue;
                }
            };
            return Err(Finding::error(&origin, problem, fix).into());
        }
    }

    /// Follows the election for the length of one ZooKeeper session.
    async fn compete(&mut self) -> Result<(Leadership, FencedWriter), ElectionError> {
        let role = &self.role;
        let asked = self.ensemble.session_timeout;
        let mut candidate = Candidate::join(self.ensemble.clone(), self.me.clone()).await?;
        if candidate.session_timeout() != asked {
            tracing::warn!(
                "ZooKeeper allows a session timeout of {:?}, not {asked:?}",
                candidate.session_timeout()
            );
        }
        self.failures = 0;
        let mut intents = role.watch_intent();
        loop {
            let intent = *intents.borrow_and_update();
            let observation = candidate.observe(intent == Intent::TakeOver).await?;
            if self.ensemble.peers.is_none() && observation.was_renewed && !observation.is_vacant {
                return Err(ElectionError::InUse);
            }
            if role.set_leader(observation.leader.clone())
                && let Some(id) = &observation.leader
            {
                tracing::info!("{} is a standby, while {:?} holds the lease", role.name(), printable(id));
            }
            match intent {
                Intent::StandBy(Some(until)) if until <= Instant::now() => {
                    role.replace_intent(intent, Intent::Compete)
                }
                // With manual failover, an operator has made another ResourceManager active since this one
                // was.
                Intent::Compete if self.ensemble.is_manual() && !observation.is_own => {
                    role.replace_intent(intent, Intent::StandBy(None))
                }
                Intent::Compete | Intent::TakeOver if observation.is_vacant => {
                    if let Some(won) = candidate.take(&observation).await? {
                        return Ok(won);
                    }
                }
                _ => {}
            }
            tokio::select! {
                () = observation.outdated() => {}
                _ = intents.changed() => {}
            }
        }
    }

    /// Serves one term as the active ResourceManager, and then gives up the leadership.
    async fn serve(&mut self, mut leadership: Leadership, fence: FencedWriter) -> Result<(), Crashed> {
        let role = self.role.clone();
        let lease = fence.lease.clone();
        let mut intents = role.watch_intent();
        let mut term = None;
        let work = async {
            let term = term.insert(self.begin(fence).await?);
            role.set_active(Some(term.admin().clone()));
            tracing::info!("{} is active", role.name());
            term.crashed().await;
            // The core also stops when the lease runs out.
            if lease.holds() { Err(Crashed::Bug) } else { Ok(WriteError::LeaseEnded.to_string()) }
        };
        let ending = tokio::select! {
            biased;
            loss = leadership.keep_renewing() => Ok(loss.to_string()),
            _ = intents.wait_for(|intent| matches!(intent, Intent::StandBy(_) | Intent::Stop)) => Ok("it was told to stand down".to_owned()),
            ending = work => match ending {
                Err(Crashed::Start(StartError::Store(store::Error::ZooKeeper { cause, .. }))) if cause.is_transient() => {
                    Ok(LeadershipLoss::from(cause).to_string())
                }
                ending => ending,
            },
        };
        if let Some(term) = term.as_ref().filter(|_| ending.is_ok() && lease.holds()) {
            let _ = timeout(RELEASE_TIMEOUT, term.checkpoint()).await;
        }
        lease.revoke();
        if let Ok(reason) = &ending {
            tracing::warn!("{} is no longer active: {reason}", role.name());
        }
        if let Some(term) = term {
            term.end().await;
            self.reserved = self.addresses.iter().filter_map(|&address| reserve(address).ok()).collect();
        }
        if let Ok(Err(error)) = timeout(RELEASE_TIMEOUT, leadership.release()).await {
            tracing::debug!("the lease is left to run out: {error}");
        }
        role.set_active(None);
        ending.map(drop)
    }

    async fn begin(&mut self, fence: FencedWriter) -> Result<Term, Crashed> {
        let role = self.role.clone();
        let terms = self.terms.clone();
        let lease = fence.lease.clone();
        let backend = Box::new(ZooKeeperBackend::new(fence, self.ensemble.clone()));
        let recover = move || terms.recover(role.settings().refreshed(), backend, lease);
        let recovered = spawn_blocking(recover).await.map_err(|_| Crashed::Bug)??;
        self.reserved.clear();
        Ok(recovered.serve(self.listen().map_err(StartError::from)?))
    }

    fn listen(&self) -> Result<TermPorts<TcpListener>, BindError> {
        let configured = &self.role.settings().addresses.of_term;
        Ok(TermPorts {
            client: mohair_wire::listen(self.addresses.client, &configured.client.origin)?,
            scheduler: mohair_wire::listen(self.addresses.scheduler, &configured.scheduler.origin)?,
            tracker: mohair_wire::listen(self.addresses.tracker, &configured.tracker.origin)?,
        })
    }
}

fn reserve(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Reuse is allowed only while binding, because connections of the last term may linger on the port.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.set_reuseaddr(false)?;
    Ok(socket)
}

/// Names the client port so that no two live processes can have the same name. Without `/proc`, it names this
/// process instead.
fn endpoint(id: &str, port: SocketAddr) -> String {
    match (fs::read_to_string("/proc/sys/kernel/random/boot_id"), fs::read_link("/proc/self/ns/net")) {
        (Ok(boot), Ok(network)) => format!("{id} {port} {} {}", network.display(), boot.trim()),
        _ => format!("{id} {port} {} {:?}", process::id(), std::time::SystemTime::now()),
    }
}
