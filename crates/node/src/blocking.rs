//! Runs work that may wait for a disk or for the launcher, away from the threads that serve the network.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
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

/// The work waits its turn for a thread, so it must not wait for other work of this kind.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let own_runtime = Handle::current();
    join(POOL.spawn_blocking(move || {
        // The work may spawn tasks, and nothing would run them in the pool's runtime.
        let _context = own_runtime.enter();
        work()
    }))
    .await
}

/// For the node's few checks and repairs, which must run even when all other work is stuck.
pub(crate) async fn blocking_at_once<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    join(tokio::task::spawn_blocking(work)).await
}

async fn join<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
