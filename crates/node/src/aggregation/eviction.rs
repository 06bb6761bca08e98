//! Decides when logs that could not be uploaded have to make room on a full disk.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::blocking;
use crate::health::Space;
use crate::settings::{DiskSettings, Room};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A queue of the applications whose uploads are overdue, oldest first. Only the first watches the disks.
#[derive(Debug)]
pub(super) struct EvictionQueue {
    /// What a disk must keep to, and what a full one must get back to, as for the node's health.
    to_stay: Room,
    to_return: Room,
    /// The roots that were full at the last look.
    were_full: Mutex<Vec<PathBuf>>,
}

impl EvictionQueue {
    pub(super) fn new(disks: &DiskSettings) -> Self {
        let unchecked = Room { used_percent_max: 100.0, free_mb_min: 0 };
        let (to_stay, to_return) =
            if disks.interval.is_some() { (disks.to_stay, disks.to_return) } else { (unchecked, unchecked) };
        Self { to_stay, to_return, were_full: Mutex::default() }
    }

    /// Waits until the caller is first and one of its `roots` is full. The next in the queue does not look at
    /// the disks before the guard is dropped, so no more is deleted than is needed.
    pub(super) async fn wait_for_full_disk(
        &self,
        roots: &[PathBuf],
    ) -> (PathBuf, MutexGuard<'_, Vec<PathBuf>>) {
        // If the queue was empty, nobody has watched the disks since the last look.
        if let Ok(mut outdated) = self.were_full.try_lock() {
            outdated.clear();
        }
        let mut were_full = self.were_full.lock().await;
        // A disk must be full at two looks, since the node first tries other ways to make room.
        loop {
            let room_of = |root| if were_full.contains(root) { self.to_return } else { self.to_stay };
            let rooms = Vec::from_iter(roots.iter().map(|root| (root.clone(), room_of(root))));
            let look = move || {
                rooms.into_iter().filter_map(|(root, room)| is_full(&root, room).then_some(root)).collect()
            };
            let before = std::mem::replace(&mut *were_full, blocking(look).await);
            if let Some(root) = before.into_iter().find(|root| were_full.contains(root)) {
                return (root, were_full);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_full(root: &Path, room: Room) -> bool {
    Space::of(root).is_ok_and(|space| space.check(room).is_err())
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_disk_that_was_full_at_an_earlier_eviction_must_fill_up_again() {
        let always_full = Room { used_percent_max: -1.0, free_mb_min: 0 };
        let never_full = Room { used_percent_max: 100.0, free_mb_min: 0 };
        let roots = [std::env::temp_dir()];
        let mut queue =
            EvictionQueue { to_stay: always_full, to_return: always_full, were_full: Mutex::default() };
        assert_eq!(queue.wait_for_full_disk(&roots).await.0, roots[0]);

        queue.to_stay = never_full;
        assert!(timeout(2 * POLL_INTERVAL, queue.wait_for_full_disk(&roots)).await.is_err());
    }
}
