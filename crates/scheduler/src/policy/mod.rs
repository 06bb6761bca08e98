//! A site's rules for sharing its cluster. Capacity and Fair files both compile into one [`Policy`].
//!
//! Fractions are `f32` because Hadoop's are, and its rounding decides who gets the last container.
//! The scheduler accepts any policy. The `conf` crate, which reads the files, judges whether they make sense.

mod options;
mod queue;
mod routing;

use std::collections::BTreeMap;
use std::time::Duration;

use mohair_model::{MEMORY, MILLI, Origin, ResourceTypes, Resources, Sourced, VCORES};

pub use mohair_auth::Acl;
pub use options::{JobOptions, OptionError};
pub use queue::{
    Amount, Amounts, FairPreemption, OnDemand, Order, PriorityAcl, QueuePolicy, Share, UserLimits,
};
pub use routing::{Fallback, Matcher, Rule, Target};

/// The partition of nodes without a label.
pub const DEFAULT_PARTITION: &str = "";

/// Upper bounds by resource index, each with its own key. A resource that is left out is unbounded.
pub type Bounds = BTreeMap<usize, Sourced<i64>>;

/// Everything that a site configures about scheduling.
///
/// Start from [`Policy::capacity`] or [`Policy::fair`], which have Hadoop's defaults, and change the fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub types: ResourceTypes,
    pub mode: Mode,
    pub sizing: Sizing,
    /// The queue tree. Its top is always named `root`.
    pub root: QueuePolicy,
    /// The placement rules, which are tried in order. When none decides, Capacity takes the queue that was asked for, and Fair rejects.
    pub rules: Vec<Rule>,
    /// `yarn.acl.enable`.
    pub acls_enabled: bool,
    /// `yarn.cluster.max-application-priority`.
    pub priority_max: i32,
    /// How many applications each named user may run at once, in all queues together.
    pub running_max_by_user: BTreeMap<String, Sourced<u32>>,
    /// How many applications any other user may run at once.
    pub running_max_per_user: Option<Sourced<u32>>,
    /// `yarn.node-labels.enabled`.
    pub labels_enabled: bool,
    pub placement: Placement,
    pub locality: Locality,
    /// The settings of preemption, or `None` when it is off.
    pub preemption: Option<Preemption>,
    /// `yarn.nodemanager.resource.cpu-ycus-per-core`.
    pub ycus_per_core: u32,
}

/// Which of Hadoop's two schedulers the policy follows, with the settings that only that one has.
#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Capacity(CapacityRules),
    Fair(Box<FairRules>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityRules {
    pub calculator: Calculator,
    /// Where the calculator was chosen.
    pub calculator_origin: Origin,
    /// `legacy-queue-mode.enabled`. When off, siblings and resources may mix the forms of [`Amount`].
    pub legacy_queue_mode: bool,
    /// `maximum-applications`, which leaves without a limit of their own divide by their capacity.
    pub applications_max: Sourced<u32>,
    /// `queue-mappings-override.enable`: the rules apply even when the submitter names a queue.
    pub rules_override_submitter: bool,
    /// `reservations-continue-look-all-nodes`: a reservation may be traded for another node with room.
    pub trade_reservations: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calculator {
    /// `DefaultResourceCalculator`: only memory counts, and each container is charged one vcore.
    MemoryOnly,
    /// `DominantResourceCalculator`.
    Dominant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FairRules {
    /// The file-wide defaults: the settings of a queue made under a parent without [`OnDemand`].
    pub undeclared_queue: QueuePolicy,
    /// `sizebasedweight`: an application's weight grows with its demand.
    pub size_based_weight: bool,
    /// `yarn.scheduler.reservation-threshold.increment-multiple`: a smaller ask than this reserves no node.
    pub reservation_increments_min: f32,
    /// `reservable-nodes`: the fraction of the nodes that one application may reserve.
    pub reservable_nodes: f32,
}

/// How an ask becomes a container's size: `min(round_up(max(ask, minimum), step), maximum)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizing {
    pub minimum: Resources,
    /// Sizes are rounded up to a multiple of this: Capacity's minimum, or Fair's increment. Zero means no rounding.
    pub step: Resources,
    /// What set the minimum and the step, by resource.
    pub origins: BTreeMap<usize, [Origin; 2]>,
    pub maximum: Bounds,
    /// How long after start-up the maximum also shrinks to the largest node.
    pub shrink_to_nodes_after: Duration,
}

/// `mohair.scheduler.placement`: which node a container goes to, among those with room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// A container goes to the emptiest node.
    #[default]
    Spread,
    /// A container goes to the fullest node.
    Pack,
}

/// How long an ask waits for the hosts and racks that it names.
///
/// Hadoop counts missed offers. Every node makes one offer in each `heartbeat`, which turns a count into a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Locality {
    /// `yarn.resourcemanager.nodemanagers.heartbeat-interval-ms`.
    pub heartbeat: Duration,
    /// The wait for a named host, before any node of a named rack will do.
    pub host_wait: Sourced<Wait>,
    /// The further wait before any node will do.
    pub rack_wait: Sourced<Wait>,
}

/// The ways in which a wait for locality can be configured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// Capacity's `node-locality-delay` and `rack-locality-additional-delay`. Zero is no wait.
    Offers(u32),
    /// Fair's `locality.threshold.node` and `.rack`.
    FractionOfNodes(f32),
    /// Fair's `locality-delay-node-ms` and `locality-delay-rack-ms`.
    Time(Duration),
    /// Capacity's `rack-locality-additional-delay` at -1: the wait grows with the containers and places asked for.
    ByAskSize,
}

/// The pace and the thresholds of preemption.
#[derive(Clone, Debug, PartialEq)]
pub struct Preemption {
    /// The pause between rounds: Capacity's `monitoring_interval`, Fair's `update-interval-ms`.
    pub interval: Duration,
    /// The time from a container's warning to its kill.
    pub wait_before_kill: Duration,
    /// The fraction of a partition that one round may take.
    pub round_max: f32,
    /// A queue is left alone until it passes its guarantee by this fraction.
    pub ignored_excess: f32,
    /// The fraction of a queue's excess that one round may take.
    pub excess_per_round: f32,
    /// Nothing is taken while the cluster's use is at or below this fraction.
    pub utilization_min: f32,
    /// When set, no container is warned or killed.
    pub observe_only: bool,
    /// Capacity's `intra-queue-preemption`.
    pub within_queue: Option<WithinQueue>,
}

/// The settings of preemption among the applications of one leaf.
#[derive(Clone, Debug, PartialEq)]
pub struct WithinQueue {
    /// `minimum-threshold`: the fraction of its guarantee that a queue must use first.
    pub utilization_min: f32,
    /// `max-allowable-limit`: the fraction of its guarantee that one round may take.
    pub round_max: f32,
    /// `priority_first`: a higher priority may push another user below their limit.
    pub priority_first: bool,
}

impl Policy {
    /// Hadoop's defaults for the CapacityScheduler, around the given tree.
    pub fn capacity(root: QueuePolicy) -> Self {
        let key = |name: &str| format!("yarn.scheduler.capacity.{name}");
        let minimum = Resources::new(1024, MILLI);
        let maximum = [
            (MEMORY, Sourced::default_of("yarn.scheduler.maximum-allocation-mb", 8192)),
            (VCORES, Sourced::default_of("yarn.scheduler.maximum-allocation-vcores", 4 * MILLI)),
        ];
        Self {
            types: ResourceTypes::default(),
            mode: Mode::Capacity(CapacityRules {
                calculator: Calculator::MemoryOnly,
                calculator_origin: Origin::default_of(&key("resource-calculator")),
                legacy_queue_mode: true,
                applications_max: Sourced::default_of(&key("maximum-applications"), 10_000),
                rules_override_submitter: false,
                trade_reservations: true,
            }),
            sizing: Sizing {
                step: minimum.clone(),
                minimum,
                origins: BTreeMap::new(),
                maximum: maximum.into(),
                shrink_to_nodes_after: Duration::from_secs(10),
            },
            root,
            rules: Vec::new(),
            acls_enabled: false,
            priority_max: 0,
            running_max_by_user: BTreeMap::new(),
            running_max_per_user: None,
            labels_enabled: false,
            placement: Placement::Spread,
            locality: Locality {
                heartbeat: Duration::from_secs(1),
                host_wait: Sourced::default_of(&key("node-locality-delay"), Wait::Offers(40)),
                rack_wait: Sourced::default_of(&key("rack-locality-additional-delay"), Wait::ByAskSize),
            },
            preemption: None,
            ycus_per_core: 720,
        }
    }

    /// Hadoop's defaults for the FairScheduler, around the given tree.
    pub fn fair(root: QueuePolicy) -> Self {
        let no_wait = |level: &str| {
            Sourced::default_of(&format!("yarn.scheduler.fair.locality.threshold.{level}"), Wait::Offers(0))
        };
        Self {
            mode: Mode::Fair(Box::new(FairRules {
                undeclared_queue: QueuePolicy::fair(""),
                size_based_weight: false,
                reservation_increments_min: 2.0,
                reservable_nodes: 0.05,
            })),
            rules: vec![Rule::to_queue("%specified", true), Rule::to_queue("root.%user", true)],
            locality: Locality {
                heartbeat: Duration::from_secs(1),
                host_wait: no_wait("node"),
                rack_wait: no_wait("rack"),
            },
            ..Self::capacity(root)
        }
    }
}

impl Preemption {
    /// Hadoop's defaults for the CapacityScheduler.
    pub fn capacity() -> Self {
        Self {
            interval: Duration::from_secs(3),
            wait_before_kill: Duration::from_secs(15),
            round_max: 0.1,
            ignored_excess: 0.1,
            excess_per_round: 0.2,
            utilization_min: 0.0,
            observe_only: false,
            within_queue: None,
        }
    }

    /// Hadoop's defaults for the FairScheduler.
    pub fn fair() -> Self {
        Self {
            interval: Duration::from_millis(500),
            round_max: 1.0,
            ignored_excess: 0.0,
            excess_per_round: 1.0,
            utilization_min: 0.8,
            ..Self::capacity()
        }
    }
}
