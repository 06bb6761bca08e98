//! Parking what cannot be served for a reason that no index shows, and waking it when that reason changes.
//!
//! A parked ask, gang or application is left out of what is published, so a pass does not meet it again.

use std::hash::BuildHasher;
use std::sync::Arc;

use mohair_model::Timestamp;
use rustc_hash::FxBuildHasher;

use super::app::{FailedTry, Phase};
use super::applications::{Applications, ParkedAsk};
use super::ask::{AskKey, LocalityLevel};
use crate::index::{Class, ClassSet};
use crate::keys::{AppKey, PartitionIndex, QueueKey};
use crate::queues::QueueTree;

/// Where an ask found no node.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Parking {
    OwnPartition,
    /// The partitions that lend their idle nodes.
    Borrowing,
}

fn bloom_filter<'a>(places: impl IntoIterator<Item = &'a Arc<str>>) -> u128 {
    places.into_iter().fold(0, |filter, place| filter | 1 << (FxBuildHasher.hash_one(place) % 128))
}

/// Asks that no node suits.
impl Applications {
    /// Parks an ask until a node at `level` or nearer gains room, in its own partition or in those that lend.
    pub fn park_ask(
        &mut self,
        queues: &mut QueueTree,
        app: AppKey,
        key: AskKey,
        level: LocalityLevel,
        parking: Parking,
    ) {
        self.edit_ask(queues, app, key, |ask| match parking {
            Parking::OwnPartition => ask.parked = true,
            Parking::Borrowing => ask.parked_borrowing = true,
        });
        let ask = &self.apps[app].asks[&key];
        let goes_anywhere = ask.relaxed && level == LocalityLevel::Anywhere;
        let places = if goes_anywhere { u128::MAX } else { bloom_filter(ask.places().acceptable()) };
        self.parked_asks.insert((app, key), ParkedAsk { class: ask.class, level, places });
        if ask.class == Class::OTHER {
            self.retry_on_release.insert(app);
        }
    }

    /// Starts an ask's wait for a nearer node, unless it has already started.
    pub fn start_locality_wait(&mut self, queues: &mut QueueTree, app: AppKey, key: AskKey, now: Timestamp) {
        self.edit_ask(queues, app, key, |ask| _ = ask.places_mut().waiting_since.get_or_insert(now));
    }

    pub fn has_parked_asks(&self) -> bool {
        !self.parked_asks.is_empty()
    }

    pub fn is_ask_parked(&self, app: AppKey, key: AskKey) -> bool {
        self.parked_asks.contains_key(&(app, key))
    }

    /// The parked asks that might use a node with these `places`, which has `gained` room for some classes.
    /// Each comes with the farthest level that it accepts.
    pub fn parked_asks_for(
        &self,
        places: [&Arc<str>; 3],
        gained: ClassSet,
    ) -> impl Iterator<Item = (AppKey, AskKey, LocalityLevel)> {
        let places = bloom_filter(places);
        let might_use =
            move |parked: &ParkedAsk| parked.places & places != 0 && gained.contains(parked.class);
        let matching = self.parked_asks.iter().filter(move |(_, parked)| might_use(parked));
        matching.map(|(&(app, key), parked)| (app, key, parked.level))
    }

    /// Lets an ask try again. The ask and its application may have been removed.
    pub fn unpark_ask(&mut self, queues: &mut QueueTree, app: AppKey, key: AskKey) {
        if self.parked_asks.remove(&(app, key)).is_some() {
            self.edit_ask(queues, app, key, |ask| ask.unpark());
        }
    }

    /// Lets all of an application's asks try again, and its gang too.
    pub fn unpark(&mut self, queues: &mut QueueTree, app: AppKey) {
        // `Master` is the lowest key that an ask can have.
        while let Some((&(owner, key), _)) = self.parked_asks.range((app, AskKey::Master)..).next()
            && owner == app
        {
            self.unpark_ask(queues, app, key);
        }
        self.unpark_gang(app);
    }

    /// Wakes what no index can: gangs, and asks in [`Class::OTHER`]. Returns whether there were any.
    pub fn unpark_unindexed(&mut self, queues: &mut QueueTree) -> bool {
        if self.retry_on_release.is_empty() {
            return false;
        }
        for app in std::mem::take(&mut self.retry_on_release) {
            if self.apps.contains_key(app) {
                self.unpark(queues, app);
            }
        }
        true
    }
}

/// Gangs.
impl Applications {
    /// Parks a gang until room is freed.
    pub fn park_gang(&mut self, key: AppKey, last_try: Option<Box<FailedTry>>) {
        if let Some(gang) = &mut self.apps[key].gang {
            gang.parked = true;
            gang.last_try = last_try;
        }
        self.retry_on_release.insert(key);
        self.mark_all_stale(key);
    }

    pub fn unpark_gang(&mut self, key: AppKey) {
        if self.apps[key].gang.as_mut().is_some_and(|gang| std::mem::take(&mut gang.parked)) {
            self.mark_all_stale(key);
        }
    }

    /// From now on the attempt's containers are granted one by one.
    pub fn end_gang(&mut self, key: AppKey) {
        self.apps[key].gang = None;
        self.mark_all_stale(key);
    }
}

/// Users who are over the user limit.
impl Applications {
    pub fn park_for_user_limit(&mut self, queues: &mut QueueTree, key: AppKey, partition: PartitionIndex) {
        let app = &mut self.apps[key];
        app.partitions[partition].is_over_user_limit = true;
        queues.park_app(app.user, partition, key);
        self.mark_stale(key, partition);
    }

    /// In every leaf that has changed, wakes the applications whose user is no longer over the limit.
    pub fn unpark_users(&mut self, queues: &mut QueueTree) {
        for &(key, partition) in &self.stale {
            if let Some(app) = self.apps.get(key) {
                queues.mark_stale(app.leaf, partition);
            }
        }
        queues.wake_users(|key, partition| {
            self.apps[key].partitions[partition].is_over_user_limit = false;
            self.mark_stale(key, partition);
        });
    }
}

/// Whole leaves.
impl Applications {
    /// Lets everything that a leaf's applications ask for try again.
    pub fn unpark_leaf(&mut self, queues: &mut QueueTree, leaf: QueueKey) {
        let Some(mut askers) = self.askers.remove(&leaf) else { return };
        askers.retain(|&key| {
            self.unpark(queues, key);
            self.mark_all_stale(key);
            let app = &mut self.apps[key];
            app.is_asker = app.open_asks > 0;
            app.is_asker
        });
        if !askers.is_empty() {
            self.askers.insert(leaf, askers);
        }
    }

    /// Whether an application's listing among the askers of its leaf agrees with the application.
    pub fn is_asker_listed_rightly(&self, key: AppKey) -> bool {
        let app = &self.apps[key];
        let must_be_listed = app.is_asker || (app.phase == Phase::Active && app.open_asks > 0);
        self.askers.get(&app.leaf).is_some_and(|askers| askers.contains(&key)) == must_be_listed
    }

    /// Updates the askers and the active users of a leaf, after a change to an application's phase or asks.
    pub(super) fn update_activity(&mut self, queues: &mut QueueTree, key: AppKey) {
        let app = &mut self.apps[key];
        if !app.is_asker && app.open_asks > 0 && app.phase == Phase::Active {
            app.is_asker = true;
            self.askers.entry(app.leaf).or_default().insert(key);
        }
        if queues.update_activity(app.user) {
            self.mark_all_stale(key);
        }
    }

    pub(super) fn remove_asker(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        app.is_asker = false;
        if let Some(askers) = self.askers.get_mut(&app.leaf) {
            askers.remove(&key);
            if askers.is_empty() {
                self.askers.remove(&app.leaf);
            }
        }
    }
}
