//! The scheduler's public face. This file has the pass, the policy and the nodes.

mod applications;
mod queries;

use std::mem::discriminant;

use mohair_model::{NodeId, Resources, Timestamp};

use crate::audit::Audit;
use crate::engine::{charges, pass, refresh, reserve};
use crate::keys::UNLABELLED;
use crate::queues::reload;
use crate::sizing::SizeCache;
use crate::state::SchedulerState;
use crate::{Decision, Hold, LabelError, NodeSpec, Policy, ReloadError, admission, mode};

/// One cluster's queues, nodes and applications. Hadoop's `YarnScheduler`.
///
/// Tell it what has happened, call [`schedule`](Self::schedule), and carry out the decisions. An event only
/// records a change, so nothing is granted until that call. The [crate documentation](crate) has an example.
#[derive(Clone, Debug)]
pub struct Scheduler {
    state: SchedulerState,
    sizes: SizeCache,
    audit: Audit,
}

impl Scheduler {
    /// `epoch` counts the restarts of the ResourceManager, and goes into every container id.
    pub fn new(policy: Policy, epoch: u32, now: Timestamp) -> Self {
        let mut state = SchedulerState::new(mode::configure(policy), epoch, now);
        refresh::limits(&mut state);
        Self { state, sizes: SizeCache::default(), audit: Audit::default() }
    }

    /// Decides everything that can be decided at `now`, and appends it to `decisions`.
    pub fn schedule(&mut self, now: Timestamp, decisions: &mut Vec<Decision>) {
        pass::run(&mut self.state, now, pass::serve_next);
        if decisions.is_empty() {
            std::mem::swap(decisions, &mut self.state.decisions);
        } else {
            decisions.append(&mut self.state.decisions);
        }
    }

    /// When [`schedule`](Self::schedule) has to be called again, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.state.timers.next_deadline().filter(|_| self.state.hold.is_none())
    }

    /// Stops all grants and preemptions, until the hold is lifted with `None`.
    pub fn hold(&mut self, hold: Option<Hold>) {
        self.state.hold = hold;
    }

    /// Puts a new policy in force. Containers keep running, even where they pass the new limits.
    pub fn reconfigure(&mut self, policy: Policy) -> Result<(), ReloadError> {
        let state = &mut self.state;
        let config = mode::configure(policy);
        if discriminant(&config.policy.mode) != discriminant(&state.config.policy.mode) {
            return Err(ReloadError::NeedsRestart("the scheduler"));
        } else if config.policy.types != state.config.policy.types {
            return Err(ReloadError::NeedsRestart("the resource types"));
        } else if config.conventions.calculator != state.config.conventions.calculator {
            return Err(ReloadError::NeedsRestart("the resource calculator"));
        }
        reload::check(&state.queues, &config.policy.root)?;

        // The reservations were made under the old limits. The next pass makes again those that still hold.
        for key in Vec::from_iter(state.reservations.iter().map(|reservation| reservation.key)) {
            reserve::cancel(state, key);
        }
        reload::install(&mut state.queues, &config);
        state.config = config;
        self.sizes = SizeCache::default();
        for app in Vec::from_iter(state.apps.iter().map(|app| app.key)) {
            state.apps.adopt_queue_defaults(&state.queues, app, state.containers.workers_of(app));
        }
        state.nodes.mark_all_stale();
        state.apps.reconsider_queued();
        refresh::limits(state);
        Ok(())
    }

    /// Recounts a part of the running totals, and returns what has drifted. An error means a bug in the scheduler.
    ///
    /// A call reads about `budget` containers and other records, and the next call goes on from there. One
    /// application or node is always checked whole.
    pub fn audit(&mut self, budget: usize) -> Result<(), String> {
        self.audit.advance(&self.state, budget)
    }

    #[cfg(test)]
    pub(crate) fn state(&self) -> &SchedulerState {
        &self.state
    }

    #[cfg(test)]
    pub(crate) fn state_mut(&mut self) -> &mut SchedulerState {
        &mut self.state
    }
}

/// Nodes. A call that names an unknown node does nothing.
impl Scheduler {
    /// Adds a usable node. A node with the same id is removed first, with its containers.
    ///
    /// In a large cluster it may be 50 ms before the node is granted any: see the [crate documentation](crate).
    pub fn add_node(&mut self, spec: NodeSpec) {
        self.remove_node(&spec.id);
        let capacity = self.state.config.known_amounts(&spec.capacity);
        self.state.nodes.add(NodeSpec { capacity, ..spec });
    }

    /// Forgets a node, and releases whatever is still charged to it.
    pub fn remove_node(&mut self, id: &NodeId) {
        let Some(key) = self.state.nodes.find(id) else { return };
        reserve::cancel_all_on(&mut self.state, key);
        for container in self.charged_to(id) {
            self.release(container);
        }
        self.state.containers.forget_node(key);
        self.state.nodes.remove(key);
    }

    /// Changes a node's capacity. Its containers stay, even when they no longer fit.
    pub fn resize_node(&mut self, id: &NodeId, capacity: &Resources) {
        let state = &mut self.state;
        let capacity = state.config.known_amounts(capacity);
        if let Some(key) = state.nodes.find(id).filter(|&key| state.nodes[key].capacity != capacity) {
            reserve::cancel_all_on(state, key);
            state.nodes.set_capacity(key, capacity);
        }
    }

    /// With a reason, such as `unhealthy: disk full`, the node takes no new containers and stops counting
    /// toward the cluster's size. `None` makes it usable again.
    pub fn set_node_unusable(&mut self, id: &NodeId, reason: Option<String>) {
        let Some(key) = self.state.nodes.find(id) else { return };
        if reason.is_some() {
            reserve::cancel_all_on(&mut self.state, key);
        }
        self.state.nodes.set_unusable(key, reason);
    }

    /// With a reason, nothing is granted, reserved or preempted on the node. Unlike an unusable node it still
    /// counts toward the cluster's size, so no queue's limit moves.
    pub fn set_node_suspect(&mut self, id: &NodeId, reason: Option<String>) {
        let Some(key) = self.state.nodes.find(id) else { return };
        if reason.is_some() {
            reserve::cancel_all_on(&mut self.state, key);
        }
        self.state.nodes.set_suspicion(key, reason);
    }
}

/// Labels.
impl Scheduler {
    /// Adds a label. One that is not `exclusive` lends its idle nodes to asks without a label.
    /// Adding a label twice does nothing.
    pub fn add_label(&mut self, label: &str, exclusive: bool) -> Result<(), LabelError> {
        let state = &mut self.state;
        if !state.config.policy.labels_enabled {
            return Err(LabelError::Disabled);
        }
        if let Some(partition) = state.nodes.add_label(label, exclusive)? {
            state.queues.add_partition(partition, label);
            state.apps.add_partition(partition);
        }
        Ok(())
    }

    /// Removes a label from the cluster and its nodes, unless a queue lists it or an application asks for it.
    pub fn remove_label(&mut self, label: &str) -> Result<(), LabelError> {
        let state = &mut self.state;
        let partition = admission::require_partition(state, label)?;
        if partition == UNLABELLED {
            return Err(LabelError::InvalidName(label.to_owned()));
        }
        let queue = state
            .queues
            .iter()
            .find(|queue| queue.settings.labels.as_ref().is_some_and(|labels| labels.value.contains(label)));
        let app = state.apps.iter().find(|app| app.asked_partitions().any(|asked| asked == partition));
        if let Some(by) =
            queue.map(|queue| format!("queue {}", queue.path)).or(app.map(|app| app.id.to_string()))
        {
            return Err(LabelError::InUse { label: label.to_owned(), by });
        }
        let labelled = state.nodes.iter().filter(|node| node.partition == partition);
        for node in Vec::from_iter(labelled.map(|node| node.key)) {
            charges::move_node(state, node, UNLABELLED);
        }
        state.nodes.remove_partition(partition);
        state.queues.request_sizing();
        Ok(())
    }

    /// Moves a node to another partition, along with the charges for its containers.
    pub fn set_node_label(&mut self, id: &NodeId, label: &str) -> Result<(), LabelError> {
        let partition = admission::require_partition(&self.state, label)?;
        if let Some(key) = self.state.nodes.find(id) {
            charges::move_node(&mut self.state, key, partition);
        }
        Ok(())
    }
}
