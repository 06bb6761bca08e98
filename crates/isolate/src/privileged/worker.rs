//! A short-lived process that does one job for one user.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags};

use super::Context;
use super::exec::{Process, Surroundings};
use crate::cgroup::Entrance;
use crate::channel::{Channel, Frame, wait_for};
use crate::files::open_state;
use crate::protocol::{FileAnswer, FileJob, Job};
use crate::sys::{self, Children};
use crate::{Account, Cause, FileEntry, FileError, FileOp, LaunchError, Program, User, UserError};

pub(super) fn run(context: &Context, user: &User, job: Job, answer_to: &Channel) {
    match job {
        Job::File(job) => {
            let (answer, file): (FileAnswer, _) = match do_file_job(context, user, &job) {
                Ok((entries, file)) => (Ok(entries), file),
                Err(error) => (Err(error), None),
            };
            let _ =
                Frame::new(&answer).and_then(|it| answer_to.send_frame(&it, file.as_ref().map(File::as_fd)));
        }
        Job::Measure(trees) => drop(answer_to.send(&context.folders.measure(&trees))),
        Job::FindWriters(folder) => drop(answer_to.send(&context.folders.find_writers(&folder))),
        Job::Task { args, env } => {
            if let Err(error) = run_task(context, user, &args, &env, answer_to) {
                let _ = answer_to.send(&Err::<(), _>(error));
            }
        }
    }
}

fn do_file_job(
    context: &Context,
    user: &User,
    job: &FileJob,
) -> Result<(Vec<FileEntry>, Option<File>), FileError> {
    let refused = |error: UserError| FileError::new("reach", job.path(), Cause::Other(error.to_string()));
    let account = context.users.resolve(user).map_err(refused)?;
    let is_privileged =
        matches!(job, FileJob::Claim(..) | FileJob::RemoveLeftover(_) | FileJob::OpenState(_));
    let work = || access_files(context, &account, job);
    match account.identity().filter(|_| !is_privileged) {
        // If this process became the user for good, the user could stop it, and the node would wait for ever.
        Some(identity) => identity.borrow_for(work).map_err(|errno| refused(account.not_switched(errno)))?,
        None => work(),
    }
}

fn access_files(
    context: &Context,
    account: &Account,
    job: &FileJob,
) -> Result<(Vec<FileEntry>, Option<File>), FileError> {
    let folders = &context.folders;
    match job {
        FileJob::Open(path) => return Ok((Vec::new(), Some(folders.open_read(path)?))),
        FileJob::OpenState(path) => {
            return Ok((Vec::new(), Some(open_state(context.settings.node_state_dir.as_deref(), path)?)));
        }
        FileJob::List(path) => return Ok((folders.list(path)?, None)),
        FileJob::Apply(steps) => folders.apply(steps)?,
        FileJob::Claim(path, mode) => folders.claim(path, *mode, account, &context.users.daemon)?,
        FileJob::RemoveLeftover(path) => folders.apply(&[FileOp::Remove { path: path.clone() }])?,
    }
    Ok((Vec::new(), None))
}

/// Starts the task and stays until it ends, to kill it if the node loses interest.
fn run_task(
    context: &Context,
    user: &User,
    args: &[OsString],
    env: &[(OsString, OsString)],
    answer_to: &Channel,
) -> Result<(), LaunchError> {
    let deaths = listen_for_deaths().map_err(LaunchError::spawn)?;
    let (nodes_end, tasks_end) = Channel::pair().map_err(LaunchError::spawn)?;
    let process = Process {
        account: &context.users.resolve(user)?,
        cgroup: &Entrance::default(),
        program: &Program::Mohair,
        args,
        env,
        surroundings: Surroundings::Task(tasks_end.as_fd()),
    };
    let (pid, _) = process.spawn(context)?;
    let started = Frame::new(&Ok::<(), LaunchError>(()));
    let _ = started.and_then(|frame| answer_to.send_frame(&frame, Some(nodes_end.as_fd())));
    drop(nodes_end);
    while matches!(sys::peek_at_children(), Children::AllRunning) {
        let mut fds = [PollFd::new(&tasks_end, PollFlags::HUP), PollFd::new(&deaths, PollFlags::IN)];
        wait_for(&mut fds, None);
        if !fds[0].revents().is_empty() {
            break;
        }
        let _ = deaths.read_signal();
    }
    sys::kill_group(pid, libc::SIGKILL);
    sys::reap(pid);
    Ok(())
}

/// A descriptor that is ready when a child of this process has ended.
pub(super) fn listen_for_deaths() -> nix::Result<SignalFd> {
    sys::discard_dead_children(false);
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}
