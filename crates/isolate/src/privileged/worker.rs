//! A short-lived process that does one job for one user.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags};

use super::context::Context;
use super::exec::{Process, ProcessKind};
use crate::cgroup::JoinFiles;
use crate::channel::{Channel, Frame};
use crate::container::Program;
use crate::error::{FileError, IoError, LaunchError, UserError};
use crate::files::{FileEntry, FileOp, open_state};
use crate::poll::{readable, wait_for};
use crate::protocol::{FileAnswer, FileJob, WorkerJob};
use crate::sys::{self, Children};
use crate::users::{Account, User};

pub(super) fn run(context: &Context, user: &User, job: WorkerJob, answer_to: &Channel) {
    match job {
        WorkerJob::File(job) => {
            let (answer, file): (FileAnswer, _) = match do_file_job(context, user, &job) {
                Ok((entries, file)) => (Ok(entries), file),
                Err(error) => (Err(error), None),
            };
            let _ = Frame::new(&answer)
                .and_then(|frame| answer_to.send_frame(&frame, file.as_ref().map(File::as_fd)));
        }
        WorkerJob::Measure(trees) => drop(answer_to.send(&context.dirs.measure(&trees))),
        WorkerJob::FindWriters(dir) => drop(answer_to.send(&context.dirs.find_writers(&dir))),
        WorkerJob::Helper { args, env } => {
            if let Err(error) = run_helper(context, user, &args, &env, answer_to) {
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
    let refused = |error: UserError| FileError::new("reach", job.path(), IoError::Other(error.to_string()));
    let account = context.users.resolve_permitted(user).map_err(refused)?;
    let is_privileged =
        matches!(job, FileJob::Claim(..) | FileJob::RemoveLeftover(_) | FileJob::OpenState(_));
    let work = || access_files(context, &account, job);
    match account.identity().filter(|_| !is_privileged) {
        // If the worker became the user permanently, the user could stop it, and the node would wait for
        // ever.
        Some(identity) => identity.borrow_for(work).map_err(|errno| refused(account.not_switched(errno)))?,
        None => work(),
    }
}

fn access_files(
    context: &Context,
    account: &Account,
    job: &FileJob,
) -> Result<(Vec<FileEntry>, Option<File>), FileError> {
    let dirs = &context.dirs;
    match job {
        FileJob::Open(path) => return Ok((Vec::new(), Some(dirs.open_read(path)?))),
        FileJob::OpenState(path) => {
            return Ok((Vec::new(), Some(open_state(context.settings.node_state_dir.as_deref(), path)?)));
        }
        FileJob::List(path) => return Ok((dirs.list(path)?, None)),
        FileJob::Apply(steps) => dirs.apply(steps)?,
        FileJob::Claim(path, mode) => dirs.claim(path, *mode, account, &context.users.daemon)?,
        FileJob::RemoveLeftover(path) => dirs.apply(&[FileOp::Remove { path: path.clone() }])?,
    }
    Ok((Vec::new(), None))
}

/// Starts the helper process and stays until it ends, in order to kill it if the node closes the socket.
fn run_helper(
    context: &Context,
    user: &User,
    args: &[OsString],
    env: &[(OsString, OsString)],
    answer_to: &Channel,
) -> Result<(), LaunchError> {
    let child_exits = sys::listen_for_child_exits().map_err(LaunchError::spawn)?;
    let (nodes_end, helpers_end) = Channel::pair().map_err(LaunchError::spawn)?;
    let process = Process {
        account: &context.users.resolve_permitted(user)?,
        cgroup: &JoinFiles::default(),
        program: &Program::Mohair,
        args,
        env,
        kind: ProcessKind::Helper(helpers_end.as_fd()),
    };
    let (pid, _) = process.spawn(context)?;
    let started = Frame::new(&Ok::<(), LaunchError>(()));
    let _ = started.and_then(|frame| answer_to.send_frame(&frame, Some(nodes_end.as_fd())));
    drop(nodes_end);
    while matches!(sys::peek_at_children(), Children::AllRunning) {
        let hang_up = PollFd::new(&helpers_end, PollFlags::HUP);
        let [has_hung_up] = wait_for([Some(hang_up)], [readable(child_exits.as_fd())], None);
        if has_hung_up {
            break;
        }
        let _ = child_exits.read_signal();
    }
    sys::kill_group(pid, libc::SIGKILL);
    sys::reap(pid);
    Ok(())
}
