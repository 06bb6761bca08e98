//! The CapacityScheduler: each queue has a guarantee, and preemption takes back what others have borrowed of it.

use std::cmp::Ordering;

use mohair_model::Resources;

use super::capacity_shares;
use super::sharing::{Preemptor, Sharing, allowance_within, preempts_within, queue_ceiling};
use crate::apps::App;
use crate::config::Conventions;
use crate::keys::{AppKey, PartitionIndex, QueueKey};
use crate::policy::{CapacityRules, Order, Preemption};
use crate::queues::QueueTree;
use crate::starvation::Shortfall;
use crate::state::SchedulerState;
use crate::usage::UsageKind;

impl Sharing for CapacityRules {
    fn conventions(&self) -> Conventions {
        Conventions {
            calculator: self.calculator,
            allows_short_names: true,
            submitter_overrides_rules: !self.rules_override_submitter,
            requires_rule: false,
            undeclared_queue: None,
            idle_timeout: None,
            applications_max: Some(self.applications_max.clone()),
            move_checks_limits: false,
            parent_order: |order| match order {
                Order::Fifo | Order::Fair | Order::Drf => Order::Utilization,
                Order::Utilization | Order::PriorityUtilization => order,
            },
            breaks_ties_by_name: false,
            size_based_weight: false,
            has_fair_shares: false,
            rounds_limits: true,
            zero_maximum_refuses: false,
            blocks_headroom: true,
            charges_master_at_grant: false,
            reservable_nodes: 0.1,
            trades_reservations_at_limits: self.trade_reservations,
            exemption_binds_subtree: false,
        }
    }

    fn divide(&self, queues: &mut QueueTree, top_down: &[QueueKey], partition: PartitionIndex) {
        capacity_shares::divide(queues, top_down, partition, self.legacy_queue_mode);
    }

    /// A queue's fair share is its guarantee, whatever the other queues run.
    fn update_fair_shares(&self, _: &mut QueueTree, _: PartitionIndex) -> Vec<QueueKey> {
        Vec::new()
    }

    fn master_limit(
        &self,
        state: &SchedulerState,
        leaf: QueueKey,
        partition: PartitionIndex,
        fraction: f32,
    ) -> Resources {
        let SchedulerState { queues, config, .. } = state;
        let ceiling = queue_ceiling(queues, leaf, partition);
        let guarantee = queues[(leaf, partition)].entitlement.guarantee.clone();
        let base = config.calculator.larger(ceiling, guarantee, queues.total(partition));
        config.calculator.scale_up(&base, fraction)
    }

    /// The first master of each queue may always start.
    fn is_master_exempt(&self, queues: &QueueTree, app: &App) -> bool {
        let masters = &queues[(app.leaf, app.master_partition)].load.usage[UsageKind::Masters];
        queues[app.leaf].app_counts.active == 0 || masters.is_zero()
    }

    fn headroom(
        &self,
        queues: &QueueTree,
        app: &App,
        partition: PartitionIndex,
        room: Resources,
    ) -> Resources {
        let Some(limit) = queues.user_limit(app.leaf, partition) else { return room };
        let user = &queues[app.user];
        room.each_min(&(&limit.of(user) - user.partitions[partition].usage.taken()))
    }

    fn may_reserve(&self, _: &SchedulerState, _: &App, _: PartitionIndex) -> bool {
        true
    }

    fn is_worth_reserving(&self, _: &QueueTree, _: &App, _: PartitionIndex, _: &Resources) -> bool {
        true
    }

    /// A queue below its guarantee may preempt at once, so nobody has to be timed.
    fn shortfalls(&self, _: &SchedulerState) -> Vec<(AppKey, Shortfall)> {
        Vec::new()
    }

    fn is_starved(
        &self,
        state: &SchedulerState,
        app: &App,
        partition: PartitionIndex,
        claimed: &Resources,
    ) -> bool {
        compare_with_guarantee(&state.queues, app.leaf, partition, claimed).is_lt()
    }

    fn round_allowances(
        &self,
        queues: &QueueTree,
        rules: &Preemption,
        leaf: QueueKey,
        partition: PartitionIndex,
    ) -> [Option<f64>; 2] {
        let share =
            |amounts: &Resources| queues.config().calculator.dominant_share(amounts, queues.total(partition));
        let own = &queues[(leaf, partition)];
        let held = share(&own.load.usage.after_preemption());
        let guarantee = share(&own.entitlement.guarantee);
        let has_excess = held > guarantee * (1.0 + f64::from(rules.ignored_excess));
        let to_others = has_excess.then(|| (held - guarantee) * f64::from(rules.excess_per_round));
        [to_others, allowance_within(queues, rules, leaf, partition)]
    }

    fn is_protected(&self, _: &SchedulerState, _: &App, _: PartitionIndex) -> bool {
        false
    }

    fn may_preempt(
        &self,
        state: &SchedulerState,
        preemptor: &Preemptor<'_>,
        victim: &App,
        size: &Resources,
    ) -> bool {
        let &Preemptor { app, partition, charge } = preemptor;
        let queues = &state.queues;
        if victim.leaf == app.leaf {
            preempts_within(queues, app.leaf, partition) && outranks_within(queues, preemptor, victim, size)
        } else {
            self.is_starved(state, app, partition, charge)
                && has_borrowed(queues, preemptor, victim.leaf, size)
        }
    }

    fn preemption_reason(&self, queues: &QueueTree, preemptor: &App, victim: &App) -> String {
        let queue = &queues[preemptor.leaf].path;
        if preemptor.leaf == victim.leaf {
            return format!("comes first in queue {queue}, by priority or by the user limit");
        }
        let victims_queue = &queues[victim.leaf].path;
        format!("runs in queue {queue}, which is below its guarantee while {victims_queue} was above its own")
    }

    fn would_preemption_help(&self, queues: &QueueTree, app: &App, size: &Resources) -> bool {
        let own = &queues[(app.leaf, app.master_partition)];
        let after = &own.load.usage[UsageKind::Charged] + size;
        let total = queues.total(app.master_partition);
        let is_owed = queues.config().calculator.compare(&after, &own.entitlement.guarantee, total).is_le();
        is_owed && own.entitlement.fraction < 1.0
    }

    fn unlimited_masters_setting(&self) -> Option<&'static str> {
        None
    }

    fn maximum_percentage<'a>(
        &self,
        queues: &'a QueueTree,
        queue: QueueKey,
        partition: PartitionIndex,
    ) -> (&'a Resources, &'static str) {
        let of_parent = queues[queue].parent.map(|parent| &queues[(parent, partition)].entitlement.maximum);
        (of_parent.unwrap_or(queues.total(partition)), "")
    }

    fn used_capacity(&self, queues: &QueueTree, queue: QueueKey, partition: PartitionIndex) -> f32 {
        queues.utilization(queue, partition)
    }
}

/// Compares what a queue will hold once the preemptions under way are done, less `less`, with its guarantee.
fn compare_with_guarantee(
    queues: &QueueTree,
    key: QueueKey,
    partition: PartitionIndex,
    less: &Resources,
) -> Ordering {
    let own = &queues[(key, partition)];
    let held = &own.load.usage.after_preemption() - less;
    queues.config().calculator.compare(&held, &own.entitlement.guarantee, queues.total(partition))
}

/// Whether the victim's side of the tree is above its guarantees. It may end up just below them only if the
/// preemptor stays within its own, so that a container is never taken back and forth.
fn has_borrowed(queues: &QueueTree, preemptor: &Preemptor<'_>, victim: QueueKey, size: &Resources) -> bool {
    let leaf = preemptor.app.leaf;
    let compare = |queue, less| compare_with_guarantee(queues, queue, preemptor.partition, less);
    let nothing = Resources::ZERO;
    let stays_within = compare(leaf, &nothing).is_le();
    let mut victims_side = queues.lineage(victim).take_while(|queue| !queues.is_under(leaf, queue.key));
    victims_side.all(|queue| {
        compare(queue.key, &nothing).is_gt() && (stays_within || compare(queue.key, size).is_ge())
    })
}

/// Whether the preemptor comes before a victim in the same leaf, by priority or by the user limit.
fn outranks_within(queues: &QueueTree, preemptor: &Preemptor<'_>, victim: &App, size: &Resources) -> bool {
    let &Preemptor { app, partition, charge } = preemptor;
    let by_priority = queues[app.leaf].order.is_strict();
    let rules = queues.config().policy.preemption.as_ref().and_then(|rules| rules.within_queue.as_ref());
    let priority_first = by_priority && rules.is_some_and(|rules| rules.priority_first);
    if victim.user == app.user || (priority_first && victim.priority != app.priority) {
        return by_priority && victim.priority < app.priority;
    }
    let Some(limit) = queues.user_limit(app.leaf, partition) else { return false };
    let compare_with_limit = |app: &App, less: &Resources| {
        let user = &queues[app.user];
        let held = &user.partitions[partition].usage.after_preemption() - less;
        queues.config().calculator.compare(&held, &limit.of(user), limit.total)
    };
    compare_with_limit(app, charge).is_lt() && compare_with_limit(victim, size).is_ge()
}
