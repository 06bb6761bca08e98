//! Whether this ResourceManager is active, for the ports that a standby also serves, and an operator's say in it.

use std::sync::Arc;
use std::time::Duration;

use mohair_conf::Address;
use mohair_model::Timestamp;
use mohair_wire::proto::{GetServiceStatusResponse, HaRequestSource, HaServiceState};
use mohair_wire::{Exception, RemoteError};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::core::time_of_day;
use crate::{Context, Settings};

/// Within the time that `rmadmin` waits for an answer.
const TRANSITION_TIME_MAX: Duration = Duration::from_secs(25);

#[derive(Debug)]
pub struct Role {
    /// As at start-up.
    pub settings: Settings,
    /// Empty without failover.
    pub id: String,
    pub started: Timestamp,
    pub(super) status: watch::Sender<Status>,
    pub(super) wish: watch::Sender<Wish>,
}

#[derive(Debug, Default)]
pub(super) struct Status {
    pub context: Option<Arc<Context>>,
    /// The id of the other ResourceManager that seems to be active.
    pub active: Option<String>,
    /// Why ZooKeeper is out of reach.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// To be active if no other is.
    Stand,
    /// To be active, even if another has to make way.
    Insist,
    /// To be a standby, for ever or for a time.
    Rest(Option<Instant>),
    Stop,
}

impl Role {
    pub fn new(settings: Settings, id: String) -> Self {
        let is_manual = settings.zookeeper.as_ref().is_some_and(|it| it.is_manual());
        let wish = watch::Sender::new(if is_manual { Wish::Rest(None) } else { Wish::Stand });
        Self { settings, id, started: time_of_day(), status: watch::Sender::default(), wish }
    }

    pub fn set_context(&self, context: Option<Arc<Context>>) {
        self.status.send_modify(|status| (status.context, status.active) = (context, None));
    }

    /// A standby refuses, in the way that sends a client to the next ResourceManager.
    pub fn context(&self) -> Result<Arc<Context>, RemoteError> {
        let context = self.status.borrow().context.clone().filter(|context| context.core.lease.holds());
        context.ok_or_else(|| Exception::Standby.with(format!("{} is not active", self.name())))
    }

    pub fn name(&self) -> String {
        format!("ResourceManager {}", self.id).trim_end().to_owned()
    }

    pub fn trouble(&self) -> Option<String> {
        self.status.borrow().trouble.clone()
    }

    /// The web address of the other ResourceManager that is active.
    pub fn active_web_address(&self) -> Option<Address> {
        let id = self.status.borrow().active.clone().filter(|id| *id != self.id)?;
        let members = &self.settings.zookeeper.as_ref()?.peers.as_ref()?.members;
        Some(members.iter().find(|member| member.id == id)?.web.value.clone())
    }

    pub fn service_status(&self) -> GetServiceStatusResponse {
        let state = if self.context().is_ok() { HaServiceState::Active } else { HaServiceState::Standby };
        let not_ready_reason = self.trouble();
        let ready_to_become_active = Some(not_ready_reason.is_none());
        GetServiceStatusResponse { state: state.into(), ready_to_become_active, not_ready_reason }
    }

    /// The active one is healthy if its core answers, and a standby if it could take over.
    pub async fn check_health(&self) -> Result<(), RemoteError> {
        match self.context() {
            Ok(context) => context.core.with(|_| Ok(())).await,
            Err(_) => self.trouble().map_or(Ok(()), |trouble| Err(Exception::Unhealthy.with(trouble))),
        }
    }

    pub async fn make_active(&self, source: HaRequestSource) -> Result<(), RemoteError> {
        self.allow(source)?;
        if self.context().is_ok() {
            return Ok(());
        }
        let earlier = *self.wish.borrow();
        self.set_wish(Wish::Insist);
        let result = self.until(|status| status.context.is_some()).await;
        // An order that was reported as failed must not take effect later.
        self.replace_wish(Wish::Insist, if result.is_ok() { Wish::Stand } else { earlier });
        result
    }

    /// Where failover is automatic, it stands again once the others have had their chance.
    pub async fn make_standby(&self, source: HaRequestSource) -> Result<(), RemoteError> {
        self.allow(source)?;
        let automatic = self.settings.zookeeper.as_ref().filter(|it| !it.is_manual());
        self.set_wish(Wish::Rest(automatic.map(|it| Instant::now() + it.session_time)));
        self.until(|status| status.context.is_none()).await
    }

    pub fn set_wish(&self, new: Wish) {
        self.wish.send_if_modified(|wish| *wish != Wish::Stop && std::mem::replace(wish, new) != new);
    }

    pub(super) fn replace_wish(&self, old: Wish, new: Wish) {
        self.wish.send_if_modified(|wish| *wish == old && std::mem::replace(wish, new) != new);
    }

    fn allow(&self, source: HaRequestSource) -> Result<(), RemoteError> {
        let Some(ensemble) = self.settings.zookeeper.as_ref().filter(|it| it.peers.is_some()) else {
            return Err(
                Exception::TransitionFailed.with("Failover is off; see yarn.resourcemanager.ha.enabled")
            );
        };
        let refusal = match source {
            HaRequestSource::RequestByUser if !ensemble.is_manual() => {
                "Failover is automatic here. To change roles all the same, add --forcemanual"
            }
            HaRequestSource::RequestByZkfc => {
                "Mohair holds its own election, and takes no orders from a controller"
            }
            _ => return Ok(()),
        };
        Err(Exception::AccessControl.with(refusal))
    }

    async fn until(&self, is_reached: impl FnMut(&Status) -> bool) -> Result<(), RemoteError> {
        let mut status = self.status.subscribe();
        if timeout(TRANSITION_TIME_MAX, status.wait_for(is_reached)).await.is_ok() {
            return Ok(());
        }
        let reason = self.trouble().unwrap_or_else(|| "the lease or the lock is still another's".to_owned());
        Err(Exception::TransitionFailed.with(format!("{} has not changed its role: {reason}", self.name())))
    }
}
