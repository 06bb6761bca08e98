//! The settings of one queue.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mohair_model::{Origin, Sourced};

use super::{Acl, Bounds, DEFAULT_PARTITION, JobOptions};

/// A queue and its subtree. A field marked *inherited* takes the parent's value when it is not set;
/// every other field holds the value in force, with file-wide defaults already applied.
#[derive(Clone, Debug, PartialEq)]
pub struct QueuePolicy {
    /// The last segment of the queue's path.
    pub name: String,
    /// Where the queue is declared.
    pub origin: Origin,
    pub children: Vec<QueuePolicy>,
    /// The queue takes no applications even while it has no children, as with Fair's `type="parent"`.
    pub declared_parent: bool,
    /// When set, the queue is a parent that gains children as applications ask for them.
    pub on_demand: Option<Box<OnDemand>>,
    /// The queue's share of each partition, by label. Without an entry a queue has no guarantee there, and no maximum of its own.
    pub shares: BTreeMap<String, Share>,
    /// Fair's `weight`. Capacity's weights are guarantees: see [`Amount::Weight`].
    pub weight: f32,
    /// The order among the queue's children, or among its applications.
    pub order: Order,
    /// The queue's rank under a parent ordered by [`Order::PriorityUtilization`].
    pub priority: i32,
    /// The setting that stopped the queue. A stopped queue and its subtree take no new applications.
    pub stopped: Option<Origin>,
    /// Who may submit. Permission on any ancestor is enough. Without an ACL, the root allows everyone and
    /// other queues allow nobody.
    pub submit_acl: Option<Sourced<Acl>>,
    /// Who administers the queue and its applications. The rules of `submit_acl` apply.
    pub administer_acl: Option<Sourced<Acl>>,
    /// *Inherited*, resource by resource: the largest container.
    pub container_max: Bounds,
    /// The part of the queue that ApplicationMasters may use, from 0 to 1. `None` is no limit.
    pub master_fraction: Option<Sourced<f32>>,
    /// Capacity's limits on each user of a leaf.
    pub users: Option<UserLimits>,
    /// Capacity's `maximum-applications`: further applications are rejected.
    pub applications_max: Option<Sourced<u32>>,
    /// `max-parallel-apps` or `maxRunningApps`: further applications in the subtree wait.
    pub running_max: Option<Sourced<u32>>,
    /// *Inherited*: the longest that an application may live. `Some(None)` is an explicit "no limit".
    pub lifetime_max: Option<Option<Duration>>,
    /// *Inherited*: the lifetime of an application that asks for none. The maximum caps it.
    pub lifetime_default: Option<Option<Duration>>,
    /// `default-application-priority`.
    pub priority_default: i32,
    pub priority_acls: Vec<PriorityAcl>,
    /// *Inherited*: the labels that the queue may use, where `*` is all of them. The root may use all.
    pub labels: Option<Sourced<BTreeSet<String>>>,
    /// *Inherited*: the label of asks that name none.
    pub label_default: Option<Sourced<String>>,
    /// *Inherited*: whether the queue's containers may be preempted. Under Fair, `false` binds the whole subtree.
    pub preemptable: Option<bool>,
    /// *Inherited*: whether the queue's applications may preempt one another.
    pub preemptable_within: Option<bool>,
    pub fair_preemption: FairPreemption,
    /// *Inherited*, option by option: defaults for applications without the tag.
    pub job_options: JobOptions,
}

/// What a queue gets of one partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    /// Capacity's `capacity`, or Fair's `minResources`.
    pub guarantee: Option<Sourced<Amounts>>,
    /// Capacity's `maximum-capacity`, or Fair's `maxResources`.
    pub maximum: Option<Sourced<Amounts>>,
    /// Replaces [`QueuePolicy::master_fraction`] in this partition.
    pub master_fraction: Option<Sourced<f32>>,
}

/// A guarantee or a maximum, as a file writes it.
#[derive(Clone, Debug, PartialEq)]
pub enum Amounts {
    /// One amount serves for every resource, as in `12.5` or `2w`.
    Uniform(Amount),
    /// Each resource has an amount, by its index. A resource that is left out is zero in a guarantee and unbounded in a maximum.
    Each(BTreeMap<usize, Amount>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// An amount in the units of [`mohair_model::Resources`].
    Absolute(i64),
    /// A percentage from 0 to 100: of the parent's guarantee or maximum under Capacity, and of the cluster under Fair.
    Percent(f32),
    /// A weight, by which siblings divide what absolute amounts and percentages leave.
    Weight(f32),
}

/// An ordering policy, which says who is served first. The crate's `ordering` module implements each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// In a Capacity parent, the child that uses the least of its guarantee comes first.
    Utilization,
    /// As `Utilization`, except that a higher [`QueuePolicy::priority`] comes first on each side of 100%.
    PriorityUtilization,
    /// In a leaf, the higher priority comes first, and then the earlier submission.
    Fifo,
    /// Those below their minimum come first, and then whoever uses the least memory for their weight.
    Fair,
    /// As `Fair`, but by the dominant share in place of memory.
    Drf,
}

/// The settings from which a Capacity leaf's limit on each user follows.
#[derive(Clone, Debug, PartialEq)]
pub struct UserLimits {
    /// `minimum-user-limit-percent`.
    pub percent_min: Sourced<f32>,
    /// `user-limit-factor`. Below zero there is no cap.
    pub factor: Sourced<f32>,
    /// `user-settings.<user>.weight`, *inherited* user by user.
    pub weights: BTreeMap<String, f32>,
}

/// One entry of `acl_application_max_priority`.
#[derive(Clone, Debug, PartialEq)]
pub struct PriorityAcl {
    pub acl: Acl,
    pub priority_max: i32,
    pub priority_default: Option<i32>,
}

/// When a Fair queue may preempt. Each field is *inherited*. If no queue sets it, a timeout is never reached,
/// and the threshold is one half.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FairPreemption {
    pub below_minimum_for: Option<Duration>,
    pub below_share_for: Option<Duration>,
    pub share_threshold: Option<f32>,
}

/// Templates for queues made on demand. Their names are ignored.
#[derive(Clone, Debug, PartialEq)]
pub struct OnDemand {
    pub leaf: QueuePolicy,
    /// The template for a missing queue between this one and a new leaf. Its own `on_demand` governs the next level.
    pub parent: Option<QueuePolicy>,
    pub children_max: Option<Sourced<u32>>,
    /// How long a new queue may stay empty before it is removed.
    pub idle_max: Option<Duration>,
}

impl QueuePolicy {
    /// A leaf with the CapacityScheduler's defaults and no guarantee. `path` names the default keys.
    pub fn capacity(path: &str) -> Self {
        let key = |name: &str| format!("yarn.scheduler.capacity.{path}.{name}");
        let parent = path.rsplit_once('.').map_or(path, |(parent, _)| parent);
        Self {
            origin: Origin::default_of(&format!("yarn.scheduler.capacity.{parent}.queues")),
            order: Order::Fifo,
            master_fraction: Some(Sourced::default_of(&key("maximum-am-resource-percent"), 0.1)),
            users: Some(UserLimits {
                percent_min: Sourced::default_of(&key("minimum-user-limit-percent"), 100.0),
                factor: Sourced::default_of(&key("user-limit-factor"), 1.0),
                weights: BTreeMap::new(),
            }),
            ..Self::fair(path)
        }
    }

    /// A leaf with the FairScheduler's defaults.
    pub fn fair(path: &str) -> Self {
        Self {
            name: path.rsplit_once('.').map_or(path, |(_, name)| name).to_owned(),
            origin: Origin::default_of("queue"),
            children: Vec::new(),
            declared_parent: false,
            on_demand: None,
            shares: BTreeMap::new(),
            weight: 1.0,
            order: Order::Fair,
            priority: 0,
            stopped: None,
            submit_acl: None,
            administer_acl: None,
            container_max: Bounds::new(),
            master_fraction: Some(Sourced::default_of("maxAMShare", 0.5)),
            users: None,
            applications_max: None,
            running_max: None,
            lifetime_max: None,
            lifetime_default: None,
            priority_default: 0,
            priority_acls: Vec::new(),
            labels: None,
            label_default: None,
            preemptable: None,
            preemptable_within: None,
            fair_preemption: FairPreemption::default(),
            job_options: JobOptions::default(),
        }
    }

    pub fn is_leaf(&self) -> bool {
        self.children.is_empty() && !self.declared_parent && self.on_demand.is_none()
    }

    /// Fills in what is *inherited* from a parent whose own settings are complete.
    pub(crate) fn inherit(&mut self, parent: &Self) {
        inherit_entries(&mut self.container_max, &parent.container_max);
        if let (Some(users), Some(above)) = (&mut self.users, &parent.users) {
            inherit_entries(&mut users.weights, &above.weights);
        }
        self.stopped = self.stopped.take().or_else(|| parent.stopped.clone());
        self.lifetime_max = self.lifetime_max.or(parent.lifetime_max);
        self.lifetime_default = self.lifetime_default.or(parent.lifetime_default);
        self.labels = self.labels.take().or_else(|| parent.labels.clone());
        self.label_default = self.label_default.take().or_else(|| parent.label_default.clone());
        self.preemptable = self.preemptable.or(parent.preemptable);
        self.preemptable_within = self.preemptable_within.or(parent.preemptable_within);
        let own = &mut self.fair_preemption;
        let above = parent.fair_preemption;
        own.below_minimum_for = own.below_minimum_for.or(above.below_minimum_for);
        own.below_share_for = own.below_share_for.or(above.below_share_for);
        own.share_threshold = own.share_threshold.or(above.share_threshold);
        self.job_options.inherit(&parent.job_options);
    }

    pub(crate) fn user_weight(&self, user: &str) -> f32 {
        self.users.as_ref().and_then(|users| users.weights.get(user)).copied().unwrap_or(1.0)
    }

    pub(crate) fn may_use(&self, label: &str) -> bool {
        let lists =
            |labels: &Sourced<BTreeSet<String>>| labels.value.contains("*") || labels.value.contains(label);
        label == DEFAULT_PARTITION || self.labels.as_ref().is_none_or(lists)
    }

    /// The queue's share of the nodes without a label.
    pub fn default_share(&mut self) -> &mut Share {
        self.shares.entry(DEFAULT_PARTITION.to_owned()).or_default()
    }
}

impl Order {
    /// Whether the order compares dominant shares. Fair shares then cover every resource, and not only memory.
    pub(crate) fn uses_dominant_share(self) -> bool {
        match self {
            Self::Drf => true,
            Self::Utilization | Self::PriorityUtilization | Self::Fifo | Self::Fair => false,
        }
    }

    /// Whether the first application of a leaf comes before all others. It then has the leaf's whole fair share,
    /// and under `intra-queue-preemption` may take from those of lower priority.
    pub(crate) fn is_strict(self) -> bool {
        match self {
            Self::Fifo => true,
            Self::Utilization | Self::PriorityUtilization | Self::Fair | Self::Drf => false,
        }
    }
}

impl Amounts {
    /// The amount given for one resource.
    pub fn get(&self, resource: usize) -> Option<Amount> {
        match self {
            Self::Uniform(amount) => Some(*amount),
            Self::Each(amounts) => amounts.get(&resource).copied(),
        }
    }
}

pub(super) fn inherit_entries<K: Ord + Clone, V: Clone>(own: &mut BTreeMap<K, V>, above: &BTreeMap<K, V>) {
    for (key, value) in above {
        own.entry(key.clone()).or_insert_with(|| value.clone());
    }
}
