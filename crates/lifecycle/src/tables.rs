//! The collections on the path of every grant and exit. They find by hash, and never list in its order.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Index;

use mohair_model::ContainerId;
use rustc_hash::FxHashMap;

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

/// Names a node from its arrival to its departure. One that comes back gets a new number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stay(pub u64);

/// A bit for each node. Those of all applications then fit in the processor's cache.
#[derive(Debug, Default)]
pub(crate) struct NodeSet(FxHashMap<u64, u64>);

/// One application's. Consecutive numbers share a page, so the index is small and grants fill memory in order.
#[derive(Debug, Default)]
pub(crate) struct Containers(FxHashMap<(i32, i64), Page>);

#[derive(Debug, Default)]
struct Page {
    lines: Box<[Option<Container>; PAGE_LINES as usize]>,
    /// A bit for each line.
    filled: u8,
}

/// A container that outlives its neighbours keeps a whole page.
const PAGE_LINES: i64 = 8;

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

    pub fn iter_from(&self, first: K) -> impl Iterator<Item = (&K, &V)> {
        self.order.range(first..).map(|key| (key, &self[key]))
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

    /// Returns whether it is new.
    pub fn insert(&mut self, member: &T) -> bool {
        self.0.insert(member.clone(), ()).is_none()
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

impl NodeSet {
    /// Returns whether it is new.
    pub fn insert(&mut self, Stay(stay): Stay) -> bool {
        let (bits, bit) = (self.0.entry(stay / 64).or_default(), 1 << (stay % 64));
        std::mem::replace(bits, *bits | bit) & bit == 0
    }
}

impl Containers {
    pub fn get(&self, id: ContainerId) -> Option<&Container> {
        self.line(id)?.as_ref()
    }

    /// Where it would be. Finding that does not read its page.
    pub fn line(&self, id: ContainerId) -> Option<&Option<Container>> {
        let (page, line) = place(id);
        Some(&self.0.get(&page)?.lines[line])
    }

    pub fn get_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        let (page, line) = place(id);
        self.0.get_mut(&page)?.lines[line].as_mut()
    }

    pub fn insert(&mut self, container: Container) {
        let (page, line) = place(container.allocation.id);
        let page = self.0.entry(page).or_default();
        page.filled |= 1 << line;
        page.lines[line] = Some(container);
    }

    pub fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let (key, line) = place(id);
        let page = self.0.get_mut(&key)?;
        let container = page.lines[line].take();
        page.filled &= !(1 << line);
        if page.filled == 0 {
            self.0.remove(&key);
            // An application may live long after its peak.
            if self.0.len() < self.0.capacity() / 16 {
                self.0.shrink_to(self.0.len() * 4);
            }
        }
        container
    }

    #[expect(clippy::disallowed_methods, reason = "`change` keeps no state, so the order cannot show")]
    pub fn change_each(&mut self, change: impl Fn(&mut Container)) {
        self.0.values_mut().flat_map(|page| page.lines.iter_mut().flatten()).for_each(change);
    }

    /// In the order of their ids.
    #[expect(clippy::disallowed_methods, reason = "they are sorted before anybody sees them")]
    pub fn iter(&self) -> impl Iterator<Item = &Container> {
        let mut pages = Vec::from_iter(self.0.iter());
        pages.sort_unstable_by_key(|&(&key, _)| key);
        pages.into_iter().flat_map(|(_, page)| page.lines.iter().flatten())
    }
}

fn place(id: ContainerId) -> ((i32, i64), usize) {
    ((id.attempt.number, id.number.div_euclid(PAGE_LINES)), id.number.rem_euclid(PAGE_LINES) as usize)
}
