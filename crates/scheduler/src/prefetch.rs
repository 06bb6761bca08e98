//! Reads that change nothing, and only bring into the processor's cache what a call is about to need.
//!
//! In a large cluster the records of an allocation are rarely in the cache. Read together, their misses overlap,
//! where the work itself would wait for each in turn. A field that is missing here costs time and nothing else.
//!
//! For the same reason the large records are `repr(C)`, with the fields that every allocation reads side by side.
//! Those come last, because a `SlotMap` keeps the version that it checks just behind the record.
//!
//! Without these reads and those in `lifecycle`, the ResourceManager took 7% more CPU time for each allocation.

use std::hint::black_box;
use std::sync::Arc;

use mohair_model::{ContainerId, Resources};

use crate::keys::{AppKey, NodeKey, QueueKey, UNLABELLED};
use crate::state::SchedulerState;

/// Reads both ends of some amounts, which may lie in two cache lines.
fn ends(amounts: &Resources) -> i64 {
    amounts.memory_mb() ^ amounts.width() as i64
}

/// Reads what it takes to charge an application, its user and its leaf.
fn usage(state: &SchedulerState, key: AppKey) {
    let app = &state.apps[key];
    let user = &state.queues[app.user];
    let leaf = &state.queues[app.leaf];
    let of_app = &app.partitions[UNLABELLED];
    let of_user = &user.partitions[UNLABELLED];
    let of_leaf = &leaf.partitions[UNLABELLED];
    black_box((app.phase, app.open_asks, app.options.limits_nodes(), app.gang.is_some()));
    black_box((ends(of_app.usage.taken()), of_app.pending_mb, of_app.is_over_user_limit));
    black_box((user.is_active, ends(of_user.usage.taken()), of_user.share));
    black_box((leaf.parent, ends(of_leaf.load.usage.taken()), ends(&of_leaf.load.active_usage)));
    black_box((of_leaf.load.user_shares, of_leaf.parked_user_count(), of_leaf.waiting_classes()));
    if of_leaf.parked_user_count() > 0 {
        user_rule(state, app.leaf);
    }
}

/// Reads what it takes to store an application's asks, to judge them, and to work out its headroom.
pub(crate) fn asks(state: &SchedulerState, key: AppKey) {
    let app = &state.apps[key];
    black_box((
        app.attempt,
        app.label.is_some(),
        app.blacklist.len(),
        app.partitions[UNLABELLED].wanted.set(),
    ));
    black_box((app.asks.first_key_value().map(|(_, ask)| ask.count), state.containers.count_of(key)));
    usage(state, key);
    let leaf = &state.queues[app.leaf];
    let of_leaf = &leaf.partitions[UNLABELLED];
    black_box((leaf.container_max.memory_mb(), ends(&of_leaf.pending), ends(&of_leaf.entitlement.maximum)));
    user_rule(state, app.leaf);
}

fn user_rule(state: &SchedulerState, leaf: QueueKey) {
    black_box(state.queues.user_limit(leaf, UNLABELLED).map(|limit| limit.rule.first_reads()));
}

/// Starts to read the entries of a batch of containers that are about to be released.
pub(crate) fn batch_of_releases(state: &SchedulerState, ids: impl Iterator<Item = ContainerId>) {
    for id in ids {
        black_box(state.apps.find(id.application()).and_then(|app| state.containers.first_probe(app, id)));
    }
}

/// Reads what it takes to release a container. The reads are in the order in which their addresses become known.
pub(crate) fn release(state: &SchedulerState, app: AppKey, id: ContainerId) {
    black_box((state.containers.first_probe(app, id), state.apps[app].leaf));
    usage(state, app);
    if let Some(key) = state.containers.node_of(app, id) {
        node(state, key);
    }
    parent(state, app);
}

/// Reads what it takes to grant a container on a node. The grant clones the node's name.
pub(crate) fn grant(state: &SchedulerState, app: AppKey, id: ContainerId, key: NodeKey) {
    black_box(state.containers.first_probe(app, id));
    node(state, key);
    black_box((Arc::strong_count(&state.nodes[key].id.host), state.containers.next_position_on(key)));
    parent(state, app);
}

/// Reads the usage of the queue above an application's leaf. The queues above that are few, and stay in the cache.
fn parent(state: &SchedulerState, app: AppKey) {
    if let Some(parent) = state.queues[state.apps[app].leaf].parent {
        black_box(ends(state.queues[(parent, UNLABELLED)].load.usage.taken()));
    }
}

/// Reads what it takes to charge a node, and to publish it afterwards.
fn node(state: &SchedulerState, key: NodeKey) {
    let node = &state.nodes[key];
    black_box((state.containers.count_on(key), node.takes_containers()));
    black_box((ends(&node.capacity), ends(&node.used)));
    black_box((node.partition, node.arrival, node.reservation_count));
}
