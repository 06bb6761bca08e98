//! A container, from its grant until its node is rid of it.

use mohair_model::{
    Allocation, ApplicationId, AttemptState, ContainerId, Exit, ExitCause, NodeId, Resources, Timestamp,
    Uptime, Usage, exit_status,
};
use mohair_scheduler::Terms;

use crate::accounts::{cpu_rate, mebibytes, post};
use crate::cluster::{Timer, spell};
use crate::{Attempt, Cluster, Effect, Run};

/// CPU use is a rate over at least this long.
const RATE_SPAN_MIN_MS: i64 = 900;
/// A node repeats its last sample until it has a new one. After this long, the container is just idle.
const SAMPLE_AGE_MAX_MS: i64 = 10_000;

#[derive(Debug)]
pub struct Container {
    pub allocation: Allocation,
    pub(crate) phase: Phase,
    /// Absent until its node reports a measure, which Hadoop's never do.
    meter: Option<Box<Meter>>,
}

#[derive(Debug)]
struct Meter {
    usage: Usage,
    /// Thousandths of a core, between its last two samples.
    cpu_milli: i64,
    /// When the last of those was taken, and its CPU time.
    sampled: (Timestamp, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its master has yet to hear of it.
    Granted,
    /// Its master has the token, and must start it in time.
    Acquired {
        start_by: Uptime,
    },
    Running,
    /// Its end is decided and announced. It stays charged until its node says that it is empty.
    Stopping(ExitCause),
}

impl Container {
    pub(crate) fn new(allocation: Allocation, phase: Phase) -> Self {
        Self { allocation, phase, meter: None }
    }

    /// As its node last reported it.
    pub fn usage(&self) -> Option<Usage> {
        self.meter.as_ref().map(|meter| meter.usage)
    }

    /// Its memory and CPU, as last measured.
    pub fn used(&self) -> Option<Resources> {
        self.meter.as_ref().map(|meter| Resources::new(mebibytes(meter.usage.memory_bytes), meter.cpu_milli))
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, Phase::Granted | Phase::Acquired { .. })
    }

    fn measure(&mut self, usage: Usage, now: Timestamp) {
        let (is_new, sampled) = (self.usage() != Some(usage), (self.allocation.created, 0));
        let meter = self.meter.get_or_insert_with(|| Box::new(Meter { usage, cpu_milli: 0, sampled }));
        meter.usage = usage;
        let elapsed_ms = now.0.saturating_sub(meter.sampled.0.0);
        if elapsed_ms >= if is_new { RATE_SPAN_MIN_MS } else { SAMPLE_AGE_MAX_MS } {
            // No machine has a million cores, and the loads must not saturate on a node's word.
            meter.cpu_milli = cpu_rate(usage.cpu_ms.saturating_sub(meter.sampled.1), elapsed_ms).min(1 << 30);
            meter.sampled = (now, usage.cpu_ms);
        }
    }

    /// Every time of day that it holds.
    pub(crate) fn times_mut(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        std::iter::once(&mut self.allocation.created)
            .chain(self.meter.as_mut().map(|meter| &mut meter.sampled.0))
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_))
    }

    /// `None` for one that was taken back unused.
    fn into_run(self, exit: &Exit, ended: Timestamp) -> Option<Run> {
        use ExitCause::{Exited, NeverStarted, Released, StartExpired, StoppedByManager};
        let usage = exit.usage.or(self.usage());
        let (status, cause) = match self.phase {
            Phase::Stopping(Released | NeverStarted | StartExpired)
                if usage.is_none() && exit.cause != Exited =>
            {
                return None;
            }
            // Hadoop's nodes are not told why they are to stop it.
            Phase::Stopping(cause) if exit.cause == StoppedByManager => (status_after(cause), cause),
            _ => (exit.status, exit.cause),
        };
        let Allocation { id, node, size, is_master, created, .. } = self.allocation;
        let (asked, charged) = (size.asked.clone(), size.charged.clone());
        Some(Run { id, node, is_master, asked, charged, created, ended, status, cause, usage })
    }

    /// Whether the next attempt can take it over.
    pub(crate) fn can_be_inherited(&self) -> bool {
        !self.allocation.is_master && matches!(self.phase, Phase::Acquired { .. } | Phase::Running)
    }
}

impl Cluster {
    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.applications.get(&id.application())?.containers.get(id)
    }

    pub(crate) fn container_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.applications.get_mut(&id.application())?.containers.get_mut(id)
    }

    /// In the order of their ids.
    pub fn containers_of(&self, application: ApplicationId) -> impl Iterator<Item = &Container> {
        self.applications.get(&application).into_iter().flat_map(|app| app.containers.iter())
    }

    pub(crate) fn container_ids_of(&self, application: ApplicationId) -> Vec<ContainerId> {
        self.containers_of(application).map(|container| container.allocation.id).collect()
    }

    /// In order.
    pub fn container_ids_on(&self, node: &NodeId) -> Vec<ContainerId> {
        let mut ids = self.scheduler.charged_to(node);
        ids.retain(|&id| self.container(id).is_some());
        ids
    }

    pub(crate) fn add_container(&mut self, mut allocation: Allocation, terms: Terms) {
        let (id, now) = (allocation.id, self.now);
        let is_master = allocation.is_master;
        // An earlier decision of the same pass may have ended the attempt, by preempting its master.
        if self.live_attempt(id.attempt).is_err() {
            return self.scheduler.release(id);
        }
        allocation.http_port = self.node_mut(&allocation.node).details.http_port;
        allocation.created = now;
        self.count_grant(&allocation);
        self.insert_container(Container::new(allocation, Phase::Granted));

        if is_master {
            let allocation = self.acquire(id).expect("it was just granted");
            let attempt = self.live_attempt(id.attempt).expect("it was live a moment ago");
            (attempt.state, attempt.master) = (AttemptState::Allocated, Some((id, allocation.node.clone())));
            self.effects.extend([Effect::Save(id.application()), Effect::LaunchMaster(allocation)]);
        } else {
            self.tell_master(id, |session| session.granted.push((id, terms)));
        }
    }

    pub(crate) fn insert_container(&mut self, container: Container) {
        let id = container.allocation.id;
        self.note_presence(id.application(), &container.allocation.node);
        let app = self.applications.get_mut(&id.application()).expect("only a live one is given containers");
        let node = self.nodes.get_mut(&container.allocation.node).expect("it is on a registered node");
        post(&container, 1, app, node, self.now);
        app.containers.insert(container);
    }

    /// Hands out a granted container. `None` if it has been taken back since.
    pub(crate) fn acquire(&mut self, id: ContainerId) -> Option<Allocation> {
        let app = self.applications.get_mut(&id.application())?;
        let container = app.containers.get_mut(id).filter(|container| container.phase == Phase::Granted)?;
        let start_by = self.uptime + self.limits.start_expiry.value;
        (container.phase, container.allocation.token_expires) = (Phase::Acquired { start_by }, start_by);
        if app.unstarted_due.is_none() {
            app.unstarted_due = Some(start_by);
            self.timers.insert((start_by, Timer::Unstarted(id.application())));
        }
        Some(container.allocation.clone())
    }

    /// A node reports that it lives. Returns whether it is counted on that node.
    pub(crate) fn mark_running(&mut self, id: ContainerId, node: &NodeId, usage: Option<Usage>) -> bool {
        let Some(container) = self.container_mut(id).filter(|it| it.allocation.node == *node) else {
            return false;
        };
        if let Phase::Acquired { .. } = container.phase {
            container.phase = Phase::Running;
        }
        if let Some(usage) = usage {
            if container.meter.is_none() {
                self.note_good_launch(id);
            }
            let now = self.now;
            self.repost(id, |container| container.measure(usage, now));
        }
        true
    }

    /// Undoes a grant that its master has not heard of, and says whether it was one. A master counts on its
    /// ask standing until it sees a container, and does not repeat it.
    pub(crate) fn retract(&mut self, id: ContainerId) -> bool {
        if self.container(id).is_none_or(|container| container.phase != Phase::Granted) {
            return false;
        }
        if let Some(container) = self.remove_container(id, None)
            && let Ok(Attempt { session, .. }) = self.live_attempt(id.attempt)
            && let Some(index) = session.granted.iter().position(|&(granted, _)| granted == id)
        {
            session.warned.remove(&id);
            let (_, terms) = session.granted.remove(index);
            self.scheduler.ask_again(&container.allocation, terms);
        }
        true
    }

    pub(crate) fn release(&mut self, id: ContainerId) {
        self.stop_container(id, ExitCause::Released, "Container released by application".to_owned());
    }

    /// Takes back the containers that are overdue, and sets the application's timer for the next.
    pub(crate) fn take_back_unstarted(&mut self, application: ApplicationId) {
        let acquired = |container: &Container| match container.phase {
            Phase::Acquired { start_by } => Some((start_by, container.allocation.id)),
            _ => None,
        };
        let (now, app) = (self.uptime, self.application_mut(application));
        let (overdue, waiting): (Vec<_>, Vec<_>) =
            app.containers.iter().filter_map(acquired).partition(|&(start_by, _)| start_by <= now);
        let due = waiting.iter().map(|&(start_by, _)| start_by).min();
        app.unstarted_due = due;
        self.timers.extend(due.map(|due| (due, Timer::Unstarted(application))));

        let limit = &self.limits.start_expiry;
        let diagnostics =
            format!("It was not started within {}, the limit in {}.", spell(limit.value), limit.origin);
        for (_, id) in overdue {
            self.stop_container(id, ExitCause::StartExpired, diagnostics.clone());
        }
    }

    /// Decides a container's end: its master hears of it now, and its node is ordered to see to it.
    pub(crate) fn stop_container(&mut self, id: ContainerId, cause: ExitCause, diagnostics: String) {
        if self.retract(id) {
            return;
        }
        let Some(container) = self.container_mut(id).filter(|container| !container.is_stopping()) else {
            return;
        };
        let exit = Exit { usage: container.usage(), ..Exit::new(status_after(cause), cause, diagnostics) };
        let phase = std::mem::replace(&mut container.phase, Phase::Stopping(cause));
        let (node, is_master) = (container.allocation.node.clone(), container.allocation.is_master);
        self.order(&node, |orders| orders.stops.push((id, exit.clone())));
        // Hadoop's nodes say nothing of a container that they never ran.
        if phase != Phase::Running && !self.nodes[&node].confirms_every_stop() {
            self.remove_container(id, None);
        }
        self.announce_exit(id, is_master, exit);
    }

    /// Its node is rid of it, or is gone.
    pub(crate) fn end_container(&mut self, id: ContainerId, exit: Exit) {
        if self.retract(id) {
            return;
        }
        let Some(container) = self.remove_container(id, Some(&exit)) else { return };
        let (phase, is_master) = (container.phase, container.allocation.is_master);
        self.note_run(container, &exit);
        if !matches!(phase, Phase::Stopping(_)) {
            self.announce_exit(id, is_master, exit);
        } else if let Some(app) = self.applications.get_mut(&id.application())
            && phase == Phase::Stopping(ExitCause::ApplicationEnded)
            && exit.cause != ExitCause::StoppedByManager
        {
            // A master that reads exits from the node can finish before the node has told us of them.
            app.note_exit(id, &exit);
        }
    }

    fn note_run(&mut self, container: Container, exit: &Exit) {
        let (id, now) = (container.allocation.id, self.now);
        let is_adopted = id.epoch() < self.epoch.into();
        let spending = &mut self.application_mut(id.application()).spending;
        // After a restart a node reports an exit again, unless it had been told that the master knew.
        let is_counted = is_adopted && spending.runs.iter().any(|run| run.id == id);
        if let Some(run) = container.into_run(exit, now).filter(|_| !is_counted) {
            spending.note_run(run);
        }
    }

    /// `exit` is `None` for one that never ran.
    fn remove_container(&mut self, id: ContainerId, exit: Option<&Exit>) -> Option<Container> {
        let (app, now) = (self.applications.get_mut(&id.application())?, self.now);
        let container = app.containers.remove(id)?;
        let node = self.nodes.get_mut(&container.allocation.node).expect("a node outlives its containers");
        post(&container, -1, app, node, now);
        self.scheduler.release(id);
        self.checkpoint_later(id.application());
        self.count_exit(&container, exit);
        if container.phase == Phase::Stopping(ExitCause::Preempted) {
            let Allocation { size, created, is_master, .. } = &container.allocation;
            let spending = &mut self.application_mut(id.application()).spending;
            spending.preempted_ms += &size.charged.times(now.0 - created.0);
            spending.preempted += &size.charged;
            spending.preempted_containers += 1;
            spending.preempted_masters += u64::from(*is_master);
        }
        self.retire_if_done(id.application());
        Some(container)
    }

    fn announce_exit(&mut self, id: ContainerId, is_master: bool, exit: Exit) {
        let Some(app) = self.applications.get_mut(&id.application()) else { return };
        if !(is_master && app.state.is_final()) {
            app.note_exit(id, &exit);
        }
        self.set_preemption_warning(id, false);
        if is_master {
            self.master_exited(id, &exit);
        } else {
            self.tell_master(id, |session| session.exits.push((id, exit)));
        }
    }

    pub(crate) fn set_preemption_warning(&mut self, id: ContainerId, is_warned: bool) {
        // A master learns of a withdrawal with its next heartbeat: there is no hurry.
        if is_warned {
            self.tell_master(id, |session| {
                session.warned.insert(id);
                session.has_new_warning = true;
            });
        } else if let Some(attempt) = self.heir_of(id) {
            attempt.session.warned.remove(&id);
        }
    }
}

/// The status of a container that the ResourceManager stops.
pub(crate) fn status_after(cause: ExitCause) -> i32 {
    match cause {
        ExitCause::Preempted => exit_status::PREEMPTED,
        ExitCause::ApplicationEnded => exit_status::KILLED_AFTER_APPLICATION,
        ExitCause::StoppedByOperator | ExitCause::StoppedByManager => exit_status::KILLED_BY_MANAGER,
        _ => exit_status::ABORTED,
    }
}
