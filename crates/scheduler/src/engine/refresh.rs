//! Bringing the indexes up to date.

use crate::index::{Class, ClassSet, Rank, Sizes};
use crate::state::{
    App, AppKey, Column, Lane, Member, Node, Part, Phase, Queue, QueueKey, Scheduler, UNLABELLED,
};

impl Scheduler {
    pub(crate) fn mark_seat_stale(&mut self, app: AppKey, part: Part) {
        if !std::mem::replace(&mut self.apps[app].seats[part].is_stale, true) {
            self.agenda.seats.push((app, part));
        }
    }

    pub(crate) fn mark_seats_stale(&mut self, app: AppKey) {
        (0..self.partitions.len()).for_each(|part| self.mark_seat_stale(app, part));
    }

    pub(crate) fn mark_lane_stale(&mut self, leaf: QueueKey, part: Part) {
        let lane = &mut self.queues[leaf].lanes[part];
        if !std::mem::replace(&mut lane.is_stale, true) {
            self.agenda.lanes.push((leaf, part));
        }
    }

    pub(super) fn refresh_nodes(&mut self) {
        if std::mem::take(&mut self.agenda.all_nodes) {
            self.agenda.nodes = self.nodes.keys().collect();
            self.nodes.values_mut().for_each(|node| node.attainable_sizes = ClassSet::NONE);
        }
        while let Some(key) = self.agenda.nodes.pop() {
            let Some(node) = self.nodes.get(key).filter(|node| node.takes_containers()) else { continue };
            let attainable = match node.attainable_sizes {
                ClassSet::NONE => self.classes.fitting(&node.attainable()),
                known => known,
            };
            let (rank, offer) = (self.node_rank(node), self.offer(node, attainable));
            let node = &mut self.nodes[key];
            node.attainable_sizes = attainable;
            let before = self.offers.enter(&mut node.slot, key, node.partition, rank, offer);
            if !self.picky.is_empty() {
                self.wake_picky(key, offer.beyond(before));
            }
        }
    }

    pub(crate) fn offer(&self, node: &Node, attainable: ClassSet) -> Sizes {
        let open = node.open();
        let is_reservable = !node.is_reserved() && self.math.smallest.fits_in(&open);
        debug_assert_eq!(is_reservable, self.is_reservable(node));
        Sizes {
            run: self.classes.fitting(&open),
            reserve: if is_reservable { attainable } else { ClassSet::NONE },
        }
    }

    /// Brings every queue's tournament up to date.
    pub(crate) fn publish_all(&mut self) {
        if !self.agenda.seats.is_empty() || !self.agenda.lanes.is_empty() {
            self.wake_stale_users();
            self.publish_seats();
            self.publish_lanes();
        }
    }

    /// Brings the leaves' tournaments up to date. Their ancestors hear of it in `publish_lanes`.
    pub(super) fn publish_seats(&mut self) {
        while let Some((key, part)) = self.agenda.seats.pop() {
            self.publish_seat(key, part, self.wants(&self.apps[key], part));
        }
    }

    pub(super) fn publish_seat(&mut self, key: AppKey, part: Part, wants: Sizes) {
        let (app, leaf) = (&self.apps[key], self.apps[key].leaf);
        let rank = (wants != Sizes::NONE).then(|| self.app_rank(app, part));
        let (seat, waiting) = (&mut self.apps[key].seats[part], &mut self.queues[leaf].lanes[part].waiting);
        seat.is_stale = false;
        match rank {
            Some(rank) => waiting.enter(&mut seat.slot, Member::App(key), rank, wants),
            None => waiting.leave(&mut seat.slot),
        }
        if self.lenders().next().is_some() {
            self.refresh_borrower(key);
        }
        self.mark_lane_stale(leaf, part);
    }

    pub(crate) fn wants(&self, app: &App, part: Part) -> Sizes {
        let seat = &app.seats[part];
        let gang_waits = app.forming_gang().is_some_and(|gang| gang.parked || !app.reservations.is_empty());
        if app.phase != Phase::Active || seat.over_user_limit || gang_waits {
            return Sizes::NONE;
        }
        let run = seat.wanted.set();
        if run == ClassSet::NONE || !self.may_reserve(app, part) {
            return Sizes::to_run(run);
        }
        Sizes { run, reserve: if self.is_fair() { self.worth_reserving(app, part) } else { run } }
    }

    fn worth_reserving(&self, app: &App, part: Part) -> ClassSet {
        let is_worth_it = |&class: &Class| {
            self.classes.size(class).is_none_or(|need| self.is_worth_reserving(app, part, need))
        };
        app.seats[part].wanted.classes().filter(is_worth_it).collect()
    }

    fn refresh_borrower(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let (rank, may_borrow) = (self.borrower_rank(app), app.phase == Phase::Active && app.gang.is_none());
        let wants = Sizes::to_run(app.borrowing.classes().filter(|_| may_borrow).collect());
        let slot = &mut self.apps[key].borrowing_slot;
        if wants == Sizes::NONE {
            self.borrowers.leave(slot)
        } else {
            self.borrowers.enter(slot, key, rank, wants)
        }
    }

    /// Idle nodes are lent to whoever has least of them.
    pub(crate) fn borrower_rank(&self, app: &App) -> Rank {
        let borrowed =
            app.seats.iter().skip(UNLABELLED + 1).map(|seat| seat.books[Column::Used].memory_mb() as f64);
        Rank::new(0, [borrowed.sum(), 0.0], app.arrival)
    }

    pub(super) fn publish_lanes(&mut self) {
        while let Some((leaf, part)) = self.agenda.lanes.pop() {
            self.publish_lineage(leaf, part);
        }
    }

    /// Publishes a queue's rank and wants to its parent, and so on up to the root.
    pub(crate) fn publish_lineage(&mut self, queue: QueueKey, part: Part) {
        let Some(first) = self.queues.get_mut(queue) else { return };
        first.lanes[part].is_stale = false;
        if self.is_fair() {
            self.refresh_demand(queue, part);
        }
        if !self.is_out_of_play(queue, part) {
            self.publish_upward(queue, part);
        }
    }

    /// Whether neither a leaf nor any queue above it has a rank, or should. Mostly nobody waits anywhere.
    fn is_out_of_play(&self, leaf: QueueKey, part: Part) -> bool {
        let lane = self.lane(leaf, part);
        !lane.is_restricted
            && lane.slot.is_empty()
            && (lane.all_users_parked || lane.waiting.is_empty())
            && self.lane(self.root, part).waiting.is_empty()
    }

    fn publish_upward(&mut self, queue: QueueKey, part: Part) {
        let mut next = Some(queue);
        while let Some(key) = next {
            let (queue, lane) = (&self.queues[key], self.lane(key, part));
            next = queue.parent;
            if !lane.waiting.is_empty() || !lane.slot.is_empty() {
                self.publish(key, part);
            }
        }
    }

    fn publish(&mut self, key: QueueKey, part: Part) {
        let admits = self.admits(self.lane(key, part));
        let Queue { parent, lanes, .. } = &mut self.queues[key];
        let lane = &mut lanes[part];
        lane.admits = admits;
        let (Some(parent), mut slot, wants) = (*parent, lane.slot, lane.waiting.sizes().within(admits))
        else {
            return;
        };
        let rank = (wants != Sizes::NONE).then(|| self.queue_rank(key, parent, part));
        let siblings = &mut self.queues[parent].lanes[part].waiting;
        match rank {
            Some(rank) => siblings.enter(&mut slot, Member::Queue(key), rank, wants),
            None => siblings.leave(&mut slot),
        }
        self.queues[key].lanes[part].slot = slot;
    }

    fn refresh_demand(&mut self, queue: QueueKey, part: Part) {
        let mut growth_mb = 0;
        self.update_lineage(queue, |queue| {
            let (is_leaf, lane) = (queue.is_leaf(), &mut queue.lanes[part]);
            lane.children_demand_mb = lane.children_demand_mb.saturating_add(growth_mb);
            let own_mb = lane.books[Column::Used].memory_mb().saturating_add(lane.pending.memory_mb());
            let demand_mb =
                lane.maximum.memory_mb().min(if is_leaf { own_mb } else { lane.children_demand_mb });
            growth_mb = demand_mb - std::mem::replace(&mut lane.demand_mb, demand_mb);
        });
    }

    /// The sizes that fit below a queue's maximum, and those for which it would keep its room.
    pub(crate) fn admits(&self, lane: &Lane) -> ClassSet {
        if lane.all_users_parked {
            return ClassSet::NONE;
        }
        if lane.is_restricted { self.admits_under_restriction(lane) } else { ClassSet::ALL }
    }

    fn admits_under_restriction(&self, lane: &Lane) -> ClassSet {
        if !lane.accessible {
            return ClassSet::NONE;
        }
        let Some(room) = lane.room() else { return ClassSet::ALL };
        let holdable = self.holdable(lane, &room).map_or(ClassSet::NONE, |most| self.classes.fitting(&most));
        self.classes.fitting(&room) | holdable
    }
}
