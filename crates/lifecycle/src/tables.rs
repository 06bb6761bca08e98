//! The collections on the path of every grant and exit. They find by hash, and never list in its order.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexMap;
use mohair_model::ContainerId;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Container;

/// For large values that are looked up far more often than they come and go.
#[derive(Debug)]
pub(crate) struct Table<K, V> {
    values: FxHashMap<K, Box<V>>,
    order: BTreeSet<K>,
}

/// Is only asked whether it has a member.
#[derive(Debug)]
pub(crate) struct Members<T>(FxHashMap<T, ()>);

/// One application's.
#[derive(Debug, Default)]
pub(crate) struct Containers(IndexMap<(i32, i64), Container, FxBuildHasher>);

impl<K: Clone + Hash + Ord, V> Table<K, V> {
    pub fn new() -> Self {
        Self { values: FxHashMap::default(), order: BTreeSet::new() }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key).map(|value| &**value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key).map(|value| &mut **value)
    }

    pub fn insert(&mut self, key: K, value: V) -> &mut V {
        self.order.insert(key.clone());
        self.values.entry(key).insert_entry(Box::new(value)).into_mut()
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.order.remove(key);
        self.values.remove(key).map(|value| *value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.order.iter().map(|key| (key, &self[key]))
    }

    pub fn values_from(&self, first: K) -> impl Iterator<Item = &V> {
        self.order.range(first..).map(|key| &self[key])
    }

    pub fn change_each(&mut self, mut change: impl FnMut(&mut V)) {
        for key in &self.order {
            change(self.values.get_mut(key).expect("both have the same keys"));
        }
    }
}

impl<K: Hash + Eq, V> Index<&K> for Table<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        &self.values[key]
    }
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Clone + Hash + Ord> Members<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, member: &T) -> bool {
        self.0.contains_key(member)
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, member: &T) -> bool {
        !self.contains(member) && self.0.insert(member.clone(), ()).is_none()
    }

    /// Returns whether it was one.
    pub fn remove(&mut self, member: &T) -> bool {
        self.0.remove(member).is_some()
    }

    #[expect(clippy::disallowed_methods, reason = "they are sorted before anybody sees them")]
    pub fn sorted(&self) -> Vec<T> {
        let mut members = Vec::from_iter(self.0.keys().cloned());
        members.sort_unstable();
        members
    }
}

impl Containers {
    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.0.get(&key(id))
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.0.get_mut(&key(id))
    }

    pub fn insert(&mut self, container: Container) {
        self.0.insert(key(container.lease.id), container);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let container = self.0.swap_remove(&key(id));
        // An application may live long after its peak.
        if self.0.len() < self.0.capacity() / 16 {
            self.0.shrink_to(self.0.len() * 4);
        }
        container
    }

    /// In an order that follows from what has happened, and means nothing.
    pub fn unsorted(&self) -> impl Iterator<Item = &Container> {
        self.0.values()
    }
}

fn key(id: ContainerId) -> (i32, i64) {
    (id.attempt.number, id.number)
}
