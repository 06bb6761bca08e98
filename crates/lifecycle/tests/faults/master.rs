//! An ApplicationMaster that runs a number of tasks, and talks as Hadoop's `AMRMClient` does.

use std::collections::{BTreeMap, BTreeSet};

use mohair_lifecycle::{AllocateCall, AllocateReply, Refusal};
use mohair_model::{Allocation, AttemptId, ContainerId, ExitCause};
use mohair_scheduler::AskRow;

use crate::machine::machine_of;
use crate::network::{Call, Envelope, Event, Link, Network, Party, Reply, Request, START_TIMEOUT, Token};
use crate::plan::Job;

/// How long a master waits to hear of a container whose machine is lost. A restarted ResourceManager never tells.
const TASK_TIMEOUT: i64 = 30_000;

pub struct Master {
    address: Party,
    pub attempt: AttemptId,
    container: Option<Allocation>,
    job: Job,
    has_exited: bool,
    link: Link,
    is_registered: bool,
    has_registered_before: bool,
    response_id: i32,
    next_call: i64,
    /// When the latest run of the ResourceManager last answered this master.
    last_contact: i64,
    pub longest_silence: i64,
    /// The number of containers wanted. It is sent only when it has changed, or after registering.
    asked: u32,
    is_ask_unsent: bool,
    releases: Vec<ContainerId>,
    /// Releases that are sent again after each registration, until the master has seen the containers end.
    pending_releases: BTreeSet<ContainerId>,
    starting: BTreeMap<ContainerId, Call>,
    /// The running containers, each with when it began.
    running: BTreeMap<ContainerId, i64>,
    /// Containers of whose end the master has heard since its last `allocate`.
    unacknowledged: Vec<ContainerId>,
}

impl Master {
    pub fn new(
        index: usize,
        attempt: AttemptId,
        container: Option<Allocation>,
        job: Job,
        net: &Network,
    ) -> Self {
        Self {
            address: Party::Master(index),
            attempt,
            container,
            job,
            has_exited: false,
            link: Link::new(Party::Master(index), net),
            is_registered: false,
            has_registered_before: false,
            response_id: 0,
            next_call: 0,
            last_contact: net.truth.expected.get(&attempt).copied().unwrap_or(net.now),
            longest_silence: 0,
            asked: 0,
            is_ask_unsent: false,
            releases: Vec::new(),
            pending_releases: BTreeSet::new(),
            starting: BTreeMap::new(),
            running: BTreeMap::new(),
            unacknowledged: Vec::new(),
        }
    }

    /// Waits for every end that `previous` had not acknowledged, as a master with a stored record of its tasks does.
    pub fn carry_on_from(&mut self, previous: &Self, net: &mut Network) {
        if self.job.keeps_containers {
            let open = previous.running.keys().chain(&previous.unacknowledged);
            self.running = open.map(|&id| (id, net.now)).collect();
            self.running.keys().for_each(|_| net.truth.count("containers inherited"));
        }
    }

    pub fn is_alive(&self, net: &Network) -> bool {
        !self.has_exited && self.container.as_ref().is_none_or(|own| net.truth.alive.contains(&own.id))
    }

    pub fn is_on(&self, machine: usize) -> bool {
        self.container.as_ref().is_some_and(|own| machine_of(&own.node) == machine)
    }

    pub fn exit(&mut self, code: i32, net: &mut Network) {
        self.has_exited = true;
        if let Some(own) = &self.container {
            net.after(0, Event::MasterExits(own.node.clone(), own.id, code));
        }
    }

    pub fn crash(&mut self, net: &mut Network) {
        self.longest_silence = i64::MAX;
        self.exit(1, net);
    }

    /// Says what keeps the master from finishing.
    pub fn complaint(&self, net: &Network) -> String {
        match self.running.keys().find(|id| net.truth.exits.contains_key(id)) {
            Some(id) => format!("{} never heard of the end of {id}", self.attempt),
            None => format!("{} still wants {} containers", self.attempt, self.asked),
        }
    }

    pub fn tick(&mut self, net: &mut Network) {
        self.longest_silence = self.longest_silence.max(net.now - self.last_contact);
        // The previous master may still be answered by a deposed ResourceManager, and add to the shared record.
        self.running.retain(|id, _| !net.truth.acknowledged.contains(id));
        self.give_up_on_containers(net);
        self.starting.values_mut().for_each(|start| start.repeat_if_due(net));
        if self.link.is_busy(net) || net.now < self.next_call {
            return;
        }
        let request = if !self.is_registered {
            Request::RegisterMaster(self.attempt)
        } else if self.job.tasks == 0 {
            Request::Finish(self.attempt, self.job.result)
        } else {
            net.truth.acknowledged.extend(self.unacknowledged.drain(..));
            Request::Allocate(self.attempt, self.next_allocate())
        };
        self.link.call(request, net);
        self.next_call = net.now + net.rng.i64(0..1500);
    }

    fn give_up_on_containers(&mut self, net: &mut Network) {
        let now = net.now;
        let truth = &net.truth;
        let is_traceless = |id: &ContainerId| !truth.alive.contains(id) && !truth.exits.contains_key(id);
        let lost = self.running.iter().filter(|&(id, since)| now - since > TASK_TIMEOUT && is_traceless(id));
        let unstarted = self.starting.iter().filter(|(_, start)| now - start.began > START_TIMEOUT);
        let mut unwanted: Vec<_> = lost.map(|(&id, _)| id).chain(unstarted.map(|(&id, _)| id)).collect();
        // Now and then the master changes its mind, but never so as to cover up a lost exit.
        let alive = self.running.keys().find(|id| truth.alive.contains(id));
        unwanted.extend(alive.filter(|_| net.rng.u8(..150) == 0));
        unwanted.into_iter().for_each(|id| self.release(id));
    }

    fn release(&mut self, id: ContainerId) {
        self.starting.remove(&id);
        self.running.remove(&id);
        self.releases.push(id);
        self.pending_releases.insert(id);
    }

    fn next_allocate(&mut self) -> AllocateCall {
        let held = (self.starting.len() + self.running.len()) as u32;
        let wanted = self.job.tasks.min(self.job.width).saturating_sub(held);
        let is_changed = std::mem::replace(&mut self.asked, wanted) != wanted;
        let is_sent = std::mem::take(&mut self.is_ask_unsent) || is_changed;
        AllocateCall {
            response_id: self.response_id,
            asks: is_sent.then(|| AskRow::anywhere(1, self.job.size.clone(), wanted)).into_iter().collect(),
            releases: std::mem::take(&mut self.releases),
            ..AllocateCall::default()
        }
    }

    pub fn take_reply(&mut self, envelope: Envelope, reply: Reply, net: &mut Network) {
        if let Some((&id, _)) = self.starting.iter().find(|(_, start)| start.is_answered_by(envelope)) {
            self.starting.remove(&id);
            self.running.insert(id, net.now);
            if matches!(reply, Reply::NotStarted(_)) {
                self.release(id);
            }
        }
        if self.link.answered(envelope).is_none() {
            return;
        }
        if !matches!(reply, Reply::Refused(_)) && self.link.run() == net.latest_run {
            self.last_contact = net.now;
        }
        match reply {
            Reply::MasterRegistered(allocations) => {
                self.is_registered = true;
                self.response_id = 0;
                self.is_ask_unsent = true;
                self.releases = self.pending_releases.iter().copied().collect();
                // As in Hadoop's library, only the list in the first registration's reply is read.
                if !std::mem::replace(&mut self.has_registered_before, true) {
                    self.running.extend(allocations.iter().map(|allocation| (allocation.id, net.now)));
                }
            }
            Reply::Allocate(reply) => self.take_allocate_reply(&reply, net),
            Reply::Ended(..) => self.exit(0, net),
            Reply::Refused(Refusal::NotRegistered(_)) => self.is_registered = false,
            Reply::Refused(Refusal::UnknownAttempt(_)) => self.exit(1, net),
            other => net.truth.require(false, || format!("{} was told {other:?}", self.attempt)),
        }
    }

    fn take_allocate_reply(&mut self, reply: &AllocateReply, net: &mut Network) {
        self.response_id = reply.response_id;
        for allocation in &reply.granted {
            if self.asked == 0 {
                self.release(allocation.id);
                continue;
            }
            self.asked -= 1;
            self.is_ask_unsent = true;
            let start = Request::Start(Token::new(allocation.clone(), self.link.run(), net));
            let node = Party::Machine(machine_of(&allocation.node));
            self.starting.insert(allocation.id, Call::new(self.address, node, start, net));
        }
        let inherited =
            reply.from_previous_attempts.iter().filter(|kept| !self.pending_releases.contains(&kept.id));
        self.running.extend(inherited.map(|allocation| (allocation.id, net.now)));
        for (id, exit) in &reply.exits {
            net.truth.hear(*id, exit);
            self.pending_releases.remove(id);
            let was_held = self.starting.remove(id).is_some() | self.running.remove(id).is_some();
            self.unacknowledged.push(*id);
            if was_held && (exit.cause, exit.status) == (ExitCause::Exited, 0) {
                self.job.tasks = self.job.tasks.saturating_sub(1);
            }
        }
    }
}
