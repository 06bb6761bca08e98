//! One container's supervisor: the parent of its first process, and of every orphan that it makes.
//!
//! Because orphans fall to it, the container is empty exactly when the supervisor has no child.
//! It can then take another, which saves a fork and often a cgroup.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use mohair_model::{ApplicationId, ContainerId};
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};

use super::records::OpenRecord;
use super::tether::Tether;
use super::watch::{Fittings, Watch};
use super::worker::listen_for_deaths;
use super::{Context, become_reaper, docker};
use crate::cgroup::Spare;
use crate::channel::{Channel, wait_for};
use crate::protocol::Order;
use crate::{Ending, Event, Launch, LaunchError, Limits, Outcome};

const RECORD_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The cgroup of the last container, for the next if that is of the same kind.
struct Vacancy {
    kind: Kind,
    cgroup: Spare,
    fittings: Fittings,
}

/// Only within an application, since a container that runs as our own user can change its cgroup.
#[derive(PartialEq)]
struct Kind {
    application: ApplicationId,
    limits: Limits,
    gpus: Vec<u32>,
}

pub(super) fn run(context: &Context, launcher: &Channel) {
    detach();
    let Ok(deaths) = become_reaper().and_then(|()| Ok(listen_for_deaths()?)) else { return };
    let mut launcher = launcher.as_fd().try_clone_to_owned().ok().map(Channel::from);
    let mut vacancy = None;
    while let Some(channel) = launcher.take() {
        launcher = match channel.receive_with_fd() {
            Ok((Order::Launch(launch), door)) => {
                let mut tether = Tether::new(launch.id, channel, door);
                vacancy = supervise(context, &launch, vacancy, &mut tether, &deaths);
                tether.into_launcher()
            }
            // These crossed with the exit of the container that they were meant for.
            Ok((Order::Reattach, _)) => context.records.reopen().ok().map(|()| channel),
            Ok(_) => Some(channel),
            Err(_) => None,
        };
    }
    drop(vacancy);
    // If the launcher has gone, this falls to the last of its supervisors.
    context.parent.remove();
}

fn supervise(
    context: &Context,
    launch: &Launch,
    vacancy: Option<Vacancy>,
    tether: &mut Tether,
    deaths: &SignalFd,
) -> Option<Vacancy> {
    let id = launch.id;
    let kind = Kind { application: id.application(), limits: launch.limits, gpus: launch.gpus.clone() };
    let vacancy = vacancy.filter(|it| it.kind == kind && launch.docker.is_none());
    context.parent.adjust_memory_cap();
    let cgroup = context.parent.cgroup.child(&id.to_string());
    let begin_record = || context.records.begin(id, std::process::id(), &cgroup, launch.docker.is_some());
    let record = begin_record();
    let failed = |error| (Ending::LaunchFailed(error).into(), None);
    let (outcome, fittings) = match (&record, &launch.docker) {
        // Its exit could be lost. Where containers end with the daemon, a full disk need not stop them.
        (Err(error), _) if context.settings.containers_outlive_daemon => {
            failed(LaunchError::Setup(error.clone()))
        }
        (_, Some(request)) => (docker::supervise(context, launch, request, tether), None),
        (_, None) => {
            let fittings = vacancy.and_then(|mut it| {
                it.cgroup.turn_into(&cgroup, &mut it.fittings.probes.files).then_some(it.fittings)
            });
            Watch::start(context, launch, &cgroup, fittings, tether, deaths)
                .map_or_else(failed, Watch::until_empty)
        }
    };
    let vacancy = fittings.filter(|_| tether.has_first_launcher()).and_then(|mut fittings| {
        let cgroup = cgroup.set_aside(kind.limits.memory_bytes, &mut fittings.probes.files)?;
        Some(Vacancy { cgroup, kind, fittings })
    });
    if vacancy.is_none()
        && let Err(error) = cgroup.destroy()
    {
        tether.warn(error);
    }
    tether.release_cgroups();
    let record = if tether.is_reattached { begin_record() } else { record };
    report_exit(context, id, &outcome, record.ok(), tether);
    vacancy
}

/// Retries until the exit is recorded or a launcher takes it, unless the container is abandoned.
fn report_exit(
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
        tether.take_order(context, is_ready);
        if tether.is_abandoned(context) {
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
