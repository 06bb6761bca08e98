//! What a queue and its users hold. These records change with every container.

use mohair_model::Resources;
use smallvec::SmallVec;

use crate::calculator::ResourceCalculator;
use crate::counters::{adjust, signed};
use crate::keys::{AppKey, PartitionIndex, PerPartition, QueueKey};
use crate::usage::{Usage, UsageKind};

/// What one queue holds in one partition: everything about it that a limit is compared with.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(crate) struct QueueLoad {
    /// Room below the maximum that is kept for one application's large ask, until anything changes in the subtree.
    pub blocked_headroom: Option<Box<(AppKey, Resources)>>,

    // Every allocation reads the fields from here on: see `prefetch`.
    /// What the active users have taken.
    pub active_usage: Resources,
    /// The sum of the weights of the active users.
    pub active_weight: f64,
    /// The number of a leaf's active users.
    pub active_users: u32,
    /// The sum of the dominant shares of all of a leaf's users.
    pub user_shares: f32,
    pub usage: Usage,
}

/// One user in one leaf. Hadoop's `UsersManager.User`.
#[derive(Clone, Debug)]
pub(crate) struct User {
    pub leaf: QueueKey,
    pub weight: f32,
    pub apps: AppCounts,
    /// How many asks of the user's applications want at least one container.
    pub open_asks: u32,
    /// Whether the user has an open ask, and an application that may be served.
    pub is_active: bool,
    pub partitions: PerPartition<UserPartition>,
}

/// One user in one leaf and one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct UserPartition {
    pub usage: Usage,
    /// The user's dominant share of the partition.
    pub share: f32,
    /// The applications that are parked because the user is over the user limit.
    pub(super) parked_apps: SmallVec<[AppKey; 2]>,
}

/// Numbers of applications, of a user or in a queue's subtree. Each number includes those after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AppCounts {
    /// This includes removed applications whose containers have yet to be released.
    pub all: u32,
    /// The applications that have not been removed.
    pub admitted: u32,
    /// The applications that count against the limits on running applications.
    pub running: u32,
    /// The applications that may be granted containers.
    pub active: u32,
}

impl AppCounts {
    /// Adds `other`, or with a `sign` of -1 subtracts it.
    pub fn add(&mut self, other: Self, sign: i32) {
        adjust(&mut self.all, other.all as i32 * sign);
        adjust(&mut self.admitted, other.admitted as i32 * sign);
        adjust(&mut self.running, other.running as i32 * sign);
        adjust(&mut self.active, other.active as i32 * sign);
    }
}

impl QueueLoad {
    /// Counts a user in or out of the totals over active users.
    pub fn count_active_user(&mut self, user: &User, partition: PartitionIndex, sign: i32) {
        adjust(&mut self.active_users, sign);
        self.active_weight += f64::from(user.weight) * f64::from(sign);
        let taken = user.partitions[partition].usage.taken();
        self.active_usage.wrapping_add_assign(&signed(taken, sign));
    }
}

impl User {
    /// Adds `amount` to the user's usage, and to the sums over users in the `load` of their leaf.
    #[inline(always)]
    pub fn charge(
        &mut self,
        load: &mut QueueLoad,
        partition: PartitionIndex,
        kind: UsageKind,
        amount: &Resources,
        calculator: &ResourceCalculator,
        total: &Resources,
    ) {
        let own = &mut self.partitions[partition];
        own.usage.add(kind, amount);
        if kind.is_taken() {
            if self.is_active {
                load.active_usage.wrapping_add_assign(amount);
            }
            let share = calculator.ratio(own.usage.taken(), total);
            load.user_shares += share - own.share;
            own.share = share;
        }
    }
}
