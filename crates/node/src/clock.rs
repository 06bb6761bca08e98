//! The node's clocks, and timeouts that do not run while this process is stopped.
//!
//! The timeouts are [`Countdown`], made usable from async code. Use them wherever expiry would blame
//! somebody else for a pause of this node.

use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use mohair_isolate::Countdown;
use mohair_model::Timestamp;
use rustix::time::{ClockId, clock_gettime};

/// The time of day, which jumps when somebody sets the machine's clock.
pub(crate) fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// The time of day at the first call, carried on by a clock that cannot be set. The node remembers a used
/// token by this clock, because forgetting the token early would let it start its container again.
pub(crate) fn steady_now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (now(), Instant::now()));
    let (time_of_day, instant) = *START;
    time_of_day + instant.elapsed()
}

/// Reads the monotonic clock, which every process of one boot shares.
pub(crate) fn time_after_boot() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The time was up before the work was done.
#[derive(Debug)]
pub(crate) struct TimedOut;

/// Works like tokio's `timeout`, but a node that was stopped with SIGSTOP does not find it expired on waking.
pub(crate) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
    until_expiry(&mut Countdown::new(limit), pin!(work)).await
}

/// Does all of `work`, even past the expiry of `countdown`, and keeps the countdown running meanwhile.
pub(crate) async fn count_during<T>(countdown: Option<&mut Countdown>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Some(countdown) = countdown
        && let Ok(result) = until_expiry(countdown, work.as_mut()).await
    {
        return result;
    }
    work.await
}

async fn until_expiry<T>(
    countdown: &mut Countdown,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> Result<T, TimedOut> {
    while let Some(wait) = countdown.next_wait() {
        if let Ok(result) = tokio::time::timeout(wait, &mut work).await {
            return Ok(result);
        }
    }
    Err(TimedOut)
}
