//! Running totals. Every amount is posted once, and reaches the application, its user and all its queues.

use std::ops::{Index, IndexMut};

use mohair_model::Resources;

use super::{AppKey, Part, Phase, QueueKey, Scheduler, UserKey};

/// Rounding errors pile up in a running sum of floats, so it is added up afresh this often.
const SHARE_CHANGES_MAX: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Used,
    Reserved,
    /// Kept only for applications and leaves, since it changes twice for every container.
    Pending,
    /// The part of `Reserved` that preemption is clearing room for.
    Claimed,
    /// What counts against the limit on masters.
    Masters,
    /// The part of `Used` that preemption is taking back.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Books([Resources; Column::ALL.len()]);

impl Column {
    pub const ALL: [Self; 6] =
        [Self::Used, Self::Reserved, Self::Pending, Self::Claimed, Self::Masters, Self::Leaving];
}

impl Books {
    /// What is used or reserved.
    #[inline]
    pub fn taken(&self) -> Resources {
        &self[Column::Used] + &self[Column::Reserved]
    }

    /// What will be used once the preemptions under way are done.
    pub fn settled(&self) -> Resources {
        &(&self[Column::Used] + &self[Column::Claimed]) - &self[Column::Leaving]
    }
}

impl Index<Column> for Books {
    type Output = Resources;

    fn index(&self, column: Column) -> &Resources {
        &self.0[column as usize]
    }
}

impl IndexMut<Column> for Books {
    fn index_mut(&mut self, column: Column) -> &mut Resources {
        &mut self.0[column as usize]
    }
}

impl Scheduler {
    /// Adds `amount`, which may be negative.
    #[inline]
    pub(crate) fn post(&mut self, key: AppKey, part: Part, column: Column, amount: &Resources) {
        let app = &mut self.apps[key];
        app.seats[part].books[column] += amount;
        let (leaf, user, is_asking) = (app.leaf, app.user, app.open_asks > 0);
        self.post_above(leaf, user, part, column, amount);
        if is_asking { self.mark_seat_stale(key, part) } else { self.mark_lane_stale(leaf, part) }
    }

    #[inline]
    pub(super) fn post_above(
        &mut self,
        leaf: QueueKey,
        user: UserKey,
        part: Part,
        column: Column,
        amount: &Resources,
    ) {
        if amount.is_zero() {
            return;
        }
        if self.rooms_held > 0 {
            self.stop_holding_room(leaf, part);
        }
        match column {
            Column::Pending => self.queues[leaf].lanes[part].books[column] += amount,
            _ => self.post_to_lineage_and_user(leaf, user, part, column, amount),
        }
    }

    /// Room that a queue keeps for a large ask is kept only until something changes beneath it.
    pub(super) fn stop_holding_room(&mut self, leaf: QueueKey, part: Part) {
        let mut ended = 0;
        self.update_lineage(leaf, |queue| ended += u32::from(queue.lanes[part].held_for.take().is_some()));
        self.rooms_held -= ended;
        self.agenda.has_freed |= ended > 0;
    }

    fn post_to_lineage_and_user(
        &mut self,
        leaf: QueueKey,
        user: UserKey,
        part: Part,
        column: Column,
        amount: &Resources,
    ) {
        self.update_lineage(leaf, |queue| queue.lanes[part].books[column] += amount);
        let (user, lane) = (&mut self.users[user], &mut self.queues[leaf].lanes[part]);
        let seat = &mut user.seats[part];
        seat.books[column] += amount;
        if matches!(column, Column::Used | Column::Reserved) {
            if user.is_active {
                lane.active_use += amount;
            }
            let share = self.math.ratio(&seat.books.taken(), &self.partitions[part].total);
            lane.user_shares += share - std::mem::replace(&mut seat.share, share);
            lane.user_share_changes += 1;
            if lane.user_share_changes > SHARE_CHANGES_MAX {
                self.add_up_user_shares(leaf, part);
            }
        }
    }

    /// What is pending in a queue's subtree.
    pub(crate) fn pending_in(&self, queue: QueueKey, part: Part) -> Resources {
        let own = self.lane(queue, part).books[Column::Pending].clone();
        self.queues[queue].children.iter().fold(own, |sum, &child| &sum + &self.pending_in(child, part))
    }

    pub(crate) fn add_up_user_shares(&mut self, leaf: QueueKey, part: Part) {
        let queue = &mut self.queues[leaf];
        let lane = &mut queue.lanes[part];
        (lane.user_shares, lane.user_share_changes) = (0.0, 0);
        for &user in queue.users.values() {
            let seat = &mut self.users[user].seats[part];
            seat.share = self.math.ratio(&seat.books.taken(), &self.partitions[part].total);
            lane.user_shares += seat.share;
        }
    }

    /// Keeps the leaf's totals over active users right, after a change to one application's user.
    pub(super) fn update_activity(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        let (queue, user) = (&mut self.queues[app.leaf], &mut self.users[app.user]);
        if !app.is_asker && app.open_asks > 0 && app.phase == Phase::Active {
            app.is_asker = true;
            queue.askers.insert(key);
        }
        let is_active = user.open_asks > 0 && user.active_apps > 0;
        if std::mem::replace(&mut user.is_active, is_active) == is_active {
            return;
        }
        let sign = if is_active { 1 } else { -1 };
        queue.active_users = queue.active_users.saturating_add_signed(sign);
        queue.active_weight += f64::from(user.weight) * f64::from(sign);
        for (lane, seat) in queue.lanes.iter_mut().zip(&user.seats) {
            let taken = seat.books.taken();
            if is_active { lane.active_use += &taken } else { lane.active_use -= &taken }
        }
        // Fewer active users raise everybody's limits.
        self.agenda.has_freed |= !is_active;
        self.mark_seats_stale(key);
    }
}
