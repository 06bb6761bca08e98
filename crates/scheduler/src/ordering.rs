//! Ordering policies: whose turn it is among sibling queues, and among the applications of a leaf.
//!
//! A policy is a function from a queue or an application to a [`Rank`], and the lowest rank is served first.
//! To add a policy:
//!
//! 1. Add a variant to [`Order`], and an arm to both [`queue_rank`] and [`app_rank`]. For a policy that applies
//!    at only one level, the other arm names the order to fall back on.
//! 2. Follow the compiler to the other matches on `Order`: its own methods, which say how shares and preemption
//!    treat it, each mode's `parent_order`, and the reports and pages that name it.
//! 3. Let a file select it, in `conf/src/policy/capacity/queue.rs` and `conf/src/policy/fair/queue.rs`.
//! 4. Add it to the random policies in `properties/policies.rs`, and to `docs/queues.md`.
//!
//! A rank is worked out again when its owner's usage or asks change, or when the queues or the cluster's size do.
//! A policy that depends on the time needs a `Timer` that marks each application as stale.

use mohair_model::Resources;

use crate::apps::App;
use crate::calculator::share;
use crate::index::Rank;
use crate::keys::{PartitionIndex, QueueKey, UNLABELLED};
use crate::policy::Order;
use crate::queues::QueueTree;
use crate::usage::UsageKind;

/// The rank of a queue among its siblings, under the order of their parent.
pub(crate) fn queue_rank(queues: &QueueTree, key: QueueKey, partition: PartitionIndex) -> Rank {
    let queue = &queues[key];
    let own = &queue.partitions[partition];
    let contender = || Contender {
        used: &own.load.usage[UsageKind::Charged],
        minimum: &own.entitlement.guarantee,
        demand_mb: own.demand_mb,
        weight: queue.settings.weight.into(),
        tie: queue.position,
    };
    match queues[queue.parent.expect("the root has no rank")].order {
        Order::Utilization | Order::Fifo => utilization_rank(queues, key, partition, 0),
        Order::PriorityUtilization => utilization_rank(queues, key, partition, queue.settings.priority),
        Order::Fair => contender().fair_rank(),
        Order::Drf => contender().drf_rank(queues, partition),
    }
}

/// The rank of an application in its leaf, under the order of that leaf.
pub(crate) fn app_rank(queues: &QueueTree, app: &App, partition: PartitionIndex) -> Rank {
    let contender = || {
        let used = &app.usage(partition)[UsageKind::Charged];
        let demand_mb = used.memory_mb().saturating_add(app.partitions[partition].pending_mb);
        let is_size_based = queues.config().conventions.size_based_weight;
        let weight = if is_size_based { (demand_mb as f64 + 1.0).log2() } else { 1.0 };
        Contender { used, minimum: const { &Resources::ZERO }, demand_mb, weight, tie: app.arrival }
    };
    match queues[app.leaf].order {
        Order::Fifo | Order::Utilization | Order::PriorityUtilization => {
            Rank::new(highest_first(app.priority), [0.0; 2], app.arrival)
        }
        Order::Fair => contender().fair_rank(),
        Order::Drf => contender().drf_rank(queues, partition),
    }
}

/// The rank of an application that would borrow idle nodes. They go to whoever has the least of them.
pub(crate) fn borrower_rank(app: &App) -> Rank {
    let labelled = app.partitions.iter().skip(UNLABELLED + 1);
    let borrowed_mb = labelled.map(|own| own.usage[UsageKind::Charged].memory_mb() as f64).sum();
    Rank::new(0, [borrowed_mb, 0.0], app.arrival)
}

/// Ranks queues with a guarantee before those without, and those below it before those above. Then come the
/// higher priority, the lower utilization and the larger guarantee.
fn utilization_rank(queues: &QueueTree, key: QueueKey, partition: PartitionIndex, priority: i32) -> Rank {
    let own = &queues[(key, partition)];
    let is_guaranteed = own.entitlement.fraction > 0.0;
    let utilization = if is_guaranteed {
        queues.utilization(key, partition)
    } else {
        queues.config().calculator.ratio(own.load.usage.taken(), queues.total(partition))
    };
    let tier =
        u64::from(!is_guaranteed) << 33 | u64::from(utilization >= 1.0) << 32 | highest_first(priority);
    Rank::new(tier, [utilization.into(), 1.0 - f64::from(own.entitlement.fraction)], queues[key].position)
}

fn highest_first(priority: i32) -> u64 {
    i32::MAX.abs_diff(priority).into()
}

/// What the fair orders look at, in a queue or an application. Hadoop's `Schedulable`.
///
/// Both orders rank those below their minimum first, then those with a weight, and then the rest.
struct Contender<'a> {
    used: &'a Resources,
    minimum: &'a Resources,
    demand_mb: i64,
    weight: f64,
    tie: u64,
}

impl Contender<'_> {
    const BELOW_MINIMUM: u64 = 0;

    /// The tier of a contender that has its minimum, and the weight that its usage is divided by.
    fn tier_and_weight(&self) -> (u64, f64) {
        if self.weight > 0.0 { (1, self.weight) } else { (2, 1.0) }
    }

    /// Hadoop's `FairSharePolicy`, which looks only at memory.
    fn fair_rank(&self) -> Rank {
        let (tier, weight) = self.tier_and_weight();
        let used_mb = self.used.memory_mb();
        let owed_mb = self.minimum.memory_mb().min(self.demand_mb);
        if used_mb < owed_mb {
            Rank::new(
                Self::BELOW_MINIMUM,
                [used_mb as f64 / owed_mb as f64, used_mb as f64 / weight],
                self.tie,
            )
        } else {
            Rank::new(tier, [used_mb as f64 / weight, 0.0], self.tie)
        }
    }

    /// Hadoop's `DominantResourceFairnessPolicy`, which looks at the two largest shares.
    fn drf_rank(&self, queues: &QueueTree, partition: PartitionIndex) -> Rank {
        let (tier, weight) = self.tier_and_weight();
        let total = queues.total(partition);
        let resources @ [dominant, _] = queues.config().calculator.two_largest(self.used, total);
        if self.used.get(dominant) < self.minimum.get(dominant) {
            let of_minimum = |resource| self.used.get(resource) as f64 / self.minimum.get(resource) as f64;
            Rank::new(Self::BELOW_MINIMUM, resources.map(of_minimum), self.tie)
        } else {
            Rank::new(tier, resources.map(|resource| share(self.used, total, resource) / weight), self.tie)
        }
    }
}
