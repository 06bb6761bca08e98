//! Records in one array, with keys that may outlive them.

use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

pub(crate) struct Key<T> {
    index: u32,
    version: NonZeroU32,
    record: PhantomData<fn() -> T>,
}

/// Indexing is for keys that are known to be live, and reads nothing but the record. `get` is for the others.
#[derive(Clone, Debug)]
pub(crate) struct Arena<T> {
    /// A removed record stays until another takes its place.
    records: Vec<T>,
    /// Odd while the record is live.
    versions: Vec<u32>,
    vacant: Vec<u32>,
}

impl<T> Key<T> {
    /// Names nothing.
    pub const NONE: Self = Self { index: u32::MAX, version: NonZeroU32::MAX, record: PhantomData };

    /// Half the size, and enough to name a record while it is live: see [`Arena::key_at`].
    pub fn index(self) -> u32 {
        self.index
    }
}

impl<T> Arena<T> {
    pub fn new() -> Self {
        Self { records: Vec::new(), versions: Vec::new(), vacant: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.records.len() - self.vacant.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn insert(&mut self, record: T) -> Key<T> {
        let Some(index) = self.vacant.pop() else {
            self.records.push(record);
            self.versions.push(1);
            return self.key_at(self.records.len() as u32 - 1);
        };
        self.records[index as usize] = record;
        self.versions[index as usize] += 1;
        self.key_at(index)
    }

    pub fn remove(&mut self, key: Key<T>) {
        if self.contains_key(key) {
            self.versions[key.index as usize] = key.version.get().wrapping_add(1);
            self.vacant.push(key.index);
        }
    }

    pub fn contains_key(&self, key: Key<T>) -> bool {
        self.versions.get(key.index as usize) == Some(&key.version.get())
    }

    pub fn get(&self, key: Key<T>) -> Option<&T> {
        self.contains_key(key).then(|| &self[key])
    }

    pub fn get_mut(&mut self, key: Key<T>) -> Option<&mut T> {
        self.contains_key(key).then(|| &mut self[key])
    }

    /// The key of the live record at `index`.
    pub fn key_at(&self, index: u32) -> Key<T> {
        Key { index, version: NonZeroU32::MIN | self.versions[index as usize], record: PhantomData }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key<T>> + Clone {
        let indexes = 0..self.versions.len() as u32;
        indexes.filter(|&index| is_live(self.versions[index as usize])).map(|index| self.key_at(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<T>, &T)> + Clone {
        self.keys().map(|key| (key, &self[key]))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.keys().map(|key| &self[key])
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let all = self.records.iter_mut().zip(&self.versions);
        all.filter_map(|(record, &version)| is_live(version).then_some(record))
    }
}

fn is_live(version: u32) -> bool {
    version % 2 == 1
}

impl<T> Index<Key<T>> for Arena<T> {
    type Output = T;

    fn index(&self, key: Key<T>) -> &T {
        debug_assert!(self.contains_key(key));
        &self.records[key.index as usize]
    }
}

impl<T> IndexMut<Key<T>> for Arena<T> {
    fn index_mut(&mut self, key: Key<T>) -> &mut T {
        debug_assert!(self.contains_key(key));
        &mut self.records[key.index as usize]
    }
}

// Deriving these would demand the same of `T`.

impl<T> Copy for Key<T> {}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Eq for Key<T> {}

impl<T> PartialEq for Key<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.index, self.version) == (other.index, other.version)
    }
}

impl<T> Ord for Key<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.index, self.version).cmp(&(other.index, other.version))
    }
}

impl<T> PartialOrd for Key<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}v{}", self.index, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_does_not_name_the_record_that_took_its_place() {
        let mut arena = Arena::new();
        let old = arena.insert("old");
        arena.remove(old);
        assert_eq!(arena.values().count(), 0);
        let new = arena.insert("new");
        arena.remove(old);
        assert_eq!((new.index(), arena.get(old), arena.get(new)), (old.index(), None, Some(&"new")));
    }
}
