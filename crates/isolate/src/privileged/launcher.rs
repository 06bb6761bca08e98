//! The launcher's loop: forks a process for each request, and relays what the supervisors report.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use mohair_model::ContainerId;

use super::context::Context;
use super::records::{Record, RecordError};
use super::supervisors::{SupervisorHandle, Supervisors};
use super::{supervisor, worker};
use crate::cgroup::remove_idle_cgroups;
use crate::channel::{Channel, Frame};
use crate::container::{Event, Termination, TerminationReason};
use crate::countdown::Countdown;
use crate::error::{FileError, LaunchError};
use crate::processes::{Stat, descendants};
use crate::protocol::{Request, SupervisorCommand, WorkerJob};
use crate::users::User;
use crate::{files, sys};

/// How long to wait for killed processes. A process that is stuck in the kernel may never die.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// A few idle supervisors are kept for the next launch of a burst, and exit after a timeout to free their
/// memory.
const IDLE_SUPERVISORS_MAX: usize = 16;
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// The name of the cgroup that tests whether one can be made.
const PROBE_CGROUP: &str = "probe";

/// The state of the launcher's loop.
struct Server<'a> {
    context: &'a Context,
    node: &'a Channel,
    supervisors: Supervisors,
    /// The containers whose records were lost with the state directory, and have yet to be written again.
    unrecorded: Vec<ContainerId>,
    idle_supervisors: Vec<SupervisorHandle>,
    idle_until: Instant,
    /// The pids of the workers. Some of them may have exited.
    workers: Vec<u32>,
    has_used_docker: bool,
}

/// Serves the node until it has gone, and then cleans up after it.
pub(super) fn serve(context: &Context, node: &Channel) -> io::Result<()> {
    let mut server = Server {
        context,
        node,
        supervisors: Supervisors::new(node)?,
        unrecorded: Vec::new(),
        idle_supervisors: Vec::new(),
        idle_until: Instant::now(),
        workers: Vec::new(),
        has_used_docker: false,
    };
    loop {
        let idle_time_left = server.idle_until.checked_duration_since(Instant::now());
        if idle_time_left.is_none() {
            server.idle_supervisors.clear();
        }
        if server.relay(idle_time_left) {
            let Ok((frame, fd)) = node.receive_frame() else { break };
            let Ok(request) = frame.parse() else { break };
            server.handle(request, &frame, fd);
        }
    }
    server.idle_supervisors.clear();
    if !context.settings.containers_outlive_daemon {
        server.end_containers();
        server.remove_from_docker(None);
        context.records.discard_all();
    }
    // The idle supervisors would remove their own cgroups, but the node does not wait for them to exit.
    remove_idle_cgroups(&context.node_cgroup.cgroup);
    context.node_cgroup.unlock_dirs();
    // If containers remain, the last supervisor removes the node's cgroup.
    if server.supervisors.is_empty() {
        context.node_cgroup.remove();
    }
    if let Some(scratch) = &context.settings.scratch {
        // Launchers that share the directory may still be writing to it. The last one finishes the job.
        let _ = files::remove_path(scratch);
    }
    Ok(())
}

impl Server<'_> {
    /// Waits for messages, and relays those of the supervisors. Returns whether the node has sent one.
    fn relay(&mut self, timeout: Option<Duration>) -> bool {
        let ready = self.supervisors.wait(timeout);
        for id in ready.containers {
            let Some(supervisor) = self.supervisors.get(id) else { continue };
            match supervisor.channel.receive::<Event>() {
                Ok(event) => {
                    if matches!(event, Event::Exited { .. }) {
                        let idle = self.supervisors.remove(id).filter(|supervisor| !supervisor.is_adopted);
                        self.idle_supervisors.extend(idle);
                        self.idle_supervisors.truncate(IDLE_SUPERVISORS_MAX);
                        self.idle_until = Instant::now() + IDLE_TIMEOUT;
                    }
                    self.report(&event);
                }
                Err(_) => self.clean_up_after_supervisor(id),
            }
        }
        ready.node
    }

    fn report(&self, event: &Event) {
        // If the node has gone, the next read says so.
        let _ = self.node.send(event);
    }

    fn handle(&mut self, request: Request, frame: &Frame, fd: Option<OwnedFd>) {
        match request {
            Request::Launch(launch) if self.supervisors.get(launch.id).is_some() => {
                self.report(&Event::Warning(format!("{} is running already", launch.id)));
            }
            Request::Launch(launch) => {
                self.has_used_docker |= launch.docker.is_some();
                if let Err(error) = self.launch(launch.id, launch.docker.is_some(), frame) {
                    self.fail(launch.id, error);
                }
            }
            Request::Adopt(id) if self.supervisors.get(id).is_some() => {}
            Request::Adopt(id) => self.adopt(id),
            Request::Unsendable(id, cause) => self.fail(id, LaunchError::Spawn(cause)),
            Request::Command(id, command) => self.forward(id, &command),
            Request::Forget(id) if self.supervisors.get(id).is_some() => {}
            Request::Forget(id) => self.context.records.forget(id),
            Request::Check { is_thorough } => {
                let result = self.check(is_thorough);
                self.report(&Event::Checked(result));
            }
            Request::Job(user, job) => {
                if let Some(fd) = fd
                    && let Err(error) = self.fork_worker(&user, job, &fd.into())
                {
                    self.report(&Event::Warning(format!("the launcher cannot fork: {error}")));
                }
            }
        }
    }

    fn fail(&self, id: ContainerId, error: LaunchError) {
        self.report(&Event::Exited { id, termination: TerminationReason::LaunchFailed(error).into() });
    }

    /// Sends a launch to an idle supervisor, or to a new one. `command` is the node's own frame, which reads both
    /// as a `Request::Launch` and as a `SupervisorCommand::Launch`.
    fn launch(&mut self, id: ContainerId, is_in_docker: bool, command: &Frame) -> Result<(), LaunchError> {
        let Context { settings, records, .. } = self.context;
        // The launcher creates the socket, so that the next launcher knows of the container however soon this
        // one dies.
        let reattach_socket = match self.restore_records().and_then(|()| records.create_socket(id)) {
            Err(error) if settings.containers_outlive_daemon => return Err(LaunchError::Setup(error)),
            result => result.ok(),
        };
        let reattach_socket = reattach_socket.as_ref().map(AsFd::as_fd);
        if let Some(idle) = self.idle_supervisors.pop() {
            let supervisor = SupervisorHandle { is_in_docker, ..idle };
            // An idle supervisor may have died, and then a new one takes the launch.
            if self.hand_over(id, supervisor, command, reattach_socket).is_ok() {
                return Ok(());
            }
        }
        let new = self.fork_supervisor().map_err(LaunchError::spawn)?;
        let supervisor = SupervisorHandle { is_in_docker, ..new };
        self.hand_over(id, supervisor, command, reattach_socket).map_err(LaunchError::spawn)
    }

    /// Makes `supervisor` that of container `id`, and sends it the launch. On a failure it is dropped.
    fn hand_over(
        &mut self,
        id: ContainerId,
        supervisor: SupervisorHandle,
        command: &Frame,
        reattach_socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let supervisor = self.supervisors.insert(id, supervisor)?;
        supervisor.resume();
        let sent = supervisor.channel.send_frame(command, reattach_socket);
        if sent.is_err() {
            self.supervisors.remove(id);
        }
        sent
    }

    fn fork_supervisor(&self) -> io::Result<SupervisorHandle> {
        let context = self.context;
        let (channel, theirs) = Channel::pair()?;
        let records = context.records.dir();
        let keep = [theirs.as_fd(), records.as_fd()];
        let pid = context.thread.fork(&keep, None, |_| supervisor::run(context, &theirs))?;
        Ok(SupervisorHandle { pid, channel, is_adopted: false, is_in_docker: false, can_reattach: true })
    }

    /// Connects to the supervisor of an earlier launcher's container, or reports the container's exit.
    fn adopt(&mut self, id: ContainerId) {
        let header = self.context.records.read(id).ok().map(|record| record.header);
        let is_in_docker = header.as_ref().is_none_or(|header| header.is_in_docker);
        self.has_used_docker |= is_in_docker;
        let can_reattach = header.as_ref().is_some_and(|header| header.can_reattach());
        let pid = header.map_or(0, |header| header.supervisor_pid);
        let adopted = self.context.records.connect(id).and_then(|channel| {
            let supervisor = SupervisorHandle { pid, channel, is_adopted: true, is_in_docker, can_reattach };
            self.supervisors.insert(id, supervisor).map(drop)
        });
        if adopted.is_err() {
            self.clean_up_after_supervisor(id);
        }
    }

    /// Tests what a launch needs of the machine, and repairs what it can.
    fn check(&mut self, is_thorough: bool) -> Result<(), LaunchError> {
        let Context { settings, records, node_cgroup, .. } = self.context;
        let restored = self.restore_records();
        if settings.containers_outlive_daemon {
            restored.map_err(LaunchError::Setup)?;
            if is_thorough || !records.has_ample_room() {
                records.probe().map_err(LaunchError::Setup)?;
            }
        }
        if !is_thorough {
            return Ok(());
        }
        let cgroup = node_cgroup.cgroup.child(PROBE_CGROUP);
        match cgroup.create().and(cgroup.destroy()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The node's cgroup was removed. The daemon replaces a launcher that exits, and the new one
                // creates the cgroup again.
                self.report(&Event::Warning(error.to_string()));
                std::process::exit(1);
            }
            result => result.map_err(LaunchError::Setup)?,
        }
        self.fork_supervisor().map(drop).map_err(LaunchError::spawn)
    }

    /// If the state directory has been removed, makes it again, with the records of the running containers.
    fn restore_records(&mut self) -> Result<(), FileError> {
        let Context { records, node_cgroup, .. } = self.context;
        if records.is_displaced() {
            records.recreate()?;
            // The idle supervisors have the old directory open, so they cannot be reused.
            self.idle_supervisors.clear();
            self.unrecorded = self.supervisors.iter().map(|(id, _)| id).collect();
        }
        while let Some(&id) = self.unrecorded.last() {
            if let Some(supervisor) = self.supervisors.get(id) {
                let cgroup = node_cgroup.cgroup.child(&id.to_string());
                records.begin(id, supervisor.pid, &cgroup, supervisor.is_in_docker)?;
                if supervisor.can_reattach {
                    records.remove_socket(id);
                    let reattach_socket = records.create_socket(id)?;
                    supervisor.resume();
                    let _ = Frame::new(&SupervisorCommand::Reattach).and_then(|command| {
                        supervisor.channel.send_frame(&command, Some(reattach_socket.as_fd()))
                    });
                }
            }
            self.unrecorded.pop();
        }
        Ok(())
    }

    fn fork_worker(&mut self, user: &User, job: WorkerJob, answer_to: &Channel) -> io::Result<()> {
        let context = self.context;
        self.workers
            .retain(|&pid| rustix::fs::access(format!("/proc/{pid}"), rustix::fs::Access::EXISTS).is_ok());
        let work = |_| worker::run(context, user, job, answer_to);
        self.workers.push(context.thread.fork(&[answer_to.as_fd()], None, work)?);
        Ok(())
    }

    fn forward(&self, id: ContainerId, command: &SupervisorCommand) {
        let Some(supervisor) = self.supervisors.get(id) else { return };
        if matches!(command, SupervisorCommand::SetLimits(_)) {
            self.context.node_cgroup.adjust_memory_cap();
        }
        supervisor.resume();
        let sent = supervisor.channel.send_unless_full(command);
        if sent.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.report(&Event::Warning(format!("the supervisor of {id} is not listening")));
        }
    }

    /// Reports the exit of a container whose supervisor has gone, and kills whatever is left of it.
    fn clean_up_after_supervisor(&mut self, id: ContainerId) {
        let Context { records, node_cgroup, .. } = self.context;
        let was_child = self.supervisors.remove(id).is_some_and(|supervisor| !supervisor.is_adopted);
        let own_cgroup = Some(node_cgroup.cgroup.child(&id.to_string()));
        let (reason, cgroup) = match records.read(id) {
            Ok(Record { termination: Some(termination), .. }) => {
                return self.report(&Event::Exited { id, termination });
            }
            Ok(Record { header, .. }) if !records.is_of_this_boot(&header) => {
                (TerminationReason::MachineRestarted, None)
            }
            Ok(Record { header, .. }) => (TerminationReason::SupervisorLost, Some(header.cgroup)),
            Err(RecordError::Missing) => (TerminationReason::Unrecorded, own_cgroup),
            Err(RecordError::Damaged | RecordError::Newer(_)) => {
                let path = records.set_aside(id);
                self.report(&Event::Warning(format!(
                    "the record of {id} is damaged, and is now {}",
                    path.display()
                )));
                (TerminationReason::RecordDamaged(path), own_cgroup)
            }
        };
        if let Some(cgroup) = cgroup
            && let Err(error) = cgroup.destroy()
        {
            self.report(&Event::Warning(error.to_string()));
        }
        self.remove_from_docker(Some(id));
        if was_child {
            // The orphaned processes are children of the launcher, which is the only way to find them without
            // a cgroup.
            let supervisors =
                self.supervisors.iter().map(|(_, supervisor)| supervisor).chain(&self.idle_supervisors);
            let own: HashSet<u32> =
                supervisors.map(|supervisor| supervisor.pid).chain(self.workers.iter().copied()).collect();
            kill_descendants(|pid| own.contains(&pid));
        }
        self.report(&Event::Exited { id, termination: Termination::from(reason) });
    }

    /// Removes Docker containers that a supervisor could not remove, because it died or the Docker daemon was
    /// down.
    fn remove_from_docker(&self, only: Option<ContainerId>) {
        let Some(engine) = self.context.settings.engine().filter(|_| self.has_used_docker) else { return };
        if let Err(error) = engine.remove(only)
            && let Some(id) = only
        {
            self.report(&Event::Warning(format!("Docker may still run {id}: {error}")));
        }
    }

    fn end_containers(&mut self) {
        self.supervisors.ignore_node(self.node);
        for (id, supervisor) in self.supervisors.iter() {
            // A supervisor with neither a launcher nor a reattach socket kills its container.
            self.context.records.remove_socket(id);
            supervisor.channel.finish_sending();
            supervisor.resume();
        }
        let mut countdown = Countdown::new(KILL_TIMEOUT);
        while let Some(wait) = countdown.next_wait()
            && !self.supervisors.is_empty()
        {
            self.relay(Some(wait));
        }
        kill_descendants(|_| false);
    }
}

fn kill_descendants(is_excluded: impl Fn(u32) -> bool) {
    let mut countdown = Countdown::new(KILL_TIMEOUT);
    // One pass can miss a process that is changing parents, so two empty passes in a row are needed.
    let mut empty_passes = 0;
    while empty_passes < 2 && !countdown.has_expired() {
        let found = descendants(&is_excluded);
        found.iter().for_each(|&pid| sys::kill(pid, libc::SIGKILL));
        if found.into_iter().filter_map(Stat::read).all(|stat| stat.is_dead) {
            empty_passes += 1;
        } else {
            empty_passes = 0;
            thread::sleep(Duration::from_micros(500));
        }
    }
}
