//! One queue, and its state in each partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::Resources;
use smallvec::SmallVec;

use super::load::{AppCounts, QueueLoad};
use super::user_limit::UserRule;
use crate::config::Config;
use crate::index::{ClassSet, ClassSets, ClassTable, Slot, Tournament};
use crate::keys::{AppKey, PerPartition, QueueKey, UserKey};
use crate::policy::{Order, QueuePolicy};
use crate::usage::UsageKind;

/// A parent or a leaf of the queue tree. Hadoop's `CSQueue` and `FSQueue`.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Queue {
    pub path: Arc<str>,
    pub children: Vec<QueueKey>,
    /// Numbers the queue among its siblings, to break ties.
    pub position: u64,
    /// The queue's settings, with everything inherited filled in, and without its children.
    pub settings: Box<QueuePolicy>,
    pub made_on_demand: bool,
    /// The numbers of applications in the queue's subtree.
    pub app_counts: AppCounts,
    /// A leaf's applications, by arrival.
    pub apps: BTreeMap<u64, AppKey>,
    /// A leaf's users, by name.
    pub users: BTreeMap<Arc<str>, UserKey>,

    // Every allocation reads the fields from here on: see `prefetch`.
    /// The largest container that the queue's settings and the cluster's allow.
    pub container_max: Resources,
    pub partitions: PerPartition<QueuePartition>,
    pub key: QueueKey,
    pub parent: Option<QueueKey>,
    /// The order in force among the queue's children or applications.
    pub order: Order,
}

/// One queue in one partition.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(crate) struct QueuePartition {
    /// The maximum, in the resources where it binds more tightly than the nodes or the parent do.
    /// It is unbounded in the others, and `None` if it binds in none.
    pub limit: Option<Resources>,
    pub entitlement: Entitlement,
    /// The memory that is used or asked for, within the maximum. Only modes with fair shares keep it.
    pub demand_mb: i64,
    pub(super) children_demand_mb: i64,
    /// A copy of [`admissible`](Self::admissible), which is kept up only while something waits.
    pub(super) admitted: ClassSet,

    // Every allocation reads the fields from here on: see `prefetch`.
    pub(super) user_rule: Option<UserRule>,
    /// What a leaf's applications ask for. It changes twice for every container, so parents do not keep it.
    pub pending: Resources,
    /// The children or applications that want something.
    pub(super) waiting: Tournament<Member>,
    /// The users who are over the user limit and have applications parked.
    pub(super) parked_users: SmallVec<[ParkedUser; 2]>,
    /// The queue's place in its parent's `waiting`.
    pub(super) slot: Slot,
    /// How often `load.user_shares` has changed since it was last added up afresh.
    pub(super) user_share_changes: u32,
    /// Whether the queue may use the partition's label.
    pub accessible: bool,
    /// Whether the queue or an ancestor has a `limit`, or is not `accessible`.
    pub is_restricted: bool,
    /// Whether every active user of a leaf is parked for being over the user limit.
    pub all_users_parked: bool,
    /// Whether the queue has changed since it was last published to its ancestors.
    pub(super) is_stale: bool,
    pub load: QueueLoad,
}

/// A queue's part of a partition, as the mode divides it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entitlement {
    /// Capacity's guarantee, or Fair's minimum.
    pub guarantee: Resources,
    pub maximum: Resources,
    /// The steady share as a fraction of the partition: Hadoop's absolute capacity.
    pub fraction: f32,
    /// The maximum as a fraction of the partition, if only percentages lead to it.
    pub maximum_fraction: Option<f32>,
    /// The share among the queues that run something. Under Capacity it is the guarantee.
    pub fair_share: Resources,
    /// The share among all queues. Under Capacity it is the guarantee.
    pub steady_share: Resources,
}

/// What waits in a queue: a child in a parent, or an application in a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Member {
    Queue(QueueKey),
    App(AppKey),
}

/// A user who is over the user limit, with a copy of what it takes to tell that they still are.
#[derive(Clone, Copy, Debug)]
pub(super) struct ParkedUser {
    pub key: UserKey,
    /// The user's share. It is zero if the copy is out of date, or if the user has a weight.
    pub share: f32,
    pub is_active: bool,
}

impl Queue {
    pub fn is_leaf(&self) -> bool {
        !self.settings.declared_parent
    }
}

impl QueuePartition {
    pub fn parked_user_count(&self) -> usize {
        self.parked_users.len()
    }

    /// What the queue's published members want.
    pub fn waiting_classes(&self) -> ClassSets {
        self.waiting.classes()
    }

    /// What would be left below the limit under `load`. It is `None` for a queue without a limit of its own.
    pub fn room(&self, load: &QueueLoad) -> Option<Resources> {
        let mut room = self.limit.as_ref()? - load.usage.taken();
        if let Some((_, blocked)) = load.blocked_headroom.as_deref() {
            room -= blocked;
        }
        Some(room.at_least_zero())
    }

    /// The largest ask for which the queue would block its `room`: one that fits once only masters are left.
    fn blockable(&self, config: &Config, load: &QueueLoad, room: &Resources) -> Option<Resources> {
        let would_block = config.conventions.blocks_headroom
            && load.blocked_headroom.is_none()
            && config.calculator.smallest.fits_in(room);
        let limit = self.limit.as_ref().filter(|_| would_block)?;
        Some((limit - &load.usage[UsageKind::Masters]).at_least_zero())
    }

    /// Whether `need` fits below the limit, or the queue would block its room for it.
    pub fn admits(&self, config: &Config, load: &QueueLoad, need: &Resources) -> bool {
        self.room(load).is_none_or(|room| {
            need.fits_in(&room) || self.blockable(config, load, &room).is_some_and(|most| need.fits_in(&most))
        })
    }

    /// The classes that the queue [`admits`](Self::admits), if anybody in it may be served at all.
    pub(super) fn admissible(&self, config: &Config, classes: &ClassTable) -> ClassSet {
        if self.all_users_parked || (self.is_restricted && !self.accessible) {
            return ClassSet::NONE;
        }
        if !self.is_restricted {
            return ClassSet::ALL;
        }
        let Some(room) = self.room(&self.load) else { return ClassSet::ALL };
        let blockable = self.blockable(config, &self.load, &room);
        classes.fitting(&room) | blockable.map_or(ClassSet::NONE, |most| classes.fitting(&most))
    }

    /// Marks the copy of a parked user's share as out of date.
    pub(super) fn invalidate_parked_user(&mut self, user: UserKey) {
        for parked in self.parked_users.iter_mut().filter(|parked| parked.key == user) {
            parked.share = 0.0;
        }
    }
}
