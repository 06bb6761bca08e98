//! The events of applications, attempts, asks and containers.

use std::sync::Arc;

use mohair_model::{Allocation, ApplicationId, AttemptId, ContainerId, Resources};

use super::Scheduler;
use crate::apps::{AskKey, AskSize, Phase};
use crate::containers::{Container, ContainerState, Orphan};
use crate::engine::preemption::warnings;
use crate::engine::{asks, charges, gang, refresh, reserve};
use crate::keys::AppKey;
use crate::nodes::{Node, Room};
use crate::policy::JobOptions;
use crate::queues::access;
use crate::queues::routing::{self, Create};
use crate::state::SchedulerState;
use crate::{
    Admission, AskError, AskRow, AttemptSpec, Rejection, Submission, Terms, admission, prefetch, sizing,
};

/// Applications.
impl Scheduler {
    /// Puts an application in a queue. It asks for nothing until [`start_attempt`](Self::start_attempt).
    pub fn admit(&mut self, submission: &Submission) -> Result<Admission, Rejection> {
        let state = &mut self.state;
        if state.apps.find(submission.id).is_some() {
            return Err(Rejection::Duplicate(submission.id));
        }
        let policy = &state.config.policy;
        let tagged = JobOptions::from_tags(&submission.tags, &policy.types, policy.ycus_per_core)?;
        let leaf = routing::route(&mut state.queues, submission)?;
        // No limit applies to a recovered application, so the queues made for many of them are sized only once.
        if !submission.recovered {
            refresh::limits(state);
        }
        let vetted = admission::vet(state, submission, tagged, leaf)
            .inspect_err(|_| state.queues.remove_if_idle(leaf))?;
        let queue = &state.queues[leaf];
        let lifetime = if submission.recovered {
            submission.lifetime
        } else {
            admission::lifetime(&queue.settings, submission.lifetime)
        };
        let admission = Admission { queue: queue.path.clone(), priority: vetted.priority, lifetime };
        state.apps.add(&mut state.queues, submission, vetted);
        Ok(admission)
    }

    /// Moves an application, with its containers and asks, and returns the path of its new queue.
    ///
    /// It does not check that whoever moves it may use that queue: see [`queue_rights`](Self::queue_rights).
    pub fn move_application(&mut self, id: ApplicationId, queue: &str) -> Result<Arc<str>, Rejection> {
        let state = &mut self.state;
        let key = state.apps.find_live(id).ok_or(Rejection::UnknownApplication(id))?;
        let leaf = routing::find_leaf(&mut state.queues, queue.trim(), Create::Nothing)?;
        if leaf != state.apps[key].leaf {
            admission::check_move(state, &state.apps[key], leaf)?;
            reserve::cancel_all_of(state, key);
            state.apps.move_to(&mut state.queues, key, leaf);
            state.apps.adopt_queue_defaults(&state.queues, key, state.containers.workers_of(key));
        }
        Ok(state.queues[leaf].path.clone())
    }

    /// Returns the priority in force, which the cluster's maximum may have lowered.
    pub fn set_priority(&mut self, id: ApplicationId, priority: i32) -> Result<i32, Rejection> {
        let SchedulerState { apps, queues, .. } = &mut self.state;
        let app = &apps[apps.find_live(id).ok_or(Rejection::UnknownApplication(id))?];
        let priority = access::priority(queues, app.leaf, &app.user_name, &app.groups, Some(priority))?;
        apps.set_priority(queues, app.key, priority);
        Ok(priority)
    }

    /// Takes an application out of its queue. Its containers stay charged until they are released.
    pub fn remove_application(&mut self, id: ApplicationId) {
        if let Some(key) = self.state.apps.find_live(id) {
            stop_attempt(&mut self.state, key, Phase::Removed);
            forget_if_done(&mut self.state, key);
        }
    }
}

/// Attempts and their asks.
impl Scheduler {
    /// Starts an attempt, and ends the one before. Its master's container is the first that it is granted.
    pub fn start_attempt(&mut self, spec: &AttemptSpec) {
        let state = &mut self.state;
        let Some(key) = state.apps.find_live(spec.id.application) else { return };
        stop_attempt(state, key, Phase::Idle);
        let containers = state.containers.unordered_of(key);
        let workers =
            containers.filter(|container| !container.is_master && !container.is_preempting()).count();
        state.apps.begin_attempt(key, spec, workers as u32);
        if spec.resumed {
            state.apps.set_phase(&mut state.queues, key, Phase::Active);
        } else {
            ask_for_master(state, key, spec);
            state.apps.set_phase(&mut state.queues, key, Phase::Queued);
        }
    }

    /// Drops an attempt's asks. Its containers stay charged until they are released.
    pub fn end_attempt(&mut self, attempt: AttemptId) {
        if let Some(key) = self.state.apps.find_attempt(attempt) {
            stop_attempt(&mut self.state, key, Phase::Idle);
        }
    }

    /// Replaces rows of an attempt's table of asks: all of them, or on an error none.
    pub fn ask(&mut self, attempt: AttemptId, rows: &[AskRow]) -> Result<(), AskError> {
        let app = self.state.apps.find_attempt(attempt).ok_or(AskError::NoAttempt(attempt.application))?;
        asks::update(&mut self.state, &mut self.sizes, app, rows)
    }

    /// Asks once more for a worker whose master never heard of it. Its container must be released as well.
    pub fn ask_again(&mut self, allocation: &Allocation, terms: Terms) {
        let state = &mut self.state;
        let Some(app) = state.apps.find_attempt(allocation.id.attempt) else { return };
        let Some(partition) = state.nodes.find_partition(terms.label.as_deref().unwrap_or_default()) else {
            return;
        };
        let key = AskKey::Worker { priority: allocation.priority, request_id: allocation.request_id };
        if !state.apps[app].asks.contains_key(&key) {
            let size = AskSize::new(allocation.size.clone(), &Resources::ZERO, &state.config.calculator);
            asks::replace(state, app, key, Arc::new(size), partition);
        }
        state.apps.edit_ask(&mut state.queues, app, key, |ask| ask.add_one(terms.only_at));
        state.apps.unpark(&mut state.queues, app);
    }

    /// Changes the hosts, `host:port`s and racks that an attempt keeps off.
    pub fn blacklist(&mut self, attempt: AttemptId, added: &[String], removed: &[String]) {
        let state = &mut self.state;
        if added.is_empty() && removed.is_empty() {
            return;
        }
        let Some(app) = state.apps.find_attempt(attempt) else { return };
        state.apps.edit_blacklist(app, added, removed);
        reserve::cancel_needless(state, app);
        state.apps.reconsider(&mut state.queues, app);
    }

    /// From now on the attempt's containers are granted one by one. Its master calls for this when the gang has
    /// run before, since the containers that it still needs may be too few to form another.
    pub fn waive_gang(&mut self, attempt: AttemptId) {
        if let Some(app) = self.state.apps.find_attempt(attempt) {
            gang::end(&mut self.state, app);
        }
    }
}

/// Containers.
impl Scheduler {
    /// Frees a container's room. Call it once its node has reported it empty. A second call does nothing.
    pub fn release(&mut self, id: ContainerId) {
        let state = &mut self.state;
        if let Some(container) =
            state.apps.find(id.application()).and_then(|app| charges::remove(state, app, id))
        {
            state.nodes.note_container_ended(container.node);
            state.nodes.note_room_freed(container.node);
            if container.is_preempting() {
                warnings::review_claims(state);
            }
            state.apps.unpark(&mut state.queues, container.app);
            forget_if_done(state, container.app);
        } else if let Some(Orphan { node, size }) = state.containers.remove_orphan(id) {
            state.nodes.release(node, &size, false);
            state.nodes.note_room_freed(node);
        }
    }

    /// Changes nothing, but makes it quicker to release these containers next: the processor fetches them together.
    pub fn look_ahead_to_releases(&self, ids: impl Iterator<Item = ContainerId>) {
        prefetch::batch_of_releases(&self.state, ids);
    }

    /// Charges a container that was granted before a restart, whether or not it fits.
    /// Call it after the application has been admitted and its attempt resumed.
    pub fn restore(&mut self, allocation: &Allocation) {
        let state = &mut self.state;
        let &Allocation { id, is_master, .. } = allocation;
        let Some(node) = state.nodes.find(&allocation.node) else { return };
        if state.find_container(id).is_some() || state.containers.orphans().contains_key(&id) {
            return;
        }
        let size = state.config.known_amounts(&allocation.size.charged);
        let Some(app) = state.apps.find(id.application()) else {
            state.nodes.take(node, &size, false);
            state.containers.insert_orphan(id, Orphan { node, size });
            return;
        };
        charges::add(state, &Container { id, app, node, size, is_master, state: ContainerState::Unmarked });
        state.apps.skip_container_id(app, state.epoch, id);
        if !is_master {
            // A worker shows that the gang has already started.
            gang::end(state, app);
        }
    }

    /// Asks for a new size, in place of any earlier request. [`Decision::Resized`](crate::Decision::Resized)
    /// follows at once for a smaller size, and for a larger one when the node and the queue have room.
    pub fn resize(&mut self, id: ContainerId, asked: &Resources) -> Result<(), AskError> {
        let state = &mut self.state;
        let container = state.find_container(id).filter(|container| state.apps[container.app].has_attempt());
        let container = container.ok_or(AskError::UnknownContainer(id))?;
        let app = &state.apps[container.app];
        let node = &state.nodes[container.node];
        let options = (!container.is_master).then_some(&*app.options);
        let size = Arc::new(sizing::container_size(state, app.leaf, options, asked)?);
        if size.charged.fits_in(&container.size) {
            charges::set_size(state, container.app, id, size);
            state.nodes.note_room_freed(container.node);
            state.apps.unpark(&mut state.queues, container.app);
        } else if container.size.fits_in(&size.charged) {
            let need = state.config.calculator.counted(&size.charged);
            sizing::check_holds(&state.config.policy.types, &need, &node.capacity)?;
            let partition = node.partition;
            asks::open_for_one(
                state,
                container.app,
                AskKey::of_increase(id),
                size,
                &container.size,
                partition,
            );
        } else {
            return Err(AskError::MixedResize(id));
        }
        Ok(())
    }
}

/// Opens the ask for a managed master's container. It keeps off the nodes to avoid, if any other could hold it.
fn ask_for_master(state: &mut SchedulerState, key: AppKey, spec: &AttemptSpec) {
    let app = &state.apps[key];
    let Some(size) = app.master_size.clone() else { return };
    let partition = app.master_partition;
    let need = state.config.calculator.counted(&size.charged);
    let is_alternative = |node: &Node| {
        node.takes_containers()
            && !spec.avoid.contains(&node.id)
            && node.partition == partition
            && node.fits(&need, Room::Total)
    };
    if !spec.avoid.is_empty() && state.nodes.iter().any(is_alternative) {
        state.apps.edit_blacklist(key, &Vec::from_iter(spec.avoid.iter().map(ToString::to_string)), &[]);
    }
    asks::open_for_one(state, key, AskKey::Master, size, &Resources::ZERO, partition);
}

fn stop_attempt(state: &mut SchedulerState, key: AppKey, phase: Phase) {
    reserve::cancel_all_of(state, key);
    while let Some((&ask, _)) = state.apps[key].asks.first_key_value() {
        asks::close(state, key, ask);
    }
    state.apps.end_attempt(&mut state.queues, key, phase);
    state.starvation.forget(key);
}

/// Forgets a removed application once its last container has been released.
fn forget_if_done(state: &mut SchedulerState, key: AppKey) {
    if state.apps[key].is_removed() && state.containers.count_of(key) == 0 {
        state.containers.forget_app(key);
        state.apps.remove(&mut state.queues, key);
    }
}
