//! The entry point of the launcher process.

use std::fs::File;
use std::os::fd::AsFd;

use std::time::Duration;
use std::{env, io, process};

use nix::sys::signal::{SigSet, Signal};
use rustix::event::PollFlags;

use super::context::Context;
use super::launcher;
use crate::channel::Channel;
use crate::container::Event;
use crate::error::StartError;
use crate::poll::is_ready_within;
use crate::protocol::{Inherited, LAUNCHER_ARGUMENT, LauncherInfo, Role, StartReply, StartRequest};
use crate::sys::{self, SingleThread};

/// Runs the launcher and exits, if this process was started as one. Otherwise it returns at once.
///
/// Call it first in `main`, before any thread is started.
pub fn run_if_launcher() {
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

/// Writes to the daemon's standard error. If nobody reads it the message is dropped, since the daemon waits
/// for this process to exit.
fn report_failure(error: &dyn std::fmt::Display) {
    let stderr = io::stderr();
    if is_ready_within(&stderr, PollFlags::OUT, Duration::from_secs(1)) {
        let _ = rustix::io::write(
            &stderr,
            format!("mohair: the container launcher failed: {error}\n").as_bytes(),
        );
    }
}

fn run() -> io::Result<()> {
    let thread = SingleThread::check()?;
    thread.close_inherited();
    let node = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // A service manager signals every process of the unit, but the launcher must exit only after the daemon.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]).thread_block()?;
    // A file that is too large and a closed socket are errors to report, so their signals must not kill.
    SigSet::from_iter([Signal::SIGXFSZ, Signal::SIGPIPE]).thread_block()?;
    // Resetting the actions here leaves each container only the signal mask to clear.
    sys::reset_signal_actions();
    sys::discard_dead_children(true);
    // A launcher that stayed stopped after its daemon's death would keep the next launcher from starting.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::CONT))?;

    let start: StartRequest = node.receive()?;
    if start.role == Role::Standby {
        stand_by(thread, &start, &node);
        return Ok(());
    }
    serve(thread, &start, &node)
}

/// Forks a launcher for each socket that the daemon sends. The daemon cannot change their settings.
fn stand_by(thread: SingleThread, start: &StartRequest, node: &Channel) {
    let _ = rustix::thread::set_name(c"mohair-standby");
    while let Ok(((), Some(socket))) = node.receive_with_fd() {
        let socket = Channel::from(socket);
        if let Err(error) = thread.fork(&[socket.as_fd()], None, |_| drop(serve(thread, start, &socket))) {
            let _ = socket.send(&StartReply::Err(StartError::spawn(error)));
        }
    }
}

fn serve(thread: SingleThread, start: &StartRequest, node: &Channel) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"mohair-launcher");
    sys::become_reaper()?;
    match Context::new(thread, start) {
        Ok((context, enforcement)) => {
            // If the daemon has died already, the loop finds that out and cleans up.
            let inherited = context.records.ids().into_iter().map(Inherited).collect();
            let _ = node.send(&StartReply::Ok(LauncherInfo { pid: process::id(), enforcement, inherited }));
            for warning in &context.node_cgroup.warnings {
                let _ = node.send(&Event::Warning(warning.clone()));
            }
            launcher::serve(&context, node)
        }
        Err(error) => node.send(&StartReply::Err(error)),
    }
}
