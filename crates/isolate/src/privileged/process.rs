//! Runs a container that is a plain process, from its start until no process is left.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::Duration;

use mohair_model::ContainerId;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgid};

use super::connection::LauncherConnection;
use super::context::Context;
use super::exec::{Process, ProcessKind};
use super::kill::KillTimer;
use super::monitor::{self, Monitor, MonitorFiles};
use super::output::Output;
use crate::cgroup::{Cgroup, JoinFiles, OomEvents, deny_other_gpus};
use crate::container::{Event, Launch, Limits, Termination, TerminationReason, WaitStatus};
use crate::error::LaunchError;
use crate::poll::{readable, wait_for};
use crate::processes::descendants;
use crate::protocol::SupervisorCommand;
use crate::settings::Settings;
use crate::sys::{self, Children};

/// The open files of a cgroup that is ready for a container.
pub(super) struct CgroupHandles {
    join_files: JoinFiles,
    pub monitor_files: MonitorFiles,
}

/// A running container that is a plain process. The supervisor calls [`Self::start`] and then
/// [`Self::run_until_empty`].
pub(super) struct ProcessContainer<'a> {
    context: &'a Context,
    id: ContainerId,
    cgroup: &'a Cgroup,
    /// The files for joining the cgroup. They are dropped when its limits change, since it then cannot be
    /// reused.
    join_files: Option<JoinFiles>,
    connection: &'a mut LauncherConnection,
    child_exits: &'a SignalFd,
    monitor: Monitor<'a>,
    output: Output,
    first_pid: u32,
    first_status: Option<WaitStatus>,
    /// Whether a stop was requested while the first process ran.
    is_stopped: bool,
    kill_timer: KillTimer,
    /// The count of refused forks, read before the first kill, since a kill forbids forks itself.
    forks_refused: Option<u64>,
}

impl CgroupHandles {
    fn create(cgroup: &Cgroup, launch: &Launch, settings: &Settings) -> Result<Self, LaunchError> {
        cgroup.create().map_err(LaunchError::Setup)?;
        if let Some(major) = settings.gpu_major {
            deny_other_gpus(cgroup, major, &launch.gpus)?;
        }
        let oom = OomEvents::open(cgroup)?;
        monitor::apply_initial_limits(cgroup, launch.limits, settings)?;
        Ok(Self { join_files: JoinFiles::open(cgroup)?, monitor_files: oom.into() })
    }
}

impl<'a> ProcessContainer<'a> {
    /// Starts the program. The cgroup is created, unless the `handles` of a reused one are given.
    pub fn start(
        context: &'a Context,
        launch: &Launch,
        cgroup: &'a Cgroup,
        handles: Option<CgroupHandles>,
        connection: &'a mut LauncherConnection,
        child_exits: &'a SignalFd,
    ) -> Result<Self, LaunchError> {
        let account = context.users.resolve_permitted(&launch.user)?;
        let CgroupHandles { join_files, monitor_files } =
            handles.map_or_else(|| CgroupHandles::create(cgroup, launch, &context.settings), Ok)?;
        let process = Process {
            account: &account,
            cgroup: &join_files,
            program: &launch.program,
            args: &launch.args,
            env: &launch.env,
            kind: ProcessKind::Container(launch),
        };
        let (first_pid, streams) = process.spawn(context)?;
        if context.settings.reports_starts {
            connection.send(&Event::Started { id: launch.id, pid: first_pid });
        }
        Ok(Self {
            context,
            id: launch.id,
            cgroup,
            connection,
            child_exits,
            join_files: Some(join_files),
            monitor: Monitor::new(cgroup, monitor_files, launch.limits, &context.settings),
            output: Output::new(streams, &account),
            first_pid,
            first_status: None,
            is_stopped: false,
            kill_timer: KillTimer::default(),
            forks_refused: None,
        })
    }

    /// Supervises the container until no process is left. Also returns the cgroup's handles if the cgroup can
    /// be reused, which needs its limits and event counts to be unchanged.
    pub fn run_until_empty(mut self) -> (Termination, Option<CgroupHandles>) {
        while self.reap() || !self.output.drain() {
            if self.first_status.is_some() && !self.kill_timer.is_scheduled() {
                self.terminate(self.context.settings.stop_grace);
            }
            let [has_command, is_short_of_memory] = self.wait();
            if is_short_of_memory {
                self.monitor.note_shortage();
            }
            if is_short_of_memory || self.monitor.is_due() {
                self.check_memory();
            }
            self.output.copy_some();
            if let Some(command) = self.connection.take_command(self.context, has_command) {
                self.handle_command(command);
            }
            if self.kill_timer.is_due() {
                self.kill();
            }
        }
        let status = self.first_status.unwrap_or(WaitStatus::Signal(libc::SIGKILL));
        // The kernel's kill is described again, because reaping has since revealed the peak sizes of the dead
        // processes.
        let violation =
            self.monitor.kernel_violation().or_else(|| self.kill_timer.memory_violation().cloned());
        let reason = if self.is_stopped {
            TerminationReason::Stopped(status)
        } else {
            violation.unwrap_or(TerminationReason::Exited(status))
        };
        let (lost_output, is_silent) = self.output.finish();
        let usage = self.monitor.final_usage();
        let forks_refused = self.forks_refused.unwrap_or_else(|| self.monitor.forks_refused());
        let monitor_files = self.monitor.into_files();
        let is_reusable = matches!(reason, TerminationReason::Exited(_))
            && forks_refused + usage.throttled_ms == 0
            && monitor_files.oom.as_ref().is_some_and(OomEvents::is_untouched);
        let handles = self
            .join_files
            .filter(|_| is_reusable)
            .map(|join_files| CgroupHandles { join_files, monitor_files });
        (Termination { reason, usage, forks_refused, lost_output, is_silent }, handles)
    }

    /// Reaps the dead children. Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let _ = self.child_exits.read_signal();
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

    /// Sleeps until there is work. Returns whether the launcher has sent something, and whether memory has
    /// run short.
    fn wait(&mut self) -> [bool; 2] {
        let timeouts = [self.kill_timer.next_wait(), self.output.retry_interval()];
        let timeout = timeouts.into_iter().flatten().fold(self.monitor.until_next_check(), Duration::min);
        let others = self.output.poll_fds().chain([readable(self.child_exits.as_fd())]);
        wait_for([self.connection.fd().map(readable), self.monitor.shortage_fd()], others, Some(timeout))
    }

    fn check_memory(&mut self) {
        let check = self.monitor.check();
        if let Some(usage) = check.usage {
            self.connection.send_unless_full(&Event::Usage { id: self.id, usage });
        }
        if let Some(violation) = check.violation {
            self.kill_timer.schedule_for_memory(violation);
        }
    }

    fn handle_command(&mut self, command: SupervisorCommand) {
        match command {
            SupervisorCommand::Stop { grace } => self.stop(grace),
            SupervisorCommand::Signal(signal) if self.first_status.is_none() => {
                sys::kill_group(self.first_pid, signal)
            }
            SupervisorCommand::SetLimits(limits) if !self.kill_timer.is_scheduled() => {
                self.set_limits(limits)
            }
            _ => {}
        }
    }

    fn set_limits(&mut self, limits: Limits) {
        self.join_files = None;
        match self.monitor.set_limits(limits) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                let violation = self.monitor.over_new_limit();
                self.kill_timer.schedule_for_memory(violation);
            }
            Err(error) => self.connection.warn(error),
        }
    }

    fn stop(&mut self, grace: Duration) {
        // An exit or an OOM kill that came before the stop is the true cause, so look for those first.
        self.reap();
        if let Some(violation) = self.monitor.kernel_violation() {
            self.kill_timer.schedule_for_memory(violation);
        }
        self.output.stop_waiting_for_room();
        self.is_stopped |= self.first_status.is_none() && self.kill_timer.memory_violation().is_none();
        self.terminate(grace);
    }

    fn terminate(&mut self, grace: Duration) {
        if !self.kill_timer.is_scheduled() && !grace.is_zero() {
            for pid in self.monitor.processes() {
                sys::kill(pid, libc::SIGTERM);
                // A stopped process would not act on SIGTERM.
                sys::kill(pid, libc::SIGCONT);
            }
        }
        self.kill_timer.schedule_within(grace);
    }

    fn kill(&mut self) {
        self.forks_refused.get_or_insert_with(|| self.monitor.forks_refused());
        self.join_files = None;
        self.cgroup.kill();
        let mut killed_groups = HashSet::new();
        for pid in descendants(|_| false) {
            // One call kills a whole group, which no fork bomb outruns. The container has its own session, so
            // its groups hold no other process.
            if let Ok(group) = getpgid(Some(Pid::from_raw(pid.cast_signed())))
                && killed_groups.insert(group)
            {
                sys::kill_group(group.as_raw().unsigned_abs(), libc::SIGKILL);
            }
            sys::kill(pid, libc::SIGKILL);
        }
        self.kill_timer.schedule_next_round();
    }
}
