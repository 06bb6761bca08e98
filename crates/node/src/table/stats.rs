//! Counters for the node's metrics.

use std::time::Duration;

use mohair_model::{Allocation, Exit, ExitCounts, Histogram, Timestamp, Usage};

use crate::clock::now;

/// What has happened to this node's containers since the daemon started.
#[derive(Clone, Debug)]
pub(crate) struct ContainerStats {
    since: Timestamp,
    /// How long containers took from their admission until they were ready to launch.
    pub launches: Histogram,
    pub exits: ExitCounts,
    pub cpu_ms: u64,
    pub throttled_ms: u64,
}

impl Default for ContainerStats {
    fn default() -> Self {
        Self {
            since: now(),
            launches: Histogram::default(),
            exits: ExitCounts::default(),
            cpu_ms: 0,
            throttled_ms: 0,
        }
    }
}

impl ContainerStats {
    pub(crate) fn count_launch(&mut self, time: Duration) {
        self.launches.observe(time);
    }

    /// Adds what a container has used between its samples `before` and `usage`.
    pub(super) fn count_usage(&mut self, allocation: &Allocation, before: Option<Usage>, usage: Usage) {
        // The first reading of a container from before a restart holds time that has been counted already.
        let before = before.unwrap_or(if allocation.created < self.since { usage } else { Usage::default() });
        self.cpu_ms += usage.cpu_ms.saturating_sub(before.cpu_ms);
        self.throttled_ms += usage.throttled_ms.saturating_sub(before.throttled_ms);
    }

    pub(super) fn count_exit(&mut self, allocation: &Allocation, before: Option<Usage>, exit: &Exit) {
        self.exits.count(exit.status, exit.cause);
        if let Some(usage) = exit.usage {
            self.count_usage(allocation, before, usage);
        }
    }
}
