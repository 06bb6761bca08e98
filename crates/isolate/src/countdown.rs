//! A time limit that does not run while this process is stopped.

use std::time::{Duration, Instant};

const STEP_MIN: Duration = Duration::from_millis(10);
const STEP_MAX: Duration = Duration::from_secs(1);

/// A timeout that ignores the time during which the process was stopped.
///
/// The monotonic clock keeps running through SIGSTOP, so a plain deadline can pass before its owner had any
/// chance to act. The owner of a countdown instead sleeps for [`Self::next_wait`] in a loop, and a step that
/// overruns counts as two steps at most.
#[derive(Clone, Copy, Debug)]
pub struct Countdown {
    left: Duration,
    step: Duration,
    last_reading: Instant,
}

impl Countdown {
    pub fn new(limit: Duration) -> Self {
        Self { left: limit, step: (limit / 10).clamp(STEP_MIN, STEP_MAX), last_reading: Instant::now() }
    }

    /// The longest that the caller may wait before it asks again. `None` once the time is up.
    pub fn next_wait(&mut self) -> Option<Duration> {
        self.next_wait_at(Instant::now())
    }

    pub fn has_expired(&mut self) -> bool {
        self.next_wait().is_none()
    }

    pub(crate) fn shorten_to(&mut self, limit: Duration) {
        if limit < self.left {
            *self = Self::new(limit);
        }
    }

    fn next_wait_at(&mut self, now: Instant) -> Option<Duration> {
        let elapsed = now.saturating_duration_since(self.last_reading);
        self.last_reading = now;
        self.left = self.left.saturating_sub(elapsed.min(self.step * 2));
        (!self.left.is_zero()).then(|| self.left.min(self.step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hours_pause_costs_two_steps() {
        let mut countdown = Countdown::new(Duration::from_secs(30));
        let resumed = countdown.last_reading + Duration::from_secs(3600);
        let mut now = resumed;
        while let Some(wait) = countdown.next_wait_at(now) {
            now += wait;
        }
        assert_eq!(now - resumed, Duration::from_secs(28));
    }
}
