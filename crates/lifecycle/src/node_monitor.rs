//! The failure detector for one node.
//!
//! A node that falls silent, cannot be reached, or keeps failing to launch containers is *suspect*, and gets no new
//! containers. It keeps those it has, its state, and its part in every queue's limit, and masters are not told. A
//! wrong suspicion therefore costs only a short wait.

use std::collections::BTreeMap;
use std::time::Duration;

use mohair_model::{ApplicationId, Uptime, format_duration};

use crate::limits::Limits;

/// Hadoop has no state for a suspect node, so the node's health report starts with this.
pub const SUSPECT: &str = "Suspect, and given no new containers: ";
/// This follows [`SUSPECT`] when the cause is failed launches, a shutdown, or a port that cannot be reached.
pub const SET_ASIDE: &str = "set aside";

/// The evidence against one node. After changing it, call `transitions::suspects::update` to act on the verdict.
#[derive(Debug)]
pub(crate) struct NodeMonitor {
    last_heard: Uptime,
    liveness: Liveness,
    /// When the silence is next to be checked.
    check_due: Uptime,
    /// The latest failed launch of each application, since the last good launch.
    failed_launches: BTreeMap<ApplicationId, Uptime>,
    /// Why the node's container port cannot be reached.
    unreachable: Option<String>,
    /// Why the node is suspect, as the scheduler was last told.
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Liveness {
    Heard,
    /// The node has one more heartbeat interval, in which a ResourceManager that was itself stalled can catch up.
    Overdue,
    Silent,
}

impl NodeMonitor {
    pub fn new(now: Uptime) -> Self {
        Self {
            last_heard: now,
            liveness: Liveness::Heard,
            check_due: now,
            failed_launches: BTreeMap::new(),
            unreachable: None,
            reason: None,
        }
    }

    /// Records a heartbeat, and returns whether the node had been suspect for its silence.
    pub fn hear(&mut self, now: Uptime) -> bool {
        self.last_heard = now;
        std::mem::replace(&mut self.liveness, Liveness::Heard) == Liveness::Silent
    }

    pub fn last_heard(&self) -> Uptime {
        self.last_heard
    }

    pub fn is_silent(&self) -> bool {
        self.liveness == Liveness::Silent
    }

    /// Judges the node's silence. Returns when to do so again, or `None` if the node has expired.
    pub fn check_silence(&mut self, now: Uptime, limits: &Limits) -> Option<Uptime> {
        let interval = limits.suspect_nodes.heartbeat_interval;
        let silence_max = limits.suspect_nodes.silence.value;
        let overdue_at = self.last_heard + silence_max.saturating_sub(interval);
        let expires_at = self.last_heard + limits.node_expiry.value;
        let is_check_on_time = now.since(self.check_due) <= interval;
        self.check_due = match self.liveness {
            _ if silence_max.is_zero() || silence_max >= limits.node_expiry.value => expires_at,
            Liveness::Heard if now < overdue_at => overdue_at,
            Liveness::Overdue if is_check_on_time => {
                self.liveness = Liveness::Silent;
                expires_at
            }
            Liveness::Heard | Liveness::Overdue => {
                self.liveness = Liveness::Overdue;
                now + interval
            }
            Liveness::Silent => expires_at,
        };
        Some(self.check_due).filter(|&due| due > now)
    }

    /// Returns whether that is a change.
    pub fn set_unreachable(&mut self, fault: Option<String>) -> bool {
        let is_change = self.unreachable != fault;
        self.unreachable = fault;
        is_change
    }

    /// Returns how many applications have failed to launch within `window`, with no good launch since.
    pub fn record_failed_launch(
        &mut self,
        application: ApplicationId,
        now: Uptime,
        window: Duration,
    ) -> usize {
        self.failed_launches.retain(|_, &mut failed| now.since(failed) < window);
        self.failed_launches.insert(application, now);
        self.failed_launches.len()
    }

    /// A container that was granted before the failures began proves nothing, and does not clear them.
    pub fn record_good_launch(&mut self, granted: Uptime) {
        if self.failed_launches.values().any(|&failed| failed <= granted) {
            self.failed_launches.clear();
        }
    }

    pub fn forget_failed_launch(&mut self, application: ApplicationId) {
        self.failed_launches.remove(&application);
    }

    pub fn forget_failed_launches(&mut self) {
        self.failed_launches.clear();
    }

    /// Why the node is suspect, if it is.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Works out [`reason`](Self::reason) again, and returns whether it changed. `set_aside` is why the node is
    /// set aside, if it is.
    pub fn update_reason(&mut self, set_aside: Option<String>, limits: &Limits) -> bool {
        let reason = if self.is_silent() {
            let limit = &limits.suspect_nodes.silence;
            Some(format!(
                "silent for more than {}, the limit in {}",
                format_duration(limit.value),
                limit.origin
            ))
        } else if let Some(fault) = &self.unreachable {
            Some(format!("{SET_ASIDE}, since {fault}"))
        } else {
            set_aside
        };
        let is_change = self.reason != reason;
        self.reason = reason;
        is_change
    }
}
