//! Finding the ask whose turn it is.

use crate::index::{ClassSet, Sizes};
use crate::state::{AppKey, AskKey, Lane, Member, Part, QueueKey, Scheduler};

impl Scheduler {
    pub(super) fn next_ask(&mut self) -> Option<(AppKey, AskKey)> {
        self.publish_idle_lanes();
        self.unopposed_ask().or_else(|| {
            self.publish_lanes();
            (0..self.partitions.len()).find_map(|part| self.descend(self.root, part, self.on_offer(part)))
        })
    }

    fn on_offer(&self, part: Part) -> Sizes {
        self.partitions[part].offers.sizes()
    }

    /// Leaves unpublished only the leaves that want something on offer.
    fn publish_idle_lanes(&mut self) {
        for index in (0..self.agenda.lanes.len()).rev() {
            let (leaf, part) = self.agenda.lanes[index];
            let could_be_served =
                |lane: &Lane| !lane.all_users_parked && lane.waiting.sizes().meets(self.on_offer(part));
            if !self.queues.get(leaf).is_some_and(|queue| could_be_served(&queue.lanes[part])) {
                self.agenda.lanes.swap_remove(index);
                self.publish_lineage(leaf, part);
            }
        }
    }

    /// Each call ends with everybody served who can be, so mostly only the leaf that has just changed could be.
    /// Then no queue needs a rank, and if the leaf gets all it wants, its ancestors never hear of it.
    fn unopposed_ask(&self) -> Option<(AppKey, AskKey)> {
        let &[(leaf, part)] = &self.agenda.lanes[..] else { return None };
        let (offer, mut admitted) = (self.on_offer(part), ClassSet::ALL);
        for (height, lane) in self.lanes_above(leaf, part).enumerate() {
            if height > 0 && lane.waiting.sizes().meets(offer) {
                return None;
            }
            admitted = admitted & self.admits(lane);
        }
        if (0..part)
            .any(|earlier| self.lane(self.root, earlier).waiting.sizes().meets(self.on_offer(earlier)))
        {
            return None;
        }
        self.ask_in(leaf, part, offer.within(admitted))
    }

    /// Goes down to a leaf, at each level to the best-ranked child that wants something on offer.
    fn descend(&self, mut queue: QueueKey, part: Part, mut offer: Sizes) -> Option<(AppKey, AskKey)> {
        loop {
            let lane = self.lane(queue, part);
            offer = offer.within(lane.admits);
            match lane.waiting.best(offer, |_| true)? {
                Member::Queue(child) => queue = child,
                Member::App(app) => return self.ask_of(app, part, offer),
            }
        }
    }

    fn ask_in(&self, leaf: QueueKey, part: Part, offer: Sizes) -> Option<(AppKey, AskKey)> {
        match self.lane(leaf, part).waiting.best(offer, |_| true)? {
            Member::App(app) => self.ask_of(app, part, offer),
            Member::Queue(_) => None,
        }
    }

    /// An application's first ask for something on offer.
    fn ask_of(&self, key: AppKey, part: Part, offer: Sizes) -> Option<(AppKey, AskKey)> {
        let app = &self.apps[key];
        let classes = self.lane(app.leaf, part).waiting.sizes_at(app.seats[part].slot).shared(offer);
        let mut asks = app.asks.iter().filter(|(_, ask)| ask.partition == part && ask.is_wanted());
        asks.find(|(_, ask)| classes.contains(ask.class)).map(|(&ask, _)| (key, ask))
    }

    pub(super) fn next_borrower(&self) -> Option<(AppKey, AskKey)> {
        let offer = self.lenders().map(|part| self.on_offer(part)).reduce(Sizes::union)?;
        let app = self.borrowers.best(offer, |_| true)?;
        let mut asks = self.apps[app].asks.iter().filter(|&(&key, ask)| ask.would_borrow(key));
        asks.find(|(_, ask)| offer.run.contains(ask.class)).map(|(&key, _)| (app, key))
    }

    pub(crate) fn lenders(&self) -> impl Iterator<Item = Part> {
        (0..self.partitions.len()).filter(|&part| !self.partitions[part].exclusive)
    }
}
