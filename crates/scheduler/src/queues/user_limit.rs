//! How much one user may hold in one of the CapacityScheduler's leaves.

use mohair_model::Resources;

use super::load::{QueueLoad, User};
use crate::calculator::{Measured, larger, smaller};
use crate::config::Config;
use crate::keys::PartitionIndex;

/// This factor is well above the rounding errors in a share, which passes through a few `f32`s.
const MARGIN: f64 = 1.0 + 1e-6;

/// The parts of a leaf's user limit that change only with its settings and the cluster's size.
#[derive(Clone, Debug)]
pub(crate) struct UserRule {
    /// The leaf's `minimum-user-limit-percent`.
    percent: f32,
    /// The leaf's guarantee, or one minimum allocation if that is more.
    guarantee: Measured,
    /// The bound that `user-limit-factor` sets.
    cap: Measured,
    /// The limit when the cap binds, which is the cap rounded up.
    capped: Measured,
    /// Bounds on the limit that hold whatever the users have.
    bounds: ShareBounds,
    /// At least the share that all rounding adds to the floor, or takes from it.
    rounding: f64,
}

/// The user limit of one leaf in one partition, under a given load. Hadoop's `UsersManager`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UserLimit<'a> {
    pub config: &'a Config,
    pub rule: &'a UserRule,
    pub load: &'a QueueLoad,
    pub partition: PartitionIndex,
    /// The size of the partition.
    pub total: &'a Resources,
}

/// Two shares between which the limit of a user of weight 1 lies.
///
/// Most users are far from the limit, so the bounds decide their case at a fraction of the cost of the formula.
#[derive(Clone, Copy, Debug)]
pub(super) struct ShareBounds {
    low: f64,
    high: f64,
}

impl ShareBounds {
    fn new(low: f64, high: f64) -> Self {
        Self { low: low * (1.0 / MARGIN), high: high * MARGIN }
    }

    /// Whether a user of weight 1 with this share is over the limit, or `None` if the share lies in between.
    pub fn decide(self, share: f32) -> Option<bool> {
        let is_over = f64::from(share) > self.high;
        (is_over || f64::from(share) < self.low).then_some(is_over)
    }
}

impl UserRule {
    /// Makes the rule for a leaf with this guarantee and maximum, in a partition of the size `total`.
    pub fn new(
        config: &Config,
        guarantee: &Resources,
        maximum: &Resources,
        total: &Resources,
        percent: f32,
        factor: f32,
    ) -> Self {
        let calculator = &config.calculator;
        let minimum = calculator.measure(config.policy.sizing.minimum.clone(), total);
        let is_uncapped = factor < 0.0 || guarantee.is_zero();
        let guarantee =
            calculator.measure(calculator.larger(guarantee.clone(), minimum.amounts, total), total);
        let cap = if is_uncapped {
            calculator.round_down(maximum)
        } else {
            calculator.scale_down(&guarantee.amounts, factor)
        };
        let cap = calculator.measure(cap, total);
        let capped = calculator.measure(calculator.round_up(&cap.amounts), total);
        let whole = calculator.dominant_share(&calculator.whole, total);
        let rounding = 2.0 * (minimum.share + whole) * (1.0 + f64::from(percent) / 100.0);
        let floor = guarantee.share * f64::from(percent) / 100.0 - rounding;
        let bounds = ShareBounds::new(floor.min(cap.share), cap.share + minimum.share);
        Self { percent, guarantee, cap, capped, bounds, rounding }
    }

    /// One number from each part of the rule that judging a user reads, for `prefetch`.
    pub fn first_reads(&self) -> [f64; 5] {
        [self.bounds.low, self.guarantee.share, self.cap.share, self.capped.share, self.rounding]
    }

    /// The highest that the limit of a user of weight 1 can go.
    pub fn ceiling(&self) -> &Resources {
        &self.capped.amounts
    }
}

impl UserLimit<'_> {
    /// The limit of one user.
    pub fn of(&self, user: &User) -> Resources {
        let is_capped = self.uncapped_bounds().low > self.rule.cap.share;
        debug_assert!(!is_capped || self.rule.capped.amounts == self.compute());
        let limit = if is_capped { self.rule.capped.amounts.clone() } else { self.compute() };
        if user.weight == 1.0 {
            return limit;
        }
        self.config.calculator.round_down(&self.config.calculator.scale_down(&limit, user.weight))
    }

    /// Whether `held` is above the user's limit. A user is served until it is, whatever the size of the next ask.
    pub fn is_exceeded_by(&self, user: &User, held: &Resources) -> bool {
        !held.is_zero() && self.config.calculator.compare(held, &self.of(user), self.total).is_gt()
    }

    /// Whether what the user has taken is above their limit.
    pub fn is_exceeded(&self, user: &User) -> bool {
        self.is_exceeded_within(user, &mut self.widest_bounds())
    }

    pub(super) fn widest_bounds(&self) -> ShareBounds {
        self.rule.bounds
    }

    /// Answers as [`is_exceeded`](Self::is_exceeded) does, and leaves `bounds` narrower for the next user.
    pub(super) fn is_exceeded_within(&self, user: &User, bounds: &mut ShareBounds) -> bool {
        let own = &user.partitions[self.partition];
        let exactly = || self.is_exceeded_by(user, own.usage.taken());
        if user.weight != 1.0 {
            return exactly();
        }
        let decided = bounds.decide(own.share).or_else(|| self.narrow(bounds, own.share));
        debug_assert!(decided.is_none_or(|is_over| is_over == exactly()));
        decided.unwrap_or_else(exactly)
    }

    /// The limit at weight 1: an even split or a floor, whichever is more, up to a cap.
    /// It follows Hadoop's `UsersManager.computeUserLimit`, with its rounding.
    fn compute(&self) -> Resources {
        let &Self { config, rule, load, total, .. } = self;
        let calculator = &config.calculator;
        let minimum = &config.policy.sizing.minimum;
        let compare = |left, right| calculator.compare_measured(left, right, total);

        let consumed = calculator.measure(calculator.scale_up(total, load.user_shares), total);
        let current = if compare(&consumed, &rule.guarantee).is_lt() {
            &rule.guarantee.amounts
        } else {
            &(&consumed.amounts + minimum)
        };
        let percent = f64::from(rule.percent);
        let floor = calculator.in_wholes(current, |amount| ((amount * percent).floor() / 100.0).ceil());
        let floor = calculator.measure(floor, total);
        let even = self.active_weight().map_or(Resources::ZERO, |weight| {
            calculator
                .in_wholes(&(&load.active_usage + minimum), |amount| (amount as f32 / weight).ceil().into())
        });
        let even = calculator.measure(even, total);
        let uncapped = if compare(&even, &floor).is_ge() { &even } else { &floor };
        let limit = if compare(uncapped, &rule.cap).is_le() { uncapped } else { &rule.cap };
        calculator.round_up(&limit.amounts)
    }

    /// What the usage of the active users is divided by, if there are any.
    fn active_weight(&self) -> Option<f32> {
        Some(self.load.active_weight as f32).filter(|&weight| self.load.active_users > 0 && weight > 0.0)
    }

    /// Narrows `bounds` until they decide `share`, or until they are as narrow as they can be.
    fn narrow(&self, bounds: &mut ShareBounds, share: f32) -> Option<bool> {
        let uncapped = self.uncapped_bounds();
        if uncapped.low > self.rule.cap.share {
            *bounds = ShareBounds::new(self.rule.capped.share, self.rule.capped.share);
            return bounds.decide(share);
        }
        *bounds = ShareBounds { low: uncapped.low, high: smaller(uncapped.high, bounds.high) };
        bounds.decide(share).or_else(|| {
            let exact = self.config.calculator.dominant_share(&self.compute(), self.total);
            *bounds = ShareBounds::new(exact, exact);
            bounds.decide(share)
        })
    }

    /// Follows [`compute`](Self::compute) in shares, up to where it applies the cap.
    fn uncapped_bounds(&self) -> ShareBounds {
        let &Self { config, rule, load, total, .. } = self;
        let even = self.active_weight().map_or(0.0, |weight| {
            let to_split = load.active_usage.zip(&config.policy.sizing.minimum, i64::wrapping_add);
            config.calculator.dominant_share(&to_split, total) / f64::from(weight)
        });
        let floor = larger(rule.guarantee.share, load.user_shares.into()) * f64::from(rule.percent) * 0.01;
        ShareBounds::new(larger(even, floor - rule.rounding), larger(even, floor) + rule.rounding)
    }
}
