//! Carrying on after a restart. Only applications are stored: their containers come back from the nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use mohair_model::{
    Allocation, ApplicationId, ApplicationState, AttemptState, ContainerId, FinalStatus, NodeId,
};
use mohair_scheduler::{Admission, Rejection, Submission};

use crate::cluster::Timer;
use crate::container::Phase;
use crate::{Application, Cluster, Container, Effect};

/// How long the accounts of a live application may go unsaved.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// The most releases that one master may have waiting for their nodes.
const EARLY_RELEASES_MAX: usize = 100_000;

/// What a node has when it registers.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    /// Its containers, running or ended, as their tokens describe them.
    pub containers: Vec<Allocation>,
    /// The applications of which it has files.
    pub applications: Vec<ApplicationId>,
}

impl Cluster {
    /// Takes up what an earlier run stored, before anything else but labels.
    pub fn recover(&mut self, applications: Vec<Application>, nodes: BTreeSet<NodeId>) {
        nodes.iter().for_each(|node| self.expect_node(node.clone(), None));
        if !nodes.is_empty() && applications.iter().any(|app| app.live_attempt().is_some()) {
            self.hold_grants_for(nodes);
        }
        for mut app in applications {
            let id = app.id();
            app.saved = app.spending.counted_until;
            if app.saved > self.now && app.live_attempt().is_some() {
                // The clock was set back while the ResourceManager was down.
                app.shift_times(self.now.0 - app.saved.0);
            }
            self.applications.insert_sorted(id, Box::new(app));
            self.resume(id);
        }
        self.settle();
    }

    fn resume(&mut self, id: ApplicationId) {
        let (now, uptime) = (self.now, self.uptime);
        let app = self.application_mut(id);
        let has_result = app.state.is_final();
        let Some(attempt) = app.attempts.last_mut().filter(|attempt| !attempt.has_ended()) else {
            return self.retire_if_done(id);
        };
        // Its launch may have happened. If not, its node will come back without it.
        if attempt.state == AttemptState::Allocated {
            attempt.state = AttemptState::Launched;
        }
        // A master that has only to exit is not asked to register again.
        (attempt.last_heard, attempt.session.is_registered) = (uptime, has_result);
        attempt.is_resumed = !attempt.awaits_launch();
        let (attempt, is_resumed, master) = (attempt.id, attempt.is_resumed, attempt.master.clone());
        if let Some((container, node)) = master {
            app.launched.get_or_insert(now);
            self.expect_node(node, Some(container));
        }
        if is_resumed || self.applications[&id].watches_master_in_queue() {
            self.check_master_silence(attempt);
        }
        if has_result {
            return;
        }
        match self.readmit(id) {
            Ok(admission) => {
                let app = self.application_mut(id);
                app.queue = admission.queue;
                let spec = app.attempt_spec(attempt, is_resumed);
                self.update_lifetime_timer(id);
                self.scheduler.start_attempt(&spec);
            }
            Err(rejection) => {
                let diagnostics = format!("Application {id} has no queue since the restart: {rejection}.");
                self.close_attempt(id, AttemptState::Killed, &diagnostics);
                self.conclude(id, ApplicationState::Killed, FinalStatus::Killed, diagnostics);
                self.retire_if_done(id);
            }
        }
    }

    /// If its queue has gone, it goes where it would if it had named none.
    fn readmit(&mut self, id: ApplicationId) -> Result<Admission, Rejection> {
        let app = &self.applications[&id];
        let (queue, priority) = (app.queue.to_string(), Some(app.priority));
        let submission = Submission { queue, priority, recovered: true, ..app.spec.submission.clone() };
        self.scheduler.admit(&submission).or_else(|rejection| {
            self.effects.push(Effect::Save(id));
            self.scheduler.admit(&Submission { queue: String::new(), ..submission }).or(Err(rejection))
        })
    }

    /// Books what a registering node has and we do not. Only on its first visit may that be work from before
    /// the restart: later, the masters have been told that it is lost.
    pub(crate) fn adopt(&mut self, node: &NodeId, containers: &[Allocation], is_first_visit: bool) {
        let mut released = Vec::new();
        for held in containers {
            let id = held.id;
            if self.container(id).is_some() {
                continue;
            }
            let is_master = self.applications.get(&id.application()).is_some_and(|app| app.is_master(id));
            let held = Allocation { is_master, ..held.clone() };
            self.scheduler.restore(&held);
            if !(is_first_visit && self.is_wanted(id, node)) {
                // It is ordered to stop, and takes up room until it has.
                self.node_mut(node).strays.insert(id);
                continue;
            }
            self.book(held);
            self.announce_if_inherited(id);
            if self.heir_of(id).is_some_and(|attempt| attempt.session.early_releases.remove(&id)) {
                released.push(id);
            }
        }
        released.into_iter().for_each(|id| self.release(id));
    }

    fn is_wanted(&self, id: ContainerId, node: &NodeId) -> bool {
        let Some(app) = self.applications.get(&id.application()) else { return false };
        let Some(attempt) = app.live_attempt().filter(|_| id.epoch() < self.epoch.into()) else {
            return false;
        };
        if app.is_master(id) {
            return attempt.master == Some((id, node.clone()));
        }
        id.attempt == attempt.id || (id.attempt < attempt.id && app.spec.keeps_containers)
    }

    fn book(&mut self, held: Allocation) {
        let (now, http_port) = (self.now, self.node_mut(&held.node).details.http_port);
        let app = self.application_mut(held.id.application());
        // The clock may have been set since its token was signed.
        let created = held.created.max(app.submitted).min(now);
        app.spending.charged_ms += &held.size.charged.times((now.0 - created.max(app.saved).0).max(0));
        let allocation = Allocation { user: app.owner.clone(), http_port, created, ..held };
        self.insert_container(Container::new(allocation, Phase::Running));
    }

    /// A master gives back a container whose node has yet to return.
    pub(crate) fn release_early(&mut self, id: ContainerId) {
        if id.epoch() < self.epoch.into()
            && let Some(attempt) = self.heir_of(id)
            && attempt.session.early_releases.len() < EARLY_RELEASES_MAX
        {
            attempt.session.early_releases.insert(id);
        }
    }

    /// An application's accounts have changed.
    pub(crate) fn checkpoint_later(&mut self, id: ApplicationId) {
        let due = self.uptime + CHECKPOINT_INTERVAL;
        let app = self.application_mut(id);
        if app.checkpoint_due.is_none() {
            app.checkpoint_due = Some(due);
            self.timers.insert((due, Timer::Checkpoint(id)));
        }
    }

    pub(crate) fn checkpoint(&mut self, id: ApplicationId) {
        if let Some(due) = self.application_mut(id).checkpoint_due.take() {
            self.timers.remove(&(due, Timer::Checkpoint(id)));
        }
        self.effects.push(Effect::Checkpoint(id));
    }

    /// Before a planned stop, so that it loses no accounts.
    pub fn checkpoint_all(&mut self) {
        let unsaved = self.applications().filter(|app| app.checkpoint_due.is_some());
        unsaved.map(Application::id).collect::<Vec<_>>().into_iter().for_each(|id| self.checkpoint(id));
    }
}
