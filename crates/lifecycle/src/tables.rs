//! The collections on the path of every grant and exit. They find by hash, and never list in its order.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use indexmap::IndexMap;
use mohair_model::ContainerId;
use rustc_hash::FxBuildHasher;

use crate::Container;

/// It is kept in the order of its keys.
pub(crate) type Table<K, V> = IndexMap<K, Box<V>, FxBuildHasher>;

pub(crate) type Members<T> = hashbrown::HashSet<T, FxBuildHasher>;

/// Names a node from its arrival to its departure. One that comes back gets a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stay(pub u64);

pub(crate) type NodeSet = Members<Stay>;

/// One application's.
#[derive(Debug, Default)]
pub(crate) struct Containers(HashTable<Box<Container>>);

impl Containers {
    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.0.find(hash(id), |container| container.allocation.id == id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.0.find_mut(hash(id), |container| container.allocation.id == id).map(Box::as_mut)
    }

    pub fn insert(&mut self, container: Container) {
        self.0.insert_unique(hash(container.allocation.id), Box::new(container), |other| {
            hash(other.allocation.id)
        });
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let (container, _) =
            self.0.find_entry(hash(id), |container| container.allocation.id == id).ok()?.remove();
        // An application may live long after its peak.
        if self.0.len() < self.0.capacity() / 16 {
            self.0.shrink_to(self.0.len() * 4, |other| hash(other.allocation.id));
        }
        Some(*container)
    }

    pub fn change_each(&mut self, change: impl Fn(&mut Container)) {
        self.0.iter_mut().for_each(|container| change(container));
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Container> {
        let mut containers = Vec::from_iter(self.0.iter().map(Box::as_ref));
        containers.sort_by_cached_key(|container| {
            (container.allocation.id.attempt.number, container.allocation.id.number)
        });
        containers.into_iter()
    }
}

fn hash(id: ContainerId) -> u64 {
    FxBuildHasher.hash_one((id.attempt.number, id.number))
}
