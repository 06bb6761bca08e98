//! What events leave for the next call of `schedule` to do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mohair_model::Timestamp;

use crate::state::{AppKey, AskKey, Line, NodeKey, Part, QueueKey, Scheduler};

/// How often reservations are looked at again.
const RESERVATION_REVIEW: Duration = Duration::from_secs(30);

/// Keys in here may name things that have since been removed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Agenda {
    /// The queue tree or the labels changed.
    pub limits: bool,
    /// Nodes that have joined, changed or left since the limits were last worked out, and when that was.
    pub uncounted_nodes: Vec<NodeKey>,
    pub counted_at: Timestamp,
    /// A Fair queue began or ceased to run anything.
    pub fair_shares: bool,
    /// There is a new class of size, which no node knows of yet.
    pub all_nodes: bool,
    pub nodes: Vec<NodeKey>,
    pub seats: Vec<(AppKey, Part)>,
    /// Leaves whose ancestors have yet to hear of a change.
    pub lanes: Vec<(QueueKey, Part)>,
    /// Nodes where a reservation may now be met, or a warning withdrawn.
    pub reserved_nodes: BTreeSet<NodeKey>,
    /// Room was freed, or a limit eased, somewhere.
    pub has_freed: bool,
    /// Applications that no index can wake, and that try again whenever room is freed.
    pub retry_on_release: BTreeSet<AppKey>,

    /// Applications behind a limit on running ones, in their turn.
    pub queued: Line<QueueKey>,
    pub newly_queued: Vec<AppKey>,
    pub queued_may_run: bool,
    /// Leaves whose masters or running applications changed, and whether a waiting master may start for it.
    pub leaves: BTreeMap<QueueKey, bool>,
    pub leaves_awaiting_master: BTreeSet<QueueKey>,

    /// Timers that start counting when the time is next known.
    starting: Vec<(Timer, Duration)>,
    due_at: BTreeMap<Timer, Timestamp>,
    in_order: BTreeSet<(Timestamp, Timer)>,
    /// The first time in `in_order`, which every step looks at.
    next_deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// See `Scheduler::started_up`.
    Startup,
    /// The last call left work undone.
    Unfinished,
    /// Nodes that changed in quick succession are counted together.
    NodeCount,
    /// An ask will take a node farther away.
    Locality(AppKey, AskKey),
    /// Other queues have changed, so the limits on masters may have grown.
    Masters,
    Reservations,
    Kill(NodeKey),
    Preemption,
    IdleQueue(QueueKey),
}

impl Timer {
    pub fn preempts(self) -> bool {
        matches!(self, Self::Kill(_) | Self::Preemption)
    }
}

impl Agenda {
    /// Whether there are limits to work out, reservations to meet or applications to start.
    pub fn has_chores(&self) -> bool {
        let counts = self.uncounted_nodes.len()
            + self.reserved_nodes.len()
            + self.newly_queued.len()
            + self.leaves.len();
        self.limits || self.fair_shares || self.queued_may_run || counts > 0
    }

    pub fn start_timer(&mut self, timer: Timer, delay: Duration) {
        self.starting.push((timer, delay));
    }

    pub fn set_timer(&mut self, timer: Timer, at: Timestamp) {
        if let Some(earlier) = self.due_at.insert(timer, at) {
            self.in_order.remove(&(earlier, timer));
        }
        self.in_order.insert((at, timer));
        self.next_deadline = self.in_order.first().map(|&(at, _)| at);
    }

    /// Sets a timer unless it is already running.
    pub fn keep_timer(&mut self, timer: Timer, at: Timestamp) {
        if !self.due_at.contains_key(&timer) {
            self.set_timer(timer, at);
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline
    }

    pub fn is_anything_due(&self, now: Timestamp) -> bool {
        self.next_deadline.is_some_and(|at| at <= now)
    }

    /// Has every leaf with a waiting master reviewed.
    pub fn recheck_masters(&mut self) {
        self.leaves
            .extend(std::mem::take(&mut self.leaves_awaiting_master).into_iter().map(|leaf| (leaf, true)));
    }

    pub fn start_counting(&mut self, now: Timestamp) {
        if !self.starting.is_empty() {
            for (timer, delay) in std::mem::take(&mut self.starting) {
                self.set_timer(timer, now + delay);
            }
        }
    }

    pub fn pop_due(&mut self, now: Timestamp, kind: fn(Timer) -> bool) -> Option<Timer> {
        let &(at, timer) =
            self.in_order.iter().take_while(|&&(at, _)| at <= now).find(|&&(_, timer)| kind(timer))?;
        self.in_order.remove(&(at, timer));
        self.due_at.remove(&timer);
        self.next_deadline = self.in_order.first().map(|&(at, _)| at);
        Some(timer)
    }
}

impl Scheduler {
    /// Periodic timers run only while they have work, so that an idle cluster sleeps.
    pub(super) fn keep_timers_running(&mut self) {
        if self.now < self.started_up {
            self.agenda.keep_timer(Timer::Startup, self.started_up);
        }
        if !self.reservations.is_empty() {
            self.agenda.keep_timer(Timer::Reservations, self.now + RESERVATION_REVIEW);
        }
        if let Some(preemption) = self.policy.preemption.as_ref().filter(|rules| !rules.observe_only)
            && self.open_asks > 0
        {
            self.agenda
                .keep_timer(Timer::Preemption, self.now + preemption.interval.max(Duration::from_millis(1)));
        }
    }
}
