//! Runs work that may wait for a disk or for the launcher, away from the threads that serve the network.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinHandle};

const THREADS_MAX: usize = 32;

/// Used only for its pool of blocking threads, which the nodes of one process share. The process's own pool
/// would give each container of a burst a thread, and once full it would hold up the look-up of host names.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder
        .max_blocking_threads(THREADS_MAX)
        .build()
        .expect("a runtime with no driver needs nothing of the system")
});

/// Runs short work. The work may have to queue for a thread, so it must not wait for other work of this kind.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let own_runtime = Handle::current();
    join(POOL.spawn_blocking(move || {
        // The work may spawn tasks, and nothing would run them in the pool's runtime.
        let _context = own_runtime.enter();
        work()
    }))
    .await
}

/// Runs one of the node's few checks and repairs, which must run even when all other work is stuck.
pub(crate) async fn blocking_unqueued<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    join(tokio::task::spawn_blocking(work)).await
}

/// Limits how much of one kind of long work runs at once. Long work takes no thread from [`blocking`].
#[derive(Debug)]
pub(crate) struct LongWorkPool(Semaphore);

impl LongWorkPool {
    pub(crate) const fn new(threads_max: usize) -> Self {
        Self(Semaphore::const_new(threads_max))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.0.acquire().await.expect("the semaphore is never closed");
        blocking_unqueued(move || {
            // The work goes on, and keeps its permit, if the caller stops waiting for it.
            let _permit = permit;
            work()
        })
        .await
    }
}

async fn join<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock};

    use tokio::sync::mpsc;

    use super::*;

    #[test]
    fn long_work_is_bounded_and_holds_up_no_short_work() {
        static WORK: LongWorkPool = LongWorkPool::new(THREADS_MAX);
        let runtime = Builder::new_current_thread().build().unwrap();
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        let (started, mut starts) = mpsc::unbounded_channel();
        let start = |_| {
            let gate = gate.clone();
            let started = started.clone();
            runtime.spawn(WORK.run(move || {
                started.send(()).unwrap();
                drop(gate.read());
            }))
        };
        let tasks: Vec<_> = (0..2 * THREADS_MAX).map(start).collect();
        (0..THREADS_MAX).for_each(|_| runtime.block_on(starts.recv()).unwrap());
        assert!(runtime.block_on(blocking(|| true)));
        assert!(starts.is_empty());

        drop(closed);
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    }
}
