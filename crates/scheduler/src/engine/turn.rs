//! Finding the ask whose turn it is.

use super::STEPS_MAX;
use crate::index::{ClassSet, Sizes};
use crate::state::{AppKey, AskKey, Lane, Member, Part, QueueKey, Scheduler, UNLABELLED};

impl Scheduler {
    /// Each call ends with everybody served who can be, so mostly only what has just changed could be.
    /// An application or a leaf that nobody competes with needs no rank, and if it gets all that it wants, the
    /// queues above it never hear that it asked.
    pub(crate) fn serve_next(&mut self) -> bool {
        self.wake_stale_users();
        self.publish_idle_seats();
        if let [(app, part)] = self.agenda.seats[..]
            && self.is_unopposed(app, part)
            && self.serve_unopposed(app, part)
        {
            return true;
        }
        if let Some((app, key)) = self.next_ask() {
            self.serve(app, key);
        } else if let Some((app, key)) = self.next_borrower() {
            self.serve_borrower(app, key);
        } else {
            return false;
        }
        true
    }

    fn on_offer(&self, part: Part) -> Sizes {
        self.offers.sizes(part)
    }

    /// Leaves unpublished only the applications that want something on offer.
    fn publish_idle_seats(&mut self) {
        for index in (0..self.agenda.seats.len()).rev() {
            let (key, part) = self.agenda.seats[index];
            let wants = self.wants(&self.apps[key], part);
            if !wants.meets(self.on_offer(part)) {
                self.agenda.seats.swap_remove(index);
                self.publish_seat(key, part, wants);
            }
        }
    }

    /// The same for leaves.
    #[inline]
    fn publish_idle_lanes(&mut self) {
        for index in (0..self.agenda.lanes.len()).rev() {
            let (leaf, part) = self.agenda.lanes[index];
            if !self.queues.get(leaf).is_some_and(|queue| self.could_serve(&queue.lanes[part], part)) {
                self.agenda.lanes.swap_remove(index);
                self.publish_lineage(leaf, part);
            }
        }
    }

    fn could_serve(&self, lane: &Lane, part: Part) -> bool {
        !lane.all_users_parked && lane.waiting.sizes().meets(self.on_offer(part))
    }

    /// Whether the only unpublished application is also the only one that could be served.
    fn is_unopposed(&mut self, app: AppKey, part: Part) -> bool {
        let leaf = self.apps[app].leaf;
        let lane = self.lane(leaf, part);
        // Under a limit, a change in one leaf can make room for others.
        if self.agenda.lanes != [(leaf, part)] || lane.is_restricted || self.could_serve(lane, part) {
            self.publish_idle_lanes();
            if !self.agenda.lanes.is_empty() {
                return false;
            }
        }
        !(0..=part).any(|part| self.could_serve(self.lane(self.root, part), part))
    }

    /// Goes on for as long as the grants do nothing but take room, which can bring nobody else into play.
    fn serve_unopposed(&mut self, app: AppKey, part: Part) -> bool {
        let (leaf, mut has_served) = (self.apps[app].leaf, false);
        while let Some(key) = self.ask_of(app, part, self.on_offer(part).within(self.admitted(leaf, part))) {
            has_served = true;
            let was_granted = self.serve(app, key);
            if !was_granted || self.agenda.has_freed || self.agenda.has_chores() {
                break;
            }
            self.refresh_nodes();
            self.wake_users(leaf, part);
            if self.agenda.seats.len() > 1 || self.decisions.len() >= STEPS_MAX {
                break;
            }
        }
        has_served
    }

    /// The sizes that may pass through a leaf and all its ancestors.
    #[inline]
    fn admitted(&self, leaf: QueueKey, part: Part) -> ClassSet {
        let lane = self.lane(leaf, part);
        if !lane.is_restricted {
            return self.admits(lane);
        }
        self.lanes_above(leaf, part).fold(ClassSet::ALL, |admitted, lane| admitted & self.admits(lane))
    }

    fn next_ask(&mut self) -> Option<(AppKey, AskKey)> {
        self.publish_seats();
        self.publish_idle_lanes();
        self.ask_in_unopposed_leaf().or_else(|| {
            self.publish_lanes();
            let mut parts =
                (0..self.partitions.len()).filter(|&part| !self.lane(self.root, part).waiting.is_empty());
            parts.find_map(|part| self.descend(self.root, part, self.on_offer(part)))
        })
    }

    fn ask_in_unopposed_leaf(&self) -> Option<(AppKey, AskKey)> {
        let &[(leaf, part)] = &self.agenda.lanes[..] else { return None };
        if self.lanes_above(leaf, part).skip(1).any(|lane| self.could_serve(lane, part))
            || (0..part).any(|earlier| self.could_serve(self.lane(self.root, earlier), earlier))
        {
            return None;
        }
        let offer = self.on_offer(part).within(self.admitted(leaf, part));
        match self.lane(leaf, part).waiting.best(offer)? {
            Member::App(app) => Some((app, self.ask_of(app, part, offer)?)),
            Member::Queue(_) => None,
        }
    }

    /// Goes down to a leaf, at each level to the best-ranked child that wants something on offer.
    fn descend(&self, mut queue: QueueKey, part: Part, mut offer: Sizes) -> Option<(AppKey, AskKey)> {
        loop {
            let lane = self.lane(queue, part);
            offer = offer.within(lane.admits);
            match lane.waiting.best(offer)? {
                Member::Queue(child) => queue = child,
                Member::App(app) => return Some((app, self.ask_of(app, part, offer)?)),
            }
        }
    }

    /// An application's first ask for something on offer.
    #[inline(always)]
    fn ask_of(&self, app: AppKey, part: Part, offer: Sizes) -> Option<AskKey> {
        let app = &self.apps[app];
        let classes =
            Some(self.wants(app, part).shared(offer)).filter(|&classes| classes != ClassSet::NONE)?;
        app.asks.find(|_, ask| ask.partition == part && ask.is_wanted() && classes.contains(ask.class))
    }

    fn next_borrower(&self) -> Option<(AppKey, AskKey)> {
        let offer = self.lenders().map(|part| self.on_offer(part)).reduce(Sizes::union)?;
        let app = self.borrowers.best(offer)?;
        let mut asks = self.apps[app].asks.iter().filter(|&(&key, ask)| ask.would_borrow(key));
        asks.find(|(_, ask)| offer.run.contains(ask.class)).map(|(&key, _)| (app, key))
    }

    pub(crate) fn lenders(&self) -> impl Iterator<Item = Part> {
        (UNLABELLED + 1..self.partitions.len()).filter(|&part| !self.partitions[part].exclusive)
    }
}
