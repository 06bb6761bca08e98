//! From fork to exec: the child confines itself before any code of the user's runs.
//!
//! The parent prepares all that the child needs. The child then makes only system calls, so it can run in the
//! parent's memory, which saves copying it.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::event::PollFlags;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Signal};
use serde::{Deserialize, Serialize};

use super::context::{Context, OOM_SCORE_ADJ};
use super::output::{Stream, open_log, open_null};
use crate::cgroup::JoinFiles;
use crate::channel::Channel;
use crate::container::{Launch, Program};
use crate::error::{FileError, IoError, LaunchError};
use crate::poll::is_ready_within;
use crate::protocol::OWN_PROGRAM;
use crate::sys::{self, CStringArray};
use crate::users::{Account, Identity};

/// The C library's search path for an environment without `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
const RESUME_INTERVAL: Duration = Duration::from_millis(100);

/// A program to start with [`Self::spawn`]: a container's first process, or a helper process.
pub(super) struct Process<'a> {
    pub account: &'a Account,
    pub cgroup: &'a JoinFiles,
    pub program: &'a Program,
    pub args: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub kind: ProcessKind<'a>,
}

pub(super) enum ProcessKind<'a> {
    Container(&'a Launch),
    /// A helper process, with this socket as its standard input and output.
    Helper(BorrowedFd<'a>),
}

/// Everything that the child needs between fork and exec, prepared so that it need not allocate.
struct Child<'a> {
    context: &'a Context,
    cgroup: &'a JoinFiles,
    /// The ids to switch to, or `None` if the child keeps the launcher's user.
    identity: Option<Identity>,
    descriptors: Descriptors,
    /// Where the program may be, in the order of `PATH`.
    paths: Vec<CString>,
    is_searched_for: bool,
    argv: CStringArray,
    env: CStringArray,
}

struct Descriptors {
    /// The standard input. `None` keeps the launcher's, which is `/dev/null`.
    stdin: Option<OwnedFd>,
    stdout: OwnedFd,
    stderr: OwnedFd,
    work_dir: OwnedFd,
}

/// What the child could not do, with the errno.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Failure(Step, i32);

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Join(usize),
    Reset,
    SwitchUser,
    EnterDir,
    Exec,
}

impl Process<'_> {
    /// Starts the program. Returns its pid and its piped streams once it is running.
    pub fn spawn(&self, context: &Context) -> Result<(u32, Vec<Stream>), LaunchError> {
        let identity = self.account.identity();
        let mut streams = Vec::new();
        let mut open = || self.open_descriptors(context, &mut streams);
        let descriptors = match &identity {
            Some(identity) => identity.borrow_for(open).map_err(|errno| self.not_switched(errno))?,
            None => open(),
        }?;
        let child = self.prepare(context, identity, descriptors).map_err(|error| self.not_run(error))?;
        match child.start().map_err(LaunchError::spawn)? {
            (pid, None) => Ok((pid, streams)),
            (pid, Some(failure)) => {
                sys::reap(pid);
                Err(self.explain(failure))
            }
        }
    }

    /// Opens the child's descriptors. The caller is acting as the container's user.
    fn open_descriptors(
        &self,
        context: &Context,
        streams: &mut Vec<Stream>,
    ) -> Result<Descriptors, LaunchError> {
        let launch = match self.kind {
            ProcessKind::Container(launch) => launch,
            ProcessKind::Helper(socket) => {
                let copy = || socket.try_clone_to_owned().map_err(LaunchError::spawn);
                let work_dir = File::open("/").map_err(LaunchError::spawn)?.into();
                return Ok(Descriptors {
                    stdin: Some(copy()?),
                    stdout: copy()?,
                    stderr: open_null()?,
                    work_dir,
                });
            }
        };
        let mut output = |path| open_log(&context.dirs, path, launch.piped, streams);
        Ok(Descriptors {
            stdin: None,
            stdout: output(launch.stdout.as_deref())?,
            stderr: output(launch.stderr.as_deref())?,
            work_dir: context.dirs.open_to_enter(&launch.work_dir)?,
        })
    }

    /// Builds the C strings for `exec`. Fails if one of them contains a NUL byte.
    fn prepare<'a>(
        &'a self,
        context: &'a Context,
        identity: Option<Identity>,
        descriptors: Descriptors,
    ) -> io::Result<Child<'a>> {
        let program = match self.program {
            Program::Named(name) => name.as_bytes(),
            Program::Mohair => OWN_PROGRAM.as_bytes(),
        };
        let is_searched_for = !program.is_empty() && !program.contains(&b'/');
        let paths = if is_searched_for {
            let path = self.env.iter().rfind(|(key, _)| key == "PATH");
            let dirs =
                path.map_or(DEFAULT_PATH.as_bytes(), |(_, path)| path.as_bytes()).split(|&byte| byte == b':');
            dirs.map(|dir| CString::new([if dir.is_empty() { b"." } else { dir }, b"/", program].concat()))
                .collect()
        } else {
            CString::new(program).map(|path| vec![path])
        }?;
        let argv = [self.name()].into_iter().chain(self.args.iter().map(OsString::as_os_str));
        let argv = CStringArray::new(argv.map(|word| [word.as_bytes()]))?;
        let env =
            CStringArray::new(self.env.iter().map(|(key, value)| [key.as_bytes(), b"=", value.as_bytes()]))?;
        Ok(Child { context, cgroup: self.cgroup, identity, descriptors, paths, is_searched_for, argv, env })
    }

    fn name(&self) -> &OsStr {
        match self.program {
            Program::Named(name) => name,
            Program::Mohair => OsStr::new("mohair"),
        }
    }

    fn explain(&self, Failure(step, errno): Failure) -> LaunchError {
        let cause = Errno::from_raw_os_error(errno);
        match (step, &self.kind) {
            (Step::Join(index), _) => {
                FileError::new("join the cgroup", self.cgroup.path(index), cause).into()
            }
            (Step::SwitchUser, _) => self.not_switched(cause),
            (Step::EnterDir, ProcessKind::Container(launch)) => {
                FileError::new("enter", &launch.work_dir, cause).into()
            }
            (Step::Reset | Step::EnterDir, _) => LaunchError::spawn(cause),
            (Step::Exec, _) => self.not_run(cause),
        }
    }

    fn not_switched(&self, cause: impl Into<IoError>) -> LaunchError {
        self.account.not_switched(cause).into()
    }

    fn not_run(&self, cause: impl Into<IoError>) -> LaunchError {
        LaunchError::Exec { program: self.name().to_string_lossy().into_owned(), cause: cause.into() }
    }
}

impl Child<'_> {
    /// Returns the pid once the program is running, or the child has failed.
    fn start(&self) -> io::Result<(u32, Option<Failure>)> {
        let thread = self.context.thread;
        let unified = self.cgroup.unified();
        let run = |in_unified| {
            let Err(failure) = self.confine_and_exec(in_unified);
            failure
        };
        // A child that becomes another user must never share the supervisor's memory, so it gets a real fork.
        if self.identity.is_none()
            && let Ok(started) = thread.vfork(unified, run)
        {
            return Ok(started);
        }
        let (ours, theirs) = Channel::pair()?;
        let Descriptors { stdin, stdout, stderr, work_dir } = &self.descriptors;
        let own = stdin.iter().chain([stdout, stderr, work_dir]).map(AsFd::as_fd);
        let keep: Vec<_> = own.chain(self.cgroup.fds()).chain([theirs.as_fd()]).collect();
        let pid = thread.fork(&keep, unified, |in_unified| drop(theirs.send(&run(in_unified))))?;
        drop(theirs);
        // Once the child runs as the user, the user can stop it, which must not block the supervisor.
        while !is_ready_within(&ours, PollFlags::IN, RESUME_INTERVAL) {
            sys::kill(pid, libc::SIGCONT);
        }
        // A successful exec closes the channel.
        Ok((pid, ours.receive().ok()))
    }

    /// Runs in the child. It must not allocate or change any other memory, since that may be the parent's.
    fn confine_and_exec(&self, in_unified: bool) -> Result<Infallible, Failure> {
        let at = |step| move |errno: Errno| Failure(step, errno.raw_os_error());
        self.cgroup.join(in_unified).map_err(|(index, errno)| at(Step::Join(index))(errno))?;
        self.reset_inherited_state().map_err(at(Step::Reset))?;
        if let Some(identity) = &self.identity {
            identity.assume().map_err(|errno| Failure(Step::SwitchUser, errno as i32))?;
        }
        // The container dies with its supervisor, since nobody else could report its exit. Changing the user
        // clears this setting, so it comes afterwards.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(at(Step::Reset))?;
        rustix::process::fchdir(&self.descriptors.work_dir).map_err(at(Step::EnterDir))?;
        Err(at(Step::Exec)(self.exec()))
    }

    /// Resets the state that the child inherited from the daemon and the launcher, and that exec would keep.
    fn reset_inherited_state(&self) -> rustix::io::Result<()> {
        rustix::process::setsid()?;
        SigSet::empty().thread_set_mask().map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
        // Old kernels have no ambient capabilities to clear.
        let _ = rustix::thread::clear_ambient_capability_set();
        // A daemon that is shielded from the OOM killer must not pass the shield on.
        if self.context.is_oom_shielded {
            let adjustment =
                rustix::fs::open(OOM_SCORE_ADJ, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(adjustment, b"0")?;
        }
        rustix::process::setrlimit(Resource::Nofile, self.context.open_files)?;
        let Descriptors { stdin, stdout, stderr, .. } = &self.descriptors;
        stdin.iter().try_for_each(rustix::stdio::dup2_stdin)?;
        rustix::stdio::dup2_stdout(stdout).and_then(|()| rustix::stdio::dup2_stderr(stderr))
    }

    /// Acts as `execvp`, except that a `PATH` directory that the user cannot enter does not cause "permission
    /// denied".
    fn exec(&self) -> Errno {
        let mut failure = Errno::NOENT;
        for path in &self.paths {
            match sys::exec(path, &self.argv, &self.env) {
                errno if !self.is_searched_for => return errno,
                Errno::ACCESS if rustix::fs::access(path.as_c_str(), Access::EXISTS).is_ok() => {
                    failure = Errno::ACCESS
                }
                Errno::ACCESS
                | Errno::NOENT
                | Errno::NOTDIR
                | Errno::STALE
                | Errno::NODEV
                | Errno::TIMEDOUT => {}
                errno => return errno,
            }
        }
        failure
    }
}
