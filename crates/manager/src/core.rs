//! The thread that owns the cluster's state, and the way to reach it.
//!
//! The thread never waits for the disk. Its callers do: an answer is held back until the changes that it
//! could reveal are stored, so nobody hears of anything that a crash would undo.

mod clock;
mod slices;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use mohair_lifecycle::Topic;
use mohair_wire::proto::MohairNews;
use mohair_wire::{Exception, RemoteError};
use tokio::sync::{Semaphore, oneshot};

use self::clock::Clock;
pub use self::clock::{UptimeOffset, sleep_while_running, time_of_day};
pub use self::slices::Reader;
pub use self::threads::{MANY_ITEMS, client_runtime, in_background, lower_priority};
use crate::failover::Lease;
pub use crate::state::State;
use crate::store::{Mark, Progress};

type Task = Box<dyn FnOnce(&mut State) + Send>;

/// The thread ends when this is dropped. Its queue needs no limit: each task is a call that waits for it.
#[derive(Debug)]
pub struct Core {
    tasks: mpsc::Sender<Task>,
    /// How many tasks the thread has yet to begin.
    queued: Arc<AtomicUsize>,
    reader_turn: Semaphore,
    pub progress: Progress,
    /// Past its end, the thread takes no step and no answer goes out.
    pub lease: Lease,
}

/// What an answer needs of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It only tells. While the store is failing, that is better than silence.
    ToTell,
    /// It promises, so it fails with the store.
    ToPromise,
}

impl Core {
    pub fn start(mut state: State, lease: Lease, offset: UptimeOffset) -> io::Result<Self> {
        let clock = Clock::start(&mut state.cluster, offset);
        let ((tasks, inbox), progress) = (mpsc::channel(), state.store.progress().clone());
        let (own_lease, queued) = (lease.clone(), Arc::<AtomicUsize>::default());
        let own_queued = queued.clone();
        thread::Builder::new()
            .name("core".to_owned())
            .spawn(move || serve(state, &inbox, &own_queued, clock, &own_lease))?;
        Ok(Self { tasks, queued, reader_turn: Semaphore::new(1), progress, lease })
    }

    fn send(&self, task: Task) {
        self.queued.fetch_add(1, Relaxed);
        let _ = self.tasks.send(task);
    }

    /// Runs `task` on the core's thread. Everything else waits meanwhile, so keep it short, and use a
    /// [`Reader`] to go through many things.
    pub async fn with<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let (result, mark) = self.run(task).await?;
        self.after(mark, Wait::ToTell, result).await
    }

    /// As [`with`](Self::with), for a task whose success is a promise.
    pub async fn change<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let (result, mark) = self.run(task).await?;
        self.after(mark, Wait::ToPromise, result).await
    }

    /// As [`with`](Self::with), for a task that reveals nothing that is stored.
    pub async fn at_once<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<T, RemoteError> {
        self.run(task).await?.0
    }

    /// Also returns how far the store must get before the result may be told.
    pub async fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<(T, Mark), RemoteError> {
        let ((reply, replied), queued) = (oneshot::channel(), Instant::now());
        self.send(Box::new(move |state| {
            let began = Instant::now();
            let result = task(state);
            state.carry_out_effects();
            state.times.note(queued, began);
            drop(reply.send((result, state.store.mark())));
        }));
        let reply = replied.await;
        self.lease.check()?;
        reply.map_err(|_| Exception::Retriable.with("The ResourceManager is stopping"))
    }

    pub async fn after<T>(
        &self,
        mark: Mark,
        wait: Wait,
        result: Result<T, RemoteError>,
    ) -> Result<T, RemoteError> {
        let stored = self.progress.reached(mark).await;
        self.lease.check()?;
        match stored {
            Err(failure) if wait == Wait::ToPromise => result.and(Err(failure)),
            _ => result,
        }
    }

    /// Holds a call until there is news on `topic`.
    pub async fn news(&self, topic: Topic, wait: Duration) -> Result<MohairNews, RemoteError> {
        let (sender, news) = oneshot::channel();
        self.send(Box::new(move |state| {
            if !state.cluster.has_news(&topic) {
                let waiting = state.waiting.entry(topic).or_default();
                waiting.retain(|earlier| !earlier.is_closed());
                waiting.push(sender);
            }
        }));
        // The news is that the sender is dropped.
        Ok(MohairNews { arrived: Some(tokio::time::timeout(wait, news).await.is_ok()) })
    }

    /// Waits until the core holds an application that is over.
    pub async fn until_retired(&self) {
        let (sender, news) = oneshot::channel();
        self.send(Box::new(move |state| {
            state.awaiting_retirement = Some(sender).filter(|_| !state.cluster.has_retired());
        }));
        let _ = news.await;
    }
}

fn serve(
    mut state: State,
    tasks: &mpsc::Receiver<Task>,
    queued: &AtomicUsize,
    mut clock: Clock,
    lease: &Lease,
) {
    state.carry_out_effects();
    loop {
        let task = tasks.recv_timeout(clock.time_to_wait(&state.cluster));
        if !lease.holds() {
            return;
        }
        clock.update(&mut state.cluster);
        state.carry_out_effects();
        match task {
            Ok(task) => {
                queued.fetch_sub(1, Relaxed);
                task(&mut state);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
