//! What each application is asking for.

use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerSize, Resources};
use smallvec::SmallVec;

use super::{AppKey, Ask, AskKey, Part, Purpose, Scheduler, Shape};
use crate::{ANY, AskError, AskRow};

const ASKS_MAX: usize = 1_000_000;

impl Scheduler {
    /// Replaces rows of an attempt's table of asks: all of them, or on an error none.
    pub fn ask(&mut self, attempt: AttemptId, rows: &[AskRow]) -> Result<(), AskError> {
        let Some(app) = self.current_attempt(attempt) else {
            return Err(AskError::NoAttempt(attempt.application));
        };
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
            let differs = |(shape, part): &mut (Arc<Shape>, Part)| {
                let is_same = |ask: &Ask| {
                    ask.partition == *part && (Arc::ptr_eq(&ask.shape, shape) || ask.shape.size == shape.size)
                };
                existing.is_none_or(|ask| row.place == ANY && !is_same(ask))
            };
            if let Some((shape, part)) = vetted.take_if(differs) {
                self.open_shaped_ask(app, key, shape, part);
            }
            self.edit_ask(app, key, |ask| ask.apply(row));
        }
        self.cancel_needless_reservations(app);
        for row in rows.iter().filter(|row| row.count == 0) {
            let is_spent = |ask: &Ask| ask.count == 0 && (row.place == ANY || !ask.names_places());
            if self.apps[app].asks.get(&AskKey::of_row(row)).is_some_and(is_spent) {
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
            app.places_max = app.asks.values().map(|ask| ask.places().len()).sum();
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

    pub(crate) fn current_attempt(&self, attempt: AttemptId) -> Option<AppKey> {
        let key = *self.app_keys.get(&attempt.application)?;
        (self.apps[key].has_attempt() && self.apps[key].attempt == attempt).then_some(key)
    }

    /// A row that only withdraws is never refused, whatever has changed since it was first sent.
    fn vet_row(&mut self, key: AppKey, row: &AskRow) -> Result<Option<(Arc<Shape>, Part)>, AskError> {
        let app = &self.apps[key];
        if row.count == 0 {
            return Ok(None);
        }
        let part = self.partition_for(app.leaf, row.label.as_deref().or(app.label.as_deref()))?;
        Ok(Some((self.worker_shape(key, &row.size)?, part)))
    }

    /// Makes an ask with a count of zero. The hosts and racks of one that it replaces carry over.
    pub(super) fn open_ask(&mut self, app: AppKey, key: AskKey, size: ContainerSize, partition: Part) {
        let held = self.growing(&self.apps[app], key).map_or(Resources::ZERO, |container| container.size);
        let shape = Arc::new(Shape::new(&size.charged - &held, size, &self.math));
        self.open_shaped_ask(app, key, shape, partition);
    }

    fn open_shaped_ask(&mut self, app: AppKey, key: AskKey, shape: Arc<Shape>, partition: Part) {
        let replaced = self.close_ask(app, key);
        let (class, is_new) = self.classes.acquire(&shape.need);
        self.agenda.all_nodes |= is_new;
        let ask = Ask::new(shape, class, partition, replaced);
        let app = &mut self.apps[app];
        app.growths += u32::from(key.purpose == Purpose::Growth);
        app.asks.insert(key, ask);
    }

    pub(crate) fn close_ask(&mut self, app: AppKey, key: AskKey) -> Option<Ask> {
        let &Ask { count, reserved, .. } = self.apps[app].asks.get(&key)?;
        if count > 0 {
            self.edit_ask(app, key, |ask| ask.count = 0);
        }
        if reserved > 0 {
            self.cancel_needless_reservations(app);
        }
        self.forget_ask(app, key)
    }

    /// Removes an ask that wants nothing and has nothing reserved.
    pub(crate) fn forget_ask(&mut self, app_key: AppKey, key: AskKey) -> Option<Ask> {
        let app = &mut self.apps[app_key];
        let ask = app.asks.remove(&key)?;
        app.growths -= u32::from(key.purpose == Purpose::Growth);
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
        if borrowing != 0 && self.partitions.len() > 1 {
            app.borrowing.change(ask.class, borrowing);
        }
        if open != 0 {
            let user = &mut self.users[app.user];
            app.open_asks = app.open_asks.saturating_add_signed(open);
            user.open_asks = user.open_asks.saturating_add_signed(open);
            self.open_asks = self.open_asks.saturating_add_signed(open.into());
            self.update_activity(app_key);
        }
        self.post_pending(app_key, part, &pending);
    }
}
