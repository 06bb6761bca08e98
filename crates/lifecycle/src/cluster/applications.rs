//! Queries about applications, and the calls of clients, of masters, and of whoever launches masters.

use std::sync::Arc;

use mohair_model::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, ContainerId, ExitCause, FinalStatus, NodeId,
    Timestamp,
};
use mohair_scheduler::Rejection;

use super::Cluster;
use crate::application::{Application, ApplicationSpec};
use crate::attempt::Attempt;
use crate::container::Container;
use crate::effect::Effect;
use crate::error::Refusal;
use crate::logs::{LogUpload, NodeLogs};
use crate::protocol::master::{AllocateCall, AllocateReply, RegisterReply, Registration};
use crate::protocol::next_response_id;
use crate::transitions::{attempts, masters, recovery, suspects};
use crate::usage::UsageBySize;

/// Queries. Every list is in the order of the ids.
impl Cluster {
    pub fn application(&self, id: ApplicationId) -> Result<&Application, Refusal> {
        self.state.applications.get(id).ok_or(Refusal::UnknownApplication(id))
    }

    pub fn applications(&self) -> impl Iterator<Item = &Application> {
        self.state.applications.iter()
    }

    /// Lists the applications from `first` on, for reading a few at a time.
    pub fn applications_from(&self, first: ApplicationId) -> impl Iterator<Item = &Application> {
        self.state.applications.range(first..)
    }

    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.state.applications.attempt(id)
    }

    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.state.applications.container(id)
    }

    pub fn containers_of(&self, application: ApplicationId) -> impl Iterator<Item = &Container> {
        self.state.applications.get(application).into_iter().flat_map(|app| app.containers().sorted())
    }

    /// An application's usage by container size, including the containers that still run.
    pub fn sizes_of(&self, app: &Application) -> Vec<UsageBySize> {
        let started = self.containers_of(app.id()).filter(|container| container.has_started());
        app.accumulated.sizes_with(started, self.now())
    }

    /// How far the upload of an application's logs has got on all its nodes together.
    pub fn log_upload(&self, app: &Application) -> LogUpload {
        let on_nodes = app.logs.values().map(|logs| self.log_upload_from(app, logs)).min();
        on_nodes.unwrap_or_else(|| {
            // An application that ended without ever having a container has nothing left to upload.
            let upload = if app.ended.is_some() { LogUpload::Succeeded } else { LogUpload::NotStarted };
            self.log_upload_from(app, &NodeLogs { upload, ..NodeLogs::default() })
        })
    }

    /// How far the upload of an application's logs has got on one node.
    pub fn log_upload_from(&self, app: &Application, logs: &NodeLogs) -> LogUpload {
        logs.upload.as_shown(app.time_since_end(&self.state.clock), self.state.limits.log_upload_time)
    }

    /// A sentence for `mohair why`, if the application's master is on a node that is absent since a restart.
    pub fn absent_master(&self, id: ApplicationId) -> Option<String> {
        let (_, node) = self.state.applications.get(id)?.live_attempt()?.master.as_ref()?;
        self.state.nodes.is_absent(node).then(|| {
            format!(
                "Its ApplicationMaster was on node {node}, which has not reported since the ResourceManager \
                 restarted. Unless the node returns, the attempt ends within {} s, under {}, and is not counted.",
                recovery::absent_nodes_expire_at(&self.state).since(self.uptime()).as_millis().div_ceil(1000),
                self.state.limits.node_expiry.origin
            )
        })
    }
}

/// The calls of clients: Hadoop's `ApplicationClientProtocol`.
impl Cluster {
    pub fn new_application_id(&mut self) -> ApplicationId {
        self.state.applications.new_id(self.state.clock.started())
    }

    /// Returns whether the application is new. As in Hadoop, an impossible size or a queue's ACL refuses the call,
    /// while a queue's other objections leave a failed application whose diagnostics state them.
    pub fn submit(&mut self, spec: ApplicationSpec) -> Result<bool, Refusal> {
        let state = &mut self.state;
        let id = spec.submission.id;
        if let Some(known) = state.applications.get(id) {
            return if known.user() == spec.submission.user { Ok(false) } else { Err(Refusal::IdTaken(id)) };
        }
        let admission = state.scheduler.admit(&spec.submission);
        if let Err(refusal @ (Rejection::Ask(_) | Rejection::Forbidden { .. })) = admission {
            return Err(refusal.into());
        }
        if admission.is_ok()
            && let Some(size) = &spec.container_size
        {
            state.scheduler.check_size(id, size).inspect_err(|_| state.scheduler.remove_application(id))?;
        }

        state.applications.insert(Application::new(spec, state.clock.now()));
        match admission {
            Ok(admission) => {
                let app = &mut state.applications[id];
                app.queue = admission.queue;
                app.priority = admission.priority;
                app.deadline = admission.lifetime.map(|lifetime| app.submitted + lifetime);
                state.counters.count_admission(app);
                attempts::update_lifetime_timer(state, id);
                attempts::start(state, id);
            }
            Err(rejection) => {
                let diagnostics = format!("Application {id} was rejected: {rejection}.");
                attempts::set_result(state, id, ApplicationState::Failed, FinalStatus::Failed, diagnostics);
                attempts::clean_up(state, id, ExitCause::ApplicationEnded, "");
            }
        }
        self.schedule();
        Ok(true)
    }

    /// Does nothing to an application that has ended.
    pub fn kill(&mut self, id: ApplicationId, diagnostics: String) -> Result<(), Refusal> {
        if !self.application(id)?.state.is_final() {
            attempts::kill(&mut self.state, id, ExitCause::StoppedByOperator, diagnostics);
            self.schedule();
        }
        Ok(())
    }

    /// Fails an attempt on an operator's order. Does nothing if the attempt has ended, or is about to.
    pub fn fail_attempt(&mut self, id: AttemptId, diagnostics: String) -> Result<(), Refusal> {
        let attempt = self.attempt(id).ok_or(Refusal::UnknownAttempt(id))?;
        if attempt.state != AttemptState::Finishing && self.state.applications.live_attempt(id).is_ok() {
            attempts::fail(&mut self.state, id, true, diagnostics);
            self.schedule();
        }
        Ok(())
    }

    pub fn move_application(&mut self, id: ApplicationId, queue: &str) -> Result<(), Refusal> {
        if self.application(id)?.state.is_final() {
            return Err(Refusal::ApplicationEnded(id));
        }
        self.state.applications[id].queue = self.state.scheduler.move_application(id, queue)?;
        self.state.effects.push(Effect::Save(id));
        self.schedule();
        Ok(())
    }

    /// Returns the priority in force. Does nothing to an application that has ended.
    pub fn set_priority(&mut self, id: ApplicationId, priority: i32) -> Result<i32, Refusal> {
        if !self.application(id)?.state.is_final() {
            self.state.applications[id].priority = self.state.scheduler.set_priority(id, priority)?;
            self.state.effects.push(Effect::Save(id));
            self.schedule();
        }
        Ok(self.application(id)?.priority)
    }

    /// Sets the end of an application's lifetime, and returns it as its queue has capped it. Does nothing to an
    /// application that has ended.
    pub fn set_deadline(&mut self, id: ApplicationId, wanted: Timestamp) -> Result<Timestamp, Refusal> {
        let app = self.application(id)?;
        if app.state.is_final() {
            return Ok(wanted);
        }
        if wanted < self.now() {
            return Err(Refusal::DeadlinePassed(id));
        }
        let longest =
            self.scheduler().queue(&app.queue).and_then(|queue| queue.settings.lifetime_max.flatten());
        let deadline = longest.map_or(wanted, |longest| wanted.min(app.submitted + longest));
        self.state.applications[id].set_deadline(deadline);
        attempts::update_lifetime_timer(&mut self.state, id);
        self.state.effects.push(Effect::Save(id));
        Ok(deadline)
    }

    /// Records a sign of life from an unmanaged master, which has no token until its queue lets it start.
    pub fn master_is_waiting(&mut self, id: ApplicationId, user: &str) {
        let app = self.state.applications.get_mut(id).filter(|app| app.user() == user);
        if let Some(attempt) = app.and_then(Application::live_attempt_mut)
            && attempt.awaits_launch()
        {
            attempt.last_heard = self.state.clock.uptime();
        }
    }
}

/// The outcomes of an [`Effect::LaunchMaster`]. Each does nothing if the attempt has moved on since.
impl Cluster {
    /// The master's node has accepted its container.
    pub fn master_launched(&mut self, id: AttemptId) {
        attempts::mark_launched(&mut self.state, id);
    }

    /// The launch failed. That uses up an attempt, unless the node is suspect.
    pub fn master_launch_failed(&mut self, id: AttemptId, error: &str) {
        let Some(node) = self.node_awaiting_launch(id) else { return };
        let is_at_fault = self.state.nodes[&node].monitor.reason().is_none();
        let diagnostics = format!("The ApplicationMaster of {id} could not be launched: {error}");
        attempts::fail(&mut self.state, id, is_at_fault, diagnostics);
        suspects::record_failed_launch(&mut self.state, &node, id.application, error);
        self.schedule();
    }

    /// The node refused the launch because it is shutting down. That uses up no attempt.
    pub fn master_node_is_stopping(&mut self, id: AttemptId) {
        let Some(node) = self.node_awaiting_launch(id) else { return };
        suspects::set_aside_as_stopping(&mut self.state, &node);
        let diagnostics = format!("Node {node} was shutting down, and did not start the master of {id}.");
        attempts::fail(&mut self.state, id, false, diagnostics);
        self.schedule();
    }

    fn node_awaiting_launch(&self, id: AttemptId) -> Option<NodeId> {
        let (_, node) = self.attempt(id).filter(|attempt| attempt.awaits_launch())?.master.as_ref()?;
        Some(node.clone())
    }
}

/// The calls of masters: Hadoop's `ApplicationMasterProtocol`.
impl Cluster {
    /// `connection` numbers the connection that the call came on, which tells a retry from a second registration.
    pub fn register_master(
        &mut self,
        id: AttemptId,
        registration: Registration,
        connection: u64,
    ) -> Result<RegisterReply, Refusal> {
        let state = &mut self.state;
        // A quick master can register before its node has answered the launch.
        if state.applications.live_attempt(id)?.state == AttemptState::Allocated {
            attempts::mark_launched(state, id);
        }
        let now = state.clock.uptime();
        let attempt = state.applications.live_attempt(id)?;
        let is_first = attempt.registration.is_none();
        let since_launch = now.since(attempt.last_heard);
        attempt.register(registration, connection, now)?;
        if let Some((master, _)) = attempt.master {
            if is_first {
                state.counters.master_registrations.observe(since_launch);
            }
            suspects::record_good_launch(state, master);
        }
        state.effects.push(Effect::Checkpoint(id.application));

        let from_previous_attempts = masters::hand_over_previous_containers(state, id);
        let size_max = state.scheduler.maximum_allocation(Some(id.application));
        let app = &mut state.applications[id.application];
        app.state = ApplicationState::Running;
        Ok(RegisterReply {
            user: app.shared_user(),
            queue: app.queue.clone(),
            size_max,
            from_previous_attempts,
        })
    }

    /// Takes a master's asks and releases, schedules, and replies with all that has happened since its last call.
    pub fn allocate(&mut self, id: AttemptId, call: AllocateCall) -> Result<Arc<AllocateReply>, Refusal> {
        let state = &mut self.state;
        let attempt = state.applications.live_attempt(id)?;
        if let Some(repeated) = attempt.receive(&call, state.clock.uptime())? {
            return Ok(repeated);
        }
        if attempt.state == AttemptState::Running {
            masters::update_asks(state, id, &call)?;
        }
        masters::release(state, id, &call);
        let refused_resizes = masters::request_resizes(state, id, &call.resizes);
        self.schedule();
        masters::reply(&mut self.state, id, next_response_id(call.response_id), refused_resizes)
    }

    /// Fixes the application's result. A managed master then has time to exit by itself.
    pub fn finish_master(
        &mut self,
        id: AttemptId,
        status: FinalStatus,
        diagnostics: String,
        tracking_url: Option<&str>,
    ) -> Result<(), Refusal> {
        let attempt = self.attempt(id).ok_or(Refusal::UnknownAttempt(id))?;
        if matches!(attempt.state, AttemptState::Finishing | AttemptState::Finished) {
            return Ok(());
        }
        let state = &mut self.state;
        state.applications.live_attempt(id)?.unregister(tracking_url, state.clock.uptime())?;
        attempts::set_result(state, id.application, ApplicationState::Finished, status, diagnostics);
        if state.applications[id.application].is_unmanaged() {
            attempts::finish(state, id.application);
        }
        self.schedule();
        Ok(())
    }

    /// The key that signs node tokens has changed, so every master's next reply brings it new ones.
    pub fn renew_node_tokens(&mut self) {
        for attempt in self.state.applications.unordered_mut().filter_map(Application::live_attempt_mut) {
            attempt.session.node_tokens.mark_key_replaced();
        }
    }
}
