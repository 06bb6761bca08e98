//! The life of a ResourceManager on ZooKeeper: standby, active, and standby again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, process};

use mohair_conf::Finding;
use mohair_model::printable;
use tokio::net::TcpSocket;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Error;

use super::claim::{Claim, WriteError};
use super::election::{Candidate, Holder, Loss, Obstacle, Office};
use super::records::Records;
use super::{Ensemble, Role, Wish};
use crate::term::{Premises, Term};
use crate::{Crashed, StartError, store};

/// After this, the others are left to wait for the lease.
const RELEASE_TIME_MAX: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Campaign {
    role: Arc<Role>,
    premises: Premises,
    ensemble: Arc<Ensemble>,
    me: Holder,
    /// For clients, masters and nodes.
    addresses: [SocketAddr; 3],
    /// A standby refuses connections there, as Hadoop's does, but lets nobody else have the ports.
    reserved: Vec<TcpSocket>,
    /// Sessions in a row that could not be opened.
    failures: u32,
}

impl Campaign {
    pub fn new(
        role: Arc<Role>,
        premises: Premises,
        ensemble: Ensemble,
        addresses: [SocketAddr; 3],
    ) -> Result<Self, StartError> {
        let ensemble = Arc::new(ensemble.with_access(&role.settings.conf, true)?);
        let cluster = ensemble.peers.as_ref().map(|peers| peers.cluster_id.clone()).unwrap_or_default();
        let me =
            Holder { id: role.id.clone(), cluster, seat: seat(&role.id, addresses[0]), ..Holder::default() };
        let reserved = addresses.map(reserve).into_iter().collect::<Result<_, _>>()?;
        Ok(Self { role, premises, ensemble, me, addresses, reserved, failures: 0 })
    }

    /// Ends without an error only when it is told to stop.
    pub async fn run(mut self) -> Result<(), Crashed> {
        let mut wishes = self.role.wish.subscribe();
        loop {
            let (office, claim) = tokio::select! {
                biased;
                _ = wishes.wait_for(|wish| *wish == Wish::Stop) => return Ok(()),
                won = self.win() => won?,
            };
            self.serve(office, claim).await?;
        }
    }

    /// Outlasts any number of sessions.
    async fn win(&mut self) -> Result<(Office, Claim), StartError> {
        let ensemble = self.ensemble.clone();
        let address = &ensemble.address;
        loop {
            let error = match self.stand().await {
                Ok(won) => return Ok(won),
                Err(Obstacle::ZooKeeper(error)) => error,
                Err(obstacle) => {
                    let root = &ensemble.root;
                    return Err(StartError::Tree {
                        path: root.value.clone(),
                        origin: root.origin.clone(),
                        fault: obstacle.to_string(),
                    });
                }
            };
            self.failures += 1;
            let trouble = format!("cannot use ZooKeeper at {}: {error}", address.value);
            let (origin, fix) = match error {
                Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => (
                    self.role.settings.conf.origin("hadoop.zk.auth"),
                    "give a login that hadoop.zk.acl and the existing znodes allow",
                ),
                Error::NoNode if self.failures > 1 => {
                    (address.origin.clone(), "create the path that ends the address")
                }
                _ if self.failures > ensemble.retries => {
                    (address.origin.clone(), "start it, or raise hadoop.zk.num-retries")
                }
                _ => {
                    if self.role.trouble().is_none() {
                        tracing::warn!("{trouble}. Nothing is served without it; see {}", address.origin);
                    }
                    self.role
                        .status
                        .send_modify(|status| (status.trouble, status.active) = (Some(trouble), None));
                    sleep(ensemble.retry_interval).await;
                    continue;
                }
            };
            return Err(Finding::error(&origin, trouble, fix).into());
        }
    }

    /// One session as a standby.
    async fn stand(&mut self) -> Result<(Office, Claim), Obstacle> {
        let (role, asked) = (&self.role, self.ensemble.session_time);
        let mut candidate = Candidate::join(self.ensemble.clone(), self.me.clone()).await?;
        if candidate.session_time() != asked {
            tracing::warn!(
                "ZooKeeper allows a session timeout of {:?}, not {asked:?}",
                candidate.session_time()
            );
        }
        self.failures = 0;
        let mut wishes = role.wish.subscribe();
        loop {
            let wish = *wishes.borrow_and_update();
            let sighting = candidate.look(wish == Wish::Insist).await?;
            if self.ensemble.peers.is_none() && sighting.has_moved && !sighting.is_vacant {
                return Err(Obstacle::InUse);
            }
            role.status.send_if_modified(|status| {
                if let Some(id) = sighting.active.as_ref().filter(|_| status.active != sighting.active) {
                    tracing::info!("{} is a standby, while {:?} holds the lease", role.name(), printable(id));
                }
                (status.trouble, status.active) = (None, sighting.active.clone());
                false
            });
            match wish {
                Wish::Rest(Some(until)) if until <= Instant::now() => role.replace_wish(wish, Wish::Stand),
                // The operator has made another active since this one was.
                Wish::Stand if self.ensemble.is_manual() && !sighting.is_own => {
                    role.replace_wish(wish, Wish::Rest(None))
                }
                Wish::Stand | Wish::Insist if sighting.is_vacant => {
                    if let Some(won) = candidate.take(&sighting).await? {
                        return Ok(won);
                    }
                }
                _ => {}
            }
            tokio::select! {
                () = sighting.outdated() => {}
                _ = wishes.changed() => {}
            }
        }
    }

    /// One term as the active ResourceManager.
    async fn serve(&mut self, mut office: Office, claim: Claim) -> Result<(), Crashed> {
        let (role, lease) = (self.role.clone(), claim.lease.clone());
        let (mut wishes, mut term) = (role.wish.subscribe(), None);
        let work = async {
            let term = term.insert(self.begin(claim).await?);
            role.set_context(Some(term.context.clone()));
            tracing::info!("{} is active", role.name());
            term.crashed().await;
            // The core also stops when the lease runs out.
            if lease.holds() { Err(Crashed::Bug) } else { Ok(WriteError::LeaseEnded.to_string()) }
        };
        let ending = tokio::select! {
            biased;
            loss = office.keep() => Ok(loss.to_string()),
            _ = wishes.wait_for(|wish| matches!(wish, Wish::Rest(_) | Wish::Stop)) => Ok("it was told to stand down".to_owned()),
            ending = work => match ending {
                Err(Crashed::Start(StartError::Store(store::Error::ZooKeeper { cause, .. }))) if cause.may_pass() => {
                    Ok(Loss::from(cause).to_string())
                }
                ending => ending,
            },
        };
        if let Some(term) = term.as_ref().filter(|_| ending.is_ok() && lease.holds()) {
            let _ = timeout(RELEASE_TIME_MAX, term.save()).await;
        }
        lease.revoke();
        if let Ok(reason) = &ending {
            tracing::warn!("{} is no longer active: {reason}", role.name());
        }
        if let Some(term) = term {
            term.end().await;
            self.reserved = self.addresses.into_iter().filter_map(|address| reserve(address).ok()).collect();
        }
        if let Ok(Err(error)) = timeout(RELEASE_TIME_MAX, office.release()).await {
            tracing::debug!("the lease is left to run out: {error}");
        }
        role.set_context(None);
        ending.map(drop)
    }

    async fn begin(&mut self, claim: Claim) -> Result<Term, Crashed> {
        let (role, premises, lease) = (self.role.clone(), self.premises.clone(), claim.lease.clone());
        let records = Box::new(Records::new(claim, self.ensemble.clone()));
        let recover = move || premises.recover(role.settings.refreshed(), records, lease);
        let recovered = spawn_blocking(recover).await.map_err(|_| Crashed::Bug)??;
        self.reserved.clear();
        let open = |index: usize| {
            mohair_wire::listen(self.addresses[index], &self.role.settings.addresses[index].origin)
        };
        let [clients, masters, nodes] = [0, 1, 2].map(|index| open(index).map_err(StartError::from));
        Ok(recovered.serve([clients?, masters?, nodes?]))
    }
}

fn reserve(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Only while binding, to get past the connections of the last term.
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.set_reuseaddr(false)?;
    Ok(socket)
}

/// Names a port so that no two live processes can have it. Without `/proc`, it names this process.
fn seat(id: &str, port: SocketAddr) -> String {
    match (fs::read_to_string("/proc/sys/kernel/random/boot_id"), fs::read_link("/proc/self/ns/net")) {
        (Ok(boot), Ok(network)) => format!("{id} {port} {} {}", network.display(), boot.trim()),
        _ => format!("{id} {port} {} {:?}", process::id(), std::time::SystemTime::now()),
    }
}
