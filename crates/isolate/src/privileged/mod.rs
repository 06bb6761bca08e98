//! The launcher process and the processes that it forks. None of them ever starts a thread.

mod docker;
mod exec;
mod launcher;
mod monitor;
mod output;
mod records;
mod supervised;
mod supervisor;
mod tether;
mod watch;
mod worker;

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{env, io, process, thread};

use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit};

pub use records::boot_id;

use crate::cgroup::Parent;
use crate::channel::Channel;
use crate::files::Folders;
use crate::protocol::{Greeting, Inherited, LAUNCHER_ARGUMENT, Role, Start, Welcome};
use crate::sys::{self, SingleThread};
use crate::users::Users;
use crate::{Countdown, Enforcement, Event, Finding, Gap, Protection, Settings, StartError};
use records::Records;

const OOM_BIAS: &CStr = c"/proc/self/oom_score_adj";

/// Becomes the launcher, and never returns, if this process was started as one.
///
/// It must be the first thing in `main`.
pub fn run_if_helper() {
    if env::args_os().nth(1).is_none_or(|argument| argument != LAUNCHER_ARGUMENT) {
        return;
    }
    std::panic::set_hook(Box::new(|panic| report_failure(panic)));
    if let Err(error) = run() {
        report_failure(&error);
        process::exit(1);
    }
    process::exit(0);
}

/// Stderr is the daemon's. If nobody reads it the message is given up, since the daemon waits for our exit.
fn report_failure(error: &dyn std::fmt::Display) {
    let (stderr, patience) = (io::stderr(), Timespec { tv_sec: 1, tv_nsec: 0 });
    if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&patience)) == Ok(1) {
        let _ = rustix::io::write(
            &stderr,
            format!("mohair: the container launcher failed: {error}\n").as_bytes(),
        );
    }
}

/// What the launcher knows. Each process that it forks has a copy.
#[derive(Debug)]
struct Context {
    thread: SingleThread,
    settings: Settings,
    node_pid: u32,
    users: Users,
    folders: Folders,
    records: Records,
    parent: Parent,
    /// The limit that the daemon had, and that containers get. The launcher needs a descriptor for each.
    open_files: Rlimit,
    is_oom_shielded: bool,
}

fn run() -> io::Result<()> {
    let thread = SingleThread::check()?;
    thread.close_inherited();
    let node = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // A service manager signals every process of the unit. We leave when the daemon has.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]).thread_block()?;
    // A file that is too large and a peer that has gone are errors to report, and no reason to die.
    SigSet::from_iter([Signal::SIGXFSZ, Signal::SIGPIPE]).thread_block()?;
    // Once for all containers, which then have only the mask to clear.
    sys::reset_signal_actions();
    sys::discard_dead_children(true);
    // A launcher that is stopped when its daemon dies would keep the next one from starting.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::CONT))?;

    let start: Start = node.receive()?;
    if start.role == Role::Standby {
        stand_by(thread, &start, &node);
        return Ok(());
    }
    serve(thread, &start, &node)
}

/// Forks a launcher for each socket that the daemon sends. It cannot change their settings.
fn stand_by(thread: SingleThread, start: &Start, node: &Channel) {
    let _ = rustix::thread::set_name(c"mohair-standby");
    while let Ok(((), Some(socket))) = node.receive_with_fd() {
        let socket = Channel::from(socket);
        if let Err(error) = thread.fork(&[socket.as_fd()], None, |_| drop(serve(thread, start, &socket))) {
            let _ = socket.send(&Greeting::Err(StartError::spawn(error)));
        }
    }
}

fn serve(thread: SingleThread, start: &Start, node: &Channel) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"mohair-launcher");
    become_reaper()?;
    match Context::new(thread, start) {
        Ok((context, enforcement)) => {
            // If the daemon has died already, the loop finds that out and cleans up.
            let inherited = context.records.ids().into_iter().map(Inherited).collect();
            let _ = node.send(&Greeting::Ok(Welcome { pid: process::id(), enforcement, inherited }));
            for warning in &context.parent.warnings {
                let _ = node.send(&Event::Warning(warning.clone()));
            }
            launcher::serve(&context, node)
        }
        Err(error) => node.send(&Greeting::Err(error)),
    }
}

impl Context {
    fn new(thread: SingleThread, start: &Start) -> Result<(Self, Enforcement), StartError> {
        let (settings, node_pid) = (start.settings.clone(), start.node_pid);
        let users = Users::new(&settings)?;
        let separate_users = match rustix::process::geteuid().is_root() {
            true => Ok("started as root".to_owned()),
            false => Err(Gap::new(
                "only root can start a process as another user",
                "start the NodeManager as root, with mohair.node.user set to the user it runs as now",
            )),
        };
        if let Err(gap) = &separate_users
            && (settings.users.is_some() || !users.daemon.is_current())
        {
            return Err(StartError::Users(gap.clone()));
        }
        // A node that adopts containers has made sure that it is the only one, so the lock will come free.
        let patience = Duration::from_secs(if settings.containers_outlive_daemon { 30 } else { 3 });
        let records = Records::open(&settings, patience)?;
        if !settings.containers_outlive_daemon && start.role == Role::First {
            // Only a launcher that was killed leaves records, and so perhaps containers in Docker.
            if let Some(engine) = settings.engine().filter(|_| !records.ids().is_empty()) {
                let _ = engine.remove(None);
            }
            records.write_off_all();
        }
        let in_use = records.cgroups_in_use();
        let parent =
            Parent::set_up(settings.cgroups.as_ref(), settings.node_caps, settings.gpu_major, &in_use)?;
        let mut findings = parent.findings(settings.always_poll_memory);
        findings.push(Finding { protection: Protection::Users, state: separate_users });

        let open_files = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: open_files.maximum, ..open_files },
        );
        let folders = Folders::new(settings.folders.clone());
        let is_oom_shielded =
            std::fs::read(OsStr::from_bytes(OOM_BIAS.to_bytes())).is_ok_and(|bias| bias.starts_with(b"-"));
        let context =
            Self { thread, settings, node_pid, users, folders, records, parent, open_files, is_oom_shielded };
        Ok((context, Enforcement { findings }))
    }
}

/// Makes this process the parent of any descendant whose own parent dies, so that none is lost from sight.
fn become_reaper() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Takes the advisory lock on `file`, unless somebody else holds it for longer than `patience`.
pub fn lock_within(file: &File, patience: Duration) -> bool {
    let mut patience = Countdown::new(patience);
    // A file system without locks is no reason to refuse.
    while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        if patience.has_expired() {
            return false;
        }
        thread::sleep(Duration::from_micros(500));
    }
    true
}
