//! How much one user may hold in one of Capacity's leaves.

use mohair_model::Resources;

use super::arithmetic::{Measured, larger, smaller};
use crate::state::{Part, QueueKey, Scheduler, UserKey};

/// Well above the rounding errors in a share, which passes through a few `f32`s.
const MARGIN: f64 = 1.0 + 1e-6;

/// The parts of a leaf's user limit that change only with its settings and the cluster's size.
#[derive(Clone, Debug)]
pub(crate) struct UserRule {
    percent: f32,
    /// At least one minimum allocation.
    guarantee: Measured,
    cap: Measured,
    /// The limit where the cap binds.
    capped: Measured,
    /// Whatever the users hold.
    bounds: Bounds,
    /// No less than the share that all rounding adds to the floor, or takes from it.
    rounding: f64,
}

/// The limit at weight 1 is a share between these. Most users are far from it, so that the bounds settle their
/// case at a fraction of the cost of working it out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    low: f64,
    high: f64,
}

impl Bounds {
    const UNLIMITED: Self = Self { low: f64::INFINITY, high: f64::INFINITY };

    fn new(low: f64, high: f64) -> Self {
        Self { low: low * (1.0 / MARGIN), high: high * MARGIN }
    }

    /// Whether a user of weight 1 is over the limit, unless it is a close call.
    pub fn settle(self, share: f32) -> Option<bool> {
        let is_over = f64::from(share) > self.high;
        (is_over || f64::from(share) < self.low).then_some(is_over)
    }
}

impl Scheduler {
    pub(crate) fn user_rule(&self, leaf: QueueKey, part: Part, percent: f32, factor: f32) -> UserRule {
        let (math, total, lane) = (&self.math, &self.partitions[part].total, self.lane(leaf, part));
        let minimum = math.measure(self.policy.sizing.minimum.clone(), total);
        let guarantee = math.measure(math.larger(lane.guarantee.clone(), minimum.amounts, total), total);
        let cap = if factor < 0.0 || lane.guarantee.is_zero() {
            math.round_down(&lane.maximum)
        } else {
            math.scale_down(&guarantee.amounts, factor)
        };
        let cap = math.measure(cap, total);
        let capped = math.measure(math.round_up(&cap.amounts), total);
        let whole = math.dominant_share(&math.whole, total);
        let rounding = 2.0 * (minimum.share + whole) * (1.0 + f64::from(percent) / 100.0);
        let floor = guarantee.share * f64::from(percent) / 100.0 - rounding;
        let bounds = Bounds::new(floor.min(cap.share), cap.share + minimum.share);
        UserRule { percent, guarantee, cap, capped, bounds, rounding }
    }

    pub(crate) fn user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> Option<Resources> {
        let rule = self.lane(leaf, part).user_rule.as_ref()?;
        Some(self.weigh(self.common_limit(rule, leaf, part), user))
    }

    pub(crate) fn user_limit_under(
        &self,
        rule: &UserRule,
        leaf: QueueKey,
        part: Part,
        user: UserKey,
    ) -> Resources {
        self.weigh(self.work_out_limit(rule, leaf, part), user)
    }

    /// The limit at weight 1.
    fn common_limit(&self, rule: &UserRule, leaf: QueueKey, part: Part) -> Resources {
        let is_capped = self.wanted_share(rule, leaf, part).low > rule.cap.share;
        debug_assert!(!is_capped || rule.capped.amounts == self.work_out_limit(rule, leaf, part));
        if is_capped { rule.capped.amounts.clone() } else { self.work_out_limit(rule, leaf, part) }
    }

    /// Hadoop's `UsersManager.computeUserLimit`: an even split or a floor, whichever is more, up to a cap.
    fn work_out_limit(&self, rule: &UserRule, leaf: QueueKey, part: Part) -> Resources {
        let (math, total, minimum) = (&self.math, &self.partitions[part].total, &self.policy.sizing.minimum);
        let lane = self.lane(leaf, part);
        let consumed = math.measure(math.scale_up(total, lane.user_shares), total);
        let current = if math.compare_measured(&consumed, &rule.guarantee, total).is_lt() {
            &rule.guarantee.amounts
        } else {
            &(&consumed.amounts + minimum)
        };
        let percent = f64::from(rule.percent);
        let floor = math
            .measure(math.in_wholes(current, |amount| ((amount * percent).floor() / 100.0).ceil()), total);
        let even = self.active_weight(leaf).map_or(Resources::ZERO, |weights| {
            math.in_wholes(&(&lane.active_use + minimum), |amount| (amount as f32 / weights).ceil().into())
        });
        let even = math.measure(even, total);
        let wanted = if math.compare_measured(&even, &floor, total).is_ge() { &even } else { &floor };
        let allowed =
            if math.compare_measured(wanted, &rule.cap, total).is_le() { wanted } else { &rule.cap };
        math.round_up(&allowed.amounts)
    }

    fn weigh(&self, limit: Resources, user: UserKey) -> Resources {
        match self.users[user].weight {
            1.0 => limit,
            weight => self.math.round_down(&self.math.scale_down(&limit, weight)),
        }
    }

    /// What the active users' holdings are divided by, if there are any.
    fn active_weight(&self, leaf: QueueKey) -> Option<f32> {
        let queue = &self.queues[leaf];
        Some(queue.active_weight as f32).filter(|&weights| queue.active_users > 0 && weights > 0.0)
    }

    /// The highest that the limit of a user of weight 1 can go.
    pub(crate) fn user_limit_ceiling(&self, leaf: QueueKey, part: Part) -> Option<Resources> {
        let lane = self.lane(leaf, part);
        Some(lane.user_rule.as_ref()?.capped.amounts.each_min(&lane.maximum))
    }

    /// A user is served for as long as what they hold is not above their limit, whatever the next size.
    pub(crate) fn passes_user_limit(
        &self,
        leaf: QueueKey,
        part: Part,
        user: UserKey,
        held: &Resources,
    ) -> bool {
        let is_above = |limit| self.math.compare(held, &limit, &self.partitions[part].total).is_gt();
        !held.is_zero() && self.user_limit(leaf, part, user).is_some_and(is_above)
    }

    pub(crate) fn is_over_user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> bool {
        self.judge_user(leaf, part, user, &mut self.user_bounds(leaf, part))
    }

    /// The widest bounds, which cost nothing.
    pub(crate) fn user_bounds(&self, leaf: QueueKey, part: Part) -> Bounds {
        self.lane(leaf, part).user_rule.as_ref().map_or(Bounds::UNLIMITED, |rule| rule.bounds)
    }

    /// Whether a user is over their limit. It narrows `bounds` as far as that takes, which serves the next user.
    pub(crate) fn judge_user(&self, leaf: QueueKey, part: Part, key: UserKey, bounds: &mut Bounds) -> bool {
        let (user, seat) = (&self.users[key], &self.users[key].seats[part]);
        let exactly = || self.passes_user_limit(leaf, part, key, seat.books.taken());
        if user.weight != 1.0 {
            return exactly();
        }
        let settled = bounds.settle(seat.share).or_else(|| self.narrow(bounds, leaf, part, seat.share));
        debug_assert!(settled.is_none_or(|is_over| is_over == exactly()));
        settled.unwrap_or_else(exactly)
    }

    fn narrow(&self, bounds: &mut Bounds, leaf: QueueKey, part: Part, share: f32) -> Option<bool> {
        let rule = self.lane(leaf, part).user_rule.as_ref()?;
        let wanted = self.wanted_share(rule, leaf, part);
        if wanted.low > rule.cap.share {
            *bounds = Bounds::new(rule.capped.share, rule.capped.share);
            return bounds.settle(share);
        }
        (bounds.low, bounds.high) = (wanted.low, smaller(wanted.high, bounds.high));
        bounds.settle(share).or_else(|| {
            let limit = self.work_out_limit(rule, leaf, part);
            let exact = self.math.dominant_share(&limit, &self.partitions[part].total);
            *bounds = Bounds::new(exact, exact);
            bounds.settle(share)
        })
    }

    /// Follows `work_out_limit` in shares, up to where it applies the cap.
    fn wanted_share(&self, rule: &UserRule, leaf: QueueKey, part: Part) -> Bounds {
        let lane = self.lane(leaf, part);
        let even = self.active_weight(leaf).map_or(0.0, |weights| {
            let to_split = lane.active_use.zip(&self.policy.sizing.minimum, i64::wrapping_add);
            self.math.dominant_share(&to_split, &self.partitions[part].total) / f64::from(weights)
        });
        let floor = larger(rule.guarantee.share, lane.user_shares.into()) * f64::from(rule.percent) * 0.01;
        Bounds::new(larger(even, floor - rule.rounding), larger(even, floor) + rule.rounding)
    }
}
