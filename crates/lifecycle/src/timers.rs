//! The core's timers.

use std::collections::BTreeSet;

use mohair_model::{ApplicationId, AttemptId, NodeId, Uptime};
use rustc_hash::FxHashMap;

/// Something to do at a later uptime.
///
/// Heartbeats are too many to move a timer each. A timer for silence therefore checks, when it fires, when its
/// master or node was last heard, and sets itself again if that was recent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    MasterSilence(AttemptId),
    NodeSilence(NodeId),
    /// A node that was set aside gets containers again.
    SetAside(NodeId),
    /// The first of an application's acquired containers may have run out of time to start.
    StartExpiry(ApplicationId),
    Lifetime(ApplicationId),
    Checkpoint(ApplicationId),
    /// Grants resume after a restart, even if some nodes are still absent.
    RecoveryWait,
    /// The nodes that are still absent after a restart are lost.
    AbsentNodes,
}

/// The timers that are set, each at most once.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    due: FxHashMap<Timer, Uptime>,
    queue: BTreeSet<(Uptime, Timer)>,
}

impl Timers {
    /// Sets a timer, or moves it if it is set already.
    pub fn set(&mut self, timer: Timer, due: Uptime) {
        self.cancel(&timer);
        self.due.insert(timer.clone(), due);
        self.queue.insert((due, timer));
    }

    /// Sets a timer, but leaves it as it is if it is set already.
    pub fn set_if_unset(&mut self, timer: Timer, due: Uptime) {
        if self.due(&timer).is_none() {
            self.set(timer, due);
        }
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, due)) = self.due.remove_entry(timer) {
            self.queue.remove(&(due, timer));
        }
    }

    pub fn due(&self, timer: &Timer) -> Option<Uptime> {
        self.due.get(timer).copied()
    }

    pub fn first_due(&self) -> Option<Uptime> {
        self.queue.first().map(|&(due, _)| due)
    }

    /// Takes out the earliest timer, if it is due by `now`.
    pub fn pop_due(&mut self, now: Uptime) -> Option<Timer> {
        self.first_due().filter(|&due| due <= now)?;
        let (_, timer) = self.queue.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }
}
