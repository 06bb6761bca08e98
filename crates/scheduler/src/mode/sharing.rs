//! The questions that each mode answers in its own way.

use mohair_model::Resources;

use crate::apps::App;
use crate::config::Conventions;
use crate::keys::{AppKey, PartitionIndex, QueueKey};
use crate::policy::Preemption;
use crate::queues::QueueTree;
use crate::starvation::Shortfall;
use crate::state::SchedulerState;

/// How a mode shares the cluster among queues and applications.
pub(crate) trait Sharing {
    fn conventions(&self) -> Conventions;

    /// Sets the entitlement of every queue in a partition. `top_down` lists each queue before its subtree.
    fn divide(&self, queues: &mut QueueTree, top_down: &[QueueKey], partition: PartitionIndex);

    /// Divides a partition among the queues that run something, and returns those whose fair share has changed.
    fn update_fair_shares(&self, queues: &mut QueueTree, partition: PartitionIndex) -> Vec<QueueKey>;

    /// What the masters in a leaf may hold together, when they may have this `fraction` of it.
    fn master_limit(
        &self,
        state: &SchedulerState,
        leaf: QueueKey,
        partition: PartitionIndex,
        fraction: f32,
    ) -> Resources;

    /// Whether an application may start whatever the limit on masters is.
    fn is_master_exempt(&self, queues: &QueueTree, app: &App) -> bool;

    /// Lowers the `room` that the nodes and the queues' maxima leave an application to its headroom.
    fn headroom(
        &self,
        queues: &QueueTree,
        app: &App,
        partition: PartitionIndex,
        room: Resources,
    ) -> Resources;

    /// Whether an application has the right to reserve nodes at all.
    fn may_reserve(&self, state: &SchedulerState, app: &App, partition: PartitionIndex) -> bool;

    /// Whether an ask is large enough to reserve a node.
    fn is_worth_reserving(
        &self,
        queues: &QueueTree,
        app: &App,
        partition: PartitionIndex,
        need: &Resources,
    ) -> bool;

    /// The applications that have less than they are owed now, if the mode has them wait before they preempt.
    fn shortfalls(&self, state: &SchedulerState) -> Vec<(AppKey, Shortfall)>;

    /// Whether an application has the right to preempt, without counting `claimed`, which is already in its usage.
    fn is_starved(
        &self,
        state: &SchedulerState,
        app: &App,
        partition: PartitionIndex,
        claimed: &Resources,
    ) -> bool;

    /// The share of a partition that a leaf may lose in one round: to other queues, and among its own applications.
    /// `None` means that it is left alone.
    fn round_allowances(
        &self,
        queues: &QueueTree,
        rules: &Preemption,
        leaf: QueueKey,
        partition: PartitionIndex,
    ) -> [Option<f64>; 2];

    /// Whether an application has so little that a round need not look at its containers.
    fn is_protected(&self, state: &SchedulerState, app: &App, partition: PartitionIndex) -> bool;

    /// Whether `preemptor` may take a container of this `size` from another application.
    fn may_preempt(
        &self,
        state: &SchedulerState,
        preemptor: &Preemptor<'_>,
        victim: &App,
        size: &Resources,
    ) -> bool;

    /// Completes the sentence "The container was preempted for an application which ...".
    fn preemption_reason(&self, queues: &QueueTree, preemptor: &App, victim: &App) -> String;

    /// Whether to advise switching preemption on, for an application that waits for `size`.
    fn would_preemption_help(&self, queues: &QueueTree, app: &App, size: &Resources) -> bool;

    /// How the mode's file switches the limit on masters off, if it can.
    fn unlimited_masters_setting(&self) -> Option<&'static str>;

    /// What a percentage in a queue's maximum is taken of, and the suffix with which the mode's file writes it.
    fn maximum_percentage<'a>(
        &self,
        queues: &'a QueueTree,
        queue: QueueKey,
        partition: PartitionIndex,
    ) -> (&'a Resources, &'static str);

    /// Hadoop's used capacity: what a queue has taken, over what it is owed.
    fn used_capacity(&self, queues: &QueueTree, queue: QueueKey, partition: PartitionIndex) -> f32;
}

/// An application that wants one more container, whose `charge` is already in its usage as claimed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Preemptor<'a> {
    pub app: &'a App,
    pub partition: PartitionIndex,
    pub charge: &'a Resources,
}

/// The most that a queue could hold while the other queues keep what they have.
pub(crate) fn queue_ceiling(queues: &QueueTree, key: QueueKey, partition: PartitionIndex) -> Resources {
    let queue = &queues[key];
    let own = &queue.partitions[partition];
    let Some(parent) = queue.parent else { return own.entitlement.maximum.clone() };
    let taken_by_parent = queues[(parent, partition)].load.usage.taken();
    let mut ceiling = queue_ceiling(queues, parent, partition);
    ceiling.wrapping_add_assign(&own.load.usage.taken().zip(taken_by_parent, i64::wrapping_sub));
    queues
        .config()
        .round_limit(ceiling.zip(&own.entitlement.maximum, |ceiling, maximum| ceiling.min(maximum).max(0)))
}

/// Whether the applications of a leaf may preempt one another just now, under `intra-queue-preemption`.
pub(crate) fn preempts_within(queues: &QueueTree, leaf: QueueKey, partition: PartitionIndex) -> bool {
    let rules = queues.config().policy.preemption.as_ref().and_then(|rules| rules.within_queue.as_ref());
    queues[leaf].settings.preemptable_within != Some(false)
        && rules.is_some_and(|rules| queues.utilization(leaf, partition) >= rules.utilization_min)
}

/// The share of a partition that a leaf's applications may take from one another in one round.
pub(super) fn allowance_within(
    queues: &QueueTree,
    rules: &Preemption,
    leaf: QueueKey,
    partition: PartitionIndex,
) -> Option<f64> {
    let within = rules.within_queue.as_ref().filter(|_| preempts_within(queues, leaf, partition))?;
    let guarantee = &queues[(leaf, partition)].entitlement.guarantee;
    Some(
        queues.config().calculator.dominant_share(guarantee, queues.total(partition))
            * f64::from(within.round_max),
    )
}
