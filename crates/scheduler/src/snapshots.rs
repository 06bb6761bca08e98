//! Copies of what the scheduler knows about queues, nodes, labels and applications, for reports and pages.

use std::sync::Arc;

use mohair_model::Resources;

use crate::apps::{App, Phase};
use crate::keys::{PartitionIndex, QueueKey, UserKey};
use crate::nodes::{Node, Partition};
use crate::policy::QueuePolicy;
use crate::queues::{Entitlement, Queue};
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::{admission, limits, mode, sizing};

/// One queue, with its settings and its share of each partition.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub path: Arc<str>,
    /// The number of ancestors, which is zero at the root.
    pub depth: usize,
    pub is_leaf: bool,
    pub made_on_demand: bool,
    pub children: Vec<Arc<str>>,
    /// The queue's settings, with everything inherited filled in, and without its children.
    pub settings: QueuePolicy,
    /// The partition without a label comes first, and then each label that the queue may use.
    pub shares: Vec<ShareView>,
    /// Applications in the subtree that may be granted containers, and those that may not yet.
    pub active_applications: u32,
    pub pending_applications: u32,
    pub applications_max: Option<u32>,
    pub applications_max_per_user: Option<u32>,
    pub container_max: Resources,
}

/// One queue in one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct ShareView {
    pub label: Arc<str>,
    /// Capacity's guarantee, or Fair's minimum.
    pub guarantee: Resources,
    pub maximum: Resources,
    /// Fair's instantaneous and steady shares. Under Capacity both are the guarantee.
    pub fair_share: Resources,
    pub steady_share: Resources,
    /// Hadoop's capacities, from 0 to 1: of the parent's, and of the partition.
    pub capacity: f32,
    pub absolute_capacity: f32,
    pub maximum_capacity: f32,
    pub absolute_maximum_capacity: f32,
    /// Use over the guarantee or the fair share, and over the partition.
    pub used_capacity: f32,
    pub absolute_used_capacity: f32,
    pub used: Resources,
    pub reserved: Resources,
    pub pending: Resources,
    pub masters_used: Resources,
    /// The limit on masters, for a leaf that has one.
    pub masters_max: Option<Resources>,
    /// The highest that one user's limit can go. A user may pass it by one container.
    pub user_max: Option<Resources>,
    pub users: Vec<UserView>,
}

/// One user in one leaf and one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserView {
    pub name: Arc<str>,
    pub used: Resources,
    pub masters_used: Resources,
    pub limit: Option<Resources>,
    pub active_applications: u32,
    pub pending_applications: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeView {
    pub label: Arc<str>,
    pub capacity: Resources,
    pub used: Resources,
    pub reserved: Resources,
    pub containers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelView {
    pub label: Arc<str>,
    pub exclusive: bool,
    /// The number and the two amounts count only usable nodes.
    pub nodes: u32,
    pub total: Resources,
    pub used: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppView {
    pub queue: Arc<str>,
    pub priority: i32,
    /// Whether the application may be granted containers.
    pub is_active: bool,
    pub used: Resources,
    pub reserved: Resources,
    pub pending: Resources,
    pub containers: usize,
    pub reserved_containers: usize,
    pub pending_containers: u64,
}

pub(crate) fn node(state: &SchedulerState, node: &Node) -> NodeView {
    NodeView {
        label: state.nodes.partition(node.partition).label.clone(),
        capacity: node.capacity.clone(),
        used: node.used.clone(),
        reserved: node.reserved.clone(),
        containers: state.containers.count_on(node.key),
    }
}

pub(crate) fn label(partition: &Partition) -> LabelView {
    let (nodes, total) = partition.add_up_nodes();
    LabelView {
        label: partition.label.clone(),
        exclusive: partition.exclusive,
        nodes,
        total,
        used: partition.used.clone(),
    }
}

pub(crate) fn application(state: &SchedulerState, app: &App) -> AppView {
    let sum = |kind| app.partitions.iter().fold(Resources::ZERO, |sum, own| &sum + &own.usage[kind]);
    AppView {
        queue: state.queues[app.leaf].path.clone(),
        priority: app.priority,
        is_active: app.phase == Phase::Active,
        used: sum(UsageKind::Charged),
        reserved: sum(UsageKind::Reserved),
        pending: app.asks.values().fold(Resources::ZERO, |sum, ask| &sum + &ask.pending_beyond(0)),
        containers: state.containers.count_of(app.key),
        reserved_containers: state.reservations.of(app.key).len(),
        pending_containers: app.asks.values().map(|ask| u64::from(ask.count)).sum(),
    }
}

pub(crate) fn queue(state: &SchedulerState, key: QueueKey) -> QueueView {
    let queue = &state.queues[key];
    let partitions = (0..queue.partitions.len()).filter(|&partition| {
        queue.partitions[partition].accessible && !state.nodes.partition(partition).removed
    });
    let leaf = Some(key).filter(|_| queue.is_leaf());
    QueueView {
        path: queue.path.clone(),
        depth: state.queues.lineage(key).count() - 1,
        is_leaf: queue.is_leaf(),
        made_on_demand: queue.made_on_demand,
        children: queue.children.iter().map(|&child| state.queues[child].path.clone()).collect(),
        settings: QueuePolicy::clone(&queue.settings),
        shares: partitions.map(|partition| share(state, queue, partition)).collect(),
        active_applications: queue.app_counts.active,
        pending_applications: queue.app_counts.admitted - queue.app_counts.active,
        applications_max: leaf.and_then(|leaf| admission::applications_max(state, leaf)).map(|max| max.value),
        applications_max_per_user: leaf
            .and_then(|leaf| admission::applications_max_per_user(state, leaf))
            .map(|max| max.value),
        container_max: sizing::container_max(state, Some(key)),
    }
}

fn share(state: &SchedulerState, queue: &Queue, partition: PartitionIndex) -> ShareView {
    let SchedulerState { config, queues, .. } = state;
    let mode = mode::of(&config.policy);
    let usage = &queue.partitions[partition].load.usage;
    let own = &queue.partitions[partition].entitlement;
    let above = &queues[(queue.parent.unwrap_or(queue.key), partition)].entitlement;
    let of_partition = |amounts: &Resources| config.calculator.ratio(amounts, queues.total(partition));
    let maximum = |entitlement: &Entitlement| {
        entitlement.maximum_fraction.unwrap_or(of_partition(&entitlement.maximum))
    };
    let over = |part: f32, whole: f32| if whole > 0.0 { part / whole } else { 0.0 };
    let master_fraction = limits::master_fraction(queues, queue.key, partition).filter(|_| queue.is_leaf());
    let user_limit = queues.user_limit(queue.key, partition).filter(|_| queue.is_leaf());
    let user_view = |(name, &key): (&Arc<str>, &UserKey)| {
        let user = &queues[key];
        UserView {
            name: name.clone(),
            used: user.partitions[partition].usage[UsageKind::Charged].clone(),
            masters_used: user.partitions[partition].usage[UsageKind::Masters].clone(),
            limit: user_limit.map(|limit| limit.of(user)),
            active_applications: user.apps.active,
            pending_applications: user.apps.admitted - user.apps.active,
        }
    };
    ShareView {
        label: state.nodes.partition(partition).label.clone(),
        guarantee: own.guarantee.clone(),
        maximum: own.maximum.clone(),
        fair_share: own.fair_share.clone(),
        steady_share: own.steady_share.clone(),
        capacity: over(own.fraction, above.fraction),
        absolute_capacity: own.fraction,
        maximum_capacity: over(maximum(own), maximum(above)),
        absolute_maximum_capacity: maximum(own),
        used_capacity: mode.used_capacity(queues, queue.key, partition),
        absolute_used_capacity: of_partition(usage.taken()),
        used: usage[UsageKind::Charged].clone(),
        reserved: usage[UsageKind::Reserved].clone(),
        pending: queues.pending_in_subtree(queue.key, partition),
        masters_used: usage[UsageKind::Masters].clone(),
        masters_max: master_fraction
            .map(|fraction| mode.master_limit(state, queue.key, partition, fraction.value)),
        user_max: user_limit.map(|limit| limit.rule.ceiling().each_min(&own.maximum)),
        users: queue.users.iter().map(user_view).collect(),
    }
}
