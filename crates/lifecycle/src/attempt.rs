//! One run of an application's master: its launch, its end, and whether another follows.

use std::time::Duration;

use mohair_model::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, ContainerId, Exit, ExitCause, FinalStatus,
    NodeId, Timestamp, Uptime, truncate_start,
};
use mohair_scheduler::AttemptSpec;

use crate::cluster::{Timer, spell};
use crate::master::Session;
use crate::{Application, Cluster, Container, Effect, Refusal, Topic};

/// Attempts that the cluster is to blame for are not counted, so without this there could be no end of them.
const ATTEMPTS_KEPT: usize = 100;

#[derive(Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub state: AttemptState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub master: Option<(ContainerId, NodeId)>,
    pub registration: Option<Registration>,
    /// From 0 to 1.
    pub progress: f32,
    pub diagnostics: String,
    /// Whether it uses up one of the application's attempts.
    pub is_at_fault: bool,
    pub(crate) last_heard: Uptime,
    /// When its silence is next looked at.
    watched_until: Option<Uptime>,
    /// Whether its master was launched before the ResourceManager restarted.
    pub(crate) is_resumed: bool,
    pub(crate) session: Session,
}

/// Where a master says it can be reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub host: String,
    pub port: i32,
    pub tracking_url: String,
}

impl Attempt {
    pub fn new(id: AttemptId, now: Timestamp) -> Self {
        Self {
            id,
            state: AttemptState::Scheduled,
            started: now,
            ended: None,
            master: None,
            registration: None,
            progress: 0.0,
            diagnostics: String::new(),
            is_at_fault: false,
            last_heard: Uptime(0),
            watched_until: None,
            is_resumed: false,
            session: Session::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    pub(crate) fn awaits_launch(&self) -> bool {
        matches!(self.state, AttemptState::Scheduled | AttemptState::Allocated)
    }

    pub(crate) fn has_news(&self) -> bool {
        self.has_ended() || self.session.has_news()
    }
}

impl Application {
    pub(crate) fn attempt_spec(&self, id: AttemptId, resumed: bool) -> AttemptSpec {
        let failed_on = self.attempts.iter().filter(|old| old.is_at_fault && old.registration.is_none());
        let avoid = failed_on.filter_map(|old| Some(old.master.as_ref()?.1.clone())).collect();
        AttemptSpec { id, keeps_containers: self.spec.keeps_containers, avoid, resumed }
    }

    /// A master that set its own limit exists already, and may vanish while it waits in the queue.
    pub(crate) fn watches_master_in_queue(&self) -> bool {
        self.is_unmanaged() && self.spec.master_expiry.is_some()
    }
}

impl Cluster {
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.applications.get(&id.application)?.attempts.iter().rfind(|attempt| attempt.id == id)
    }

    /// The attempt, unless it has ended.
    pub(crate) fn live_attempt(&mut self, id: AttemptId) -> Result<&mut Attempt, Refusal> {
        let current = self.applications.get_mut(&id.application).and_then(|app| app.attempts.last_mut());
        current.filter(|attempt| attempt.id == id && !attempt.has_ended()).ok_or(Refusal::UnknownAttempt(id))
    }

    /// The master's node has accepted its container.
    pub fn master_launched(&mut self, id: AttemptId) {
        self.mark_launched(id);
    }

    /// A sign of life from an unmanaged master, which has no token until its queue lets it start.
    pub fn master_is_waiting(&mut self, id: ApplicationId, user: &str) {
        let app = self.applications.get_mut(&id).filter(|app| app.user() == user);
        if let Some(attempt) = app.and_then(|app| app.attempts.last_mut()).filter(|it| it.awaits_launch()) {
            attempt.last_heard = self.uptime;
        }
    }

    pub fn master_launch_failed(&mut self, id: AttemptId, error: &str) {
        let attempt = self.live_attempt(id).ok().filter(|attempt| attempt.awaits_launch());
        let Some((_, node)) = attempt.and_then(|attempt| attempt.master.clone()) else { return };
        let is_at_fault = !self.nodes[&node].watch.is_suspect();
        self.fail(id, is_at_fault, format!("The ApplicationMaster of {id} could not be launched: {error}"));
        self.note_failed_launch(&node, id.application, error);
        self.settle();
    }

    /// The node refused the launch because it is shutting down. That uses up no attempt.
    pub fn master_node_is_stopping(&mut self, id: AttemptId) {
        let attempt = self.live_attempt(id).ok().filter(|attempt| attempt.awaits_launch());
        let Some((_, node)) = attempt.and_then(|attempt| attempt.master.clone()) else { return };
        self.set_aside_as_stopping(&node);
        self.fail(id, false, format!("Node {node} was shutting down, and did not start the master of {id}."));
        self.settle();
    }

    /// An operator's order. Does nothing to an attempt that has ended.
    pub fn fail_attempt(&mut self, id: AttemptId, diagnostics: String) -> Result<(), Refusal> {
        let state = self.attempt(id).ok_or(Refusal::UnknownAttempt(id))?.state;
        if self.live_attempt(id).is_ok() && state != AttemptState::Finishing {
            self.fail(id, true, diagnostics);
            self.settle();
        }
        Ok(())
    }

    pub(crate) fn start_attempt(&mut self, application: ApplicationId) {
        let (now, uptime) = (self.now, self.uptime);
        let app = self.application_mut(application);
        let id = application.attempt(app.attempt().map_or(1, |last| last.id.number.saturating_add(1)));
        let spec = app.attempt_spec(id, false);
        if app.attempts.len() >= ATTEMPTS_KEPT {
            let forgettable = app.attempts.iter().position(|old| !old.is_at_fault);
            forgettable.map(|index| app.attempts.remove(index));
        }
        app.state = ApplicationState::Accepted;
        app.attempts.push(Attempt { last_heard: uptime, ..Attempt::new(id, now) });
        if app.watches_master_in_queue() {
            self.check_master_silence(id);
        }
        self.scheduler.start_attempt(&spec);
        self.effects.push(Effect::Save(application));
    }

    /// From here on the master may register, and is expected to.
    pub(crate) fn mark_launched(&mut self, id: AttemptId) {
        let (now, uptime) = (self.now, self.uptime);
        let Some(attempt) = self.live_attempt(id).ok().filter(|attempt| attempt.awaits_launch()) else {
            return;
        };
        attempt.state = AttemptState::Launched;
        if attempt.watched_until.is_none() {
            attempt.last_heard = uptime;
            self.check_master_silence(id);
        }
        self.application_mut(id.application).launched.get_or_insert(now);
        self.count_master_launch(id);
        self.effects.push(Effect::News(Topic::Launch(id.application)));
    }

    pub(crate) fn check_master_silence(&mut self, id: AttemptId) {
        let (expiry, is_own) = self.master_expiry(id.application);
        let now = self.uptime;
        let Ok(attempt) = self.live_attempt(id) else { return };
        let due = attempt.last_heard + expiry;
        if due > now {
            attempt.watched_until = Some(due);
            self.timers.insert((due, Timer::SilentMaster(id)));
        } else if attempt.state == AttemptState::Finishing {
            self.finish_attempt(id.application);
        } else {
            let origin = &self.limits.master_expiry.origin;
            let source = if is_own {
                "the limit that it set itself".to_owned()
            } else {
                format!("the limit in {origin}")
            };
            // A master that dies with its machine can expire before its node does.
            let is_gone = |(_, node): &(_, NodeId)| self.is_node_silent_for(node, expiry / 2);
            let is_at_fault =
                !self.attempt(id).and_then(|attempt| attempt.master.as_ref()).is_some_and(is_gone);
            self.fail(
                id,
                is_at_fault,
                format!("The ApplicationMaster of {id} was silent for {}, {source}.", spell(expiry)),
            );
        }
    }

    /// The longest silence allowed, and whether the application chose it.
    fn master_expiry(&self, id: ApplicationId) -> (Duration, bool) {
        let usual = self.limits.master_expiry.value;
        let own =
            self.applications.get(&id).and_then(|app| app.spec.master_expiry).filter(|&own| own < usual);
        (own.unwrap_or(usual), own.is_some())
    }

    pub(crate) fn master_exited(&mut self, container: ContainerId, exit: &Exit) {
        let id = container.attempt;
        match self.live_attempt(id).map(|attempt| attempt.state) {
            Err(_) => {}
            Ok(AttemptState::Finishing) => self.finish_attempt(id.application),
            Ok(_) => {
                let what = if exit.status == 0 {
                    "exited without unregistering".into()
                } else {
                    exit.cause.to_string()
                };
                let (status, details) = (exit.status, &exit.diagnostics);
                let diagnostics = format!(
                    "The ApplicationMaster in {container} {what}, with exitCode: {status}\n{details}"
                );
                self.fail(id, !exit.is_clusters_fault(), diagnostics.trim_end().to_owned());
            }
        }
    }

    /// The master has unregistered, and is gone.
    pub(crate) fn finish_attempt(&mut self, id: ApplicationId) {
        let diagnostics = self.application_mut(id).diagnostics.clone();
        self.close_attempt(id, AttemptState::Finished, &diagnostics);
        self.clear_away(id, ExitCause::ApplicationEnded, "Its application has finished.");
    }

    /// Ends the live attempt `id`, and starts another if the application has one left.
    fn fail(&mut self, id: AttemptId, is_at_fault: bool, diagnostics: String) {
        let (application, now) = (id.application, self.now);
        let attempt = self.live_attempt(id).expect("only a live attempt fails");
        attempt.is_at_fault = is_at_fault;
        let session = std::mem::take(&mut attempt.session);
        self.close_attempt(application, AttemptState::Failed, &diagnostics);

        let app = &self.applications[&application];
        let is_recent =
            |ended: Timestamp| app.spec.failure_window.is_none_or(|window| now.since(ended) <= window);
        let faults =
            app.attempts.iter().filter(|old| old.is_at_fault && old.ended.is_some_and(is_recent)).count();
        let allowed = app.spec.attempts.unwrap_or(self.limits.attempts_default).min(self.limits.attempts_max);
        // Nobody would start a second unmanaged master.
        if app.is_unmanaged() || (is_at_fault && faults >= allowed as usize) {
            let times = if faults == 1 { String::new() } else { format!(" {faults} times") };
            let summary = format!("Application {application} failed{times}. {diagnostics}");
            self.conclude(application, ApplicationState::Failed, FinalStatus::Failed, summary);
            return self.clear_away(application, ExitCause::ApplicationEnded, "Its application has failed.");
        }
        let keeps_containers = app.spec.keeps_containers;
        for container in self.container_ids_of(application) {
            if !(keeps_containers && self.container(container).is_some_and(Container::can_be_inherited)) {
                self.stop_container(container, ExitCause::StoppedByManager, format!("{id} has failed."));
            }
        }
        self.start_attempt(application);
        if keeps_containers {
            self.inherit_session(application, session);
        }
    }

    /// Ends the application's current attempt.
    pub(crate) fn close_attempt(
        &mut self,
        application: ApplicationId,
        state: AttemptState,
        diagnostics: &str,
    ) {
        let (now, bytes_max) = (self.now, self.limits.diagnostics_bytes_max);
        let Some(attempt) = self.application_mut(application).attempts.last_mut() else { return };
        (attempt.state, attempt.ended) = (state, Some(now));
        attempt.session = Session::default();
        attempt.diagnostics = diagnostics.to_owned();
        truncate_start(&mut attempt.diagnostics, bytes_max);
        let id = attempt.id;
        if let Some(due) = attempt.watched_until.take() {
            self.timers.remove(&(due, Timer::SilentMaster(id)));
        }
        let hosts = self.containers_of(application).map(|container| container.allocation.node.clone());
        for node in hosts.collect::<Vec<_>>() {
            self.node_mut(&node).awaits_store = true;
        }
        self.scheduler.end_attempt(id);
        self.effects.extend([Topic::Master(id), Topic::Launch(application)].map(Effect::News));
    }
}
