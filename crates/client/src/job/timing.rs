//! The pauses that the modules of a job share.

use std::time::Duration;

use tokio::time::sleep;

/// The pause between tries of a call to a node.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Like `sleep`, but time in which this process is stopped does not count. A master that has been stopped
/// has had no chance to hear from its nodes, and must not give up on them when it resumes.
pub async fn sleep_while_running(time: Duration) {
    const STEP: Duration = Duration::from_secs(1);
    let mut left = time;
    while !left.is_zero() {
        sleep(left.min(STEP)).await;
        left = left.saturating_sub(STEP);
    }
}
