//! An application, from its submission to its end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{
    ApplicationId, ApplicationState, AttemptState, ContainerId, Exit, ExitCause, FinalStatus, NodeId,
    Resources, Timestamp, Uptime,
};
use mohair_scheduler::{Acl, Rejection, Submission};

use crate::cluster::{Timer, spell};
use crate::tables::Containers;
use crate::{Attempt, Cluster, Effect, Load, NodeLogs, Refusal, Spending};

const FAILURES_KEPT: usize = 10;

#[derive(Clone, Debug)]
pub struct ApplicationSpec {
    /// What its queue needs to know.
    pub submission: Submission,
    /// Such as `SPARK`.
    pub kind: String,
    pub attempts: Option<u32>,
    /// Failed attempts older than this are forgiven.
    pub failure_window: Option<Duration>,
    /// Whether its containers outlive a failed attempt, for the next one to take over.
    pub keeps_containers: bool,
    /// In effect only if shorter than the cluster's.
    pub master_expiry: Option<Duration>,
    /// A size that it will ask for, to be checked now.
    pub container_size: Option<Resources>,
    /// Who besides its owner and the administrators may change it.
    pub modifiers: Acl,
    /// And who may see its details and logs.
    pub viewers: Acl,
}

/// The public fields are what is stored, but for `load`.
#[derive(Debug)]
pub struct Application {
    pub spec: ApplicationSpec,
    pub queue: Arc<str>,
    pub priority: i32,
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub diagnostics: String,
    pub submitted: Timestamp,
    /// When its first master was launched.
    pub launched: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The end of its lifetime.
    pub deadline: Option<Timestamp>,
    /// The last is the current one. A rejected application has none.
    pub attempts: Vec<Attempt>,
    pub load: Load,
    pub spending: Spending,
    /// The latest containers that ended badly, oldest first.
    pub failures: VecDeque<(ContainerId, Exit)>,
    pub failure_count: u64,
    /// Every node on which it was granted a container.
    pub logs: BTreeMap<NodeId, NodeLogs>,
    /// Shared by all its allocations.
    pub(crate) owner: Arc<str>,
    pub(crate) containers: Containers,
    /// No later than the first of them must be started.
    pub(crate) unstarted_due: Option<Uptime>,
    /// Some of the nodes in `logs` have yet to be told to delete its files.
    pub(crate) has_files: bool,
    /// Nodes where a launch of its has failed.
    pub(crate) failed_on: BTreeSet<NodeId>,
    /// Up to when its accounts were stored before a restart.
    pub(crate) saved: Timestamp,
    pub(crate) checkpoint_due: Option<Uptime>,
    pub(crate) lifetime_due: Option<Uptime>,
    /// How far pauses of the ResourceManager have moved its deadline.
    pub(crate) lifetime_extension: Duration,
    pub(crate) ended_at_uptime: Option<Uptime>,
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
            owner: spec.submission.user.as_str().into(),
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
            spending: Spending::default(),
            failures: VecDeque::new(),
            failure_count: 0,
            logs: BTreeMap::new(),
            containers: Containers::default(),
            unstarted_due: None,
            has_files: false,
            failed_on: BTreeSet::new(),
            saved: now,
            checkpoint_due: None,
            lifetime_due: None,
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

    pub fn is_unmanaged(&self) -> bool {
        self.spec.submission.master.is_none()
    }

    /// The current attempt.
    pub fn attempt(&self) -> Option<&Attempt> {
        self.attempts.last()
    }

    pub(crate) fn live_attempt(&self) -> Option<&Attempt> {
        self.attempt().filter(|attempt| !attempt.has_ended())
    }

    /// In every attempt and epoch, the first container is the master's.
    pub(crate) fn is_master(&self, container: ContainerId) -> bool {
        container.sequence() == 1 && !self.is_unmanaged()
    }

    /// Keeps an exit for `why`, unless it is one that somebody asked for.
    pub(crate) fn note_exit(&mut self, container: ContainerId, exit: &Exit) {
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

impl Cluster {
    pub fn application(&self, id: ApplicationId) -> Result<&Application, Refusal> {
        self.applications.get(&id).map(Box::as_ref).ok_or(Refusal::UnknownApplication(id))
    }

    pub fn applications(&self) -> impl Iterator<Item = &Application> {
        self.applications.values().map(Box::as_ref)
    }

    /// In the order of their ids, for reading a few at a time.
    pub fn applications_from(&self, first: ApplicationId) -> impl Iterator<Item = &Application> {
        self.applications[self.applications.partition_point(|id, _| *id < first)..].values().map(Box::as_ref)
    }

    /// Returns whether the application is new. As in Hadoop, a size that cannot be had or a queue's ACL
    /// refuses the call, while a queue's other objections leave a failed application that states them.
    pub fn submit(&mut self, spec: ApplicationSpec) -> Result<bool, Refusal> {
        let id = spec.submission.id;
        if let Some(known) = self.applications.get(&id) {
            return if known.user() == spec.submission.user { Ok(false) } else { Err(Refusal::IdTaken(id)) };
        }
        let admission = self.scheduler.admit(&spec.submission);
        if let Err(refusal @ (Rejection::Ask(_) | Rejection::Forbidden { .. })) = admission {
            return Err(refusal.into());
        }
        if let (Ok(_), Some(size)) = (&admission, &spec.container_size) {
            self.scheduler.check_size(id, size).inspect_err(|_| self.scheduler.remove_application(id))?;
        }

        let (index, _) = self.applications.insert_sorted(id, Box::new(Application::new(spec, self.now)));
        let app = &mut self.applications[index];
        match admission {
            Ok(admission) => {
                (app.queue, app.priority) = (admission.queue, admission.priority);
                app.deadline = admission.lifetime.map(|lifetime| self.now + lifetime);
                self.update_lifetime_timer(id);
                self.count_admission(id);
                self.start_attempt(id);
            }
            Err(rejection) => {
                let diagnostics = format!("Application {id} was rejected: {rejection}.");
                self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, diagnostics);
                self.clear_away(id, ExitCause::ApplicationEnded, "");
            }
        }
        self.settle();
        Ok(true)
    }

    /// Does nothing to an application that has ended.
    pub fn kill(&mut self, id: ApplicationId, diagnostics: String) -> Result<(), Refusal> {
        if !self.application(id)?.state.is_final() {
            self.end_killed(id, ExitCause::StoppedByOperator, diagnostics);
            self.settle();
        }
        Ok(())
    }

    pub fn move_application(&mut self, id: ApplicationId, queue: &str) -> Result<(), Refusal> {
        self.require_live(id)?;
        self.application_mut(id).queue = self.scheduler.move_application(id, queue)?;
        self.effects.push(Effect::Save(id));
        self.settle();
        Ok(())
    }

    /// Returns the priority in force.
    pub fn set_priority(&mut self, id: ApplicationId, priority: i32) -> Result<i32, Refusal> {
        if !self.application(id)?.state.is_final() {
            self.application_mut(id).priority = self.scheduler.set_priority(id, priority)?;
            self.effects.push(Effect::Save(id));
            self.settle();
        }
        Ok(self.application(id)?.priority)
    }

    /// Returns the end of its lifetime, which its queue may have capped. Does nothing to one that has ended.
    pub fn set_deadline(&mut self, id: ApplicationId, wanted: Timestamp) -> Result<Timestamp, Refusal> {
        let app = self.application(id)?;
        if app.state.is_final() {
            return Ok(wanted);
        }
        if wanted < self.now {
            return Err(Refusal::DeadlinePassed(id));
        }
        let longest =
            self.scheduler.queue(&app.queue).and_then(|queue| queue.settings.lifetime_max.flatten());
        let deadline = longest.map_or(wanted, |longest| wanted.min(app.submitted + longest));
        let app = self.application_mut(id);
        app.spec.submission.lifetime = Some(deadline.since(app.submitted));
        (app.deadline, app.lifetime_extension) = (Some(deadline), Duration::ZERO);
        self.update_lifetime_timer(id);
        self.effects.push(Effect::Save(id));
        Ok(deadline)
    }

    fn require_live(&self, id: ApplicationId) -> Result<(), Refusal> {
        if self.application(id)?.state.is_final() { Err(Refusal::ApplicationEnded(id)) } else { Ok(()) }
    }

    pub(crate) fn application_mut(&mut self, id: ApplicationId) -> &mut Application {
        self.applications.get_mut(&id).expect("an application outlives its containers and timers")
    }

    /// Call it when the application's deadline has been set, or it has ended.
    pub(crate) fn update_lifetime_timer(&mut self, id: ApplicationId) {
        let app = &self.applications[&id];
        let due = app.deadline.filter(|_| !app.state.is_final()).map(|deadline| self.uptime_at(deadline));
        if let Some(earlier) = std::mem::replace(&mut self.application_mut(id).lifetime_due, due) {
            self.timers.remove(&(earlier, Timer::Lifetime(id)));
        }
        self.timers.extend(due.map(|due| (due, Timer::Lifetime(id))));
    }

    pub(crate) fn end_lifetime(&mut self, id: ApplicationId) {
        let app = &self.applications[&id];
        let allowed = app.deadline.unwrap_or(app.submitted).since(app.submitted);
        let lifetime = spell(allowed.saturating_sub(app.lifetime_extension));
        let diagnostics = format!(
            "Application {id} was killed at the end of its lifetime of {lifetime}, which it asked for or has from \
             its queue's default-application-lifetime or maximum-application-lifetime."
        );
        self.end_killed(id, ExitCause::StoppedByManager, diagnostics);
    }

    fn end_killed(&mut self, id: ApplicationId, cause: ExitCause, diagnostics: String) {
        self.close_attempt(id, AttemptState::Killed, &diagnostics);
        self.conclude(id, ApplicationState::Killed, FinalStatus::Killed, diagnostics.clone());
        self.clear_away(id, cause, &diagnostics);
    }

    /// Fixes the result, and takes the application out of its queue. Its containers may live a little longer.
    pub(crate) fn conclude(
        &mut self,
        id: ApplicationId,
        state: ApplicationState,
        status: FinalStatus,
        mut diagnostics: String,
    ) {
        let (now, uptime) = (self.now, self.uptime);
        mohair_model::truncate_start(&mut diagnostics, self.limits.diagnostics_bytes_max);
        let app = self.application_mut(id);
        (app.state, app.final_status, app.diagnostics, app.ended) = (state, status, diagnostics, Some(now));
        app.ended_at_uptime = Some(uptime);
        self.update_lifetime_timer(id);
        self.count_end(id);
        self.scheduler.remove_application(id);
        self.effects.extend([Effect::Save(id), Effect::ApplicationEnded(id)]);
    }

    /// Stops a concluded application's containers, and has its nodes delete its files.
    pub(crate) fn clear_away(&mut self, id: ApplicationId, cause: ExitCause, diagnostics: &str) {
        for container in self.container_ids_of(id) {
            self.stop_container(container, cause, diagnostics.to_owned());
        }
        let app = self.application_mut(id);
        app.has_files = false;
        for node in Vec::from_iter(app.logs.keys().cloned()) {
            if self.nodes.get_mut(&node).is_some_and(|node| node.applications.remove(&id)) {
                self.order(&node, |orders| orders.ended_applications.push(id));
            }
        }
        self.retire_if_done(id);
    }
}
