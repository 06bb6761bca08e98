//! How containers are stored. There may be a million, and the next to end is never in the processor's cache.
//!
//! Each is 16 bytes in its application's table and 8 in its node's list. All else about it is its [`Kind`].

use mohair_model::{ContainerId, Resources, Timestamp};

use super::{App, AppKey, NodeKey, Scheduler};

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

/// One application's containers, hashed by serial. Linear probing mostly reads one cache line.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holdings {
    /// None, or a power of two that is at most two thirds full.
    slots: Box<[Holding]>,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
struct Holding {
    serial: u32,
    kind: u32,
    node: u32,
    /// Its index among the node's tenants.
    tenancy: u32,
}

/// One node's containers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tenants {
    slots: Vec<Tenant>,
    len: u32,
    /// Past the end if there is none.
    first_vacant: u32,
}

#[derive(Clone, Copy, Debug)]
struct Tenant {
    app: u32,
    /// Where `app` is [`VACANT`], the next vacancy.
    serial: u32,
}

const VACANT: u32 = u32::MAX;
const SLOTS_MIN: usize = 4;

fn split(id: ContainerId) -> (Series, u32) {
    ((id.attempt.number, (id.number >> 32) as i32), id.number as u32)
}

impl Holding {
    const NONE: Self = Self { serial: 0, kind: VACANT, node: 0, tenancy: 0 };

    fn is_vacant(&self) -> bool {
        self.kind == VACANT
    }
}

impl Holdings {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Multiples of the golden ratio spread consecutive serials evenly.
    fn home(&self, serial: u32) -> usize {
        ((u64::from(serial.wrapping_mul(0x9e37_79b9)) * self.slots.len() as u64) >> 32) as usize
    }

    fn wrap(&self, index: usize) -> usize {
        index & (self.slots.len() - 1)
    }

    fn find(&self, serial: u32, is_it: impl Fn(&Holding) -> bool) -> Option<usize> {
        let mut index = self.home(serial);
        loop {
            let holding = self.slots.get(index).filter(|holding| !holding.is_vacant())?;
            if holding.serial == serial && is_it(holding) {
                return Some(index);
            }
            index = self.wrap(index + 1);
        }
    }

    fn insert(&mut self, holding: Holding) {
        if 3 * (self.len + 1) > 2 * self.slots.len() {
            self.resize(SLOTS_MIN.max(2 * self.slots.len()));
        }
        let mut index = self.home(holding.serial);
        while !self.slots[index].is_vacant() {
            index = self.wrap(index + 1);
        }
        self.slots[index] = holding;
        self.len += 1;
    }

    /// Those that had to pass the slot move back, so that no search ends early.
    fn remove(&mut self, mut gap: usize) {
        let mut index = self.wrap(gap + 1);
        while !self.slots[index].is_vacant() {
            let distance_from = |start| self.wrap(index.wrapping_sub(start));
            if distance_from(self.home(self.slots[index].serial)) >= distance_from(gap) {
                self.slots[gap] = self.slots[index];
                gap = index;
            }
            index = self.wrap(index + 1);
        }
        self.slots[gap] = Holding::NONE;
        self.len -= 1;
        if 8 * (self.len + SLOTS_MIN) < self.slots.len() {
            self.resize(self.slots.len() / 2);
        }
    }

    fn resize(&mut self, slots: usize) {
        let old = std::mem::replace(self, Self { slots: vec![Holding::NONE; slots].into(), len: 0 });
        old.iter().for_each(|&holding| self.insert(holding));
    }

    fn iter(&self) -> impl Iterator<Item = &Holding> {
        self.slots.iter().filter(|holding| !holding.is_vacant())
    }
}

impl Tenants {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    fn insert(&mut self, tenant: Tenant) -> u32 {
        let index = self.first_vacant;
        self.len += 1;
        self.first_vacant = match self.slots.get_mut(index as usize) {
            Some(slot) => std::mem::replace(slot, tenant).serial,
            None => {
                self.slots.push(tenant);
                index + 1
            }
        };
        index
    }

    fn remove(&mut self, index: u32) {
        self.slots[index as usize] = Tenant { app: VACANT, serial: self.first_vacant };
        (self.first_vacant, self.len) = (index, self.len - 1);
    }
}

impl Scheduler {
    pub(crate) fn find_container(&self, app: &App, id: ContainerId) -> Option<Container> {
        Some(self.copy_of(&app.containers.slots[self.slot_of(app, id)?]))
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
        let named = |(tenancy, tenant): (u32, &Tenant)| {
            let key = (tenant.app != VACANT).then(|| self.apps.key_at(tenant.app))?;
            let app = &self.apps[key];
            let slot =
                app.containers.find(tenant.serial, |it| (it.node, it.tenancy) == (node.index(), tenancy))?;
            Some((key, self.id_of(app, &app.containers.slots[slot])))
        };
        let mut all = Vec::from_iter((0..).zip(&self.nodes[node].tenants.slots).filter_map(named));
        all.sort_unstable_by_key(|&(_, id)| id);
        all
    }

    /// Lists a container with its application and its node. It is not yet in any total.
    pub(crate) fn store(&mut self, app: AppKey, id: ContainerId, container: &Container) {
        let (&Container { node, ref size, is_master, fate }, (series, serial)) = (container, split(id));
        let kind = self.kinds.acquire(&Kind { series, size: size.clone(), is_master, fate });
        let tenancy = self.nodes[node].tenants.insert(Tenant { app: app.index(), serial });
        self.apps[app].containers.insert(Holding { serial, kind, node: node.index(), tenancy });
    }

    pub(crate) fn unstore(&mut self, app: AppKey, id: ContainerId) -> Option<Container> {
        let slot = self.slot_of(&self.apps[app], id)?;
        let holding = self.apps[app].containers.slots[slot];
        let container = self.copy_of(&holding);
        self.nodes[container.node].tenants.remove(holding.tenancy);
        self.apps[app].containers.remove(slot);
        self.kinds.release(holding.kind);
        Some(container)
    }

    fn slot_of(&self, app: &App, id: ContainerId) -> Option<usize> {
        let (series, serial) = split(id);
        app.containers.find(serial, |holding| self.kinds[holding.kind].series == series)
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
        Container { node: self.nodes.key_at(holding.node), size: size.clone(), is_master, fate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holdings_are_found_while_the_table_grows_and_shrinks() {
        let (mut rng, mut holdings, mut kept) =
            (fastrand::Rng::with_seed(1), Holdings::default(), Vec::new());
        for node in 0..20_000 {
            if kept.is_empty() || rng.u32(..20_000) > node {
                let serial = rng.u32(..3000);
                holdings.insert(Holding { serial, kind: 0, node, tenancy: 0 });
                kept.push((serial, node));
            } else {
                let (serial, node) = kept.swap_remove(rng.usize(..kept.len()));
                holdings.remove(holdings.find(serial, |it| it.node == node).unwrap());
                assert_eq!(holdings.find(serial, |it| it.node == node), None);
            }
            assert!(holdings.slots.len() <= 8 * (kept.len() + SLOTS_MIN));
        }
        assert_eq!((holdings.len(), holdings.iter().count()), (kept.len(), kept.len()));
    }
}
