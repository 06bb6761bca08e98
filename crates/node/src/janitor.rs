//! Deletes folders on a thread of its own, at once or after a delay, so that no container waits for that.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use mohair_isolate::{Files, Launcher};
use tokio::sync::oneshot;

/// A process that was just killed can still add a file to a folder that is being emptied.
const SECOND_TRY_DELAY: Duration = Duration::from_secs(1);
/// This long after the last deletion a burst of containers is over, and its memory is given back.
const QUIET_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(crate) struct Janitor(mpsc::Sender<Message>);

enum Message {
    Remove { path: PathBuf, due: Instant, owner: Option<Files> },
    Spare(PathBuf),
    Finish(oneshot::Sender<()>),
}

struct Chore {
    due: Instant,
    owner: Option<Files>,
    is_second_try: bool,
}

#[derive(Default)]
struct Schedule {
    chores: HashMap<PathBuf, Chore>,
    by_time: BTreeSet<(Instant, PathBuf)>,
}

impl Janitor {
    pub(crate) fn start(launcher: Arc<Launcher>) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        std::thread::Builder::new().name("janitor".to_owned()).spawn(move || work(&launcher, &messages))?;
        Ok(Self(sender))
    }

    /// Removes a tree as its owner. Without one, it is a leftover and may be anybody's.
    pub(crate) fn remove(&self, path: PathBuf, owner: Option<&Files>, delay: Duration) {
        if let Some(due) = Instant::now().checked_add(delay) {
            let _ = self.0.send(Message::Remove { path, due, owner: owner.cloned() });
        }
    }

    /// Calls off a delayed removal.
    pub(crate) fn spare(&self, path: PathBuf) {
        let _ = self.0.send(Message::Spare(path));
    }

    /// Does what is due, and stops. The rest is found again at the next start.
    /// That does not depend on the result being awaited.
    pub(crate) fn finish(&self) -> oneshot::Receiver<()> {
        let (sender, finished) = oneshot::channel();
        let _ = self.0.send(Message::Finish(sender));
        finished
    }
}

fn work(launcher: &Launcher, messages: &mpsc::Receiver<Message>) {
    let (mut schedule, mut trim_at) = (Schedule::default(), None);
    loop {
        if trim_at.take_if(|at| *at <= Instant::now()).is_some() {
            mohair_isolate::trim_heap();
        }
        while let Some((path, chore)) = schedule.take_due() {
            trim_at = Some(Instant::now() + QUIET_TIME);
            let removed = match &chore.owner {
                Some(owner) => owner.remove(&path),
                None => launcher.remove_leftover(&path),
            };
            match removed {
                Ok(()) => {}
                Err(error) if chore.is_second_try => tracing::warn!("{error}"),
                Err(_) => {
                    let due = Instant::now() + SECOND_TRY_DELAY;
                    schedule.add(path, Chore { due, is_second_try: true, ..chore });
                }
            }
        }
        let next = schedule.by_time.first().map(|(due, _)| *due).into_iter().chain(trim_at).min();
        match messages
            .recv_timeout(next.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now())))
        {
            Ok(Message::Remove { path, due, owner }) => {
                schedule.add(path, Chore { due, owner, is_second_try: false });
            }
            Ok(Message::Spare(path)) => schedule.cancel(path),
            Ok(Message::Finish(finished)) => return drop(finished),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Schedule {
    fn add(&mut self, path: PathBuf, chore: Chore) {
        self.cancel(path.clone());
        self.by_time.insert((chore.due, path.clone()));
        self.chores.insert(path, chore);
    }

    fn cancel(&mut self, path: PathBuf) {
        if let Some(chore) = self.chores.remove(&path) {
            self.by_time.remove(&(chore.due, path));
        }
    }

    fn take_due(&mut self) -> Option<(PathBuf, Chore)> {
        self.by_time.first().filter(|(due, _)| *due <= Instant::now())?;
        self.chores.remove_entry(&self.by_time.pop_first()?.1)
    }
}
