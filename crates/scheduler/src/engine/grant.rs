//! Judging the ask whose turn it is, and granting it.

use mohair_model::{Allocation, Resources, Timestamp};

use super::Nearness;
use super::placement::{Goal, Search};
use crate::Decision;
use crate::state::{App, AppKey, AskKey, Column, Lane, NodeKey, Phase, Purpose, QueueKey, Scheduler};

/// What can be done for one ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Grant(NodeKey),
    Reserve(NodeKey),
    /// Keep what is left below this queue's maximum, so that smaller asks do not take it for ever.
    Hold(QueueKey),
    Wait(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    MasterLimit,
    UserLimit,
    QueueMaximum(QueueKey),
    /// No node suits it. It will accept more of them at `widens_at`.
    NoNode {
        widens_at: Option<Timestamp>,
    },
}

/// What remains of an ask after a grant.
pub(super) struct Left {
    count: u32,
    reserved: u32,
}

impl Scheduler {
    /// Says whether it granted one container. Every outcome changes the indexes, so that the same ask does not
    /// come up again unchanged.
    pub(super) fn serve(&mut self, app: AppKey, key: AskKey) -> bool {
        if self.apps[app].forming_gang().is_some() && key.purpose == Purpose::Worker {
            self.serve_gang(app);
            return false;
        }
        let verdict = self.assess(&self.apps[app], key);
        self.carry_out(app, key, verdict);
        matches!(verdict, Verdict::Grant(_))
    }

    pub(super) fn serve_borrower(&mut self, app: AppKey, key: AskKey) {
        if !self.borrow(app, key) {
            self.park(app, key, self.reach(&self.apps[app].asks[&key]).1, true);
        }
    }

    pub(crate) fn carry_out(&mut self, app: AppKey, key: AskKey, verdict: Verdict) {
        match verdict {
            Verdict::Grant(node) => self.grant(app, key, node),
            Verdict::Reserve(node) => self.reserve(app, key, node, false),
            Verdict::Hold(queue) => {
                let ask = &self.apps[app].asks[&key];
                let held_for = &mut self.queues[queue].lanes[ask.partition].held_for;
                self.rooms_held +=
                    u32::from(held_for.replace(Box::new((app, ask.shape.need.clone()))).is_none());
                self.mark_lane_stale(self.apps[app].leaf, ask.partition);
            }
            Verdict::Wait(Obstacle::MasterLimit) => {
                self.set_phase(app, Phase::AwaitingMaster);
                self.agenda.leaves_awaiting_master.insert(self.apps[app].leaf);
            }
            Verdict::Wait(Obstacle::UserLimit) => self.park_user(app, self.apps[app].asks[&key].partition),
            Verdict::Wait(Obstacle::QueueMaximum(_)) => self.park(app, key, None, false),
            Verdict::Wait(Obstacle::NoNode { widens_at }) => self.park(app, key, widens_at, false),
        }
    }

    /// Judges an ask as if it were its turn. `why` reports what this finds.
    pub(crate) fn assess(&self, app: &App, key: AskKey) -> Verdict {
        let ask = &app.asks[&key];
        let part = ask.partition;
        if key == AskKey::MASTER && self.is_fair() && self.master_excess(app).is_some() {
            return Verdict::Wait(Obstacle::MasterLimit);
        }
        if self.is_over_user_limit(app.leaf, part, app.user) {
            return Verdict::Wait(Obstacle::UserLimit);
        }
        let (reach, widens_at) =
            if app.forming_gang().is_some() { (Nearness::Anywhere, None) } else { self.reach(ask) };
        let search = Search { app, key, ask, part, reach };
        let may_reserve = || {
            widens_at.is_none()
                && self.may_reserve(app, part)
                && self.is_worth_reserving(app, part, &ask.shape.need)
        };
        let found = match self.find_node(search, Goal::Run) {
            Some(node) => Some(Verdict::Grant(node)),
            None if may_reserve() => self.find_node(search, Goal::Reserve).map(Verdict::Reserve),
            None => None,
        };
        let can_hold = |lane: &Lane| {
            let holdable = |room: &Resources| {
                self.holdable(lane, room).is_some_and(|most| ask.shape.need.fits_in(&most))
            };
            lane.room().is_none_or(|room| ask.shape.need.fits_in(&room) || holdable(&room))
        };
        match (found, self.full_queue(app.leaf, part, &ask.shape.need)) {
            (None, _) => Verdict::Wait(Obstacle::NoNode { widens_at }),
            (Some(found), None) => found,
            (_, Some(full)) if self.lineage(full).all(|queue| can_hold(self.lane(queue, part))) => {
                Verdict::Hold(full)
            }
            (_, Some(full)) => Verdict::Wait(Obstacle::QueueMaximum(full)),
        }
    }

    /// The largest ask for which a queue would keep its `room`: one that fits once all but masters have ended.
    /// Hadoop's CapacityScheduler does this too (`blockedHeadroom`), and its FairScheduler does not.
    pub(crate) fn holdable(&self, lane: &Lane, room: &Resources) -> Option<Resources> {
        let would_hold = !self.is_fair() && lane.held_for.is_none() && self.math.smallest.fits_in(room);
        Some((lane.limit.as_ref().filter(|_| would_hold)? - &lane.books[Column::Masters]).at_least_zero())
    }

    /// Grants an ask without a label on an idle node of a non-exclusive partition, outside all queue limits.
    pub(crate) fn borrow(&mut self, app_key: AppKey, key: AskKey) -> bool {
        let (app, ask) = (&self.apps[app_key], &self.apps[app_key].asks[&key]);
        let reach = self.reach(ask).0;
        let node =
            self.lenders().find_map(|part| self.find_node(Search { app, key, ask, part, reach }, Goal::Run));
        node.map(|node| self.grant(app_key, key, node)).is_some()
    }

    pub(super) fn grant(&mut self, app: AppKey, key: AskKey, node: NodeKey) {
        if let Some(container) = key.growing(self.apps[app].id) {
            if let Some(ask) = self.close_ask(app, key) {
                self.set_size(app, container, ask.shape.size.clone());
            }
            return;
        }
        let Left { count, reserved } = self.place(app, key, node);
        if reserved > count {
            self.cancel_needless_reservations(app);
        }
        if count == 0 {
            self.forget_ask(app, key);
        }
        if key == AskKey::MASTER {
            self.apps[app].blacklist.clear();
            self.charge_master(app);
            self.unpark(app);
            // Its gang may now form, in any partition.
            self.mark_seats_stale(app);
        }
    }

    /// Counts one container off an ask, charges it to a node, and adds the decision.
    pub(super) fn place(&mut self, app_key: AppKey, key: AskKey, at: NodeKey) -> Left {
        let app = &mut self.apps[app_key];
        app.containers_issued += 1;
        let (app, is_master) = (&self.apps[app_key], key == AskKey::MASTER);
        let (container, ask) = (app.attempt.container(self.epoch, app.containers_issued), &app.asks[&key]);
        let (size, terms) = (ask.shape.size.clone(), self.terms(app, ask, at));
        let left = Left { count: ask.count - 1, reserved: ask.reserved };
        if ask.names_places() {
            self.count_off_places(app_key, key, at);
        }
        self.edit_ask(app_key, key, |ask| ask.count -= 1);
        self.unpark_ask(app_key, key);
        self.add_container(app_key, container, at, size.charged.clone(), is_master);
        let (node, AskKey { priority, request_id, .. }) = (self.nodes[at].id.clone(), key);
        let allocation = Allocation::new(container, node, self.apps[app_key].user_name.clone(), size);
        let allocation = Allocation { priority, request_id, is_master, ..allocation };
        self.decisions.push(Decision::Granted(allocation, terms));
        left
    }

    fn count_off_places(&mut self, app: AppKey, key: AskKey, at: NodeKey) {
        let nearness = self.nearness(&self.apps[app], key, at, Nearness::Anywhere);
        if let Ok(nearness @ (Nearness::Host | Nearness::Rack)) = nearness
            && let Some(ask) = self.apps[app].asks.get_mut(&key)
        {
            ask.count_off_places(self.nodes[at].places(), nearness);
        }
    }
}
