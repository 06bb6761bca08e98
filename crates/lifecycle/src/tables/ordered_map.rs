//! A map that finds by hash and lists in the order of its keys.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::RangeBounds;

use rustc_hash::FxHashMap;

/// A map for large values that are looked up far more often than they come and go.
#[derive(Debug)]
pub(crate) struct OrderedMap<K, V> {
    values: FxHashMap<K, Box<V>>,
    keys: BTreeSet<K>,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), keys: BTreeSet::new() }
    }
}

impl<K: Clone + Hash + Ord, V> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key).map(Box::as_mut)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.keys.insert(key.clone());
        self.values.insert(key, Box::new(value));
    }

    pub fn remove(&mut self, key: &K) {
        self.keys.remove(key);
        self.values.remove(key);
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = (&K, &V)> {
        self.keys.range(keys).map(|key| (key, self.values[key].as_ref()))
    }

    /// Lists the values in the order of their hashes, on which no decision may depend.
    #[expect(clippy::disallowed_methods, reason = "the name tells callers not to depend on the order")]
    pub fn unordered_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.values.values_mut().map(Box::as_mut)
    }
}
