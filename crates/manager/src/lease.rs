//! The time until which no other ResourceManager can be active.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

/// The right to act as the active ResourceManager, which ends at a deadline unless it is extended first. The
/// election extends it, and the core checks it before each step and each reply. Clones share the deadline,
/// and a lease that has ended cannot be revived.
#[derive(Clone, Debug)]
pub struct LeaderLease(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The deadline, on the clock of [`since_boot`]. It is zero once the lease has ended.
    deadline_ms: AtomicU64,
    revoked: Notify,
}

/// A clock that nobody can set, and that goes on while the process is stopped or the machine sleeps.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl LeaderLease {
    /// `deadline` is on the clock of [`since_boot`].
    pub fn until(deadline: Duration) -> Self {
        Self(Arc::new(Shared { deadline_ms: millis(deadline).into(), revoked: Notify::new() }))
    }

    /// The lease of a standalone ResourceManager, which no other can replace.
    pub fn endless() -> Self {
        Self::until(Duration::MAX)
    }

    pub fn extend(&self, deadline: Duration) {
        let extended = |old| (old > millis(since_boot())).then_some(millis(deadline));
        let _ = self.0.deadline_ms.fetch_update(SeqCst, SeqCst, extended);
    }

    pub fn revoke(&self) {
        self.0.deadline_ms.store(0, SeqCst);
        self.0.revoked.notify_waiters();
    }

    pub fn holds(&self) -> bool {
        self.time_left().is_some()
    }

    pub async fn ended(&self) {
        loop {
            let revoked = self.0.revoked.notified();
            let Some(left) = self.time_left() else { return };
            let _ = tokio::time::timeout(left, revoked).await;
        }
    }

    fn time_left(&self) -> Option<Duration> {
        let deadline_ms = self.0.deadline_ms.load(SeqCst);
        if deadline_ms == u64::MAX {
            return Some(Duration::MAX);
        }
        let left = Duration::from_millis(deadline_ms).checked_sub(since_boot());
        if left.is_none() {
            // A renewal that is under way must not bring the lease back.
            self.0.deadline_ms.store(0, SeqCst);
        }
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_that_comes_late_revives_nothing() {
        let hour = Duration::from_secs(3600);
        let late = LeaderLease::until(since_boot() / 2);
        let timely = LeaderLease::until(since_boot() + hour);
        late.extend(since_boot() + hour);
        assert!(!late.holds() && timely.holds());
        timely.revoke();
        timely.extend(since_boot() + hour);
        assert!(!timely.holds());
    }
}
