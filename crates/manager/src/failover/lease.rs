//! The time until which no other ResourceManager can be active.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use mohair_wire::{Exception, RemoteError};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

/// Once it has run out, it stays so. Clones share the deadline.
#[derive(Clone, Debug)]
pub struct Lease(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Since boot. Zero once it has run out.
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

impl Lease {
    /// `deadline` is on the clock of [`since_boot`].
    pub fn until(deadline: Duration) -> Self {
        Self(Arc::new(Shared { deadline_ms: millis(deadline).into(), revoked: Notify::new() }))
    }

    /// For a ResourceManager that has no rival.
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

    /// The refusal is the one that sends clients to the next ResourceManager.
    pub fn check(&self) -> Result<(), RemoteError> {
        self.holds().then_some(()).ok_or_else(|| Exception::Standby.with("It is no longer the active one"))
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
            // Or a renewal that is under way could bring it back.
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
        let (late, timely) = (Lease::until(since_boot() / 2), Lease::until(since_boot() + hour));
        late.extend(since_boot() + hour);
        assert!(!late.holds() && timely.holds());
        timely.revoke();
        timely.extend(since_boot() + hour);
        assert_eq!(timely.check().unwrap_err().exception, Exception::Standby);
    }
}
