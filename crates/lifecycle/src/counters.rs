//! What has happened since start-up, counted for monitoring. None of it is stored, or decides anything.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use indexmap::IndexMap;
use mohair_model::{
    Allocation, ApplicationId, ApplicationState, AttemptId, Exit, ExitCause, ExitCounts, FinalStatus,
    Histogram, Resources, Timestamp, Uptime,
};
use mohair_scheduler::{ANY, AskRow};
use rustc_hash::FxBuildHasher;

use crate::container::Phase;
use crate::{Cluster, Container};

/// Users can make queues. What happens in further ones is counted at the root.
pub const COUNTED_QUEUES_MAX: usize = 2000;
const BATCHES_MAX: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// By the path of the leaf where it happened.
    pub queues: IndexMap<Arc<str>, QueueCounters, FxBuildHasher>,
    /// Applications that no queue took.
    pub rejected: u64,
    /// From a master's grant until its node has taken it, and from then until it registers.
    pub master_launches: Histogram,
    pub master_registrations: Histogram,
    /// The latest second that had a grant, its grants, and those of the second before it.
    latest_grants: (i64, u64, u64),
}

#[derive(Clone, Debug, Default)]
pub struct QueueCounters {
    pub admitted: u64,
    pub ends: Ends,
    pub unmanaged_ends: Ends,
    /// From ask to grant. A master is asked for when its attempt starts.
    pub master_waits: Histogram,
    pub worker_waits: Histogram,
    pub exits: ExitCounts,
    pub preempted_containers: u64,
    pub preempted: Resources,
    /// Multiplied by the time that they had been held.
    pub preempted_ms: Resources,
}

/// Applications, by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ends {
    pub succeeded: u64,
    /// Its master finished, and did not report success.
    pub gave_up: u64,
    pub failed: u64,
    pub killed: u64,
}

/// When an attempt asked for the containers that it still wants, by priority and request id.
#[derive(Debug, Default)]
pub(crate) struct AskTimes(BTreeMap<(i32, i64), VecDeque<(Uptime, u32)>>);

impl Counters {
    pub fn grants_in_the_second_before(&self, now: Timestamp) -> u64 {
        let (second, latest, before) = self.latest_grants;
        match now.0 / 1000 - second {
            0 => before,
            1 => latest,
            _ => 0,
        }
    }

    fn of(&mut self, queue: &Arc<str>) -> &mut QueueCounters {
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
        self.ends.add(more.ends);
        self.unmanaged_ends.add(more.unmanaged_ends);
        self.master_waits.add(&more.master_waits);
        self.worker_waits.add(&more.worker_waits);
        self.exits.add(&more.exits);
        self.preempted_containers += more.preempted_containers;
        self.preempted += &more.preempted;
        self.preempted_ms += &more.preempted_ms;
    }
}

impl Ends {
    fn add(&mut self, more: Self) {
        self.succeeded += more.succeeded;
        self.gave_up += more.gave_up;
        self.failed += more.failed;
        self.killed += more.killed;
    }
}

impl AskTimes {
    /// A row gives the number wanted in all. The oldest wishes are granted first, and the newest withdrawn first.
    pub fn note(&mut self, rows: &[AskRow], now: Uptime) {
        for row in rows.iter().filter(|row| row.place == ANY) {
            let key = (row.priority, row.request_id);
            if row.count == 0 {
                self.0.remove(&key);
                continue;
            }
            let (batches, mut left) = (self.0.entry(key).or_default(), row.count);
            batches.retain_mut(|(_, count)| {
                *count = left.min(*count);
                left -= *count;
                *count > 0
            });
            if batches.len() == BATCHES_MAX {
                batches[BATCHES_MAX - 1].1 += left;
            } else if left > 0 {
                batches.push_back((now, left));
            }
        }
    }

    fn take_oldest(&mut self, priority: i32, request_id: i64) -> Option<Uptime> {
        let batches = self.0.get_mut(&(priority, request_id))?;
        let (asked, count) = batches.pop_front()?;
        if count > 1 {
            batches.push_front((asked, count - 1));
        } else if batches.is_empty() {
            self.0.remove(&(priority, request_id));
        }
        Some(asked)
    }
}

impl Cluster {
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn count_admission(&mut self, id: ApplicationId) {
        self.counters.of(&self.applications[&id].queue).admitted += 1;
    }

    pub(crate) fn count_end(&mut self, id: ApplicationId) {
        let app = &self.applications[&id];
        // Its queue is then whatever its submitter wrote.
        if app.attempts.is_empty() {
            self.counters.rejected += 1;
            return;
        }
        let mut end = Ends::default();
        *match (app.state, app.final_status) {
            (ApplicationState::Killed, _) => &mut end.killed,
            (ApplicationState::Failed, _) => &mut end.failed,
            (_, FinalStatus::Succeeded) => &mut end.succeeded,
            _ => &mut end.gave_up,
        } = 1;
        let queue = self.counters.of(&app.queue);
        queue.ends.add(end);
        if app.is_unmanaged() {
            queue.unmanaged_ends.add(end);
        }
    }

    pub(crate) fn count_grant(&mut self, allocation: &Allocation) {
        let (now, counters) = (self.now, &mut self.counters);
        let (second, count, _) = counters.latest_grants;
        let so_far = if second == now.0 / 1000 { count } else { 0 };
        counters.latest_grants = (now.0 / 1000, so_far + 1, counters.grants_in_the_second_before(now));

        let Some(app) = self.applications.get_mut(&allocation.id.application()) else { return };
        let (queue, Some(attempt)) = (counters.of(&app.queue), app.attempts.last_mut()) else { return };
        if allocation.is_master {
            queue.master_waits.observe(now.since(attempt.started));
        } else {
            let asked = attempt.session.asked.take_oldest(allocation.priority, allocation.request_id);
            queue.worker_waits.observe(self.uptime.since(asked.unwrap_or(self.uptime)));
        }
    }

    /// `exit` is `None` for one that never ran.
    pub(crate) fn count_exit(
        &mut self,
        Container { allocation, phase, .. }: &Container,
        exit: Option<&Exit>,
    ) {
        let queue = self.counters.of(&self.applications[&allocation.id.application()].queue);
        // Hadoop's nodes are not told why they are to stop it.
        match (exit, *phase) {
            (None | Some(Exit { cause: ExitCause::StoppedByManager, .. }), Phase::Stopping(cause)) => {
                queue.exits.count(mohair_model::exit_status::ABORTED, cause);
            }
            (Some(exit), _) => queue.exits.count(exit.status, exit.cause),
            (None, _) => {}
        }
        if *phase == Phase::Stopping(ExitCause::Preempted) {
            queue.preempted_containers += 1;
            queue.preempted += &allocation.size.charged;
            queue.preempted_ms += &allocation.size.charged.times(self.now.0 - allocation.created.0);
        }
    }

    pub(crate) fn count_master_launch(&mut self, id: AttemptId) {
        let master = self.attempt(id).and_then(|attempt| self.container(attempt.master.as_ref()?.0));
        if let Some(granted) = master.map(|master| master.allocation.created) {
            self.counters.master_launches.observe(self.now.since(granted));
        }
    }

    /// Call it before the registration, while the launch is the last that was heard of the master.
    pub(crate) fn count_master_registration(&mut self, id: AttemptId) {
        let first = self.attempt(id).filter(|it| it.master.is_some() && it.registration.is_none());
        if let Some(launched) = first.filter(|it| !it.awaits_launch()).map(|it| it.last_heard) {
            self.counters.master_registrations.observe(self.uptime.since(launched));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_grant_answers_the_oldest_wish_that_was_not_withdrawn() {
        let mut times = AskTimes::default();
        for (now, count) in [(10, 2), (20, 2), (30, 5), (40, 3), (50, 4)] {
            times.note(&[AskRow::anywhere(1, Resources::new(1, 1), count)], Uptime(now));
        }
        assert_eq!(times.take_oldest(2, 0), None);
        let asked: Vec<_> = std::iter::from_fn(|| times.take_oldest(1, 0)).map(|it| it.0).collect();
        assert_eq!(asked, [10, 10, 30, 50]);
        assert!(times.0.is_empty());
    }

    #[test]
    fn queues_past_the_limit_are_counted_at_the_root() {
        let mut counters = Counters::default();
        for number in (0..COUNTED_QUEUES_MAX + 5).chain([0]) {
            counters.of(&format!("root.{number}").into()).admitted += 1;
        }
        assert_eq!(counters.queues.len(), COUNTED_QUEUES_MAX + 1);
        assert_eq!([counters.queues["root"].admitted, counters.queues["root.0"].admitted], [5, 2]);
    }
}
