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
    /// Whether a disk was full at the last look.
    was_full: Mutex<bool>,
}

impl EvictionQueue {
    pub(super) fn new(disks: &DiskSettings) -> Self {
        let unchecked = Room { used_percent_max: 100.0, free_mb_min: 0 };
        let (to_stay, to_return) =
            if disks.interval.is_some() { (disks.to_stay, disks.to_return) } else { (unchecked, unchecked) };
        Self { to_stay, to_return, was_full: Mutex::new(false) }
    }

    /// Waits until the caller is first and one of its `roots` is full. The next in the queue does not look at
    /// the disks before the guard is dropped, so no more is deleted than is needed.
    pub(super) async fn wait_for_full_disk(&self, roots: &[PathBuf]) -> (PathBuf, MutexGuard<'_, bool>) {
        let mut was_full = self.was_full.lock().await;
        // A disk must be full at two looks, since the node first tries other ways to make room.
        loop {
            let (roots, room) = (roots.to_vec(), if *was_full { self.to_return } else { self.to_stay });
            match blocking(move || roots.into_iter().find(|root| is_full(root, room))).await {
                Some(root) if *was_full => return (root, was_full),
                full => *was_full = full.is_some(),
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn is_full(root: &Path, room: Room) -> bool {
    Space::of(root).is_ok_and(|space| space.check(room).is_err())
}
