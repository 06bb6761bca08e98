//! Letting applications start, as the limits on running applications and on masters allow.

use std::time::Duration;

use super::Timer;
use crate::Decision;
use crate::state::{AppKey, Phase, QueueKey, Scheduler};

/// What one queue holds can move the limit on masters in every other. They are checked this long after.
const MASTER_RECHECK: Duration = Duration::from_millis(20);
/// A longer line of masters is not gone through for each change that could not let one of them start.
const SHORT_LINE: usize = 32;

impl Scheduler {
    /// Notes a change to a leaf's masters or running applications. Gaining either `eases` no limit.
    pub(crate) fn mark_leaf_changed(&mut self, leaf: QueueKey, eases: bool) {
        *self.agenda.leaves.entry(leaf).or_default() |= eases;
    }

    /// Takes one step, and says whether there was one to take.
    pub(super) fn activate(&mut self) -> bool {
        if self.agenda.queued_may_run || !self.agenda.newly_queued.is_empty() {
            self.start_queued();
        } else if let Some((leaf, has_eased)) = self.agenda.leaves.pop_first() {
            self.review_leaf(leaf, has_eased);
        } else {
            return false;
        }
        true
    }

    fn start_queued(&mut self) {
        let mut candidates = std::mem::take(&mut self.agenda.newly_queued);
        if std::mem::take(&mut self.agenda.queued_may_run) {
            candidates = self.agenda.queued.iter().map(|&(_, _, app)| app).collect();
        }
        for key in candidates {
            if self
                .apps
                .get(key)
                .is_some_and(|app| app.phase == Phase::Queued && self.running_excess(app).is_none())
            {
                self.line_up(key);
            }
        }
    }

    fn line_up(&mut self, key: AppKey) {
        self.set_phase(key, Phase::AwaitingMaster);
        let leaf = self.apps[key].leaf;
        // If its master fits, then those before it come first.
        let fits = self.master_excess(&self.apps[key]).is_none();
        self.mark_leaf_changed(leaf, fits);
    }

    fn review_leaf(&mut self, leaf: QueueKey, has_eased: bool) {
        let Some(queue) = self.queues.get(leaf) else { return };
        if has_eased || queue.awaiting_master.len() <= SHORT_LINE {
            self.start_masters(leaf);
        } else {
            self.agenda.leaves_awaiting_master.insert(leaf);
        }
        if self.is_fair() {
            // Their shares have moved, and with them the right to reserve.
            self.wake_askers(leaf);
        }
    }

    fn start_masters(&mut self, leaf: QueueKey) {
        let waiting: Vec<_> = self.queues[leaf].awaiting_master.iter().map(|&(_, _, app)| app).collect();
        // Like masters of one user fare alike, so a long line costs little.
        let mut refused = None;
        for key in waiting {
            let app = &self.apps[key];
            let kind = Some((app.user, app.home, app.master_size.as_ref().map(|size| size.charged.clone())));
            if kind == refused || self.master_excess(app).is_some() {
                refused = kind;
                self.agenda.leaves_awaiting_master.insert(leaf);
                continue;
            }
            if app.master_size.is_none() {
                self.decisions.push(Decision::Activated(app.attempt));
            }
            self.set_phase(key, Phase::Active);
        }
    }

    pub(super) fn recheck_masters_soon(&mut self) {
        if !self.agenda.leaves_awaiting_master.is_empty() {
            self.agenda.keep_timer(Timer::Masters, self.now + MASTER_RECHECK);
        }
    }

    /// Wakes what no index can: masters behind their limit, gangs, and asks that share the last class.
    /// Says whether there is anything to try at once.
    #[inline]
    pub(super) fn retry_unindexed(&mut self) -> bool {
        self.recheck_masters_soon();
        if self.agenda.retry_on_release.is_empty() {
            return false;
        }
        for app in std::mem::take(&mut self.agenda.retry_on_release) {
            if self.apps.contains_key(app) {
                self.unpark(app);
            }
        }
        true
    }
}
