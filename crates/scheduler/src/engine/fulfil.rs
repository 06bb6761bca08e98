//! Turning reservations into containers, and moving those that make no progress.

use std::cmp::Reverse;

use mohair_model::Resources;

use super::preemption::warnings;
use super::{gang, grant, reserve};
use crate::keys::{AppKey, NodeKey, PartitionIndex};
use crate::limits;
use crate::nodes::Room;
use crate::placement::{self, Goal, Request};
use crate::queues::Queue;
use crate::reservations::Reservation;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::view::View;

/// Grants what a node was reserved for, if it now fits, and spares the containers that need not be preempted.
pub(super) fn settle_node(state: &mut SchedulerState, node: NodeKey) {
    if state.nodes.get(node).is_none() {
        return;
    }
    for reservation in Vec::from_iter(state.reservations.on(node).copied()) {
        // Settling one reservation can cancel another.
        if state.reservations.get(reservation.key).is_some() {
            settle(state, reservation);
        }
    }
    warnings::withdraw_needless(state, node);
}

fn settle(state: &mut SchedulerState, reservation: Reservation) {
    let app = &state.apps[reservation.app];
    let node = &state.nodes[reservation.node];
    if app.forming_gang().is_some() && reservation.ask.is_worker() {
        return settle_gang(state, reservation.app);
    }
    if !node.fits(&app.asks[&reservation.ask].size.need, Room::Free) {
        return;
    }
    if limits_allow(state, &reservation, reservation.node) {
        fulfil(state, reservation, reservation.node);
    } else if !reservation.is_claim || !is_preemption_under_way(state, node.partition) {
        reserve::remove(state, reservation.key);
    }
}

fn fulfil(state: &mut SchedulerState, reservation: Reservation, node: NodeKey) {
    reserve::remove(state, reservation.key);
    grant::grant(state, reservation.app, reservation.ask, node);
}

/// A claim that a limit holds up is kept for as long as preemption may still make room below that limit.
fn is_preemption_under_way(state: &SchedulerState, partition: PartitionIndex) -> bool {
    !state.queues[(state.queues.root(), partition)].load.usage[UsageKind::Preempting].is_zero()
}

/// Grants a gang once the room for all its claims is clear.
fn settle_gang(state: &mut SchedulerState, key: AppKey) {
    let app = &state.apps[key];
    let is_clear = |claim: &Reservation| {
        let own_claims_there = state.reservations.on(claim.node).filter(|other| other.app == key);
        let need = own_claims_there.fold(Resources::ZERO, |sum, own| &sum + &app.asks[&own.ask].size.need);
        state.nodes[claim.node].fits(&need, Room::Free) && limits_allow(state, claim, claim.node)
    };
    if state.reservations.of(key).all(is_clear) {
        let members = state.reservations.of(key).map(|claim| (claim.ask, claim.node)).collect();
        gang::grant_all(state, key, members);
    } else if !app.asked_partitions().any(|partition| is_preemption_under_way(state, partition)) {
        reserve::cancel_all_of(state, key);
    }
}

/// Whether the limits allow a reservation to be granted on `node`.
/// Plain reservations do not count against each other, or two could each wait for the other. Claims do count.
fn limits_allow(state: &SchedulerState, reservation: &Reservation, node: NodeKey) -> bool {
    let view = View::of(state);
    let request @ Request { app, key, ask, partition, .. } =
        Request::new(&state.apps[reservation.app], reservation.ask);
    let has_room = |queue: &Queue| {
        let own = &queue.partitions[partition];
        let Some(limit) = &own.limit else { return true };
        let claimed = match (reservation.is_claim, app.forming_gang()) {
            (false, _) => own.load.usage[UsageKind::Claimed].clone(),
            (true, Some(_)) => &app.usage(partition)[UsageKind::Claimed] - &ask.size.charge,
            (true, None) => Resources::ZERO,
        };
        request.need().fits_in(&(&(limit - &own.load.usage[UsageKind::Charged]) - &claimed).at_least_zero())
    };
    let used_by_user = &state.queues[app.user].partitions[partition].usage[UsageKind::Charged];
    state.queues.lineage(app.leaf).all(has_room)
        && placement::check_node(view, request, &state.nodes[node]).is_ok()
        && !limits::exceeds_user_limit(view, app, partition, used_by_user)
        && !limits::holds_back_master(state, app, key)
}

/// Grants the oldest reservation for which another node now has room, since it has already had its turn.
/// Returns whether there was one to try.
pub(super) fn trade_next(state: &mut SchedulerState) -> bool {
    if state.reservations.is_empty() {
        return false;
    }
    let Some(key) = state.reservations.oldest_tradable(|partition| state.nodes.index().offer(partition))
    else {
        return false;
    };
    let reservation = state.reservations[key];
    let view = View::of(state);
    let request @ Request { app, partition, .. } =
        Request::new(&state.apps[reservation.app], reservation.ask);
    let is_at_limit = || {
        limits::full_queue(view, app.leaf, partition, request.need()).is_some()
            || limits::is_over_user_limit(view, app, partition)
    };
    let may_trade = state.config.conventions.trades_reservations_at_limits || !is_at_limit();
    let found = placement::find_node(view, request, Goal::Run);
    match found.filter(|&node| may_trade && limits_allow(state, &reservation, node)) {
        Some(node) => fulfil(state, reservation, node),
        // The next review offers it again.
        None => state.reservations.withdraw_from_trade(key),
    }
    true
}

/// Moves each reservation off a node where nothing has ended since the last review, to one where containers do end.
pub(super) fn review(state: &mut SchedulerState) {
    let mut busiest_first =
        Vec::from_iter(state.nodes.iter().filter(|node| node.recent_releases > 0).map(|node| node.key));
    busiest_first.sort_by_key(|&node| Reverse(state.nodes[node].recent_releases));
    for Reservation { key, app, ask, node: from, is_claim, .. } in
        Vec::from_iter(state.reservations.iter().copied())
    {
        reserve::offer_to_trade(state, key);
        let has_waited = state.reservations.mark_reviewed(key);
        if !has_waited || is_claim || state.nodes[from].recent_releases > 0 {
            continue;
        }
        let request = Request::new(&state.apps[app], ask);
        let suits = |&candidate: &NodeKey| {
            let node = &state.nodes[candidate];
            node.partition == state.nodes[from].partition
                && node.takes_containers()
                && !node.is_reserved()
                && node.fits(request.need(), Room::Attainable)
                && placement::check_node(View::of(state), request, node).is_ok()
        };
        if let Some(to) = busiest_first.iter().copied().find(suits) {
            reserve::remove(state, key);
            reserve::add(state, app, ask, to);
            state.nodes.settle_later(to);
        }
    }
    state.nodes.reset_recent_releases();
}
