//! What really happened, and what was promised. The checks rest on this, and not on the core's own records.

use std::collections::{BTreeMap, BTreeSet};

use mohair_lifecycle::Application;
use mohair_model::{
    Allocation, ApplicationId, ApplicationState, AttemptId, ContainerId, Exit, ExitCause, FinalStatus, NodeId,
};

use crate::network::Reply;

pub type Outcome = (ApplicationState, FinalStatus);
/// How often each thing happened, to show that a batch was not idle.
pub type EventCounts = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub struct Truth {
    /// The first broken promise.
    pub violation: Option<String>,
    pub event_counts: EventCounts,
    /// Every application that a ResourceManager has acknowledged, with its result once that was told.
    pub promised: BTreeMap<ApplicationId, Option<Outcome>>,
    issued: BTreeSet<ApplicationId>,
    /// Every allocation, with the run that granted it and the true time of the grant.
    granted: BTreeMap<ContainerId, (usize, Allocation, i64)>,
    /// How far the clock of each run is ahead.
    pub clock_errors: BTreeMap<usize, i64>,
    started: BTreeSet<ContainerId>,
    pub alive: BTreeSet<ContainerId>,
    /// Exits on machines that have not been lost since.
    pub exits: BTreeMap<ContainerId, i32>,
    /// Containers whose end some master has heard of, and has then called again.
    pub acknowledged: BTreeSet<ContainerId>,
    codes: BTreeMap<ContainerId, i32>,
    /// Containers whose node told a ResourceManager of them while it could still count them.
    pub reported: BTreeSet<ContainerId>,
    /// When each node last expired or unregistered.
    given_up: BTreeMap<NodeId, i64>,
    /// When each attempt's master was first expected.
    pub expected: BTreeMap<AttemptId, i64>,
    /// Attempts that some ResourceManager has ended, even if a crash undid that.
    pub ended_attempts: BTreeSet<AttemptId>,
}

pub fn outcome(app: &Application) -> Option<Outcome> {
    app.state.is_final().then_some((app.state, app.final_status))
}

impl Truth {
    pub fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds {
            self.violation.get_or_insert_with(fault);
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.event_counts.entry(what).or_default() += 1;
    }

    /// An answer leaves the ResourceManager of `run`.
    pub fn tell(&mut self, run: usize, reply: &Reply) {
        match *reply {
            Reply::Id(id) => {
                let is_new = self.issued.insert(id);
                self.require(is_new, || format!("{id} was issued twice"));
            }
            Reply::Accepted(id) => _ = self.promised.entry(id).or_default(),
            Reply::Ended(id, now) => {
                let first = *self.promised.entry(id).or_default().get_or_insert(now);
                self.require(first == now, || format!("{id} was acknowledged as {first:?}, and is {now:?}"));
            }
            Reply::Allocate(ref reply) => reply.granted.iter().for_each(|granted| self.grant(run, granted)),
            _ => {}
        }
    }

    /// `find` gives an application's result, or `None` if it is unknown.
    pub fn check_promises(&mut self, find: impl Fn(ApplicationId) -> Option<Option<Outcome>>) {
        let broken = self.promised.iter().find_map(|(&id, &told)| match find(id) {
            None => Some(format!("{id} was acknowledged, and is lost")),
            Some(now) if told.is_some() && now != told => {
                Some(format!("{id} was acknowledged as {told:?}, and is {now:?}"))
            }
            Some(_) => None,
        });
        self.violation = self.violation.take().or(broken);
    }

    pub fn grant(&mut self, run: usize, allocation: &Allocation) {
        let at = allocation.created.0 - self.clock_errors.get(&run).unwrap_or(&0);
        let (first_run, first, _) =
            self.granted.entry(allocation.id).or_insert_with(|| (run, allocation.clone(), at));
        let is_repeat = (*first_run, &*first) == (run, allocation);
        self.require(is_repeat, || format!("{} was granted twice", allocation.id));
    }

    pub fn start(&mut self, id: ContainerId) {
        let is_first = self.started.insert(id);
        self.require(is_first, || format!("{id} was started twice"));
        self.alive.insert(id);
        self.count("containers started");
    }

    pub fn end(&mut self, id: ContainerId, exit: &Exit) {
        self.alive.remove(&id);
        self.exits.insert(id, exit.status);
        self.codes.extend((exit.cause == ExitCause::Exited).then_some((id, exit.status)));
    }

    /// A master hears of an exit.
    pub fn hear(&mut self, id: ContainerId, exit: &Exit) {
        let heard = exit.status;
        let real = self.codes.get(&id).copied();
        self.require(exit.cause != ExitCause::Exited || real == Some(heard), || {
            format!("{id} is said to have exited with {heard}, and not with {real:?}")
        });
        if exit.cause == ExitCause::Preempted {
            self.count("preemptions");
        }
    }

    pub fn give_up(&mut self, node: &NodeId, now: i64) {
        self.given_up.insert(node.clone(), now);
        self.reported.retain(|id| self.granted[id].1.node != *node);
        self.count("nodes given up");
    }

    /// Whether its node has expired or unregistered since its grant.
    pub fn was_given_up(&self, id: ContainerId) -> bool {
        let (_, allocation, granted_at) = &self.granted[&id];
        self.given_up.get(&allocation.node).is_some_and(|&at| at >= *granted_at)
    }

    /// A ResourceManager orders the end of a container because it does not know it.
    pub fn disown(&mut self, id: ContainerId) {
        let is_wanted = self.alive.contains(&id) && !self.ended_attempts.contains(&id.attempt);
        self.require(!(is_wanted && self.reported.contains(&id)) || self.was_given_up(id), || {
            format!("{id} was written off, though its node and its attempt live")
        });
    }
}
