//! Supervises a Docker container's program from its start to its end, without the Docker daemon.

use std::io::ErrorKind;

use std::time::Duration;

use mohair_model::Usage;

use serde_json::Value;

use super::daemon::DaemonMonitor;
use super::init::Init;
use super::launch::{DockerLaunch, PreparedContainer};
use crate::cgroup::{Cgroup, ControlFiles, OomEvents};
use crate::container::{Event, Launch, Limits, Termination, TerminationReason, WaitStatus};
use crate::countdown::Countdown;
use crate::docker::{self, Docker};
use crate::error::{DockerError, LaunchError};
use crate::poll::{readable, wait_for};
use crate::privileged::connection::LauncherConnection;
use crate::privileged::context::Context;
use crate::privileged::kill::KillTimer;
use crate::privileged::monitor::Monitor;
use crate::privileged::output::Output;
use crate::protocol::SupervisorCommand;

/// How long the init may take to exit when told to. After that, removing the container from Docker kills it.
const INIT_TIMEOUT: Duration = Duration::from_secs(10);

/// A Docker container whose program is running.
struct DockerContainer<'a, 'b> {
    docker_launch: &'a mut DockerLaunch<'b>,
    id: &'a str,
    init: Init,
    daemon_monitor: DaemonMonitor,
    cgroup: &'a Cgroup,
    has_own_cgroup: bool,
    monitor: Monitor<'a>,
    output: Output,
    kill_timer: KillTimer,
    /// The time left for the init to exit. It starts at the first kill.
    init_timeout: Option<Countdown>,

    usage: Usage,
    forks_refused: u64,
}

/// Runs a Docker container from its launch to its removal.
pub(in crate::privileged) fn supervise(
    context: &Context,
    launch: &Launch,
    request: &Docker,
    connection: &mut LauncherConnection,
) -> Termination {
    let Some((settings, engine)) = context.settings.docker.as_ref().zip(context.settings.engine()) else {
        return TerminationReason::LaunchFailed(DockerError::Disabled.into()).into();
    };
    let mut docker_launch = DockerLaunch {
        context,
        engine: &engine,
        launch,
        connection,
        limits: launch.limits,
        is_stopped: false,
        is_created: false,
    };
    let termination = match docker_launch.start_through_restart(settings, request) {
        Ok(started) => run(&mut docker_launch, started),
        Err(_) if docker_launch.is_stopped => {
            TerminationReason::Stopped(WaitStatus::Signal(libc::SIGKILL)).into()
        }
        Err(error) => TerminationReason::LaunchFailed(error).into(),
    };
    if docker_launch.is_created
        && let Err(error) = engine.remove(Some(launch.id))
    {
        docker_launch.connection.warn(format!("Docker may still list {}: {error}", launch.id));
    }
    termination
}

/// Lets the program start, and returns when the container is empty.
fn run(docker_launch: &mut DockerLaunch, started: PreparedContainer) -> Termination {
    let PreparedContainer { id, init, daemon_monitor, program, cgroup, has_own_cgroup, output, descriptors } =
        started;
    let settings = &docker_launch.context.settings;
    let oom = OomEvents::open(&cgroup).ok().flatten();
    if let Err(error) = init.start_program(descriptors) {
        return TerminationReason::LaunchFailed(LaunchError::spawn(error)).into();
    }
    if settings.reports_starts {
        docker_launch.connection.send(&Event::Started { id: docker_launch.launch.id, pid: init.pid });
    }
    let mut container = DockerContainer {
        monitor: Monitor::new(&cgroup, oom.into(), docker_launch.limits, settings),
        docker_launch,
        id: &id,
        init,
        daemon_monitor,
        cgroup: &cgroup,
        has_own_cgroup,
        output,
        kill_timer: KillTimer::default(),
        init_timeout: None,

        usage: Usage::default(),
        forks_refused: 0,
    };
    while !(container.is_over() && container.output.drain()) {
        container.step();
    }
    let reason = container.reason(program);
    let (lost_output, is_silent) = container.output.finish();
    Termination {
        usage: container.usage,
        forks_refused: container.forks_refused,
        lost_output,
        is_silent,
        ..reason.into()
    }
}

impl DockerContainer<'_, '_> {
    fn is_over(&mut self) -> bool {
        self.init_timeout
            .as_mut()
            .is_some_and(|countdown| self.init.fd().is_none() || countdown.has_expired())
            && self.cgroup.processes().is_none_or(|processes| processes.is_empty())
    }

    fn step(&mut self) {
        let [has_message, has_command, is_short_of_memory] = self.wait();
        if has_message {
            if !self.init.was_signalled {
                self.daemon_monitor.note_unsignalled();
            }
            self.init.read_message();
        }
        if is_short_of_memory {
            self.monitor.note_shortage();
        }
        if is_short_of_memory || self.monitor.is_due() {
            self.measure();
        }
        self.output.copy_some();
        if let Some(command) =
            self.docker_launch.connection.take_command(self.docker_launch.context, has_command)
        {
            self.handle_command(command);
        }
        let has_just_ended = self.init.has_program_ended() && self.init_timeout.is_none();
        if has_just_ended || self.kill_timer.is_due() {
            self.kill();
        }
    }

    /// Sleeps until there is work. Returns whether the init has sent something, whether the launcher has, and
    /// whether memory has run short.
    fn wait(&mut self) -> [bool; 3] {
        let timeouts = [self.kill_timer.next_wait(), self.output.retry_interval()];
        let timeout = timeouts.into_iter().flatten().fold(self.monitor.until_next_check(), Duration::min);
        // Once Docker has removed the cgroup, its OOM descriptor is always ready, and would make the loop
        // spin.
        let shortage = self.monitor.shortage_fd().filter(|_| self.init_timeout.is_none());
        let slots =
            [self.init.fd().map(readable), self.docker_launch.connection.fd().map(readable), shortage];
        wait_for(slots, self.output.poll_fds(), Some(timeout))
    }

    /// Updates the usage and checks memory. Counters read as zero once Docker has removed its cgroup, so the
    /// largest reading is kept.
    fn measure(&mut self) {
        let now = self.monitor.final_usage();
        let check = self.monitor.check();
        self.usage = Usage {
            cpu_ms: self.usage.cpu_ms.max(now.cpu_ms),
            throttled_ms: self.usage.throttled_ms.max(now.throttled_ms),
            peak_memory_bytes: self.monitor.final_usage().peak_memory_bytes,
            ..now
        };
        if let Some(usage) = check.usage.filter(|usage| usage.cpu_ms >= self.usage.cpu_ms) {
            self.docker_launch
                .connection
                .send_unless_full(&Event::Usage { id: self.docker_launch.launch.id, usage });
        }
        if let Some(violation) = check.violation {
            self.kill_timer.schedule_for_memory(violation);
        }
    }

    fn kill(&mut self) {
        if self.init_timeout.is_none() {
            self.measure();
            // The count is read first, since a kill forbids forks itself.
            self.forks_refused = self.monitor.forks_refused();
            self.init_timeout = Some(Countdown::new(INIT_TIMEOUT));
        }
        self.init.shut_down();
        self.cgroup.kill();
        self.kill_timer.schedule_next_round();
    }

    fn handle_command(&mut self, command: SupervisorCommand) {
        match command {
            SupervisorCommand::Stop { grace } => self.stop(grace),
            SupervisorCommand::Signal(signal) => self.init.signal(signal),
            SupervisorCommand::SetLimits(limits) if !self.kill_timer.is_scheduled() => {
                self.set_limits(limits)
            }
            _ => {}
        }
    }

    fn stop(&mut self, grace: Duration) {
        // An exit or an OOM kill that came before the stop is the true cause, so look for those first.
        self.init.read_message();
        self.measure();
        self.docker_launch.is_stopped |=
            !self.init.has_program_ended() && self.kill_timer.memory_violation().is_none();
        self.output.stop_waiting_for_room();
        if !self.kill_timer.is_scheduled() && !grace.is_zero() {
            self.init.signal(libc::SIGTERM);
            // A stopped process would not act on SIGTERM.
            self.init.signal(libc::SIGCONT);
        }
        self.kill_timer.schedule_within(grace);
    }

    fn set_limits(&mut self, limits: Limits) {
        self.docker_launch.limits = limits;
        let failure = if self.has_own_cgroup {
            let result = self.monitor.set_limits(limits);
            result.err().map(|error| (error.kind() == ErrorKind::ResourceBusy, error.to_string()))
        } else {
            self.monitor.note_limits(limits);
            self.resize_in_docker()
        };
        match failure {
            Some((true, _)) => {
                let violation = self.monitor.over_new_limit();
                self.kill_timer.schedule_for_memory(violation);
            }
            Some((false, error)) => self.docker_launch.connection.warn(error),
            None => {}
        }
    }

    /// Has Docker apply the new limits. On a failure, returns whether the container holds more than its new
    /// limit, and the error.
    fn resize_in_docker(&self) -> Option<(bool, String)> {
        let limits = self.docker_launch.limits_for_docker();
        let body = Value::from_iter(docker::resources(&limits));
        let reply =
            self.docker_launch.engine.call(&format!("POST /containers/{}/update", self.id), Some(&body));
        let error = reply.and_then(|reply| reply.into_body("resize the container")).err()?;
        let memory = ControlFiles::default().memory(self.cgroup).zip(limits.memory_bytes);
        Some((memory.is_some_and(|(held, limit)| held.current_bytes > limit), error.to_string()))
    }

    fn reason(&mut self, program: String) -> TerminationReason {
        let status = self.init.status.unwrap_or(WaitStatus::Signal(libc::SIGKILL));
        if let Some(cause) = self.init.exec_failure.take() {
            return TerminationReason::LaunchFailed(LaunchError::Exec { program, cause });
        }
        if self.docker_launch.is_stopped {
            return TerminationReason::Stopped(status);
        }
        if let Some(violation) = self.kill_timer.memory_violation() {
            return violation.clone();
        }
        match self.init.was_signalled.then(|| self.daemon_monitor.check(self.docker_launch.engine)) {
            Some(Err(error)) => TerminationReason::DockerLost(error),
            _ => TerminationReason::Exited(status),
        }
    }
}
