//! Snapshots of queues, nodes, labels and applications.

use std::sync::Arc;

use mohair_model::{ApplicationId, NodeId, Resources, Timestamp};

use crate::NodeSpec;
use crate::policy::{Policy, QueuePolicy};
use crate::state::{Column, Part, Partition, Phase, QueueKey, Scheduler, UNLABELLED};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub path: Arc<str>,
    /// Zero at the root.
    pub depth: usize,
    pub is_leaf: bool,
    pub made_on_demand: bool,
    pub children: Vec<Arc<str>>,
    /// With everything inherited filled in, and without its children.
    pub settings: QueuePolicy,
    /// The unlabelled partition, then each label that it may use.
    pub shares: Vec<ShareView>,
    /// Applications in the subtree that may be granted containers, and those that may not yet.
    pub active_applications: u32,
    pub pending_applications: u32,
    pub applications_max: Option<u32>,
    pub applications_max_per_user: Option<u32>,
    pub container_max: Resources,
}

/// One queue in one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct ShareView {
    pub label: Arc<str>,
    /// Capacity's guarantee, or Fair's minimum.
    pub guarantee: Resources,
    pub maximum: Resources,
    /// Fair's instantaneous and steady shares. Under Capacity both are the guarantee.
    pub fair_share: Resources,
    pub steady_share: Resources,
    /// Hadoop's capacities, from 0 to 1: of the parent's, and of the partition.
    pub capacity: f32,
    pub absolute_capacity: f32,
    pub maximum_capacity: f32,
    pub absolute_maximum_capacity: f32,
    /// Use over the guarantee or the fair share, and over the partition.
    pub used_capacity: f32,
    pub absolute_used_capacity: f32,
    pub used: Resources,
    pub reserved: Resources,
    pub pending: Resources,
    pub masters_used: Resources,
    /// Only for leaves that have such limits.
    pub masters_max: Option<Resources>,
    /// The highest that one user's limit can go. A user may pass it by one container.
    pub user_max: Option<Resources>,
    pub users: Vec<UserView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserView {
    pub name: Arc<str>,
    pub used: Resources,
    pub masters_used: Resources,
    pub limit: Option<Resources>,
    pub active_applications: u32,
    pub pending_applications: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeView {
    pub label: Arc<str>,
    pub capacity: Resources,
    pub used: Resources,
    pub reserved: Resources,
    pub containers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelView {
    pub label: Arc<str>,
    pub exclusive: bool,
    /// These count usable nodes only.
    pub nodes: u32,
    pub total: Resources,
    pub used: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppView {
    pub queue: Arc<str>,
    pub priority: i32,
    /// Whether it may be granted containers.
    pub is_active: bool,
    pub used: Resources,
    pub reserved: Resources,
    pub pending: Resources,
    pub containers: usize,
    pub reserved_containers: usize,
    pub pending_containers: u64,
}

impl Scheduler {
    /// The queues of `policy` on an idle cluster of this size, each before its subtree.
    pub fn preview(policy: Policy, cluster: &Resources) -> Vec<QueueView> {
        let mut scheduler = Self::new(policy, 0, Timestamp(0));
        let (id, rack) = (NodeId::new("cluster", 0), "/".to_owned());
        scheduler.add_node(NodeSpec { id, rack, capacity: cluster.clone(), label: String::new() });
        scheduler.refresh_limits();
        scheduler.queues()
    }

    /// Every queue, each before its subtree.
    pub fn queues(&self) -> Vec<QueueView> {
        self.tree_order().into_iter().map(|queue| self.queue_view(queue)).collect()
    }

    /// A queue by any name that a submitter could use.
    pub fn queue(&self, name: &str) -> Option<QueueView> {
        Some(self.queue_view(self.find_queue(name)?))
    }

    /// The `fair_share` of the queue's first [`ShareView`], without the cost of the rest of its view.
    pub fn fair_share(&self, queue: &str) -> Option<Resources> {
        let lane = self.lane(self.find_queue(queue)?, UNLABELLED);
        Some(if self.is_fair() { &lane.fair_share } else { &lane.guarantee }.clone())
    }

    pub fn node(&self, id: &NodeId) -> Option<NodeView> {
        let node = &self.nodes[*self.node_keys.get(id)?];
        Some(NodeView {
            label: self.partitions[node.partition].label.clone(),
            capacity: node.capacity.clone(),
            used: node.used.clone(),
            reserved: node.details().reserved.clone(),
            containers: node.tenants.len(),
        })
    }

    /// The unlabelled partition, then each label.
    pub fn labels(&self) -> Vec<LabelView> {
        let partitions = self.partitions.iter().filter(|partition| !partition.removed);
        let view = |partition: &Partition| {
            let (label, (nodes, total)) = (partition.label.clone(), partition.add_up_nodes());
            LabelView { label, exclusive: partition.exclusive, nodes, total, used: partition.used.clone() }
        };
        partitions.map(view).collect()
    }

    /// Also answers for a removed application, until its last container is released.
    pub fn application(&self, id: ApplicationId) -> Option<AppView> {
        let app = &self.apps[*self.app_keys.get(&id)?];
        let sum = |column| app.seats.iter().fold(Resources::ZERO, |sum, seat| &sum + &seat.books[column]);
        Some(AppView {
            queue: self.queues[app.leaf].path.clone(),
            priority: app.priority,
            is_active: app.phase == Phase::Active,
            used: sum(Column::Used),
            reserved: sum(Column::Reserved),
            pending: (0..self.partitions.len()).fold(Resources::ZERO, |sum, part| &sum + &app.pending(part)),
            containers: app.containers.len(),
            reserved_containers: app.reservations.len(),
            pending_containers: app.asks.values().map(|ask| u64::from(ask.count)).sum(),
        })
    }

    fn queue_view(&self, key: QueueKey) -> QueueView {
        let queue = &self.queues[key];
        let parts = (0..self.partitions.len())
            .filter(|&part| queue.lanes[part].accessible && !self.partitions[part].removed);
        let leaf = Some(key).filter(|_| queue.is_leaf());
        QueueView {
            path: queue.path.clone(),
            depth: self.lineage(key).count() - 1,
            is_leaf: queue.is_leaf(),
            made_on_demand: queue.made_on_demand,
            children: queue.children.iter().map(|&child| self.queues[child].path.clone()).collect(),
            settings: QueuePolicy::clone(&queue.settings),
            shares: parts.map(|part| self.share_view(key, part)).collect(),
            active_applications: queue.active,
            pending_applications: queue.admitted - queue.active,
            applications_max: leaf.and_then(|leaf| self.applications_max(leaf)).map(|max| max.value),
            applications_max_per_user: leaf
                .and_then(|leaf| self.applications_max_per_user(leaf))
                .map(|max| max.value),
            container_max: self.container_max(Some(key)),
        }
    }

    fn share_view(&self, key: QueueKey, part: Part) -> ShareView {
        let (queue, lane, total) = (&self.queues[key], self.lane(key, part), &self.partitions[part].total);
        let parent = queue.parent.unwrap_or(key);
        let over = |part: f32, whole: f32| if whole > 0.0 { part / whole } else { 0.0 };
        let absolute = |queue| {
            let lane = self.lane(queue, part);
            if self.is_fair() { self.math.ratio(&lane.steady_share, total) } else { lane.fraction }
        };
        let maximum = |queue| {
            let lane = self.lane(queue, part);
            lane.maximum_fraction.filter(|_| !self.is_fair()).unwrap_or(self.math.ratio(&lane.maximum, total))
        };
        let [fair_share, steady_share] = [&lane.fair_share, &lane.steady_share]
            .map(|share| if self.is_fair() { share } else { &lane.guarantee }.clone());
        let (leaf, used) =
            (Some(key).filter(|_| queue.is_leaf()), self.math.ratio(lane.books.taken(), total));
        let user_view = |(name, &user_key): (&Arc<str>, _)| {
            let user: &crate::state::User = &self.users[user_key];
            UserView {
                name: name.clone(),
                used: user.seats[part].books[Column::Used].clone(),
                masters_used: user.seats[part].books[Column::Masters].clone(),
                limit: self.user_limit(key, part, user_key),
                active_applications: user.active_apps,
                pending_applications: user.admitted - user.active_apps,
            }
        };
        ShareView {
            label: self.partitions[part].label.clone(),
            guarantee: lane.guarantee.clone(),
            maximum: lane.maximum.clone(),
            capacity: over(absolute(key), absolute(parent)),
            absolute_capacity: absolute(key),
            maximum_capacity: over(maximum(key), maximum(parent)),
            absolute_maximum_capacity: maximum(key),
            used_capacity: if self.is_fair() {
                over(used, self.math.ratio(&fair_share, total))
            } else {
                self.utilization(lane, total)
            },
            absolute_used_capacity: used,
            fair_share,
            steady_share,
            used: lane.books[Column::Used].clone(),
            reserved: lane.books[Column::Reserved].clone(),
            pending: self.pending_in(key, part),
            masters_used: lane.books[Column::Masters].clone(),
            masters_max: leaf.and_then(|leaf| {
                Some(self.master_limit(leaf, part, self.master_fraction(leaf, part)?.value))
            }),
            user_max: leaf.and_then(|leaf| self.user_limit_ceiling(leaf, part)),
            users: queue.users.iter().map(user_view).collect(),
        }
    }
}
