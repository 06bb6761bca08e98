//! One container's supervisor: the parent of its first process, and of every orphan that it makes.
//!
//! Because it adopts the orphans, the container is empty exactly when the supervisor has no child. The
//! supervisor can then take another container, which saves a fork and often a cgroup.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

use mohair_model::{ApplicationId, ContainerId};
use nix::sys::signalfd::SignalFd;

use super::connection::LauncherConnection;
use super::context::Context;
use super::docker;
use super::process::{CgroupHandles, ProcessContainer};
use super::records::OpenRecord;
use crate::cgroup::{Cgroup, IdleCgroup};
use crate::channel::Channel;
use crate::container::{Event, Launch, Limits, Termination, TerminationReason};
use crate::error::LaunchError;
use crate::poll::{readable, wait_for};
use crate::protocol::SupervisorCommand;
use crate::sys;

const RECORD_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The last container's cgroup, kept for a next container that has the same key.
struct CachedCgroup {
    key: ReuseKey,
    cgroup: IdleCgroup,
    handles: CgroupHandles,
}

impl CachedCgroup {
    /// Turns this cgroup into `cgroup`, and returns its open files. `None` means that one must be created.
    fn reuse_as(self, cgroup: &Cgroup) -> Option<CgroupHandles> {
        let Self { cgroup: idle, mut handles, .. } = self;
        idle.reuse_as(cgroup, &mut handles.monitor_files.files).then_some(handles)
    }
}

/// What two containers must share for one to reuse the other's cgroup. The application is included because a
/// container that runs as the launcher's user can change its own cgroup.
#[derive(PartialEq)]
struct ReuseKey {
    application: ApplicationId,
    limits: Limits,
    gpus: Vec<u32>,
}

/// The supervisor's main function. It runs one container after another until the launcher closes the socket.
pub(super) fn run(context: &Context, launcher: &Channel) {
    detach();
    let Ok(child_exits) = sys::become_reaper().and_then(|()| Ok(sys::listen_for_child_exits()?)) else {
        return;
    };
    let mut launcher = launcher.as_fd().try_clone_to_owned().ok().map(Channel::from);
    let mut cached = None;
    while let Some(channel) = launcher.take() {
        launcher = match channel.receive_with_fd() {
            Ok((SupervisorCommand::Launch(launch), reattach_socket)) => {
                let mut connection = LauncherConnection::new(launch.id, channel, reattach_socket);
                cached = supervise(context, &launch, cached, &mut connection, &child_exits);
                connection.into_launcher()
            }
            // A command for the last container can arrive after that container has exited.
            Ok((SupervisorCommand::Reattach, _)) => context.records.reopen().ok().map(|()| channel),
            Ok(_) => Some(channel),
            Err(_) => None,
        };
    }
    drop(cached);
    // If the launcher has gone, its last supervisor removes the node's cgroup.
    context.node_cgroup.remove();
}

/// Runs one container and reports its exit. Returns its cgroup if the next container may reuse it.
fn supervise(
    context: &Context,
    launch: &Launch,
    previous: Option<CachedCgroup>,
    connection: &mut LauncherConnection,
    child_exits: &SignalFd,
) -> Option<CachedCgroup> {
    let id = launch.id;
    let key = ReuseKey { application: id.application(), limits: launch.limits, gpus: launch.gpus.clone() };
    let reusable = previous.filter(|previous| previous.key == key && launch.docker.is_none());
    context.node_cgroup.adjust_memory_cap();
    let cgroup = context.node_cgroup.cgroup.child(&id.to_string());
    let begin_record = || context.records.begin(id, std::process::id(), &cgroup, launch.docker.is_some());
    let record = begin_record();
    let failed = |error| (TerminationReason::LaunchFailed(error).into(), None);
    let (termination, handles) = match (&record, &launch.docker) {
        // Without a record the exit could be lost in a restart. Where containers end with the daemon, a full
        // disk need not stop them.
        (Err(error), _) if context.settings.containers_outlive_daemon => {
            failed(LaunchError::Setup(error.clone()))
        }
        (_, Some(request)) => (docker::supervise(context, launch, request, connection), None),
        (_, None) => {
            let handles = reusable.and_then(|reusable| reusable.reuse_as(&cgroup));
            ProcessContainer::start(context, launch, &cgroup, handles, connection, child_exits)
                .map_or_else(failed, ProcessContainer::run_until_empty)
        }
    };
    let kept = keep_or_destroy_cgroup(&cgroup, key, handles, connection);
    connection.release_cgroups();
    let record = if connection.is_reattached { begin_record() } else { record };
    report_exit(context, id, &termination, record.ok(), connection);
    kept
}

/// Keeps an ended container's cgroup for the next container if it can be reused, and destroys it otherwise.
fn keep_or_destroy_cgroup(
    cgroup: &Cgroup,
    key: ReuseKey,
    handles: Option<CgroupHandles>,
    connection: &mut LauncherConnection,
) -> Option<CachedCgroup> {
    if let Some(mut handles) = handles
        && connection.has_first_launcher()
        && let Some(idle) = IdleCgroup::new(cgroup, key.limits.memory_bytes, &mut handles.monitor_files.files)
    {
        return Some(CachedCgroup { key, cgroup: idle, handles });
    }
    if let Err(error) = cgroup.destroy() {
        connection.warn(error);
    }
    None
}

/// Retries until the exit is recorded or a launcher takes it, unless the container is abandoned.
fn report_exit(
    context: &Context,
    id: ContainerId,
    termination: &Termination,
    record: Option<OpenRecord>,
    connection: &mut LauncherConnection,
) {
    loop {
        let is_recorded = record.as_ref().is_some_and(|record| record.finish(termination).is_ok());
        if connection.send(&Event::Exited { id, termination: termination.clone() }) || is_recorded {
            return;
        }
        let [is_ready] = wait_for([connection.fd().map(readable)], [], Some(RECORD_RETRY_INTERVAL));
        connection.take_command(context, is_ready);
        if connection.is_abandoned(context) {
            return;
        }
    }
}

/// Leaves the launcher's process group and closes the daemon's standard error, since the supervisor may
/// outlive both.
fn detach() {
    let _ = rustix::thread::set_name(c"mohair-watch");
    let _ = rustix::process::setpgid(None, None);
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stderr);
}
