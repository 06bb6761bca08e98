//! Who is active.
//!
//! The active ResourceManager rewrites the znode `lease` ten times in a session timeout, and serves for two
//! thirds of one after it sent a write that ZooKeeper confirmed. Another takes over when the lease is given
//! up, or has stood still for four fifths. So the two never overlap, whatever becomes of sessions and locks,
//! and no clocks are compared. Hadoop's lock is held as well, for Hadoop's daemons and tools to see.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};
use zookeeper_client::{Client, Error, OneshotWatcher};

use super::claim::{Claim, WriteError, is_passing, version_after};
use super::lease::{Lease, since_boot};
use super::settings::Ensemble;

/// The data of our root znode. A later layout will have another number.
const LAYOUT: &str = "mohair-store 1";
pub const LEASE: &str = "lease";
pub const FENCE: &str = "fence";
/// Ephemeral. Its owner is to be active next, because an operator said so.
const HEIR: &str = "heir";
const LOCK: &str = "ActiveStandbyElectorLock";
const BREADCRUMB: &str = "ActiveBreadCrumb";

/// The data of `lease`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Holder {
    pub id: String,
    pub cluster: String,
    /// A port of one running kernel. Whoever has it open knows that its former owner has stopped.
    pub seat: String,
    pub session: i64,
    /// How long the lease must stand still before another may take it.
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
pub enum Obstacle {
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

/// One session's view of the election.
#[derive(Debug)]
pub struct Candidate {
    client: Client,
    ensemble: Arc<Ensemble>,
    me: Holder,
    /// The lease's latest change, by its transaction id, and when that was first seen.
    seen: Option<(i64, Instant)>,
}

#[derive(Debug)]
pub struct Sighting {
    /// The id of whoever seems to be active.
    pub active: Option<String>,
    /// Whether the lease was last this ResourceManager's.
    pub is_own: bool,
    /// Whether the lease has been renewed since the last look.
    pub has_moved: bool,
    pub is_vacant: bool,
    lease_version: i32,
    has_lock: bool,
    is_heir: bool,
    look_again: Instant,
    watchers: Vec<OneshotWatcher>,
}

/// The right to be active.
#[derive(Debug)]
pub struct Office {
    claim: Claim,
    ensemble: Arc<Ensemble>,
    holder: Holder,
}

#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("its lock in ZooKeeper is gone")]
    Lock,
    #[error("an operator has chosen another")]
    Heir,
}

fn lease_time(client: &Client) -> Duration {
    client.session_timeout() * 2 / 3
}

fn renewal_interval(client: &Client) -> Duration {
    client.session_timeout() / 10
}

impl Holder {
    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it holds only text and numbers")
    }
}

impl Candidate {
    /// Opens a session, and makes what is missing of the tree.
    pub async fn join(ensemble: Arc<Ensemble>, me: Holder) -> Result<Self, Obstacle> {
        let connector = Client::connector().with_session_timeout(ensemble.session_time).with_fail_eagerly();
        let connector =
            ensemble.logins.iter().fold(connector, |all, it| all.with_auth(&it.scheme, it.secret.as_bytes()));
        let client = connector.connect(&ensemble.address.value).await?;

        let (root, options) = (&ensemble.root.value, ensemble.persistent());
        if client.check_stat(root).await?.is_none() {
            if let Some((parent, _)) = root.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
                make_folder(&client, parent, &ensemble).await?;
            }
            unless_there(client.create(root, LAYOUT.as_bytes(), &options).await)?;
        }
        let (layout, _) = client.get_data(root).await?;
        if layout != LAYOUT.as_bytes() {
            return Err(Obstacle::Layout(String::from_utf8_lossy(&layout).chars().take(64).collect()));
        }
        let own = [LEASE, FENCE].map(|name| ensemble.path(name));
        for path in own.iter().map(String::as_str).chain(ensemble.election()) {
            make_folder(&client, path, &ensemble).await?;
        }
        // The server may have granted another timeout than was asked for.
        let silence_ms = (client.session_timeout() * 4 / 5).as_millis() as u64;
        let me = Holder { session: client.session_id().0, silence_ms, ..me };
        Ok(Self { client, ensemble, me, seen: None })
    }

    pub fn session_time(&self) -> Duration {
        self.client.session_timeout()
    }

    /// With `insists`, it also asks the active ResourceManager to make way.
    pub async fn look(&mut self, insists: bool) -> Result<Sighting, Obstacle> {
        let (data, stat, watcher) = self.client.get_and_watch_data(&self.ensemble.path(LEASE)).await?;
        let earlier = self.seen.map(|(change, _)| change);
        let (_, since) = *self
            .seen
            .insert(self.seen.filter(|it| it.0 == stat.mzxid).unwrap_or((stat.mzxid, Instant::now())));
        let unknown =
            || Holder { silence_ms: self.me.silence_ms, is_released: data.is_empty(), ..Holder::default() };
        let holder: Holder = serde_json::from_slice(&data).unwrap_or_else(|_| unknown());
        if ![&holder.cluster, &self.me.cluster].contains(&&String::new()) && holder.cluster != self.me.cluster
        {
            return Err(Obstacle::OtherCluster(holder.cluster));
        }
        let is_own = holder.seat == self.me.seat;
        let silence_left = Duration::from_millis(holder.silence_ms).saturating_sub(since.elapsed());
        let is_free = is_own || holder.is_released || silence_left.is_zero();
        let heir = self.settle_heir(insists).await?;
        let interval = renewal_interval(&self.client);
        let mut sighting = Sighting {
            active: (!is_free).then_some(holder.id),
            is_own,
            has_moved: earlier.is_some_and(|change| change != stat.mzxid),
            is_vacant: is_free && heir.is_none_or(|session| session == self.me.session),
            lease_version: stat.version,
            has_lock: false,
            is_heir: heir.is_some(),
            look_again: Instant::now() + if is_free { interval } else { interval.min(silence_left) },
            watchers: vec![watcher],
        };
        if let Some(folder) = self.ensemble.election() {
            match self.client.get_and_watch_data(&format!("{folder}/{LOCK}")).await {
                Err(Error::NoNode) => {}
                Err(error) => return Err(error.into()),
                Ok((data, stat, watcher)) => {
                    sighting.has_lock = true;
                    sighting.watchers.push(watcher);
                    // One of Hadoop's, which has no lease. Only the end of its session frees the lock.
                    if stat.ephemeral_owner != holder.session {
                        sighting.is_vacant = false;
                        sighting.active = LockData::decode(&*data).ok().and_then(|lock| lock.id);
                    }
                }
            }
        }
        Ok(sighting)
    }

    /// Returns the session of the heir, if there is one.
    async fn settle_heir(&self, insists: bool) -> Result<Option<i64>, Error> {
        let path = self.ensemble.path(HEIR);
        if insists {
            unless_there(self.client.create(&path, self.me.id.as_bytes(), &self.ensemble.ephemeral()).await)?;
        }
        match self.client.check_stat(&path).await?.map(|stat| stat.ephemeral_owner) {
            Some(session) if session == self.me.session && !insists => {
                self.client.delete(&path, None).await.map(|()| None)
            }
            heir => Ok(heir),
        }
    }

    /// Takes the lease, the fence and the lock in one transaction. `None` if something has changed since
    /// `sighting`. The claim is for writing records.
    pub async fn take(&self, sighting: &Sighting) -> Result<Option<(Office, Claim)>, Error> {
        let Self { client, ensemble, me, .. } = self;
        let mut writer = client.new_multi_writer();
        writer.add_set_data(&ensemble.path(LEASE), &me.to_bytes(), Some(sighting.lease_version))?;
        writer.add_set_data(&ensemble.path(FENCE), &[], None)?;
        if sighting.is_heir {
            writer.add_delete(&ensemble.path(HEIR), None)?;
        }
        if let Some(folder) = ensemble.election() {
            let data =
                LockData { cluster_id: Some(me.cluster.clone()), id: Some(me.id.clone()) }.encode_to_vec();
            let (lock, breadcrumb) = (format!("{folder}/{LOCK}"), format!("{folder}/{BREADCRUMB}"));
            if sighting.has_lock {
                writer.add_delete(&lock, None)?;
            }
            writer.add_create(&lock, &data, &ensemble.ephemeral())?;
            match client.check_stat(&breadcrumb).await? {
                Some(_) => writer.add_set_data(&breadcrumb, &data, None)?,
                None => writer.add_create(&breadcrumb, &data, &ensemble.persistent())?,
            }
        }
        let lease = Lease::until(since_boot() + lease_time(client));
        let results = match writer.commit().await.map_err(Error::from) {
            Err(Error::BadVersion | Error::NodeExists) => return Ok(None),
            results => results?,
        };
        let claim = |index, name| {
            let version = version_after(&results, index)?;
            Ok::<_, Error>(Claim {
                client: client.clone(),
                path: ensemble.path(name),
                version,
                lease: lease.clone(),
            })
        };
        let office = Office { claim: claim(0, LEASE)?, ensemble: ensemble.clone(), holder: me.clone() };
        Ok(Some((office, claim(1, FENCE)?)))
    }
}

impl Sighting {
    /// Ends when another look may show something new.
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

impl Office {
    /// Renews the lease for as long as it can.
    pub async fn keep(&mut self) -> Loss {
        let lease = self.claim.lease.clone();
        loop {
            let renewal = async {
                sleep(renewal_interval(&self.claim.client)).await;
                self.renew().await
            };
            tokio::select! {
                biased;
                renewed = renewal => if let Err(loss) = renewed { return loss },
                () = lease.ended() => return WriteError::LeaseEnded.into(),
            }
        }
    }

    /// A write, since a server that is cut off from the rest still answers reads for a while.
    async fn renew(&mut self) -> Result<(), Loss> {
        let deadline = since_boot() + lease_time(&self.claim.client);
        self.holder.renewals += 1;
        self.claim.write(&self.holder.to_bytes(), |_| Ok(())).await?;
        self.claim.lease.extend(deadline);
        let look = async {
            let heir = self.claim.client.check_stat(&self.ensemble.path(HEIR)).await?;
            Ok((heir.is_some(), self.ensemble.election().is_none() || self.own_lock().await?.is_some()))
        };
        match look.await {
            Ok((true, _)) => Err(Loss::Heir),
            Ok((_, false)) => Err(Loss::Lock),
            Err(error) if !is_passing(&error) => Err(WriteError::Refused(error).into()),
            _ => Ok(()),
        }
    }

    /// The election's folder, if the lock in it is this session's.
    async fn own_lock(&self) -> Result<Option<&str>, Error> {
        let Some(folder) = self.ensemble.election() else { return Ok(None) };
        let stat = self.claim.client.check_stat(&format!("{folder}/{LOCK}")).await?;
        Ok(stat.filter(|stat| stat.ephemeral_owner == self.holder.session).map(|_| folder))
    }

    /// Stops this ResourceManager from serving and writing, and lets another take over at once.
    pub async fn release(self) -> Result<(), Error> {
        self.claim.lease.revoke();
        let Claim { client, path, .. } = &self.claim;
        // A renewal that was cut short may have moved the version on.
        let (data, stat) = client.get_data(path).await?;
        if !serde_json::from_slice::<Holder>(&data).is_ok_and(|it| it.session == self.holder.session) {
            return Ok(());
        }
        let mut writer = client.new_multi_writer();
        writer.add_set_data(
            path,
            &Holder { is_released: true, ..self.holder.clone() }.to_bytes(),
            Some(stat.version),
        )?;
        if let Some(folder) = self.own_lock().await? {
            writer.add_delete(&format!("{folder}/{LOCK}"), None)?;
            writer.add_delete(&format!("{folder}/{BREADCRUMB}"), None)?;
        }
        writer.commit().await.map(drop).map_err(Error::from)
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        self.claim.lease.revoke();
    }
}

/// Looks first, since a folder that an administrator made may be in one that we cannot write.
async fn make_folder(client: &Client, path: &str, ensemble: &Ensemble) -> Result<(), Error> {
    match client.check_stat(path).await? {
        Some(_) => Ok(()),
        None => client.mkdir(path, &ensemble.persistent()).await,
    }
}

fn unless_there<T>(created: Result<T, Error>) -> Result<(), Error> {
    created.map(drop).or_else(|error| if error == Error::NodeExists { Ok(()) } else { Err(error) })
}
