//! The FairScheduler: each application has a fair share, and may preempt once it has long been below it.

use std::time::Duration;

use mohair_model::{MEMORY, Resources};

use super::fair_shares::{self, app_share, is_below};
use super::sharing::{Preemptor, Sharing, allowance_within};
use crate::apps::App;
use crate::config::Conventions;
use crate::keys::{AppKey, PartitionIndex, QueueKey};
use crate::policy::{Calculator, FairRules, Order, Preemption};
use crate::queues::QueueTree;
use crate::starvation::Shortfall;
use crate::state::SchedulerState;
use crate::usage::UsageKind;

impl Sharing for FairRules {
    fn conventions(&self) -> Conventions {
        Conventions {
            calculator: Calculator::Dominant,
            allows_short_names: false,
            submitter_overrides_rules: false,
            requires_rule: true,
            undeclared_queue: Some(self.undeclared_queue.clone()),
            idle_timeout: Some(Duration::from_secs(300)),
            applications_max: None,
            move_checks_limits: true,
            parent_order: |order| match order {
                Order::Fifo | Order::Utilization | Order::PriorityUtilization => Order::Fair,
                Order::Fair | Order::Drf => order,
            },
            breaks_ties_by_name: true,
            size_based_weight: self.size_based_weight,
            has_fair_shares: true,
            rounds_limits: false,
            zero_maximum_refuses: true,
            blocks_headroom: false,
            charges_master_at_grant: true,
            reservable_nodes: self.reservable_nodes,
            trades_reservations_at_limits: true,
            exemption_binds_subtree: true,
        }
    }

    fn divide(&self, queues: &mut QueueTree, top_down: &[QueueKey], partition: PartitionIndex) {
        fair_shares::divide(queues, top_down, partition);
    }

    fn update_fair_shares(&self, queues: &mut QueueTree, partition: PartitionIndex) -> Vec<QueueKey> {
        fair_shares::update(queues, partition)
    }

    /// Where a leaf has no fair share of a resource, the limit is taken of what is free.
    fn master_limit(
        &self,
        state: &SchedulerState,
        leaf: QueueKey,
        partition: PartitionIndex,
        fraction: f32,
    ) -> Resources {
        let entitlement = &state.queues[(leaf, partition)].entitlement;
        let free = state.nodes.partition(partition).free().each_min(&entitlement.maximum);
        let base = entitlement.fair_share.zip(&free, |share, free| if share == 0 { free } else { share });
        state.config.calculator.in_wholes(&base, |amount| (amount * f64::from(fraction)).ceil())
    }

    /// An unmanaged master may always start.
    fn is_master_exempt(&self, _: &QueueTree, app: &App) -> bool {
        app.master_size.is_none()
    }

    fn headroom(
        &self,
        queues: &QueueTree,
        app: &App,
        partition: PartitionIndex,
        room: Resources,
    ) -> Resources {
        let own = &queues[(app.leaf, partition)];
        let within_share =
            room.each_min(&(&own.entitlement.fair_share - &own.load.usage[UsageKind::Charged]));
        if queues[app.leaf].order.uses_dominant_share() {
            within_share
        } else {
            room.with(MEMORY, within_share.memory_mb())
        }
    }

    /// Only an application that is below its share may reserve.
    fn may_reserve(&self, state: &SchedulerState, app: &App, partition: PartitionIndex) -> bool {
        let used = &app.usage(partition)[UsageKind::Charged];
        is_below(&state.queues, app.leaf, partition, used, &app_share(state, app, partition))
    }

    fn is_worth_reserving(
        &self,
        queues: &QueueTree,
        app: &App,
        partition: PartitionIndex,
        need: &Resources,
    ) -> bool {
        let config = queues.config();
        let threshold =
            config.calculator.scale_down(&config.policy.sizing.step, self.reservation_increments_min);
        !is_below(queues, app.leaf, partition, need, &threshold)
    }

    fn shortfalls(&self, state: &SchedulerState) -> Vec<(AppKey, Shortfall)> {
        let mut shortfalls = Vec::new();
        for app in state.apps.iter() {
            for partition in (0..app.partitions.len()).filter(|&partition| app.is_asking(partition)) {
                if is_below_threshold(state, app, partition, &app.usage(partition)[UsageKind::Charged]) {
                    shortfalls.push((app.key, Shortfall::FairShare));
                }
                let in_leaf = &state.queues[(app.leaf, partition)].load.usage[UsageKind::Charged];
                if is_below_minimum(&state.queues, app.leaf, partition, in_leaf) {
                    shortfalls.push((app.key, Shortfall::Minimum));
                }
            }
        }
        shortfalls
    }

    fn is_starved(
        &self,
        state: &SchedulerState,
        app: &App,
        partition: PartitionIndex,
        claimed: &Resources,
    ) -> bool {
        let timeouts = state.queues[app.leaf].settings.fair_preemption;
        let has_lasted =
            |shortfall, timeout| state.starvation.has_lasted(app.key, shortfall, timeout, state.now);
        let in_leaf = &state.queues[(app.leaf, partition)].load.usage.after_preemption() - claimed;
        let in_app = &app.usage(partition).after_preemption() - claimed;
        let lacks_minimum = has_lasted(Shortfall::Minimum, timeouts.below_minimum_for)
            && is_below_minimum(&state.queues, app.leaf, partition, &in_leaf);
        lacks_minimum
            || (has_lasted(Shortfall::FairShare, timeouts.below_share_for)
                && is_below_threshold(state, app, partition, &in_app))
    }

    /// A leaf may lose all that it holds, because it is each application that keeps its share.
    fn round_allowances(
        &self,
        queues: &QueueTree,
        rules: &Preemption,
        leaf: QueueKey,
        partition: PartitionIndex,
    ) -> [Option<f64>; 2] {
        let held = queues[(leaf, partition)].load.usage.after_preemption();
        let held = Some(queues.config().calculator.dominant_share(&held, queues.total(partition)));
        [held, allowance_within(queues, rules, leaf, partition).or(held)]
    }

    fn is_protected(&self, state: &SchedulerState, app: &App, partition: PartitionIndex) -> bool {
        let held = app.usage(partition).after_preemption();
        !is_below(&state.queues, app.leaf, partition, &app_share(state, app, partition), &held)
    }

    fn may_preempt(
        &self,
        state: &SchedulerState,
        preemptor: &Preemptor<'_>,
        victim: &App,
        size: &Resources,
    ) -> bool {
        let &Preemptor { app, partition, charge } = preemptor;
        let left = &victim.usage(partition).after_preemption() - size;
        self.is_starved(state, app, partition, charge)
            && !is_below(&state.queues, victim.leaf, partition, &left, &app_share(state, victim, partition))
    }

    fn preemption_reason(&self, queues: &QueueTree, preemptor: &App, _: &App) -> String {
        let queue = &queues[preemptor.leaf].path;
        format!("is below its share of queue {queue}, while this application was above its own")
    }

    /// The switch alone would not help, because a queue also needs a timeout before it preempts.
    fn would_preemption_help(&self, _: &QueueTree, _: &App, _: &Resources) -> bool {
        false
    }

    fn unlimited_masters_setting(&self) -> Option<&'static str> {
        Some("-1, which is no limit")
    }

    fn maximum_percentage<'a>(
        &self,
        queues: &'a QueueTree,
        _: QueueKey,
        partition: PartitionIndex,
    ) -> (&'a Resources, &'static str) {
        (queues.total(partition), "%")
    }

    fn used_capacity(&self, queues: &QueueTree, queue: QueueKey, partition: PartitionIndex) -> f32 {
        let own = &queues[(queue, partition)];
        let ratio = |amounts| queues.config().calculator.ratio(amounts, queues.total(partition));
        let owed = ratio(&own.entitlement.fair_share);
        if owed > 0.0 { ratio(own.load.usage.taken()) / owed } else { 0.0 }
    }
}

/// Whether `held` is below the part of an application's share that `fairSharePreemptionThreshold` names.
fn is_below_threshold(
    state: &SchedulerState,
    app: &App,
    partition: PartitionIndex,
    held: &Resources,
) -> bool {
    let threshold = state.queues[app.leaf].settings.fair_preemption.share_threshold.unwrap_or(0.5);
    let bound = state.config.calculator.scale_down(&app_share(state, app, partition), threshold);
    is_below(&state.queues, app.leaf, partition, held, &bound)
}

fn is_below_minimum(queues: &QueueTree, leaf: QueueKey, partition: PartitionIndex, held: &Resources) -> bool {
    is_below(queues, leaf, partition, held, &queues[(leaf, partition)].entitlement.guarantee)
}
