//! The FairScheduler's minima, maxima and shares. The shares drive limits and preemption, but not the order.

use mohair_model::{MEMORY, Resources};

use crate::apps::App;
use crate::keys::{PartitionIndex, QueueKey};
use crate::queues::{Queue, QueueTree};
use crate::state::SchedulerState;

/// Sets every queue's minimum and maximum, and then its steady share.
pub(super) fn divide(queues: &mut QueueTree, top_down: &[QueueKey], partition: PartitionIndex) {
    for &key in top_down {
        let (minimum, maximum) = bounds(queues, key, partition);
        let entitlement = queues.entitlement_mut(key, partition);
        entitlement.guarantee = minimum;
        entitlement.maximum = maximum;
    }
    set_steady_share(queues, queues.root(), partition, queues.total(partition).clone());
    for &parent in top_down {
        let available = &queues[(parent, partition)].entitlement.steady_share;
        for (child, share) in divide_among(queues, parent, partition, available, |_| true) {
            set_steady_share(queues, child, partition, share);
        }
    }
}

fn set_steady_share(queues: &mut QueueTree, key: QueueKey, partition: PartitionIndex, share: Resources) {
    let fraction = queues.config().calculator.ratio(&share, queues.total(partition));
    let entitlement = queues.entitlement_mut(key, partition);
    entitlement.steady_share = share;
    entitlement.fraction = fraction;
}

/// A queue's minimum and maximum. A minimum above the maximum raises it, though never above the parent's.
fn bounds(queues: &QueueTree, key: QueueKey, partition: PartitionIndex) -> (Resources, Resources) {
    let calculator = &queues.config().calculator;
    let total = queues.total(partition);
    let configured = queues.configured_share(key, partition);
    let minimum = configured.and_then(|share| share.guarantee.as_ref());
    let minimum = minimum.map_or(Resources::ZERO, |given| calculator.resolve(&given.value, total, 0));
    let maximum = configured.and_then(|share| share.maximum.as_ref());
    let maximum = maximum.map_or(total.clone(), |given| calculator.resolve(&given.value, total, i64::MAX));
    let above = queues[key].parent.map_or(total, |parent| &queues[(parent, partition)].entitlement.maximum);
    let maximum = maximum.each_max(&minimum).each_min(above);
    (minimum, maximum)
}

/// Sets every queue's instantaneous share, and returns the queues whose share has changed.
pub(super) fn update(queues: &mut QueueTree, partition: PartitionIndex) -> Vec<QueueKey> {
    let mut changed = Vec::new();
    queues.entitlement_mut(queues.root(), partition).fair_share = queues.total(partition).clone();
    for parent in queues.top_down() {
        let available = &queues[(parent, partition)].entitlement.fair_share;
        for (child, share) in
            divide_among(queues, parent, partition, available, |child| child.app_counts.running > 0)
        {
            let entitlement = queues.entitlement_mut(child, partition);
            if entitlement.fair_share != share {
                entitlement.fair_share = share;
                changed.push(child);
            }
        }
    }
    changed
}

/// Divides `available` among the children of `parent`. A child that does not `take_part` gets nothing.
fn divide_among(
    queues: &QueueTree,
    parent: QueueKey,
    partition: PartitionIndex,
    available: &Resources,
    takes_part: fn(&Queue) -> bool,
) -> Vec<(QueueKey, Resources)> {
    let parent = &queues[parent];
    let mut shares: Vec<_> = parent.children.iter().map(|&child| (child, Resources::ZERO)).collect();
    let types = queues.config().policy.types.iter();
    for (resource, kind) in
        types.filter(|&(resource, _)| resource == MEMORY || parent.order.uses_dominant_share())
    {
        let terms_of = |&child: &QueueKey| {
            let child = &queues[child];
            let entitlement = &child.partitions[partition].entitlement;
            let whole = |amounts: &Resources| {
                if takes_part(child) { amounts.get(resource) / kind.scale() } else { 0 }
            };
            ShareTerms {
                weight: f64::from(child.settings.weight).max(0.0),
                minimum: whole(&entitlement.guarantee),
                maximum: whole(&entitlement.maximum),
            }
        };
        let children: Vec<_> = parent.children.iter().map(terms_of).collect();
        let rate = fair_rate(&children, available.get(resource) / kind.scale());
        for ((_, share), child) in shares.iter_mut().zip(&children) {
            share.set(resource, child.share_at(rate).saturating_mul(kind.scale()));
        }
    }
    shares
}

/// What decides one child's share of one resource, in Hadoop's whole numbers.
struct ShareTerms {
    weight: f64,
    minimum: i64,
    maximum: i64,
}

impl ShareTerms {
    fn share_at(&self, rate: f64) -> i64 {
        ((self.weight * rate) as i64).max(self.minimum).min(self.maximum)
    }
}

/// The least amount per unit of weight at which the children take all that is available, or all that they can.
/// It is the binary search of Hadoop's `ComputeFairShares`.
fn fair_rate(children: &[ShareTerms], available: i64) -> f64 {
    let taken = |rate| children.iter().fold(0_i64, |sum, child| sum.saturating_add(child.share_at(rate)));
    let target = available.min(taken(f64::MAX));
    let mut low = 0.0;
    let mut high = 1.0;
    while taken(high) < target {
        high = f64::min(high * 2.0, f64::MAX);
    }
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if taken(middle) < target { low = middle } else { high = middle }
    }
    high
}

/// An application's part of its leaf's instantaneous share. In a FIFO leaf the oldest has all of it.
pub(super) fn app_share(state: &SchedulerState, app: &App, partition: PartitionIndex) -> Resources {
    let leaf = &state.queues[app.leaf];
    let share = &leaf.partitions[partition].entitlement.fair_share;
    let oldest = || leaf.apps.values().copied().find(|&key| state.apps[key].is_running());
    if !app.is_running() {
        Resources::ZERO
    } else if leaf.order.is_strict() {
        if oldest() == Some(app.key) { share.clone() } else { Resources::ZERO }
    } else {
        state
            .config
            .calculator
            .in_wholes(share, |amount| (amount / f64::from(leaf.app_counts.running)).ceil())
    }
}

/// Compares as the policy of `leaf` does: on the dominant share under `drf`, and otherwise on memory.
pub(super) fn is_below(
    queues: &QueueTree,
    leaf: QueueKey,
    partition: PartitionIndex,
    amounts: &Resources,
    bound: &Resources,
) -> bool {
    if queues[leaf].order.uses_dominant_share() {
        queues.config().calculator.compare(amounts, bound, queues.total(partition)).is_lt()
    } else {
        amounts.memory_mb() < bound.memory_mb()
    }
}
