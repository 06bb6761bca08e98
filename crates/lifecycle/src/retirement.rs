//! Applications that are over leave the core for the history, and come back only for a call or a late report.

use mohair_model::ApplicationId;

use crate::cluster::Timer;
use crate::{Application, Cluster, Effect, LogUpload};

impl Cluster {
    pub(crate) fn retire_if_done(&mut self, id: ApplicationId) {
        let Some(app) = self.applications.get(&id) else { return };
        let is_over = app.state.is_final() && app.live_attempt().is_none();
        if is_over && app.load.containers == 0 && !app.has_files && self.retired.insert(id) {
            if let Some(due) = self.application_mut(id).unstarted_due.take() {
                self.timers.remove(&(due, Timer::Unstarted(id)));
            }
            self.checkpoint(id);
            self.effects.push(Effect::Retired);
        }
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Applications about which no more news can come, and the oldest of those that wait for news of their
    /// logs, if they are too many.
    pub fn ready_for_history(&self) -> impl Iterator<Item = &Application> {
        let excess = self.retired.len().saturating_sub(self.limits.ended_max);
        let is_ready = move |&(index, app): &(usize, &Application)| {
            index < excess || !matches!(self.log_upload(app), LogUpload::Running | LogUpload::Failing)
        };
        self.retired.iter().map(|id| &*self.applications[id]).enumerate().filter(is_ready).map(|(_, app)| app)
    }

    /// Does nothing unless the application has retired.
    pub fn forget(&mut self, id: ApplicationId) {
        if self.retired.remove(&id) {
            self.applications.shift_remove(&id);
        }
    }

    /// Brings one back from the history, so that calls answer as they did before it left. Returns whether it
    /// is to be forgotten again.
    pub fn recall(&mut self, app: Application) -> bool {
        let id = app.id();
        let is_absent = !self.applications.contains_key(&id);
        if is_absent {
            self.applications.insert_sorted(id, Box::new(app));
            self.retired.insert(id);
        }
        is_absent
    }

    /// Brings one back from the history for a change. It then goes there again, as if it had just retired.
    pub fn recall_for_change(&mut self, app: Application) {
        if self.recall(app) {
            self.effects.push(Effect::Retired);
        }
    }
}
