//! The threads on which clients are served, apart from those that serve masters and nodes.

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, thread};

use thread_priority::{
    NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy, set_thread_priority_and_policy,
    thread_native_id,
};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, oneshot};

use crate::error::{Error, Result};

/// Work on this many applications, nodes or containers takes long enough to delay a grant.
pub const MANY_ITEMS: usize = 500;
const SHORT_THREADS_MAX: usize = 16;
/// With this nice value, a thread gets a quarter of a processor that it shares with one of the usual
/// priority.
const NICE_VALUE_WHEN_BUSY: i32 = 5;
const LOAD_SAMPLES: usize = 5;
/// The samples also pace long replies. Sending one takes a thread of the usual priority, so a client that got
/// a hundred of them a second would delay `allocate`.
const LOAD_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// The runtime of the client port and the web port, where reading a request or writing a reply can take
/// milliseconds.
pub fn client_runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads((*CORES / 4).clamp(1, 4)).thread_name("clients").enable_io().enable_time();
        builder.build().expect("a thread can be started at start-up")
    });
    RUNTIME.handle()
}

/// Runs `work`, which goes through about `items` things, on a thread of its own.
///
/// Long work runs at a [lower priority](lower_priority). Short work keeps the usual one, and never waits for
/// long work, so that small replies stay quick on a busy machine.
pub async fn in_background<T: Send + 'static>(
    items: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    static SHORT: Semaphore = Semaphore::const_new(SHORT_THREADS_MAX);
    // More threads would be no quicker, and would by themselves make the machine look busy.
    static LONG: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CORES));
    let is_long = items >= MANY_ITEMS;
    let permit = if is_long { LONG.acquire().await } else { SHORT.acquire().await };
    let (sender, result) = oneshot::channel();
    // A thread cannot raise its priority again, so none is used twice.
    let started = thread::Builder::new().name("background".to_owned()).spawn(move || {
        let _permit = permit;
        if is_long {
            lower_priority();
        }
        let _ = sender.send(work());
    });
    started.map_err(Error::NoThread)?;
    result.await.map_err(|_| Error::Panicked)
}

/// Lowers this thread's priority. Work [`in_background`] calls it if it turns out to be long.
pub fn lower_priority() {
    set_low_priority(is_machine_busy());
}

/// With `SCHED_IDLE`, any other thread that wakes takes the processor at once. But such work would hardly
/// advance on a busy machine, so there it gets a nice value instead.
fn set_low_priority(is_machine_busy: bool) {
    let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
    let is_lowered = if is_machine_busy {
        rustix::process::nice(NICE_VALUE_WHEN_BUSY).is_ok()
    } else {
        set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, idle).is_ok()
    };
    if !is_lowered {
        tracing::debug!("a long read runs at the usual priority, which cannot be lowered");
    }
}

/// Whether other threads want every processor, in the majority of a few samples.
fn is_machine_busy() -> bool {
    let is_busy = |_: &usize| {
        thread::sleep(LOAD_SAMPLE_INTERVAL);
        runnable_threads().is_none_or(|count| count > *CORES)
    };
    2 * (0..LOAD_SAMPLES).filter(is_busy).count() > LOAD_SAMPLES
}

/// Counts the runnable threads of the whole machine, including the calling one.
fn runnable_threads() -> Option<usize> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_whitespace().nth(3)?.split_once('/')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustix::process::getpriority_process;
    use thread_priority::thread_schedule_policy;
    use tokio::sync::RwLock;
    use tokio::task::JoinSet;

    use super::*;

    fn priority() -> (ThreadSchedulePolicy, i32) {
        (thread_schedule_policy().unwrap(), getpriority_process(None).unwrap())
    }

    #[tokio::test]
    async fn only_long_work_runs_at_a_lower_priority() {
        assert_ne!(in_background(MANY_ITEMS, priority).await.unwrap(), priority());
        assert_eq!(in_background(MANY_ITEMS - 1, priority).await.unwrap(), priority());
    }

    #[test]
    fn idle_priority_is_not_used_on_a_busy_machine() {
        let policy = |is_busy| {
            let lowered = thread::spawn(move || {
                set_low_priority(is_busy);
                priority().0
            });
            lowered.join().unwrap()
        };
        assert_eq!(policy(false), ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle));
        assert_eq!(policy(true), priority().0);
        assert!(runnable_threads().unwrap() >= 1);
    }

    #[tokio::test]
    async fn short_work_does_not_wait_for_long_work() {
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().await;
        let mut long = JoinSet::new();
        for _ in 0..*CORES + SHORT_THREADS_MAX {
            let gate = gate.clone();
            long.spawn(in_background(MANY_ITEMS, move || drop(gate.blocking_read())));
        }
        tokio::task::yield_now().await;
        let short = tokio::time::timeout(Duration::from_secs(60), in_background(1, || ())).await;
        drop(closed);
        short.unwrap().unwrap();
        long.join_all().await.into_iter().for_each(Result::unwrap);
    }
}
