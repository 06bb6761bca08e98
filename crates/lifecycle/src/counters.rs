//! What has happened since start-up, counted for monitoring. None of it is stored, and none of it decides anything.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use mohair_model::{
    ApplicationState, Exit, ExitCause, ExitCounts, FinalStatus, Histogram, Resources, Timestamp, exit_status,
};
use rustc_hash::FxBuildHasher;

use crate::application::Application;
use crate::container::{Container, Phase};

/// Users can make queues, so their number needs a bound. What happens in further queues is counted at the root.
pub const COUNTED_QUEUES_MAX: usize = 2000;

/// The counters of the whole cluster, from which the metrics are made.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// The counters of each leaf queue, by its path.
    pub queues: IndexMap<Arc<str>, QueueCounters, FxBuildHasher>,
    /// The number of applications that no queue took.
    pub rejected: u64,
    /// The times from the grant of a master's container until its node accepted the launch.
    pub master_launches: Histogram,
    /// The times from a master's launch until it registered.
    pub master_registrations: Histogram,
    grant_rate: GrantRate,
}

#[derive(Clone, Debug, Default)]
pub struct QueueCounters {
    pub admitted: u64,
    pub outcomes: OutcomeCounts,
    /// The part of `outcomes` that had unmanaged masters.
    pub unmanaged_outcomes: OutcomeCounts,
    /// The times from the start of an attempt to the grant of its master's container.
    pub master_waits: Histogram,
    /// The times from an ask to its grant.
    pub worker_waits: Histogram,
    pub exits: ExitCounts,
    pub preempted_containers: u64,
    pub preempted: Resources,
    /// The preempted resources, multiplied by the milliseconds that they had been held.
    pub preempted_ms: Resources,
}

/// Numbers of applications, by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutcomeCounts {
    pub succeeded: u64,
    /// The master finished, but did not report success.
    pub gave_up: u64,
    pub failed: u64,
    pub killed: u64,
}

/// The grants in the latest second that had any, and in the second before it.
#[derive(Clone, Copy, Debug, Default)]
struct GrantRate {
    second: i64,
    in_second: u64,
    in_second_before: u64,
}

impl Counters {
    /// The number of grants in the last whole second.
    pub fn grants_in_the_second_before(&self, now: Timestamp) -> u64 {
        match now.0 / 1000 - self.grant_rate.second {
            0 => self.grant_rate.in_second_before,
            1 => self.grant_rate.in_second,
            _ => 0,
        }
    }

    pub(crate) fn count_admission(&mut self, app: &Application) {
        self.of_queue(&app.queue).admitted += 1;
    }

    pub(crate) fn count_end(&mut self, app: &Application) {
        // The queue of a rejected application is whatever its submitter wrote, and may not exist.
        if app.attempts.is_empty() {
            self.rejected += 1;
            return;
        }
        let queue = self.of_queue(&app.queue);
        queue.outcomes.count(app);
        if app.is_unmanaged() {
            queue.unmanaged_outcomes.count(app);
        }
    }

    pub(crate) fn count_grant(&mut self, queue: &Arc<str>, is_master: bool, wait: Duration, now: Timestamp) {
        let second = now.0 / 1000;
        if second != self.grant_rate.second {
            let in_second_before = self.grants_in_the_second_before(now);
            self.grant_rate = GrantRate { second, in_second: 0, in_second_before };
        }
        self.grant_rate.in_second += 1;

        let queue = self.of_queue(queue);
        let waits = if is_master { &mut queue.master_waits } else { &mut queue.worker_waits };
        waits.observe(wait);
    }

    /// `exit` is `None` for a container that never ran.
    pub(crate) fn count_exit(
        &mut self,
        queue: &Arc<str>,
        container: &Container,
        exit: Option<&Exit>,
        now: Timestamp,
    ) {
        let queue = self.of_queue(queue);
        let status_and_cause = match (exit, container.phase()) {
            (Some(exit), _) => Some(container.status_and_cause(exit)),
            (None, Phase::Stopping(cause)) => Some((exit_status::ABORTED, cause)),
            (None, _) => None,
        };
        if let Some((status, cause)) = status_and_cause {
            queue.exits.count(status, cause);
        }
        if container.phase() == Phase::Stopping(ExitCause::Preempted) {
            let allocation = &container.allocation;
            queue.preempted_containers += 1;
            queue.preempted += &allocation.size.charged;
            queue.preempted_ms += &allocation.size.charged.times(now.0 - allocation.created.0);
        }
    }

    fn of_queue(&mut self, queue: &Arc<str>) -> &mut QueueCounters {
        if let Some(index) = self.queues.get_index_of(queue) {
            return &mut self.queues[index];
        }
        let has_room = self.queues.len() < COUNTED_QUEUES_MAX;
        self.queues.entry(if has_room { queue.clone() } else { "root".into() }).or_default()
    }
}

impl QueueCounters {
    pub fn add(&mut self, more: &Self) {
        self.admitted += more.admitted;
        self.outcomes.add(more.outcomes);
        self.unmanaged_outcomes.add(more.unmanaged_outcomes);
        self.master_waits.add(&more.master_waits);
        self.worker_waits.add(&more.worker_waits);
        self.exits.add(&more.exits);
        self.preempted_containers += more.preempted_containers;
        self.preempted += &more.preempted;
        self.preempted_ms += &more.preempted_ms;
    }
}

impl OutcomeCounts {
    fn count(&mut self, app: &Application) {
        match (app.state, app.final_status) {
            (ApplicationState::Killed, _) => self.killed += 1,
            (ApplicationState::Failed, _) => self.failed += 1,
            (_, FinalStatus::Succeeded) => self.succeeded += 1,
            _ => self.gave_up += 1,
        }
    }

    fn add(&mut self, more: Self) {
        self.succeeded += more.succeeded;
        self.gave_up += more.gave_up;
        self.failed += more.failed;
        self.killed += more.killed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_past_the_limit_are_counted_at_the_root() {
        let mut counters = Counters::default();
        for number in (0..COUNTED_QUEUES_MAX + 5).chain([0]) {
            counters.of_queue(&format!("root.{number}").into()).admitted += 1;
        }
        assert_eq!(counters.queues.len(), COUNTED_QUEUES_MAX + 1);
        assert_eq!([counters.queues["root"].admitted, counters.queues["root.0"].admitted], [5, 2]);
    }
}
