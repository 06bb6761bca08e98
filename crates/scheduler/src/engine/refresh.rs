//! Bringing limits, ranks and indexes up to date. Events only mark what they change, and a pass calls these.

use std::time::Duration;

use crate::apps::{App, Phase};
use crate::index::{Class, ClassSet, ClassSets};
use crate::keys::{NodeKey, PartitionIndex};
use crate::placement::{self, Request};
use crate::state::SchedulerState;
use crate::timers::Timer;
use crate::view::View;
use crate::{limits, mode, ordering};

/// Sizing visits every queue and all that waits. So from this many nodes or open asks on, the nodes that change
/// within [`COUNT_PAUSE`] are counted together.
const MANY_NODES: u32 = 100;
const MANY_ASKS: u32 = 1000;
const COUNT_PAUSE: Duration = Duration::from_millis(50);

/// Works out every queue's amounts again, if the tree or the cluster's size has changed.
pub(crate) fn limits(state: &mut SchedulerState) {
    let needs_sizing = state.queues.needs_sizing() || is_count_due(state);
    let SchedulerState { config, nodes, queues, apps, now, .. } = state;
    let mode = mode::of(&config.policy);
    let partitions = 0..nodes.partitions().len();
    if needs_sizing {
        nodes.count(*now);
        queues
            .size(nodes.partitions(), |queues, top_down, partition| mode.divide(queues, top_down, partition));
        for key in queues.top_down() {
            if !queues[key].apps.is_empty() {
                apps.unpark_leaf(queues, key);
                partitions.clone().for_each(|partition| queues.mark_stale(key, partition));
            }
        }
        apps.pending_mut().recheck_blocked_leaves();
    }
    if queues.take_needs_fair_shares() {
        for changed in partitions.flat_map(|partition| mode.update_fair_shares(queues, partition)) {
            apps.pending_mut().note_leaf_changed(changed, true);
        }
    }
}

/// Whether the nodes that have changed should be counted now. If they have to wait, it sets a timer.
fn is_count_due(state: &mut SchedulerState) -> bool {
    let Some(counted_at) = state.nodes.uncounted_since() else { return false };
    let counted: u32 = state.nodes.partitions().iter().map(|partition| partition.node_count).sum();
    let is_small = counted < MANY_NODES && state.apps.open_asks() < MANY_ASKS;
    let is_due = is_small || state.now >= counted_at + COUNT_PAUSE;
    if !is_due {
        state.timers.set_unless_running(Timer::NodeCount, counted_at + COUNT_PAUSE);
    }
    is_due
}

/// Brings the index of nodes up to date, and wakes the parked asks that could use the room that they gained.
pub(crate) fn node_index(state: &mut SchedulerState) {
    while let Some((node, gained)) =
        state.nodes.publish_next(&state.config, state.apps.classes(), placement::node_rank)
    {
        // A parked ask has already refused the room that the node had before.
        if gained != ClassSet::NONE && state.apps.has_parked_asks() {
            unpark_asks_for(state, node, gained);
        }
    }
}

fn unpark_asks_for(state: &mut SchedulerState, node: NodeKey, gained: ClassSet) {
    let node = &state.nodes[node];
    let lends = !state.nodes.partition(node.partition).exclusive;
    let could_use = state.apps.parked_asks_for(node.places(), gained).filter(|&(app, key, level)| {
        let request = Request { level, ..Request::new(&state.apps[app], key) };
        (lends || request.partition == node.partition)
            && placement::check_node(View::of(state), request, node).is_ok()
    });
    for (app, key, _) in Vec::from_iter(could_use) {
        state.apps.unpark_ask(&mut state.queues, app, key);
    }
}

/// Publishes every application and queue that has changed, so that the tournaments say whose turn it is.
pub(crate) fn ranks(state: &mut SchedulerState) {
    if state.apps.stale().is_empty() && state.queues.stale().is_empty() {
        return;
    }
    state.apps.unpark_users(&mut state.queues);
    publish_apps(state);
    publish_queues(state);
}

/// Publishes the stale applications to their leaves.
pub(super) fn publish_apps(state: &mut SchedulerState) {
    let has_lenders = state.nodes.lenders().next().is_some();
    while let Some((key, partition)) = state.apps.pop_stale() {
        let app = &state.apps[key];
        let wants = wants(state, app, partition);
        let entry =
            (wants != ClassSets::NONE).then(|| (ordering::app_rank(&state.queues, app, partition), wants));
        if has_lenders {
            let may_borrow = app.phase == Phase::Active && app.gang.is_none();
            state.apps.publish_borrower(key, may_borrow.then(|| ordering::borrower_rank(app)));
        }
        state.apps.publish(&mut state.queues, key, partition, entry);
    }
}

/// Publishes the stale queues, up to the root.
pub(super) fn publish_queues(state: &mut SchedulerState) {
    state.queues.publish_stale(state.apps.classes(), ordering::queue_rank);
}

/// The classes that an application would start now, and those for which it would reserve a node.
pub(crate) fn wants(state: &SchedulerState, app: &App, partition: PartitionIndex) -> ClassSets {
    let own = &app.partitions[partition];
    let gang_waits =
        app.forming_gang().is_some_and(|gang| gang.parked || state.reservations.of(app.key).len() > 0);
    if app.phase != Phase::Active || own.is_over_user_limit || gang_waits {
        return ClassSets::NONE;
    }
    let run = own.wanted.set();
    if run == ClassSet::NONE || !limits::may_reserve(state, app, partition) {
        return ClassSets::to_run(run);
    }
    let mode = mode::of(&state.config.policy);
    let is_worth_reserving = |&class: &Class| {
        let need = state.apps.classes().size(class);
        need.is_none_or(|need| mode.is_worth_reserving(&state.queues, app, partition, need))
    };
    ClassSets { run, reserve: own.wanted.classes().filter(is_worth_reserving).collect() }
}
