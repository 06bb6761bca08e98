//! One scheduling pass: serving asks in their turn until none can be served.

use std::time::Duration;

use mohair_model::Timestamp;

use super::preemption::{round, warnings};
use super::{activation, fulfil, gang, grant, refresh, reserve, shortcut};
use crate::apps::{App, AskKey, LocalityLevel, Parking, Phase};
use crate::index::{ClassSet, ClassSets};
use crate::keys::{AppKey, PartitionIndex, UNLABELLED};
use crate::placement::{self, Goal, Request, locality};
use crate::state::SchedulerState;
use crate::timers::Timer;
use crate::verdict::{self, Obstacle, Verdict};
use crate::view::View;

/// A pass stops at this many steps or decisions, and leaves the rest to a timer that is already due.
const STEPS_MAX: usize = 100_000;
const RESERVATION_REVIEW_INTERVAL: Duration = Duration::from_secs(30);

/// Decides everything that can be decided at `now`. `serve_next` is [`serve_next`], except in the tests that
/// compare it with a plain scan.
pub(crate) fn run(
    state: &mut SchedulerState,
    now: Timestamp,
    serve_next: impl Fn(&mut SchedulerState) -> bool,
) {
    state.now = state.now.max(now);
    for (queue, timeout) in state.queues.drain_newly_idle() {
        state.timers.set(Timer::IdleQueue(queue), state.now + timeout);
    }

    let mut decided = 0;
    for step in 0.. {
        catch_up(state);
        if state.hold.is_some() {
            break;
        }
        if step.max(state.decisions.len()) >= STEPS_MAX {
            state.timers.set(Timer::Unfinished, state.now);
            break;
        }
        // Preemption comes last, so that it waits until everything that fits has been granted.
        let has_stepped = fire_timer(state, |timer| !timer.preempts())
            || fulfil::trade_next(state)
            || serve_next(state)
            || fire_timer(state, Timer::preempts);
        if has_stepped {
            continue;
        }
        // After new grants, retry the gangs and masters that no index wakes: their limits and nodes have changed.
        let has_decided = state.decisions.len() > decided;
        decided = state.decisions.len();
        if !has_decided || !retry_unindexed(state) {
            break;
        }
    }

    refresh::ranks(state);
    start_periodic_timers(state);
}

/// Serves the ask whose turn it is, and returns whether there was one.
///
/// Every outcome changes the indexes, so the same ask does not come up again unchanged.
pub(crate) fn serve_next(state: &mut SchedulerState) -> bool {
    if let Some((app, ask_key)) = next_ask(state) {
        if state.apps[app].forming_gang().is_some() && ask_key.is_worker() {
            gang::serve(state, app);
        } else {
            let verdict = verdict::judge(View::of(state), Request::new(&state.apps[app], ask_key));
            carry_out(state, app, ask_key, verdict);
        }
    } else if let Some((app, ask_key)) = next_borrower(state) {
        if !borrow(state, app, ask_key) {
            park(state, app, ask_key, Parking::Borrowing);
        }
    } else {
        return false;
    }
    true
}

/// The ask whose turn it is, among those that want something on offer. Earlier partitions come first.
fn next_ask(state: &mut SchedulerState) -> Option<(AppKey, AskKey)> {
    state.apps.unpark_users(&mut state.queues);
    if let Some((app, classes)) = shortcut::next_app(state) {
        return first_ask(&state.apps[app], UNLABELLED, classes);
    }
    refresh::publish_apps(state);
    refresh::publish_queues(state);
    (0..state.nodes.partitions().len()).find_map(|partition| {
        let (app, offer) = state.queues.next_app(partition, state.nodes.index().offer(partition))?;
        let app = &state.apps[app];
        let wants = state.queues.published_for_app(app.leaf, partition, app.partitions[partition].slot);
        let classes_on_offer = wants.shared(offer);
        first_ask(app, partition, classes_on_offer)
    })
}

fn first_ask(app: &App, partition: PartitionIndex, classes: ClassSet) -> Option<(AppKey, AskKey)> {
    let mut wanted = app.asks.iter().filter(|(_, ask)| ask.partition == partition && ask.is_wanted());
    wanted.find(|(_, ask)| classes.contains(ask.class)).map(|(&ask_key, _)| (app.key, ask_key))
}

fn next_borrower(state: &SchedulerState) -> Option<(AppKey, AskKey)> {
    let offer = state
        .nodes
        .lenders()
        .map(|partition| state.nodes.index().offer(partition))
        .reduce(ClassSets::union)?;
    let app = state.apps.next_borrower(offer)?;
    let mut asks = state.apps[app].asks.iter().filter(|&(&ask_key, ask)| ask.would_borrow(ask_key));
    asks.find(|(_, ask)| offer.run.contains(ask.class)).map(|(&ask_key, _)| (app, ask_key))
}

pub(crate) fn carry_out(state: &mut SchedulerState, app: AppKey, ask_key: AskKey, verdict: Verdict) {
    let leaf = state.apps[app].leaf;
    let ask = &state.apps[app].asks[&ask_key];
    let partition = ask.partition;
    match verdict {
        Verdict::Grant(node) => grant::grant(state, app, ask_key, node),
        Verdict::Reserve(node) => reserve::add(state, app, ask_key, node),
        Verdict::BlockHeadroom(queue) => {
            state.queues.block_headroom(queue, partition, app, ask.size.need.clone());
            state.queues.mark_stale(leaf, partition);
        }
        Verdict::Wait(Obstacle::MasterLimit) => {
            state.apps.set_phase(&mut state.queues, app, Phase::AwaitingMaster);
            state.apps.pending_mut().note_leaf_blocked(leaf);
        }
        Verdict::Wait(Obstacle::UserLimit) => {
            state.apps.park_for_user_limit(&mut state.queues, app, partition)
        }
        Verdict::Wait(Obstacle::QueueMaximum) => {
            state.apps.park_ask(
                &mut state.queues,
                app,
                ask_key,
                LocalityLevel::Anywhere,
                Parking::OwnPartition,
            );
        }
        Verdict::Wait(Obstacle::NoNode { .. }) => park(state, app, ask_key, Parking::OwnPartition),
    }
}

/// Grants an ask without a label on an idle node of a partition that lends, outside all limits of queues.
/// Returns whether there was such a node.
pub(crate) fn borrow(state: &mut SchedulerState, app: AppKey, ask_key: AskKey) -> bool {
    let request = Request::new(&state.apps[app], ask_key);
    let level = locality::allowance(state, request.app, request.ask).level;
    let find_in =
        |partition| placement::find_node(View::of(state), Request { partition, level, ..request }, Goal::Run);
    let Some(node) = state.nodes.lenders().find_map(find_in) else { return false };
    grant::grant(state, app, ask_key, node);
    true
}

/// Parks an ask that no node suits, until a node gains room or the ask will go farther.
fn park(state: &mut SchedulerState, app: AppKey, ask_key: AskKey, parking: Parking) {
    let allowance = locality::allowance(state, &state.apps[app], &state.apps[app].asks[&ask_key]);
    if let Some(widens_at) = allowance.widens_at {
        state.apps.start_locality_wait(&mut state.queues, app, ask_key, state.now);
        state.timers.set(Timer::Locality(app, ask_key), widens_at);
    }
    state.apps.park_ask(&mut state.queues, app, ask_key, allowance.level, parking);
}

/// Works off what events and earlier steps have left, until the index of nodes describes the cluster as it is.
fn catch_up(state: &mut SchedulerState) {
    while has_work_left(state) {
        refresh::limits(state);
        if let Some(node) = state.nodes.pop_to_settle() {
            fulfil::settle_node(state, node);
        } else if !activation::step(state) {
            break;
        }
    }
    let has_freed_room = state.nodes.take_has_freed_room();
    let has_eased_limit = state.queues.take_has_eased_limit();
    if has_freed_room || has_eased_limit {
        retry_unindexed(state);
    }
    refresh::node_index(state);
}

/// Whether there are limits to work out, reservations to settle or attempts to start.
fn has_work_left(SchedulerState { nodes, queues, apps, .. }: &SchedulerState) -> bool {
    queues.needs_sizing()
        || queues.needs_fair_shares()
        || nodes.uncounted_since().is_some()
        || nodes.has_any_to_settle()
        || apps.pending().has_changes()
}

/// Wakes what no index can: masters behind their limit, gangs, and asks without a class of their own.
/// Returns whether there is anything to try at once.
fn retry_unindexed(state: &mut SchedulerState) -> bool {
    activation::recheck_masters_soon(state);
    state.apps.unpark_unindexed(&mut state.queues)
}

/// Handles the earliest timer that is due and that `accepts`, and returns whether there was one.
fn fire_timer(state: &mut SchedulerState, accepts: fn(Timer) -> bool) -> bool {
    let Some(timer) = state.timers.pop_due(state.now, accepts) else { return false };
    match timer {
        // These only had to cause a pass.
        Timer::Startup | Timer::Unfinished | Timer::NodeCount => {}
        Timer::Locality(app, ask_key) => state.apps.unpark_ask(&mut state.queues, app, ask_key),
        Timer::Masters => state.apps.pending_mut().recheck_blocked_leaves(),
        Timer::Reservations => fulfil::review(state),
        Timer::Preemption => round::run(state),
        Timer::Kill(node) => warnings::kill_due(state, node),
        Timer::IdleQueue(queue) => state.queues.remove_if_idle(queue),
    }
    true
}

/// Periodic timers run only while they have work, so that an idle cluster sleeps.
fn start_periodic_timers(state: &mut SchedulerState) {
    let start_up_ends_at = state.start_up_ends_at();
    if state.now < start_up_ends_at {
        state.timers.set_unless_running(Timer::Startup, start_up_ends_at);
    }
    if !state.reservations.is_empty() {
        state.timers.set_unless_running(Timer::Reservations, state.now + RESERVATION_REVIEW_INTERVAL);
    }
    if let Some(preemption) = state.config.policy.preemption.as_ref().filter(|rules| !rules.observe_only)
        && state.apps.open_asks() > 0
    {
        let interval = preemption.interval.max(Duration::from_millis(1));
        state.timers.set_unless_running(Timer::Preemption, state.now + interval);
    }
}
