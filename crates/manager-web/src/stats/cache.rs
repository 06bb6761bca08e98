//! Lets all readers share one snapshot, so that many of them cost the core no more than one does.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mohair_manager::{ClientService, Result, in_background};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

use super::snapshot::Snapshot;
use super::wait::WaitReasons;

/// A snapshot is reused for this many times what it cost the core. A small cluster's is therefore always fresh.
const KEPT_PER_COST: u32 = 20;
const KEPT_MAX: Duration = Duration::from_secs(5);
/// After waiting this long for a snapshot that another reader is taking, a reader accepts an expired one.
const WAIT_MAX: Duration = Duration::from_secs(1);
/// An expired snapshot is accepted for at most this long after it expired.
const STALE_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct SnapshotCache {
    /// The reader that takes a snapshot holds this lock, which makes the others wait for its result.
    reasons: Mutex<WaitReasons>,
    /// The latest snapshot, and when it expires.
    latest: watch::Sender<Option<(Arc<Snapshot>, Instant)>>,
    items: AtomicUsize,
}

impl SnapshotCache {
    /// Returns a recent snapshot, and takes a new one if there is none.
    pub async fn get(&self, service: &ClientService) -> Result<Arc<Snapshot>> {
        let mut reasons = match self.lock_or_reuse().await {
            ControlFlow::Continue(reasons) => reasons,
            ControlFlow::Break(snapshot) => return Ok(snapshot),
        };
        let mut reader = service.reader();
        let snapshot = Arc::new(Snapshot::take(&mut reader, &mut reasons, service.started()).await?);
        let items = snapshot.applications.len() + snapshot.nodes.len() + snapshot.queues.len();
        self.items.store(items, Relaxed);
        let expires = Instant::now() + (reader.spent * KEPT_PER_COST).min(KEPT_MAX);
        let previous = self.latest.send_replace(Some((snapshot.clone(), expires)));
        // Freeing a large snapshot takes long too.
        tokio::spawn(in_background(items, move || drop(previous)));
        Ok(snapshot)
    }

    /// How many applications, nodes and queues the latest snapshot has.
    pub fn items(&self) -> usize {
        self.items.load(Relaxed)
    }

    /// Returns either a snapshot that is recent enough, or the lock for taking a new one.
    async fn lock_or_reuse(&self) -> ControlFlow<Arc<Snapshot>, MutexGuard<'_, WaitReasons>> {
        let asked = Instant::now();
        let reuse_latest = |grace: Duration| {
            let latest = self.latest.borrow().clone().filter(|(_, expires)| asked < *expires + grace);
            latest.map_or(ControlFlow::Continue(()), |(snapshot, _)| ControlFlow::Break(snapshot))
        };
        let reasons = match timeout(WAIT_MAX, self.reasons.lock()).await {
            Ok(reasons) => reasons,
            Err(_) => {
                reuse_latest(STALE_MAX)?;
                self.reasons.lock().await
            }
        };
        reuse_latest(Duration::ZERO)?;
        ControlFlow::Continue(reasons)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_gets_the_latest_snapshot_while_the_next_one_is_slow_to_come() {
        let cache = SnapshotCache::default();
        cache.latest.send_replace(Some((Arc::default(), Instant::now())));

        let first_reader = cache.lock_or_reuse().await;
        assert!(first_reader.is_continue());
        assert!(cache.lock_or_reuse().await.is_break());
    }
}
