//! The deletion service, which removes directories on a thread of its own so that no container waits for
//! that.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use mohair_isolate::{Files, Launcher};
use tokio::sync::oneshot;

/// A process that was just killed can still add a file to a directory that is being emptied.
const SECOND_TRY_DELAY: Duration = Duration::from_secs(1);
/// When nothing has been deleted for this long, a burst of containers is over, and its memory is given back.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// A handle to the thread that deletes files, at once or after a delay. Hadoop's class has the same name.
#[derive(Clone, Debug)]
pub(crate) struct DeletionService(mpsc::Sender<Message>);

enum Message {
    Remove { path: PathBuf, due: Instant, owner: Option<Files> },
    Cancel(PathBuf),
    Finish(oneshot::Sender<()>),
}

struct Deletion {
    due: Instant,
    owner: Option<Files>,
    is_second_try: bool,
}

/// The pending deletions, at most one for each path.
#[derive(Default)]
struct Schedule {
    deletions: HashMap<PathBuf, Deletion>,
    by_time: BTreeSet<(Instant, PathBuf)>,
}

impl DeletionService {
    pub(crate) fn start(launcher: Arc<Launcher>) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let thread = std::thread::Builder::new().name("deletion".to_owned());
        thread.spawn(move || work(&launcher, &messages))?;
        Ok(Self(sender))
    }

    /// Removes a tree as its `owner`. A tree without one is a leftover of the previous run, and may be
    /// anybody's.
    pub(crate) fn remove(&self, path: PathBuf, owner: Option<&Files>, delay: Duration) {
        if let Some(due) = Instant::now().checked_add(delay) {
            let _ = self.0.send(Message::Remove { path, due, owner: owner.cloned() });
        }
    }

    /// Calls off a delayed removal.
    pub(crate) fn cancel(&self, path: PathBuf) {
        let _ = self.0.send(Message::Cancel(path));
    }

    /// Does the deletions that are due, and stops the thread, whether or not the result is awaited. The next
    /// run finds the rest as leftovers.
    pub(crate) fn finish(&self) -> oneshot::Receiver<()> {
        let (sender, finished) = oneshot::channel();
        let _ = self.0.send(Message::Finish(sender));
        finished
    }
}

fn work(launcher: &Launcher, messages: &mpsc::Receiver<Message>) {
    let mut schedule = Schedule::default();
    let mut trim_at = None;
    loop {
        if trim_at.take_if(|at| *at <= Instant::now()).is_some() {
            mohair_isolate::trim_heap();
        }
        while let Some((path, deletion)) = schedule.take_due() {
            trim_at = Some(Instant::now() + QUIET_TIME);
            let removed = match &deletion.owner {
                Some(owner) => owner.remove(&path),
                None => launcher.remove_leftover(&path),
            };
            match removed {
                Ok(()) => {}
                Err(error) if deletion.is_second_try => tracing::warn!("{error}"),
                Err(_) => {
                    let due = Instant::now() + SECOND_TRY_DELAY;
                    schedule.add(path, Deletion { due, is_second_try: true, ..deletion });
                }
            }
        }
        let next = schedule.by_time.first().map(|(due, _)| *due).into_iter().chain(trim_at).min();
        let wait = next.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match messages.recv_timeout(wait) {
            Ok(Message::Remove { path, due, owner }) => {
                schedule.add(path, Deletion { due, owner, is_second_try: false });
            }
            Ok(Message::Cancel(path)) => schedule.cancel(path),
            Ok(Message::Finish(finished)) => return drop(finished),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Schedule {
    fn add(&mut self, path: PathBuf, deletion: Deletion) {
        self.cancel(path.clone());
        self.by_time.insert((deletion.due, path.clone()));
        self.deletions.insert(path, deletion);
    }

    fn cancel(&mut self, path: PathBuf) {
        if let Some(deletion) = self.deletions.remove(&path) {
            self.by_time.remove(&(deletion.due, path));
        }
    }

    fn take_due(&mut self) -> Option<(PathBuf, Deletion)> {
        self.by_time.first().filter(|(due, _)| *due <= Instant::now())?;
        self.deletions.remove_entry(&self.by_time.pop_first()?.1)
    }
}
