//! Setting aside what cannot be served for a reason that no index shows, and waking it when that reason moves.

use std::hash::BuildHasher;
use std::sync::Arc;

use mohair_model::Timestamp;
use rustc_hash::FxBuildHasher;

use super::{Nearness, Timer};
use crate::index::{Class, ClassSet};
use crate::state::{AppKey, AskKey, Lane, NodeKey, Part, QueueKey, Scheduler, UserKey};

/// What a parked ask waits for. It rules out most nodes without a look at the ask.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watch {
    class: Class,
    reach: Nearness,
    /// A Bloom filter of the places that it would take.
    places: u128,
}

/// A user who is over their limit. A copy of their figures spares reading them again until they change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ParkedUser {
    key: UserKey,
    /// Zero where it is not known, or the user has a weight.
    share: f32,
    is_active: bool,
}

fn filter_of<'a>(places: impl IntoIterator<Item = &'a Arc<str>>) -> u128 {
    places.into_iter().fold(0, |filter, place| filter | 1 << (FxBuildHasher.hash_one(place) % 128))
}

impl Lane {
    /// Has a parked user looked at again, or with `None` all of them.
    pub(crate) fn doubt_parked(&mut self, user: Option<UserKey>) {
        let doubted =
            self.parked_users.iter_mut().filter(|parked| user.is_none_or(|user| parked.key == user));
        doubted.for_each(|parked| parked.share = 0.0);
    }

    pub(crate) fn forget_parked(&mut self, user: UserKey) {
        self.parked_users.retain(|parked| parked.key != user);
    }
}

impl Scheduler {
    /// Parks an ask that no node suits, in its own partition or in those that lend.
    pub(super) fn park(&mut self, app: AppKey, key: AskKey, until: Option<Timestamp>, borrowing: bool) {
        let now = self.now;
        self.edit_ask(app, key, |ask| {
            *(if borrowing { &mut ask.parked_borrowing } else { &mut ask.parked }) = true;
            if until.is_some() {
                ask.places_mut().passing_since.get_or_insert(now);
            }
        });
        let ask = &self.apps[app].asks[&key];
        let reach = if until.is_some() { self.reach(ask).0 } else { Nearness::Anywhere };
        let goes_anywhere = ask.relaxed && reach == Nearness::Anywhere;
        let places = if goes_anywhere { u128::MAX } else { filter_of(ask.places().acceptable()) };
        self.picky.insert((app, key), Watch { class: ask.class, reach, places });
        if let Some(until) = until {
            self.agenda.set_timer(Timer::Locality(app, key), until);
        }
        if ask.class == Class::OTHER {
            self.agenda.retry_on_release.insert(app);
        }
    }

    /// Wakes the asks that could use a node which has `gained` room for some sizes. Room that it already had, they
    /// have already refused.
    pub(super) fn wake_picky(&mut self, at: NodeKey, gained: ClassSet) {
        if gained == ClassSet::NONE {
            return;
        }
        let (part, places) = (self.nodes[at].partition, filter_of(self.nodes[at].places()));
        let could_use = |&(&(app, key), watch): &(&(AppKey, AskKey), &Watch)| {
            watch.places & places != 0
                && gained.contains(watch.class)
                && (self.apps[app].asks[&key].partition == part || !self.partitions[part].exclusive)
                && self.nearness(&self.apps[app], key, at, watch.reach).is_ok()
        };
        for (app, key) in Vec::from_iter(self.picky.iter().filter(could_use).map(|(&ask, _)| ask)) {
            self.unpark_ask(app, key);
        }
    }

    /// Lets all that a leaf's applications ask for try again.
    pub(super) fn wake_askers(&mut self, leaf: QueueKey) {
        let mut askers = std::mem::take(&mut self.queues[leaf].askers);
        askers.retain(|&key| {
            self.unpark(key);
            self.mark_seats_stale(key);
            let app = &mut self.apps[key];
            app.is_asker = app.open_asks > 0;
            app.is_asker
        });
        self.queues[leaf].askers = askers;
    }

    /// Lets all of an application's asks try again.
    pub(crate) fn unpark(&mut self, app: AppKey) {
        while !self.picky.is_empty()
            && let Some((&(first, key), _)) = self.picky.range((app, AskKey::FIRST)..).next()
            && first == app
        {
            self.unpark_ask(app, key);
        }
        self.wake_gang(app);
    }

    pub(super) fn unpark_ask(&mut self, app: AppKey, key: AskKey) {
        if !self.picky.is_empty() && self.picky.remove(&(app, key)).is_some() {
            self.edit_ask(app, key, |ask| (ask.parked, ask.parked_borrowing) = (false, false));
        }
    }

    /// Parks an application whose user is over their limit.
    pub(super) fn park_user(&mut self, key: AppKey, part: Part) {
        let app = &mut self.apps[key];
        app.seats[part].over_user_limit = true;
        let parked = &mut self.users[app.user].seats[part].parked;
        if parked.is_empty() {
            let user = ParkedUser { key: app.user, share: 0.0, is_active: false };
            self.queues[app.leaf].lanes[part].parked_users.push(user);
        }
        parked.push(key);
        self.mark_seat_stale(key, part);
    }

    /// Wakes the users who are no longer over their limit, in every leaf that has changed. It leaves only
    /// live applications among the stale seats.
    pub(super) fn wake_stale_users(&mut self) {
        for index in (0..self.agenda.seats.len()).rev() {
            let (key, part) = self.agenda.seats[index];
            match self.apps.get(key) {
                Some(app) => self.mark_lane_stale(app.leaf, part),
                None => _ = self.agenda.seats.swap_remove(index),
            }
        }
        for index in 0..self.agenda.lanes.len() {
            let (leaf, part) = self.agenda.lanes[index];
            if self.queues.contains_key(leaf) {
                self.wake_users(leaf, part);
            }
        }
    }

    /// The same in one leaf.
    pub(crate) fn wake_users(&mut self, leaf: QueueKey, part: Part) {
        let lane = self.lane(leaf, part);
        if !lane.parked_users.is_empty() || lane.all_users_parked {
            self.review_parked_users(leaf, part);
        }
    }

    fn review_parked_users(&mut self, leaf: QueueKey, part: Part) {
        let (mut index, mut active, mut bounds) = (0, 0, self.user_bounds(leaf, part));
        loop {
            let rest = &self.lane(leaf, part).parked_users[index..];
            for parked in rest.iter().take_while(|parked| bounds.settle(parked.share) == Some(true)) {
                (index, active) = (index + 1, active + u32::from(parked.is_active));
            }
            let Some(&ParkedUser { key, .. }) = self.lane(leaf, part).parked_users.get(index) else { break };
            let is_over = self.judge_user(leaf, part, key, &mut bounds);
            let (user, parked_users) = (&self.users[key], &mut self.queues[leaf].lanes[part].parked_users);
            if is_over {
                let share = if user.weight == 1.0 { user.seats[part].share } else { 0.0 };
                parked_users[index] = ParkedUser { key, share, is_active: user.is_active };
                (index, active) = (index + 1, active + u32::from(user.is_active));
                continue;
            }
            parked_users.swap_remove(index);
            while let Some(app) = self.users[key].seats[part].parked.pop() {
                self.apps[app].seats[part].over_user_limit = false;
                self.mark_seat_stale(app, part);
            }
        }
        let queue = &mut self.queues[leaf];
        queue.lanes[part].all_users_parked = active > 0 && active == queue.active_users;
    }
}
