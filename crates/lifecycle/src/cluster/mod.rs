//! The core's public calls. This file has time, scheduling, recovery and the history. `applications` has the
//! calls of clients and masters, and `nodes` those of nodes and about nodes.

mod applications;
mod nodes;

use std::collections::BTreeSet;

use mohair_model::{ApplicationId, ExitCause, NodeId, Timestamp, Uptime};
use mohair_scheduler::{Decision, Policy, Scheduler};

use crate::application::Application;
use crate::audit::{self, Audit, Drift};
use crate::counters::Counters;
use crate::effect::{Effect, PollTopic};
use crate::limits::Limits;
use crate::prefetch;
use crate::state::ClusterState;
use crate::timers::Timer;
use crate::transitions::{self, attempts, containers, records, recovery, suspects};

/// The whole state of a ResourceManager, as a value with no clock, socket, file or lock.
///
/// One thread owns it, and for each event does the following:
///
/// 1. It calls [`advance`](Self::advance) with the time.
/// 2. It calls the method for the event, such as [`submit`](Self::submit), [`allocate`](Self::allocate) or
///    [`heartbeat`](Self::heartbeat).
/// 3. It carries out the effects from [`take_effects`](Self::take_effects).
/// 4. It calls [`audit`](Self::audit), last, so that the event's answer does not wait for it.
///
/// If no event comes before [`next_deadline`](Self::next_deadline), it takes the other steps anyway.
#[derive(Debug)]
pub struct Cluster {
    state: ClusterState,
    audit: Audit,
    /// This is empty between calls, and is kept only so that its memory is used again.
    decisions: Vec<Decision>,
}

impl Cluster {
    /// `now` names this run of the ResourceManager in every application id, as `epoch` does in every container id.
    /// Both must be higher than in any earlier run.
    pub fn new(policy: Policy, limits: Limits, epoch: u32, now: Timestamp) -> Self {
        Self {
            state: ClusterState::new(policy, limits, epoch, now),
            audit: Audit::default(),
            decisions: Vec::new(),
        }
    }

    /// Takes up what an earlier run stored. Only node labels may be added before this.
    pub fn recover(&mut self, applications: Vec<Application>, nodes: BTreeSet<NodeId>) {
        let state = &mut self.state;
        for node in &nodes {
            recovery::expect_node(state, node.clone(), None);
        }
        if !nodes.is_empty() && applications.iter().any(|app| app.live_attempt().is_some()) {
            recovery::hold_grants_for(state, nodes);
        }
        for app in applications {
            recovery::resume(state, app);
        }
        self.schedule();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.state.effects)
    }

    /// Whether a long poll on `topic` should be answered at once. If not, an [`Effect::WakeLongPolls`] says when.
    pub fn has_updates(&self, topic: &PollTopic) -> bool {
        let ClusterState { nodes, applications, .. } = &self.state;
        match topic {
            PollTopic::Node(id) => {
                nodes.get(id).is_none_or(|node| !node.state.is_active() || node.session.has_updates())
            }
            PollTopic::Master(id) => applications
                .attempt(*id)
                .is_none_or(|attempt| attempt.has_ended() || attempt.session.has_updates()),
            PollTopic::Launch(id) => applications
                .get(*id)
                .and_then(Application::attempt)
                .is_none_or(|attempt| !attempt.awaits_launch()),
        }
    }

    pub fn counters(&self) -> &Counters {
        &self.state.counters
    }

    /// Checks a small part of the running totals against a recount. Call it often: it limits its own rate, and in
    /// time goes through everything. After a drift no decision can be trusted, so the caller should stop.
    pub fn audit(&mut self) -> Result<(), Drift> {
        self.audit.run_slice(&mut self.state)
    }

    /// Checks every invariant at once. This is slow, and meant for tests.
    pub fn check_invariants(&self) -> Result<(), Drift> {
        audit::check_all(&self.state)
    }
}

/// Scheduling.
impl Cluster {
    pub fn scheduler(&self) -> &Scheduler {
        &self.state.scheduler
    }

    /// Makes a change that concerns the scheduler alone, such as to its policy or its labels.
    pub fn change_scheduler<T>(&mut self, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let result = change(&mut self.state.scheduler);
        self.schedule();
        result
    }

    /// Runs the scheduler and applies its decisions, until it has no more.
    fn schedule(&mut self) {
        loop {
            self.state.scheduler.schedule(self.state.clock.scheduler_time(), &mut self.decisions);
            if self.decisions.is_empty() {
                return;
            }
            prefetch::for_grants(&self.state, &self.decisions);
            for decision in self.decisions.drain(..) {
                apply_decision(&mut self.state, decision);
            }
        }
    }
}

fn apply_decision(state: &mut ClusterState, decision: Decision) {
    match decision {
        Decision::Granted(allocation, terms) => containers::add(state, allocation, terms),
        Decision::Activated(attempt) => {
            state.effects.push(Effect::Save(attempt.application));
            attempts::mark_launched(state, attempt);
        }
        Decision::Resized { container, size } => containers::resize(state, container, size),
        Decision::PreemptionWarned { container, .. } => {
            state.tell_master(container, |session| session.warn_of_preemption(container));
        }
        Decision::PreemptionWithdrawn(container) => {
            if let Some(attempt) = state.applications.attempt_for(container) {
                attempt.session.withdraw_preemption_warning(container);
            }
        }
        Decision::Preempted { container, diagnostics } => {
            containers::stop(state, container, ExitCause::Preempted, diagnostics);
        }
    }
}

/// Time.
impl Cluster {
    /// The time of day.
    pub fn now(&self) -> Timestamp {
        self.state.clock.now()
    }

    pub fn uptime(&self) -> Uptime {
        self.state.clock.uptime()
    }

    /// Moves both clocks forward until the time of day is `now`, and does what has fallen due.
    pub fn advance(&mut self, now: Timestamp) {
        self.state.clock.advance(now);
        if self.next_deadline().is_none_or(|deadline| deadline > self.now()) {
            return;
        }
        while let Some(timer) = self.state.timers.pop_due(self.state.clock.uptime()) {
            fire(&mut self.state, timer);
        }
        self.schedule();
    }

    /// The time of day at which [`advance`](Self::advance) will next have something to do.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let ClusterState { clock, timers, scheduler, .. } = &self.state;
        let own_wait = timers.first_due().map(|due| due.since(clock.uptime()));
        let scheduler_wait = scheduler.next_deadline().map(|due| due.since(clock.scheduler_time()));
        own_wait.into_iter().chain(scheduler_wait).min().map(|wait| clock.now() + wait)
    }

    /// Moves the time of day to `now`, over a pause in which the ResourceManager did not run. Containers are
    /// charged for that time, but no expiry counts it.
    pub fn resume_at(&mut self, now: Timestamp) {
        let pause = self.state.clock.skip_pause(now);
        let applications = self.state.applications.unordered_mut();
        let extended = applications.filter_map(|app| app.extend_deadline(pause).then(|| app.id()));
        for id in BTreeSet::from_iter(extended) {
            records::checkpoint(&mut self.state, id);
        }
    }

    /// Follows a step of the wall clock to `now`. The times of applications that have not retired move with it, so
    /// that the difference between any two of them is still a true duration.
    pub fn set_time_of_day(&mut self, now: Timestamp) {
        let step_ms = self.state.clock.set_time_of_day(now);
        for id in Vec::from_iter(self.applications().map(Application::id)) {
            if !self.state.applications.is_retired(id) {
                self.state.applications[id].shift_times(step_ms);
                records::checkpoint(&mut self.state, id);
            }
        }
    }
}

fn fire(state: &mut ClusterState, timer: Timer) {
    match timer {
        Timer::MasterSilence(attempt) => attempts::check_master_silence(state, attempt),
        Timer::NodeSilence(node) => transitions::nodes::check_silence(state, &node),
        Timer::SetAside(node) => suspects::end_set_aside(state, &node),
        Timer::StartExpiry(application) => containers::expire_unstarted(state, application),
        Timer::Lifetime(application) => attempts::end_lifetime(state, application),
        Timer::Checkpoint(application) => records::checkpoint(state, application),
        Timer::RecoveryWait => recovery::resume_grants(state),
        Timer::AbsentNodes => transitions::nodes::expire_absent(state),
    }
}

/// The store and the history. An application that has ended and holds nothing *retires*. The caller then moves it
/// to the history, and brings it back only for the length of a call or for a late report.
impl Cluster {
    /// Has all unsaved usage stored. Call it before a planned stop.
    pub fn checkpoint_all(&mut self) {
        for id in Vec::from_iter(self.applications().map(Application::id)) {
            if self.state.timers.due(&Timer::Checkpoint(id)).is_some() {
                records::checkpoint(&mut self.state, id);
            }
        }
    }

    pub fn has_retired(&self) -> bool {
        self.state.applications.retired().next().is_some()
    }

    /// The retired applications whose logs are not being uploaded. If too many are, this includes the oldest of
    /// those too.
    pub fn ready_for_history(&self) -> impl Iterator<Item = &Application> {
        let retired = self.state.applications.retired();
        let excess = retired.len().saturating_sub(self.state.limits.ended_max);
        let is_ready =
            move |&(index, app): &(usize, _)| index < excess || !self.log_upload(app).is_under_way();
        retired.enumerate().filter(is_ready).map(|(_, app)| app)
    }

    /// Drops an application that the history has now. Does nothing unless the application has retired.
    pub fn forget(&mut self, id: ApplicationId) {
        self.state.applications.remove_if_retired(id);
    }

    /// Brings an application back from the history, so that calls answer as they did before it left. Returns
    /// whether the caller is to [`forget`](Self::forget) it again.
    pub fn recall(&mut self, app: Application) -> bool {
        self.state.applications.insert_retired(app)
    }

    /// Brings an application back from the history for a change. It returns there as if it had just retired.
    pub fn recall_for_change(&mut self, app: Application) {
        if self.recall(app) {
            self.state.effects.push(Effect::Retired);
        }
    }
}
