//! A container that is a plain process, from its start until nothing of it is left.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mohair_model::ContainerId;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgid};
use rustix::event::{PollFd, PollFlags};

use super::Context;
use super::exec::{Process, Surroundings};
use super::monitor::{self, Monitor, Probes};
use super::output::Output;
use super::tether::Tether;
use crate::cgroup::{Cgroup, Entrance, OomWatch};
use crate::channel::wait_for;
use crate::processes::descendants;
use crate::protocol::Order;
use crate::sys::{self, Children};
use crate::{Countdown, Ending, Event, Launch, LaunchError, Limits, Outcome, Settings, Status};

/// Between rounds of SIGKILL. A second round is needed only for what forked or escaped during the first.
const KILL_INTERVAL: Duration = Duration::from_millis(20);
pub(super) const GRACE_MAX: Duration = Duration::from_secs(24 * 3600);

/// What we hold open of a cgroup that is ready for a container.
pub(super) struct Fittings {
    entrance: Entrance,
    pub probes: Probes,
}

pub(super) struct Watch<'a> {
    context: &'a Context,
    id: ContainerId,
    cgroup: &'a Cgroup,
    /// `None` once the cgroup's limits have been changed.
    entrance: Option<Entrance>,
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
    /// Runs until the next SIGKILL. Set once the container is on its way out.
    next_kill: Option<Countdown>,
    /// Read before the first kill, which itself forbids forks.
    forks_refused: Option<u64>,
}

impl Fittings {
    fn create(cgroup: &Cgroup, launch: &Launch, settings: &Settings) -> Result<Self, LaunchError> {
        cgroup.create().map_err(LaunchError::Setup)?;
        if let Some(major) = settings.gpu_major {
            cgroup.deny_other_gpus(major, &launch.gpus)?;
        }
        let oom = cgroup.watch_oom()?;
        monitor::impose(cgroup, launch.limits, settings)?;
        Ok(Self { entrance: cgroup.entrance()?, probes: oom.into() })
    }
}

impl<'a> Watch<'a> {
    /// Without `fittings`, it creates the cgroup.
    pub fn start(
        context: &'a Context,
        launch: &Launch,
        cgroup: &'a Cgroup,
        fittings: Option<Fittings>,
        tether: &'a mut Tether,
        deaths: &'a SignalFd,
    ) -> Result<Self, LaunchError> {
        let account = context.users.resolve(&launch.user)?;
        let Fittings { entrance, probes } =
            fittings.map_or_else(|| Fittings::create(cgroup, launch, &context.settings), Ok)?;
        let process = Process {
            account: &account,
            cgroup: &entrance,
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
            entrance: Some(entrance),
            monitor: Monitor::new(cgroup, probes, launch.limits, &context.settings),
            output: Output::new(streams, &account),
            first_pid,
            first_status: None,
            stopped: false,
            verdict: None,
            next_kill: None,
            forks_refused: None,
        })
    }

    /// Also returns the fittings, if the container has left no mark on its cgroup's limits and events.
    pub fn until_empty(mut self) -> (Outcome, Option<Fittings>) {
        while self.reap() || !self.output.drain() {
            if self.first_status.is_some() && self.next_kill.is_none() {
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
            if self.next_kill.as_mut().is_some_and(Countdown::has_expired) {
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
        let usage = self.monitor.final_usage();
        let forks_refused = self.forks_refused.unwrap_or_else(|| self.monitor.forks_refused());
        let probes = self.monitor.into_probes();
        let is_unmarked = matches!(ending, Ending::Exited(_))
            && forks_refused + usage.throttled_ms == 0
            && probes.oom.as_ref().is_some_and(OomWatch::is_untouched);
        let fittings = self.entrance.filter(|_| is_unmarked).map(|entrance| Fittings { entrance, probes });
        (Outcome { ending, usage, forks_refused, lost_output, is_silent }, fittings)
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
    fn wait(&mut self) -> (bool, bool) {
        let until_look = self.monitor.next_look().saturating_duration_since(Instant::now());
        let until_kill = self.next_kill.as_mut().map(|countdown| countdown.next_wait().unwrap_or_default());
        let timeout =
            until_kill.into_iter().chain(self.output.retry_interval()).fold(until_look, Duration::min);
        let mut fds = vec![PollFd::new(self.deaths, PollFlags::IN)];
        fds.extend(self.output.poll_fds());
        let mut add = |fd| {
            fds.push(fd);
            fds.len() - 1
        };
        let launcher = self.tether.fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).map(&mut add);
        let shortage = self.monitor.shortage_fd().map(&mut add);
        wait_for(&mut fds, Some(timeout));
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
            self.next_kill = Some(Countdown::new(Duration::ZERO));
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop { grace } => self.stop(grace),
            Order::Signal(signal) if self.first_status.is_none() => sys::kill_group(self.first_pid, signal),
            Order::SetLimits(limits) if self.next_kill.is_none() => self.set_limits(limits),
            _ => {}
        }
    }

    fn set_limits(&mut self, limits: Limits) {
        self.entrance = None;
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
        self.output.stop_waiting_for_room();
        self.stopped |= self.first_status.is_none() && self.verdict.is_none();
        self.terminate(grace);
    }

    fn terminate(&mut self, grace: Duration) {
        if self.next_kill.is_none() && !grace.is_zero() {
            for pid in self.monitor.processes() {
                sys::kill(pid, libc::SIGTERM);
                // A stopped process would not act on it.
                sys::kill(pid, libc::SIGCONT);
            }
        }
        let grace = grace.min(GRACE_MAX);
        self.next_kill.get_or_insert_with(|| Countdown::new(grace)).shorten_to(grace);
    }

    fn kill(&mut self) {
        self.forks_refused.get_or_insert_with(|| self.monitor.forks_refused());
        self.entrance = None;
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
        self.next_kill = Some(Countdown::new(KILL_INTERVAL));
    }
}
