//! What each application is asking for.

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerId, Resources, Timestamp};
use smallvec::SmallVec;

use super::{AppKey, Column, Part, Scheduler, UNLABELLED};
use crate::engine::Nearness;
use crate::index::Class;
use crate::{ANY, AskError, AskRow, ContainerSize};

const ASKS_MAX: usize = 1_000_000;
/// What one ask may add to the totals of pending resources, which then cannot overflow.
const PENDING_MAX: i64 = 1 << 44;

/// Sorts in the order in which an application's asks are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AskKey {
    pub purpose: Purpose,
    pub priority: i32,
    pub request_id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Master,
    /// More for a container that is already running.
    Growth(ContainerId),
    Worker,
}

/// Some number of like containers.
#[derive(Clone, Debug)]
pub(crate) struct Ask {
    /// For a growth, the size that the container will have.
    pub size: ContainerSize,
    /// What one grant adds to the books.
    pub charge: Arc<Resources>,
    /// The part of `charge` that has to fit.
    pub need: Resources,
    pub class: Class,
    pub partition: Part,
    pub count: u32,
    /// How many of `count` have a node reserved.
    pub reserved: u32,
    /// Whether any node will do in the end.
    pub relaxed: bool,
    pub hosts: BTreeMap<Arc<str>, u32>,
    pub racks: BTreeMap<Arc<str>, RackRow>,
    /// When it first let room go by to wait for a nearer node.
    pub passing_since: Option<Timestamp>,
    /// No node that it can use has room, in its own partition and in those that lend.
    pub parked: bool,
    pub parked_borrowing: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RackRow {
    pub count: u32,
    /// Whether any node of the rack will do.
    pub relaxed: bool,
}

impl AskKey {
    pub const FIRST: Self = Self { purpose: Purpose::Master, priority: i32::MIN, request_id: i64::MIN };
    pub const MASTER: Self = Self::of(Purpose::Master);

    pub const fn of(purpose: Purpose) -> Self {
        Self { purpose, priority: 0, request_id: -1 }
    }

    fn of_row(row: &AskRow) -> Self {
        Self { purpose: Purpose::Worker, priority: row.priority, request_id: row.request_id }
    }
}

impl Ask {
    pub fn names_places(&self) -> bool {
        !self.hosts.is_empty() || !self.racks.is_empty()
    }

    pub fn is_wanted(&self) -> bool {
        self.count > self.reserved && !self.parked
    }

    pub fn would_borrow(&self, key: AskKey) -> bool {
        key.purpose == Purpose::Worker
            && self.partition == UNLABELLED
            && self.count > 0
            && !self.parked_borrowing
    }

    pub fn pending(&self) -> Resources {
        self.pending_beyond(0)
    }

    /// What it has pending now, less what it would have with a count of `other`.
    fn pending_beyond(&self, other: u32) -> Resources {
        let pending = |amount: i64, count: u32| amount.saturating_mul(count.into()).min(PENDING_MAX);
        self.charge.map(|amount| pending(amount, self.count) - pending(amount, other))
    }

    /// Counts off one container, and the rows that its place satisfies.
    pub fn count_off(&mut self, places: Option<&[Arc<str>; 3]>, nearness: Nearness) {
        self.count -= 1;
        let Some([host, address, rack]) = places else { return };
        if nearness == Nearness::Host {
            let host = if self.hosts.contains_key(address) { address } else { host };
            super::count(&mut self.hosts, host, -1);
            self.passing_since = None;
        }
        if let Some(row) = self.racks.get_mut(rack) {
            row.count -= 1;
            if row.count == 0 {
                self.racks.remove(rack);
            }
        }
    }

    fn apply(&mut self, row: &AskRow) {
        let place = row.place.as_str();
        if place == ANY {
            (self.count, self.relaxed) = (row.count, row.relax_locality);
        } else if row.count == 0 {
            self.racks.remove(place);
            self.hosts.remove(place);
        } else if place.starts_with('/') {
            self.racks.insert(place.into(), RackRow { count: row.count, relaxed: row.relax_locality });
        } else {
            self.hosts.insert(place.into(), row.count);
        }
        (self.parked, self.parked_borrowing) = (false, false);
    }
}

impl Scheduler {
    /// Replaces rows of an attempt's table of asks: all of them, or on an error none.
    pub fn ask(&mut self, attempt: AttemptId, rows: &[AskRow]) -> Result<(), AskError> {
        let app = self.current_attempt(attempt).ok_or(AskError::NoAttempt(attempt.application))?;
        if self.apps[app].asks.len() + rows.iter().filter(|row| row.count > 0).count() > ASKS_MAX {
            return Err(AskError::TooMany(ASKS_MAX));
        }
        self.count_places(app, rows.iter().filter(|row| row.count > 0 && row.place != ANY).count())?;
        let mut vetted = SmallVec::<[_; 4]>::new();
        for row in rows {
            vetted.push(self.vet_row(app, row)?);
        }
        for (row, vetted) in rows.iter().zip(&mut vetted) {
            let key = AskKey::of_row(row);
            let existing = self.apps[app].asks.get(&key);
            // The row for any node decides the size and the label.
            let differs = |(size, part): &(ContainerSize, Part)| {
                existing.is_none_or(|ask| row.place == ANY && (ask.size != *size || ask.partition != *part))
            };
            if let Some((size, part)) = vetted.take_if(|vetted| differs(vetted)) {
                self.open_ask(app, key, size, part);
            }
            self.edit_ask(app, key, |ask| ask.apply(row));
        }
        self.cancel_needless_reservations(app);
        for row in rows.iter().filter(|row| row.count == 0) {
            let is_spent = |ask: &Ask| ask.count == 0 && (row.place == ANY || !ask.names_places());
            if self.apps[app].asks.get(&AskKey::of_row(row)).is_some_and(|ask| is_spent(ask)) {
                self.close_ask(app, AskKey::of_row(row));
            }
        }
        if !rows.is_empty() {
            self.wake_gang(app);
        }
        Ok(())
    }

    /// Rows replace each other, so the true number is found only when the estimate passes the limit.
    fn count_places(&mut self, app: AppKey, more: usize) -> Result<(), AskError> {
        let app = &mut self.apps[app];
        if app.places_max + more > ASKS_MAX {
            app.places_max = app.asks.values().map(|ask| ask.hosts.len() + ask.racks.len()).sum();
        }
        if app.places_max + more > ASKS_MAX {
            return Err(AskError::TooMany(ASKS_MAX));
        }
        app.places_max += more;
        Ok(())
    }

    /// Changes the hosts, `host:port`s and racks that an attempt keeps off.
    pub fn blacklist(&mut self, attempt: AttemptId, added: &[String], removed: &[String]) {
        let Some(app) = self.current_attempt(attempt).filter(|_| added.len() + removed.len() > 0) else {
            return;
        };
        let names = &mut self.apps[app].blacklist;
        let room = ASKS_MAX.saturating_sub(names.len());
        names.extend(added.iter().take(room).map(|name| name.as_str().into()));
        for name in removed {
            names.remove(name.as_str());
        }
        self.cancel_needless_reservations(app);
        self.reconsider(app);
    }

    /// The largest container that an application may ask for, or with `None` that any may.
    pub fn maximum_allocation(&self, app: Option<ApplicationId>) -> Resources {
        let app = app.and_then(|id| self.app_keys.get(&id));
        self.container_max(app.map(|&key| self.apps[key].leaf))
    }

    pub(super) fn current_attempt(&self, attempt: AttemptId) -> Option<AppKey> {
        let key = *self.app_keys.get(&attempt.application)?;
        (self.apps[key].has_attempt() && self.apps[key].attempt == attempt).then_some(key)
    }

    /// A row that only withdraws is never refused, whatever has changed since it was first sent.
    fn vet_row(&self, app: AppKey, row: &AskRow) -> Result<Option<(ContainerSize, Part)>, AskError> {
        let app = &self.apps[app];
        if row.count == 0 {
            return Ok(None);
        }
        let part = self.partition_for(app.leaf, row.label.as_deref().or(app.label.as_deref()))?;
        Ok(Some((self.size_for(app, Purpose::Worker, &row.size)?, part)))
    }

    /// Makes an ask with a count of zero. The hosts and racks of one that it replaces carry over.
    pub(super) fn open_ask(&mut self, app: AppKey, key: AskKey, size: ContainerSize, partition: Part) {
        let (hosts, racks) = self.close_ask(app, key).map(|old| (old.hosts, old.racks)).unwrap_or_default();
        let charge = match key.purpose {
            Purpose::Growth(container) => &size.charged - &self.apps[app].containers[&container].size,
            Purpose::Master | Purpose::Worker => size.charged.clone(),
        };
        let (need, charge) = (self.math.counted(&charge), self.shared_sizes.share(&charge));
        let (class, is_new) = self.classes.acquire(&need);
        self.agenda.all_nodes |= is_new;
        let ask = Box::new(Ask {
            size,
            charge,
            need,
            class,
            partition,
            count: 0,
            reserved: 0,
            relaxed: true,
            hosts,
            racks,
            passing_since: None,
            parked: false,
            parked_borrowing: false,
        });
        let app = &mut self.apps[app];
        app.growths += u32::from(matches!(key.purpose, Purpose::Growth(_)));
        app.asks.insert(key, ask);
    }

    pub(crate) fn close_ask(&mut self, app: AppKey, key: AskKey) -> Option<Box<Ask>> {
        let &Ask { count, reserved, .. } = &**self.apps[app].asks.get(&key)?;
        if count > 0 {
            self.edit_ask(app, key, |ask| ask.count = 0);
        }
        if reserved > 0 {
            self.cancel_needless_reservations(app);
        }
        self.forget_ask(app, key)
    }

    /// Removes an ask that wants nothing and has nothing reserved.
    pub(crate) fn forget_ask(&mut self, app_key: AppKey, key: AskKey) -> Option<Box<Ask>> {
        let app = &mut self.apps[app_key];
        let ask = app.asks.remove(&key)?;
        app.growths -= u32::from(matches!(key.purpose, Purpose::Growth(_)));
        self.classes.release(ask.class);
        if !self.picky.is_empty() {
            self.picky.remove(&(app_key, key));
        }
        Some(ask)
    }

    /// The only way to change an ask, so that the totals built on asks stay right. A missing ask is left alone.
    pub(crate) fn edit_ask(&mut self, app_key: AppKey, key: AskKey, change: impl FnOnce(&mut Ask)) {
        let app = &mut self.apps[app_key];
        let Some(ask) = app.asks.get_mut(&key) else { return };
        let flags = |ask: &Ask| [ask.is_wanted(), ask.would_borrow(key), ask.count > 0].map(i32::from);
        let (before, count_before) = (flags(ask), ask.count);
        change(ask);
        let (after, pending) = (flags(ask), ask.pending_beyond(count_before));
        let [wanted, borrowing, open] = [0, 1, 2].map(|flag| after[flag] - before[flag]);
        let part = ask.partition;
        if wanted != 0 {
            app.seats[part].wanted.change(ask.class, wanted);
        }
        if borrowing != 0 {
            app.borrowing.change(ask.class, borrowing);
        }
        if open != 0 {
            let user = &mut self.users[app.user];
            app.open_asks = app.open_asks.saturating_add_signed(open);
            user.open_asks = user.open_asks.saturating_add_signed(open);
            self.open_asks = self.open_asks.saturating_add_signed(open.into());
            self.update_activity(app_key);
        }
        self.mark_seat_stale(app_key, part);
        self.post(app_key, part, Column::Pending, &pending);
    }
}
