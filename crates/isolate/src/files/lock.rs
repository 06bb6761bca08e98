//! Advisory file locks, with a timeout.

use std::fs::File;
use std::thread;
use std::time::Duration;

use crate::countdown::Countdown;

/// Takes the advisory lock on `file`. Returns false if another process holds it for longer than `timeout`.
pub fn lock_within(file: &File, timeout: Duration) -> bool {
    let mut countdown = Countdown::new(timeout);
    // A file system without locks is no reason to refuse.
    while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        if countdown.has_expired() {
            return false;
        }
        thread::sleep(Duration::from_micros(500));
    }
    true
}
