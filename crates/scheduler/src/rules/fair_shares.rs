//! The FairScheduler's minima, maxima and shares. Shares drive limits and preemption, not the order.

use mohair_model::{MEMORY, Resources};

use crate::policy::Order;
use crate::state::{App, Part, QueueKey, Scheduler};

/// One child's say in the division of one resource, in Hadoop's whole numbers.
struct Claimant {
    weight: f64,
    minimum: i64,
    maximum: i64,
}

impl Scheduler {
    pub(crate) fn size_fair_queue(&mut self, queue: QueueKey, part: Part) {
        let (share, total) = (self.share(queue, part), &self.partitions[part].total);
        let minimum = share.and_then(|share| share.guarantee.as_ref());
        let minimum = minimum.map_or(Resources::ZERO, |given| self.resolve(&given.value, total, 0));
        let maximum = share.and_then(|share| share.maximum.as_ref());
        let maximum = maximum.map_or(total.clone(), |given| self.resolve(&given.value, total, i64::MAX));
        let above = self.queues[queue].parent.map_or(total, |parent| &self.lane(parent, part).maximum);
        let (maximum, fraction) =
            (maximum.each_max(&minimum).each_min(above), self.math.ratio(&minimum, total));
        let lane = &mut self.queues[queue].lanes[part];
        (lane.guarantee, lane.maximum, lane.fraction) = (minimum, maximum, fraction);
    }

    /// Divides `available` among the children of `parent`, or only among those that run something.
    pub(crate) fn fair_division(
        &self,
        parent: QueueKey,
        part: Part,
        available: &Resources,
        steady: bool,
    ) -> Vec<Resources> {
        let queue = &self.queues[parent];
        let mut shares = vec![Resources::ZERO; queue.children.len()];
        let is_divided = |&(resource, _): &(usize, _)| resource == MEMORY || queue.order == Order::Drf;
        for (resource, kind) in self.policy.types.iter().filter(is_divided) {
            let claimant = |&child: &QueueKey| {
                let (child, lane) = (&self.queues[child], self.lane(child, part));
                let whole = |amounts: &Resources| {
                    if steady || child.running > 0 { amounts.get(resource) / kind.scale() } else { 0 }
                };
                let weight = f64::from(child.settings.weight).max(0.0);
                Claimant { weight, minimum: whole(&lane.guarantee), maximum: whole(&lane.maximum) }
            };
            let claimants: Vec<_> = queue.children.iter().map(claimant).collect();
            let rate = fair_rate(&claimants, available.get(resource) / kind.scale());
            for (share, claimant) in shares.iter_mut().zip(&claimants) {
                share.set(resource, claimant.at(rate).saturating_mul(kind.scale()));
            }
        }
        shares
    }

    /// An application's part of its leaf's instantaneous share.
    pub(crate) fn app_share(&self, app: &App, part: Part) -> Resources {
        let (leaf, share) = (&self.queues[app.leaf], &self.lane(app.leaf, part).fair_share);
        let first = || leaf.apps.values().map(|&key| &self.apps[key]).find(|app| app.is_running());
        match leaf.order {
            _ if !app.is_running() => Resources::ZERO,
            Order::Fifo if first().is_some_and(|first| first.id == app.id) => share.clone(),
            Order::Fifo => Resources::ZERO,
            _ => self.math.in_wholes(share, |amount| (amount / f64::from(leaf.running)).ceil()),
        }
    }

    /// Compares as the policy of `leaf` does: on the dominant share under `drf`, and otherwise on memory.
    pub(crate) fn is_below(
        &self,
        leaf: QueueKey,
        part: Part,
        amounts: &Resources,
        bound: &Resources,
    ) -> bool {
        match self.queues[leaf].order {
            Order::Drf => self.math.compare(amounts, bound, &self.partitions[part].total).is_lt(),
            _ => amounts.memory_mb() < bound.memory_mb(),
        }
    }
}

impl Claimant {
    fn at(&self, rate: f64) -> i64 {
        ((self.weight * rate) as i64).max(self.minimum).min(self.maximum)
    }
}

/// The least amount per unit of weight at which the claimants take all that is available, or all they can.
fn fair_rate(claimants: &[Claimant], available: i64) -> f64 {
    let taken = |rate| claimants.iter().fold(0_i64, |sum, claimant| sum.saturating_add(claimant.at(rate)));
    let target = available.min(taken(f64::MAX));
    let (mut low, mut high) = (0.0, 1.0);
    while taken(high) < target {
        high = f64::min(high * 2.0, f64::MAX);
    }
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if taken(middle) < target { low = middle } else { high = middle }
    }
    high
}
