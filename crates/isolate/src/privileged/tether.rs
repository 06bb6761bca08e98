//! A supervisor's line to its launcher, which a later launcher can pick up.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use mohair_model::ContainerId;

use super::Context;
use crate::Event;
use crate::channel::Channel;
use crate::processes::Stat;
use crate::protocol::Order;

/// It serves one container.
#[derive(Debug)]
pub(super) struct Tether {
    id: ContainerId,
    /// `None` between launchers.
    launcher: Option<Channel>,
    /// Where the next launcher connects. `None` if there was no room for it.
    door: Option<UnixListener>,
    /// Set when the first launcher has gone: the locks by which it kept others from removing our cgroups.
    hold: Option<Vec<File>>,
    /// The state folder was made again, so the record that was begun is no longer in it.
    pub is_reattached: bool,
}

impl Tether {
    pub fn new(id: ContainerId, launcher: Channel, door: Option<OwnedFd>) -> Self {
        Self { id, launcher: Some(launcher), door: door.map(Into::into), hold: None, is_reattached: false }
    }

    /// Returns whether a launcher was there to take it.
    pub fn send(&self, event: &Event) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| launcher.send(event).is_ok())
    }

    pub fn send_unless_full(&self, event: &Event) {
        let _ = self.launcher.as_ref().map(|launcher| launcher.send_unless_full(event));
    }

    pub fn warn(&self, text: impl ToString) {
        self.send(&Event::Warning(text.to_string()));
    }

    /// What to poll before [`Self::take_order`].
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.launcher.as_ref().map(AsFd::as_fd).or(self.door.as_ref().map(AsFd::as_fd))
    }

    /// Orders a stop by itself once no launcher can come again.
    pub fn take_order(&mut self, context: &Context, is_ready: bool) -> Option<Order> {
        match (&self.launcher, &self.door) {
            (Some(launcher), _) if is_ready => match launcher.receive_with_fd() {
                Ok((Order::Reattach, door)) => {
                    self.door = door.map(Into::into);
                    self.is_reattached |= context.records.reopen().is_ok();
                }
                Ok((order, _)) => return Some(order),
                Err(_) => {
                    self.launcher = None;
                    self.hold.get_or_insert_with(|| context.parent.hold());
                }
            },
            (None, Some(door)) if is_ready => {
                self.launcher = door.accept().ok().map(|(stream, _)| OwnedFd::from(stream).into());
            }
            _ => {}
        }
        self.is_abandoned(context).then_some(Order::Stop { grace: Duration::ZERO })
    }

    /// Whether it has no launcher, and none can come again.
    pub fn is_abandoned(&self, context: &Context) -> bool {
        let may_get_launcher = || {
            context.settings.containers_outlive_daemon
                || Stat::read(context.node_pid).is_some_and(|node| !node.is_dead)
        };
        self.launcher.is_none() && !(context.records.has_door(self.id) && may_get_launcher())
    }

    /// For when the container's cgroup has gone.
    pub fn release_cgroups(&mut self) {
        self.hold.iter_mut().for_each(Vec::clear);
    }

    /// A later one has other settings, and forks its own supervisors.
    pub fn has_first_launcher(&self) -> bool {
        self.hold.is_none()
    }

    /// The first launcher, if it is still there.
    pub fn into_launcher(self) -> Option<Channel> {
        self.launcher.filter(|_| self.hold.is_none())
    }
}
