//! The core's two clocks, both of which the caller moves.

use std::time::Duration;

use mohair_model::{Timestamp, Uptime};

/// Records and usage go by the time of day. Timers go by [`Uptime`], so that neither a pause of the
/// ResourceManager nor a step of the wall clock makes anything expire.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    started: Timestamp,
    now: Timestamp,
    uptime: Uptime,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { started: now, now, uptime: Uptime(0) }
    }

    /// The time of day at which this run of the ResourceManager started.
    pub fn started(&self) -> Timestamp {
        self.started
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn uptime(&self) -> Uptime {
        self.uptime
    }

    /// Moves both clocks forward until the time of day is `now`.
    pub fn advance(&mut self, now: Timestamp) {
        self.uptime = self.uptime + now.since(self.now);
        self.now = self.now.max(now);
    }

    /// Moves only the time of day forward to `now`, and returns the length of that pause.
    pub fn skip_pause(&mut self, now: Timestamp) -> Duration {
        let pause = now.since(self.now);
        self.now = self.now + pause;
        pause
    }

    /// Sets the time of day, forward or back, and returns the step in milliseconds.
    pub fn set_time_of_day(&mut self, now: Timestamp) -> i64 {
        let before = std::mem::replace(&mut self.now, now);
        now.0.saturating_sub(before.0)
    }

    /// The uptime at a time of day, if there is no pause between then and now.
    pub fn uptime_at(&self, time: Timestamp) -> Uptime {
        Uptime(time.0.saturating_sub(self.now.0 - self.uptime.0))
    }

    /// The present on the scheduler's single clock, which must neither jump nor count pauses.
    pub fn scheduler_time(&self) -> Timestamp {
        self.started + self.uptime.since(Uptime(0))
    }
}
