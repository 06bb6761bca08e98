//! The running totals of queues and users. An amount is charged once, and reaches the user and every ancestor.

use std::sync::Arc;

use mohair_model::Resources;

use super::load::{AppCounts, User};
use super::queue::Queue;
use super::tree::QueueTree;
use crate::counters::adjust;
use crate::keys::{AppKey, PartitionIndex, QueueKey, UserKey, per_partition};
use crate::usage::UsageKind;

/// Rounding errors pile up in a running sum of floats, so it is added up afresh after this many changes.
const SHARE_CHANGES_MAX: u32 = 4096;

/// Applications and users.
impl QueueTree {
    /// Lists an application in a leaf, and returns its user there. The caller then adds it to the totals.
    pub fn add_app(&mut self, leaf: QueueKey, app: AppKey, arrival: u64, user_name: &Arc<str>) -> UserKey {
        let queue = &mut self.queues[leaf];
        queue.apps.insert(arrival, app);
        *queue.users.entry(user_name.clone()).or_insert_with(|| {
            self.users.insert(User {
                leaf,
                weight: queue.settings.user_weight(user_name),
                apps: AppCounts::default(),
                open_asks: 0,
                is_active: false,
                partitions: per_partition(self.partitions.len()),
            })
        })
    }

    /// Unlists an application that the caller has taken out of the totals. A user goes with their last application.
    pub fn remove_app(&mut self, leaf: QueueKey, app: AppKey, arrival: u64, user_name: &str) {
        let queue = &mut self.queues[leaf];
        queue.apps.remove(&arrival);
        let user_key = queue.users[user_name];
        let user = &mut self.users[user_key];
        for (of_user, of_leaf) in user.partitions.iter_mut().zip(&mut queue.partitions) {
            of_user.parked_apps.retain(|parked| *parked != app);
            if of_user.parked_apps.is_empty() {
                of_leaf.parked_users.retain(|parked| parked.key != user_key);
            }
        }
        if user.apps.all == 0 {
            queue.users.remove(user_name);
            self.users.remove(user_key);
        }
        (0..self.partitions.len()).for_each(|partition| self.mark_stale(leaf, partition));
        self.note_if_idle(leaf);
    }

    fn note_if_idle(&mut self, key: QueueKey) {
        let queue = &self.queues[key];
        let Some(parent) = queue.parent.filter(|_| queue.made_on_demand && queue.app_counts.all == 0) else {
            return;
        };
        let configured = self.queues[parent].settings.on_demand.as_ref().and_then(|rules| rules.idle_max);
        if let Some(timeout) = configured.or(self.config.conventions.idle_timeout) {
            self.newly_idle.push((key, timeout));
        }
    }

    /// Adds `counts` to a user, their leaf and its ancestors, or with a `sign` of -1 subtracts them.
    pub fn count_apps(&mut self, user: UserKey, counts: AppCounts, sign: i32) {
        self.users[user].apps.add(counts, sign);
        self.update_lineage(self.users[user].leaf, |queue| queue.app_counts.add(counts, sign));
    }

    /// Notes that one application has started or stopped running in a leaf.
    pub fn note_running_changed(&mut self, leaf: QueueKey, has_stopped: bool) {
        // A fair share is divided only among the queues that run something.
        let is_first_or_last = self.queues[leaf].app_counts.running == u32::from(!has_stopped);
        self.needs_fair_shares |= self.config.conventions.has_fair_shares && is_first_or_last;
    }

    pub fn count_open_asks(&mut self, user: UserKey, by: i32) {
        adjust(&mut self.users[user].open_asks, by);
    }

    /// Works out whether a user is active, after a change to their counts. Returns whether that has changed.
    pub fn update_activity(&mut self, key: UserKey) -> bool {
        let user = &mut self.users[key];
        let is_active = user.open_asks > 0 && user.apps.active > 0;
        if user.is_active == is_active {
            return false;
        }
        user.is_active = is_active;
        for (partition, own) in self.queues[user.leaf].partitions.iter_mut().enumerate() {
            own.load.count_active_user(user, partition, if is_active { 1 } else { -1 });
            own.invalidate_parked_user(key);
        }
        // Fewer active users raise the limit of every other.
        self.has_eased_limit |= !is_active;
        true
    }
}

/// Amounts.
impl QueueTree {
    /// Adds `amount`, which may be negative, to a user, their leaf and its ancestors.
    pub fn charge(&mut self, key: UserKey, partition: PartitionIndex, kind: UsageKind, amount: &Resources) {
        if amount.is_zero() {
            return;
        }
        let leaf = self.users[key].leaf;
        self.unblock_headroom(leaf, partition);
        self.update_lineage(leaf, |queue| queue.partitions[partition].load.usage.add(kind, amount));

        let user = &mut self.users[key];
        let own = &mut self.queues[leaf].partitions[partition];
        let (_, total) = &self.partitions[partition];
        user.charge(&mut own.load, partition, kind, amount, &self.config.calculator, total);
        if kind.is_taken() {
            if !user.partitions[partition].parked_apps.is_empty() {
                own.invalidate_parked_user(key);
            }
            own.user_share_changes += 1;
            if own.user_share_changes > SHARE_CHANGES_MAX {
                self.add_up_user_shares(leaf, partition);
            }
        }
    }

    /// Adds `amount`, which may be negative, to what a leaf's applications ask for.
    pub fn add_pending(&mut self, leaf: QueueKey, partition: PartitionIndex, amount: &Resources) {
        if !amount.is_zero() {
            self.queues[leaf].partitions[partition].pending.wrapping_add_assign(amount);
            self.unblock_headroom(leaf, partition);
        }
    }

    /// What the applications in a queue's subtree ask for.
    pub fn pending_in_subtree(&self, key: QueueKey, partition: PartitionIndex) -> Resources {
        let own = self[(key, partition)].pending.clone();
        let children = self.queues[key].children.iter();
        children.fold(own, |sum, &child| &sum + &self.pending_in_subtree(child, partition))
    }

    /// Keeps `need` below a queue's maximum for an application, so that smaller asks do not take it for ever.
    pub fn block_headroom(&mut self, key: QueueKey, partition: PartitionIndex, app: AppKey, need: Resources) {
        let blocked = &mut self.queues[key].partitions[partition].load.blocked_headroom;
        if blocked.replace(Box::new((app, need))).is_none() {
            self.blocked_count += 1;
        }
    }

    /// Ends the blocks on a leaf and its ancestors. A block lasts only until something changes beneath it.
    pub fn unblock_headroom(&mut self, leaf: QueueKey, partition: PartitionIndex) {
        if self.blocked_count == 0 {
            return;
        }
        let mut ended = 0;
        self.update_lineage(leaf, |queue| {
            ended += i32::from(queue.partitions[partition].load.blocked_headroom.take().is_some());
        });
        adjust(&mut self.blocked_count, -ended);
        self.has_eased_limit |= ended > 0;
    }

    pub fn blocked_count(&self) -> u32 {
        self.blocked_count
    }

    /// Notes a change that may let a parked ask or gang go ahead.
    pub fn note_limit_eased(&mut self) {
        self.has_eased_limit = true;
    }

    /// Whether any limit has eased since the last call.
    pub fn take_has_eased_limit(&mut self) -> bool {
        std::mem::take(&mut self.has_eased_limit)
    }

    pub(super) fn add_up_user_shares(&mut self, leaf: QueueKey, partition: PartitionIndex) {
        let queue = &mut self.queues[leaf];
        let own = &mut queue.partitions[partition];
        let (_, total) = &self.partitions[partition];
        own.load.user_shares = 0.0;
        own.user_share_changes = 0;
        own.parked_users.iter_mut().for_each(|parked| parked.share = 0.0);
        for &user in queue.users.values() {
            let of_user = &mut self.users[user].partitions[partition];
            of_user.share = self.config.calculator.ratio(of_user.usage.taken(), total);
            own.load.user_shares += of_user.share;
        }
    }

    /// Changes a queue and then each of its ancestors.
    pub(super) fn update_lineage(&mut self, key: QueueKey, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(key);
        while let Some(key) = next {
            let queue = &mut self.queues[key];
            change(queue);
            next = queue.parent;
        }
    }
}
