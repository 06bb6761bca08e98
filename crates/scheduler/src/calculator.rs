//! Comparing and scaling vectors of resources, as Hadoop's resource calculators do.

use std::cmp::Ordering;

use mohair_model::{MEMORY, Resources, VCORES};
use smallvec::SmallVec;

use crate::policy::{Amount, Amounts, Calculator, Policy};

/// Hadoop's `DefaultResourceCalculator` or `DominantResourceCalculator`. Its rounding is kept, because that
/// decides who gets the last container.
#[derive(Clone, Debug)]
pub(crate) struct ResourceCalculator {
    kind: Calculator,
    /// The number of resource types.
    pub width: usize,
    /// The index of GPUs, if the cluster has that resource type.
    pub gpu: Option<usize>,
    /// One of Hadoop's whole numbers for each resource, such as 1,000 thousandths of a vcore.
    pub whole: Resources,
    /// The minimum allocation.
    minimum: Resources,
    /// The least room that is of use to any container.
    pub smallest: Resources,
}

/// Amounts with their dominant share, which settles nearly every comparison.
#[derive(Clone, Debug)]
pub(crate) struct Measured {
    pub amounts: Resources,
    pub share: f64,
}

impl ResourceCalculator {
    pub fn new(policy: &Policy, kind: Calculator) -> Self {
        let width = policy.types.count();
        let minimum = policy.sizing.minimum.clone();
        let whole = Resources::from_fn(width, |resource| policy.types[resource].scale());
        // Any fraction of a core may be asked for, so one thousandth is of use.
        let vcores = i64::from(kind == Calculator::Dominant && minimum.vcores_milli() > 0);
        let smallest = Resources::new(minimum.memory_mb().max(1), 0).with(VCORES, vcores);
        Self { kind, width, gpu: policy.types.gpu(), whole, minimum, smallest }
    }

    pub fn memory_only(&self) -> bool {
        self.kind == Calculator::MemoryOnly
    }

    /// The part of a size that has to fit.
    pub fn counted(&self, size: &Resources) -> Resources {
        if self.memory_only() { Resources::new(size.memory_mb(), 0) } else { size.clone() }
    }

    /// The resource of which `amounts` holds the largest share of `total`. The first wins a tie.
    pub fn dominant(&self, amounts: &Resources, total: &Resources) -> usize {
        let counted = if self.memory_only() { 1 } else { self.width };
        let larger =
            |best, next| if share(amounts, total, next) > share(amounts, total, best) { next } else { best };
        (1..counted).fold(MEMORY, larger)
    }

    /// The resources with the largest and the next largest share.
    pub fn two_largest(&self, amounts: &Resources, total: &Resources) -> [usize; 2] {
        let first = self.dominant(amounts, total);
        let larger =
            |best, next| if share(amounts, total, next) > share(amounts, total, best) { next } else { best };
        [first, (0..self.width).filter(|&resource| resource != first).reduce(larger).unwrap_or(first)]
    }

    /// The largest fraction that `amounts` is of `total`, in any resource that counts.
    #[inline(always)]
    pub fn dominant_share(&self, amounts: &Resources, total: &Resources) -> f64 {
        let of_memory = share(amounts, total, MEMORY);
        if self.memory_only() {
            return of_memory;
        }
        let of_built_in = larger(of_memory, share(amounts, total, VCORES));
        (VCORES + 1..self.width).map(|resource| share(amounts, total, resource)).fold(of_built_in, larger)
    }

    pub fn measure(&self, amounts: Resources, total: &Resources) -> Measured {
        Measured { share: self.dominant_share(&amounts, total), amounts }
    }

    pub fn compare_measured(&self, left: &Measured, right: &Measured, total: &Resources) -> Ordering {
        left.share.total_cmp(&right.share).then_with(|| self.compare(&left.amounts, &right.amounts, total))
    }

    /// The dominant share as an `f32`, in which Hadoop keeps it.
    pub fn ratio(&self, amounts: &Resources, total: &Resources) -> f32 {
        self.dominant_share(amounts, total) as f32
    }

    /// Compares by the largest share of `total`, then the next largest, and so on.
    pub fn compare(&self, left: &Resources, right: &Resources, total: &Resources) -> Ordering {
        if self.memory_only() || total.is_zero() {
            return left.memory_mb().cmp(&right.memory_mb());
        } else if left == right {
            return Ordering::Equal;
        }
        let descending = |amounts: &Resources| {
            let mut shares: SmallVec<[f64; 4]> =
                (0..self.width).map(|resource| share(amounts, total, resource)).collect();
            shares.sort_by(|first, second| second.total_cmp(first));
            shares
        };
        let by_largest = self.dominant_share(left, total).total_cmp(&self.dominant_share(right, total));
        by_largest.then_with(|| descending(left).partial_cmp(&descending(right)).unwrap_or(Ordering::Equal))
    }

    pub fn larger(&self, left: Resources, right: Resources, total: &Resources) -> Resources {
        if self.compare(&left, &right, total).is_ge() { left } else { right }
    }

    /// Applies `change` to each amount in whole numbers, and drops any fraction of the result.
    pub fn in_wholes(&self, amounts: &Resources, change: impl Fn(f64) -> f64) -> Resources {
        Resources::from_fn(self.width, |resource| {
            let whole = self.whole.get(resource);
            (change(amounts.get(resource) as f64 / whole as f64) as i64).saturating_mul(whole)
        })
    }

    /// Multiplies, and rounds down to whole numbers.
    pub fn scale_down(&self, amounts: &Resources, factor: f32) -> Resources {
        self.in_wholes(amounts, |amount| amount * f64::from(factor))
    }

    /// Multiplies, and rounds up to a multiple of the minimum allocation.
    pub fn scale_up(&self, amounts: &Resources, factor: f32) -> Resources {
        let round = |amount: f64| if self.memory_only() { amount.round() } else { amount.ceil() };
        self.round_up(&self.in_wholes(amounts, |amount| round(amount * f64::from(factor))))
    }

    /// Turns a setting into amounts: absolute ones as they are, percentages of `whole`, and `otherwise` for the rest.
    pub fn resolve(&self, amounts: &Amounts, whole: &Resources, otherwise: i64) -> Resources {
        Resources::from_fn(self.width, |resource| match amounts.get(resource) {
            Some(Amount::Absolute(amount)) => amount.max(0),
            Some(Amount::Percent(percent)) => {
                self.in_wholes(whole, |amount| amount * f64::from(percent.max(0.0)) / 100.0).get(resource)
            }
            Some(Amount::Weight(_)) | None => otherwise,
        })
    }

    /// Rounds up to a multiple of the minimum allocation.
    pub fn round_up(&self, amounts: &Resources) -> Resources {
        amounts.zip(&self.minimum, round_up)
    }

    /// Rounds down to a multiple of the minimum allocation.
    pub fn round_down(&self, amounts: &Resources) -> Resources {
        amounts.zip(&self.minimum, |amount, step| if step > 0 { amount - amount % step } else { amount })
    }
}

/// The fraction that `amounts` is of `total` in one resource. It is zero for a resource that `total` lacks.
pub(crate) fn share(amounts: &Resources, total: &Resources, resource: usize) -> f64 {
    match total.get(resource) {
        0 => 0.0,
        total => amounts.get(resource) as f64 / total as f64,
    }
}

/// The larger of two shares. Neither is ever NaN, so this skips the checks that `f64::max` makes.
pub(crate) fn larger(first: f64, second: f64) -> f64 {
    if second > first { second } else { first }
}

pub(crate) fn smaller(first: f64, second: f64) -> f64 {
    if second < first { second } else { first }
}

pub(crate) fn round_up(amount: i64, step: i64) -> i64 {
    if step > 0 && amount % step > 0 { (amount - amount % step).saturating_add(step) } else { amount }
}
