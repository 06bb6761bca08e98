//! The asks of applications, and what each application publishes to its leaf.

use std::sync::Arc;

use super::applications::Applications;
use super::ask::{Ask, AskKey, AskSize};
use crate::AskError;
use crate::counters::adjust;
use crate::index::{ClassCounts, ClassSets, ClassTable, Rank};
use crate::keys::{AppKey, PartitionIndex};
use crate::queues::QueueTree;

/// The most asks that an application may have. It also bounds the places that they name, and the blacklist.
pub(crate) const ASKS_MAX: usize = 1_000_000;

impl Applications {
    /// How many asks want at least one container, in all applications together.
    pub fn open_asks(&self) -> u32 {
        self.open_asks
    }

    /// The size classes of all asks.
    pub fn classes(&self) -> &ClassTable {
        &self.classes
    }

    #[cfg(test)]
    pub fn classes_mut(&mut self) -> &mut ClassTable {
        &mut self.classes
    }

    /// Adds an ask with a count of zero. The hosts and racks of the removed ask that it `replaces` carry over.
    pub fn insert_ask(
        &mut self,
        app: AppKey,
        key: AskKey,
        size: Arc<AskSize>,
        partition: PartitionIndex,
        replaces: Option<Ask>,
    ) {
        let class = self.classes.acquire(&size.need);
        let app = &mut self.apps[app];
        adjust(&mut app.increases, key.is_increase().into());
        app.asks.insert(key, Ask::new(size, class, partition, replaces));
    }

    /// Removes an ask that wants nothing and has nothing reserved.
    pub fn remove_ask(&mut self, app_key: AppKey, key: AskKey) -> Option<Ask> {
        let app = &mut self.apps[app_key];
        let ask = app.asks.remove(&key)?;
        adjust(&mut app.increases, -i32::from(key.is_increase()));
        self.classes.release(ask.class);
        self.parked_asks.remove(&(app_key, key));
        Some(ask)
    }

    /// The only way to change an ask, so that the totals built on asks stay right. A missing ask is left alone.
    pub fn edit_ask(
        &mut self,
        queues: &mut QueueTree,
        app_key: AppKey,
        key: AskKey,
        change: impl FnOnce(&mut Ask),
    ) {
        let app = &mut self.apps[app_key];
        let Some(ask) = app.asks.get_mut(&key) else { return };
        let was_wanted = ask.is_wanted();
        let was_borrowing = ask.would_borrow(key);
        let count_before = ask.count;
        change(ask);

        let partition = ask.partition;
        let own = &mut app.partitions[partition];
        let pending = ask.pending_beyond(count_before);
        own.pending_mb = own.pending_mb.wrapping_add(pending.memory_mb());
        queues.add_pending(app.leaf, partition, &pending);
        own.wanted.adjust(ask.class, i32::from(ask.is_wanted()) - i32::from(was_wanted));
        if self.partition_count > 1 {
            app.borrowing.adjust(ask.class, i32::from(ask.would_borrow(key)) - i32::from(was_borrowing));
        }
        let opened = i32::from(ask.count > 0) - i32::from(count_before > 0);
        if opened != 0 {
            adjust(&mut app.open_asks, opened);
            adjust(&mut self.open_asks, opened);
            queues.count_open_asks(app.user, opened);
            self.update_activity(queues, app_key);
        }
        self.mark_stale(app_key, partition);
    }

    /// Checks that an application may name `more` hosts and racks, and counts them.
    pub fn count_places(&mut self, key: AppKey, more: usize) -> Result<(), AskError> {
        let app = &mut self.apps[key];
        // Rows replace each other, so the true number is found only when the upper bound passes the limit.
        if app.places_max + more > ASKS_MAX {
            app.places_max = app.asks.values().map(|ask| ask.places().len()).sum();
        }
        if app.places_max + more > ASKS_MAX {
            return Err(AskError::TooMany(ASKS_MAX));
        }
        app.places_max += more;
        Ok(())
    }

    pub fn edit_blacklist(&mut self, key: AppKey, added: &[String], removed: &[String]) {
        let blacklist = &mut self.apps[key].blacklist;
        let room = ASKS_MAX.saturating_sub(blacklist.len());
        blacklist.extend(added.iter().take(room).map(|name| name.as_str().into()));
        for name in removed {
            blacklist.remove(name.as_str());
        }
    }

    /// Takes note of a new label, whose `partition` is either the next index or that of a removed label.
    pub fn add_partition(&mut self, partition: PartitionIndex) {
        if partition < self.partition_count {
            return;
        }
        self.partition_count += 1;
        for app in self.apps.values_mut() {
            app.partitions.push(Default::default());
            app.borrowing = ClassCounts::default();
            for (_, ask) in app.asks.iter().filter(|&(&key, ask)| ask.would_borrow(key)) {
                app.borrowing.adjust(ask.class, 1);
            }
        }
    }
}

/// Publishing. A change only marks an application as stale, so that many changes cost one update of its rank.
impl Applications {
    pub(super) fn mark_stale(&mut self, key: AppKey, partition: PartitionIndex) {
        if !std::mem::replace(&mut self.apps[key].partitions[partition].is_stale, true) {
            self.stale.push((key, partition));
        }
    }

    /// Marks an application as stale in every partition.
    pub fn mark_all_stale(&mut self, key: AppKey) {
        (0..self.partition_count).for_each(|partition| self.mark_stale(key, partition));
    }

    /// The applications that have changed since they were published. Some may have been removed.
    pub fn stale(&self) -> &[(AppKey, PartitionIndex)] {
        &self.stale
    }

    /// Takes one stale application, which the caller must then [`publish`](Self::publish).
    pub fn pop_stale(&mut self) -> Option<(AppKey, PartitionIndex)> {
        std::iter::from_fn(|| self.stale.pop()).find(|&(key, _)| self.apps.contains_key(key))
    }

    /// Enters an application in its leaf's tournament with a rank and what it wants, or with `None` takes it out.
    pub fn publish(
        &mut self,
        queues: &mut QueueTree,
        key: AppKey,
        partition: PartitionIndex,
        entry: Option<(Rank, ClassSets)>,
    ) {
        let app = &mut self.apps[key];
        let own = &mut app.partitions[partition];
        own.is_stale = false;
        queues.publish_app(app.leaf, partition, key, &mut own.slot, entry);
    }

    /// Enters an application among the borrowers with a rank, or with `None` takes it out.
    pub fn publish_borrower(&mut self, key: AppKey, rank: Option<Rank>) {
        let app = &mut self.apps[key];
        let wants = ClassSets::to_run(app.borrowing.set());
        let entry = rank.filter(|_| wants != ClassSets::NONE).map(|rank| (rank, wants));
        self.borrowers.set(&mut app.borrowing_slot, key, entry);
    }

    /// The best-ranked application that would borrow something on offer.
    pub fn next_borrower(&self, offer: ClassSets) -> Option<AppKey> {
        self.borrowers.best(offer)
    }
}
