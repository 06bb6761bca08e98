//! The launcher's loop: forks a process for each request, and relays what the supervisors report.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use mohair_model::ContainerId;

use super::records::{Fault, Record};
use super::supervised::{Supervised, Supervisor};
use super::{Context, supervisor, worker};
use crate::channel::{Channel, Frame};
use crate::processes::{Stat, descendants};
use crate::protocol::{Job, Order, Request};
use crate::{Countdown, Ending, Event, FileError, LaunchError, Outcome, User, files, sys};

/// How long we wait for killed processes. One that is stuck in the kernel may never die.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// Idle supervisors wait for the next launch of a burst, and then give their memory back.
const SPARES_MAX: usize = 16;
const SPARE_LIFE: Duration = Duration::from_secs(1);

/// The name of the cgroup that tests whether one can be made.
const PROBE_CGROUP: &str = "probe";

struct Launcher<'a> {
    context: &'a Context,
    node: &'a Channel,
    containers: Supervised,
    /// Containers whose records were lost with the state folder, and are yet to be made again.
    unrecorded: Vec<ContainerId>,
    spares: Vec<Supervisor>,
    spares_until: Instant,
    /// Some of these may have ended.
    workers: Vec<u32>,
    has_used_docker: bool,
}

/// Serves the node until it has gone, and then cleans up after it.
pub(super) fn serve(context: &Context, node: &Channel) -> io::Result<()> {
    let mut launcher = Launcher {
        context,
        node,
        containers: Supervised::new(node)?,
        unrecorded: Vec::new(),
        spares: Vec::new(),
        spares_until: Instant::now(),
        workers: Vec::new(),
        has_used_docker: false,
    };
    loop {
        let spare_life_left = launcher.spares_until.checked_duration_since(Instant::now());
        if spare_life_left.is_none() {
            launcher.spares.clear();
        }
        if launcher.relay(spare_life_left) {
            let Ok((frame, fd)) = node.receive_frame() else { break };
            let Ok(request) = frame.parse() else { break };
            launcher.handle(request, &frame, fd);
        }
    }
    launcher.spares.clear();
    if !context.settings.containers_outlive_daemon {
        launcher.end_containers();
        launcher.remove_from_docker(None);
        context.records.write_off_all();
    }
    // Their supervisors are leaving too, but the node does not wait for those.
    context.parent.cgroup.remove_spares();
    context.parent.release();
    // Otherwise it falls to the last supervisor.
    if launcher.containers.is_empty() {
        context.parent.remove();
    }
    if let Some(scratch) = &context.settings.scratch {
        // Launchers that share the folder may still be writing to it. The last one finishes the job.
        let _ = files::remove_path(scratch);
    }
    Ok(())
}

impl Launcher<'_> {
    /// Waits for news, and passes on that of the supervisors. Returns whether the node has some.
    fn relay(&mut self, timeout: Option<Duration>) -> bool {
        let ready = self.containers.wait(timeout);
        for id in ready.containers {
            let Some(supervisor) = self.containers.get(id) else { continue };
            match supervisor.channel.receive::<Event>() {
                Ok(event) => {
                    if matches!(event, Event::Exited { .. }) {
                        self.spares.extend(self.containers.remove(id).filter(|it| !it.is_adopted));
                        self.spares.truncate(SPARES_MAX);
                        self.spares_until = Instant::now() + SPARE_LIFE;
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
            Request::Launch(launch) if self.containers.get(launch.id).is_some() => {
                self.report(&Event::Warning(format!("{} is running already", launch.id)));
            }
            Request::Launch(launch) => {
                self.has_used_docker |= launch.docker.is_some();
                if let Err(error) = self.hand_over(launch.id, launch.docker.is_some(), frame) {
                    self.fail(launch.id, error);
                }
            }
            Request::Adopt(id) if self.containers.get(id).is_some() => {}
            Request::Adopt(id) => self.adopt(id),
            Request::Unsendable(id, cause) => self.fail(id, LaunchError::Spawn(cause)),
            Request::Order(id, order) => self.pass_on(id, &order),
            Request::Forget(id) if self.containers.get(id).is_some() => {}
            Request::Forget(id) => self.context.records.forget(id),
            Request::Check { is_thorough } => {
                let result = self.check(is_thorough);
                self.report(&Event::Checked(result));
            }
            Request::Job(user, job) => {
                if let Some(Err(error)) = fd.map(|fd| self.fork_worker(&user, job, &fd.into())) {
                    self.report(&Event::Warning(format!("the launcher cannot fork: {error}")));
                }
            }
        }
    }

    fn fail(&self, id: ContainerId, error: LaunchError) {
        self.report(&Event::Exited { id, outcome: Ending::LaunchFailed(error).into() });
    }

    fn hand_over(&mut self, id: ContainerId, is_in_docker: bool, order: &Frame) -> Result<(), LaunchError> {
        let Context { settings, records, .. } = self.context;
        // Made here, so that the next launcher knows of the container however soon this one dies.
        let door = match self.restore_records().and_then(|()| records.make_door(id)) {
            Err(error) if settings.containers_outlive_daemon => return Err(LaunchError::Setup(error)),
            result => result.ok(),
        };
        let door = door.as_ref().map(AsFd::as_fd);
        let give = |containers: &mut Supervised, supervisor: Supervisor| {
            let supervisor = containers.insert(id, Supervisor { is_in_docker, ..supervisor })?;
            supervisor.resume();
            supervisor.channel.send_frame(order, door).inspect_err(|_| drop(containers.remove(id)))
        };
        if self.spares.pop().is_some_and(|spare| give(&mut self.containers, spare).is_ok()) {
            return Ok(());
        }
        self.fork_supervisor().and_then(|new| give(&mut self.containers, new)).map_err(LaunchError::spawn)
    }

    fn fork_supervisor(&self) -> io::Result<Supervisor> {
        let context = self.context;
        let (channel, theirs) = Channel::pair()?;
        let records = context.records.dir();
        let keep = [theirs.as_fd(), records.as_fd()];
        let pid = context.thread.fork(&keep, None, |_| supervisor::run(context, &theirs))?;
        Ok(Supervisor { pid, channel, is_adopted: false, is_in_docker: false, can_reattach: true })
    }

    fn adopt(&mut self, id: ContainerId) {
        let opening = self.context.records.read(id).ok().map(|record| record.opening);
        let is_in_docker = opening.as_ref().is_none_or(|it| it.is_in_docker);
        self.has_used_docker |= is_in_docker;
        let can_reattach = opening.as_ref().is_some_and(|it| it.can_reattach());
        let pid = opening.map_or(0, |it| it.supervisor_pid);
        let adopted = self.context.records.knock(id).and_then(|channel| {
            let supervisor = Supervisor { pid, channel, is_adopted: true, is_in_docker, can_reattach };
            self.containers.insert(id, supervisor).map(drop)
        });
        if adopted.is_err() {
            self.clean_up_after_supervisor(id);
        }
    }

    /// Tries what a launch needs of the machine, and repairs what it can.
    fn check(&mut self, is_thorough: bool) -> Result<(), LaunchError> {
        let Context { settings, records, parent, .. } = self.context;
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
        let cgroup = parent.cgroup.child(PROBE_CGROUP);
        match cgroup.create().and(cgroup.destroy()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // The containers' parent was removed. The daemon replaces us, and our successor makes a new one.
                self.report(&Event::Warning(error.to_string()));
                std::process::exit(1);
            }
            result => result.map_err(LaunchError::Setup)?,
        }
        self.fork_supervisor().map(drop).map_err(LaunchError::spawn)
    }

    /// If the state folder has been removed, makes it again, with the records of the running containers.
    fn restore_records(&mut self) -> Result<(), FileError> {
        let Context { records, parent, .. } = self.context;
        if records.is_displaced() {
            records.recreate()?;
            // They have the old folder open.
            self.spares.clear();
            self.unrecorded = self.containers.iter().map(|(id, _)| id).collect();
        }
        while let Some(&id) = self.unrecorded.last() {
            if let Some(supervisor) = self.containers.get(id) {
                let cgroup = parent.cgroup.child(&id.to_string());
                records.begin(id, supervisor.pid, &cgroup, supervisor.is_in_docker)?;
                if supervisor.can_reattach {
                    records.remove_door(id);
                    let door = records.make_door(id)?;
                    supervisor.resume();
                    let _ = Frame::new(&Order::Reattach)
                        .and_then(|order| supervisor.channel.send_frame(&order, Some(door.as_fd())));
                }
            }
            self.unrecorded.pop();
        }
        Ok(())
    }

    fn fork_worker(&mut self, user: &User, job: Job, answer_to: &Channel) -> io::Result<()> {
        let context = self.context;
        self.workers
            .retain(|&pid| rustix::fs::access(format!("/proc/{pid}"), rustix::fs::Access::EXISTS).is_ok());
        let work = |_| worker::run(context, user, job, answer_to);
        self.workers.push(context.thread.fork(&[answer_to.as_fd()], None, work)?);
        Ok(())
    }

    fn pass_on(&self, id: ContainerId, order: &Order) {
        let Some(container) = self.containers.get(id) else { return };
        if matches!(order, Order::SetLimits(_)) {
            self.context.parent.adjust_memory_cap();
        }
        container.resume();
        if container.channel.send_unless_full(order).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            self.report(&Event::Warning(format!("the supervisor of {id} is not listening")));
        }
    }

    fn clean_up_after_supervisor(&mut self, id: ContainerId) {
        let Context { records, parent, .. } = self.context;
        let was_child = self.containers.remove(id).is_some_and(|it| !it.is_adopted);
        let own_cgroup = Some(parent.cgroup.child(&id.to_string()));
        let (ending, cgroup) = match records.read(id) {
            Ok(Record { outcome: Some(outcome), .. }) => return self.report(&Event::Exited { id, outcome }),
            Ok(Record { opening, .. }) if !records.is_of_this_boot(&opening) => {
                (Ending::MachineRestarted, None)
            }
            Ok(Record { opening, .. }) => (Ending::SupervisorLost, Some(opening.cgroup)),
            Err(Fault::Missing) => (Ending::Unrecorded, own_cgroup),
            Err(Fault::Damaged | Fault::Newer(_)) => {
                let path = records.set_aside(id);
                self.report(&Event::Warning(format!(
                    "the record of {id} is damaged, and is now {}",
                    path.display()
                )));
                (Ending::RecordDamaged(path), own_cgroup)
            }
        };
        if let Some(Err(error)) = cgroup.map(|cgroup| cgroup.destroy()) {
            self.report(&Event::Warning(error.to_string()));
        }
        self.remove_from_docker(Some(id));
        if was_child {
            // Its processes have fallen to us, which is the only way to find them without a cgroup.
            let supervisors = self.containers.iter().map(|(_, supervisor)| supervisor).chain(&self.spares);
            let own: HashSet<u32> =
                supervisors.map(|it| it.pid).chain(self.workers.iter().copied()).collect();
            kill_descendants(|pid| own.contains(&pid));
        }
        self.report(&Event::Exited { id, outcome: Outcome::from(ending) });
    }

    /// For what a supervisor did not live to remove, or could not while the daemon was away.
    fn remove_from_docker(&self, only: Option<ContainerId>) {
        let engine = self.context.settings.engine().filter(|_| self.has_used_docker);
        if let Some((Err(error), id)) = engine.map(|engine| engine.remove(only)).zip(only) {
            self.report(&Event::Warning(format!("Docker may still run {id}: {error}")));
        }
    }

    fn end_containers(&mut self) {
        self.containers.ignore_node(self.node);
        for (id, supervisor) in self.containers.iter() {
            // A supervisor with neither a launcher nor a door ends its container.
            self.context.records.remove_door(id);
            supervisor.channel.finish_sending();
            supervisor.resume();
        }
        let mut patience = Countdown::new(KILL_PATIENCE);
        while let Some(wait) = patience.next_wait()
            && !self.containers.is_empty()
        {
            self.relay(Some(wait));
        }
        kill_descendants(|_| false);
    }
}

fn kill_descendants(spare: impl Fn(u32) -> bool) {
    let mut patience = Countdown::new(KILL_PATIENCE);
    // A process that changes parents during one pass can be missed by it, but not by the next too.
    let mut empty_passes = 0;
    while empty_passes < 2 && !patience.has_expired() {
        let found = descendants(&spare);
        found.iter().for_each(|&pid| sys::kill(pid, libc::SIGKILL));
        if found.into_iter().filter_map(Stat::read).all(|stat| stat.is_dead) {
            empty_passes += 1;
        } else {
            empty_passes = 0;
            thread::sleep(Duration::from_micros(500));
        }
    }
}
