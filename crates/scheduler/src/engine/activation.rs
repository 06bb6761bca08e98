//! Letting applications start, as the limits on running applications and on masters allow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Timer;
use crate::Decision;
use crate::state::{AppKey, Line, Phase, QueueKey, Scheduler};

/// What one queue holds can move the limit on masters in every other. They are checked this long after.
const MASTER_RECHECK: Duration = Duration::from_millis(20);
/// A longer line of masters is not gone through for each change that could not let one of them start.
const SHORT_LINE: usize = 32;

/// What came of trying to start an application.
enum Answer {
    Started,
    NoneOfItsKind,
    /// None of its kind that has the same user.
    NoneOfItsUser,
}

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
        let newcomers = std::mem::take(&mut self.agenda.newly_queued);
        if std::mem::take(&mut self.agenda.queued_may_run) {
            return self.go_through(|scheduler| &scheduler.agenda.queued, Self::line_up);
        }
        for key in newcomers {
            if self.apps.get(key).is_some_and(|app| app.phase == Phase::Queued) {
                self.line_up(key);
            }
        }
    }

    fn line_up(&mut self, key: AppKey) -> Answer {
        if let Some(excess) = self.running_excess(&self.apps[key]) {
            return if excess.queue.is_some() { Answer::NoneOfItsKind } else { Answer::NoneOfItsUser };
        }
        self.set_phase(key, Phase::AwaitingMaster);
        let leaf = self.apps[key].leaf;
        // If its master fits, then those before it come first.
        let fits = self.master_excess(&self.apps[key]).is_none();
        self.mark_leaf_changed(leaf, fits);
        Answer::Started
    }

    fn review_leaf(&mut self, leaf: QueueKey, has_eased: bool) {
        let Some(queue) = self.queues.get(leaf) else { return };
        if has_eased || queue.awaiting_master.len() <= SHORT_LINE {
            self.go_through(|scheduler| &scheduler.queues[leaf].awaiting_master, Self::start_master);
        } else {
            self.agenda.leaves_awaiting_master.insert(leaf);
        }
        if self.is_fair() {
            // Their shares have moved, and with them the right to reserve.
            self.wake_askers(leaf);
        }
    }

    fn start_master(&mut self, key: AppKey) -> Answer {
        let app = &self.apps[key];
        if let Some(excess) = self.master_excess(app) {
            self.agenda.leaves_awaiting_master.insert(app.leaf);
            return if excess.is_users { Answer::NoneOfItsUser } else { Answer::NoneOfItsKind };
        }
        if app.master_size.is_none() {
            self.decisions.push(Decision::Activated(app.attempt));
        }
        self.set_phase(key, Phase::Active);
        Answer::Started
    }

    /// Tries a line's applications in their turn. To start one eases no limit, so every refusal stands.
    fn go_through<K: Clone + Ord>(
        &mut self,
        line: impl Fn(&Self) -> &Line<K>,
        start: fn(&mut Self, AppKey) -> Answer,
    ) {
        let (mut heads, mut refused) = (line(self).heads(), BTreeMap::<K, BTreeSet<_>>::new());
        while let Some((turn, kind)) = heads.pop_first() {
            match start(self, turn.app) {
                Answer::Started => {}
                Answer::NoneOfItsUser => _ = refused.entry(kind.clone()).or_default().insert(turn.user),
                Answer::NoneOfItsKind => continue,
            }
            let users = refused.get(&kind);
            let next =
                line(self).behind(&kind, turn).find(|next| users.is_none_or(|it| !it.contains(&next.user)));
            heads.extend(next.map(|next| (next, kind)));
        }
    }

    pub(super) fn recheck_masters_soon(&mut self) {
        if !self.agenda.leaves_awaiting_master.is_empty() {
            self.agenda.keep_timer(Timer::Masters, self.now + MASTER_RECHECK);
        }
    }

    /// Wakes what no index can: masters behind their limit, gangs, and asks that share the last class.
    /// Says whether there is anything to try at once.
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
