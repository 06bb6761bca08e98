//! The node's socket to one launcher process, and the two threads that serve it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::channel::{Channel, Frame};
use crate::container::Event;
use crate::error::{IoError, StartError};
use crate::files::NodeDirs;
use crate::protocol::{
    LAUNCHER_ARGUMENT, LauncherInfo, OWN_PROGRAM, Request, Role, StartReply, StartRequest, WorkerJob,
};
use crate::settings::Settings;
use crate::sync::lock;
use crate::sys;
use crate::users::User;

pub(crate) type EventHandler = Arc<dyn Fn(Event) + Send + Sync>;

/// The connection to one launcher process. One thread writes queued requests, and another delivers events.
#[derive(Debug)]
pub(crate) struct Connection {
    pid: u32,
    socket: Arc<Socket>,
    outbox: mpsc::Sender<Outgoing>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// What a [`Connection`] shares with its threads.
#[derive(Debug)]
struct Socket {
    channel: Channel,
    /// The number of requests in the outbox that have not been sent in full.
    backlog: Mutex<usize>,
    is_closing: AtomicBool,
}

#[derive(Debug)]
enum Outgoing {
    Request(Frame, Option<Channel>),
    End,
}

/// Starts this program again in `role`.
pub(crate) fn spawn(settings: &Settings, role: Role) -> io::Result<(Channel, Child)> {
    let (ours, theirs) = Channel::pair()?;
    let mut command = Command::new(OWN_PROGRAM);
    // The launcher's children run as the users of jobs, and must not inherit the node's S3 keys.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    let mut process = command
        .arg0("mohair")
        .arg(LAUNCHER_ARGUMENT)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        // Ctrl-C goes to the daemon's whole group, and the launcher must survive it to clean up.
        .process_group(0)
        .spawn()?;
    let start = StartRequest { settings: settings.clone(), role, node_pid: std::process::id() };
    match ours.send(&start) {
        Ok(()) => Ok((ours, process)),
        Err(error) => {
            drop(ours);
            let _ = process.wait();
            Err(error)
        }
    }
}

impl Connection {
    /// Waits for the launcher to set itself up. `process` is `None` if the standby process forked the
    /// launcher.
    pub fn open(
        channel: Channel,
        mut process: Option<Child>,
        on_event: EventHandler,
    ) -> Result<(Self, LauncherInfo), StartError> {
        let info =
            channel.receive::<StartReply>().map_err(StartError::spawn).flatten().inspect_err(|_| {
                channel.finish_sending();
                let _ = process.as_mut().map(Child::wait);
            })?;
        let (outbox, queue) = mpsc::channel();
        let socket = Arc::new(Socket { channel, backlog: Mutex::new(0), is_closing: false.into() });
        let for_writer = socket.clone();
        let for_reader = socket.clone();
        let write = move || for_writer.write_requests(&queue);
        let read = move || {
            for_reader.read_events(&on_event);
            let _ = process.as_mut().map(Child::wait);
        };
        let threads = vec![
            thread::Builder::new().name("launcher-out".into()).spawn(write).map_err(StartError::spawn)?,
            thread::Builder::new().name("launcher-in".into()).spawn(read).map_err(StartError::spawn)?,
        ];
        Ok((Self { pid: info.pid, socket, outbox, threads: Mutex::new(threads) }, info))
    }

    /// Sends a request, or queues it if sending would block. If the launcher has died, the request is
    /// dropped, and the node gets [`Event::LauncherLost`].
    pub fn post(&self, frame: Frame, answer_to: Option<Channel>) {
        let mut backlog = lock(&self.socket.backlog);
        let is_direct = *backlog == 0 && answer_to.is_none();
        if let Some(rest) = if is_direct { self.socket.channel.send_some(frame) } else { Some(frame) } {
            *backlog += 1;
            let _ = self.outbox.send(Outgoing::Request(rest, answer_to));
        }
    }

    /// Sends SIGCONT to the launcher. The kernel allows that within a session, even after the daemon has
    /// given up root.
    pub fn resume_launcher(&self) {
        sys::kill(self.pid, libc::SIGCONT);
    }

    pub fn is_closed(&self) -> bool {
        self.socket.is_closing.load(Ordering::SeqCst)
    }

    /// Tells the launcher that the daemon has gone, and waits for it to end.
    pub fn close(&self) {
        let mut backlog = lock(&self.socket.backlog);
        // Nothing decrements this count, so every later request is queued behind `End` and never sent.
        *backlog += 1;
        let _ = self.outbox.send(Outgoing::End);
        drop(backlog);
        let threads = std::mem::take(&mut *lock(&self.threads));
        if !threads.is_empty() {
            self.resume_launcher();
        }
        // The event callback may drop the last reference, and its thread cannot join itself.
        for thread in threads.into_iter().filter(|other| other.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl Socket {
    fn write_requests(&self, queue: &mpsc::Receiver<Outgoing>) {
        while let Ok(Outgoing::Request(frame, answer_to)) = queue.recv() {
            let _ = self.channel.send_frame(&frame, answer_to.as_ref().map(AsFd::as_fd));
            *lock(&self.backlog) -= 1;
        }
        self.is_closing.store(true, Ordering::SeqCst);
        self.channel.finish_sending();
    }

    fn read_events(&self, on_event: &EventHandler) {
        while let Ok(event) = self.channel.receive() {
            on_event(event);
        }
        if !self.is_closing.load(Ordering::SeqCst) {
            on_event(Event::LauncherLost);
        }
    }
}

/// A job that gets no answer is sent again, since a killed launcher is replaced within moments.
const JOB_TRIES: u32 = 30;
const JOB_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// What a [`Launcher`](super::Launcher) shares with its [`Files`](super::Files). It outlives any one launcher
/// process.
#[derive(Debug)]
pub(crate) struct Shared {
    pub dirs: NodeDirs,
    connection: Mutex<Arc<Connection>>,
}

impl Shared {
    pub fn new(dirs: NodeDirs, connection: Connection) -> Self {
        Self { dirs, connection: Mutex::new(Arc::new(connection)) }
    }

    pub fn replace_connection(&self, connection: Connection) {
        *lock(&self.connection) = Arc::new(connection);
    }

    pub fn connection(&self) -> Arc<Connection> {
        lock(&self.connection).clone()
    }

    /// Has a worker run `job` as `user`, and waits for the answer. Every job is safe to repeat.
    pub fn run_job<T: DeserializeOwned>(
        &self,
        user: &User,
        job: WorkerJob,
    ) -> Result<(T, Option<OwnedFd>), IoError> {
        let frame = Frame::new(&Request::Job(user.clone(), job))?;
        for _ in 0..JOB_TRIES {
            let (ours, theirs) = Channel::pair()?;
            self.connection().post(frame.clone(), Some(theirs));
            match ours.receive_frame() {
                Ok((answer, fd)) => return Ok((answer.parse()?, fd)),
                Err(_) if self.connection().is_closed() => break,
                Err(_) => thread::sleep(JOB_RETRY_INTERVAL),
            }
        }
        Err(IoError::NoAnswer)
    }
}
