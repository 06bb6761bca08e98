//! The threads on which clients are served, apart from those that serve masters and nodes.

use std::sync::LazyLock;
use std::thread;

use mohair_wire::{Exception, RemoteError};
use thread_priority::{
    NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy, set_thread_priority_and_policy,
    thread_native_id,
};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, oneshot};

/// Work on this many applications, nodes or containers takes long enough to delay a grant.
pub const MANY_ITEMS: usize = 500;
const BACKGROUND_THREADS_MAX: usize = 16;

/// For the client port and the web port, where reading a request or writing a reply can take milliseconds.
pub fn client_runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads((cores / 4).clamp(1, 4)).thread_name("clients").enable_io().enable_time();
        builder.build().expect("a thread can be started at start-up")
    });
    RUNTIME.handle()
}

/// Runs `work`, which goes through about `items` things, on a thread of its own.
///
/// Long work gets only processor time that nothing else wants. Short work keeps the usual priority, so that a
/// small cluster's pages stay quick on a machine that its containers keep busy.
pub async fn in_background<T: Send + 'static>(
    items: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RemoteError> {
    static THREADS: Semaphore = Semaphore::const_new(BACKGROUND_THREADS_MAX);
    let (permit, (sender, result)) = (THREADS.acquire().await, oneshot::channel());
    // A thread cannot raise its priority again, so none is used twice.
    let started = thread::Builder::new().name("background".to_owned()).spawn(move || {
        let _permit = permit;
        if items >= MANY_ITEMS {
            lower_priority();
        }
        let _ = sender.send(work());
    });
    started.map_err(|error| Exception::Retriable.with(format!("Cannot start a thread: {error}")))?;
    result
        .await
        .map_err(|_| Exception::Yarn.with("The reply could not be made; see the ResourceManager's log"))
}

/// For work [`in_background`] that turns out to be long. With `SCHED_IDLE`, unlike with a nice value, any other
/// thread that wakes takes the processor at once.
pub fn lower_priority() {
    let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
    if let Err(error) = set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, idle) {
        tracing::debug!("long reads run at the usual priority: {error}");
    }
}

#[cfg(test)]
mod tests {
    use thread_priority::thread_schedule_policy;

    use super::*;

    #[tokio::test]
    async fn only_long_work_runs_at_idle_priority() {
        let policy = || thread_schedule_policy().unwrap();
        let idle = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Idle);
        assert_eq!(in_background(MANY_ITEMS, policy).await.unwrap(), idle);
        assert_eq!(in_background(MANY_ITEMS - 1, policy).await.unwrap(), policy());
    }
}
