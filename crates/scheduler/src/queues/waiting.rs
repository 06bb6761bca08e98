//! The index that finds whose turn it is.
//!
//! Each queue has a tournament of the children or applications that want something. A member is *published*
//! there with its rank and the size classes that it wants. A change only marks a queue as stale, so that many
//! changes cost one walk to the root.

use smallvec::SmallVec;

use super::queue::{Member, ParkedUser};
use super::tree::QueueTree;
use crate::index::{ClassSets, ClassTable, Rank, Slot};
use crate::keys::{AppKey, PartitionIndex, QueueKey, UserKey};
use crate::usage::UsageKind;

impl QueueTree {
    /// Goes down from the root, at each level to the best-ranked member that wants something on offer.
    /// Returns the application that it reaches, and the part of the offer that its queues admit.
    pub fn next_app(&self, partition: PartitionIndex, mut offer: ClassSets) -> Option<(AppKey, ClassSets)> {
        let mut key = self.root;
        loop {
            let own = &self[(key, partition)];
            offer = offer.within(own.admitted);
            match own.waiting.best(offer)? {
                Member::Queue(child) => key = child,
                Member::App(app) => return Some((app, offer)),
            }
        }
    }

    /// The best-ranked application of a leaf that wants something on offer, whatever its queues admit.
    pub fn best_in_leaf(
        &self,
        leaf: QueueKey,
        partition: PartitionIndex,
        offer: ClassSets,
    ) -> Option<AppKey> {
        match self[(leaf, partition)].waiting.best(offer)? {
            Member::App(app) => Some(app),
            Member::Queue(_) => None,
        }
    }

    /// Enters an application in its leaf's tournament with a rank and what it wants, or with `None` takes it out.
    pub fn publish_app(
        &mut self,
        leaf: QueueKey,
        partition: PartitionIndex,
        app: AppKey,
        slot: &mut Slot,
        entry: Option<(Rank, ClassSets)>,
    ) {
        self.queues[leaf].partitions[partition].waiting.set(slot, Member::App(app), entry);
        self.mark_stale(leaf, partition);
    }

    pub fn mark_stale(&mut self, key: QueueKey, partition: PartitionIndex) {
        if !std::mem::replace(&mut self.queues[key].partitions[partition].is_stale, true) {
            self.stale.push((key, partition));
        }
    }

    /// The queues that have changed since they were published. Some may have been removed.
    pub fn stale(&self) -> &[(QueueKey, PartitionIndex)] {
        &self.stale
    }

    /// Publishes every stale queue to its parent, and so on up to the root.
    pub fn publish_stale(
        &mut self,
        classes: &ClassTable,
        rank: impl Fn(&Self, QueueKey, PartitionIndex) -> Rank,
    ) {
        while let Some((stale, partition)) = self.stale.pop() {
            let Some(queue) = self.queues.get_mut(stale) else { continue };
            queue.partitions[partition].is_stale = false;
            if self.config.conventions.has_fair_shares {
                self.update_demand(stale, partition);
            }
            if self.is_idle(stale, partition) {
                continue;
            }
            let mut next = Some(stale);
            while let Some(key) = next {
                let queue = &self.queues[key];
                let own = &queue.partitions[partition];
                next = queue.parent;
                if !own.waiting.is_empty() || !own.slot.is_empty() {
                    self.publish_queue(key, partition, classes, &rank);
                }
            }
        }
    }

    /// Whether neither a queue nor any above it has a rank, or should have one. Mostly nobody waits anywhere.
    fn is_idle(&self, key: QueueKey, partition: PartitionIndex) -> bool {
        let own = &self[(key, partition)];
        !own.is_restricted
            && own.slot.is_empty()
            && (own.all_users_parked || own.waiting.is_empty())
            && self[(self.root, partition)].waiting.is_empty()
    }

    fn publish_queue(
        &mut self,
        key: QueueKey,
        partition: PartitionIndex,
        classes: &ClassTable,
        rank: impl Fn(&Self, QueueKey, PartitionIndex) -> Rank,
    ) {
        let queue = &mut self.queues[key];
        let own = &mut queue.partitions[partition];
        own.admitted = own.admissible(&self.config, classes);
        let Some(parent) = queue.parent else { return };
        let wants = own.waiting.classes().within(own.admitted);
        let mut slot = own.slot;
        let entry = (wants != ClassSets::NONE).then(|| (rank(self, key, partition), wants));
        self.queues[parent].partitions[partition].waiting.set(&mut slot, Member::Queue(key), entry);
        self.queues[key].partitions[partition].slot = slot;
    }

    fn update_demand(&mut self, key: QueueKey, partition: PartitionIndex) {
        let mut growth_mb = 0;
        self.update_lineage(key, |queue| {
            let is_leaf = queue.is_leaf();
            let own = &mut queue.partitions[partition];
            own.children_demand_mb = own.children_demand_mb.saturating_add(growth_mb);
            let of_apps_mb =
                own.load.usage[UsageKind::Charged].memory_mb().saturating_add(own.pending.memory_mb());
            let wanted_mb = if is_leaf { of_apps_mb } else { own.children_demand_mb };
            let demand_mb = wanted_mb.min(own.entitlement.maximum.memory_mb());
            growth_mb = demand_mb - own.demand_mb;
            own.demand_mb = demand_mb;
        });
    }

    /// What a leaf's tournament says that the application in `slot` wants.
    pub fn published_for_app(&self, leaf: QueueKey, partition: PartitionIndex, slot: Slot) -> ClassSets {
        self[(leaf, partition)].waiting.classes_at(slot)
    }

    /// What its parent's tournament says that a queue wants. The root has no parent.
    pub fn published_for_queue(&self, key: QueueKey, partition: PartitionIndex) -> Option<ClassSets> {
        let parent = self.queues[key].parent?;
        Some(self[(parent, partition)].waiting.classes_at(self[(key, partition)].slot))
    }

    /// What a queue's members want and the queue admits.
    pub fn wants(&self, key: QueueKey, partition: PartitionIndex, classes: &ClassTable) -> ClassSets {
        let own = &self[(key, partition)];
        own.waiting.classes().within(own.admissible(&self.config, classes))
    }
}

/// Users who are over the user limit.
impl QueueTree {
    /// Remembers an application until [`wake_users`](Self::wake_users) finds its user below the limit.
    pub fn park_app(&mut self, key: UserKey, partition: PartitionIndex, app: AppKey) {
        let user = &mut self.users[key];
        let parked_apps = &mut user.partitions[partition].parked_apps;
        if parked_apps.is_empty() {
            let parked = ParkedUser { key, share: 0.0, is_active: false };
            self.queues[user.leaf].partitions[partition].parked_users.push(parked);
        }
        parked_apps.push(app);
    }

    /// In every stale leaf, calls `wake` for the parked applications whose user is no longer over the limit.
    pub fn wake_users(&mut self, mut wake: impl FnMut(AppKey, PartitionIndex)) {
        for index in 0..self.stale.len() {
            let (leaf, partition) = self.stale[index];
            let Some(own) = self.queues.get(leaf).map(|queue| &queue.partitions[partition]) else { continue };
            if !own.parked_users.is_empty() || own.all_users_parked {
                self.wake_users_in(leaf, partition, &mut wake);
            }
        }
    }

    fn wake_users_in(
        &mut self,
        leaf: QueueKey,
        partition: PartitionIndex,
        wake: &mut impl FnMut(AppKey, PartitionIndex),
    ) {
        let mut parked_users = std::mem::take(&mut self.queues[leaf].partitions[partition].parked_users);
        let mut woken = SmallVec::<[UserKey; 4]>::new();
        let mut limit = self.user_limit(leaf, partition).map(|limit| (limit, limit.widest_bounds()));
        let mut active_and_parked = 0;
        let mut index = 0;
        while let Some(parked) = parked_users.get_mut(index) {
            let is_still_over = limit.as_mut().is_some_and(|(limit, bounds)| {
                if bounds.decide(parked.share) == Some(true) {
                    return true;
                }
                let user = &self.users[parked.key];
                parked.share = if user.weight == 1.0 { user.partitions[partition].share } else { 0.0 };
                parked.is_active = user.is_active;
                limit.is_exceeded_within(user, bounds)
            });
            if is_still_over {
                active_and_parked += u32::from(parked.is_active);
                index += 1;
            } else {
                woken.push(parked_users.swap_remove(index).key);
            }
        }
        for user in woken {
            self.users[user].partitions[partition].parked_apps.drain(..).for_each(|app| wake(app, partition));
        }
        let own = &mut self.queues[leaf].partitions[partition];
        own.parked_users = parked_users;
        own.all_users_parked = active_and_parked > 0 && active_and_parked == own.load.active_users;
    }
}
