//! From the start of a Docker container to its end.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use mohair_model::Usage;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::Value;

use super::Job;
use super::logs::Logs;
use crate::cgroup::{Cgroup, OpenFiles};
use crate::channel::wait_for;
use crate::docker::{self, DockerError};
use crate::privileged::monitor::Monitor;
use crate::privileged::watch::GRACE_MAX;
use crate::protocol::Order;
use crate::{Ending, Event, Limits, Outcome, Status};

const KILL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a daemon may take to notice that the first process has ended.
const EXIT_PATIENCE: Duration = Duration::from_secs(120);

struct Watch<'a, 'b> {
    job: &'a mut Job<'b>,
    id: &'a str,
    cgroup: &'a Cgroup,
    monitor: Monitor<'a>,
    logs: Logs,
    /// Each of these three is `None` once it has ended.
    output: Option<File>,
    /// Docker answers on it when the container has ended.
    exit: Option<File>,
    /// Ready a moment before Docker removes the cgroup, and its counters with it.
    first_process: Option<OwnedFd>,
    died: Option<Instant>,
    /// Docker answers a kill only when it has worked, so the requests are left open and never read.
    signals: Vec<File>,
    kill_at: Option<Instant>,
    verdict: Option<Ending>,
    usage: Usage,
    forks_refused: u64,
}

pub(super) fn watch(job: &mut Job, id: &str, output: File, logs: Logs) -> Outcome {
    let engine = job.engine;
    let state = || {
        Ok(engine.call(&format!("GET /containers/{id}/json"), None)?.or_refusal("inspect the container")?["State"].take())
    };
    // Zero if it has ended already.
    let pid =
        state().unwrap_or_default()["Pid"].as_u64().and_then(|pid| u32::try_from(pid).ok()).unwrap_or(0);
    if job.context.settings.reports_starts {
        job.tether.send(&Event::Started { id: job.launch.id, pid });
    }
    let cgroup = Cgroup::of_process(pid, id);
    let mut watch = Watch {
        // We may have no right to write in Docker's cgroup, as a watch needs.
        monitor: Monitor::new(
            &cgroup,
            cgroup.watch_oom().ok().flatten().into(),
            job.limits,
            &job.context.settings,
        ),
        cgroup: &cgroup,
        output: Some(output),
        exit: engine.send(&format!("POST /containers/{id}/wait"), None).ok(),
        first_process: Pid::from_raw(pid.cast_signed())
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
        job,
        id,
        logs,
        died: None,
        signals: Vec::new(),
        kill_at: None,
        verdict: None,
        usage: Usage::default(),
        forks_refused: 0,
    };
    while (watch.exit.is_some() || watch.output.is_some())
        && watch.died.is_none_or(|time| time.elapsed() < EXIT_PATIENCE)
    {
        watch.step();
    }
    let ending = watch.ending(state());
    Outcome {
        usage: watch.usage,
        forks_refused: watch.forks_refused,
        lost_output: watch.logs.loss,
        ..ending.into()
    }
}

impl Watch<'_, '_> {
    fn step(&mut self) {
        let [has_output, has_exit, has_died, has_order, is_short_of_memory] = self.wait();
        if is_short_of_memory {
            self.monitor.note_shortage();
        }
        if has_died || is_short_of_memory || self.monitor.is_due() {
            self.measure();
        }
        if has_died {
            (self.first_process, self.died) = (None, Some(Instant::now()));
        }
        self.output.take_if(|output| has_output && !self.logs.copy_some(output));
        self.exit.take_if(|exit| has_exit && !matches!(exit.read(&mut [0; 512]), Ok(1..)));
        if let Some(order) = self.job.tether.take_order(self.job.context, has_order) {
            self.obey(order);
        }
        if self.kill_at.is_some_and(|time| time <= Instant::now()) {
            // Straight to the kernel too, where we may, in case the daemon hangs.
            self.cgroup.kill();
            self.signals.clear();
            self.signal(libc::SIGKILL);
            self.kill_at = Some(Instant::now() + KILL_INTERVAL);
        }
    }

    fn wait(&self) -> [bool; 5] {
        let sources = [
            self.output.as_ref().map(File::as_fd),
            self.exit.as_ref().map(File::as_fd),
            self.first_process.as_ref().map(OwnedFd::as_fd),
            self.job.tether.fd(),
        ];
        let [output, exit, process, launcher] =
            sources.map(|fd| Some(PollFd::from_borrowed_fd(fd?, PollFlags::IN)));
        // On a cgroup that has been removed, this one would be ready for ever.
        let shortage = self.monitor.shortage_fd().filter(|_| self.first_process.is_some());
        let slots = [output, exit, process, launcher, shortage];
        let mut fds: Vec<_> = slots.iter().flatten().cloned().collect();
        let until = self.kill_at.into_iter().fold(self.monitor.next_look(), Instant::min);
        wait_for(&mut fds, Some(until.saturating_duration_since(Instant::now())));
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        slots.map(|slot| slot.is_some() && ready.next() == Some(true))
    }

    /// Counters read as zero once the cgroup has gone, so the largest reading is the one to keep.
    fn measure(&mut self) {
        let now = self.monitor.final_usage();
        // A kill forbids forks itself.
        if self.kill_at.is_none() {
            self.forks_refused = self.forks_refused.max(self.monitor.forks_refused());
        }
        let look = self.monitor.look();
        self.usage = Usage {
            cpu_ms: self.usage.cpu_ms.max(now.cpu_ms),
            throttled_ms: self.usage.throttled_ms.max(now.throttled_ms),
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
            (self.verdict, self.kill_at) = (Some(verdict), Some(Instant::now()));
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Stop { grace } => self.stop(grace),
            Order::Signal(signal) => self.signal(signal),
            Order::SetLimits(limits) if self.kill_at.is_none() => self.set_limits(limits),
            _ => {}
        }
    }

    fn stop(&mut self, grace: Duration) {
        // What had already happened is the true cause.
        self.measure();
        self.job.is_stopped |= self.exit.is_some() && self.died.is_none() && self.verdict.is_none();
        if self.kill_at.is_none() && !grace.is_zero() {
            self.signal(libc::SIGTERM);
        }
        let deadline = Instant::now() + grace.min(GRACE_MAX);
        self.kill_at = Some(self.kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    fn signal(&mut self, signal: i32) {
        let request =
            self.job.engine.send(&format!("POST /containers/{}/kill?signal={signal}", self.id), None);
        self.signals.truncate(8);
        self.signals.splice(..0, request);
    }

    fn set_limits(&mut self, limits: Limits) {
        self.job.limits = limits;
        self.monitor.note_limits(limits);
        let for_docker = self.job.limits_for_docker();
        let body = Value::from_iter(docker::resources(&for_docker));
        let reply = self.job.engine.call(&format!("POST /containers/{}/update", self.id), Some(&body));
        let Err(error) = reply.and_then(|reply| reply.or_refusal("resize the container")) else { return };
        match self.cgroup.memory(&mut OpenFiles::default()).zip(for_docker.memory_bytes) {
            Some((held, limit)) if held.current_bytes > limit => {
                let verdict = self.monitor.over_new_limit();
                self.condemn(verdict);
            }
            _ => self.job.tether.warn(error),
        }
    }

    fn ending(&mut self, state: Result<Value, DockerError>) -> Ending {
        let state = state.and_then(|state| match state["Running"].as_bool() {
            Some(false) => Ok(state),
            _ => Err(self.job.engine.unreachable(std::io::ErrorKind::UnexpectedEof.into())),
        });
        if state.is_err() {
            // Its resources are about to be granted again.
            self.cgroup.kill();
        }
        let code = state.as_ref().ok().and_then(|state| i32::try_from(state["ExitCode"].as_i64()?).ok());
        // Docker reports a signal as a shell does.
        let status = match code.unwrap_or(128 + libc::SIGKILL) {
            code @ 129..=159 => Status::Signal(code - 128),
            code => Status::Code(code),
        };
        match (self.verdict.take(), state) {
            _ if self.job.is_stopped => Ending::Stopped(status),
            (Some(verdict), _) => verdict,
            (None, Ok(state)) if state["OOMKilled"] == true => {
                let verdict = self.monitor.at_own_limit();
                self.usage.peak_memory_bytes = self.monitor.final_usage().peak_memory_bytes;
                verdict
            }
            (None, Ok(_)) => Ending::Exited(status),
            (None, Err(error)) => Ending::DockerLost(error),
        }
    }
}
