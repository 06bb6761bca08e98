//! The node's end of the launcher.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use mohair_model::ContainerId;
use serde::Serialize;

use crate::channel::{Channel, Frame};
use crate::files::Folders;
use crate::protocol::{FileJob, Greeting, Job, LAUNCHER_ARGUMENT, OWN_PROGRAM, Order, Request};
use crate::users::Users;
use crate::{Enforcement, Event, FileError, Files, Launch, Limits, Settings, StartError, User, UserError};

/// Starts, watches and stops one node's containers.
///
/// The methods that name a container never block, and ignore one that is not running.
#[derive(Debug)]
pub struct Launcher {
    link: Arc<Link>,
    users: Users,
    enforcement: Enforcement,
    inherited: BTreeSet<ContainerId>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// What a [`Launcher`] shares with its [`Files`].
#[derive(Debug)]
pub(crate) struct Link {
    pub folders: Folders,
    line: Arc<Line>,
    outbox: mpsc::Sender<Outgoing>,
}

/// What a [`Link`] shares with its threads.
#[derive(Debug)]
struct Line {
    channel: Channel,
    /// How many requests in the outbox have not been sent in full.
    backlog: Mutex<usize>,
    asked_to_end: AtomicBool,
}

#[derive(Debug)]
enum Outgoing {
    Request(Frame, Option<Channel>),
    End,
}

impl Line {
    fn backlog(&self) -> MutexGuard<'_, usize> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    /// Sends a request, or queues it if that would block. If the launcher has gone it is dropped, and
    /// [`Event::LauncherLost`] tells of that.
    fn post(&self, request: &impl Serialize, answer_to: Option<Channel>) -> io::Result<()> {
        let (frame, mut backlog) = (Frame::new(request)?, self.line.backlog());
        let is_direct = *backlog == 0 && answer_to.is_none();
        if let Some(rest) = if is_direct { self.line.channel.send_some(frame) } else { Some(frame) } {
            *backlog += 1;
            let _ = self.outbox.send(Outgoing::Request(rest, answer_to));
        }
        Ok(())
    }

    /// Returns the channel on which the job will be answered.
    pub fn submit(&self, user: &User, job: Job) -> io::Result<Channel> {
        let (ours, theirs) = Channel::pair()?;
        self.post(&Request::Job(user.clone(), job), Some(theirs))?;
        Ok(ours)
    }
}

impl Launcher {
    /// Starts the launcher process and waits for it to set up the node's cgroups.
    ///
    /// `on_event` runs on a thread of its own, and should not block for long.
    pub fn start(
        settings: Settings,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self, StartError> {
        let users = Users::new(&settings)?;
        let (channel, mut process) = spawn_process().map_err(StartError::spawn)?;
        let greeting = channel.send(&settings).and_then(|()| channel.receive::<Greeting>());
        let (enforcement, inherited) = greeting.map_err(StartError::spawn).flatten().inspect_err(|_| {
            channel.finish_sending();
            let _ = process.wait();
        })?;
        let (outbox, queue) = mpsc::channel();
        let line = Arc::new(Line { channel, backlog: Mutex::new(0), asked_to_end: false.into() });
        let threads = start_threads(line.clone(), process, queue, on_event).map_err(StartError::spawn)?;
        let link = Arc::new(Link { folders: Folders::new(settings.folders), line, outbox });
        let inherited = inherited.into_iter().map(|it| it.0).collect();
        Ok(Self { link, users, enforcement, inherited, threads: Mutex::new(threads) })
    }

    pub fn enforcement(&self) -> &Enforcement {
        &self.enforcement
    }

    /// The containers that an earlier launcher started and was not told to forget, running or not.
    pub fn inherited(&self) -> &BTreeSet<ContainerId> {
        &self.inherited
    }

    /// Takes over an inherited container. Ends in exactly one [`Event::Exited`], at once if it has ended.
    pub fn adopt(&self, id: ContainerId) {
        self.tell(&Request::Adopt(id));
    }

    /// Ends in exactly one [`Event::Exited`], whether or not the container starts.
    pub fn launch(&self, launch: Launch) {
        let id = launch.id;
        if let Err(error) = self.link.post(&Order::Launch(Box::new(launch)), None) {
            self.tell(&Request::Unsendable(id, error.into()));
        }
    }

    /// Sends SIGTERM to every process of the container, and SIGKILL to those that are left after `grace`.
    pub fn stop(&self, id: ContainerId, grace: Duration) {
        self.tell(&Request::Order(id, Order::Stop { grace }));
    }

    /// Signals the process group of the container's first process.
    pub fn signal(&self, id: ContainerId, signal: i32) {
        self.tell(&Request::Order(id, Order::Signal(signal)));
    }

    /// A container that holds more memory than its new limit is killed.
    pub fn set_limits(&self, id: ContainerId, limits: Limits) {
        self.tell(&Request::Order(id, Order::SetLimits(limits)));
    }

    /// Deletes the record of a container that has exited.
    pub fn forget(&self, id: ContainerId) {
        self.tell(&Request::Forget(id));
    }

    fn tell(&self, request: &Request) {
        self.link.post(request, None).expect("a small request with no path in it can be encoded");
    }

    /// Looks `user` up, which may block, and applies the user policy.
    pub fn files(&self, user: &User) -> Result<Files, UserError> {
        Ok(Files::new(Arc::clone(&self.link), user.clone(), self.users.resolve(user)?))
    }

    /// Deletes a file or tree that an earlier run left in the node's folders, whoever owns it. Blocks.
    pub fn remove_leftover(&self, path: &Path) -> Result<(), FileError> {
        let files = Files::new(Arc::clone(&self.link), User::Daemon, self.users.daemon.clone());
        files.delegate(FileJob::RemoveLeftover(path.to_owned())).map(drop)
    }

    /// Does what the death of the daemon would do, and blocks until it is done: the containers are
    /// killed unless they are to outlive it, and the cgroups and the scratch folder are removed.
    pub fn shutdown(&self) {
        let mut backlog = self.link.line.backlog();
        // Never counted off, so that nothing more is sent.
        *backlog += 1;
        let _ = self.link.outbox.send(Outgoing::End);
        drop(backlog);
        let threads = mem::take(&mut *self.threads.lock().unwrap_or_else(PoisonError::into_inner));
        // The callback may hold the last reference, and a thread cannot wait for itself.
        for thread in threads.into_iter().filter(|other| other.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.shutdown();
    }
}

fn spawn_process() -> io::Result<(Channel, Child)> {
    let (ours, theirs) = Channel::pair()?;
    let process = Command::new(OWN_PROGRAM)
        .arg0("mohair")
        .arg(LAUNCHER_ARGUMENT)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        // Ctrl-C goes to the daemon's whole group, and the launcher must survive it to clean up.
        .process_group(0)
        .spawn()?;
    Ok((ours, process))
}

fn start_threads(
    line: Arc<Line>,
    mut process: Child,
    queue: mpsc::Receiver<Outgoing>,
    mut on_event: impl FnMut(Event) + Send + 'static,
) -> io::Result<Vec<JoinHandle<()>>> {
    let for_writer = Arc::clone(&line);
    let writer = thread::Builder::new().name("launcher-out".into()).spawn(move || {
        let Line { channel, asked_to_end, .. } = &*for_writer;
        while let Ok(Outgoing::Request(frame, answer_to)) = queue.recv() {
            let _ = channel.send_frame(&frame, answer_to.as_ref().map(AsFd::as_fd));
            *for_writer.backlog() -= 1;
        }
        asked_to_end.store(true, Ordering::SeqCst);
        channel.finish_sending();
    })?;
    let reader = thread::Builder::new().name("launcher-in".into()).spawn(move || {
        let Line { channel, asked_to_end, .. } = &*line;
        while let Ok(event) = channel.receive() {
            on_event(event);
        }
        if !asked_to_end.load(Ordering::SeqCst) {
            on_event(Event::LauncherLost);
        }
        let _ = process.wait();
    })?;
    Ok(vec![writer, reader])
}
