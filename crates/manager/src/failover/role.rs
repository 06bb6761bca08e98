//! Whether this ResourceManager is active or a standby, and an operator's orders to change that.

use std::sync::Arc;
use std::time::Duration;

use mohair_auth::{Authorizer, Caller};
use mohair_conf::Address;
use mohair_model::Timestamp;
use mohair_wire::proto::{GetServiceStatusResponse, HaRequestSource, HaServiceState};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::core::{WaitFor, time_of_day};
use crate::error::{Error, Result};
use crate::services::admin::AdminService;
use crate::settings::Settings;

/// A transition gives up within the time for which `rmadmin` waits for its reply.
const TRANSITION_TIMEOUT: Duration = Duration::from_secs(25);

/// The ResourceManager's place in failover, for the two ports that a standby also serves.
///
/// The campaign writes the status and follows the intent. The ports read the status, and the admin port sets the
/// intent. A standalone ResourceManager has a role too, which is always active.
#[derive(Debug)]
pub struct Role {
    settings: Settings,
    id: String,
    started: Timestamp,
    status: watch::Sender<Status>,
    intent: watch::Sender<Intent>,
}

#[derive(Debug, Default)]
struct Status {
    /// The current term's service, if there is a term.
    admin: Option<Arc<AdminService>>,
    /// The id of the ResourceManager that a standby sees holding the leader lease.
    leader: Option<String>,
    zookeeper_error: Option<String>,
}

/// What the campaign should try to achieve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Become active if no other ResourceManager is.
    Compete,
    /// Become active, even if another ResourceManager has to step down.
    TakeOver,
    /// Be a standby, for ever or until a time.
    StandBy(Option<Instant>),
    Stop,
}

impl Role {
    pub(crate) fn new(settings: Settings, id: String) -> Self {
        let is_manual = settings.zookeeper.as_ref().is_some_and(|ensemble| ensemble.is_manual());
        let intent = watch::Sender::new(if is_manual { Intent::StandBy(None) } else { Intent::Compete });
        Self { settings, id, started: time_of_day(), status: watch::Sender::default(), intent }
    }

    /// The settings as they were at start-up.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// When the process started, which is earlier than the start of any term.
    pub fn started(&self) -> Timestamp {
        self.started
    }

    /// `ResourceManager`, followed by its id if failover is on.
    pub fn name(&self) -> String {
        format!("ResourceManager {}", self.id).trim_end().to_owned()
    }

    pub fn is_active(&self) -> bool {
        self.admin().is_ok()
    }

    /// Says why ZooKeeper cannot be used, while it cannot.
    pub fn zookeeper_error(&self) -> Option<String> {
        self.status.borrow().zookeeper_error.clone()
    }

    /// The web address of the active ResourceManager, if that is another one.
    pub fn active_web_address(&self) -> Option<Address> {
        let leader = self.status.borrow().leader.clone().filter(|id| *id != self.id)?;
        let members = &self.settings.zookeeper.as_ref()?.peers.as_ref()?.members;
        Some(members.iter().find(|member| member.id == leader)?.web.value.clone())
    }

    /// The id is empty if failover is off.
    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Returns the current term's service, or [`Error::Standby`].
    pub(crate) fn admin(&self) -> Result<Arc<AdminService>> {
        let admin = self.status.borrow().admin.clone().filter(|admin| admin.core().holds_lease());
        admin.ok_or_else(|| Error::Standby { name: self.name() })
    }

    /// Records that a term has begun, or with `None` that it has ended.
    pub(crate) fn set_active(&self, admin: Option<Arc<AdminService>>) {
        self.status.send_modify(|status| {
            status.admin = admin;
            status.leader = None;
        });
    }

    /// Records the leader that a standby has just seen, and returns whether it differs from the last one.
    pub(crate) fn set_leader(&self, leader: Option<String>) -> bool {
        self.status.send_if_modified(|status| {
            status.zookeeper_error = None;
            std::mem::replace(&mut status.leader, leader) != status.leader
        })
    }

    pub(crate) fn set_zookeeper_error(&self, error: String) {
        self.status.send_modify(|status| {
            status.zookeeper_error = Some(error);
            status.leader = None;
        });
    }

    pub(crate) fn watch_intent(&self) -> watch::Receiver<Intent> {
        self.intent.subscribe()
    }

    /// Nothing replaces [`Intent::Stop`].
    pub(crate) fn set_intent(&self, new: Intent) {
        self.intent
            .send_if_modified(|intent| *intent != Intent::Stop && std::mem::replace(intent, new) != new);
    }

    /// Sets the intent only if it is still `old`, so that a later order is not undone.
    pub(crate) fn replace_intent(&self, old: Intent, new: Intent) {
        self.intent.send_if_modified(|intent| *intent == old && std::mem::replace(intent, new) != new);
    }

    pub(crate) fn service_status(&self) -> GetServiceStatusResponse {
        let state = if self.is_active() { HaServiceState::Active } else { HaServiceState::Standby };
        let not_ready_reason = self.zookeeper_error();
        let ready_to_become_active = Some(not_ready_reason.is_none());
        GetServiceStatusResponse { state: state.into(), ready_to_become_active, not_ready_reason }
    }

    /// An active ResourceManager is healthy if its core answers, and a standby is healthy if it could take over.
    pub(crate) async fn check_health(&self) -> Result<()> {
        match self.admin() {
            Ok(admin) => admin.core().run(WaitFor::CommitOrOutage, |_| Ok(())).await,
            Err(_) => self.zookeeper_error().map_or(Ok(()), |error| Err(Error::ZooKeeperUnusable(error))),
        }
    }

    pub(crate) async fn make_active(&self, caller: &Caller, source: HaRequestSource) -> Result<()> {
        self.allow_transition(caller, source).await?;
        if self.is_active() {
            return Ok(());
        }
        let earlier = *self.intent.borrow();
        self.set_intent(Intent::TakeOver);
        let result = self.until(|status| status.admin.is_some()).await;
        // An order that was reported as failed must not take effect later.
        self.replace_intent(Intent::TakeOver, if result.is_ok() { Intent::Compete } else { earlier });
        result
    }

    /// With automatic failover, this ResourceManager competes again once the others have had time to take over.
    pub(crate) async fn make_standby(&self, caller: &Caller, source: HaRequestSource) -> Result<()> {
        self.allow_transition(caller, source).await?;
        let automatic = self.settings.zookeeper.as_ref().filter(|ensemble| !ensemble.is_manual());
        self.set_intent(Intent::StandBy(automatic.map(|ensemble| Instant::now() + ensemble.session_timeout)));
        self.until(|status| status.admin.is_none()).await
    }

    async fn allow_transition(&self, caller: &Caller, source: HaRequestSource) -> Result<()> {
        match self.admin() {
            Ok(admin) => admin.require_administrator(caller).await?,
            // A standby receives no refresh, so it goes by its files as they are now.
            Err(_) => Authorizer::new(self.settings.refreshed().acls).require_administrator(caller).await?,
        }
        let ensemble = self.settings.zookeeper.as_ref().filter(|ensemble| ensemble.peers.is_some());
        let is_manual = ensemble.ok_or(Error::FailoverOff)?.is_manual();
        match source {
            HaRequestSource::RequestByUser if !is_manual => Err(Error::FailoverAutomatic),
            HaRequestSource::RequestByZkfc => Err(Error::ExternalController),
            _ => Ok(()),
        }
    }

    async fn until(&self, is_reached: impl FnMut(&Status) -> bool) -> Result<()> {
        let mut status = self.status.subscribe();
        if timeout(TRANSITION_TIMEOUT, status.wait_for(is_reached)).await.is_ok() {
            return Ok(());
        }
        let cause =
            self.zookeeper_error().unwrap_or_else(|| "the lease or the lock is still another's".to_owned());
        Err(Error::RoleUnchanged { name: self.name(), cause })
    }
}
