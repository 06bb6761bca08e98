//! The shape of the queue tree, and the limits that follow from each queue's entitlement.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{Resources, Sourced};
use slotmap::SlotMap;

use super::load::{AppCounts, User};
use super::queue::{Entitlement, Queue, QueuePartition};
use super::user_limit::{UserLimit, UserRule};
use crate::config::Config;
use crate::keys::{PartitionIndex, QueueKey, UserKey, per_partition};
use crate::nodes::Partition;
use crate::policy::{QueuePolicy, Share};

/// Every queue, and every user of a leaf.
///
/// Read a queue with `queues[key]`, its state in a partition with `queues[(key, partition)]`, and a user with
/// `queues[user]`. This file keeps the tree's shape, `accounting` keeps the totals, and `waiting` keeps the
/// index that finds whose turn it is.
#[derive(Clone, Debug)]
pub(crate) struct QueueTree {
    pub(super) config: Arc<Config>,
    pub(super) root: QueueKey,
    pub(super) queues: SlotMap<QueueKey, Queue>,
    pub(super) by_path: BTreeMap<Arc<str>, QueueKey>,
    pub(super) users: SlotMap<UserKey, User>,
    /// The label and the size of each partition, when the queues were last sized.
    pub(super) partitions: Vec<(Arc<str>, Resources)>,

    /// How many queues block headroom, counting each partition. It spares a walk to the root when none does.
    pub(super) blocked_count: u32,
    /// The queues whose ancestors have yet to hear of a change. Some may have been removed since.
    pub(super) stale: Vec<(QueueKey, PartitionIndex)>,
    /// The queues made on demand that have become empty, each with the time for which it may stay so.
    pub(super) newly_idle: Vec<(QueueKey, Duration)>,
    pub(super) needs_sizing: bool,
    pub(super) needs_fair_shares: bool,
    pub(super) has_eased_limit: bool,
}

impl Index<QueueKey> for QueueTree {
    type Output = Queue;

    fn index(&self, key: QueueKey) -> &Queue {
        &self.queues[key]
    }
}

impl Index<(QueueKey, PartitionIndex)> for QueueTree {
    type Output = QueuePartition;

    fn index(&self, (key, partition): (QueueKey, PartitionIndex)) -> &QueuePartition {
        &self.queues[key].partitions[partition]
    }
}

impl Index<UserKey> for QueueTree {
    type Output = User;

    fn index(&self, key: UserKey) -> &User {
        &self.users[key]
    }
}

/// Look-ups.
impl QueueTree {
    /// Makes a tree without any queue. `reload::install` gives it the queues of a policy.
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            root: QueueKey::default(),
            queues: SlotMap::default(),
            by_path: BTreeMap::new(),
            users: SlotMap::default(),
            partitions: vec![Default::default()],
            blocked_count: 0,
            stale: Vec::new(),
            newly_idle: Vec::new(),
            needs_sizing: false,
            needs_fair_shares: false,
            has_eased_limit: false,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn root(&self) -> QueueKey {
        self.root
    }

    pub fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.queues.get(key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Queue> {
        self.queues.values()
    }

    /// A queue and then its ancestors.
    pub fn lineage(&self, key: QueueKey) -> impl Iterator<Item = &Queue> {
        std::iter::successors(Some(&self.queues[key]), |queue| Some(&self.queues[queue.parent?]))
    }

    /// Whether `key` is `ancestor`, or lies below it.
    pub fn is_under(&self, key: QueueKey, ancestor: QueueKey) -> bool {
        self.lineage(key).any(|queue| queue.key == ancestor)
    }

    /// Every queue, each before its subtree.
    pub fn top_down(&self) -> Vec<QueueKey> {
        let mut order = Vec::with_capacity(self.queues.len());
        let mut stack = vec![self.root];
        while let Some(key) = stack.pop() {
            order.push(key);
            stack.extend(self.queues[key].children.iter().rev());
        }
        order
    }

    /// The size of a partition, when the queues were last sized.
    pub fn total(&self, partition: PartitionIndex) -> &Resources {
        &self.partitions[partition].1
    }

    /// What a queue's settings give it of a partition.
    pub fn configured_share(&self, key: QueueKey, partition: PartitionIndex) -> Option<&Share> {
        self.queues[key].settings.shares.get(&*self.partitions[partition].0)
    }

    /// The tighter of a queue's and the cluster's bound on one resource of a container.
    pub fn container_bound(&self, key: QueueKey, resource: usize) -> Option<&Sourced<i64>> {
        let of_queue = self.queues[key].settings.container_max.get(&resource);
        let of_cluster = self.config.policy.sizing.maximum.get(&resource);
        of_queue.into_iter().chain(of_cluster).min_by_key(|bound| bound.value)
    }

    /// A leaf's limit on each user, if it has one.
    pub fn user_limit(&self, leaf: QueueKey, partition: PartitionIndex) -> Option<UserLimit<'_>> {
        let own = &self[(leaf, partition)];
        let rule = own.user_rule.as_ref()?;
        Some(UserLimit {
            config: &self.config,
            rule,
            load: &own.load,
            partition,
            total: self.total(partition),
        })
    }

    /// The rule that a leaf would have with this `minimum-user-limit-percent` and `user-limit-factor`.
    pub fn user_rule(
        &self,
        leaf: QueueKey,
        partition: PartitionIndex,
        percent: f32,
        factor: f32,
    ) -> UserRule {
        let Entitlement { guarantee, maximum, .. } = &self[(leaf, partition)].entitlement;
        UserRule::new(&self.config, guarantee, maximum, self.total(partition), percent, factor)
    }

    /// What a queue has taken, over its guarantee. A guarantee counts as at least one minimum allocation.
    pub fn utilization(&self, key: QueueKey, partition: PartitionIndex) -> f32 {
        let own = &self[(key, partition)];
        let share = |amounts| self.config.calculator.dominant_share(amounts, self.total(partition));
        let taken = share(own.load.usage.taken());
        if taken == 0.0 {
            return 0.0;
        }
        (taken / share(&own.entitlement.guarantee).max(share(&self.config.policy.sizing.minimum))) as f32
    }
}

/// Adding and removing queues.
impl QueueTree {
    /// Gives the queue `name` under `parent` these settings, and creates it if it is missing.
    pub(super) fn install(&mut self, parent: Option<QueueKey>, name: &str, given: &QueuePolicy) -> QueueKey {
        let declared_parent = !given.is_leaf() || parent.is_none();
        let mut settings =
            QueuePolicy { name: name.to_owned(), children: Vec::new(), declared_parent, ..given.clone() };
        let mut path = Arc::from(name);
        if let Some(parent) = parent.map(|parent| &self.queues[parent]) {
            path = format!("{}.{name}", parent.path).into();
            settings.inherit(&parent.settings);
            if self.config.conventions.exemption_binds_subtree && parent.settings.preemptable == Some(false) {
                settings.preemptable = Some(false);
            }
        }
        let key = match self.by_path.get(&path) {
            Some(&key) => {
                *self.queues[key].settings = settings;
                key
            }
            None => self.insert(path, parent, settings),
        };
        let bound = |resource| self.container_bound(key, resource).map_or(i64::MAX, |bound| bound.value);
        let container_max = Resources::from_fn(self.config.calculator.width, bound);
        let queue = &mut self.queues[key];
        queue.container_max = container_max;
        queue.made_on_demand = false;
        queue.order =
            if declared_parent { (self.config.conventions.parent_order)(given.order) } else { given.order };
        self.needs_sizing = true;
        key
    }

    fn insert(&mut self, path: Arc<str>, parent: Option<QueueKey>, settings: QueuePolicy) -> QueueKey {
        let key = self.queues.insert_with_key(|key| Queue {
            key,
            parent,
            order: settings.order,
            container_max: Resources::ZERO,
            partitions: per_partition(self.partitions.len()),
            path: path.clone(),
            children: Vec::new(),
            position: 0,
            settings: Box::new(settings),
            made_on_demand: false,
            app_counts: AppCounts::default(),
            apps: BTreeMap::new(),
            users: BTreeMap::new(),
        });
        self.by_path.insert(path, key);
        if let Some(parent) = parent {
            self.queues[parent].children.push(key);
        }
        key
    }

    /// Removes a queue that has no applications and no children.
    pub(super) fn remove(&mut self, key: QueueKey) {
        let Some(mut queue) = self.queues.remove(key) else { return };
        self.by_path.remove(&queue.path);
        self.needs_sizing = true;
        let Some(parent) = queue.parent else { return };
        self.queues[parent].children.retain(|&child| child != key);
        // The last application may have left since the queue was published, so the parent may still count it.
        for (partition, own) in queue.partitions.iter_mut().enumerate() {
            let above = &mut self.queues[parent].partitions[partition];
            above.waiting.leave(&mut own.slot);
            above.children_demand_mb = above.children_demand_mb.saturating_sub(own.demand_mb);
            self.mark_stale(parent, partition);
        }
    }

    /// Removes a queue made on demand if it is empty, and then likewise its ancestors.
    pub fn remove_if_idle(&mut self, mut key: QueueKey) {
        while let Some(queue @ &Queue { parent: Some(parent), made_on_demand: true, .. }) =
            self.queues.get(key)
            && queue.app_counts.all == 0
            && queue.children.is_empty()
        {
            self.remove(key);
            key = parent;
        }
    }

    /// Takes the queues that have become empty, each with the time after which to try to remove it.
    pub fn drain_newly_idle(&mut self) -> impl Iterator<Item = (QueueKey, Duration)> {
        self.newly_idle.drain(..)
    }

    /// Takes note of a new label, whose `partition` is either the next index or that of a removed label.
    pub fn add_partition(&mut self, partition: PartitionIndex, label: &str) {
        if partition == self.partitions.len() {
            self.partitions.push(Default::default());
            for queue in self.queues.values_mut() {
                let mut added = QueuePartition::default();
                added.load.active_users = queue.partitions[0].load.active_users;
                added.load.active_weight = queue.partitions[0].load.active_weight;
                queue.partitions.push(added);
            }
            self.users.values_mut().for_each(|user| user.partitions.push(Default::default()));
        }
        self.partitions[partition] = (label.into(), Resources::ZERO);
        self.needs_sizing = true;
    }
}

/// Sizing: working out every queue's amounts, after a change to the tree or to the cluster's size.
impl QueueTree {
    pub fn needs_sizing(&self) -> bool {
        self.needs_sizing
    }

    pub fn request_sizing(&mut self) {
        self.needs_sizing = true;
    }

    /// Sizes every queue. For each partition, `divide` sets the entitlements of the queues that it is given.
    pub fn size(
        &mut self,
        partitions: &[Partition],
        divide: impl Fn(&mut Self, &[QueueKey], PartitionIndex),
    ) {
        let top_down = self.top_down();
        for &key in &top_down {
            self.number_children(key);
            self.weigh_users(key);
        }
        for (partition, Partition { label, total, .. }) in partitions.iter().enumerate() {
            self.partitions[partition].1 = total.clone();
            for queue in self.queues.values_mut() {
                queue.partitions[partition].accessible = queue.settings.may_use(label);
            }
            divide(self, &top_down, partition);
            top_down.iter().for_each(|&key| self.derive_limits(key, partition));
        }
        self.blocked_count = 0;
        self.needs_sizing = false;
        self.needs_fair_shares = self.config.conventions.has_fair_shares;
    }

    /// Lets the mode set a queue's entitlement, while it divides a partition.
    pub fn entitlement_mut(&mut self, key: QueueKey, partition: PartitionIndex) -> &mut Entitlement {
        &mut self.queues[key].partitions[partition].entitlement
    }

    /// Whether the fair shares are out of date.
    pub fn needs_fair_shares(&self) -> bool {
        self.needs_fair_shares
    }

    pub fn take_needs_fair_shares(&mut self) -> bool {
        std::mem::take(&mut self.needs_fair_shares)
    }

    fn number_children(&mut self, key: QueueKey) {
        let mut children = self.queues[key].children.clone();
        if self.config.conventions.breaks_ties_by_name {
            children.sort_by_key(|&child| &self.queues[child].path);
        }
        (0..).zip(children).for_each(|(position, child)| self.queues[child].position = position);
    }

    fn weigh_users(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        let mut active_weight = 0.0;
        for (name, &user) in &queue.users {
            let user = &mut self.users[user];
            user.weight = queue.settings.user_weight(name);
            if user.is_active {
                active_weight += f64::from(user.weight);
            }
        }
        queue.partitions.iter_mut().for_each(|own| own.load.active_weight = active_weight);
    }

    fn derive_limits(&mut self, key: QueueKey, partition: PartitionIndex) {
        let queue = &self.queues[key];
        let above = queue.parent.map(|parent| &self[(parent, partition)]);
        let is_restricted_above = above.is_some_and(|above| above.is_restricted);

        let maximum = &queue.partitions[partition].entitlement.maximum;
        let maximum_above = above.map_or(self.total(partition), |above| &above.entitlement.maximum);
        let rounded = self.config.round_limit(maximum.clone());
        let binds = |resource| maximum.get(resource) < maximum_above.get(resource);
        let bound = |resource| if binds(resource) { rounded.get(resource) } else { i64::MAX };
        let width = self.config.calculator.width;
        let limit = (0..width).any(binds).then(|| Resources::from_fn(width, bound));

        let users = queue.settings.users.as_ref();
        let user_rule =
            users.map(|users| self.user_rule(key, partition, users.percent_min.value, users.factor.value));

        let own = &mut self.queues[key].partitions[partition];
        own.is_restricted = is_restricted_above || limit.is_some() || !own.accessible;
        own.limit = limit;
        own.user_rule = user_rule;
        own.load.blocked_headroom = None;
        self.add_up_user_shares(key, partition);
    }
}
