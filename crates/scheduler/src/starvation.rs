//! Since when applications have had less than they are owed, for modes that wait before they preempt.

use std::collections::BTreeMap;
use std::time::Duration;

use mohair_model::Timestamp;

use crate::keys::AppKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shortfall {
    /// The application is below its part of its queue's fair share.
    FairShare,
    /// The application's queue is below its minimum.
    Minimum,
}

/// Each round of preemption reports who is short, and asks who has been so for long enough.
#[derive(Clone, Debug, Default)]
pub(crate) struct Starvation {
    since: BTreeMap<(AppKey, Shortfall), Timestamp>,
}

impl Starvation {
    /// Takes all the shortfalls that there are `now`. One that was already known keeps its time.
    pub fn update(&mut self, shortfalls: Vec<(AppKey, Shortfall)>, now: Timestamp) {
        let dated = shortfalls.into_iter().map(|key| (key, self.since.get(&key).copied().unwrap_or(now)));
        self.since = dated.collect();
    }

    /// Whether a shortfall has lasted for `timeout`. Without a timeout it never has.
    pub fn has_lasted(
        &self,
        app: AppKey,
        shortfall: Shortfall,
        timeout: Option<Duration>,
        now: Timestamp,
    ) -> bool {
        self.since.get(&(app, shortfall)).zip(timeout).is_some_and(|(&since, timeout)| now >= since + timeout)
    }

    /// Forgets an application's shortfalls, so that its next attempt waits anew.
    pub fn forget(&mut self, app: AppKey) {
        self.since.remove(&(app, Shortfall::FairShare));
        self.since.remove(&(app, Shortfall::Minimum));
    }
}
