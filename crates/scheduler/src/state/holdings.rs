//! How containers are stored. There may be a million, and the next to end is never in the processor's cache.
//!
//! Each is 20 bytes in its application's table and 12 in its node's. All else about it is its [`Kind`].

use std::hash::BuildHasher;

use hashbrown::HashTable;
use mohair_model::{ContainerId, Resources, Timestamp};
use rustc_hash::FxBuildHasher;

use super::{App, AppKey, NodeKey, Scheduler};
use crate::tables::InternedKey;

/// A copy of what is stored.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub node: NodeKey,
    pub size: Resources,
    pub is_master: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fate {
    Running,
    Warned {
        kill_at: Timestamp,
    },
    /// Preempted, and still holding its space.
    Killed,
}

/// What many containers have in common, across applications.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    series: Series,
    size: Resources,
    is_master: bool,
    fate: Fate,
}

/// The attempt's number, and the high half of the container's. The low half is its serial.
type Series = (i32, i32);

/// One application's containers, hashed by serial.
pub(crate) type Holdings = HashTable<Holding>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    serial: u32,
    kind: InternedKey,
    node: NodeKey,
}

/// The application and the serial of each of one node's containers. Two series can give the same pair twice.
pub(crate) type Tenants = HashTable<(AppKey, u32)>;

fn split(id: ContainerId) -> (Series, u32) {
    ((id.attempt.number, (id.number >> 32) as i32), id.number as u32)
}

fn hash(value: &impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Scheduler {
    pub(crate) fn find_container(&self, app: &App, id: ContainerId) -> Option<Container> {
        let (series, serial) = split(id);
        let matches = |held: &Holding| held.serial == serial && self.kinds[held.kind].series == series;
        Some(self.copy_of(app.containers.find(hash(&serial), matches)?))
    }

    /// One that is known to exist.
    pub(crate) fn container(&self, app: AppKey, id: ContainerId) -> Container {
        self.find_container(&self.apps[app], id).expect("the container has not been released")
    }

    /// An application's containers, oldest first. It sorts them, so it is not for every allocation.
    pub(crate) fn containers_of(&self, app: &App) -> Vec<(ContainerId, Container)> {
        let mut all = Vec::from_iter(app.containers.iter().map(|it| (self.id_of(app, it), self.copy_of(it))));
        all.sort_unstable_by_key(|&(id, _)| id);
        all
    }

    /// The containers on a node, in the order of their ids.
    pub(crate) fn containers_on(&self, node: NodeKey) -> Vec<(AppKey, ContainerId)> {
        let named = |&(key, serial): &(AppKey, u32)| {
            let app = &self.apps[key];
            let candidates = app.containers.iter_hash(hash(&serial));
            let here = candidates.filter(move |held| held.serial == serial && held.node == node);
            here.map(move |held| (key, self.id_of(app, held)))
        };
        let mut all = Vec::from_iter(self.nodes[node].tenants.iter().flat_map(named));
        all.sort_unstable_by_key(|&(_, id)| id);
        all.dedup();
        all
    }

    /// Lists a container with its application and its node. It is not yet in any total.
    pub(crate) fn store(&mut self, app: AppKey, id: ContainerId, container: &Container) {
        let (&Container { node, ref size, is_master, fate }, (series, serial)) = (container, split(id));
        let kind = self.kinds.acquire(Kind { series, size: size.clone(), is_master, fate });
        self.nodes[node].tenants.insert_unique(hash(&(app, serial)), (app, serial), hash);
        let holding = Holding { serial, kind, node };
        self.apps[app].containers.insert_unique(hash(&serial), holding, |held| hash(&held.serial));
    }

    pub(crate) fn unstore(&mut self, app: AppKey, id: ContainerId) -> Option<Container> {
        let (series, serial) = split(id);
        let matches = |held: &Holding| held.serial == serial && self.kinds[held.kind].series == series;
        let (holding, _) = self.apps[app].containers.find_entry(hash(&serial), matches).ok()?.remove();
        let tenants = &mut self.nodes[holding.node].tenants;
        let tenant = tenants.find_entry(hash(&(app, serial)), |&other| other == (app, serial));
        tenant.expect("a container is listed on its node").remove();
        let container = self.copy_of(&holding);
        self.kinds.release(holding.kind);
        Some(container)
    }

    fn id_of(&self, app: &App, holding: &Holding) -> ContainerId {
        let (attempt, high) = self.kinds[holding.kind].series;
        ContainerId {
            attempt: app.id.attempt(attempt),
            number: i64::from(high) << 32 | i64::from(holding.serial),
        }
    }

    fn copy_of(&self, holding: &Holding) -> Container {
        let &Kind { ref size, is_master, fate, .. } = &self.kinds[holding.kind];
        Container { node: holding.node, size: size.clone(), is_master, fate }
    }
}
