//! The times at which the scheduler has something to do without any event.

use std::collections::{BTreeMap, BTreeSet};

use mohair_model::Timestamp;

use crate::apps::AskKey;
use crate::keys::{AppKey, NodeKey, QueueKey};

/// The record that a timer names may have been removed by the time that it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The wait after start-up ends, and the nodes begin to bound the size of a container.
    Startup,
    /// The last pass stopped at its limit of steps, and left work undone.
    Unfinished,
    /// The nodes that changed in quick succession are counted together.
    NodeCount,
    /// An ask will accept nodes that are farther away.
    Locality(AppKey, AskKey),
    /// Other queues have changed, so the limits on masters may have grown.
    Masters,
    /// Reservations on nodes where nothing ends are moved.
    Reservations,
    /// The grace period of a warned container on this node ends.
    Kill(NodeKey),
    /// A round of preemption starts.
    Preemption,
    /// A queue that was created on demand is removed, if it is still empty.
    IdleQueue(QueueKey),
}

impl Timer {
    pub fn preempts(self) -> bool {
        matches!(self, Self::Kill(_) | Self::Preemption)
    }
}

/// The timers that are running. Each [`Timer`] runs at most once at a time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timers {
    deadlines: BTreeMap<Timer, Timestamp>,
    in_order: BTreeSet<(Timestamp, Timer)>,
    /// A copy of the first time in `in_order`, which every step of a pass reads.
    next_deadline: Option<Timestamp>,
}

impl Timers {
    /// Starts a timer, or moves it if it is running.
    pub fn set(&mut self, timer: Timer, deadline: Timestamp) {
        if let Some(previous) = self.deadlines.insert(timer, deadline) {
            self.in_order.remove(&(previous, timer));
        }
        self.in_order.insert((deadline, timer));
        self.next_deadline = self.in_order.first().map(|&(deadline, _)| deadline);
    }

    pub fn set_unless_running(&mut self, timer: Timer, deadline: Timestamp) {
        if !self.deadlines.contains_key(&timer) {
            self.set(timer, deadline);
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline
    }

    /// Stops and returns the earliest timer that is due and that `accepts`.
    pub fn pop_due(&mut self, now: Timestamp, accepts: fn(Timer) -> bool) -> Option<Timer> {
        self.next_deadline.filter(|&deadline| deadline <= now)?;
        let mut due = self.in_order.iter().take_while(|&&(deadline, _)| deadline <= now);
        let &(deadline, timer) = due.find(|&&(_, timer)| accepts(timer))?;
        self.in_order.remove(&(deadline, timer));
        self.deadlines.remove(&timer);
        self.next_deadline = self.in_order.first().map(|&(deadline, _)| deadline);
        Some(timer)
    }
}
