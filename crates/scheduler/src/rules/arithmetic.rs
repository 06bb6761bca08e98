//! Comparing and scaling vectors of resources, as Hadoop's resource calculators do.

use std::cmp::Ordering;

use mohair_model::{MEMORY, Resources, VCORES};
use smallvec::SmallVec;

use crate::policy::{Calculator, Mode, Policy};

#[derive(Clone, Debug)]
pub(crate) struct Arithmetic {
    pub calculator: Calculator,
    pub width: usize,
    pub gpu: Option<usize>,
    /// One of Hadoop's whole numbers, for each resource. It rounds to these where we could be exact.
    pub whole: Resources,
    minimum: Resources,
    /// Room below this is of no use to any container.
    pub smallest: Resources,
}

/// Amounts with their dominant share, which settles nearly every comparison.
#[derive(Clone, Debug)]
pub(super) struct Measured {
    pub amounts: Resources,
    pub share: f64,
}

impl Arithmetic {
    pub fn of(policy: &Policy) -> Self {
        let calculator = match &policy.mode {
            Mode::Capacity(rules) => rules.calculator,
            Mode::Fair(_) => Calculator::Dominant,
        };
        let (width, minimum) = (policy.types.count(), policy.sizing.minimum.clone());
        let whole = Resources::from_fn(width, |resource| policy.types[resource].scale());
        // Any fraction of a core may be asked for.
        let vcores = i64::from(calculator == Calculator::Dominant && minimum.vcores_milli() > 0);
        let smallest = Resources::new(minimum.memory_mb().max(1), 0).with(VCORES, vcores);
        Self { calculator, width, gpu: policy.types.gpu(), whole, minimum, smallest }
    }

    pub fn memory_only(&self) -> bool {
        self.calculator == Calculator::MemoryOnly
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

    pub fn dominant_share(&self, amounts: &Resources, total: &Resources) -> f64 {
        let first = share(amounts, total, MEMORY);
        if self.memory_only() {
            return first;
        }
        let of_built_in = larger(first, share(amounts, total, VCORES));
        if self.width > VCORES + 1 {
            larger(of_built_in, self.added_share(amounts, total))
        } else {
            of_built_in
        }
    }

    /// The largest among the types that a site has added.
    fn added_share(&self, amounts: &Resources, total: &Resources) -> f64 {
        (VCORES + 1..self.width)
            .map(|resource| share(amounts, total, resource))
            .fold(f64::NEG_INFINITY, larger)
    }

    pub(super) fn measure(&self, amounts: Resources, total: &Resources) -> Measured {
        Measured { share: self.dominant_share(&amounts, total), amounts }
    }

    pub(super) fn compare_measured(&self, left: &Measured, right: &Measured, total: &Resources) -> Ordering {
        left.share.total_cmp(&right.share).then_with(|| self.compare(&left.amounts, &right.amounts, total))
    }

    pub fn ratio(&self, amounts: &Resources, total: &Resources) -> f32 {
        self.dominant_share(amounts, total) as f32
    }

    /// By the largest share of `total`, then the next largest, and so on.
    pub fn compare(&self, left: &Resources, right: &Resources, total: &Resources) -> Ordering {
        if self.memory_only() || total.is_zero() {
            return left.memory_mb().cmp(&right.memory_mb());
        } else if left == right {
            return Ordering::Equal;
        }
        let descending = |amounts: &Resources| {
            let mut shares: SmallVec<[f64; 4]> =
                (0..self.width).map(|resource| share(amounts, total, resource)).collect();
            shares.sort_by(|a, b| b.total_cmp(a));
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

    pub fn scale_down(&self, amounts: &Resources, factor: f32) -> Resources {
        self.in_wholes(amounts, |amount| amount * f64::from(factor))
    }

    /// Multiplies, and rounds up to a multiple of the minimum allocation.
    pub fn scale_up(&self, amounts: &Resources, factor: f32) -> Resources {
        let round = |amount: f64| if self.memory_only() { amount.round() } else { amount.ceil() };
        self.round_up(&self.in_wholes(amounts, |amount| round(amount * f64::from(factor))))
    }

    pub fn round_up(&self, amounts: &Resources) -> Resources {
        amounts.zip(&self.minimum, round_up)
    }

    pub fn round_down(&self, amounts: &Resources) -> Resources {
        amounts.zip(&self.minimum, |amount, step| if step > 0 { amount - amount % step } else { amount })
    }
}

/// A resource that the cluster lacks is no share of it.
pub(crate) fn share(amounts: &Resources, total: &Resources, resource: usize) -> f64 {
    match total.get(resource) {
        0 => 0.0,
        total => amounts.get(resource) as f64 / total as f64,
    }
}

/// One instruction, where `f64::max` spends several on undefined values.
pub(super) fn larger(first: f64, second: f64) -> f64 {
    if second > first { second } else { first }
}

pub(super) fn smaller(first: f64, second: f64) -> f64 {
    if second < first { second } else { first }
}

pub(crate) fn round_up(amount: i64, step: i64) -> i64 {
    if step > 0 && amount % step > 0 { (amount - amount % step).saturating_add(step) } else { amount }
}
