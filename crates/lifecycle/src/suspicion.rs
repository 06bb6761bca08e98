//! Nodes that fall silent, or where launches keep failing.
//!
//! A suspect node gets nothing new. It keeps its containers, its state and its part in every queue's limit,
//! and masters are not told, so a wrong suspicion costs only a short wait.

use std::collections::BTreeMap;
use std::time::Duration;

use mohair_model::{
    ApplicationId, AttemptState, ContainerId, Exit, ExitCause, NodeId, NodeState, Sourced, Uptime,
};

use crate::cluster::{Timer, spell};
use crate::{Application, Cluster, Effect, Node};

/// Hadoop has no state for a suspect node, so its health report starts with this.
pub const SUSPECT: &str = "Suspect, and given no new containers: ";
/// What follows [`SUSPECT`] when the cause is failed launches, a shutdown, or a port that cannot be reached.
pub const SET_ASIDE: &str = "set aside";
/// How much of a failure's story a health report quotes.
const QUOTED_CHARS_MAX: usize = 300;

#[derive(Clone, Debug)]
pub struct SuspicionLimits {
    pub heartbeat_interval: Duration,
    /// How long a node may be silent before it is passed over. Zero for as long as it likes.
    pub silence: Sourced<Duration>,
    /// How many applications must fail to launch on a node, with no success between. Zero for no limit.
    pub failed_applications: Sourced<usize>,
    /// How long a node is then set aside, and how long a failure is held against it.
    pub set_aside_time: Sourced<Duration>,
}

/// What is held against a node.
#[derive(Debug)]
pub(crate) struct Watch {
    last_heard: Uptime,
    hearing: Hearing,
    /// When its silence is next looked at.
    due: Uptime,
    /// The latest failed launch of each application, since the last good one.
    failures: BTreeMap<ApplicationId, Uptime>,
    /// Until when, and why.
    set_aside: Option<(Uptime, String)>,
    /// Whether it is set aside because it said that it is shutting down.
    is_stopping: bool,
    /// Why its container port cannot be reached.
    unreachable: Option<String>,
    /// As last announced.
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hearing {
    Recent,
    /// It has one more interval, in which a ResourceManager that was itself stalled can catch up.
    Overdue,
    Silent,
}

impl Watch {
    pub fn new(now: Uptime) -> Self {
        let (hearing, failures) = (Hearing::Recent, BTreeMap::new());
        Self {
            last_heard: now,
            hearing,
            due: now,
            failures,
            set_aside: None,
            is_stopping: false,
            unreachable: None,
            reason: None,
        }
    }

    /// Returns whether that ends a suspicion.
    pub fn hear(&mut self, now: Uptime) -> bool {
        self.last_heard = now;
        std::mem::replace(&mut self.hearing, Hearing::Recent) == Hearing::Silent
    }

    pub fn is_suspect(&self) -> bool {
        self.reason.is_some()
    }
}

impl Node {
    /// Its own report, after what is held against it.
    pub(crate) fn health_report(&self) -> String {
        let (own, Some(reason)) = (&self.health.report, &self.watch.reason) else {
            return self.health.report.clone();
        };
        format!("{SUSPECT}{reason}. {own}").trim_end().to_owned()
    }
}

impl Cluster {
    pub(crate) fn check_node_silence(&mut self, id: &NodeId) {
        let (now, expiry) = (self.uptime, self.limits.node_expiry.clone());
        let (interval, limit) =
            (self.limits.suspicion.heartbeat_interval, self.limits.suspicion.silence.value);
        let watch = &mut self.node_mut(id).watch;
        let (was, overdue_at) = (watch.hearing, watch.last_heard + limit.saturating_sub(interval));
        let expires_at = watch.last_heard + expiry.value;
        let is_on_time = now.since(watch.due) <= interval;
        (watch.hearing, watch.due) = match was {
            _ if limit.is_zero() || limit >= expiry.value => (was, expires_at),
            Hearing::Recent if now < overdue_at => (was, overdue_at),
            Hearing::Overdue if is_on_time => (Hearing::Silent, expires_at),
            Hearing::Recent | Hearing::Overdue => (Hearing::Overdue, now + interval),
            Hearing::Silent => (was, expires_at),
        };
        let Watch { hearing, due, .. } = *watch;
        if due <= now {
            let diagnostics =
                format!("Node {id} was silent for {}, the limit in {}.", spell(expiry.value), expiry.origin);
            return self.depart(id, NodeState::Lost, diagnostics);
        }
        self.timers.insert((due, Timer::SilentNode(id.clone())));
        if hearing == Hearing::Silent {
            self.update_suspicion(id);
            self.keep_some_node_in_use();
            self.move_waiting_masters(id);
        }
    }

    /// Also true of a node that is not registered. Missing a single heartbeat is no silence.
    pub(crate) fn is_node_silent_for(&self, id: &NodeId, time: Duration) -> bool {
        let time = time.max(2 * self.limits.suspicion.heartbeat_interval);
        let node = self.nodes.get(id).filter(|node| node.state.is_active());
        node.is_none_or(|node| self.uptime.since(node.watch.last_heard) > time)
    }

    pub(crate) fn end_silence(&mut self, id: &NodeId) {
        self.timers.remove(&(self.nodes[id].watch.due, Timer::SilentNode(id.clone())));
        self.check_node_silence(id);
        self.update_suspicion(id);
        self.settle();
    }

    /// With a `fault`, the node is set aside even if it is the last one, since no container could start there.
    pub fn set_unreachable(&mut self, id: &NodeId, fault: Option<String>) {
        let Some(node) = self.nodes.get_mut(id).filter(|node| node.state.is_active()) else { return };
        if node.watch.unreachable != fault {
            node.watch.unreachable = fault;
            self.update_suspicion(id);
            self.keep_some_node_in_use();
            self.settle();
        }
    }

    /// A node that leaves, or registers again, has a clean record.
    pub(crate) fn stop_watching(&mut self, id: &NodeId) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let watch = std::mem::replace(&mut node.watch, Watch::new(self.uptime));
        self.timers.remove(&(watch.due, Timer::SilentNode(id.clone())));
        if let Some((until, _)) = watch.set_aside {
            self.timers.remove(&(until, Timer::SetAside(id.clone())));
            self.set_aside.remove(id);
        }
        if watch.reason.is_some() {
            self.scheduler.set_node_suspect(id, None);
        }
    }

    fn update_suspicion(&mut self, id: &NodeId) {
        let (watch, limit) = (&self.nodes[id].watch, &self.limits.suspicion.silence);
        let reason = if watch.hearing == Hearing::Silent {
            Some(format!("silent for more than {}, the limit in {}", spell(limit.value), limit.origin))
        } else if let Some(fault) = &watch.unreachable {
            Some(format!("{SET_ASIDE}, since {fault}"))
        } else {
            watch.set_aside.as_ref().map(|(_, reason)| reason.clone())
        };
        if reason == watch.reason {
            return;
        }
        self.node_mut(id).watch.reason.clone_from(&reason);
        self.scheduler.set_node_suspect(id, reason.clone());
        if reason.is_some() {
            self.move_unheard_grants(id);
        }
        self.effects.push(Effect::NodeSuspected(id.clone(), reason));
    }

    /// But for a gang's, whose other members would then start without it.
    fn move_unheard_grants(&mut self, node: &NodeId) {
        for id in self.container_ids_on(node) {
            let unheard = self.attempt(id.attempt).map_or(&[][..], |attempt| &attempt.session.granted);
            if unheard.iter().any(|(granted, terms)| *granted == id && !terms.is_gang) {
                self.retract(id);
            }
        }
    }

    /// Each needs a new attempt, which does not count against its application.
    fn move_waiting_masters(&mut self, node: &NodeId) {
        for id in self.container_ids_on(node) {
            let is_waiting = self.attempt(id.attempt).is_some_and(|it| it.state == AttemptState::Allocated)
                && self.container(id).is_some_and(|container| !container.has_started());
            if is_waiting && self.scheduler.has_stand_in(node) {
                let diagnostics = format!("Node {node} fell silent before it had accepted the launch.");
                self.stop_container(id, ExitCause::NeverStarted, diagnostics);
            }
        }
    }

    /// Draws what can be drawn from the end of a container that is still in the books.
    pub(crate) fn judge_launch(&mut self, node: &NodeId, id: ContainerId, exit: &Exit) {
        match exit.cause {
            // 126 or 127: the command is mistyped, which many applications can share.
            ExitCause::LaunchFailed if exit.status > 0 => {}
            ExitCause::LaunchFailed | ExitCause::DisksFailed => {
                self.note_failed_launch(node, id.application(), &exit.diagnostics);
            }
            // With any other status, the node reports the fault itself, in its health.
            ExitCause::NeverStarted if !exit.is_clusters_fault() => {
                self.note_failed_launch(node, id.application(), &exit.diagnostics);
            }
            ExitCause::Exited | ExitCause::Signal | ExitCause::MemoryLimit => self.note_good_launch(id),
            _ => {}
        }
    }

    /// One that was granted before the trouble began proves nothing.
    pub(crate) fn note_good_launch(&mut self, id: ContainerId) {
        let Some(allocation) = self
            .applications
            .get(&id.application())
            .and_then(|app| app.containers.get(id))
            .map(|it| &it.allocation)
        else {
            return;
        };
        let granted = self.uptime_at(allocation.created);
        let Some(Node { watch, .. }) = self.nodes.get_mut(&allocation.node).map(Box::as_mut) else { return };
        if watch.failures.values().any(|&failed| failed <= granted) {
            watch.failures.clear();
        }
    }

    /// A master that gives back a container which never started, and blacklists its very node in the same call,
    /// could not start it there. The ResourceManager's own probe misses that if only it has a route.
    pub(crate) fn judge_release(&mut self, id: ContainerId, blacklisted: &[String]) {
        let Some(container) = self.container(id).filter(|it| !it.has_started()) else { return };
        let node = container.allocation.node.clone();
        if blacklisted.contains(&node.to_string()) {
            let story =
                format!("The master of {} cannot reach {node}, or was refused there", id.application());
            self.note_failed_launch(&node, id.application(), &story);
        }
    }

    pub(crate) fn note_failed_launch(&mut self, id: &NodeId, application: ApplicationId, story: &str) {
        let (now, limits) = (self.uptime, self.limits.suspicion.clone());
        if limits.failed_applications.value == 0 || self.is_own_fault(application, id) {
            return;
        }
        let watch = &mut self.node_mut(id).watch;
        if watch.set_aside.is_some() {
            return;
        }
        watch.failures.retain(|_, &mut failed| now.since(failed) < limits.set_aside_time.value);
        watch.failures.insert(application, now);
        let count = watch.failures.len();
        if count < limits.failed_applications.value || !self.can_spare(id) {
            return;
        }
        let story: String = story.lines().next().unwrap_or_default().chars().take(QUOTED_CHARS_MAX).collect();
        let reason = format!(
            "{SET_ASIDE} for {}, since launches of {count} applications failed in a row, the limit in {}. The last: {}",
            spell(limits.set_aside_time.value),
            limits.failed_applications.origin,
            story.trim_end_matches('.'),
        );
        self.begin_set_aside(id, reason);
    }

    /// The node is set aside even if it is the last one, since it would refuse every launch.
    pub(crate) fn set_aside_as_stopping(&mut self, id: &NodeId) {
        let time = spell(self.limits.suspicion.set_aside_time.value);
        self.node_mut(id).watch.is_stopping = true;
        self.begin_set_aside(id, format!("{SET_ASIDE} for {time}, since it said that it is shutting down"));
        self.keep_some_node_in_use();
    }

    fn begin_set_aside(&mut self, id: &NodeId, reason: String) {
        let until = self.uptime + self.limits.suspicion.set_aside_time.value;
        if let Some((earlier, _)) = self.node_mut(id).watch.set_aside.replace((until, reason)) {
            self.timers.remove(&(earlier, Timer::SetAside(id.clone())));
        }
        self.set_aside.insert(id.clone());
        self.timers.insert((until, Timer::SetAside(id.clone())));
        self.update_suspicion(id);
    }

    /// An application that fails on most nodes says nothing about any of them.
    fn is_own_fault(&mut self, application: ApplicationId, node: &NodeId) -> bool {
        let registered = self.registered_node_count();
        let Some(Application { failed_on, .. }) = self.applications.get_mut(&application).map(Box::as_mut)
        else {
            return false;
        };
        let is_new = failed_on.insert(node.clone());
        let is_own = 2 * failed_on.len() > registered;
        for other in failed_on.iter().filter(|_| is_own && is_new) {
            self.nodes.get_mut(other).map(|other| other.watch.failures.remove(&application));
        }
        is_own
    }

    /// A fault that half of the nodes share is not the nodes'.
    fn can_spare(&self, id: &NodeId) -> bool {
        2 * (self.set_aside.len() + 1) <= self.registered_node_count() && self.scheduler.has_stand_in(id)
    }

    /// A node that may fail is better than none.
    pub(crate) fn keep_some_node_in_use(&mut self) {
        for id in self.set_aside.clone() {
            if !self.nodes[&id].watch.is_stopping && !self.scheduler.has_stand_in(&id) {
                self.give_another_chance(&id);
            }
        }
    }

    pub(crate) fn give_another_chance(&mut self, id: &NodeId) {
        let watch = &mut self.node_mut(id).watch;
        watch.failures.clear();
        watch.is_stopping = false;
        let Some((until, _)) = watch.set_aside.take() else { return };
        self.timers.remove(&(until, Timer::SetAside(id.clone())));
        self.set_aside.remove(id);
        self.update_suspicion(id);
    }
}
