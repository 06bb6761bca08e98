//! The launcher's loop: forks a process for each request, and relays what the supervisors report.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use mohair_model::ContainerId;
use rustix::event::{PollFd, PollFlags};

use super::records::{Fault, Record};
use super::{Context, supervisor, worker};
use crate::channel::{Channel, Frame, wait_for};
use crate::processes::{Stat, descendants};
use crate::protocol::{Job, Order, Request};
use crate::{Ending, Event, LaunchError, Outcome, User, files, sys};

/// How long we wait for killed processes. One that is stuck in the kernel may never die.
const KILL_PATIENCE: Duration = Duration::from_secs(30);

/// Idle supervisors wait for the next launch of a burst, and then give their memory back.
const SPARES_MAX: usize = 16;
const SPARE_LIFE: Duration = Duration::from_secs(1);

struct Supervised {
    pid: u32,
    channel: Channel,
    /// An earlier launcher forked it.
    is_adopted: bool,
}

struct Launcher<'a> {
    context: &'a Context,
    node: &'a Channel,
    containers: BTreeMap<ContainerId, Supervised>,
    spares: Vec<Supervised>,
    spares_until: Instant,
    /// Some of these may have ended.
    workers: Vec<u32>,
    has_used_docker: bool,
}

/// Serves the node until it has gone, and then cleans up after it.
pub(super) fn serve(context: &Context, node: &Channel) {
    let mut launcher = Launcher {
        context,
        node,
        containers: BTreeMap::new(),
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
        if launcher.relay(Some(node), spare_life_left) {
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
}

impl Launcher<'_> {
    /// Waits for news, and passes on that of the supervisors. Returns whether `also` has some.
    fn relay(&mut self, also: Option<&Channel>, timeout: Option<Duration>) -> bool {
        let channels = self.containers.values().map(|container| &container.channel).chain(also);
        let mut fds: Vec<_> = channels.map(|channel| PollFd::new(channel, PollFlags::IN)).collect();
        wait_for(&mut fds, timeout);
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        let also_is_ready = fds.get(self.containers.len()).is_some_and(is_ready);
        let ready = self.containers.keys().zip(&fds).filter(|(_, fd)| is_ready(fd));
        for id in ready.map(|(&id, _)| id).collect::<Vec<_>>() {
            match self.containers[&id].channel.receive::<Event>() {
                Ok(event) => {
                    if matches!(event, Event::Exited { .. }) {
                        self.spares.extend(self.containers.remove(&id).filter(|it| !it.is_adopted));
                        self.spares.truncate(SPARES_MAX);
                        self.spares_until = Instant::now() + SPARE_LIFE;
                    }
                    self.report(&event);
                }
                Err(_) => self.clean_up_after_supervisor(id),
            }
        }
        also_is_ready
    }

    fn report(&self, event: &Event) {
        // If the node has gone, the next read says so.
        let _ = self.node.send(event);
    }

    fn handle(&mut self, request: Request, frame: &Frame, fd: Option<OwnedFd>) {
        match request {
            Request::Launch(launch) if self.containers.contains_key(&launch.id) => {
                self.report(&Event::Warning(format!("{} is running already", launch.id)));
            }
            Request::Launch(launch) => {
                self.has_used_docker |= launch.docker.is_some();
                let id = launch.id;
                match self.hand_over(id, frame) {
                    Ok(supervised) => drop(self.containers.insert(id, supervised)),
                    Err(error) => self.fail(id, error),
                }
            }
            Request::Adopt(id) if self.containers.contains_key(&id) => {}
            Request::Adopt(id) => self.adopt(id),
            Request::Unsendable(id, cause) => self.fail(id, LaunchError::Spawn(cause)),
            Request::Order(id, order) => self.pass_on(id, &order),
            Request::Forget(id) if self.containers.contains_key(&id) => {}
            Request::Forget(id) => self.context.records.forget(id),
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

    fn hand_over(&mut self, id: ContainerId, order: &Frame) -> Result<Supervised, LaunchError> {
        let Context { settings, records, .. } = self.context;
        // Made here, so that the next launcher knows of the container however soon this one dies.
        let door = settings.containers_outlive_daemon.then(|| records.make_door(id)).transpose()?;
        let give = |to: Supervised| to.channel.send_frame(order, door.as_ref().map(AsFd::as_fd)).map(|()| to);
        match self.spares.pop().map(give) {
            Some(Ok(spare)) => Ok(spare),
            _ => self.fork_supervisor().and_then(give).map_err(LaunchError::spawn),
        }
    }

    fn fork_supervisor(&self) -> io::Result<Supervised> {
        let context = self.context;
        let (channel, theirs) = Channel::pair()?;
        let keep = [theirs.as_fd(), context.records.as_fd()];
        let pid = context.thread.fork(&keep, None, |_| supervisor::run(context, &theirs))?;
        Ok(Supervised { pid, channel, is_adopted: false })
    }

    fn adopt(&mut self, id: ContainerId) {
        let opening = self.context.records.read(id).ok().map(|record| record.opening);
        self.has_used_docker |= opening.as_ref().is_none_or(|it| it.is_in_docker);
        match self.context.records.knock(id) {
            Ok(channel) => {
                let pid = opening.map_or(0, |it| it.supervisor_pid);
                self.containers.insert(id, Supervised { pid, channel, is_adopted: true });
            }
            Err(_) => self.clean_up_after_supervisor(id),
        }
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
        let Some(container) = self.containers.get(&id) else { return };
        // A container that runs as our own user can stop its supervisor.
        sys::kill(container.pid, libc::SIGCONT);
        if container.channel.send_unless_full(order).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
            self.report(&Event::Warning(format!("the supervisor of {id} is not listening")));
        }
    }

    fn clean_up_after_supervisor(&mut self, id: ContainerId) {
        let Context { records, parent, .. } = self.context;
        let was_child = self.containers.remove(&id).is_some_and(|it| !it.is_adopted);
        let own_cgroup = Some(parent.cgroup.child(&id.to_string()));
        let (ending, cgroup) = match records.read(id) {
            Ok(Record { outcome: Some(outcome), .. }) => return self.report(&Event::Exited { id, outcome }),
            Ok(Record { opening, .. }) if !records.is_of_this_boot(&opening) => {
                (Ending::MachineRestarted, None)
            }
            Ok(Record { opening, .. }) => (Ending::SupervisorLost, Some(opening.cgroup)),
            Err(Fault::Missing) => (Ending::SupervisorLost, own_cgroup),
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
            kill_descendants(|pid| {
                self.workers.contains(&pid)
                    || self.containers.values().chain(&self.spares).any(|it| it.pid == pid)
            });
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
        for container in self.containers.values() {
            container.channel.finish_sending();
            sys::kill(container.pid, libc::SIGCONT);
        }
        let deadline = Instant::now() + KILL_PATIENCE;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && !self.containers.is_empty()
        {
            self.relay(None, Some(left));
        }
        kill_descendants(|_| false);
    }
}

fn kill_descendants(spare: impl Fn(u32) -> bool) {
    let deadline = Instant::now() + KILL_PATIENCE;
    // A process that changes parents during one pass can be missed by it, but not by the next too.
    let mut empty_passes = 0;
    while empty_passes < 2 && Instant::now() < deadline {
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
