//! The containers of one application.
//!
//! Linear probing mostly finds a container with one read of memory, where `hashbrown` needs two in a row.
//! With library tables here and in `lifecycle`, the ResourceManager took 26% more CPU time for each allocation.

use super::interned::InternedKey;
use crate::keys::NodeKey;

const SLOTS_MIN: usize = 4;

/// What is stored for one container.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    /// The low half of the container's number. Containers of different attempts can share one.
    pub serial: u32,
    pub node: NodeKey,
    /// The container's position in the list of its node.
    pub position: u32,
    /// A vacant slot has the default key.
    pub profile: InternedKey,
}

/// A hash table of entries, by serial.
#[derive(Clone, Debug, Default)]
pub(super) struct AppTable {
    /// There are no slots, or a power of two of which at most two thirds are taken.
    slots: Box<[Entry]>,
    len: usize,
}

impl Entry {
    fn is_vacant(&self) -> bool {
        self.profile == InternedKey::default()
    }
}

impl AppTable {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().filter(|entry| !entry.is_vacant())
    }

    /// The entry with this serial that `matches`.
    pub fn get(&self, serial: u32, matches: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        Some(&self.slots[self.find(serial, matches)?])
    }

    /// The slot at which a search for `serial` starts, whatever it holds.
    pub fn first_probe(&self, serial: u32) -> Option<&Entry> {
        self.slots.get(self.home(serial))
    }

    pub fn insert(&mut self, entry: Entry) {
        if 3 * (self.len + 1) > 2 * self.slots.len() {
            self.resize(SLOTS_MIN.max(2 * self.slots.len()));
        }
        let mut index = self.home(entry.serial);
        while !self.slots[index].is_vacant() {
            index = self.wrap(index + 1);
        }
        self.slots[index] = entry;
        self.len += 1;
    }

    pub fn remove(&mut self, serial: u32, matches: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let mut gap = self.find(serial, matches)?;
        let removed = self.slots[gap];
        // The entries that had to pass this slot move back, so that no search ends early.
        let mut index = self.wrap(gap + 1);
        while !self.slots[index].is_vacant() {
            let distance_from = |start| self.wrap(index.wrapping_sub(start));
            if distance_from(self.home(self.slots[index].serial)) >= distance_from(gap) {
                self.slots[gap] = self.slots[index];
                gap = index;
            }
            index = self.wrap(index + 1);
        }
        self.slots[gap] = Entry::default();
        self.len -= 1;
        if 8 * (self.len + SLOTS_MIN) < self.slots.len() {
            self.resize(self.slots.len() / 2);
        }
        Some(removed)
    }

    fn find(&self, serial: u32, matches: impl Fn(&Entry) -> bool) -> Option<usize> {
        let mut index = self.home(serial);
        loop {
            let entry = self.slots.get(index).filter(|entry| !entry.is_vacant())?;
            if entry.serial == serial && matches(entry) {
                return Some(index);
            }
            index = self.wrap(index + 1);
        }
    }

    /// Multiples of the golden ratio spread consecutive serials evenly.
    fn home(&self, serial: u32) -> usize {
        ((u64::from(serial.wrapping_mul(0x9e37_79b9)) * self.slots.len() as u64) >> 32) as usize
    }

    fn wrap(&self, index: usize) -> usize {
        index & (self.slots.len() - 1)
    }

    fn resize(&mut self, slots: usize) {
        let old = std::mem::replace(self, Self { slots: vec![Entry::default(); slots].into(), len: 0 });
        old.iter().for_each(|&entry| self.insert(entry));
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }
}
