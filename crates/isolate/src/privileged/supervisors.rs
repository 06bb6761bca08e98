//! The supervisors that a launcher listens to.
//!
//! They are in an epoll set, so that the cost of one message does not grow with their number.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use mohair_model::ContainerId;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::channel::Channel;
use crate::sys;

/// The most events that one wait returns. The rest come with the next wait.
const READY_MAX: usize = 64;

/// The launcher's handle on one supervisor process.
pub(super) struct SupervisorHandle {
    pub pid: u32,
    pub channel: Channel,
    /// Whether an earlier launcher forked the supervisor.
    pub is_adopted: bool,
    pub is_in_docker: bool,
    /// Whether the supervisor understands
    /// [`SupervisorCommand::Reattach`](crate::protocol::SupervisorCommand::Reattach).
    pub can_reattach: bool,
}

/// The supervisors of the running containers, in one epoll set with the node's socket.
pub(super) struct Supervisors {
    epoll: OwnedFd,
    by_id: BTreeMap<ContainerId, SupervisorHandle>,
    by_descriptor: HashMap<u64, ContainerId>,
}

/// The sockets that have a message to read.
#[derive(Default)]
pub(super) struct Ready {
    pub containers: Vec<ContainerId>,
    pub node: bool,
}

impl SupervisorHandle {
    /// Sends SIGCONT, since an operator, or a container that runs as the launcher's user, can stop a
    /// supervisor.
    pub fn resume(&self) {
        sys::kill(self.pid, libc::SIGCONT);
    }
}

impl Supervisors {
    pub fn new(node: &Channel) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, node, EventData::new_u64(key(node)), EventFlags::IN)?;
        Ok(Self { epoll, by_id: BTreeMap::new(), by_descriptor: HashMap::new() })
    }

    pub fn ignore_node(&self, node: &Channel) {
        let _ = epoll::delete(&self.epoll, node);
    }

    pub fn insert(&mut self, id: ContainerId, supervisor: SupervisorHandle) -> io::Result<&SupervisorHandle> {
        let key = key(&supervisor.channel);
        epoll::add(&self.epoll, &supervisor.channel, EventData::new_u64(key), EventFlags::IN)?;
        self.by_descriptor.insert(key, id);
        Ok(self.by_id.entry(id).or_insert(supervisor))
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<SupervisorHandle> {
        let supervisor = self.by_id.remove(&id)?;
        self.by_descriptor.remove(&key(&supervisor.channel));
        let _ = epoll::delete(&self.epoll, &supervisor.channel);
        Some(supervisor)
    }

    pub fn get(&self, id: ContainerId) -> Option<&SupervisorHandle> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContainerId, &SupervisorHandle)> {
        self.by_id.iter().map(|(&id, supervisor)| (id, supervisor))
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Waits for a message from the node or a supervisor. It may return early with nothing ready.
    pub fn wait(&self, timeout: Option<Duration>) -> Ready {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut events = Vec::with_capacity(READY_MAX);
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
        let mut ready = Ready::default();
        for event in events {
            match self.by_descriptor.get(&event.data.u64()) {
                Some(&id) => ready.containers.push(id),
                None => ready.node = true,
            }
        }
        ready
    }
}

fn key(channel: &Channel) -> u64 {
    channel.as_fd().as_raw_fd().unsigned_abs().into()
}
