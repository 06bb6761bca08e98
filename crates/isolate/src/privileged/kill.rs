//! Decides when a container's processes get SIGKILL.

use std::time::Duration;

use crate::container::TerminationReason;
use crate::countdown::Countdown;

/// The time between rounds of SIGKILL. A second round catches processes that forked during the first.
const KILL_INTERVAL: Duration = Duration::from_millis(20);
const GRACE_MAX: Duration = Duration::from_secs(24 * 3600);

/// The kill schedule of one container.
///
/// A stop or a memory violation schedules the first kill. The supervisor's loop wakes up by
/// [`Self::next_wait`], kills when [`Self::is_due`], and calls [`Self::schedule_next_round`].
#[derive(Debug, Default)]
pub(super) struct KillTimer {
    next_kill: Option<Countdown>,
    memory_violation: Option<TerminationReason>,
}

impl KillTimer {
    /// Whether the container is being terminated.
    pub fn is_scheduled(&self) -> bool {
        self.next_kill.is_some()
    }

    pub fn is_due(&mut self) -> bool {
        self.next_kill.as_mut().is_some_and(Countdown::has_expired)
    }

    /// How long the supervisor may sleep, if a kill is scheduled.
    pub fn next_wait(&mut self) -> Option<Duration> {
        self.next_kill.as_mut().map(|countdown| countdown.next_wait().unwrap_or_default())
    }

    /// Schedules a kill after `grace`, unless one is due sooner.
    pub fn schedule_within(&mut self, grace: Duration) {
        let grace = grace.min(GRACE_MAX);
        self.next_kill.get_or_insert_with(|| Countdown::new(grace)).shorten_to(grace);
    }

    /// Schedules an immediate kill. Only the first violation is kept, since later ones follow from it.
    pub fn schedule_for_memory(&mut self, violation: TerminationReason) {
        if self.memory_violation.is_none() {
            self.memory_violation = Some(violation);
            self.next_kill = Some(Countdown::new(Duration::ZERO));
        }
    }

    pub fn schedule_next_round(&mut self) {
        self.next_kill = Some(Countdown::new(KILL_INTERVAL));
    }

    pub fn memory_violation(&self) -> Option<&TerminationReason> {
        self.memory_violation.as_ref()
    }
}
