//! Running totals. Every amount is posted once, and reaches the application, its user and all its queues.

use std::ops::Index;

use mohair_model::Resources;

use super::{AppKey, Part, Phase, QueueKey, Scheduler, UserKey};

/// Rounding errors pile up in a running sum of floats, so it is added up afresh this often.
const SHARE_CHANGES_MAX: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Used,
    Reserved,
    /// The part of `Reserved` that preemption is clearing room for.
    Claimed,
    /// What counts against the limit on masters.
    Masters,
    /// The part of `Used` that preemption is taking back.
    Leaving,
}

/// Only `Used` changes with every container, and mostly nothing is reserved, so that it equals `taken`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Books {
    taken: Resources,
    has_reserved: bool,
    /// `Used` is kept up here only while something is reserved.
    columns: Option<Box<[Resources; Column::ALL.len()]>>,
}

impl Column {
    pub const ALL: [Self; 5] = [Self::Used, Self::Reserved, Self::Claimed, Self::Masters, Self::Leaving];

    fn is_taken(self) -> bool {
        matches!(self, Self::Used | Self::Reserved)
    }
}

impl Books {
    pub fn add(&mut self, column: Column, amount: &Resources) {
        if column == Column::Used && !self.has_reserved {
            self.taken.wrapping_add_assign(amount);
        } else {
            self.add_to_column(column, amount);
        }
    }

    fn add_to_column(&mut self, column: Column, amount: &Resources) {
        let columns = self.columns.get_or_insert_default();
        if !self.has_reserved {
            columns[Column::Used as usize] = self.taken.clone();
        }
        columns[column as usize].wrapping_add_assign(amount);
        if column.is_taken() {
            self.taken.wrapping_add_assign(amount);
        }
        self.has_reserved = !columns[Column::Reserved as usize].is_zero();
    }

    /// What is used or reserved.
    pub fn taken(&self) -> &Resources {
        &self.taken
    }

    /// What will be used once the preemptions under way are done.
    pub fn settled(&self) -> Resources {
        &(&self[Column::Used] + &self[Column::Claimed]) - &self[Column::Leaving]
    }
}

impl Index<Column> for Books {
    type Output = Resources;

    fn index(&self, column: Column) -> &Resources {
        static ZERO: Resources = Resources::ZERO;
        match &self.columns {
            _ if column == Column::Used && !self.has_reserved => &self.taken,
            Some(columns) => &columns[column as usize],
            None => &ZERO,
        }
    }
}

impl Scheduler {
    /// Adds `amount`, which may be negative.
    pub(crate) fn post(&mut self, key: AppKey, part: Part, column: Column, amount: &Resources) {
        let app = &mut self.apps[key];
        app.seats[part].books.add(column, amount);
        let (leaf, user, is_asking) = (app.leaf, app.user, app.open_asks > 0);
        self.post_above(leaf, user, part, column, amount);
        if is_asking { self.mark_seat_stale(key, part) } else { self.mark_lane_stale(leaf, part) }
    }

    pub(super) fn post_above(
        &mut self,
        leaf: QueueKey,
        user_key: UserKey,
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
        self.update_lineage(leaf, |queue| queue.lanes[part].books.add(column, amount));
        let (user, lane) = (&mut self.users[user_key], &mut self.queues[leaf].lanes[part]);
        let seat = &mut user.seats[part];
        seat.books.add(column, amount);
        if column.is_taken() {
            if user.is_active {
                lane.active_use.wrapping_add_assign(amount);
            }
            let share = self.math.ratio(seat.books.taken(), &self.partitions[part].total);
            lane.user_shares += share - std::mem::replace(&mut seat.share, share);
            lane.user_share_changes += 1;
            if !seat.parked.is_empty() {
                lane.doubt_parked(Some(user_key));
            }
            if lane.user_share_changes > SHARE_CHANGES_MAX {
                self.add_up_user_shares(leaf, part);
            }
        }
    }

    /// What is pending changes twice for every container, so it goes no further than the leaf.
    pub(super) fn post_pending(&mut self, key: AppKey, part: Part, amount: &Resources) {
        let app = &mut self.apps[key];
        app.seats[part].pending_mb += amount.memory_mb();
        let leaf = app.leaf;
        self.post_pending_above(leaf, part, amount);
        self.mark_seat_stale(key, part);
    }

    pub(super) fn post_pending_above(&mut self, leaf: QueueKey, part: Part, amount: &Resources) {
        self.queues[leaf].lanes[part].pending.wrapping_add_assign(amount);
        if self.rooms_held > 0 && !amount.is_zero() {
            self.stop_holding_room(leaf, part);
        }
    }

    /// Room that a queue keeps for a large ask is kept only until something changes beneath it.
    pub(super) fn stop_holding_room(&mut self, leaf: QueueKey, part: Part) {
        let mut ended = 0;
        self.update_lineage(leaf, |queue| ended += u32::from(queue.lanes[part].held_for.take().is_some()));
        self.rooms_held -= ended;
        self.agenda.has_freed |= ended > 0;
    }

    /// What is pending in a queue's subtree.
    pub(crate) fn pending_in(&self, queue: QueueKey, part: Part) -> Resources {
        let own = self.lane(queue, part).pending.clone();
        self.queues[queue].children.iter().fold(own, |sum, &child| &sum + &self.pending_in(child, part))
    }

    pub(crate) fn add_up_user_shares(&mut self, leaf: QueueKey, part: Part) {
        let queue = &mut self.queues[leaf];
        let lane = &mut queue.lanes[part];
        (lane.user_shares, lane.user_share_changes) = (0.0, 0);
        lane.doubt_parked(None);
        for &user in queue.users.values() {
            let seat = &mut self.users[user].seats[part];
            seat.share = self.math.ratio(seat.books.taken(), &self.partitions[part].total);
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
        let sign: i32 = if is_active { 1 } else { -1 };
        queue.active_users = queue.active_users.saturating_add_signed(sign);
        queue.active_weight += f64::from(user.weight) * f64::from(sign);
        for part in 0..self.partitions.len() {
            let (lane, taken) = (&mut queue.lanes[part], user.seats[part].books.taken());
            lane.doubt_parked(Some(app.user));
            lane.active_use.wrapping_add_assign(&taken.map(|amount| amount.wrapping_mul(sign.into())));
        }
        // Fewer active users raise everybody's limits.
        self.agenda.has_freed |= !is_active;
        self.mark_seats_stale(key);
    }
}
