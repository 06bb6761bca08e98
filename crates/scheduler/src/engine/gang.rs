//! Containers that are granted together or not at all.

use std::collections::BTreeMap;

use mohair_model::AttemptId;

use super::Verdict;
use crate::Decision;
use crate::state::{App, AppKey, Ask, AskKey, Purpose, Scheduler};

/// Containers placed for a gang, and the asks as they were before.
#[derive(Debug, Default)]
pub(crate) struct Trial {
    pub grants: Vec<Decision>,
    /// The ask that could not be placed.
    pub stuck_at: Option<AskKey>,
    before: BTreeMap<AskKey, Ask>,
}

impl App {
    /// How many workers it is asking for.
    pub(crate) fn workers_wanted(&self) -> u64 {
        self.asks
            .iter()
            .filter(|(key, _)| key.purpose == Purpose::Worker)
            .map(|(_, ask)| u64::from(ask.count))
            .sum()
    }

    /// The asks of its first `size` workers, one entry for each container.
    pub(crate) fn first_workers(&self, size: u32) -> impl Iterator<Item = AskKey> {
        let workers = self.asks.iter().filter(|(key, _)| key.purpose == Purpose::Worker);
        workers.flat_map(|(&key, ask)| std::iter::repeat_n(key, ask.count as usize)).take(size as usize)
    }
}

impl Scheduler {
    pub(crate) fn wake_gang(&mut self, app: AppKey) {
        if self.apps[app].gang.as_mut().is_some_and(|gang| std::mem::take(&mut gang.parked)) {
            self.mark_seats_stale(app);
        }
    }

    pub(crate) fn serve_gang(&mut self, app: AppKey) {
        let size = self.apps[app].gang.as_ref().map_or(0, |gang| gang.size);
        let had_freed = self.agenda.has_freed;
        let is_complete = self.apps[app].workers_wanted() >= size.into();
        let trial = if is_complete { self.try_gang(app, size) } else { Trial::default() };
        if is_complete && trial.stuck_at.is_none() {
            self.decisions.extend(trial.grants);
            for key in trial.before.into_keys() {
                if self.apps[app].asks[&key].count == 0 {
                    self.close_ask(app, key);
                }
            }
            return self.finish_gang(app);
        }
        let placed = trial.grants.len() as u32;
        let obstacle = trial.stuck_at.map(|key| self.explain_ask(&self.apps[app], key));
        self.undo(app, trial);
        self.agenda.has_freed = had_freed;
        self.agenda.retry_on_release.insert(app);
        if let Some(gang) = &mut self.apps[app].gang {
            (gang.parked, gang.last_try) = (true, obstacle.flatten().map(|cause| (placed, cause)));
        }
        self.mark_seats_stale(app);
    }

    /// From now on the attempt's containers are granted one by one. Its master calls for this when the gang has
    /// run before, since the containers that it still needs may be too few to form another.
    pub fn waive_gang(&mut self, attempt: AttemptId) {
        if let Some(app) = self.current_attempt(attempt).filter(|&app| self.apps[app].gang.is_some()) {
            self.cancel_reservations_of(app);
            self.finish_gang(app);
        }
    }

    pub(crate) fn finish_gang(&mut self, app: AppKey) {
        self.apps[app].gang = None;
        self.mark_seats_stale(app);
    }

    /// Places members one by one, each under every limit that a lone container would meet.
    fn try_gang(&mut self, app: AppKey, size: u32) -> Trial {
        let mut trial = Trial::default();
        while trial.grants.len() < size as usize {
            let Some(key) = self.apps[app].first_workers(1).next() else { break };
            self.refresh_nodes();
            let ask = &self.apps[app].asks[&key];
            let is_allowed = self.lane(self.apps[app].leaf, ask.partition).accessible;
            let (Verdict::Grant(node), true) = (self.assess(&self.apps[app], key), is_allowed) else {
                trial.stuck_at = Some(key);
                break;
            };
            trial.before.entry(key).or_insert_with(|| Ask::clone(ask));
            self.place(app, key, node);
            trial.grants.extend(self.decisions.pop());
        }
        trial
    }

    fn undo(&mut self, app: AppKey, trial: Trial) {
        self.apps[app].containers_issued -= trial.grants.len() as i64;
        for decision in trial.grants {
            if let Decision::Granted(grant, _) = decision {
                self.remove_container(app, grant.id);
            }
        }
        for (key, mut before) in trial.before {
            (before.parked, before.parked_borrowing) = (false, false);
            self.edit_ask(app, key, |ask| *ask = before);
        }
    }
}
