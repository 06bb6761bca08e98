//! Letting attempts start, as the limits on running applications and on masters allow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::apps::{PendingApps, Phase, WaitList};
use crate::keys::{AppKey, QueueKey};
use crate::state::SchedulerState;
use crate::timers::Timer;
use crate::{Decision, limits};

/// What one queue holds can move the limit on masters in every other. Those are checked this long afterwards.
const MASTER_RECHECK: Duration = Duration::from_millis(20);
/// A list of waiting masters that is longer than this is tried only after a change that could let one start.
const SHORT_LIST: usize = 32;

/// What came of trying to start an attempt.
enum Outcome {
    Started,
    /// A queue's limit refused the attempt, and would refuse the rest of its group.
    GroupRefused,
    /// A user's limit refused the attempt, and would refuse the rest of that user's in its group.
    UserRefused,
}

/// Looks at one batch of changes, and returns whether there was any.
pub(super) fn step(state: &mut SchedulerState) -> bool {
    let pending = state.apps.pending_mut();
    if pending.has_queued_changes() {
        match pending.take_queued_changes() {
            None => try_in_order(state, PendingApps::queued, try_running_limit),
            Some(newly_queued) => {
                for key in newly_queued {
                    if state.apps.get(key).is_some_and(|app| app.phase == Phase::Queued) {
                        try_running_limit(state, key);
                    }
                }
            }
        }
    } else if let Some((leaf, may_have_eased)) = pending.pop_changed_leaf() {
        review_leaf(state, leaf, may_have_eased);
    } else {
        return false;
    }
    true
}

/// Has the leaves with a waiting master looked at again shortly, after a change in some other queue.
pub(super) fn recheck_masters_soon(state: &mut SchedulerState) {
    if state.apps.pending().has_blocked_leaves() {
        state.timers.set_unless_running(Timer::Masters, state.now + MASTER_RECHECK);
    }
}

fn try_running_limit(state: &mut SchedulerState, key: AppKey) -> Outcome {
    if let Some(excess) = limits::running_excess(state, &state.apps[key]) {
        return if excess.queue.is_some() { Outcome::GroupRefused } else { Outcome::UserRefused };
    }
    state.apps.set_phase(&mut state.queues, key, Phase::AwaitingMaster);
    // If this master fits, the whole list is tried, so that those before it come first.
    let fits = limits::master_excess(state, &state.apps[key]).is_none();
    let leaf = state.apps[key].leaf;
    state.apps.pending_mut().note_leaf_changed(leaf, fits);
    Outcome::Started
}

fn review_leaf(state: &mut SchedulerState, leaf: QueueKey, may_have_eased: bool) {
    if may_have_eased || state.apps.pending().awaiting_master(leaf).len() <= SHORT_LIST {
        try_in_order(state, |pending| pending.awaiting_master(leaf), try_master_limit);
    } else {
        state.apps.pending_mut().note_leaf_blocked(leaf);
    }
    if state.config.conventions.has_fair_shares {
        // The shares of the leaf's applications have moved, and with them the right to reserve.
        state.apps.unpark_leaf(&mut state.queues, leaf);
    }
}

fn try_master_limit(state: &mut SchedulerState, key: AppKey) -> Outcome {
    let app = &state.apps[key];
    let leaf = app.leaf;
    if let Some(excess) = limits::master_excess(state, app) {
        state.apps.pending_mut().note_leaf_blocked(leaf);
        return if excess.is_users { Outcome::UserRefused } else { Outcome::GroupRefused };
    }
    if app.master_size.is_none() {
        state.decisions.push(Decision::Activated(app.attempt));
    }
    state.apps.set_phase(&mut state.queues, key, Phase::Active);
    Outcome::Started
}

/// Tries the attempts of a list in their order. Starting one eases no limit, so every refusal stands.
fn try_in_order<G: Clone + Ord>(
    state: &mut SchedulerState,
    list: impl Fn(&PendingApps) -> &WaitList<G>,
    try_start: fn(&mut SchedulerState, AppKey) -> Outcome,
) {
    let mut heads = list(state.apps.pending()).heads();
    let mut refused_users = BTreeMap::<G, BTreeSet<_>>::new();
    while let Some((waiter, group)) = heads.pop_first() {
        match try_start(state, waiter.app) {
            Outcome::Started => {}
            Outcome::UserRefused => _ = refused_users.entry(group.clone()).or_default().insert(waiter.user),
            Outcome::GroupRefused => continue,
        }
        let refused = refused_users.get(&group);
        let next = list(state.apps.pending())
            .behind(&group, waiter)
            .find(|next| refused.is_none_or(|users| !users.contains(&next.user)));
        heads.extend(next.map(|next| (next, group)));
    }
}
