//! The value that holds everything, its timers, and what it asks of the world.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, AttemptId, ContainerId, ExitCause, NodeId, Sourced, Timestamp, Uptime,
};
use mohair_scheduler::{Decision, Policy, Scheduler};

use crate::tables::Table;
use crate::{Application, Counters, Node, SuspicionLimits};

#[derive(Clone, Debug)]
pub struct Limits {
    /// How long a master may stay silent.
    pub master_expiry: Sourced<Duration>,
    /// How long a node may stay silent.
    pub node_expiry: Sourced<Duration>,
    pub suspicion: SuspicionLimits,
    /// How long a master may hold a container without starting it.
    pub start_expiry: Sourced<Duration>,
    /// Attempts for an application that gives no number.
    pub attempts_default: u32,
    pub attempts_max: u32,
    /// How long after a restart nothing is granted, while known nodes are missing.
    pub recovery_wait: Sourced<Duration>,
    /// How many applications may stay after their end, waiting for news of their logs.
    pub ended_max: usize,
    /// How much of the end of any diagnostics, or of a health report, is kept.
    pub diagnostics_bytes_max: usize,
    /// How long after an application's end its nodes may say nothing of its logs. `None` without aggregation.
    pub log_upload_time: Option<Duration>,
}

/// What the core needs done.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Store the application. Until that is done, tell nobody of its state, and launch no master.
    Save(ApplicationId),
    /// Store the application soon. A crash before then costs only some of its accounts.
    Checkpoint(ApplicationId),
    /// Start a master, then call [`Cluster::master_launched`] or [`Cluster::master_launch_failed`].
    LaunchMaster(Allocation),
    /// Whoever waits on this has something to fetch.
    News(Topic),
    ApplicationEnded(ApplicationId),
    /// There is more for [`Cluster::ready_for_history`], now or soon.
    Retired,
    NodeChanged(NodeId),
    /// Why a node is now passed over, or with `None` that it no longer is.
    NodeSuspected(NodeId, Option<String>),
}

/// Something to wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Orders for a node.
    Node(NodeId),
    /// Grants or exits for a master, or its end.
    Master(AttemptId),
    /// The moment an application's master may register, or its end.
    Launch(ApplicationId),
}

/// A sign of life moves no timer, since there are so many. The timer looks again when it fires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    SilentMaster(AttemptId),
    SilentNode(NodeId),
    SetAside(NodeId),
    Unstarted(ApplicationId),
    Lifetime(ApplicationId),
    Checkpoint(ApplicationId),
    Recovery,
    AbsentNodes,
}

#[derive(Debug)]
pub struct Cluster {
    pub(crate) limits: Limits,
    pub(crate) scheduler: Scheduler,
    pub(crate) now: Timestamp,
    pub(crate) uptime: Uptime,
    pub(crate) started: Timestamp,
    pub(crate) epoch: u32,
    last_sequence: i32,
    pub(crate) applications: Table<ApplicationId, Application>,
    /// Applications that have ended and hold nothing.
    pub(crate) retired: BTreeSet<ApplicationId>,
    pub(crate) nodes: Table<NodeId, Node>,
    pub(crate) registrations: u64,
    /// Nodes that were lost or shut down, oldest first.
    pub(crate) departed: VecDeque<NodeId>,
    /// Nodes where launches kept failing.
    pub(crate) set_aside: BTreeSet<NodeId>,
    pub(crate) unhealthy: BTreeSet<NodeId>,
    /// The absent nodes for which grants are held back.
    pub(crate) awaited: BTreeSet<NodeId>,
    /// Nodes from before a restart that have neither returned nor expired, each with the masters that it ran.
    pub(crate) absent: BTreeMap<NodeId, Vec<ContainerId>>,
    pub(crate) timers: BTreeSet<(Uptime, Timer)>,
    pub(crate) effects: Vec<Effect>,
    pub(crate) counters: Counters,
    decisions: Vec<Decision>,
}

impl Cluster {
    /// `now` also names this run of the ResourceManager, in every application id, as `epoch` does in every
    /// container id. Both must be higher than in any earlier run.
    pub fn new(policy: Policy, limits: Limits, epoch: u32, now: Timestamp) -> Self {
        Self {
            limits,
            scheduler: Scheduler::new(policy, epoch, now),
            now,
            uptime: Uptime(0),
            started: now,
            epoch,
            last_sequence: 0,
            applications: Table::default(),
            retired: BTreeSet::new(),
            nodes: Table::default(),
            registrations: 0,
            departed: VecDeque::new(),
            set_aside: BTreeSet::new(),
            awaited: BTreeSet::new(),
            unhealthy: BTreeSet::new(),
            absent: BTreeMap::new(),
            timers: BTreeSet::new(),
            effects: Vec::new(),
            counters: Counters::default(),
            decisions: Vec::new(),
        }
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// For changes that concern the scheduler alone: its policy and its labels.
    pub fn change_scheduler<T>(&mut self, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let result = change(&mut self.scheduler);
        self.settle();
        result
    }

    pub fn new_application_id(&mut self) -> ApplicationId {
        loop {
            self.last_sequence = crate::next_response_id(self.last_sequence);
            let id = ApplicationId { cluster_timestamp: self.started.0, sequence: self.last_sequence };
            // Nothing stops a client from submitting under an id that it made up.
            if !self.applications.contains_key(&id) {
                return id;
            }
        }
    }

    /// Moves both clocks forward, until the time of day is `now`, and does what has fallen due.
    pub fn advance(&mut self, now: Timestamp) {
        self.uptime = self.uptime + now.since(self.now);
        self.now = self.now.max(now);
        if self.next_deadline().is_none_or(|deadline| deadline > self.now) {
            return;
        }
        while self.timers.first().is_some_and(|&(due, _)| due <= self.uptime) {
            match self.timers.pop_first().expect("there is a first").1 {
                Timer::SilentMaster(attempt) => self.check_master_silence(attempt),
                Timer::SilentNode(node) => self.check_node_silence(&node),
                Timer::SetAside(node) => self.give_another_chance(&node),
                Timer::Unstarted(application) => self.take_back_unstarted(application),
                Timer::Lifetime(application) => self.end_lifetime(application),
                Timer::Checkpoint(application) => self.checkpoint(application),
                Timer::Recovery => self.stop_waiting_for_nodes(),
                Timer::AbsentNodes => self.expire_absent_nodes(),
            }
        }
        self.settle();
    }

    /// When [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let own = self.timers.first().map(|&(due, _)| due.since(self.uptime));
        let schedulers =
            self.scheduler.next_deadline().map(|due| due.since(self.scheduler_time(self.uptime)));
        own.into_iter().chain(schedulers).min().map(|wait| self.now + wait)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Whether there is no reason to wait on `topic`. If there is, an [`Effect::News`] ends the wait.
    pub fn has_news(&self, topic: &Topic) -> bool {
        match topic {
            Topic::Node(id) => self.nodes.get(id).is_none_or(|node| node.has_news()),
            Topic::Master(id) => self.attempt(*id).is_none_or(|attempt| attempt.has_news()),
            Topic::Launch(id) => {
                self.applications.get(id).and_then(|app| app.attempt()).is_none_or(|it| !it.awaits_launch())
            }
        }
    }

    /// Schedules, and acts on the decisions, until there are no more.
    pub(crate) fn settle(&mut self) {
        let mut decisions = std::mem::take(&mut self.decisions);
        loop {
            self.scheduler.schedule(self.scheduler_time(self.uptime), &mut decisions);
            if decisions.is_empty() {
                break;
            }
            decisions.drain(..).for_each(|decision| self.carry_out(decision));
        }
        self.decisions = decisions;
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Granted(allocation, terms) => self.add_container(allocation, terms),
            Decision::Activated(attempt) => {
                self.effects.push(Effect::Save(attempt.application));
                self.mark_launched(attempt);
            }
            Decision::Resized { container, size } => self.apply_resize(container, size),
            Decision::PreemptionWarned { container, .. } => self.set_preemption_warning(container, true),
            Decision::PreemptionWithdrawn(container) => self.set_preemption_warning(container, false),
            Decision::Preempted { container, diagnostics } => {
                self.stop_container(container, ExitCause::Preempted, diagnostics);
            }
        }
    }
}

/// `10 min`, `45 s`, `250 ms`: exact, for sentences.
pub(crate) fn spell(time: Duration) -> String {
    match time.as_millis() {
        ms if ms >= 120_000 && ms.is_multiple_of(60_000) => format!("{} min", ms / 60_000),
        ms if ms.is_multiple_of(1000) => format!("{} s", ms / 1000),
        ms => format!("{ms} ms"),
    }
}
