//! Finding the ask whose turn it is.

use crate::index::{ClassSet, Sizes};
use crate::state::{AppKey, AskKey, Member, Part, QueueKey, Scheduler, UNLABELLED};

impl Scheduler {
    /// Takes one step for the ask whose turn it is, and says whether there was one.
    pub(crate) fn serve_next(&mut self) -> bool {
        self.publish_all();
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

    fn next_ask(&self) -> Option<(AppKey, AskKey)> {
        (0..self.partitions.len()).find_map(|part| self.descend(self.root, part, self.on_offer(part)))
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
    fn ask_of(&self, app: AppKey, part: Part, offer: Sizes) -> Option<AskKey> {
        let app = &self.apps[app];
        let classes =
            Some(self.wants(app, part).shared(offer)).filter(|&classes| classes != ClassSet::NONE)?;
        let mut wanted = app.asks.iter().filter(|(_, ask)| ask.partition == part && ask.is_wanted());
        wanted.find(|(_, ask)| classes.contains(ask.class)).map(|(&key, _)| key)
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
