//! Group commit: one thread writes whatever has gathered while it wrote the last.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use mohair_model::Histogram;
use mohair_wire::{Exception, RemoteError};
use tokio::sync::watch;

use super::{Backend, Changes, Error, Name};

/// How long a change that nobody waits for may wait for company.
const LINGER: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A point in the order of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// The way to write. Its owner decides the order, and never waits.
#[derive(Debug)]
pub struct Store {
    changes: mpsc::Sender<Order>,
    /// The latest change that others must wait for.
    mark: Mark,
    progress: Progress,
    results_kept: usize,
}

/// The way to wait for the writer.
#[derive(Clone, Debug)]
pub struct Progress(watch::Receiver<Written>);

#[derive(Debug, Default)]
struct Written {
    up_to: Mark,
    /// Why the last try failed.
    failure: Option<String>,
    commits: Commits,
}

/// Every try since start-up.
#[derive(Clone, Debug, Default)]
pub struct Commits {
    pub times: Histogram,
    pub failures: u64,
}

#[derive(Debug)]
enum Order {
    Change(Name, Option<Bytes>),
    Commit(Mark),
}

impl Store {
    /// The thread ends when this is dropped, after one last commit.
    pub fn start(backend: Box<dyn Backend>) -> io::Result<Self> {
        let ((changes, orders), (written, progress)) = (mpsc::channel(), watch::channel(Written::default()));
        let results_kept = backend.results_kept();
        thread::Builder::new().name("store".to_owned()).spawn(move || write(backend, &orders, &written))?;
        Ok(Self { changes, mark: Mark::default(), progress: Progress(progress), results_kept })
    }

    /// Writes a record, or with `None` deletes it: soon, or at the next [`commit`](Self::commit).
    pub fn put(&self, name: Name, contents: Option<Bytes>) {
        let _ = self.changes.send(Order::Change(name, contents));
    }

    /// Has everything so far written now, and moves the [`mark`](Self::mark) past it.
    pub fn commit(&mut self) {
        self.mark.0 += 1;
        let _ = self.changes.send(Order::Commit(self.mark));
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn results_kept(&self) -> usize {
        self.results_kept
    }
}

impl Progress {
    /// Waits until everything up to `mark` is durable, but not for a store that is failing.
    pub async fn reached(&self, mark: Mark) -> Result<(), RemoteError> {
        let mut progress = self.0.clone();
        match progress.wait_for(|it| it.up_to >= mark || it.failure.is_some()).await.as_deref() {
            Ok(Written { up_to, failure: Some(failure), .. }) if *up_to < mark => {
                Err(Exception::Retriable
                    .with(format!("The ResourceManager cannot store its state: {failure}")))
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Exception::Retriable.with("The ResourceManager is stopping")),
        }
    }

    /// Waits through any failure. False if the store has been closed.
    pub async fn reached_at_last(&self, mark: Mark) -> bool {
        self.0.clone().wait_for(|it| it.up_to >= mark).await.is_ok()
    }

    pub fn commits(&self) -> Commits {
        self.0.borrow().commits.clone()
    }

    pub fn failure(&self) -> Option<String> {
        self.0.borrow().failure.clone()
    }
}

fn write(mut backend: Box<dyn Backend>, orders: &mpsc::Receiver<Order>, written: &watch::Sender<Written>) {
    let (mut changes, mut mark, mut due) = (Changes::new(), Mark::default(), None::<Instant>);
    let mut is_open = true;
    while is_open {
        let first = match due {
            Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => orders.recv().map_err(RecvTimeoutError::from),
        };
        is_open = !matches!(first, Err(RecvTimeoutError::Disconnected));
        for order in first.into_iter().chain(orders.try_iter()) {
            match order {
                Order::Change(name, contents) => drop(changes.insert(name.to_string(), contents)),
                Order::Commit(latest) => mark = latest,
            }
        }
        let is_awaited = matches!(&*written.borrow(), Written { up_to, failure: None, .. } if *up_to < mark);
        if is_open && !is_awaited && *due.get_or_insert_with(|| Instant::now() + LINGER) > Instant::now() {
            continue;
        }
        let result = if changes.is_empty() { Ok(()) } else { commit(&mut *backend, &changes, written) };
        let failure = result.err().map(|error| error.to_string());
        match (&failure, &written.borrow().failure) {
            (Some(failure), None) => {
                tracing::error!("{failure}. No application is accepted until that passes")
            }
            (None, Some(_)) => tracing::info!("the state is being stored again"),
            _ => {}
        }
        if failure.is_some() {
            due = Some(Instant::now() + RETRY_PAUSE);
            written.send_modify(|written| written.failure = failure);
        } else {
            (changes, due) = (Changes::new(), None);
            written.send_modify(|written| (written.up_to, written.failure) = (mark, None));
        }
    }
}

fn commit(
    backend: &mut dyn Backend,
    changes: &Changes,
    written: &watch::Sender<Written>,
) -> Result<(), Error> {
    let began = Instant::now();
    let result = backend.commit(changes);
    written.send_if_modified(|Written { commits, .. }| {
        commits.times.observe(began.elapsed());
        commits.failures += u64::from(result.is_err());
        false
    });
    result
}
