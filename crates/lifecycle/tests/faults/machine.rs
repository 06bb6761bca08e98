//! A worker machine: its processes, and a NodeManager that is either ours or Hadoop's.

use std::collections::{BTreeMap, BTreeSet};

use mohair_lifecycle::{Health, Heartbeat, HeartbeatReply, NodeDetails, NodeInventory};
use mohair_model::{
    Allocation, ApplicationId, ContainerId, Exit, ExitCause, NodeId, ReportedState, Resources, Uptime,
    exit_status,
};

use crate::network::{Envelope, Event, Link, Network, Party, Reply, Request, Token};
use crate::plan::{Flaw, gigabytes};

pub struct Machine {
    pub id: NodeId,
    pub capacity: Resources,
    /// Hadoop's node repeats an exit until it is acknowledged, and ignores a stop for a container that it lacks.
    pub is_hadoop: bool,
    pub processes: BTreeMap<ContainerId, Process>,
    journal: Journal,
    daemon: Option<Daemon>,
    down_until: i64,
    pub unhealthy_until: i64,
    pub cannot_launch_until: i64,
}

pub struct Process {
    pub token: Token,
    ends_at: i64,
    exit: Exit,
}

/// What a restart of the daemon keeps.
#[derive(Default)]
struct Journal {
    /// The containers that have ended, each with whether it had been started.
    ended: BTreeMap<ContainerId, bool>,
    /// Exits that the ResourceManager has not acknowledged.
    unacknowledged: BTreeMap<ContainerId, (Allocation, Exit)>,
    applications: BTreeSet<ApplicationId>,
    ended_applications: BTreeSet<ApplicationId>,
}

struct Daemon {
    link: Link,
    /// The run of the ResourceManager whose tokens the daemon takes. It is `None` while the daemon registers.
    manager: Option<usize>,
    response_id: i32,
    next_heartbeat: i64,
    /// The ResourceManager's uptime, as last heard.
    manager_uptime: Uptime,
    unsent: Vec<ContainerId>,
}

pub fn machine_of(node: &NodeId) -> usize {
    node.port.into()
}

impl Machine {
    pub fn new(index: u16, net: &mut Network) -> Self {
        Self {
            id: NodeId::new("host", index),
            capacity: gigabytes(net.rng.i64(4..=6)),
            is_hadoop: net.rng.u8(..3) == 0,
            processes: BTreeMap::new(),
            journal: Journal::default(),
            daemon: None,
            down_until: 0,
            unhealthy_until: 0,
            cannot_launch_until: 0,
        }
    }

    pub fn stop_daemon(&mut self, until: i64) {
        self.daemon = None;
        self.down_until = self.down_until.max(until);
    }

    pub fn reboot(&mut self, until: i64, net: &mut Network) {
        self.stop_daemon(until);
        for id in self.processes.keys().copied().collect::<Vec<_>>() {
            self.end(id, Exit::new(exit_status::ABORTED, ExitCause::NodeLost, ""), net);
        }
    }

    /// Loses the machine with its disks, so that it comes back with no journal.
    pub fn lose(&mut self, until: i64, net: &mut Network) {
        self.reboot(until, net);
        net.truth.exits.retain(|id, _| !self.journal.ended.contains_key(id));
        self.journal = Journal::default();
    }

    pub fn is_gone_for_good(&self) -> bool {
        self.down_until == i64::MAX
    }

    /// Names something that should not be here once all work is done. Hadoop's node may keep files, because it
    /// starts containers of an application that has ended.
    pub fn leftover(&self) -> Option<String> {
        let Journal { unacknowledged, applications, .. } = &self.journal;
        let process = self.processes.keys().next().map(|id| format!("{id} still runs"));
        let files = applications.first().filter(|_| !self.is_hadoop);
        process
            .or_else(|| {
                unacknowledged.keys().next().map(|id| format!("the exit of {id} is never acknowledged"))
            })
            .or_else(|| files.map(|id| format!("{} keeps the files of {id}", self.id)))
    }

    pub fn tick(&mut self, net: &mut Network) {
        while let Some((&id, process)) = self.processes.iter().find(|(_, process)| process.ends_at <= net.now)
        {
            self.end(id, process.exit.clone(), net);
        }
        if net.now < self.down_until {
            return;
        }
        let mut daemon = self.daemon.take().unwrap_or_else(|| Daemon {
            link: Link::new(Party::Machine(machine_of(&self.id)), net),
            manager: None,
            response_id: 0,
            next_heartbeat: 0,
            manager_uptime: Uptime(0),
            unsent: Vec::new(),
        });
        let has_reason =
            daemon.manager.is_none() || net.now >= daemon.next_heartbeat || !daemon.unsent.is_empty();
        if !daemon.link.is_busy(net) && has_reason {
            let request = self.next_request(&mut daemon, net);
            daemon.link.call(request, net);
            daemon.next_heartbeat = net.now + 1000;
        }
        self.daemon = Some(daemon);
    }

    fn next_request(&mut self, daemon: &mut Daemon, net: &Network) -> Request {
        let unsent = std::mem::take(&mut daemon.unsent);
        let Journal { unacknowledged, applications, .. } = &mut self.journal;
        let is_told = |id| self.is_hadoop || daemon.manager.is_none() || unsent.contains(id);
        let ended = unacknowledged.iter().filter(|(id, _)| is_told(*id));
        let ended = ended.map(|(&id, (_, exit))| (id, ReportedState::Ended(exit.clone())));
        let status = Heartbeat {
            response_id: daemon.response_id,
            containers: self
                .processes
                .keys()
                .map(|&id| (id, ReportedState::Running(None)))
                .chain(ended)
                .collect(),
            health: Some(Health { is_unhealthy: net.now < self.unhealthy_until, ..Health::default() }),
            utilization: None,
        };
        if daemon.manager.is_some() {
            unacknowledged.retain(|id, _| !(net.flaw == Some(Flaw::ForgetsExits) && unsent.contains(id)));
            return Request::Heartbeat(self.id.clone(), status);
        }
        let running = self.processes.values().map(|process| as_reported(&process.token.allocation));
        let inventory = NodeInventory {
            allocations: running
                .chain(unacknowledged.values().map(|(allocation, _)| allocation.clone()))
                .collect(),
            applications: applications.iter().copied().collect(),
        };
        let details = NodeDetails {
            capacity: self.capacity.clone(),
            rack: "/r".to_owned(),
            enforces: (!self.is_hadoop).then(String::new),
            ..NodeDetails::default()
        };
        Request::RegisterNode(self.id.clone(), details, status, inventory)
    }

    pub fn take_reply(&mut self, envelope: Envelope, reply: Reply, net: &mut Network) {
        let Some(daemon) = &mut self.daemon else { return };
        match daemon.link.answered(envelope).map(|_| reply) {
            None => {}
            Some(Reply::Registered(uptime)) => {
                daemon.manager_uptime = uptime;
                daemon.manager = Some(daemon.link.run());
                daemon.response_id = 0;
                daemon.next_heartbeat = 0;
            }
            Some(Reply::Heartbeat(orders, uptime)) => {
                daemon.manager_uptime = uptime;
                daemon.response_id = orders.response_id;
                self.obey(&orders, net);
            }
            Some(_) => daemon.manager = None,
        }
    }

    fn obey(&mut self, orders: &HeartbeatReply, net: &mut Network) {
        for (id, exit) in &orders.stops {
            if self.processes.contains_key(id) {
                self.stop(*id, exit, net);
            } else if !self.is_hadoop && !self.journal.ended.contains_key(id) {
                self.record_end(never_came(*id, &self.id), exit.clone(), false);
            }
        }
        for &application in &orders.ended_applications {
            self.journal.applications.remove(&application);
            self.journal.ended_applications.insert(application);
            let exit = Exit::new(exit_status::KILLED_AFTER_APPLICATION, ExitCause::ApplicationEnded, "");
            let own = self.processes.keys().copied().filter(|id| id.application() == application);
            own.collect::<Vec<_>>().into_iter().for_each(|id| self.stop(id, &exit, net));
        }
        orders.acknowledged.iter().for_each(|id| drop(self.journal.unacknowledged.remove(id)));
    }

    /// Makes a process end, which takes up to two seconds.
    fn stop(&mut self, id: ContainerId, exit: &Exit, net: &mut Network) {
        let process = self.processes.get_mut(&id).expect("it runs");
        let by = net.now + net.rng.i64(0..2000);
        if by < process.ends_at {
            let unexplained = Exit::new(exit_status::KILLED_BY_MANAGER, ExitCause::StoppedByManager, "");
            process.ends_at = by;
            process.exit = if self.is_hadoop { unexplained } else { exit.clone() };
        }
    }

    fn has_expired(&self, token: &Token, net: &Network) -> bool {
        if self.is_hadoop {
            token.expires_at < net.now
        } else {
            self.daemon.as_ref().is_some_and(|daemon| token.allocation.token_expires < daemon.manager_uptime)
        }
    }

    /// Answers a start, or gives `None` while the daemon is down or registering.
    pub fn start(&mut self, token: Token, net: &mut Network) -> Option<Reply> {
        let manager = self.daemon.as_ref()?.manager?;
        let Allocation { id, is_master, .. } = token.allocation;
        let was_started = self.processes.contains_key(&id) || self.journal.ended.get(&id) == Some(&true);
        let refusal = match was_started {
            true if !self.is_hadoop => return Some(Reply::Done),
            _ if was_started || self.journal.ended.contains_key(&id) => "its token is spent",
            _ if token.issuer != manager && net.flaw != Some(Flaw::TakesOldTokens) => {
                "another manager's token"
            }
            _ if self.has_expired(&token, net) => "its token has expired",
            _ if !self.is_hadoop && self.journal.ended_applications.contains(&id.application()) => {
                "its application has ended"
            }
            _ => "",
        };
        if !refusal.is_empty() {
            return Some(Reply::NotStarted(refusal));
        }
        let exited = |code| Exit::new(code, ExitCause::Exited, "");
        let (ends_at, exit) = if net.now < self.cannot_launch_until {
            (net.now, Exit::new(exit_status::UNKNOWN, ExitCause::LaunchFailed, ""))
        } else if is_master {
            net.after(0, Event::StartMaster(id.attempt, Some(token.allocation.clone())));
            (i64::MAX, exited(0))
        } else {
            (net.now + net.rng.i64(200..10_000), exited((net.rng.i32(0..30) - 26).max(0)))
        };
        net.truth.start(id);
        self.journal.applications.insert(id.application());
        self.processes.insert(id, Process { token, ends_at, exit });
        Some(Reply::Done)
    }

    pub fn end(&mut self, id: ContainerId, exit: Exit, net: &mut Network) {
        let Some(process) = self.processes.remove(&id) else { return };
        net.note(format_args!("{id} ends on {}: {} {:?}", self.id, exit.status, exit.cause));
        net.truth.end(id, &exit);
        self.record_end(as_reported(&process.token.allocation), exit, true);
    }

    fn record_end(&mut self, allocation: Allocation, exit: Exit, was_started: bool) {
        self.daemon.iter_mut().for_each(|daemon| daemon.unsent.push(allocation.id));
        self.journal.ended.insert(allocation.id, was_started);
        self.journal.unacknowledged.insert(allocation.id, (allocation, exit));
    }
}

/// A registration carries no user, no web port and no expiry, and does not say which container is the master.
fn as_reported(allocation: &Allocation) -> Allocation {
    Allocation {
        user: "".into(),
        http_port: 0,
        is_master: false,
        token_expires: Uptime(0),
        ..allocation.clone()
    }
}

fn never_came(id: ContainerId, node: &NodeId) -> Allocation {
    Allocation::new(id, node.clone(), "".into(), Default::default())
}
