//! The containers of one application.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use mohair_model::ContainerId;
use rustc_hash::FxBuildHasher;

use crate::container::Container;

/// Containers by id. The table holds only a pointer to each, so its spare capacity costs little memory.
#[derive(Debug, Default)]
pub(crate) struct Containers(HashTable<Box<Container>>);

impl Containers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.0.find(hash(id), |container| container.allocation.id == id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.0.find_mut(hash(id), |container| container.allocation.id == id).map(Box::as_mut)
    }

    /// Adds a container whose id is not in the table yet.
    pub fn insert(&mut self, container: Container) {
        let id = container.allocation.id;
        self.0.insert_unique(hash(id), Box::new(container), |other| hash(other.allocation.id));
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let entry = self.0.find_entry(hash(id), |container| container.allocation.id == id).ok()?;
        let (container, _) = entry.remove();
        // An application may live long after its peak, so the table gives its memory back.
        if self.0.len() < self.0.capacity() / 16 {
            self.0.shrink_to(self.0.len() * 4, |other| hash(other.allocation.id));
        }
        Some(*container)
    }

    /// Lists the containers in the order of their ids.
    pub fn sorted(&self) -> impl Iterator<Item = &Container> {
        let mut keyed =
            Vec::from_iter(self.unordered().map(|container| (key(container.allocation.id), container)));
        keyed.sort_unstable_by_key(|&(key, _)| key);
        keyed.into_iter().map(|(_, container)| container)
    }

    /// Lists the containers in the order of their hashes, on which no decision may depend.
    pub fn unordered(&self) -> impl Iterator<Item = &Container> {
        self.0.iter().map(Box::as_ref)
    }

    pub fn unordered_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.0.iter_mut().map(Box::as_mut)
    }
}

/// The parts of an id that differ within one application.
fn key(id: ContainerId) -> (i32, i64) {
    (id.attempt.number, id.number)
}

fn hash(id: ContainerId) -> u64 {
    FxBuildHasher.hash_one(key(id))
}
