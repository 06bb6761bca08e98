//! One container's supervisor: the parent of its first process, and of every orphan that it makes.
//!
//! Because orphans fall to it, the container is empty exactly when the supervisor has no child.
//! It can then take another, which saves a third of the cost of a launch.

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use mohair_model::ContainerId;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgid};
use rustix::event::{PollFd, PollFlags};

use super::exec::{Process, Surroundings};
use super::monitor::Monitor;
use super::output::Output;
use super::records::OpenRecord;
use super::tether::Tether;
use super::worker::listen_for_deaths;
use super::{Context, become_reaper, docker};
use crate::cgroup::Cgroup;
use crate::channel::{Channel, wait_for};
use crate::processes::descendants;
use crate::protocol::Order;
use crate::sys::{self, Children};
use crate::{Ending, Event, Launch, LaunchError, Limits, Outcome, Status};

/// Between rounds of SIGKILL. A second round is needed only for what forked or escaped during the first.
const KILL_INTERVAL: Duration = Duration::from_millis(20);
const RECORD_RETRY_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const GRACE_MAX: Duration = Duration::from_secs(24 * 3600);

pub(super) fn run(context: &Context, launcher: &Channel) {
    detach();
    let Ok(deaths) = become_reaper().and_then(|()| Ok(listen_for_deaths()?)) else { return };
    let mut launcher = launcher.as_fd().try_clone_to_owned().ok().map(Channel::from);
    while let Some(channel) = launcher.take() {
        launcher = match channel.receive_with_fd() {
            Ok((Order::Launch(launch), door)) => {
                let mut tether = Tether::new(launch.id, channel, door);
                supervise(context, &launch, &mut tether, &deaths);
                tether.into_launcher()
            }
            // It crossed with the exit of the container that it was meant for.
            Ok(_) => Some(channel),
            Err(_) => None,
        };
    }
    // If the launcher has gone, this falls to the last of its supervisors.
    context.parent.remove();
}

fn supervise(context: &Context, launch: &Launch, tether: &mut Tether, deaths: &SignalFd) {
    let id = launch.id;
    let cgroup = context.parent.cgroup.child(&id.to_string());
    let record = context.records.begin(id, &cgroup, launch.docker.is_some());
    let outcome = match (&record, &launch.docker) {
        // Its exit could be lost. Where containers end with the daemon, a full disk need not stop them.
        (Err(error), _) if context.settings.containers_outlive_daemon => {
            Ending::LaunchFailed(error.clone().into()).into()
        }
        (_, Some(request)) => docker::supervise(context, launch, request, tether),
        (_, None) => Supervisor::start(context, launch, &cgroup, tether, deaths)
            .map_or_else(|error| Ending::LaunchFailed(error).into(), Supervisor::watch),
    };
    if let Err(error) = cgroup.destroy() {
        tether.warn(error);
    }
    tether.release_cgroups();
    hand_in(context, id, &outcome, record.ok(), tether);
}

/// With neither room on the disk nor a launcher, it waits for one or the other.
fn hand_in(
    context: &Context,
    id: ContainerId,
    outcome: &Outcome,
    record: Option<OpenRecord>,
    tether: &mut Tether,
) {
    loop {
        let is_recorded = record.as_ref().is_some_and(|record| record.finish(outcome).is_ok());
        if tether.send(&Event::Exited { id, outcome: outcome.clone() }) || is_recorded {
            return;
        }
        let mut fds = Vec::from_iter(tether.fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        wait_for(&mut fds, Some(RECORD_RETRY_INTERVAL));
        let is_ready = fds.iter().any(|fd| !fd.revents().is_empty());
        if tether.take_order(context, is_ready).is_some() && !context.records.has_door(id) {
            return;
        }
    }
}

/// Lets go of the launcher's process group and of the daemon's standard error, both of which it may outlive.
fn detach() {
    let _ = rustix::thread::set_name(c"mohair-watch");
    let _ = rustix::process::setpgid(None, None);
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stderr);
}

struct Supervisor<'a> {
    context: &'a Context,
    id: ContainerId,
    cgroup: &'a Cgroup,
    tether: &'a mut Tether,
    deaths: &'a SignalFd,
    monitor: Monitor<'a>,
    output: Output,
    first_pid: u32,
    first_status: Option<Status>,
    /// Whether it was told to stop while its first process ran.
    stopped: bool,
    /// Set when it is killed for its memory.
    verdict: Option<Ending>,
    /// When to send SIGKILL next. Set once the container is on its way out.
    kill_at: Option<Instant>,
    /// Read before the first kill, which itself forbids forks.
    forks_refused: Option<u64>,
}

impl<'a> Supervisor<'a> {
    fn start(
        context: &'a Context,
        launch: &Launch,
        cgroup: &'a Cgroup,
        tether: &'a mut Tether,
        deaths: &'a SignalFd,
    ) -> Result<Self, LaunchError> {
        let account = context.users.resolve(&launch.user)?;

        cgroup.create()?;
        if let Some(major) = context.settings.gpu_major {
            cgroup.deny_other_gpus(major, &launch.gpus)?;
        }
        let monitor = Monitor::new(cgroup, launch.limits, &context.settings)?;
        let process = Process {
            account: &account,
            cgroup: &cgroup.entrance()?,
            program: &launch.program,
            args: &launch.args,
            env: &launch.env,
            surroundings: Surroundings::Container(launch),
        };
        let (first_pid, streams) = process.spawn(context)?;
        if context.settings.reports_starts {
            tether.send(&Event::Started { id: launch.id, pid: first_pid });
        }
        Ok(Self {
            context,
            id: launch.id,
            cgroup,
            tether,
            deaths,
            monitor,
            output: Output::new(streams, &account),
            first_pid,
            first_status: None,
            stopped: false,
            verdict: None,
            kill_at: None,
            forks_refused: None,
        })
    }

    fn watch(mut self) -> Outcome {
        while self.reap() {
            if self.first_status.is_some() && self.kill_at.is_none() {
                self.terminate(self.context.settings.stop_grace);
            }
            let (has_order, is_short_of_memory) = self.wait();
            if is_short_of_memory {
                self.monitor.note_shortage();
            }
            if is_short_of_memory || self.monitor.is_due() {
                self.check_memory();
            }
            self.output.copy_some();
            if let Some(order) = self.tether.take_order(self.context, has_order) {
                self.obey(order);
            }
            if self.kill_at.is_some_and(|time| time <= Instant::now()) {
                self.kill();
            }
        }
        let status = self.first_status.unwrap_or(Status::Signal(libc::SIGKILL));
        // Asked again, because the dead have told us their sizes since the kill.
        let ending = match (self.stopped, self.monitor.kernel_verdict().or(self.verdict)) {
            (true, _) => Ending::Stopped(status),
            (false, Some(verdict)) => verdict,
            (false, None) => Ending::Exited(status),
        };
        let (lost_output, is_silent) = self.output.finish();
        Outcome {
            ending,
            usage: self.monitor.final_usage(),
            forks_refused: self.forks_refused.unwrap_or_else(|| self.cgroup.forks_refused()),
            lost_output,
            is_silent,
        }
    }

    /// Collects the dead. Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let _ = self.deaths.read_signal();
        loop {
            match sys::peek_at_children() {
                Children::None => return false,
                Children::AllRunning => return true,
                Children::Dead(pid, status) => {
                    if pid == self.first_pid && self.first_status.is_none() {
                        self.first_status = Some(status);
                    }
                    self.monitor.reap(pid, status);
                }
            }
        }
    }

    /// Returns whether the launcher has spoken, and whether memory has run short.
    fn wait(&self) -> (bool, bool) {
        let mut fds = vec![PollFd::new(self.deaths, PollFlags::IN)];
        fds.extend(self.output.poll_fds());
        let mut add = |fd| {
            fds.push(fd);
            fds.len() - 1
        };
        let launcher = self.tether.fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).map(&mut add);
        let shortage = self.monitor.shortage_fd().map(&mut add);
        let until = self.kill_at.into_iter().fold(self.monitor.next_look(), Instant::min);
        wait_for(&mut fds, Some(until.saturating_duration_since(Instant::now())));
        let is_ready = |index: Option<usize>| index.is_some_and(|index| !fds[index].revents().is_empty());
        (is_ready(launcher), is_ready(shortage))
    }

    fn check_memory(&mut self) {
        let look = self.monitor.look();
        if let Some(usage) = look.usage {
            self.tether.send_unless_full(&Event::Usage { id: self.id, usage });
        }
        if let Some(verdict) = look.verdict {
            self.condemn(verdict);
        }
    }

    fn condemn(&mut self, verdict: Ending) {
        if self.verdict.is_none() {
            self.verdict = Some(verdict);
            self.kill_at = Some(Instant::now());
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop { grace } => self.stop(grace),
            Order::Signal(signal) if self.first_status.is_none() => sys::kill_group(self.first_pid, signal),
            Order::SetLimits(limits) if self.kill_at.is_none() => self.set_limits(limits),
            _ => {}
        }
    }

    fn set_limits(&mut self, limits: Limits) {
        match self.monitor.set_limits(limits) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                let verdict = self.monitor.over_new_limit();
                self.condemn(verdict);
            }
            Err(error) => self.tether.warn(error),
        }
    }

    fn stop(&mut self, grace: Duration) {
        // What had already happened is the true cause.
        self.reap();
        if let Some(verdict) = self.monitor.kernel_verdict() {
            self.condemn(verdict);
        }
        self.stopped |= self.first_status.is_none() && self.verdict.is_none();
        self.terminate(grace);
    }

    fn terminate(&mut self, grace: Duration) {
        if self.kill_at.is_none() && !grace.is_zero() {
            for pid in self.monitor.processes() {
                sys::kill(pid, libc::SIGTERM);
                // A stopped process would not act on it.
                sys::kill(pid, libc::SIGCONT);
            }
        }
        let deadline = Instant::now() + grace.min(GRACE_MAX);
        self.kill_at = Some(self.kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    fn kill(&mut self) {
        self.forks_refused.get_or_insert_with(|| self.cgroup.forks_refused());
        self.cgroup.kill();
        let mut killed_groups = HashSet::new();
        for pid in descendants(|_| false) {
            // A whole group dies in one call, which no fork bomb outruns. The container has a session
            // of its own, so its groups hold nobody else.
            if let Ok(group) = getpgid(Some(Pid::from_raw(pid.cast_signed())))
                && killed_groups.insert(group)
            {
                sys::kill_group(group.as_raw().unsigned_abs(), libc::SIGKILL);
            }
            sys::kill(pid, libc::SIGKILL);
        }
        self.kill_at = Some(Instant::now() + KILL_INTERVAL);
    }
}
