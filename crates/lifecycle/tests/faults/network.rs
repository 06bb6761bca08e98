//! Time, chance, and calls that are lost, repeated and overtaken.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use fastrand::Rng;
use mohair_lifecycle::{
    AllocateCall, AllocateReply, ApplicationSpec, Heartbeat, HeartbeatReply, NodeDetails, NodeInventory,
    Refusal,
};
use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, FinalStatus, NodeId, Timestamp, Uptime,
};

use crate::plan::{Fault, Flaw, START_EXPIRY};
use crate::truth::{Outcome, Truth};

const CALL_TIMEOUT: i64 = 1500;
/// The longest delay exceeds the timeout, so a call can arrive after its own repeat, and after the next.
const DELAY_MAX: i64 = 4000;
/// How long a container's start is tried.
pub const START_TIMEOUT: i64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// A ResourceManager, by the number of its run.
    Manager(usize),
    Machine(usize),
    Master(usize),
    Client(usize),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub allocation: Allocation,
    /// The run of the ResourceManager that signed it.
    pub issuer: usize,
    /// The expiry as a time of day, which is what Hadoop's nodes go by.
    pub expires_at: i64,
}

#[derive(Clone, Debug)]
pub enum Request {
    NewId,
    Submit(Box<ApplicationSpec>),
    Report(ApplicationId),
    Kill(ApplicationId),
    FailAttempt(ApplicationId),
    RegisterMaster(AttemptId),
    Allocate(AttemptId, AllocateCall),
    Finish(AttemptId, FinalStatus),
    RegisterNode(NodeId, NodeDetails, Heartbeat, NodeInventory),
    Heartbeat(NodeId, Heartbeat),
    UnregisterNode(NodeId),
    Start(Token),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Id(ApplicationId),
    Accepted(ApplicationId),
    Ended(ApplicationId, Outcome),
    /// The application has not ended. The flag says whether its master may register.
    Live(bool),
    MasterRegistered(Vec<Allocation>),
    Allocate(Arc<AllocateReply>),
    /// This and `HeartbeatReply` tell a node the ResourceManager's uptime.
    Registered(Uptime),
    Heartbeat(Arc<HeartbeatReply>, Uptime),
    Refused(Refusal),
    NotStarted(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub from: Party,
    pub to: Party,
    /// Every try has a connection of its own, so no other's reply is taken for it.
    pub connection: u64,
}

#[derive(Debug)]
pub enum Event {
    Request(Envelope, Box<Request>),
    Reply(Envelope, Reply),
    Tick,
    Fault(Fault),
    StartManager,
    /// The store has finished a commit of this run.
    Written(usize),
    /// A master starts, in its container if it is managed.
    StartMaster(AttemptId, Option<Allocation>),
    MasterExits(NodeId, ContainerId, i32),
}

/// What all parties share.
pub struct Network {
    pub now: i64,
    pub rng: Rng,
    pub truth: Truth,
    pub flaw: Option<Flaw>,
    /// The run that a caller turns to when it gets no answer.
    pub latest_run: usize,
    pub storm_until: i64,
    pub cut_until: BTreeMap<Party, i64>,
    events: BTreeMap<(i64, u64), Event>,
    serial: u64,
    pub trace: VecDeque<String>,
    trace_lines: usize,
}

/// A call that is repeated, unchanged, until it is answered.
pub struct Call {
    pub request: Request,
    pub envelope: Envelope,
    pub began: i64,
    sent: i64,
}

/// One caller's connection to whichever ResourceManager is active.
pub struct Link {
    from: Party,
    run: usize,
    call: Option<Call>,
}

impl Token {
    pub fn new(allocation: Allocation, issuer: usize, net: &Network) -> Self {
        Self { allocation, issuer, expires_at: net.now + START_EXPIRY }
    }
}

impl Network {
    pub fn new(seed: u64, flaw: Option<Flaw>, trace_lines: usize) -> Self {
        Self {
            now: 0,
            rng: Rng::with_seed(seed),
            truth: Truth::default(),
            flaw,
            latest_run: 0,
            storm_until: 0,
            cut_until: BTreeMap::new(),
            events: BTreeMap::new(),
            serial: 0,
            trace: VecDeque::new(),
            trace_lines,
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp(self.now)
    }

    pub fn after(&mut self, delay: i64, event: Event) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), event);
    }

    pub fn next_event(&mut self) -> Event {
        let ((time, _), event) = self.events.pop_first().expect("there is always a tick");
        self.now = time;
        event
    }

    pub fn note(&mut self, what: fmt::Arguments<'_>) {
        if self.trace_lines > 0 {
            self.trace.push_back(format!("{:>7} {what}", self.now));
            self.trace.drain(..self.trace.len().saturating_sub(self.trace_lines));
        }
    }

    pub fn note_event(&mut self, event: &Event) {
        if let Some(line) = (self.trace_lines > 0).then(|| crate::trace::describe(event)).flatten() {
            self.note(format_args!("{line}"));
        }
    }

    pub fn request(&mut self, from: Party, to: Party, request: &Request) -> Envelope {
        let copies = if self.now < self.storm_until && self.rng.u8(..8) == 0 { 2 } else { 1 };
        let mut envelope = Envelope { from, to, connection: 0 };
        for _ in 0..copies {
            self.serial += 1;
            envelope.connection = self.serial;
            self.send(envelope, Event::Request(envelope, Box::new(request.clone())));
        }
        envelope
    }

    pub fn reply(&mut self, to: Envelope, reply: Reply) {
        let envelope = Envelope { from: to.to, to: to.from, ..to };
        self.send(envelope, Event::Reply(envelope, reply));
    }

    fn send(&mut self, Envelope { from, to, .. }: Envelope, event: Event) {
        let is_cut = |party| self.cut_until.get(&party).is_some_and(|&until| self.now < until);
        if is_cut(from) || is_cut(to) {
            return;
        }
        let delay_max = match (self.now < self.storm_until, self.rng.u8(..6)) {
            (true, 0) => return self.truth.count("messages lost"),
            (true, 1) => DELAY_MAX,
            _ => 30,
        };
        let delay = self.rng.i64(1..delay_max);
        self.after(delay, event);
    }
}

impl Call {
    pub fn new(from: Party, to: Party, request: Request, net: &mut Network) -> Self {
        Self { envelope: net.request(from, to, &request), request, began: net.now, sent: net.now }
    }

    pub fn repeat_if_due(&mut self, net: &mut Network) {
        let Envelope { from, to, .. } = self.envelope;
        if net.now - self.sent >= CALL_TIMEOUT {
            let to = if matches!(to, Party::Manager(_)) { Party::Manager(net.latest_run) } else { to };
            self.envelope = net.request(from, to, &self.request);
            self.sent = net.now;
        }
    }

    pub fn is_answered_by(&self, reply: Envelope) -> bool {
        self.envelope.connection == reply.connection
    }
}

impl Link {
    pub fn new(from: Party, net: &Network) -> Self {
        Self { from, run: net.latest_run, call: None }
    }

    /// The run that last answered.
    pub fn run(&self) -> usize {
        self.run
    }

    pub fn call(&mut self, request: Request, net: &mut Network) {
        self.call = Some(Call::new(self.from, Party::Manager(self.run), request, net));
    }

    /// Keeps a call going, and says whether there is one.
    pub fn is_busy(&mut self, net: &mut Network) -> bool {
        self.call.as_mut().map(|call| call.repeat_if_due(net)).is_some()
    }

    /// Ends the call and returns its request, if this is the awaited reply.
    pub fn answered(&mut self, reply: Envelope) -> Option<Request> {
        let call = self.call.take_if(|call| call.is_answered_by(reply))?;
        if let Party::Manager(run) = reply.from {
            self.run = run;
        }
        Some(call.request)
    }
}
