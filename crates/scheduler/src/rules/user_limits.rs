//! How much one user may hold in one of Capacity's leaves.

use mohair_model::Resources;

use super::arithmetic::Measured;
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
    /// No limit of a user of weight 1 is a larger share, even once it has been rounded up.
    share_max: f64,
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
        UserRule { percent, guarantee, share_max: (cap.share + minimum.share) * MARGIN, cap }
    }

    pub(crate) fn user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> Option<Resources> {
        Some(self.user_limit_under(self.lane(leaf, part).user_rule.as_ref()?, leaf, part, user))
    }

    /// Hadoop's `UsersManager.computeUserLimit`: an even split or a floor, whichever is more, up to a cap.
    pub(crate) fn user_limit_under(
        &self,
        rule: &UserRule,
        leaf: QueueKey,
        part: Part,
        user: UserKey,
    ) -> Resources {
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
        let limit = math.round_up(&allowed.amounts);
        match self.users[user].weight {
            1.0 => limit,
            weight => math.round_down(&math.scale_down(&limit, weight)),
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
        Some(self.math.round_up(&lane.user_rule.as_ref()?.cap.amounts).each_min(&lane.maximum))
    }

    /// A user is served for as long as what they hold is not above their limit, whatever the next size.
    pub(crate) fn passes_user_limit(
        &self,
        leaf: QueueKey,
        part: Part,
        user: UserKey,
        held: &Resources,
    ) -> bool {
        let is_above =
            |limit: Resources| self.math.compare(held, &limit, &self.partitions[part].total).is_gt();
        !held.is_zero() && self.user_limit(leaf, part, user).is_some_and(is_above)
    }

    pub(crate) fn is_over_user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> bool {
        let exactly =
            || self.passes_user_limit(leaf, part, user, &self.users[user].seats[part].books.taken());
        let plainly = self.is_plainly_over_user_limit(leaf, part, user);
        debug_assert!(plainly.is_none_or(|is_over| is_over == exactly()));
        plainly.unwrap_or_else(exactly)
    }

    /// Settles from shares alone what is not a close call, which spares working out the limit.
    fn is_plainly_over_user_limit(&self, leaf: QueueKey, part: Part, user: UserKey) -> Option<bool> {
        let (lane, user) = (self.lane(leaf, part), &self.users[user]);
        let Some(rule) = &lane.user_rule else { return Some(false) };
        let share = Some(f64::from(user.seats[part].share)).filter(|_| user.weight == 1.0)?;
        if share > rule.share_max {
            return Some(true);
        }
        let to_split = &lane.active_use + &self.policy.sizing.minimum;
        let even = self.math.dominant_share(&to_split, &self.partitions[part].total)
            / f64::from(self.active_weight(leaf)?);
        (share * MARGIN < even.min(rule.cap.share)).then_some(false)
    }
}
