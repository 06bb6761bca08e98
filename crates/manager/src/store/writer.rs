//! Writes the store on a thread of its own. Each commit holds all the changes made during the previous one.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use mohair_model::Histogram;

use tokio::sync::watch;

use super::{Backend, Changes, Error, RecordName};

/// How long a change that nobody waits for is held back, so that it can share a commit with others.
const LINGER: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Numbers the commits that the core has asked for, in command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommitId(u64);

/// The core's end of the store. It [`put`](Self::put)s records and asks for a [`commit`](Self::commit), and
/// never waits. Whoever must know that a change is durable waits on the [`CommitWatcher`].
#[derive(Debug)]
pub struct Store {
    changes: mpsc::Sender<Command>,
    latest_commit: CommitId,
    watcher: CommitWatcher,
    finished_kept: usize,
}

/// Lets any task wait until a commit is durable.
#[derive(Clone, Debug)]
pub struct CommitWatcher(watch::Receiver<Written>);

#[derive(Debug, Default)]
struct Written {
    up_to: CommitId,
    /// Why the latest commit failed, if it did.
    failure: Option<String>,
    commits: CommitStats,
}

/// Counts every commit since the start of the term, whether or not it succeeded.
#[derive(Clone, Debug, Default)]
pub struct CommitStats {
    pub times: Histogram,
    pub failures: u64,
}

/// Why a commit will not be durable soon.
#[derive(Debug)]
pub enum Unavailable {
    /// The backend is failing, for this reason. The writer keeps trying.
    Outage(String),
    Closed,
}

#[derive(Debug)]
enum Command {
    Change(RecordName, Option<Bytes>),
    Commit(CommitId),
}

impl Store {
    /// Starts the writer's thread, which makes one last commit and ends when the store is dropped.
    pub fn start(backend: Box<dyn Backend>) -> io::Result<Self> {
        let (changes, commands) = mpsc::channel();
        let (written, watcher) = watch::channel(Written::default());
        let finished_kept = backend.finished_kept();
        thread::Builder::new().name("store".to_owned()).spawn(move || write(backend, &commands, &written))?;
        Ok(Self {
            changes,
            latest_commit: CommitId::default(),
            watcher: CommitWatcher(watcher),
            finished_kept,
        })
    }

    /// Writes a record, or with `None` deletes it. That happens soon, or at the next
    /// [`commit`](Self::commit).
    pub fn put(&self, name: RecordName, contents: Option<Bytes>) {
        let _ = self.changes.send(Command::Change(name, contents));
    }

    /// Has every change so far written at once, as a new [`latest_commit`](Self::latest_commit).
    pub fn commit(&mut self) {
        self.latest_commit.0 += 1;
        let _ = self.changes.send(Command::Commit(self.latest_commit));
    }

    pub fn latest_commit(&self) -> CommitId {
        self.latest_commit
    }

    pub fn watcher(&self) -> &CommitWatcher {
        &self.watcher
    }

    pub fn finished_kept(&self) -> usize {
        self.finished_kept
    }
}

impl CommitWatcher {
    /// Waits until `commit` is durable, or until the store is failing.
    pub async fn until_stored_or_outage(&self, commit: CommitId) -> Result<(), Unavailable> {
        let mut receiver = self.0.clone();
        match receiver
            .wait_for(|written| written.up_to >= commit || written.failure.is_some())
            .await
            .as_deref()
        {
            Ok(Written { up_to, failure: Some(failure), .. }) if *up_to < commit => {
                Err(Unavailable::Outage(failure.clone()))
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Unavailable::Closed),
        }
    }

    /// Waits until `commit` is durable, through any outage. Returns false if the store is closed first.
    pub async fn until_stored(&self, commit: CommitId) -> bool {
        self.0.clone().wait_for(|written| written.up_to >= commit).await.is_ok()
    }

    pub fn stats(&self) -> CommitStats {
        self.0.borrow().commits.clone()
    }

    /// Says why the store is failing, while it is.
    pub fn failure(&self) -> Option<String> {
        self.0.borrow().failure.clone()
    }
}

/// The loop of the writer's thread.
fn write(
    mut backend: Box<dyn Backend>,
    commands: &mpsc::Receiver<Command>,
    written: &watch::Sender<Written>,
) {
    let mut changes = Changes::new();
    let mut latest_commit = CommitId::default();
    let mut due = None::<Instant>;
    let mut is_open = true;
    while is_open {
        let first = match due {
            Some(due) => commands.recv_timeout(due.saturating_duration_since(Instant::now())),
            None => commands.recv().map_err(RecvTimeoutError::from),
        };
        is_open = !matches!(first, Err(RecvTimeoutError::Disconnected));
        for command in first.into_iter().chain(commands.try_iter()) {
            match command {
                Command::Change(name, contents) => drop(changes.insert(name.to_string(), contents)),
                Command::Commit(latest) => latest_commit = latest,
            }
        }
        let is_awaited =
            matches!(&*written.borrow(), Written { up_to, failure: None, .. } if *up_to < latest_commit);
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
            changes = Changes::new();
            due = None;
            written.send_modify(|written| {
                written.up_to = latest_commit;
                written.failure = None;
            });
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
