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
    /// The share of one minimum allocation, to which a limit is rounded up.
    step: f64,
    /// No less than the share that all rounding adds to the floor, or takes from it.
    rounding: f64,
}

/// Tells which of a leaf's users are over their limit, as the leaf is now. Most are far from it, and shares settle
/// that at a tenth of the cost of working it out.
#[derive(Clone, Debug)]
pub(crate) struct UserJudge {
    leaf: QueueKey,
    part: Part,
    /// The limit at weight 1 is a share within these bounds.
    at_least: f64,
    at_most: f64,
    is_capped: bool,
    /// That limit, once a close call has needed it.
    exactly: Option<Resources>,
}

impl UserJudge {
    /// Of a user of weight 1.
    pub fn is_plainly_over(&self, share: f32) -> bool {
        f64::from(share) > self.at_most
    }

    #[inline]
    pub fn is_over(&mut self, scheduler: &Scheduler, key: UserKey) -> bool {
        let user = &scheduler.users[key];
        let share = user.seats[self.part].share;
        let is_over = self.is_plainly_over(share);
        if user.weight == 1.0 && (is_over || f64::from(share) < self.at_least) {
            debug_assert_eq!(is_over, self.clone().is_over_exactly(scheduler, key));
            return is_over;
        }
        self.is_over_exactly(scheduler, key)
    }

    #[inline(never)]
    fn is_over_exactly(&mut self, scheduler: &Scheduler, key: UserKey) -> bool {
        let (leaf, part, is_capped) = (self.leaf, self.part, self.is_capped);
        let Some(rule) = &scheduler.lane(leaf, part).user_rule else { return false };
        let common = self.exactly.get_or_insert_with(|| scheduler.common_limit(rule, leaf, part, is_capped));
        let share = scheduler.math.dominant_share(common, &scheduler.partitions[part].total);
        (self.at_least, self.at_most) = (share / MARGIN, share * MARGIN);
        let held = scheduler.users[key].seats[part].books.taken();
        scheduler.is_above(held, &scheduler.weigh(common.clone(), key), part)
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
        UserRule { percent, guarantee, cap, capped, step: minimum.share, rounding }
    }

    pub(crate) fn user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> Option<Resources> {
        let rule = self.lane(leaf, part).user_rule.as_ref()?;
        Some(self.weigh(self.common_limit(rule, leaf, part, self.user_judge(leaf, part).is_capped), user))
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
    fn common_limit(&self, rule: &UserRule, leaf: QueueKey, part: Part, is_capped: bool) -> Resources {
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

    #[inline]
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
        self.user_limit(leaf, part, user).is_some_and(|limit| self.is_above(held, &limit, part))
    }

    fn is_above(&self, held: &Resources, limit: &Resources, part: Part) -> bool {
        !held.is_zero() && self.math.compare(held, limit, &self.partitions[part].total).is_gt()
    }

    #[inline]
    pub(crate) fn is_over_user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> bool {
        self.user_judge(leaf, part).is_over(self, user)
    }

    /// Follows `work_out_limit` in shares, without the rounding.
    #[inline]
    pub(crate) fn user_judge(&self, leaf: QueueKey, part: Part) -> UserJudge {
        let lane = self.lane(leaf, part);
        let judge = |at_least: f64, at_most: f64, is_capped| UserJudge {
            leaf,
            part,
            at_least: at_least * (1.0 / MARGIN),
            at_most: at_most * MARGIN,
            is_capped,
            exactly: None,
        };
        let Some(rule) = &lane.user_rule else { return judge(f64::INFINITY, f64::INFINITY, false) };
        let even = self.active_weight(leaf).map_or(0.0, |weights| {
            let mut to_split = lane.active_use.clone();
            to_split.wrapping_add_assign(&self.policy.sizing.minimum);
            self.math.dominant_share(&to_split, &self.partitions[part].total) / f64::from(weights)
        });
        let floor = larger(rule.guarantee.share, lane.user_shares.into()) * f64::from(rule.percent) * 0.01;
        let (least, most) = (larger(even, floor - rule.rounding), larger(even, floor) + rule.rounding);
        if least > rule.cap.share * MARGIN {
            judge(rule.capped.share, rule.capped.share, true)
        } else {
            judge(smaller(least, rule.cap.share), smaller(most, rule.cap.share + rule.step), false)
        }
    }
}
