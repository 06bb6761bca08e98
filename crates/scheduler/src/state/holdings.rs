//! How containers are stored. There may be a million, and the next to end is never in the processor's cache.

use std::ops::Index;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, Resources, Timestamp};
use rustc_hash::FxHashMap;

use super::{AppKey, NodeKey, Scheduler};

/// Past this many sizes, sharing starts afresh.
const SHARED_SIZES_MAX: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub node: NodeKey,
    /// Its index among the node's tenants.
    pub tenancy: u32,
    pub size: Arc<Resources>,
    pub is_master: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Running,
    Warned {
        kill_at: Timestamp,
    },
    /// Preempted, and still holding its space.
    Killed,
}

/// One application's containers, by attempt and number.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holdings(FxHashMap<(i32, i64), Container>);

/// A container as its node lists it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenant {
    app: AppKey,
    attempt: i32,
    number: i64,
}

/// Lets like containers point to one copy of their size.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedSizes(FxHashMap<Resources, Arc<Resources>>);

fn key(id: ContainerId) -> (i32, i64) {
    (id.attempt.number, id.number)
}

fn id(application: ApplicationId, (attempt, number): (i32, i64)) -> ContainerId {
    ContainerId { attempt: application.attempt(attempt), number }
}

impl Holdings {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.0.get(&key(id))
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.0.get_mut(&key(id))
    }

    pub fn insert(&mut self, id: ContainerId, container: Container) {
        self.0.insert(key(id), container);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        self.0.remove(&key(id))
    }

    /// Oldest first. It sorts them, so it is not for every allocation.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.sorted().map(|(_, container)| container)
    }

    #[cfg(test)]
    pub fn ids(&self, application: ApplicationId) -> impl Iterator<Item = ContainerId> {
        self.sorted().map(move |(&key, _)| id(application, key))
    }

    fn sorted(&self) -> impl DoubleEndedIterator<Item = (&(i32, i64), &Container)> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_unstable_by_key(|&(key, _)| key);
        all.into_iter()
    }
}

impl Index<&ContainerId> for Holdings {
    type Output = Container;

    fn index(&self, id: &ContainerId) -> &Container {
        &self.0[&key(*id)]
    }
}

impl Tenant {
    pub fn new(app: AppKey, id: ContainerId) -> Self {
        Self { app, attempt: id.attempt.number, number: id.number }
    }
}

impl SharedSizes {
    pub fn share(&mut self, size: &Resources) -> Arc<Resources> {
        if let Some(shared) = self.0.get(size) {
            return shared.clone();
        }
        if self.0.len() == SHARED_SIZES_MAX {
            self.0.clear();
        }
        self.0.entry(size.clone()).or_insert_with(|| Arc::new(size.clone())).clone()
    }
}

impl Scheduler {
    /// The containers on a node, in the order of their ids.
    pub(crate) fn containers_on(&self, node: NodeKey) -> Vec<(AppKey, ContainerId)> {
        let named = |&Tenant { app, attempt, number }| (app, id(self.apps[app].id, (attempt, number)));
        let mut all = Vec::from_iter(self.nodes[node].tenants.iter().map(|(_, tenant)| named(tenant)));
        all.sort_unstable_by_key(|&(_, id)| id);
        all
    }
}
