//! The running containers, by application and by node.
//!
//! There may be a million, so each is stored as 20 bytes in its application's table and 12 in its node's list.
//! Everything else about a container is its [`Profile`], of which one copy serves all that are alike.

mod app_table;
mod interned;
mod node_list;

use std::collections::{BTreeMap, BTreeSet};

use mohair_model::{ApplicationId, ContainerId, Resources, Timestamp};
use slotmap::SecondaryMap;

use self::app_table::{AppTable, Entry};
use self::interned::Interned;
use self::node_list::NodeList;
use crate::keys::{AppKey, NodeKey};

/// A copy of what is stored about one container. Hadoop's `RMContainer`.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub id: ContainerId,
    pub app: AppKey,
    pub node: NodeKey,
    /// What the container is charged.
    pub size: Resources,
    pub is_master: bool,
    pub state: ContainerState,
}

/// How far preemption has gone with a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ContainerState {
    /// Preemption has not chosen the container. This is its state from the grant on.
    Unmarked,
    /// The container will be killed at `kill_at`, unless the warning is withdrawn.
    Warned { kill_at: Timestamp },
    /// The container was preempted, and holds its room until it is released.
    Killed,
}

/// A restored container of an unknown application. It takes room on its node, and counts in no queue.
#[derive(Clone, Debug)]
pub(crate) struct Orphan {
    pub node: NodeKey,
    pub size: Resources,
}

/// Lists every container with its application and its node. `engine::charges` adds containers to the totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Containers {
    by_app: SecondaryMap<AppKey, AppContainers>,
    by_node: SecondaryMap<NodeKey, NodeList>,
    profiles: Interned<Profile>,
    orphans: BTreeMap<ContainerId, Orphan>,
    orphans_by_node: BTreeMap<NodeKey, BTreeSet<ContainerId>>,
}

#[derive(Clone, Debug)]
struct AppContainers {
    id: ApplicationId,
    entries: AppTable,
}

/// What many containers have in common, across applications.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Profile {
    series: Series,
    size: Resources,
    is_master: bool,
    state: ContainerState,
}

/// The number of a container's attempt, and the high half of its own number.
type Series = (i32, i32);

fn split(id: ContainerId) -> (Series, u32) {
    ((id.attempt.number, (id.number >> 32) as i32), id.number as u32)
}

impl Container {
    /// Whether preemption has warned or killed the container.
    pub fn is_preempting(&self) -> bool {
        self.state != ContainerState::Unmarked
    }
}

impl Containers {
    pub fn insert(&mut self, container: &Container) {
        let &Container { id, app, node, ref size, is_master, state } = container;
        let (series, serial) = split(id);
        let profile = self.profiles.acquire(Profile { series, size: size.clone(), is_master, state });
        let on_node = self.by_node.entry(node).expect("the node exists").or_default();
        let position = on_node.insert(app, serial);
        let of_app = self.by_app.entry(app).expect("the application exists");
        let of_app =
            of_app.or_insert_with(|| AppContainers { id: id.application(), entries: AppTable::default() });
        of_app.entries.insert(Entry { serial, node, position, profile });
    }

    pub fn remove(&mut self, app: AppKey, id: ContainerId) -> Option<Container> {
        let (series, serial) = split(id);
        let entries = &mut self.by_app.get_mut(app)?.entries;
        let matches = |entry: &Entry| entry.serial == serial && self.profiles[entry.profile].series == series;
        let entry = entries.remove(serial, matches)?;
        self.by_node[entry.node].remove(entry.position);
        let container = self.unpack(app, id.application(), &entry);
        self.profiles.release(entry.profile);
        Some(container)
    }

    pub fn get(&self, app: AppKey, id: ContainerId) -> Option<Container> {
        Some(self.unpack(app, id.application(), self.entry(app, id)?))
    }

    pub fn node_of(&self, app: AppKey, id: ContainerId) -> Option<NodeKey> {
        Some(self.entry(app, id)?.node)
    }

    /// Reads the memory where a search for a container starts, and returns a number from it. See `prefetch`.
    pub fn first_probe(&self, app: AppKey, id: ContainerId) -> Option<u32> {
        let (_, serial) = split(id);
        Some(self.by_app.get(app)?.entries.first_probe(serial)?.serial)
    }

    /// Reads the position that the next container on a node will take, and returns a number from it. See `prefetch`.
    pub fn next_position_on(&self, node: NodeKey) -> Option<u32> {
        self.by_node.get(node)?.second_vacant()
    }

    fn entry(&self, app: AppKey, id: ContainerId) -> Option<&Entry> {
        let (series, serial) = split(id);
        let matches = |entry: &Entry| entry.serial == serial && self.profiles[entry.profile].series == series;
        self.by_app.get(app)?.entries.get(serial, matches)
    }

    pub fn count_of(&self, app: AppKey) -> usize {
        self.by_app.get(app).map_or(0, |of_app| of_app.entries.len())
    }

    /// The number of containers on a node, without the orphans.
    pub fn count_on(&self, node: NodeKey) -> usize {
        self.by_node.get(node).map_or(0, NodeList::len)
    }

    /// The number of all containers, without the orphans, as the shared profiles count them.
    pub fn count(&self) -> usize {
        self.profiles.references()
    }

    /// An application's containers, in no particular order.
    pub fn unordered_of(&self, app: AppKey) -> impl Iterator<Item = Container> {
        let of_app = self.by_app.get(app).into_iter();
        of_app.flat_map(move |of_app| {
            of_app.entries.iter().map(move |entry| self.unpack(app, of_app.id, entry))
        })
    }

    /// An application's containers, oldest first. This sorts them, so it is too slow for every allocation.
    pub fn of(&self, app: AppKey) -> Vec<Container> {
        let mut containers = Vec::from_iter(self.unordered_of(app));
        containers.sort_unstable_by_key(|container| container.id);
        containers
    }

    /// The node and the size of each of an application's workers, in no particular order.
    pub fn workers_of(&self, app: AppKey) -> impl Iterator<Item = (NodeKey, &Resources)> {
        let entries = self.by_app.get(app).into_iter().flat_map(|of_app| of_app.entries.iter());
        let workers = entries.filter(|entry| !self.profiles[entry.profile].is_master);
        workers.map(|entry| (entry.node, &self.profiles[entry.profile].size))
    }

    /// The containers on a node, without the orphans, in the order of their ids.
    pub fn on(&self, node: NodeKey) -> Vec<Container> {
        let unpack = |(position, app, serial)| {
            let of_app = &self.by_app[app];
            let entry = of_app.entries.get(serial, |entry| entry.node == node && entry.position == position);
            self.unpack(app, of_app.id, entry.expect("a listed container is in its application's table"))
        };
        let mut containers =
            Vec::from_iter(self.by_node.get(node).into_iter().flat_map(NodeList::iter).map(unpack));
        containers.sort_unstable_by_key(|container| container.id);
        containers
    }

    /// Frees the table of an application that has no containers left.
    pub fn forget_app(&mut self, app: AppKey) {
        self.by_app.remove(app);
    }

    /// Frees the table of a node that has no containers left.
    pub fn forget_node(&mut self, node: NodeKey) {
        self.by_node.remove(node);
    }

    fn unpack(&self, app: AppKey, application: ApplicationId, entry: &Entry) -> Container {
        let &Profile { series: (attempt, high), ref size, is_master, state } = &self.profiles[entry.profile];
        let number = i64::from(high) << 32 | i64::from(entry.serial);
        let id = ContainerId { attempt: application.attempt(attempt), number };
        Container { id, app, node: entry.node, size: size.clone(), is_master, state }
    }
}

/// Orphans.
impl Containers {
    pub fn insert_orphan(&mut self, id: ContainerId, orphan: Orphan) {
        self.orphans_by_node.entry(orphan.node).or_default().insert(id);
        self.orphans.insert(id, orphan);
    }

    pub fn remove_orphan(&mut self, id: ContainerId) -> Option<Orphan> {
        let orphan = self.orphans.remove(&id)?;
        let on_node = self.orphans_by_node.entry(orphan.node).or_default();
        on_node.remove(&id);
        if on_node.is_empty() {
            self.orphans_by_node.remove(&orphan.node);
        }
        Some(orphan)
    }

    pub fn orphans(&self) -> &BTreeMap<ContainerId, Orphan> {
        &self.orphans
    }

    pub fn orphans_on(&self, node: NodeKey) -> impl Iterator<Item = ContainerId> {
        self.orphans_by_node.get(&node).into_iter().flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    #[test]
    fn containers_are_found_while_the_tables_grow_and_shrink() {
        let mut rng = fastrand::Rng::with_seed(1);
        let app = SlotMap::<AppKey, ()>::with_key().insert(());
        let node = SlotMap::<NodeKey, ()>::with_key().insert(());
        let application = ApplicationId { cluster_timestamp: 1, sequence: 1 };
        let mut containers = Containers::default();
        let mut kept = Vec::new();
        for step in 0..20_000 {
            if kept.is_empty() || rng.i32(0..20_000) > step {
                // Each container has an attempt of its own, so that many share a serial.
                let id = application.attempt(step).container(0, rng.i64(0..3000));
                let size = Resources::ZERO;
                containers.insert(&Container {
                    id,
                    app,
                    node,
                    size,
                    is_master: false,
                    state: ContainerState::Unmarked,
                });
                kept.push(id);
            } else {
                let id = kept.swap_remove(rng.usize(..kept.len()));
                assert_eq!(containers.remove(app, id).unwrap().id, id);
                assert!(containers.get(app, id).is_none());
            }
            assert!(containers.by_app[app].entries.capacity() <= 8 * kept.len() + 32);
            if step % 5000 == 4999 {
                kept.sort();
                assert_eq!(Vec::from_iter(containers.on(node).iter().map(|container| container.id)), kept);
            }
        }
        assert_eq!(
            [containers.count_of(app), containers.count_on(node), containers.count()],
            [kept.len(); 3]
        );
    }
}
