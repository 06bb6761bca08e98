//! Tells when a file in a directory has been written. One inotify descriptor serves the whole node.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::sync::lock;

/// How often to look when the kernel will not watch: its limits are reached, or the directory is another
/// user's.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Hands out watches. It opens its descriptor at the first one, and holds `None` if the kernel refused that.
#[derive(Debug, Default)]
pub(crate) struct DirWatcher(OnceLock<Option<Started>>);

#[derive(Debug)]
struct Started {
    inotify: Arc<Inotify>,
    _task: JoinSet<()>,
}

#[derive(Debug)]
struct Inotify {
    /// This is not a pipe, but `pipe::Receiver` is tokio's safe type for a descriptor that is only read.
    descriptor: pipe::Receiver,
    /// The waiters for each watch descriptor. Dropping a sender wakes them.
    waiting: Mutex<HashMap<i32, watch::Sender<()>>>,
}

/// A watch that is good for one write, so that a flood of writes costs nothing while nobody waits.
#[derive(Debug)]
pub(crate) struct WriteWatch(Option<(Arc<Inotify>, i32, watch::Receiver<()>)>);

impl DirWatcher {
    pub(crate) fn watch(&self, dir: &Path) -> WriteWatch {
        let add = || {
            let Started { inotify, .. } = self.0.get_or_init(|| start().ok()).as_ref()?;
            let flags =
                WatchFlags::MODIFY | WatchFlags::ONESHOT | WatchFlags::DONT_FOLLOW | WatchFlags::ONLYDIR;
            let mut waiting = lock(&inotify.waiting);
            let number = inotify::add_watch(&inotify.descriptor, dir, flags).ok()?;
            Some((inotify.clone(), number, waiting.entry(number).or_default().subscribe()))
        };
        WriteWatch(add())
    }
}

fn start() -> io::Result<Started> {
    let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let descriptor = pipe::Receiver::from_owned_fd_unchecked(descriptor)?;
    let inotify = Arc::new(Inotify { descriptor, waiting: Mutex::default() });
    let mut task = JoinSet::new();
    let for_task = inotify.clone();
    task.spawn(async move {
        while for_task.descriptor.readable().await.is_ok() {
            let _ = for_task.descriptor.try_io(|| for_task.deliver());
        }
    });
    Ok(Started { inotify, _task: task })
}

impl Inotify {
    /// Reads events until none is left, and so always ends with an error such as `WouldBlock`.
    fn deliver(&self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.descriptor, &mut buffer);
        loop {
            let event = events.next()?;
            let mut waiting = lock(&self.waiting);
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                waiting.clear();
            }
            waiting.remove(&event.wd());
        }
    }
}

impl WriteWatch {
    /// Waits for a write in the directory. It may also return when nothing was written.
    pub(crate) async fn written(mut self) {
        match &mut self.0 {
            Some((_, _, fired)) => drop(fired.changed().await),
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

impl Drop for WriteWatch {
    fn drop(&mut self) {
        let Some((inotify, number, _)) = &self.0 else { return };
        let mut waiting = lock(&inotify.waiting);
        if waiting.get(number).is_some_and(|waiters| waiters.receiver_count() == 1) {
            waiting.remove(number);
            let _ = inotify::remove_watch(&inotify.descriptor, *number);
        }
    }
}
