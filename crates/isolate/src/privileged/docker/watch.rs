//! From the start of a Docker container's program to its end, without the Docker daemon.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mohair_model::Usage;
use rustix::event::{PollFd, PollFlags};
use serde_json::Value;

use super::Job;
use super::daemon::DaemonWatch;
use super::init::Init;
use crate::cgroup::{Cgroup, OpenFiles};
use crate::channel::wait_for;
use crate::docker;
use crate::privileged::monitor::Monitor;
use crate::privileged::output::Output;
use crate::privileged::watch::GRACE_MAX;
use crate::protocol::Order;
use crate::{Countdown, Ending, Event, LaunchError, Limits, Outcome, Status};

const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a dismissed init may take to exit. After that, its removal from Docker kills it.
const INIT_PATIENCE: Duration = Duration::from_secs(10);

/// A container whose program waits to be started.
pub(super) struct Started {
    /// Docker's id for it.
    pub id: String,
    pub init: Init,
    pub daemon_watch: DaemonWatch,
    pub program: String,
    pub cgroup: Cgroup,
    /// If not, the `cgroup` is Docker's.
    pub has_own_cgroup: bool,
    pub output: Output,
    /// The program's standard output and standard error.
    pub descriptors: [OwnedFd; 2],
}

struct Watch<'a, 'b> {
    job: &'a mut Job<'b>,
    id: &'a str,
    init: Init,
    daemon_watch: DaemonWatch,
    cgroup: &'a Cgroup,
    has_own_cgroup: bool,
    monitor: Monitor<'a>,
    output: Output,
    /// Runs until the next kill. Set once the container is on its way out.
    next_kill: Option<Countdown>,
    /// Runs from the first kill.
    init_patience: Option<Countdown>,
    /// Set when it is killed for its memory.
    verdict: Option<Ending>,
    usage: Usage,
    forks_refused: u64,
}

pub(super) fn watch(job: &mut Job, started: Started) -> Outcome {
    let Started { id, init, daemon_watch, program, cgroup, has_own_cgroup, output, descriptors } = started;
    let settings = &job.context.settings;
    let oom = cgroup.watch_oom().ok().flatten();
    if let Err(error) = init.start_program(descriptors) {
        return Ending::LaunchFailed(LaunchError::spawn(error)).into();
    }
    if settings.reports_starts {
        job.tether.send(&Event::Started { id: job.launch.id, pid: init.pid });
    }
    let mut watch = Watch {
        monitor: Monitor::new(&cgroup, oom.into(), job.limits, settings),
        job,
        id: &id,
        init,
        daemon_watch,
        cgroup: &cgroup,
        has_own_cgroup,
        output,
        next_kill: None,
        init_patience: None,
        verdict: None,
        usage: Usage::default(),
        forks_refused: 0,
    };
    while !(watch.is_over() && watch.output.drain()) {
        watch.step();
    }
    let ending = watch.ending(program);
    let (lost_output, is_silent) = watch.output.finish();
    Outcome {
        usage: watch.usage,
        forks_refused: watch.forks_refused,
        lost_output,
        is_silent,
        ..ending.into()
    }
}

impl Watch<'_, '_> {
    fn is_over(&mut self) -> bool {
        self.init_patience.as_mut().is_some_and(|patience| self.init.fd().is_none() || patience.has_expired())
            && self.cgroup.processes().is_none_or(|processes| processes.is_empty())
    }

    fn step(&mut self) {
        let [has_report, has_order, is_short_of_memory] = self.wait();
        if has_report {
            if !self.init.was_signalled {
                self.daemon_watch.note_unsignalled();
            }
            self.init.read_report();
        }
        if is_short_of_memory {
            self.monitor.note_shortage();
        }
        if is_short_of_memory || self.monitor.is_due() {
            self.measure();
        }
        self.output.copy_some();
        if let Some(order) = self.job.tether.take_order(self.job.context, has_order) {
            self.obey(order);
        }
        let has_just_ended = self.init.has_program_ended() && self.init_patience.is_none();
        if has_just_ended || self.next_kill.as_mut().is_some_and(Countdown::has_expired) {
            self.kill();
        }
    }

    /// Returns whether the init has spoken, whether the launcher has, and whether memory has run short.
    fn wait(&mut self) -> [bool; 3] {
        let until_look = self.monitor.next_look().saturating_duration_since(Instant::now());
        let until_kill = self.next_kill.as_mut().map(|countdown| countdown.next_wait().unwrap_or_default());
        let timeout =
            until_kill.into_iter().chain(self.output.retry_interval()).fold(until_look, Duration::min);
        let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        // On a cgroup that Docker has removed, this one would be ready for ever.
        let shortage = self.monitor.shortage_fd().filter(|_| self.init_patience.is_none());
        let slots = [self.init.fd().map(readable), self.job.tether.fd().map(readable), shortage];
        let mut fds: Vec<_> = slots.iter().flatten().cloned().chain(self.output.poll_fds()).collect();
        wait_for(&mut fds, Some(timeout));
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        slots.map(|slot| slot.is_some() && ready.next() == Some(true))
    }

    /// Counters read as zero once Docker has removed its cgroup, so the largest reading is the one to keep.
    fn measure(&mut self) {
        let now = self.monitor.final_usage();
        let look = self.monitor.look();
        self.usage = Usage {
            cpu_ms: self.usage.cpu_ms.max(now.cpu_ms),
            throttled_ms: self.usage.throttled_ms.max(now.throttled_ms),
            peak_memory_bytes: self.monitor.final_usage().peak_memory_bytes,
            ..now
        };
        if let Some(usage) = look.usage.filter(|usage| usage.cpu_ms >= self.usage.cpu_ms) {
            self.job.tether.send_unless_full(&Event::Usage { id: self.job.launch.id, usage });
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

    fn kill(&mut self) {
        if self.init_patience.is_none() {
            self.measure();
            // A kill forbids forks itself.
            self.forks_refused = self.monitor.forks_refused();
            self.init_patience = Some(Countdown::new(INIT_PATIENCE));
        }
        self.init.dismiss();
        self.cgroup.kill();
        self.next_kill = Some(Countdown::new(KILL_INTERVAL));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop { grace } => self.stop(grace),
            Order::Signal(signal) => self.init.signal(signal),
            Order::SetLimits(limits) if self.next_kill.is_none() => self.set_limits(limits),
            _ => {}
        }
    }

    fn stop(&mut self, grace: Duration) {
        // What had already happened is the true cause.
        self.init.read_report();
        self.measure();
        self.job.is_stopped |= !self.init.has_program_ended() && self.verdict.is_none();
        self.output.stop_waiting_for_room();
        if self.next_kill.is_none() && !grace.is_zero() {
            self.init.signal(libc::SIGTERM);
            // A stopped process would not act on it.
            self.init.signal(libc::SIGCONT);
        }
        let grace = grace.min(GRACE_MAX);
        self.next_kill.get_or_insert_with(|| Countdown::new(grace)).shorten_to(grace);
    }

    fn set_limits(&mut self, limits: Limits) {
        self.job.limits = limits;
        let failure = if self.has_own_cgroup {
            let result = self.monitor.set_limits(limits);
            result.err().map(|error| (error.kind() == ErrorKind::ResourceBusy, error.to_string()))
        } else {
            self.monitor.note_limits(limits);
            self.resize_in_docker()
        };
        match failure {
            Some((true, _)) => {
                let verdict = self.monitor.over_new_limit();
                self.condemn(verdict);
            }
            Some((false, error)) => self.job.tether.warn(error),
            None => {}
        }
    }

    /// On a failure, returns whether the container holds more than its new limit, and the error.
    fn resize_in_docker(&self) -> Option<(bool, String)> {
        let limits = self.job.limits_for_docker();
        let body = Value::from_iter(docker::resources(&limits));
        let reply = self.job.engine.call(&format!("POST /containers/{}/update", self.id), Some(&body));
        let error = reply.and_then(|reply| reply.or_refusal("resize the container")).err()?;
        let memory = self.cgroup.memory(&mut OpenFiles::default()).zip(limits.memory_bytes);
        Some((memory.is_some_and(|(held, limit)| held.current_bytes > limit), error.to_string()))
    }

    fn ending(&mut self, program: String) -> Ending {
        let status = self.init.status.unwrap_or(Status::Signal(libc::SIGKILL));
        if let Some(cause) = self.init.exec_failure.take() {
            return Ending::LaunchFailed(LaunchError::Exec { program, cause });
        }
        if self.job.is_stopped {
            return Ending::Stopped(status);
        }
        if let Some(verdict) = self.verdict.take() {
            return verdict;
        }
        match self.init.was_signalled.then(|| self.daemon_watch.check(self.job.engine)) {
            Some(Err(error)) => Ending::DockerLost(error),
            _ => Ending::Exited(status),
        }
    }
}
