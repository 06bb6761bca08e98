//! The limits on queues, masters and running applications.

use std::collections::BTreeSet;

use mohair_model::{ApplicationId, Resources, Sourced, VCORES};

use crate::policy::{Order, UserLimits};
use crate::state::{App, Column, Lane, Part, QueueKey, Scheduler};

/// A master that would pass a limit.
#[derive(Clone, Debug)]
pub(crate) struct MasterExcess {
    pub is_users: bool,
    pub resource: usize,
    pub used: i64,
    pub limit: i64,
}

/// A limit on running applications that has been reached: a queue's, or else the user's.
#[derive(Clone, Debug)]
pub(crate) struct RunningExcess<'a> {
    pub queue: Option<QueueKey>,
    pub running: u32,
    pub limit: &'a Sourced<u32>,
}

impl Lane {
    /// What is left below the maximum. `None` where it has no maximum of its own.
    pub(crate) fn room(&self) -> Option<Resources> {
        self.limit.as_ref().map(|limit| self.room_below(limit))
    }

    fn room_below(&self, limit: &Resources) -> Resources {
        let mut room = limit - self.books.taken();
        if let Some((_, held)) = self.held_for.as_deref() {
            room -= held;
        }
        room.at_least_zero()
    }
}

impl Scheduler {
    /// What an application could still be granted, as told to its master.
    pub fn headroom(&self, id: ApplicationId) -> Resources {
        let Some(app) = self.live_app(id).map(|key| &self.apps[key]) else { return Resources::ZERO };
        let part = app.asks.first_key_value().map_or(app.home, |(_, ask)| ask.partition);
        let lane = self.lane(app.leaf, part);
        let (limit, taken) = self.limit_and_use(app.leaf, part);
        let mut room = self.free_for(app, part).each_min(&(&limit - taken));
        let limited = self.lanes_above(app.leaf, part).take_while(|lane| lane.is_restricted);
        for below_maximum in limited.filter_map(Lane::room) {
            room = room.each_min(&below_maximum);
        }
        if self.is_fair() {
            let of_share = room.each_min(&(&lane.fair_share - &lane.books[Column::Used]));
            let by_memory = || room.clone().with(mohair_model::MEMORY, of_share.memory_mb());
            room = if self.queues[app.leaf].order == Order::Drf { of_share.clone() } else { by_memory() };
        } else if let Some(limit) = self.user_limit(app.leaf, part, app.user) {
            room = room.each_min(&(&limit - self.users[app.user].seats[part].books.taken()));
        }
        if self.math.memory_only() {
            // Vcores limit nothing here, and a master that counts them must not conclude that it is stuck.
            room.set(VCORES, room.vcores_milli().max(mohair_model::MILLI));
        }
        room.at_least_zero()
    }

    /// What is free in a partition, on the nodes that an application has not blacklisted.
    fn free_for(&self, app: &App, part: Part) -> Resources {
        let mut free = self.partitions[part].free();
        if app.blacklist.is_empty() {
            return free;
        }
        let shunned =
            BTreeSet::from_iter(app.blacklist.iter().filter_map(|place| self.places.get(place)).flatten());
        for node in shunned.into_iter().map(|&node| &self.nodes[node]) {
            if node.partition == part && node.is_counted && node.is_usable() {
                free -= &node.free();
            }
        }
        free
    }

    /// The most that a queue could hold while the others keep what they have.
    pub(crate) fn current_limit(&self, queue: QueueKey, part: Part) -> Resources {
        self.limit_and_use(queue, part).0
    }

    /// Its current limit, and what it has taken.
    fn limit_and_use(&self, key: QueueKey, part: Part) -> (Resources, &Resources) {
        let queue = &self.queues[key];
        let (lane, taken) = (&queue.lanes[part], queue.lanes[part].books.taken());
        let Some(parent) = queue.parent else { return (lane.maximum.clone(), taken) };
        let (mut limit, taken_above) = self.limit_and_use(parent, part);
        limit.wrapping_add_assign(&taken.zip(taken_above, i64::wrapping_sub));
        let limit = limit.zip(&lane.maximum, |limit, maximum| limit.min(maximum).max(0));
        (if self.is_fair() { limit } else { self.math.round_down(&limit) }, taken)
    }

    /// The first queue from `leaf` upward that has no room for `need`.
    pub(crate) fn full_queue(&self, leaf: QueueKey, part: Part, need: &Resources) -> Option<QueueKey> {
        if !self.lane(leaf, part).is_restricted {
            return None;
        }
        let height = self
            .lanes_above(leaf, part)
            .position(|lane| lane.room().is_some_and(|room| !need.fits_in(&room)));
        self.lineage(leaf).nth(height?)
    }

    pub(crate) fn master_fraction(&self, leaf: QueueKey, part: Part) -> Option<&Sourced<f32>> {
        let in_partition = self.share(leaf, part).and_then(|share| share.master_fraction.as_ref());
        in_partition.or(self.queues[leaf].settings.master_fraction.as_ref())
    }

    pub(crate) fn master_limit(&self, leaf: QueueKey, part: Part, fraction: f32) -> Resources {
        let (lane, partition) = (self.lane(leaf, part), &self.partitions[part]);
        if !self.is_fair() {
            let base =
                self.math.larger(self.current_limit(leaf, part), lane.guarantee.clone(), &partition.total);
            return self.math.scale_up(&base, fraction);
        }
        let available = partition.free().each_min(&lane.maximum);
        let base =
            lane.fair_share.zip(&available, |share, available| if share == 0 { available } else { share });
        self.math.in_wholes(&base, |amount| (amount * f64::from(fraction)).ceil())
    }

    fn user_master_limit(&self, app: &App, limits: &UserLimits, fraction: f32) -> Resources {
        let even = 1.0 / self.queues[app.leaf].active_users.max(1) as f32;
        let part_of_queue =
            ((limits.percent_min.value / 100.0).max(even) * self.users[app.user].weight).min(1.0);
        let factor =
            if limits.factor.value < 0.0 { fraction } else { fraction * part_of_queue * limits.factor.value };
        self.math.scale_up(&self.lane(app.leaf, app.home).guarantee, factor)
    }

    pub(crate) fn master_excess(&self, app: &App) -> Option<MasterExcess> {
        self.master_excess_under(app, self.master_fraction(app.leaf, app.home)?.value)
    }

    pub(crate) fn master_excess_under(&self, app: &App, fraction: f32) -> Option<MasterExcess> {
        let (queue, used) = (&self.queues[app.leaf], &self.lane(app.leaf, app.home).books[Column::Masters]);
        // Fair exempts unmanaged masters. Capacity exempts the first master of each queue.
        let is_exempt =
            if self.is_fair() { app.master_size.is_none() } else { queue.active == 0 || used.is_zero() };
        if is_exempt {
            return None;
        }
        let need = self.math.counted(&self.master_charge(app));
        let excess = |is_users, used: &Resources, limit: Resources| {
            let resource = need.first_excess(&(&limit - used).at_least_zero())?;
            Some(MasterExcess { is_users, resource, used: used.get(resource), limit: limit.get(resource) })
        };
        excess(false, used, self.master_limit(app.leaf, app.home, fraction)).or_else(|| {
            let limit = self.user_master_limit(app, queue.settings.users.as_ref()?, fraction);
            excess(true, &self.users[app.user].seats[app.home].books[Column::Masters], limit)
        })
    }

    pub(crate) fn running_excess(&self, app: &App) -> Option<RunningExcess<'_>> {
        let of_queue = |key: QueueKey| {
            let queue = &self.queues[key];
            Some(RunningExcess {
                queue: Some(key),
                running: queue.running,
                limit: queue.settings.running_max.as_ref()?,
            })
        };
        let limit = self
            .policy
            .running_max_by_user
            .get(&*app.user_name)
            .or(self.policy.running_max_per_user.as_ref());
        let running = || self.running_by_user.get(&app.user_name).copied().unwrap_or(0);
        let of_user = limit.map(|limit| RunningExcess { queue: None, running: running(), limit });
        self.lineage(app.leaf)
            .filter_map(of_queue)
            .chain(of_user)
            .find(|found| found.running >= found.limit.value)
    }
}
