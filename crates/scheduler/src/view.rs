//! Reading the state as it is, or as it would be after some changes.

use std::collections::BTreeMap;

use mohair_model::Resources;

use crate::apps::{App, NodeUsage};
use crate::config::Config;
use crate::index::{NodeIndex, NodeRank};
use crate::keys::{AppKey, NodeKey, PartitionIndex, QueueKey, UserKey};
use crate::nodes::Node;
use crate::queues::{QueueLoad, User, UserLimit};
use crate::state::SchedulerState;
use crate::usage::UsageKind;

/// What placement, limits and explanations read, so that the same code judges the real cluster and a `WhatIf`.
///
/// Read what a container changes through the methods here, and everything else from `state`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View<'a> {
    pub state: &'a SchedulerState,
    overlay: Option<&'a Overlay>,
}

/// Changed copies of some of the state's records, which a [`View`] shows in place of the originals.
#[derive(Debug, Default)]
pub(crate) struct Overlay {
    nodes: BTreeMap<NodeKey, Node>,
    /// The index is copied when the first node changes.
    index: Option<NodeIndex<NodeKey>>,
    loads: BTreeMap<(QueueKey, PartitionIndex), QueueLoad>,
    users: BTreeMap<UserKey, User>,
    node_usage: BTreeMap<AppKey, NodeUsage>,
}

impl<'a> View<'a> {
    pub fn of(state: &'a SchedulerState) -> Self {
        Self { state, overlay: None }
    }

    pub fn with_overlay(state: &'a SchedulerState, overlay: &'a Overlay) -> Self {
        Self { state, overlay: Some(overlay) }
    }

    pub fn node(self, key: NodeKey) -> &'a Node {
        self.overlay.and_then(|overlay| overlay.nodes.get(&key)).unwrap_or_else(|| &self.state.nodes[key])
    }

    pub fn nodes_in(self, partition: PartitionIndex) -> impl Iterator<Item = &'a Node> + Clone {
        let nodes = self.state.nodes.iter().filter(move |node| node.partition == partition);
        nodes.map(move |node| self.node(node.key))
    }

    pub fn node_index(self) -> &'a NodeIndex<NodeKey> {
        self.overlay.and_then(|overlay| overlay.index.as_ref()).unwrap_or(self.state.nodes.index())
    }

    pub fn load(self, queue: QueueKey, partition: PartitionIndex) -> &'a QueueLoad {
        let changed = self.overlay.and_then(|overlay| overlay.loads.get(&(queue, partition)));
        changed.unwrap_or_else(|| &self.state.queues[(queue, partition)].load)
    }

    pub fn user(self, key: UserKey) -> &'a User {
        self.overlay.and_then(|overlay| overlay.users.get(&key)).unwrap_or_else(|| &self.state.queues[key])
    }

    pub fn user_limit(self, leaf: QueueKey, partition: PartitionIndex) -> Option<UserLimit<'a>> {
        Some(UserLimit { load: self.load(leaf, partition), ..self.state.queues.user_limit(leaf, partition)? })
    }

    pub fn node_usage(self, app: &'a App) -> &'a NodeUsage {
        self.overlay.and_then(|overlay| overlay.node_usage.get(&app.key)).unwrap_or(&app.node_usage)
    }
}

impl Overlay {
    /// Changes the copy of a node, and its entry in the copy of the index.
    pub fn change_node(
        &mut self,
        state: &SchedulerState,
        key: NodeKey,
        rank: impl Fn(&Config, &Node) -> NodeRank,
        change: impl FnOnce(&mut Node),
    ) {
        let node = self.nodes.entry(key).or_insert_with(|| state.nodes[key].clone());
        change(node);
        if node.takes_containers() {
            let index = self.index.get_or_insert_with(|| state.nodes.index().clone());
            let offer = node.offer(state.apps.classes(), &state.config.calculator);
            node.publish(index, rank(&state.config, node), offer);
        }
    }

    /// Adds `amount`, which may be negative, to what an application's user and queues use.
    pub fn charge(
        &mut self,
        state: &SchedulerState,
        app: &App,
        partition: PartitionIndex,
        amount: &Resources,
    ) {
        for queue in state.queues.lineage(app.leaf) {
            let load = self.loads.entry((queue.key, partition));
            let load = load.or_insert_with(|| queue.partitions[partition].load.clone());
            load.usage.add(UsageKind::Charged, amount);
            load.blocked_headroom = None;
        }
        let user = self.users.entry(app.user).or_insert_with(|| state.queues[app.user].clone());
        let load = self.loads.get_mut(&(app.leaf, partition)).expect("the leaf was copied above");
        let total = state.queues.total(partition);
        user.charge(load, partition, UsageKind::Charged, amount, &state.config.calculator, total);
    }

    /// Counts an application's user among the active users of their leaf, as an ask would.
    pub fn activate_user(&mut self, state: &SchedulerState, app: &App) {
        let user = self.users.entry(app.user).or_insert_with(|| state.queues[app.user].clone());
        if std::mem::replace(&mut user.is_active, true) {
            return;
        }
        for (partition, own) in state.queues[app.leaf].partitions.iter().enumerate() {
            let load = self.loads.entry((app.leaf, partition)).or_insert_with(|| own.load.clone());
            load.count_active_user(user, partition, 1);
        }
    }

    /// Counts a worker in or out of what its application holds on a node.
    pub fn count_worker(&mut self, app: &App, node: NodeKey, size: &Resources, sign: i32) {
        if app.options.limits_nodes() {
            self.node_usage.entry(app.key).or_insert_with(|| app.node_usage.clone()).count(node, size, sign);
        }
    }
}
