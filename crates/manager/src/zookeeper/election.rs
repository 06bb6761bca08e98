//! Decides which ResourceManager is active.
//!
//! The active ResourceManager rewrites the znode `lease` ten times in each session timeout. It serves until
//! two thirds of a timeout after it sent the last write that ZooKeeper confirmed. A standby takes over when
//! the lease is released, or has not changed for four fifths of a timeout. The two therefore never serve at
//! once, whatever becomes of sessions and locks, and no clocks are compared. The active one also holds
//! Hadoop's lock, for Hadoop's daemons and tools to see.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};
use zookeeper_client::{Client, Error, OneshotWatcher};

use super::ensemble::Ensemble;
use super::fence::{FencedWriter, WriteError, is_transient, version_after};
use crate::lease::{LeaderLease, since_boot};

/// The data of our root znode. A later layout will have another number.
const LAYOUT: &str = "mohair-store 1";
pub const LEASE: &str = "lease";
pub const FENCE: &str = "fence";
/// An ephemeral znode whose owner is to be active next, because an operator said so.
const SUCCESSOR: &str = "heir";
const LOCK: &str = "ActiveStandbyElectorLock";
const BREADCRUMB: &str = "ActiveBreadCrumb";

/// The data of the znode `lease`, in JSON.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct LeaseHolder {
    pub id: String,
    pub cluster: String,
    /// Names the holder's client port on one running kernel. A process that has that port open knows that the
    /// former holder has stopped, and need not wait for its lease.
    #[serde(rename = "seat")]
    pub endpoint: String,
    pub session: i64,
    /// How long the lease must stay unchanged before another ResourceManager may take it.
    pub silence_ms: u64,
    pub renewals: u64,
    pub is_released: bool,
}

/// Hadoop's `ActiveRMInfoProto`.
#[derive(Message)]
struct LockData {
    #[prost(string, optional, tag = "1")]
    cluster_id: Option<String>,
    #[prost(string, optional, tag = "2")]
    id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ElectionError {
    #[error(transparent)]
    ZooKeeper(#[from] Error),
    #[error(
        "holds {0:?}, and this release reads {LAYOUT:?}. It was left as it is; run the release that wrote it"
    )]
    Layout(String),
    #[error("belongs to the cluster {0:?}. Give each cluster a path of its own")]
    OtherCluster(String),
    #[error("is in use by another ResourceManager. Stop that one, or set both up for failover")]
    InUse,
}

/// A standby's part in the election, for one ZooKeeper session. It calls [`observe`](Self::observe) until the
/// lease is vacant, and then [`take`](Self::take).
#[derive(Debug)]
pub struct Candidate {
    client: Client,
    ensemble: Arc<Ensemble>,
    me: LeaseHolder,
    /// The lease's latest change, by its transaction id, and when that was first seen.
    seen: Option<(i64, Instant)>,
}

/// The state of the election at one moment.
#[derive(Debug)]
pub struct Observation {
    /// The id of the ResourceManager that seems to be active.
    pub leader: Option<String>,
    /// Whether the lease was last this ResourceManager's.
    pub is_own: bool,
    /// Whether the lease has been renewed since the previous observation.
    pub was_renewed: bool,
    /// Whether this ResourceManager may take the lease now.
    pub is_vacant: bool,
    lease_version: i32,
    has_lock: bool,
    has_successor: bool,
    look_again: Instant,
    watchers: Vec<OneshotWatcher>,
}

/// The active ResourceManager's hold on the election. Dropping it ends the lease.
#[derive(Debug)]
pub struct Leadership {
    fence: FencedWriter,
    ensemble: Arc<Ensemble>,
    holder: LeaseHolder,
}

#[derive(Debug, thiserror::Error)]
pub enum LeadershipLoss {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("its lock in ZooKeeper is gone")]
    Lock,
    #[error("an operator has chosen another")]
    Successor,
}

fn lease_time(client: &Client) -> Duration {
    client.session_timeout() * 2 / 3
}

fn renewal_interval(client: &Client) -> Duration {
    client.session_timeout() / 10
}

impl LeaseHolder {
    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only text and numbers")
    }
}

impl Candidate {
    /// Opens a session, and creates whichever of our znodes are missing.
    pub async fn join(ensemble: Arc<Ensemble>, me: LeaseHolder) -> Result<Self, ElectionError> {
        let connector =
            Client::connector().with_session_timeout(ensemble.session_timeout).with_fail_eagerly();
        let connector = ensemble
            .logins
            .iter()
            .fold(connector, |connector, login| connector.with_auth(&login.scheme, login.secret.as_bytes()));
        let client = connector.connect(&ensemble.address.value).await?;

        let root = &ensemble.root.value;
        let options = ensemble.persistent();
        if client.check_stat(root).await?.is_none() {
            if let Some((parent, _)) = root.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
                ensure_znode(&client, parent, &ensemble).await?;
            }
            ignore_existing(client.create(root, LAYOUT.as_bytes(), &options).await)?;
        }
        let (layout, _) = client.get_data(root).await?;
        if layout != LAYOUT.as_bytes() {
            return Err(ElectionError::Layout(String::from_utf8_lossy(&layout).chars().take(64).collect()));
        }
        let own = [LEASE, FENCE].map(|name| ensemble.path(name));
        for path in own.iter().map(String::as_str).chain(ensemble.election()) {
            ensure_znode(&client, path, &ensemble).await?;
        }
        // The server may have granted another timeout than was asked for.
        let silence_ms = (client.session_timeout() * 4 / 5).as_millis() as u64;
        let me = LeaseHolder { session: client.session_id().0, silence_ms, ..me };
        Ok(Self { client, ensemble, me, seen: None })
    }

    pub fn session_timeout(&self) -> Duration {
        self.client.session_timeout()
    }

    /// Reads the lease and the lock. With `takes_over`, it also asks the active ResourceManager to step down.
    pub async fn observe(&mut self, takes_over: bool) -> Result<Observation, ElectionError> {
        let (data, stat, watcher) = self.client.get_and_watch_data(&self.ensemble.path(LEASE)).await?;
        let earlier = self.seen.map(|(change, _)| change);
        let unchanged = self.seen.filter(|&(change, _)| change == stat.mzxid);
        let (_, since) = *self.seen.insert(unchanged.unwrap_or((stat.mzxid, Instant::now())));
        let unknown = || LeaseHolder {
            silence_ms: self.me.silence_ms,
            is_released: data.is_empty(),
            ..LeaseHolder::default()
        };
        let holder: LeaseHolder = serde_json::from_slice(&data).unwrap_or_else(|_| unknown());
        if !holder.cluster.is_empty() && !self.me.cluster.is_empty() && holder.cluster != self.me.cluster {
            return Err(ElectionError::OtherCluster(holder.cluster));
        }
        let is_own = holder.endpoint == self.me.endpoint;
        let silence_left = Duration::from_millis(holder.silence_ms).saturating_sub(since.elapsed());
        let is_free = is_own || holder.is_released || silence_left.is_zero();
        let successor = self.settle_successor(takes_over).await?;
        let interval = renewal_interval(&self.client);
        let mut observation = Observation {
            leader: (!is_free).then_some(holder.id),
            is_own,
            was_renewed: earlier.is_some_and(|change| change != stat.mzxid),
            is_vacant: is_free && successor.is_none_or(|session| session == self.me.session),
            lease_version: stat.version,
            has_lock: false,
            has_successor: successor.is_some(),
            look_again: Instant::now() + if is_free { interval } else { interval.min(silence_left) },
            watchers: vec![watcher],
        };
        if let Some(parent) = self.ensemble.election() {
            match self.client.get_and_watch_data(&format!("{parent}/{LOCK}")).await {
                Err(Error::NoNode) => {}
                Err(error) => return Err(error.into()),
                Ok((data, stat, watcher)) => {
                    observation.has_lock = true;
                    observation.watchers.push(watcher);
                    // The lock belongs to one of Hadoop's ResourceManagers, which has no lease. Only the end
                    // of its session frees the lock.
                    if stat.ephemeral_owner != holder.session {
                        observation.is_vacant = false;
                        observation.leader = LockData::decode(&*data).ok().and_then(|lock| lock.id);
                    }
                }
            }
        }
        Ok(observation)
    }

    /// Creates or withdraws this session's claim to be the successor. Returns the session that has the claim.
    async fn settle_successor(&self, takes_over: bool) -> Result<Option<i64>, Error> {
        let path = self.ensemble.path(SUCCESSOR);
        if takes_over {
            ignore_existing(
                self.client.create(&path, self.me.id.as_bytes(), &self.ensemble.ephemeral()).await,
            )?;
        }
        match self.client.check_stat(&path).await?.map(|stat| stat.ephemeral_owner) {
            Some(session) if session == self.me.session && !takes_over => {
                self.client.delete(&path, None).await.map(|()| None)
            }
            successor => Ok(successor),
        }
    }

    /// Takes the lease, the fence and the lock in one transaction. Returns `None` if something has changed
    /// since `observation`. The writer is for the store's records.
    pub async fn take(&self, observation: &Observation) -> Result<Option<(Leadership, FencedWriter)>, Error> {
        let Self { client, ensemble, me, .. } = self;
        let mut writer = client.new_multi_writer();
        writer.add_set_data(&ensemble.path(LEASE), &me.to_bytes(), Some(observation.lease_version))?;
        writer.add_set_data(&ensemble.path(FENCE), &[], None)?;
        if observation.has_successor {
            writer.add_delete(&ensemble.path(SUCCESSOR), None)?;
        }
        if let Some(parent) = ensemble.election() {
            let data =
                LockData { cluster_id: Some(me.cluster.clone()), id: Some(me.id.clone()) }.encode_to_vec();
            let lock = format!("{parent}/{LOCK}");
            let breadcrumb = format!("{parent}/{BREADCRUMB}");
            if observation.has_lock {
                writer.add_delete(&lock, None)?;
            }
            writer.add_create(&lock, &data, &ensemble.ephemeral())?;
            match client.check_stat(&breadcrumb).await? {
                Some(_) => writer.add_set_data(&breadcrumb, &data, None)?,
                None => writer.add_create(&breadcrumb, &data, &ensemble.persistent())?,
            }
        }
        let lease = LeaderLease::until(since_boot() + lease_time(client));
        let results = match writer.commit().await.map_err(Error::from) {
            Err(Error::BadVersion | Error::NodeExists) => return Ok(None),
            results => results?,
        };
        let fence = |index, name| {
            let version = version_after(&results, index)?;
            Ok::<_, Error>(FencedWriter {
                client: client.clone(),
                path: ensemble.path(name),
                version,
                lease: lease.clone(),
            })
        };
        let leadership =
            Leadership { fence: fence(0, LEASE)?, ensemble: ensemble.clone(), holder: me.clone() };
        Ok(Some((leadership, fence(1, FENCE)?)))
    }
}

impl Observation {
    /// Returns when another observation may show something new.
    pub async fn outdated(mut self) {
        async fn changed(watcher: Option<OneshotWatcher>) {
            match watcher {
                Some(watcher) => drop(watcher.changed().await),
                None => std::future::pending().await,
            }
        }
        tokio::select! {
            () = changed(self.watchers.pop()) => {}
            () = changed(self.watchers.pop()) => {}
            () = sleep_until(self.look_again) => {}
        }
    }
}

impl Leadership {
    /// Renews the lease for as long as it can.
    pub async fn keep_renewing(&mut self) -> LeadershipLoss {
        let lease = self.fence.lease.clone();
        loop {
            let renewal = async {
                sleep(renewal_interval(&self.fence.client)).await;
                self.renew().await
            };
            tokio::select! {
                biased;
                renewed = renewal => if let Err(loss) = renewed { return loss },
                () = lease.ended() => return WriteError::LeaseEnded.into(),
            }
        }
    }

    /// A renewal is a write, because a server that is cut off from the quorum still answers reads for a
    /// while.
    async fn renew(&mut self) -> Result<(), LeadershipLoss> {
        let deadline = since_boot() + lease_time(&self.fence.client);
        self.holder.renewals += 1;
        self.fence.write(&self.holder.to_bytes(), |_| Ok(())).await?;
        self.fence.lease.extend(deadline);
        let look = async {
            let successor = self.fence.client.check_stat(&self.ensemble.path(SUCCESSOR)).await?;
            Ok((successor.is_some(), self.ensemble.election().is_none() || self.own_lock().await?.is_some()))
        };
        match look.await {
            Ok((true, _)) => Err(LeadershipLoss::Successor),
            Ok((_, false)) => Err(LeadershipLoss::Lock),
            Err(error) if !is_transient(&error) => Err(WriteError::Refused(error).into()),
            _ => Ok(()),
        }
    }

    /// Returns the parent znode of Hadoop's lock, if the lock belongs to this session.
    async fn own_lock(&self) -> Result<Option<&str>, Error> {
        let Some(parent) = self.ensemble.election() else { return Ok(None) };
        let stat = self.fence.client.check_stat(&format!("{parent}/{LOCK}")).await?;
        Ok(stat.filter(|stat| stat.ephemeral_owner == self.holder.session).map(|_| parent))
    }

    /// Stops this ResourceManager from serving and writing, and lets another take over at once.
    pub async fn release(self) -> Result<(), Error> {
        self.fence.lease.revoke();
        let FencedWriter { client, path, .. } = &self.fence;
        // A renewal that was cut short may have moved the version on.
        let (data, stat) = client.get_data(path).await?;
        if !serde_json::from_slice::<LeaseHolder>(&data)
            .is_ok_and(|holder| holder.session == self.holder.session)
        {
            return Ok(());
        }
        let mut writer = client.new_multi_writer();
        writer.add_set_data(
            path,
            &LeaseHolder { is_released: true, ..self.holder.clone() }.to_bytes(),
            Some(stat.version),
        )?;
        if let Some(parent) = self.own_lock().await? {
            writer.add_delete(&format!("{parent}/{LOCK}"), None)?;
            writer.add_delete(&format!("{parent}/{BREADCRUMB}"), None)?;
        }
        writer.commit().await.map(drop).map_err(Error::from)
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.fence.lease.revoke();
    }
}

/// Checks for the znode first, because an administrator may have created it in a parent that we cannot write.
async fn ensure_znode(client: &Client, path: &str, ensemble: &Ensemble) -> Result<(), Error> {
    match client.check_stat(path).await? {
        Some(_) => Ok(()),
        None => client.mkdir(path, &ensemble.persistent()).await,
    }
}

fn ignore_existing<T>(created: Result<T, Error>) -> Result<(), Error> {
    created.map(drop).or_else(|error| if error == Error::NodeExists { Ok(()) } else { Err(error) })
}
