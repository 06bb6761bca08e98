//! Attempts that wait to start, and the changes that may let them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use mohair_model::Resources;

use super::app::{App, Phase};
use crate::keys::{AppKey, PartitionIndex, QueueKey, UserKey};

/// The attempts behind the limits on running applications and on masters. `engine::activation` starts them.
///
/// Keys in the lists of changes may name records that have been removed since.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingApps {
    /// The attempts behind a limit on running applications, grouped by leaf.
    queued: WaitList<QueueKey>,
    /// For each leaf, the attempts behind its limit on masters.
    awaiting_master: BTreeMap<QueueKey, WaitList<MasterGroup>>,

    /// The attempts to try against the limits on running applications, if those limits have not eased.
    newly_queued: Vec<AppKey>,
    has_running_limit_eased: bool,
    /// The leaves whose masters or running applications changed, each with whether that may have eased its limit.
    changed_leaves: BTreeMap<QueueKey, bool>,
    /// The leaves to look at again when other queues have changed.
    blocked_leaves: BTreeSet<QueueKey>,
}

/// The partition of a master, and its size if it is managed.
pub(crate) type MasterGroup = (PartitionIndex, Option<Resources>);

/// Attempts in the order in which they may start.
///
/// A queue's limit treats all attempts of one group `G` alike, so one refusal answers for the rest of the group.
#[derive(Clone, Debug)]
pub(crate) struct WaitList<G> {
    groups: BTreeMap<G, BTreeSet<Waiter>>,
    len: usize,
}

/// One attempt in a [`WaitList`]. It sorts by priority, and then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Waiter {
    priority: Reverse<i32>,
    arrival: u64,
    pub app: AppKey,
    pub user: UserKey,
}

impl PendingApps {
    /// Counts an application in or out of the list that its phase calls for.
    pub(super) fn count(&mut self, app: &App, sign: i32) {
        match app.phase {
            Phase::Queued => self.queued.count(app.leaf, app, sign),
            Phase::AwaitingMaster => {
                let group = (app.master_partition, app.master_size.as_ref().map(|size| size.charged.clone()));
                let list = self.awaiting_master.entry(app.leaf).or_default();
                list.count(group, app, sign);
                if list.len == 0 {
                    self.awaiting_master.remove(&app.leaf);
                }
            }
            Phase::Idle | Phase::Active | Phase::Removed => {}
        }
    }

    pub fn queued(&self) -> &WaitList<QueueKey> {
        &self.queued
    }

    pub fn awaiting_master(&self, leaf: QueueKey) -> &WaitList<MasterGroup> {
        static NOBODY: WaitList<MasterGroup> = WaitList { groups: BTreeMap::new(), len: 0 };
        self.awaiting_master.get(&leaf).unwrap_or(&NOBODY)
    }

    /// Whether any change has yet to be looked at.
    pub fn has_changes(&self) -> bool {
        self.has_queued_changes() || !self.changed_leaves.is_empty()
    }

    pub fn has_queued_changes(&self) -> bool {
        self.has_running_limit_eased || !self.newly_queued.is_empty()
    }

    pub(super) fn note_queued(&mut self, app: AppKey) {
        self.newly_queued.push(app);
    }

    pub(super) fn note_running_limit_eased(&mut self) {
        self.has_running_limit_eased = true;
    }

    /// Takes the queued attempts that are worth a try. `None` means all of them, because a limit has eased.
    pub fn take_queued_changes(&mut self) -> Option<Vec<AppKey>> {
        let newly_queued = std::mem::take(&mut self.newly_queued);
        (!std::mem::take(&mut self.has_running_limit_eased)).then_some(newly_queued)
    }

    /// Notes a change to a leaf's masters or running applications, and whether it may let a waiting master start.
    pub fn note_leaf_changed(&mut self, leaf: QueueKey, may_have_eased: bool) {
        *self.changed_leaves.entry(leaf).or_default() |= may_have_eased;
    }

    pub fn pop_changed_leaf(&mut self) -> Option<(QueueKey, bool)> {
        self.changed_leaves.pop_first()
    }

    /// Notes that a master waits in a leaf, whose limit may grow with a change in any other queue.
    pub fn note_leaf_blocked(&mut self, leaf: QueueKey) {
        self.blocked_leaves.insert(leaf);
    }

    pub fn has_blocked_leaves(&self) -> bool {
        !self.blocked_leaves.is_empty()
    }

    /// Has every leaf with a waiting master looked at again.
    pub fn recheck_blocked_leaves(&mut self) {
        let blocked = std::mem::take(&mut self.blocked_leaves);
        self.changed_leaves.extend(blocked.into_iter().map(|leaf| (leaf, true)));
    }
}

impl<G> Default for WaitList<G> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), len: 0 }
    }
}

impl<G: Clone + Ord> WaitList<G> {
    pub fn len(&self) -> usize {
        self.len
    }

    fn count(&mut self, group: G, app: &App, sign: i32) {
        let waiter =
            Waiter { priority: Reverse(app.priority), arrival: app.arrival, app: app.key, user: app.user };
        let waiters = self.groups.entry(group.clone()).or_default();
        if sign > 0 {
            self.len += usize::from(waiters.insert(waiter));
        } else {
            self.len -= usize::from(waiters.remove(&waiter));
        }
        if waiters.is_empty() {
            self.groups.remove(&group);
        }
    }

    /// The first waiter of each group.
    pub fn heads(&self) -> BTreeMap<Waiter, G> {
        self.groups.iter().filter_map(|(group, waiters)| Some((*waiters.first()?, group.clone()))).collect()
    }

    /// The waiters of a group that come after `waiter`.
    pub fn behind(&self, group: &G, waiter: Waiter) -> impl Iterator<Item = Waiter> {
        let waiters = self.groups.get(group).into_iter();
        waiters.flat_map(move |waiters| waiters.range((Excluded(waiter), Unbounded))).copied()
    }
}
