//! A rate limit for warnings that clients can cause, so that they cannot fill the log.

use std::sync::atomic::{AtomicU64, Ordering};

use super::now_ms;

/// Allows one warning a second. Each warning keeps its own in a `static`.
pub(crate) struct LogLimiter {
    last_second: AtomicU64,
}

impl LogLimiter {
    pub(crate) const fn new() -> Self {
        Self { last_second: AtomicU64::new(u64::MAX) }
    }

    pub(crate) fn is_due(&self) -> bool {
        let second = now_ms() / 1000;
        self.last_second.swap(second, Ordering::Relaxed) != second
    }
}
