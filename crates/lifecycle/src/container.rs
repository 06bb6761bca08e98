//! A container, from its grant until its node is rid of it.

use std::sync::Arc;

use mohair_model::{
    ApplicationId, AttemptState, ContainerId, Exit, ExitCause, NodeId, Resources, Timestamp, Usage,
    exit_status,
};
use mohair_scheduler::Grant;

use crate::accounts::{cpu_rate, mebibytes};
use crate::cluster::{Timer, spell};
use crate::{Attempt, Cluster, Effect, Run};

/// CPU use is a rate over at least this long.
const RATE_SPAN_MIN_MS: i64 = 900;
/// A node repeats its last sample until it has a new one. After this long, the container is just idle.
const SAMPLE_AGE_MAX_MS: i64 = 10_000;

/// All that a master and a node are told of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub id: ContainerId,
    pub node: NodeId,
    pub http_port: u16,
    pub user: Arc<str>,
    pub asked: Resources,
    /// What it is charged.
    pub size: Resources,
    /// The vcores that its share of CPU time follows.
    pub cpu_weight_milli: i64,
    /// A hard cap on CPU time.
    pub ycus: Option<u32>,
    pub priority: i32,
    pub request_id: i64,
    pub is_master: bool,
    /// Rises with every change of size.
    pub version: i32,
    pub created: Timestamp,
    /// When its token runs out.
    pub expires: Timestamp,
}

#[derive(Debug)]
pub struct Container {
    pub lease: Lease,
    /// As its node last reported it.
    pub usage: Option<Usage>,
    pub(crate) phase: Phase,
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
        start_by: Timestamp,
    },
    Running,
    /// Its end is decided and announced. It stays charged until its node says that it is empty.
    Stopping(ExitCause),
}

impl Container {
    pub(crate) fn new(lease: Lease, phase: Phase) -> Self {
        Self { sampled: (lease.created, 0), lease, usage: None, phase, cpu_milli: 0 }
    }

    /// Its memory and CPU, as last measured.
    pub fn used(&self) -> Option<Resources> {
        self.usage.map(|usage| Resources::new(mebibytes(usage.memory_bytes), self.cpu_milli))
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, Phase::Granted | Phase::Acquired { .. })
    }

    fn measure(&mut self, usage: Usage, now: Timestamp) {
        let is_new = self.usage.replace(usage) != Some(usage);
        let elapsed_ms = now.0.saturating_sub(self.sampled.0.0);
        if elapsed_ms >= if is_new { RATE_SPAN_MIN_MS } else { SAMPLE_AGE_MAX_MS } {
            // No machine has a million cores, and the loads must not saturate on a node's word.
            self.cpu_milli = cpu_rate(usage.cpu_ms.saturating_sub(self.sampled.1), elapsed_ms).min(1 << 30);
            self.sampled = (now, usage.cpu_ms);
        }
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_))
    }

    /// `None` for one that was taken back unused.
    fn run(&self, exit: &Exit, ended: Timestamp) -> Option<Run> {
        use ExitCause::{Exited, NeverStarted, Released, StoppedByManager};
        let usage = exit.usage.or(self.usage);
        let (status, cause) = match self.phase {
            Phase::Stopping(Released | NeverStarted) if usage.is_none() && exit.cause != Exited => {
                return None;
            }
            // Hadoop's nodes are not told why they are to stop it.
            Phase::Stopping(cause) if exit.cause == StoppedByManager => (status_after(cause), cause),
            _ => (exit.status, exit.cause),
        };
        let Lease { id, is_master, created, .. } = self.lease;
        let (node, asked, charged) =
            (self.lease.node.clone(), self.lease.asked.clone(), self.lease.size.clone());
        Some(Run { id, node, is_master, asked, charged, created, ended, status, cause, usage })
    }

    /// Whether the next attempt can take it over.
    pub(crate) fn can_be_inherited(&self) -> bool {
        !self.lease.is_master && matches!(self.phase, Phase::Acquired { .. } | Phase::Running)
    }
}

impl Cluster {
    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.containers.get(&id)
    }

    pub fn containers_of(&self, application: ApplicationId) -> impl Iterator<Item = &Container> {
        let bound = |attempt, number| ContainerId { attempt: application.attempt(attempt), number };
        self.containers.range(bound(0, 0)..=bound(i32::MAX, i64::MAX)).map(|(_, container)| container)
    }

    pub(crate) fn container_ids_of(&self, application: ApplicationId) -> Vec<ContainerId> {
        self.containers_of(application).map(|container| container.lease.id).collect()
    }

    pub(crate) fn add_container(&mut self, grant: Grant) {
        let (id, now) = (grant.container, self.now);
        // An earlier decision of the same pass may have ended the attempt, by preempting its master.
        if self.live_attempt(id.attempt).is_err() {
            return self.scheduler.release(id);
        }
        let http_port = self.node_mut(&grant.node).details.http_port;
        let app = self.application_mut(id.application());
        let lease = Lease {
            id,
            node: grant.node.clone(),
            http_port,
            user: app.owner.clone(),
            asked: grant.size.asked.clone(),
            size: grant.size.charged.clone(),
            cpu_weight_milli: grant.size.enforced.vcores_milli(),
            ycus: grant.size.ycus,
            priority: grant.priority,
            request_id: grant.request_id,
            is_master: grant.is_master,
            version: 0,
            created: now,
            expires: now,
        };
        self.count_grant(&lease);
        self.insert_container(Container::new(lease, Phase::Granted));

        if grant.is_master {
            let attempt = self.live_attempt(id.attempt).expect("it was live a moment ago");
            (attempt.state, attempt.master) = (AttemptState::Allocated, Some((id, grant.node)));
            let lease = self.acquire(id).expect("it was just granted");
            self.effects.extend([Effect::Save(id.application()), Effect::LaunchMaster(lease)]);
        } else {
            self.tell_master(id, |session| session.granted.push(grant));
        }
    }

    pub(crate) fn insert_container(&mut self, container: Container) {
        let (id, node) = (container.lease.id, &container.lease.node);
        self.node_mut(node).containers.insert(id);
        self.note_presence(id.application(), node);
        self.containers.insert(id, container);
        self.post(id, 1);
    }

    /// Hands out a granted container. `None` if it has been taken back since.
    pub(crate) fn acquire(&mut self, id: ContainerId) -> Option<Lease> {
        let container = self.containers.get_mut(&id).filter(|container| container.phase == Phase::Granted)?;
        let start_by = self.now + self.limits.start_expiry.value;
        (container.phase, container.lease.expires) = (Phase::Acquired { start_by }, start_by);
        self.timers.insert((start_by, Timer::Unstarted(id)));
        Some(container.lease.clone())
    }

    /// Its node reports that it lives.
    pub(crate) fn mark_running(&mut self, id: ContainerId, usage: Option<Usage>) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        if let Phase::Acquired { start_by } = container.phase {
            container.phase = Phase::Running;
            self.timers.remove(&(start_by, Timer::Unstarted(id)));
        }
        if let Some(usage) = usage {
            if container.usage.is_none() {
                self.note_good_launch(id);
            }
            let now = self.now;
            self.repost(id, |container| container.measure(usage, now));
        }
    }

    /// Undoes a grant that its master has not heard of, and says whether it was one. A master counts on its
    /// ask standing until it sees a container, and does not repeat it.
    pub(crate) fn retract(&mut self, id: ContainerId) -> bool {
        if self.containers.get(&id).is_none_or(|container| container.phase != Phase::Granted) {
            return false;
        }
        self.remove_container(id, None);
        if let Ok(Attempt { session, .. }) = self.live_attempt(id.attempt)
            && let Some(index) = session.granted.iter().position(|grant| grant.container == id)
        {
            session.warned.remove(&id);
            let grant = session.granted.remove(index);
            self.scheduler.ask_again(grant);
        }
        true
    }

    pub(crate) fn release(&mut self, id: ContainerId) {
        self.stop_container(id, ExitCause::Released, "Container released by application".to_owned());
    }

    pub(crate) fn take_back_unstarted(&mut self, id: ContainerId) {
        let limit = &self.limits.start_expiry;
        let diagnostics =
            format!("It was not started within {}, the limit in {}.", spell(limit.value), limit.origin);
        self.stop_container(id, ExitCause::NeverStarted, diagnostics);
    }

    /// Decides a container's end: its master hears of it now, and its node is ordered to see to it.
    pub(crate) fn stop_container(&mut self, id: ContainerId, cause: ExitCause, diagnostics: String) {
        if self.retract(id) {
            return;
        }
        let Some(container) = self.containers.get_mut(&id).filter(|container| !container.is_stopping())
        else {
            return;
        };
        let exit = Exit { usage: container.usage, ..Exit::new(status_after(cause), cause, diagnostics) };
        let phase = std::mem::replace(&mut container.phase, Phase::Stopping(cause));
        let (node, is_master) = (container.lease.node.clone(), container.lease.is_master);
        if let Phase::Acquired { start_by } = phase {
            self.timers.remove(&(start_by, Timer::Unstarted(id)));
        }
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
        if !container.is_stopping() {
            self.announce_exit(id, container.lease.is_master, exit);
        } else if let Some(app) = self.applications.get_mut(&id.application())
            && container.phase == Phase::Stopping(ExitCause::ApplicationEnded)
            && exit.cause != ExitCause::StoppedByManager
        {
            // A master that reads exits from the node can finish before the node has told us of them.
            app.note_exit(id, &exit);
        }
    }

    /// `exit` is `None` for one that never ran.
    fn remove_container(&mut self, id: ContainerId, exit: Option<&Exit>) -> Option<Container> {
        self.containers.get(&id)?;
        self.post(id, -1);
        let (container, now) = (self.containers.remove(&id)?, self.now);
        let Lease { node, size, created, .. } = &container.lease;
        self.scheduler.release(id);
        self.node_mut(node).containers.remove(&id);
        self.checkpoint_later(id.application());
        self.count_exit(&container, exit);
        let is_adopted = id.epoch() < self.epoch.into();
        let spending = &mut self.application_mut(id.application()).spending;
        // After a restart a node reports an exit again, unless it had been told that the master knew.
        let is_counted = is_adopted && spending.runs.iter().any(|run| run.id == id);
        if let Some(run) = exit.filter(|_| !is_counted).and_then(|exit| container.run(exit, now)) {
            spending.note_run(run);
        }
        match container.phase {
            Phase::Acquired { start_by } => drop(self.timers.remove(&(start_by, Timer::Unstarted(id)))),
            Phase::Stopping(ExitCause::Preempted) => {
                spending.preempted_ms += &size.times(now.0 - created.0);
                spending.preempted += size;
                spending.preempted_containers += 1;
                spending.preempted_masters += u64::from(container.lease.is_master);
            }
            _ => {}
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
