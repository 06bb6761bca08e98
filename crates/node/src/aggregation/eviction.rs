//! Decides when logs that could not be uploaded have to make room on a full disk.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::blocking::blocking;
use crate::health::Space;
use crate::settings::{DiskSettings, SpaceLimit};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A queue of the applications whose uploads are overdue, oldest first. Only the first watches the disks.
#[derive(Debug)]
pub(super) struct EvictionQueue {
    /// The limits for a good disk and for a full one, which are the same as for the node's health.
    limit: SpaceLimit,
    return_limit: SpaceLimit,
    /// The roots that were full at the last check. The lock is what keeps the queue in order.
    were_full: Mutex<Vec<PathBuf>>,
}

impl EvictionQueue {
    pub(super) fn new(disks: &DiskSettings) -> Self {
        let unchecked = SpaceLimit { used_percent_max: 100.0, free_mb_min: 0 };
        if disks.interval.is_some() {
            Self { limit: disks.limit, return_limit: disks.return_limit, were_full: Mutex::default() }
        } else {
            Self { limit: unchecked, return_limit: unchecked, were_full: Mutex::default() }
        }
    }

    /// Waits until the caller is first and one of its `roots` is full. The next in the queue does not look at
    /// the disks before the guard is dropped, so no more is deleted than is needed.
    pub(super) async fn wait_for_full_disk(
        &self,
        roots: &[PathBuf],
    ) -> (PathBuf, MutexGuard<'_, Vec<PathBuf>>) {
        // If the queue was empty, nobody has watched the disks since the last check.
        if let Ok(mut outdated) = self.were_full.try_lock() {
            outdated.clear();
        }
        let mut were_full = self.were_full.lock().await;
        // A disk must be full at two checks in a row, because the node first tries other ways to make room.
        loop {
            let limit_of = |root| if were_full.contains(root) { self.return_limit } else { self.limit };
            let limits = Vec::from_iter(roots.iter().map(|root| (root.clone(), limit_of(root))));
            let check = move || {
                limits.into_iter().filter_map(|(root, limit)| is_full(&root, limit).then_some(root)).collect()
            };
            let before = std::mem::replace(&mut *were_full, blocking(check).await);
            if let Some(root) = before.into_iter().find(|root| were_full.contains(root)) {
                return (root, were_full);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_full(root: &Path, limit: SpaceLimit) -> bool {
    Space::of(root).is_ok_and(|space| space.check(limit).is_err())
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_disk_that_was_full_at_an_earlier_eviction_must_fill_up_again() {
        let always_full = SpaceLimit { used_percent_max: -1.0, free_mb_min: 0 };
        let never_full = SpaceLimit { used_percent_max: 100.0, free_mb_min: 0 };
        let roots = [std::env::temp_dir()];
        let mut queue =
            EvictionQueue { limit: always_full, return_limit: always_full, were_full: Mutex::default() };
        assert_eq!(queue.wait_for_full_disk(&roots).await.0, roots[0]);

        queue.limit = never_full;
        assert!(timeout(2 * POLL_INTERVAL, queue.wait_for_full_disk(&roots)).await.is_err());
    }
}
