//! Keeping a node for an ask that does not fit it yet, so that large containers do not starve.

use mohair_model::Resources;

use super::Nearness;
use super::placement::{Goal, Search};
use crate::index::{ClassSet, Rank, Sizes, Slot};
use crate::state::{App, AppKey, AskKey, Column, Node, NodeKey, Part, Purpose, ReservationKey, Scheduler};

/// The fraction of a partition's nodes that one application may reserve under Capacity.
const RESERVABLE_NODES: f32 = 0.1;

#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub app: AppKey,
    pub key: AskKey,
    pub node: NodeKey,
    /// Preemption is clearing the room, so it does not have to wait for containers to end.
    pub is_claim: bool,
    arrival: u64,
    /// It was already waiting at the last review.
    is_old: bool,
    slot: Slot,
}

impl Scheduler {
    /// A full node needs no reservation: nothing else could take its room.
    pub(crate) fn is_reservable(&self, node: &Node) -> bool {
        !node.is_reserved() && self.math.smallest.fits_in(&node.free())
    }

    pub(crate) fn may_reserve(&self, app: &App, part: Part) -> bool {
        let fraction = self.fair_rules().map_or(RESERVABLE_NODES, |rules| rules.reservable_nodes);
        app.forming_gang().is_none()
            && (app.reservations.len() as u32 as f32) < fraction * self.partitions[part].node_count as f32
            && (!self.is_fair() || self.is_below_own_share(app, part))
    }

    fn is_below_own_share(&self, app: &App, part: Part) -> bool {
        self.is_below(app.leaf, part, &app.seats[part].books[Column::Used], &self.app_share(app, part))
    }

    pub(crate) fn is_worth_reserving(&self, app: &App, part: Part, need: &Resources) -> bool {
        self.fair_rules().is_none_or(|rules| {
            let threshold = self.math.scale_down(&self.policy.sizing.step, rules.reservation_increments_min);
            !self.is_below(app.leaf, part, need, &threshold)
        })
    }

    pub(super) fn reserve(&mut self, app: AppKey, key: AskKey, node: NodeKey, is_claim: bool) {
        let arrival = self.next_arrival();
        let made = Reservation { app, key, node, is_claim, arrival, is_old: false, slot: Slot::default() };
        let reservation = self.reservations.insert(made);
        self.nodes[node].edit(|it| it.reservations.push(reservation));
        self.apps[app].reservations.push(reservation);
        self.post_reservation(reservation, 1);
        self.offer_to_trade(reservation);
        self.recheck_masters_soon();
    }

    fn post_reservation(&mut self, reservation: ReservationKey, sign: i32) {
        let Reservation { app, key, node, is_claim, .. } = self.reservations[reservation];
        let ask = &self.apps[app].asks[&key];
        let (part, charge) = (ask.partition, ask.shape.charge.times(sign.into()));
        self.nodes[node].edit(|it| it.reserved += &ask.shape.need.times(sign.into()));
        self.agenda.nodes.push(node);
        self.edit_ask(app, key, |ask| ask.reserved = ask.reserved.saturating_add_signed(sign));
        self.post(app, part, Column::Reserved, &charge);
        if is_claim {
            self.post(app, part, Column::Claimed, &charge);
        }
        self.mark_seats_stale(app);
    }

    fn lift(&mut self, reservation: ReservationKey) {
        self.post_reservation(reservation, -1);
        let mut lifted = self.reservations[reservation].clone();
        self.reservations.remove(reservation);
        let node = &mut self.nodes[lifted.node];
        node.edit(|it| it.reservations.retain(|&other| other != reservation));
        self.partitions[node.partition].trades.leave(&mut lifted.slot);
        self.apps[lifted.app].reservations.retain(|&other| other != reservation);
        self.freed_room_on(lifted.node);
        self.unpark(lifted.app);
    }

    /// A gang's claims stand or fall together.
    pub(crate) fn cancel_reservation(&mut self, reservation: ReservationKey) {
        match self.reservations.get(reservation) {
            Some(found) if self.apps[found.app].forming_gang().is_some() => {
                self.cancel_reservations_of(found.app)
            }
            Some(_) => self.lift(reservation),
            None => {}
        }
    }

    pub(crate) fn cancel_reservations_of(&mut self, app: AppKey) {
        while let Some(&reservation) = self.apps[app].reservations.last() {
            self.lift(reservation);
        }
    }

    pub(crate) fn cancel_reservations_on(&mut self, node: NodeKey) {
        while let Some(&reservation) = self.nodes[node].details().reservations.last() {
            self.cancel_reservation(reservation);
        }
    }

    /// Cancels those for containers that are no longer wanted, or no longer wanted there. Claims go last.
    pub(crate) fn cancel_needless_reservations(&mut self, app: AppKey) {
        if self.apps[app].reservations.is_empty() {
            return;
        }
        let mut reservations = self.apps[app].reservations.clone();
        reservations.sort_by_key(|&reservation| !self.reservations[reservation].is_claim);
        for reservation in reservations.into_iter().rev() {
            let Some(&Reservation { key, node, .. }) = self.reservations.get(reservation) else { continue };
            let (app, ask) = (&self.apps[app], &self.apps[app].asks[&key]);
            if ask.reserved > ask.count || self.nearness(app, key, node, Nearness::Anywhere).is_err() {
                self.cancel_reservation(reservation);
            }
        }
    }

    pub(crate) fn freed_room_on(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        if node.is_reserved() || node.is_being_cleared() {
            self.agenda.reserved_nodes.insert(key);
        }
        self.agenda.has_freed = true;
    }

    /// Grants what a node was kept for, if it now fits, and spares the containers that need not go.
    pub(super) fn settle_node(&mut self, key: NodeKey) {
        let Some(node) = self.nodes.get(key) else { return };
        for reservation in node.details().reservations.clone() {
            let Some(&Reservation { app, key: ask, is_claim, .. }) = self.reservations.get(reservation)
            else {
                continue;
            };
            if self.apps[app].forming_gang().is_some() && ask.purpose == Purpose::Worker {
                self.settle_gang(app);
            } else if !self.apps[app].asks[&ask].shape.need.fits_in(&self.nodes[key].free()) {
                continue;
            } else if self.may_redeem(reservation, key) {
                self.lift(reservation);
                self.grant(app, ask, key);
            } else if !is_claim || !self.is_anything_leaving(self.nodes[key].partition) {
                self.lift(reservation);
            }
        }
        self.withdraw_needless_warnings(key);
    }

    /// A claim that a limit holds up is kept for as long as preemption may still lift that limit.
    fn is_anything_leaving(&self, part: Part) -> bool {
        !self.lane(self.root, part).books[Column::Leaving].is_zero()
    }

    fn settle_gang(&mut self, app: AppKey) {
        let claims = self.apps[app].reservations.clone();
        let is_clear = |&claim: &ReservationKey| {
            let node = self.reservations[claim].node;
            let own = self.nodes[node]
                .details()
                .reservations
                .iter()
                .map(|&other| &self.reservations[other])
                .filter(|other| other.app == app);
            let need = own.fold(Resources::ZERO, |sum, own| &sum + &self.apps[app].asks[&own.key].shape.need);
            need.fits_in(&self.nodes[node].free()) && self.may_redeem(claim, node)
        };
        if claims.iter().all(is_clear) {
            let members: Vec<_> = claims
                .iter()
                .map(|&claim| (self.reservations[claim].key, self.reservations[claim].node))
                .collect();
            self.cancel_reservations_of(app);
            self.finish_gang(app);
            members.into_iter().for_each(|(key, node)| self.grant(app, key, node));
        } else if !self.apps[app].partitions().any(|part| self.is_anything_leaving(part)) {
            self.cancel_reservations_of(app);
        }
    }

    /// Whether the limits still allow it. Reservations do not count against each other, though claims do.
    fn may_redeem(&self, reservation: ReservationKey, node: NodeKey) -> bool {
        let Reservation { app, key, is_claim, .. } = self.reservations[reservation];
        let (app, ask) = (&self.apps[app], &self.apps[app].asks[&key]);
        let part = ask.partition;
        let has_room = |queue| {
            let lane = self.lane(queue, part);
            let others = match (is_claim, app.forming_gang()) {
                (false, _) => lane.books[Column::Claimed].clone(),
                (true, Some(_)) => &app.seats[part].books[Column::Claimed] - &ask.shape.charge,
                (true, None) => Resources::ZERO,
            };
            let room = |limit: &Resources| (&(limit - &lane.books[Column::Used]) - &others).at_least_zero();
            lane.limit.as_ref().is_none_or(|limit| ask.shape.need.fits_in(&room(limit)))
        };
        self.lineage(app.leaf).all(has_room)
            && self.nearness(app, key, node, Nearness::Anywhere).is_ok()
            && !self.passes_user_limit(
                app.leaf,
                part,
                app.user,
                &self.users[app.user].seats[part].books[Column::Used],
            )
            && !(key == AskKey::MASTER && self.is_fair() && self.master_excess(app).is_some())
    }

    fn offer_to_trade(&mut self, key: ReservationKey) {
        let reservation = &mut self.reservations[key];
        let (app, ask) = (&self.apps[reservation.app], &self.apps[reservation.app].asks[&reservation.key]);
        if app.forming_gang().is_none() {
            let (rank, sizes) =
                (Rank::new(0, [0.0; 2], reservation.arrival), Sizes::to_run(ClassSet::of(ask.class)));
            self.partitions[ask.partition].trades.enter(&mut reservation.slot, key, rank, sizes);
        }
    }

    /// Grants the oldest reservation that another node now has room for. It has already had its turn.
    pub(super) fn trade_next(&mut self) -> bool {
        let oldest = (0..self.partitions.len())
            .find_map(|part| self.partitions[part].trades.best(self.offers.sizes(part)));
        let Some(reservation) = oldest else { return false };
        let Reservation { app: app_key, key, .. } = self.reservations[reservation];
        let (app, ask) = (&self.apps[app_key], &self.apps[app_key].asks[&key]);
        let part = ask.partition;
        let needs_no_trade = || {
            self.full_queue(app.leaf, part, &ask.shape.need).is_none()
                && !self.is_over_user_limit(app.leaf, part, app.user)
        };
        let may_trade =
            self.capacity_rules().is_none_or(|rules| rules.trade_reservations) || needs_no_trade();
        let node = self.find_node(Search { app, key, ask, part, reach: Nearness::Anywhere }, Goal::Run);
        match node.filter(|&node| may_trade && self.may_redeem(reservation, node)) {
            Some(node) => {
                self.lift(reservation);
                self.grant(app_key, key, node);
            }
            None => self.partitions[part].trades.leave(&mut self.reservations[reservation].slot),
        }
        true
    }

    /// Moves each reservation off a node where nothing has ended since the last review, to one where things do.
    pub(super) fn review_reservations(&mut self) {
        let mut lively: Vec<NodeKey> =
            self.nodes.iter().filter(|(_, node)| node.recent_releases > 0).map(|(key, _)| key).collect();
        lively.sort_by_key(|&node| std::cmp::Reverse(self.nodes[node].recent_releases));
        for reservation in Vec::from_iter(self.reservations.keys()) {
            self.offer_to_trade(reservation);
            let was_old = std::mem::replace(&mut self.reservations[reservation].is_old, true);
            let Reservation { app, key, node: from, is_claim, .. } = self.reservations[reservation];
            if !was_old || is_claim || self.nodes[from].recent_releases > 0 {
                continue;
            }
            let suits = |&key_of_node: &NodeKey| {
                let node = &self.nodes[key_of_node];
                node.partition == self.nodes[from].partition
                    && node.takes_containers()
                    && !node.is_reserved()
                    && self.apps[app].asks[&key].shape.need.fits_in(&node.attainable())
                    && self.nearness(&self.apps[app], key, key_of_node, Nearness::Anywhere).is_ok()
            };
            if let Some(to) = lively.iter().copied().find(suits) {
                self.lift(reservation);
                self.reserve(app, key, to, false);
                self.agenda.reserved_nodes.insert(to);
            }
        }
        lively.into_iter().for_each(|node| self.nodes[node].recent_releases = 0);
    }
}
