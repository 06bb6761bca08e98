//! A sorted map that mostly has a few entries, and may have a million.
//!
//! A `BTreeMap` alone takes room for eleven entries at once.
//! With library tables here and in `lifecycle`, the ResourceManager took 26% more CPU time for each allocation.

use std::collections::BTreeMap;
use std::ops::Index;

const FIRST_MAX: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct SmallMap<K, V> {
    /// The entries with the lowest keys, in order.
    first: Vec<(K, V)>,
    /// The other entries. There are none unless `first` is full.
    rest: BTreeMap<K, V>,
}

impl<K: Copy + Ord, V> SmallMap<K, V> {
    pub fn new() -> Self {
        Self { first: Vec::new(), rest: BTreeMap::new() }
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.rest.len()
    }

    pub fn first_key_value(&self) -> Option<(&K, &V)> {
        self.first.first().map(|(key, value)| (key, value))
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        match self.first.iter().find(|(known, _)| known == key) {
            Some((_, value)) => Some(value),
            None => self.rest.get(key),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self.first.iter_mut().find(|(known, _)| known == key) {
            Some((_, value)) => Some(value),
            None => self.rest.get_mut(key),
        }
    }

    /// Adds an entry whose `key` is not yet in the map.
    pub fn insert(&mut self, key: K, value: V) {
        let index = self.first.iter().take_while(|(known, _)| *known < key).count();
        self.first.insert(index, (key, value));
        if self.first.len() > FIRST_MAX {
            self.rest.extend(self.first.pop());
        }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let Some(index) = self.first.iter().position(|(known, _)| known == key) else {
            return self.rest.remove(key);
        };
        let (_, value) = self.first.remove(index);
        if !self.rest.is_empty() {
            self.first.extend(self.rest.pop_first());
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.first.iter().map(|(key, value)| (key, value)).chain(&self.rest)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Copy + Ord, V> Index<&K> for SmallMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("only known keys are indexed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_tree_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut small = SmallMap::new();
        let mut tree = BTreeMap::new();
        for value in 0..2000 {
            let key = rng.u8(..20);
            assert_eq!(small.get(&key), tree.get(&key));
            assert_eq!(small.remove(&key), tree.remove(&key));
            if rng.bool() {
                small.insert(key, value);
                tree.insert(key, value);
            }
            assert!(small.iter().eq(&tree));
        }
    }
}
