//! The CapacityScheduler's guarantees and maxima, for the cluster as it is now.

use mohair_model::{ResourceTypes, Resources};

use crate::keys::{PartitionIndex, QueueKey};
use crate::policy::{Amount, Amounts};
use crate::queues::{Entitlement, QueueTree};

/// Gives the root the whole partition, and divides each parent's guarantee and maximum among its children.
pub(super) fn divide(
    queues: &mut QueueTree,
    top_down: &[QueueKey],
    partition: PartitionIndex,
    is_legacy: bool,
) {
    let total = queues.total(partition).clone();
    *queues.entitlement_mut(queues.root(), partition) = entitlement(total.clone(), 1.0, total, Some(1.0));
    for &parent in top_down {
        let children = queues[parent].children.clone();
        let guarantees = guarantees(queues, parent, partition, is_legacy);
        for (child, (guarantee, fraction)) in children.into_iter().zip(guarantees) {
            let (maximum, maximum_fraction) = maximum(queues, parent, child, partition);
            let guarantee = if is_legacy { guarantee } else { guarantee.each_min(&maximum) };
            *queues.entitlement_mut(child, partition) =
                entitlement(guarantee, fraction, maximum, maximum_fraction);
        }
    }
}

fn entitlement(
    guarantee: Resources,
    fraction: f32,
    maximum: Resources,
    maximum_fraction: Option<f32>,
) -> Entitlement {
    Entitlement {
        fair_share: guarantee.clone(),
        steady_share: guarantee.clone(),
        guarantee,
        fraction,
        maximum,
        maximum_fraction,
    }
}

/// The guarantee of each of a parent's children, as amounts and as a fraction of the partition.
fn guarantees(
    queues: &QueueTree,
    parent: QueueKey,
    partition: PartitionIndex,
    is_legacy: bool,
) -> Vec<(Resources, f32)> {
    let configured = |&child: &QueueKey| {
        let share =
            queues.configured_share(child, partition).filter(|_| queues[(child, partition)].accessible)?;
        Some(&share.guarantee.as_ref()?.value)
    };
    let configured: Vec<Option<&Amounts>> = queues[parent].children.iter().map(configured).collect();
    let above = &queues[(parent, partition)].entitlement;
    let calculator = &queues.config().calculator;
    let total = queues.total(partition);
    match fractions_of_parent(&configured).filter(|_| is_legacy) {
        Some(fractions) => {
            let of_partition = fractions.into_iter().map(|fraction| fraction * above.fraction);
            of_partition.map(|fraction| (calculator.scale_down(total, fraction), fraction)).collect()
        }
        None => {
            let amounts = divide_amounts(&queues.config().policy.types, &above.guarantee, &configured);
            amounts.iter().map(|amounts| (amounts.clone(), calculator.ratio(amounts, total))).collect()
        }
    }
}

/// Each sibling's fraction of the parent, if every one is given as one percentage or one weight.
fn fractions_of_parent(configured: &[Option<&Amounts>]) -> Option<Vec<f32>> {
    let percent_and_weight = |amounts: &Option<&Amounts>| match amounts {
        None => Some((0.0, 0.0)),
        Some(Amounts::Uniform(Amount::Percent(percent))) => Some((percent.max(0.0), 0.0)),
        Some(Amounts::Uniform(Amount::Weight(weight))) => Some((0.0, weight.max(0.0))),
        Some(_) => None,
    };
    let siblings: Vec<(f32, f32)> = configured.iter().map(percent_and_weight).collect::<Option<_>>()?;
    let percents: f32 = siblings.iter().map(|(percent, _)| percent).sum();
    let weights: f32 = siblings.iter().map(|(_, weight)| weight).sum();
    // Queues made from a template can add up to more than the whole.
    let whole = if percents > 100.1 { percents } else { 100.0 };
    let left_for_weights = (1.0 - percents / whole).max(0.0);
    let fraction = |&(percent, weight): &(f32, f32)| {
        if weight > 0.0 { weight / weights * left_for_weights } else { percent / whole }
    };
    Some(siblings.iter().map(fraction).collect())
}

/// Divides each resource in stages: absolute amounts first, then percentages of the rest, then weights.
fn divide_amounts(
    types: &ResourceTypes,
    available: &Resources,
    configured: &[Option<&Amounts>],
) -> Vec<Resources> {
    let mut shares = vec![Resources::ZERO; configured.len()];
    for (resource, kind) in types.iter() {
        let amounts: Vec<Option<Amount>> = configured.iter().map(|&amounts| amounts?.get(resource)).collect();
        let mut left = (available.get(resource) / kind.scale()) as f64;
        for stage in [Stage::Absolute, Stage::Percent, Stage::Weight] {
            let numbers: Vec<f64> =
                amounts.iter().map(|&amount| stage.number(amount, kind.scale())).collect();
            let sum: f64 = numbers.iter().sum();
            let pool = left;
            for (share, number) in shares.iter_mut().zip(numbers).filter(|&(_, number)| number > 0.0) {
                let whole = match stage {
                    Stage::Absolute => (number * pool / sum.max(pool)).floor(),
                    Stage::Percent => (pool * number / sum.max(100.0)).floor(),
                    Stage::Weight => (pool * number / sum).round().min(left),
                };
                left -= whole;
                share.set(resource, (whole as i64).saturating_mul(kind.scale()));
            }
        }
    }
    shares
}

#[derive(Clone, Copy)]
enum Stage {
    Absolute,
    Percent,
    Weight,
}

impl Stage {
    /// The number in `amount` if it belongs to this stage, and otherwise zero.
    fn number(self, amount: Option<Amount>, scale: i64) -> f64 {
        let number = match (self, amount) {
            (Self::Absolute, Some(Amount::Absolute(amount))) => (amount / scale) as f64,
            (Self::Percent, Some(Amount::Percent(percent))) => percent.into(),
            (Self::Weight, Some(Amount::Weight(weight))) => weight.into(),
            _ => 0.0,
        };
        number.max(0.0)
    }
}

/// A child's maximum, and that maximum as a fraction of the partition if only percentages lead to it.
fn maximum(
    queues: &QueueTree,
    parent: QueueKey,
    child: QueueKey,
    partition: PartitionIndex,
) -> (Resources, Option<f32>) {
    let above = &queues[(parent, partition)].entitlement;
    let calculator = &queues.config().calculator;
    let configured = queues.configured_share(child, partition).and_then(|share| share.maximum.as_ref());
    match (configured.map(|maximum| &maximum.value), above.maximum_fraction) {
        (None, _) => (above.maximum.clone(), above.maximum_fraction),
        (Some(Amounts::Uniform(Amount::Percent(percent))), Some(fraction)) => {
            let fraction = percent.clamp(0.0, 100.0) / 100.0 * fraction;
            (calculator.scale_down(queues.total(partition), fraction), Some(fraction))
        }
        (Some(amounts), _) => {
            (calculator.resolve(amounts, &above.maximum, i64::MAX).each_min(&above.maximum), None)
        }
    }
}
