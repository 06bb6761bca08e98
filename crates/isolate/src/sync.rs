//! Locking for the threads on the NodeManager's side.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that the launcher can still be shut down after another thread has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
