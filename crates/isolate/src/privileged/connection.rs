//! A supervisor's connection to its launcher, which a later launcher can take over.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use mohair_model::ContainerId;

use super::context::Context;
use crate::channel::Channel;
use crate::container::Event;
use crate::processes::Stat;
use crate::protocol::SupervisorCommand;

/// A supervisor's connection to the launcher, for the life of one container.
///
/// The supervisor polls [`Self::fd`], and then calls [`Self::take_command`]. When the launcher dies, the same
/// two calls accept the next launcher on the container's reattach socket.
#[derive(Debug)]
pub(super) struct LauncherConnection {
    id: ContainerId,
    /// The current launcher, or `None` between launchers.
    launcher: Option<Channel>,
    /// The socket to which the next launcher connects, or `None` if it could not be created.
    reattach_socket: Option<UnixListener>,
    /// The locks that keep other launchers from removing the node's cgroup. They are taken when the first
    /// launcher has gone.
    cgroup_locks: Option<Vec<File>>,
    /// Whether the state directory was created again, so that the container's record must be written again.
    pub is_reattached: bool,
}

impl LauncherConnection {
    pub fn new(id: ContainerId, launcher: Channel, reattach_socket: Option<OwnedFd>) -> Self {
        Self {
            id,
            launcher: Some(launcher),
            reattach_socket: reattach_socket.map(Into::into),
            cgroup_locks: None,
            is_reattached: false,
        }
    }

    /// Sends `event`, and returns whether a launcher was there to take it.
    pub fn send(&self, event: &Event) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| launcher.send(event).is_ok())
    }

    pub fn send_unless_full(&self, event: &Event) {
        let _ = self.launcher.as_ref().map(|launcher| launcher.send_unless_full(event));
    }

    pub fn warn(&self, text: impl ToString) {
        self.send(&Event::Warning(text.to_string()));
    }

    /// The descriptor to poll before [`Self::take_command`].
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.launcher.as_ref().map(AsFd::as_fd).or(self.reattach_socket.as_ref().map(AsFd::as_fd))
    }

    /// Reads a command or accepts a new launcher, if `is_ready`. Once no launcher can come again, it returns
    /// a stop.
    pub fn take_command(&mut self, context: &Context, is_ready: bool) -> Option<SupervisorCommand> {
        match (&self.launcher, &self.reattach_socket) {
            (Some(launcher), _) if is_ready => match launcher.receive_with_fd() {
                Ok((SupervisorCommand::Reattach, reattach_socket)) => {
                    self.reattach_socket = reattach_socket.map(Into::into);
                    self.is_reattached |= context.records.reopen().is_ok();
                }
                Ok((command, _)) => return Some(command),
                Err(_) => {
                    self.launcher = None;
                    self.cgroup_locks.get_or_insert_with(|| context.node_cgroup.lock_dirs());
                }
            },
            (None, Some(reattach_socket)) if is_ready => {
                self.launcher = reattach_socket.accept().ok().map(|(stream, _)| OwnedFd::from(stream).into());
            }
            _ => {}
        }
        self.is_abandoned(context).then_some(SupervisorCommand::Stop { grace: Duration::ZERO })
    }

    /// Whether the supervisor has no launcher, and none can come again.
    pub fn is_abandoned(&self, context: &Context) -> bool {
        let may_get_launcher = || {
            context.settings.containers_outlive_daemon
                || Stat::read(context.node_pid).is_some_and(|node| !node.is_dead)
        };
        self.launcher.is_none() && !(context.records.has_socket(self.id) && may_get_launcher())
    }

    /// Releases the locks on the node's cgroup, once the container's own cgroup is gone.
    pub fn release_cgroups(&mut self) {
        self.cgroup_locks.iter_mut().for_each(Vec::clear);
    }

    /// Whether the launcher that forked this supervisor is still there. A later launcher has other settings,
    /// so it never reuses the supervisor.
    pub fn has_first_launcher(&self) -> bool {
        self.cgroup_locks.is_none()
    }

    /// The first launcher, if it is still there.
    pub fn into_launcher(self) -> Option<Channel> {
        self.launcher.filter(|_| self.cgroup_locks.is_none())
    }
}
