//! The node's socket to one launcher process, and the two threads that serve it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use crate::channel::{Channel, Frame};
use crate::protocol::{Greeting, LAUNCHER_ARGUMENT, OWN_PROGRAM, Role, Start, Welcome};
use crate::{Event, Settings, StartError, lock, sys};

pub(crate) type EventHandler = Arc<dyn Fn(Event) + Send + Sync>;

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
    /// How many requests in the outbox have not been sent in full.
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
    // Its forks become the users of jobs, and must not take the node's S3 keys along.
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
    let start = Start { settings: settings.clone(), role, node_pid: std::process::id() };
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
    /// Waits for the launcher to set itself up. `process` is `None` if it is not our child.
    pub fn open(
        channel: Channel,
        mut process: Option<Child>,
        on_event: EventHandler,
    ) -> Result<(Self, Welcome), StartError> {
        let welcome =
            channel.receive::<Greeting>().map_err(StartError::spawn).flatten().inspect_err(|_| {
                channel.finish_sending();
                let _ = process.as_mut().map(Child::wait);
            })?;
        let (outbox, queue) = mpsc::channel();
        let socket = Arc::new(Socket { channel, backlog: Mutex::new(0), is_closing: false.into() });
        let (for_writer, for_reader) = (socket.clone(), socket.clone());
        let write = move || for_writer.write_requests(&queue);
        let read = move || {
            for_reader.read_events(&on_event);
            let _ = process.as_mut().map(Child::wait);
        };
        let threads = vec![
            thread::Builder::new().name("launcher-out".into()).spawn(write).map_err(StartError::spawn)?,
            thread::Builder::new().name("launcher-in".into()).spawn(read).map_err(StartError::spawn)?,
        ];
        Ok((Self { pid: welcome.pid, socket, outbox, threads: Mutex::new(threads) }, welcome))
    }

    /// Sends a request, or queues it if that would block. If the launcher has gone it is dropped, and
    /// [`Event::LauncherLost`] tells of that.
    pub fn post(&self, frame: Frame, answer_to: Option<Channel>) {
        let mut backlog = lock(&self.socket.backlog);
        let is_direct = *backlog == 0 && answer_to.is_none();
        if let Some(rest) = if is_direct { self.socket.channel.send_some(frame) } else { Some(frame) } {
            *backlog += 1;
            let _ = self.outbox.send(Outgoing::Request(rest, answer_to));
        }
    }

    /// Any process of a session may continue another, so this works after the daemon has given up root.
    pub fn resume_launcher(&self) {
        sys::kill(self.pid, libc::SIGCONT);
    }

    pub fn is_closed(&self) -> bool {
        self.socket.is_closing.load(Ordering::SeqCst)
    }

    /// Tells the launcher that the daemon has gone, and waits for it to end.
    pub fn close(&self) {
        let mut backlog = lock(&self.socket.backlog);
        // Never counted off, so that nothing more is sent.
        *backlog += 1;
        let _ = self.outbox.send(Outgoing::End);
        drop(backlog);
        let threads = std::mem::take(&mut *lock(&self.threads));
        if !threads.is_empty() {
            self.resume_launcher();
        }
        // The callback may hold the last reference, and a thread cannot wait for itself.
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
