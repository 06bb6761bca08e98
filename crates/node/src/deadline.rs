//! Time limits that do not run while this process is stopped.

use std::pin::pin;
use std::time::Duration;

use mohair_isolate::Countdown;

/// The time was up before the work was done.
#[derive(Debug)]
pub(crate) struct TimedOut;

/// As tokio's `timeout`, but a node that was stopped with SIGSTOP does not find the limit passed on waking.
pub(crate) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
    let (mut work, mut countdown) = (pin!(work), Countdown::new(limit));
    while let Some(wait) = countdown.next_wait() {
        if let Ok(result) = tokio::time::timeout(wait, &mut work).await {
            return Ok(result);
        }
    }
    Err(TimedOut)
}

/// Does all of `work`, and keeps `countdown` running meanwhile.
pub(crate) async fn count_during<T>(
    mut countdown: Option<&mut Countdown>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    while let Some(wait) = countdown.as_mut().and_then(|countdown| countdown.next_wait()) {
        if let Ok(result) = tokio::time::timeout(wait, &mut work).await {
            return result;
        }
    }
    work.await
}
