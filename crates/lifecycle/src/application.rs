//! An application, from its submission until it leaves for the history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, ApplicationState, AttemptId, ContainerId, Exit, ExitCause, FinalStatus,
    NodeId, Resources, Timestamp, Uptime,
};
use mohair_scheduler::{Acl, AttemptSpec, Submission};

use crate::attempt::Attempt;
use crate::clock::Clock;
use crate::container::{Container, Phase};
use crate::logs::{LogUpload, NodeLogs};
use crate::nodes::Nodes;
use crate::tables::{Containers, NodeSet};
use crate::usage::{AccumulatedUsage, EndedContainer, Load};

const FAILURES_KEPT: usize = 10;
/// Attempts that the cluster is to blame for are not counted, so without this bound their list could grow for ever.
const ATTEMPTS_KEPT: usize = 100;

/// What a client submits, apart from the master's launch context, which the core does not need.
#[derive(Clone, Debug)]
pub struct ApplicationSpec {
    /// The part that the scheduler needs.
    pub submission: Submission,
    /// The application's type, such as `SPARK`.
    pub kind: String,
    /// How many attempts may fail. `None` takes the cluster's default.
    pub attempts: Option<u32>,
    /// Failed attempts older than this do not count.
    pub failure_window: Option<Duration>,
    /// Whether containers outlive a failed attempt, for the next attempt to take over.
    pub keeps_containers: bool,
    /// How long the master may stay silent. This applies only if it is shorter than the cluster's limit.
    pub master_expiry: Option<Duration>,
    /// A size that the master will ask for. If no container could have it, the submission is refused.
    pub container_size: Option<Resources>,
    /// Who may change the application, besides its owner and the administrators.
    pub modifiers: Acl,
    /// Who may see its details and logs, besides its owner and the administrators.
    pub viewers: Acl,
}

/// An application with its attempts and its containers. Hadoop's `RMApp`.
///
/// The public fields are stored, except for `load`. To read one back, call [`new`](Self::new), fill them in, and
/// pass the result to `Cluster::recover`.
#[derive(Debug)]
pub struct Application {
    pub spec: ApplicationSpec,
    /// The full path of the queue that the application is in.
    pub queue: Arc<str>,
    pub priority: i32,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub diagnostics: String,
    pub submitted: Timestamp,
    /// When the first master was launched.
    pub launched: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// When the application is killed for reaching the end of its lifetime.
    pub deadline: Option<Timestamp>,
    /// The last attempt is the current one. A rejected application has none.
    pub attempts: Vec<Attempt>,
    pub load: Load,
    pub accumulated: AccumulatedUsage,
    /// The latest containers that ended badly, oldest first.
    pub failures: VecDeque<(ContainerId, Exit)>,
    pub failure_count: u64,
    /// The state of the logs on every node on which the application was granted a container.
    pub logs: BTreeMap<NodeId, NodeLogs>,
    /// Some of the nodes in `logs` have yet to be told to delete the application's files.
    pub(crate) has_files: bool,
    /// The nodes that list this application among theirs. Every grant checks this, and it is quicker than their lists.
    pub(crate) listed_on: NodeSet,
    /// The nodes on which one of its containers failed to launch.
    pub(crate) failed_on: BTreeSet<NodeId>,
    /// The user's name again, in a form that allocations can share.
    shared_user: Arc<str>,
    containers: Containers,
    /// Up to when `accumulated` had been stored before a restart.
    saved: Timestamp,
    /// How far pauses of the ResourceManager have moved the deadline.
    lifetime_extension: Duration,
    ended_at_uptime: Option<Uptime>,
}

impl ApplicationSpec {
    pub fn new(submission: Submission) -> Self {
        Self {
            submission,
            kind: "YARN".to_owned(),
            attempts: None,
            failure_window: None,
            keeps_containers: false,
            master_expiry: None,
            container_size: None,
            modifiers: Acl::default(),
            viewers: Acl::default(),
        }
    }
}

impl Application {
    pub fn new(spec: ApplicationSpec, now: Timestamp) -> Self {
        Self {
            queue: spec.submission.queue.as_str().into(),
            priority: spec.submission.priority.unwrap_or(0),
            shared_user: spec.submission.user.as_str().into(),
            spec,
            state: ApplicationState::Accepted,
            final_status: FinalStatus::Undefined,
            diagnostics: String::new(),
            submitted: now,
            launched: None,
            ended: None,
            deadline: None,
            attempts: Vec::new(),
            load: Load::default(),
            accumulated: AccumulatedUsage::default(),
            failures: VecDeque::new(),
            failure_count: 0,
            logs: BTreeMap::new(),
            has_files: false,
            listed_on: NodeSet::default(),
            failed_on: BTreeSet::new(),
            containers: Containers::default(),
            saved: now,
            lifetime_extension: Duration::ZERO,
            ended_at_uptime: None,
        }
    }

    pub fn id(&self) -> ApplicationId {
        self.spec.submission.id
    }

    pub fn user(&self) -> &str {
        &self.spec.submission.user
    }

    pub(crate) fn shared_user(&self) -> Arc<str> {
        self.shared_user.clone()
    }

    pub fn is_unmanaged(&self) -> bool {
        self.spec.submission.master.is_none()
    }

    pub(crate) fn set_result(&mut self, state: ApplicationState, status: FinalStatus, clock: &Clock) {
        self.state = state;
        self.final_status = status;
        self.ended = Some(clock.now());
        self.ended_at_uptime = Some(clock.uptime());
    }

    /// The time since the end leaves out pauses, unless the application ended before the ResourceManager started.
    pub(crate) fn time_since_end(&self, clock: &Clock) -> Option<Duration> {
        let by_uptime = self.ended_at_uptime.map(|ended| clock.uptime().since(ended));
        by_uptime.or_else(|| self.ended.map(|ended| clock.now().since(ended)))
    }

    /// Records a node's report on the upload of the logs, and returns whether that changed anything.
    pub(crate) fn record_log_upload(&mut self, node: &NodeId, upload: LogUpload, complaint: &str) -> bool {
        // A node that was restarted on another port uploads what it left under the old port.
        let has_new_port = !self.logs.contains_key(node);
        let mut has_changed = false;
        for (other, logs) in &mut self.logs {
            if !logs.upload.is_final() && (other == node || has_new_port && other.host == node.host) {
                logs.record(upload, complaint);
                has_changed = true;
            }
        }
        has_changed
    }
}

/// Attempts.
impl Application {
    /// The current attempt, even if it has ended.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempts.last()
    }

    pub(crate) fn live_attempt(&self) -> Option<&Attempt> {
        self.attempt().filter(|attempt| !attempt.has_ended())
    }

    pub(crate) fn live_attempt_mut(&mut self) -> Option<&mut Attempt> {
        self.attempts.last_mut().filter(|attempt| !attempt.has_ended())
    }

    /// The live attempt that answers for a container: the container's own, or a later one that took it over.
    pub(crate) fn attempt_for(&mut self, container: ContainerId) -> Option<&mut Attempt> {
        let keeps_containers = self.spec.keeps_containers;
        self.live_attempt_mut().filter(|attempt| keeps_containers || attempt.id == container.attempt)
    }

    pub(crate) fn add_attempt(&mut self, clock: &Clock) -> AttemptId {
        let id = self.id().attempt(self.attempt().map_or(1, |last| last.id.number.saturating_add(1)));
        if self.attempts.len() >= ATTEMPTS_KEPT
            && let Some(oldest_uncounted) = self.attempts.iter().position(|attempt| !attempt.is_at_fault)
        {
            self.attempts.remove(oldest_uncounted);
        }
        self.state = ApplicationState::Accepted;
        self.attempts.push(Attempt { last_heard: clock.uptime(), ..Attempt::new(id, clock.now()) });
        id
    }

    /// Describes an attempt to the scheduler. Its master avoids nodes where earlier masters failed to come up.
    pub(crate) fn attempt_spec(&self, id: AttemptId, resumed: bool) -> AttemptSpec {
        let failed =
            self.attempts.iter().filter(|attempt| attempt.is_at_fault && attempt.registration.is_none());
        let avoid = failed.filter_map(|attempt| attempt.master.clone()).map(|(_, node)| node).collect();
        AttemptSpec { id, keeps_containers: self.spec.keeps_containers, avoid, resumed }
    }

    /// The number of failed attempts that count toward the limit.
    pub(crate) fn counted_failures(&self, now: Timestamp) -> usize {
        let is_recent =
            |ended: Timestamp| self.spec.failure_window.is_none_or(|window| now.since(ended) <= window);
        self.attempts
            .iter()
            .filter(|attempt| attempt.is_at_fault && attempt.ended.is_some_and(is_recent))
            .count()
    }

    /// An unmanaged master is running while its application waits in the queue, and may vanish meanwhile. If it
    /// set its own limit on silence, that limit applies during the wait.
    pub(crate) fn master_can_expire_in_queue(&self) -> bool {
        self.is_unmanaged() && self.spec.master_expiry.is_some()
    }
}

/// Containers. These methods keep the application's totals right, and those of each container's node.
impl Application {
    pub(crate) fn containers(&self) -> &Containers {
        &self.containers
    }

    /// Use [`change_container`](Self::change_container) for a change of size or usage, which the totals follow.
    pub(crate) fn container_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.containers.get_mut(id)
    }

    /// In every attempt and epoch, the first container is the master's.
    pub(crate) fn is_master(&self, container: ContainerId) -> bool {
        container.sequence() == 1 && !self.is_unmanaged()
    }

    pub(crate) fn add_container(&mut self, container: Container, node_load: &mut Load, now: Timestamp) {
        self.count_until(now);
        self.load.add(&container);
        node_load.add(&container);
        self.containers.insert(container);
    }

    pub(crate) fn change_container(
        &mut self,
        id: ContainerId,
        nodes: &mut Nodes,
        now: Timestamp,
        change: impl FnOnce(&mut Container),
    ) {
        self.count_until(now);
        let Some(container) = self.containers.get_mut(id) else { return };
        let node_load = &mut nodes[&container.allocation.node].load;
        self.load.remove(container);
        node_load.remove(container);
        change(container);
        self.load.add(container);
        node_load.add(container);
    }

    pub(crate) fn remove_container(
        &mut self,
        id: ContainerId,
        nodes: &mut Nodes,
        now: Timestamp,
    ) -> Option<Container> {
        let container = self.containers.remove(id)?;
        self.count_until(now);
        self.load.remove(&container);
        nodes[&container.allocation.node].load.remove(&container);
        if container.phase() == Phase::Stopping(ExitCause::Preempted) {
            self.accumulated.record_preemption(&container.allocation, now);
        }
        Some(container)
    }

    /// The resources charged, multiplied by the milliseconds that they were held.
    pub fn charged_ms_until(&self, now: Timestamp) -> Resources {
        let uncounted_ms = now.0.saturating_sub(self.accumulated.counted_until.0).max(0);
        &self.accumulated.charged_ms + &self.load.charged.times(uncounted_ms)
    }

    /// Brings the time-weighted total up to date, which must be done before every change of `load`.
    fn count_until(&mut self, now: Timestamp) {
        if self.accumulated.counted_until != now {
            self.accumulated.charged_ms = self.charged_ms_until(now);
            self.accumulated.counted_until = now;
        }
    }

    /// Charges a container from before a restart for the time that the stored total does not cover.
    pub(crate) fn charge_since_saved(&mut self, allocation: &Allocation, now: Timestamp) {
        let since = allocation.created.max(self.saved);
        self.accumulated.charged_ms += &allocation.size.charged.times((now.0 - since.0).max(0));
    }

    /// Records a container that has ended. `is_recovered` says that it was granted before a restart.
    pub(crate) fn record_ended(&mut self, container: EndedContainer, is_recovered: bool) {
        // After a restart a node reports an exit again, unless it had been told that the master knew of it.
        if !(is_recovered && self.accumulated.recently_ended.iter().any(|earlier| earlier.id == container.id))
        {
            self.accumulated.record_ended(container);
        }
    }

    /// Keeps an exit for `mohair why`, unless it was a success or somebody asked for it.
    pub(crate) fn record_failure(&mut self, container: ContainerId, exit: &Exit) {
        use ExitCause::{ApplicationEnded, Released, StoppedByMaster, StoppedByOperator};
        if exit.status == 0
            || matches!(exit.cause, Released | StoppedByMaster | StoppedByOperator | ApplicationEnded)
            || self.failures.iter().any(|&(earlier, _)| earlier == container)
        {
            return;
        }
        if self.failures.len() == FAILURES_KEPT {
            self.failures.pop_front();
        }
        self.failures.push_back((container, exit.clone()));
        self.failure_count += 1;
    }
}

/// Times.
impl Application {
    pub(crate) fn set_deadline(&mut self, deadline: Timestamp) {
        self.spec.submission.lifetime = Some(deadline.since(self.submitted));
        self.deadline = Some(deadline);
        self.lifetime_extension = Duration::ZERO;
    }

    /// Moves the deadline past a pause of the ResourceManager. Returns whether there was a deadline to move.
    pub(crate) fn extend_deadline(&mut self, pause: Duration) -> bool {
        let Some(deadline) = self.deadline.filter(|_| !self.state.is_final()) else { return false };
        self.deadline = Some(deadline + pause);
        self.lifetime_extension += pause;
        true
    }

    /// The lifetime that the application was given, without the pauses that extended it.
    pub(crate) fn lifetime(&self) -> Duration {
        let until_deadline = self.deadline.unwrap_or(self.submitted).since(self.submitted);
        until_deadline.saturating_sub(self.lifetime_extension)
    }

    /// Prepares an application that was read from the store to carry on at `now`.
    pub(crate) fn resume_times(&mut self, now: Timestamp) {
        self.saved = self.accumulated.counted_until;
        if self.saved > now && self.live_attempt().is_some() {
            // The wall clock was set back while the ResourceManager was down.
            self.shift_times(now.0 - self.saved.0);
        }
    }

    /// Moves every time of day along with a step of the wall clock, so that durations stay true.
    pub(crate) fn shift_times(&mut self, step_ms: i64) {
        let shift = |time: &mut Timestamp| time.0 = time.0.saturating_add(step_ms);
        shift(&mut self.submitted);
        shift(&mut self.saved);
        shift(&mut self.accumulated.counted_until);
        [&mut self.launched, &mut self.ended, &mut self.deadline].into_iter().flatten().for_each(shift);
        for attempt in &mut self.attempts {
            shift(&mut attempt.started);
            attempt.ended.iter_mut().for_each(shift);
        }
        for container in &mut self.accumulated.recently_ended {
            shift(&mut container.created);
            shift(&mut container.ended);
        }
        self.containers.unordered_mut().flat_map(Container::times_mut).for_each(shift);
    }
}
