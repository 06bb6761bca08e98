//! The limits on queues, users, masters, running applications and reservations.

use std::collections::BTreeSet;

use mohair_model::{MILLI, Resources, Sourced, VCORES};

use crate::apps::{App, AskKey};
use crate::keys::{PartitionIndex, QueueKey};
use crate::mode::{self, queue_ceiling};
use crate::nodes::{Nodes, Room};
use crate::policy::UserLimits;
use crate::queues::QueueTree;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::view::View;

/// A limit on masters that one more would pass, in the first resource that it would pass.
#[derive(Clone, Debug)]
pub(crate) struct MasterExcess {
    /// Whether it is the user's limit, and not the queue's.
    pub is_users: bool,
    pub resource: usize,
    pub used: i64,
    pub limit: i64,
}

/// A limit on running applications that has been reached.
#[derive(Clone, Debug)]
pub(crate) struct RunningExcess<'a> {
    /// The queue whose limit it is, or `None` for the user's.
    pub queue: Option<QueueKey>,
    pub running: u32,
    pub limit: &'a Sourced<u32>,
}

/// The first queue from `leaf` upward that has no room for `need` below its maximum.
pub(crate) fn full_queue(
    view: View<'_>,
    leaf: QueueKey,
    partition: PartitionIndex,
    need: &Resources,
) -> Option<QueueKey> {
    let restricted =
        view.state.queues.lineage(leaf).take_while(|queue| queue.partitions[partition].is_restricted);
    let mut rooms = restricted.filter_map(|queue| {
        Some((queue.key, queue.partitions[partition].room(view.load(queue.key, partition))?))
    });
    rooms.find(|(_, room)| !need.fits_in(room)).map(|(key, _)| key)
}

pub(crate) fn is_over_user_limit(view: View<'_>, app: &App, partition: PartitionIndex) -> bool {
    view.user_limit(app.leaf, partition).is_some_and(|limit| limit.is_exceeded(view.user(app.user)))
}

/// Whether an application's user would be over the limit if they held just `held`.
pub(crate) fn exceeds_user_limit(
    view: View<'_>,
    app: &App,
    partition: PartitionIndex,
    held: &Resources,
) -> bool {
    view.user_limit(app.leaf, partition).is_some_and(|limit| limit.is_exceeded_by(view.user(app.user), held))
}

/// Whether an application may reserve one more node. A gang cannot use room that comes one node at a time.
pub(crate) fn may_reserve(state: &SchedulerState, app: &App, partition: PartitionIndex) -> bool {
    let nodes_max =
        state.config.conventions.reservable_nodes * state.nodes.partition(partition).node_count as f32;
    app.forming_gang().is_none()
        && (state.reservations.of(app.key).len() as f32) < nodes_max
        && mode::of(&state.config.policy).may_reserve(state, app, partition)
}

/// What an application could still be granted, as told to its master.
pub(crate) fn headroom(state: &SchedulerState, app: &App) -> Resources {
    let queues = &state.queues;
    let partition = app.asks.first_key_value().map_or(app.master_partition, |(_, ask)| ask.partition);
    let taken = queues[(app.leaf, partition)].load.usage.taken();
    let below_ceiling = &queue_ceiling(queues, app.leaf, partition) - taken;
    let mut room = free_for(&state.nodes, app, partition).each_min(&below_ceiling);
    let lineage = queues.lineage(app.leaf).map(|queue| &queue.partitions[partition]);
    for below_maximum in lineage.take_while(|own| own.is_restricted).filter_map(|own| own.room(&own.load)) {
        room = room.each_min(&below_maximum);
    }
    room = mode::of(&state.config.policy).headroom(queues, app, partition, room);
    if state.config.calculator.memory_only() {
        // Vcores limit nothing here, and a master that counts them must not conclude that it is stuck.
        room.set(VCORES, room.vcores_milli().max(MILLI));
    }
    room.at_least_zero()
}

/// What is free in a partition, on the nodes that an application has not blacklisted.
fn free_for(nodes: &Nodes, app: &App, partition: PartitionIndex) -> Resources {
    let mut free = nodes.partition(partition).free();
    if app.blacklist.is_empty() {
        return free;
    }
    let blacklisted = BTreeSet::from_iter(app.blacklist.iter().flat_map(|place| nodes.at_place(place)));
    for node in blacklisted.into_iter().map(|&key| &nodes[key]) {
        if node.partition == partition && node.is_counted && node.is_usable() {
            free -= &node.room(Room::Free);
        }
    }
    free
}

/// The part of a leaf that masters may use, or `None` for no limit.
pub(crate) fn master_fraction(
    queues: &QueueTree,
    leaf: QueueKey,
    partition: PartitionIndex,
) -> Option<&Sourced<f32>> {
    let in_partition =
        queues.configured_share(leaf, partition).and_then(|share| share.master_fraction.as_ref());
    in_partition.or(queues[leaf].settings.master_fraction.as_ref())
}

/// Whether an ask is for a master's container that the limit on masters holds back at its grant.
pub(crate) fn holds_back_master(state: &SchedulerState, app: &App, key: AskKey) -> bool {
    key == AskKey::Master
        && state.config.conventions.charges_master_at_grant
        && master_excess(state, app).is_some()
}

/// The limit that an application's master would pass, if any.
pub(crate) fn master_excess(state: &SchedulerState, app: &App) -> Option<MasterExcess> {
    master_excess_under(state, app, master_fraction(&state.queues, app.leaf, app.master_partition)?.value)
}

/// The limit that an application's master would pass, if masters could have this `fraction` of its leaf.
pub(crate) fn master_excess_under(state: &SchedulerState, app: &App, fraction: f32) -> Option<MasterExcess> {
    let SchedulerState { config, queues, .. } = state;
    let mode = mode::of(&config.policy);
    if mode.is_master_exempt(queues, app) {
        return None;
    }
    let partition = app.master_partition;
    let need = config.calculator.counted(app.master_charge(config));
    let excess = |is_users, used: &Resources, limit: Resources| {
        let resource = need.first_excess(&(&limit - used).at_least_zero())?;
        Some(MasterExcess { is_users, resource, used: used.get(resource), limit: limit.get(resource) })
    };
    let in_leaf = &queues[(app.leaf, partition)].load.usage[UsageKind::Masters];
    excess(false, in_leaf, mode.master_limit(state, app.leaf, partition, fraction)).or_else(|| {
        let limit = user_master_limit(queues, app, queues[app.leaf].settings.users.as_ref()?, fraction);
        excess(true, &queues[app.user].partitions[partition].usage[UsageKind::Masters], limit)
    })
}

fn user_master_limit(queues: &QueueTree, app: &App, limits: &UserLimits, fraction: f32) -> Resources {
    let own = &queues[(app.leaf, app.master_partition)];
    let even = 1.0 / own.load.active_users.max(1) as f32;
    let of_queue = ((limits.percent_min.value / 100.0).max(even) * queues[app.user].weight).min(1.0);
    let factor = if limits.factor.value < 0.0 { fraction } else { fraction * of_queue * limits.factor.value };
    queues.config().calculator.scale_up(&own.entitlement.guarantee, factor)
}

/// The first limit on running applications that keeps an application from starting: its queues', or its user's.
pub(crate) fn running_excess<'a>(state: &'a SchedulerState, app: &App) -> Option<RunningExcess<'a>> {
    let of_queues = state.queues.lineage(app.leaf).filter_map(|queue| {
        let limit = queue.settings.running_max.as_ref()?;
        Some(RunningExcess { queue: Some(queue.key), running: queue.app_counts.running, limit })
    });
    let policy = &state.config.policy;
    let users_limit =
        policy.running_max_by_user.get(&*app.user_name).or(policy.running_max_per_user.as_ref());
    let of_user = users_limit.map(|limit| {
        let running = state.apps.running_by_user().get(&app.user_name).copied().unwrap_or(0);
        RunningExcess { queue: None, running, limit }
    });
    of_queues.chain(of_user).find(|excess| excess.running >= excess.limit.value)
}
