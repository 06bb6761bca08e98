//! Making and cancelling reservations.

use super::activation;
use crate::apps::AskKey;
use crate::counters::adjust;
use crate::keys::{AppKey, NodeKey, ReservationKey};
use crate::placement::{self, Request};
use crate::reservations::Reservation;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::view::View;

/// Keeps room on a node for one container of an ask.
pub(super) fn add(state: &mut SchedulerState, app: AppKey, ask: AskKey, node: NodeKey) {
    insert(state, app, ask, node, false);
}

/// Keeps the room that preemption is clearing on a node for one container of an ask.
pub(super) fn add_claim(state: &mut SchedulerState, app: AppKey, ask: AskKey, node: NodeKey) {
    insert(state, app, ask, node, true);
}

fn insert(state: &mut SchedulerState, app: AppKey, ask: AskKey, node: NodeKey, is_claim: bool) {
    let key = state.reservations.insert(app, ask, node, state.apps[app].asks[&ask].partition, is_claim);
    count(state, key, 1);
    offer_to_trade(state, key);
    activation::recheck_masters_soon(state);
}

/// Removes one reservation, even if it belongs to a gang.
pub(super) fn remove(state: &mut SchedulerState, key: ReservationKey) {
    let Reservation { app, node, .. } = state.reservations[key];
    count(state, key, -1);
    state.reservations.remove(key);
    state.nodes.note_room_freed(node);
    state.apps.unpark(&mut state.queues, app);
}

/// Counts a reservation in or out of its node, its ask and its application's usage.
fn count(state: &mut SchedulerState, key: ReservationKey, sign: i32) {
    let SchedulerState { nodes, queues, apps, reservations, .. } = state;
    let Reservation { app, ask: ask_key, node, is_claim, .. } = reservations[key];
    let ask = &apps[app].asks[&ask_key];
    let partition = ask.partition;
    let charge = ask.size.charge.times(sign.into());
    nodes.count_reservation(node, &ask.size.need, sign);
    apps.edit_ask(queues, app, ask_key, |ask| adjust(&mut ask.reserved, sign));
    apps.charge(queues, app, partition, UsageKind::Reserved, &charge);
    if is_claim {
        apps.charge(queues, app, partition, UsageKind::Claimed, &charge);
    }
    apps.mark_all_stale(app);
}

/// A gang's reservations are never traded, because one member must not start without the others.
pub(super) fn offer_to_trade(state: &mut SchedulerState, key: ReservationKey) {
    let Reservation { app, ask, .. } = state.reservations[key];
    let app = &state.apps[app];
    if app.forming_gang().is_none() {
        state.reservations.offer_to_trade(key, app.asks[&ask].class);
    }
}

/// Cancels a reservation, if it still exists. The claims of a gang are all cancelled together.
pub(crate) fn cancel(state: &mut SchedulerState, key: ReservationKey) {
    match state.reservations.get(key) {
        Some(&Reservation { app, .. }) if state.apps[app].forming_gang().is_some() => {
            cancel_all_of(state, app)
        }
        Some(_) => remove(state, key),
        None => {}
    }
}

pub(crate) fn cancel_all_of(state: &mut SchedulerState, app: AppKey) {
    while let Some(newest) = state.reservations.newest_of(app) {
        remove(state, newest);
    }
}

pub(crate) fn cancel_all_on(state: &mut SchedulerState, node: NodeKey) {
    while let Some(newest) = state.reservations.newest_on(node) {
        cancel(state, newest);
    }
}

/// Cancels an application's reservations for containers that it no longer wants, or no longer wants there.
/// The newest go first, and claims go last.
pub(crate) fn cancel_needless(state: &mut SchedulerState, app: AppKey) {
    if state.reservations.of(app).len() == 0 {
        return;
    }
    let mut reservations = Vec::from_iter(state.reservations.of(app).rev().copied());
    reservations.sort_by_key(|reservation| reservation.is_claim);
    for Reservation { key, ask, node, .. } in reservations {
        let request = Request::new(&state.apps[app], ask);
        let is_surplus = request.ask.reserved > request.ask.count;
        if is_surplus || placement::check_node(View::of(state), request, &state.nodes[node]).is_err() {
            cancel(state, key);
        }
    }
}
