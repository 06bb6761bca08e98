//! Whose turn it is: the rank of a queue among its siblings, of an application in its leaf, and of a node.

use mohair_model::Resources;

use super::arithmetic::share;
use crate::index::{NodeRank, Rank};
use crate::policy::{Order, Placement};
use crate::state::{App, Column, Lane, Node, Part, QueueKey, Scheduler};

/// What Fair's policies look at, in a queue or an application.
struct Contender<'a> {
    used: &'a Resources,
    minimum: &'a Resources,
    demand_mb: i64,
    weight: f64,
    tie: u64,
}

impl Scheduler {
    pub(crate) fn queue_rank(&self, key: QueueKey, parent: QueueKey, part: Part) -> Rank {
        let (queue, lane, order) = (&self.queues[key], self.lane(key, part), self.queues[parent].order);
        if self.is_fair() {
            let contender = Contender {
                used: &lane.books[Column::Used],
                minimum: &lane.guarantee,
                demand_mb: lane.demand_mb,
                weight: queue.settings.weight.into(),
                tie: queue.position,
            };
            return self.fair_rank(order, &contender, part);
        }
        let is_guaranteed = lane.fraction > 0.0;
        let total = &self.partitions[part].total;
        let used = if is_guaranteed {
            self.utilization(lane, total)
        } else {
            self.math.ratio(lane.books.taken(), total)
        };
        let priority = if order == Order::PriorityUtilization { queue.settings.priority } else { 0 };
        let tier = u64::from(!is_guaranteed) << 33 | u64::from(used >= 1.0) << 32 | highest_first(priority);
        Rank::new(tier, [used.into(), 1.0 - f64::from(lane.fraction)], queue.position)
    }

    /// Use over guarantee, where a guarantee is at least one minimum allocation.
    pub(crate) fn utilization(&self, lane: &Lane, total: &Resources) -> f32 {
        let share = |amounts| self.math.dominant_share(amounts, total);
        let taken = self.math.dominant_share(lane.books.taken(), total);
        if taken == 0.0 {
            0.0
        } else {
            (taken / share(&lane.guarantee).max(share(&self.policy.sizing.minimum))) as f32
        }
    }

    pub(crate) fn app_rank(&self, app: &App, part: Part) -> Rank {
        let (order, books) = (self.queues[app.leaf].order, &app.seats[part].books);
        if !matches!(order, Order::Fair | Order::Drf) {
            return Rank::new(highest_first(app.priority), [0.0; 2], app.arrival);
        }
        let used = &books[Column::Used];
        let demand_mb = used.memory_mb().saturating_add(app.seats[part].pending_mb);
        let by_size = self.fair_rules().is_some_and(|rules| rules.size_based_weight);
        let weight = if by_size { (demand_mb as f64 + 1.0).log2() } else { 1.0 };
        self.fair_rank(
            order,
            &Contender { used, minimum: &Resources::ZERO, demand_mb, weight, tie: app.arrival },
            part,
        )
    }

    /// Those below their minimum, then those with a weight, then the rest.
    fn fair_rank(&self, order: Order, contender: &Contender<'_>, part: Part) -> Rank {
        let &Contender { used, minimum, demand_mb, weight, tie } = contender;
        let (tier, weight) = if weight > 0.0 { (1, weight) } else { (2, 1.0) };
        if order == Order::Drf {
            let total = &self.partitions[part].total;
            let resources = self.math.two_largest(used, total);
            return if used.get(resources[0]) < minimum.get(resources[0]) {
                Rank::new(
                    0,
                    resources.map(|resource| used.get(resource) as f64 / minimum.get(resource) as f64),
                    tie,
                )
            } else {
                Rank::new(tier, resources.map(|resource| share(used, total, resource) / weight), tie)
            };
        }
        let (used_mb, owed_mb) = (used.memory_mb(), minimum.memory_mb().min(demand_mb));
        if used_mb < owed_mb {
            Rank::new(0, [used_mb as f64 / owed_mb as f64, used_mb as f64 / weight], tie)
        } else {
            Rank::new(tier, [used_mb as f64 / weight, 0.0], tie)
        }
    }

    /// Nodes with GPUs come last, which costs nothing to asks that fit only there.
    pub(crate) fn node_rank(&self, node: &Node) -> NodeRank {
        let has_gpus = self.math.gpu.is_some_and(|gpu| node.capacity.get(gpu) > 0);
        let load = self.math.dominant_share(&node.used, &node.capacity);
        let measure = if self.policy.placement == Placement::Pack { 1.0 - load } else { load };
        NodeRank::of_node(has_gpus, measure, node.arrival)
    }
}

fn highest_first(priority: i32) -> u64 {
    i32::MAX.abs_diff(priority).into()
}
