//! Reads the machine's clocks for the core, and tells running time from pauses and from steps of the wall clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mohair_lifecycle::Cluster;
use mohair_model::{Timestamp, Uptime};

use crate::lease::since_boot;

/// The core's thread reads the clock at least this often.
const READING_INTERVAL: Duration = Duration::from_millis(500);
/// A longer gap between two readings means that the process was stopped, or its machine suspended.
const GAP_MAX: Duration = Duration::from_secs(1);
/// The core's time of day may be this far from the wall clock before that counts as a step.
const STEP_MIN_MS: u64 = 100;
/// How many parts a [`sleep_while_running`] has.
const SLEEP_PARTS: u32 = 50;

/// Drives the cluster's two clocks. The core's thread calls [`update`](Self::update) before each call.
#[derive(Debug)]
pub struct Clock {
    /// The last value of [`since_boot`], in whole milliseconds so that rounding errors cannot add up.
    last_reading_ms: u128,
    offset: UptimeOffset,
}

/// The time of day minus the core's uptime, for other threads to read. It changes with each pause of the
/// process and each step of the wall clock.
#[derive(Clone, Debug, Default)]
pub struct UptimeOffset(Arc<AtomicI64>);

pub fn time_of_day() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Sleeps in parts, so that a pause of the process, however long, uses up at most one of them.
pub async fn sleep_while_running(time: Duration) {
    if !time.is_zero() {
        for _ in 0..SLEEP_PARTS {
            tokio::time::sleep(time / SLEEP_PARTS).await;
        }
    }
}

impl Clock {
    pub fn start(cluster: &mut Cluster, offset: UptimeOffset) -> Self {
        // No call was answered while the store was being read, so that time counts towards no expiry.
        cluster.resume_at(time_of_day());
        let mut clock = Self { last_reading_ms: since_boot().as_millis(), offset };
        clock.update(cluster);
        clock
    }

    /// How long the core's thread may wait for a call before the next [`update`](Self::update).
    pub fn time_to_wait(&self, cluster: &Cluster) -> Duration {
        let until_due = cluster.next_deadline().map_or(Duration::MAX, |due| due.since(cluster.now()));
        until_due.saturating_sub(self.gap_until(since_boot())).min(READING_INTERVAL)
    }

    /// Advances the cluster to the present, and fires the timers that are due.
    pub fn update(&mut self, cluster: &mut Cluster) {
        let before = since_boot();
        let wall = time_of_day();
        let after = since_boot();
        let gap = self.gap_until(after);
        self.last_reading_ms = after.as_millis();
        let now = cluster.now() + gap;
        if gap > GAP_MAX {
            tracing::warn!("the ResourceManager did not run for {gap:?}; no expiry counts that time");
            cluster.resume_at(now);
        } else {
            cluster.advance(now);
        }
        // If this thread was interrupted between the readings, the difference would look like a step.
        let is_one_moment = before.as_millis() == after.as_millis();
        if is_one_moment && wall.0.abs_diff(now.0) >= STEP_MIN_MS {
            tracing::warn!("the clock was set by {:+} ms; reported times follow it", wall.0 - now.0);
            cluster.set_time_of_day(wall);
        }
        self.offset.0.store(cluster.now().0 - cluster.uptime().0, Relaxed);
    }

    fn gap_until(&self, reading: Duration) -> Duration {
        let gap_ms = reading.as_millis().saturating_sub(self.last_reading_ms);
        Duration::from_millis(gap_ms.try_into().unwrap_or(u64::MAX))
    }
}

impl UptimeOffset {
    pub fn time_of_day_at(&self, uptime: Uptime) -> Timestamp {
        Timestamp(self.0.load(Relaxed).saturating_add(uptime.0))
    }
}
