//! From fork to exec: the child confines itself before any code of the user's runs.
//!
//! The parent prepares all that the child needs. So the child makes only system calls, and can do so in
//! its parent's memory, which saves copying that.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Signal};
use serde::{Deserialize, Serialize};

use super::output::Stream;
use super::{Context, OOM_BIAS};
use crate::cgroup::Entrance;
use crate::channel::Channel;
use crate::protocol::OWN_PROGRAM;
use crate::sys::{self, Words};
use crate::users::Identity;
use crate::{Account, Cause, FileError, Launch, LaunchError, Program};

/// The C library's, for an environment without `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
const RESUME_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Process<'a> {
    pub account: &'a Account,
    pub cgroup: &'a Entrance,
    pub program: &'a Program,
    pub args: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub surroundings: Surroundings<'a>,
}

pub(super) enum Surroundings<'a> {
    Container(&'a Launch),
    /// The socket is standard input and output.
    Task(BorrowedFd<'a>),
}

struct Child<'a> {
    context: &'a Context,
    cgroup: &'a Entrance,
    /// `None` if it stays our own user.
    identity: Option<Identity>,
    descriptors: Descriptors,
    /// Where the program may be, in the order of `PATH`.
    paths: Vec<CString>,
    is_searched_for: bool,
    argv: Words,
    env: Words,
}

struct Descriptors {
    /// `None` is our own, `/dev/null`.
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
    Shed,
    Switch,
    Enter,
    Exec,
}

impl Process<'_> {
    /// Returns the pid, and the streams that are piped, once the program is running.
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

    /// As the user. That goes for pipes too, since only its owner can open one again as `/dev/stdout`.
    fn open_descriptors(
        &self,
        context: &Context,
        streams: &mut Vec<Stream>,
    ) -> Result<Descriptors, LaunchError> {
        let null =
            || File::options().write(true).open("/dev/null").map(OwnedFd::from).map_err(LaunchError::spawn);
        let launch = match self.surroundings {
            Surroundings::Container(launch) => launch,
            Surroundings::Task(socket) => {
                let copy = || socket.try_clone_to_owned().map_err(LaunchError::spawn);
                let work_dir = File::open("/").map_err(LaunchError::spawn)?.into();
                return Ok(Descriptors { stdin: Some(copy()?), stdout: copy()?, stderr: null()?, work_dir });
            }
        };
        let mut output = |path: Option<&Path>| {
            let Some(path) = path else { return null() };
            let log = context.folders.open_append(path)?;
            if !launch.piped {
                return Ok(log.into());
            }
            let (stream, writer) = Stream::leading_to(log, path).map_err(LaunchError::spawn)?;
            streams.push(stream);
            Ok(writer)
        };
        Ok(Descriptors {
            stdin: None,
            stdout: output(launch.stdout.as_deref())?,
            stderr: output(launch.stderr.as_deref())?,
            work_dir: context.folders.open_to_enter(&launch.work_dir)?,
        })
    }

    /// Fails on a NUL byte.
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
                path.map_or(DEFAULT_PATH.as_bytes(), |(_, path)| path.as_bytes()).split(|&it| it == b':');
            dirs.map(|dir| CString::new([if dir.is_empty() { b"." } else { dir }, b"/", program].concat()))
                .collect()
        } else {
            CString::new(program).map(|path| vec![path])
        }?;
        let argv = [self.name()].into_iter().chain(self.args.iter().map(OsString::as_os_str));
        let argv = Words::new(argv.map(|word| [word.as_bytes()]))?;
        let env = Words::new(self.env.iter().map(|(key, value)| [key.as_bytes(), b"=", value.as_bytes()]))?;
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
        match (step, &self.surroundings) {
            (Step::Join(index), _) => {
                FileError::new("join the cgroup", self.cgroup.path(index), cause).into()
            }
            (Step::Switch, _) => self.not_switched(cause),
            (Step::Enter, Surroundings::Container(launch)) => {
                FileError::new("enter", &launch.work_dir, cause).into()
            }
            (Step::Shed | Step::Enter, _) => LaunchError::spawn(cause),
            (Step::Exec, _) => self.not_run(cause),
        }
    }

    fn not_switched(&self, cause: impl Into<Cause>) -> LaunchError {
        self.account.not_switched(cause).into()
    }

    fn not_run(&self, cause: impl Into<Cause>) -> LaunchError {
        LaunchError::Exec { program: self.name().to_string_lossy().into_owned(), cause: cause.into() }
    }
}

impl Child<'_> {
    /// Returns the pid once the program is running, or the child has failed.
    fn start(&self) -> io::Result<(u32, Option<Failure>)> {
        let (thread, unified) = (self.context.thread, self.cgroup.unified());
        let run = |in_unified| {
            let Err(failure) = self.confine_and_exec(in_unified);
            failure
        };
        // A process of another user gets no share in our memory, even for a moment.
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
        // Once the child is the user's, the user can stop it, and that must not stop us too.
        while !ours.is_readable_within(RESUME_INTERVAL) {
            sys::kill(pid, libc::SIGCONT);
        }
        // A successful exec closes the channel.
        Ok((pid, ours.receive().ok()))
    }

    /// It must not allocate, or change anything else in memory.
    fn confine_and_exec(&self, in_unified: bool) -> Result<Infallible, Failure> {
        let at = |step| move |errno: Errno| Failure(step, errno.raw_os_error());
        self.cgroup.join(in_unified).map_err(|(index, errno)| at(Step::Join(index))(errno))?;
        self.shed_inheritance().map_err(at(Step::Shed))?;
        if let Some(identity) = &self.identity {
            identity.assume().map_err(|errno| Failure(Step::Switch, errno as i32))?;
        }
        // After the change of user, which clears it. Nobody could report the exit of an orphan.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(at(Step::Shed))?;
        rustix::process::fchdir(&self.descriptors.work_dir).map_err(at(Step::Enter))?;
        Err(at(Step::Exec)(self.exec()))
    }

    /// Undoes whatever the daemon's surroundings and the launcher did to this process that exec would keep.
    fn shed_inheritance(&self) -> rustix::io::Result<()> {
        rustix::process::setsid()?;
        SigSet::empty().thread_set_mask().map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
        // Old kernels have no ambient capabilities to clear.
        let _ = rustix::thread::clear_ambient_capability_set();
        // A daemon that is shielded from the OOM killer must not pass the shield on.
        if self.context.is_oom_shielded {
            let bias = rustix::fs::open(OOM_BIAS, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(bias, b"0")?;
        }
        rustix::process::setrlimit(Resource::Nofile, self.context.open_files)?;
        let Descriptors { stdin, stdout, stderr, .. } = &self.descriptors;
        stdin.iter().try_for_each(rustix::stdio::dup2_stdin)?;
        rustix::stdio::dup2_stdout(stdout).and_then(|()| rustix::stdio::dup2_stderr(stderr))
    }

    /// As `execvp`, except that a folder of `PATH` that the user cannot enter is no reason for "permission denied".
    fn exec(&self) -> Errno {
        let mut verdict = Errno::NOENT;
        for path in &self.paths {
            match sys::exec(path, &self.argv, &self.env) {
                errno if !self.is_searched_for => return errno,
                Errno::ACCESS if rustix::fs::access(path.as_c_str(), Access::EXISTS).is_ok() => {
                    verdict = Errno::ACCESS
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
        verdict
    }
}
