//! Size classes: one bit for each size of container that is being asked for.

use std::ops::{BitAnd, BitOr};

use mohair_model::Resources;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::counters::adjust;

/// Stands for one size of container, for as long as some ask has that size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(u8);

/// A set of classes, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClassSet(u128);

/// What a node offers, or what an application wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClassSets {
    /// The classes of containers to start now.
    pub run: ClassSet,
    /// The classes of containers to reserve a node for.
    pub reserve: ClassSet,
}

/// Gives sizes their classes, and finds the classes that fit in some room.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClassTable {
    /// The entry of each class. An unused class stays until its bit is needed, since every node has to hear of a new one.
    entries: Vec<Entry>,
    by_size: FxHashMap<Resources, Class>,
    defined: ClassSet,
    version: u64,
    acquisitions: u64,
    /// For each resource, the amounts that classes need in ascending order, each with the classes that need no more.
    thresholds: Vec<Vec<(i64, ClassSet)>>,
}

#[derive(Clone, Debug)]
struct Entry {
    size: Resources,
    asks: u32,
    last_acquired: u64,
}

/// How many asks there are of each class.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClassCounts {
    set: ClassSet,
    counts: SmallVec<[(Class, u32); 3]>,
}

impl Class {
    /// The class that all further sizes share once the bits run out. Every node offers it, so its asks are tried
    /// node by node.
    pub const OTHER: Self = Self(127);
}

impl ClassSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u128::MAX);

    pub fn of(class: Class) -> Self {
        Self(1 << class.0)
    }

    pub fn contains(self, class: Class) -> bool {
        self & Self::of(class) != Self::NONE
    }
}

impl BitAnd for ClassSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for ClassSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Class> for ClassSet {
    fn from_iter<I: IntoIterator<Item = Class>>(classes: I) -> Self {
        classes.into_iter().map(Self::of).fold(Self::NONE, BitOr::bitor)
    }
}

impl ClassSets {
    pub const NONE: Self = Self::to_run(ClassSet::NONE);

    pub const fn to_run(run: ClassSet) -> Self {
        Self { run, reserve: ClassSet::NONE }
    }

    pub fn union(self, other: Self) -> Self {
        Self { run: self.run | other.run, reserve: self.reserve | other.reserve }
    }

    pub fn within(self, classes: ClassSet) -> Self {
        Self { run: self.run & classes, reserve: self.reserve & classes }
    }

    /// The classes that both sides could agree on.
    pub fn shared(self, other: Self) -> ClassSet {
        (self.run & other.run) | (self.reserve & other.reserve)
    }

    /// The classes that are here and not in `other`, for either purpose.
    pub fn beyond(self, other: Self) -> ClassSet {
        ClassSet(self.run.0 & !other.run.0 | self.reserve.0 & !other.reserve.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.shared(other) != ClassSet::NONE
    }
}

impl ClassTable {
    /// The class for one more ask of this size. Each call needs a [`release`](Self::release).
    pub fn acquire(&mut self, size: &Resources) -> Class {
        self.acquisitions += 1;
        let Some(class) = self.by_size.get(size).copied().or_else(|| self.define(size)) else {
            return Class::OTHER;
        };
        let entry = &mut self.entries[usize::from(class.0)];
        adjust(&mut entry.asks, 1);
        entry.last_acquired = self.acquisitions;
        class
    }

    /// A number that grows whenever a class is defined. Every node then has to publish its offer again.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn release(&mut self, class: Class) {
        if let Some(entry) = self.entries.get_mut(usize::from(class.0)) {
            adjust(&mut entry.asks, -1);
        }
    }

    /// The size of a class. [`Class::OTHER`] has none.
    pub fn size(&self, class: Class) -> Option<&Resources> {
        self.entries.get(usize::from(class.0)).map(|entry| &entry.size)
    }

    /// The classes that fit in `room`, where a shortfall counts as zero.
    pub fn fitting(&self, room: &Resources) -> ClassSet {
        let mut fitting = self.defined;
        for (resource, steps) in self.thresholds.iter().enumerate() {
            let amount = room.get(resource).max(0);
            if steps.last().is_some_and(|&(most, _)| most <= amount) {
                continue;
            }
            let reached = steps.partition_point(|&(needed, _)| needed <= amount);
            fitting = fitting & reached.checked_sub(1).map_or(ClassSet::NONE, |step| steps[step].1);
        }
        fitting | ClassSet::of(Class::OTHER)
    }

    /// Gives a size a new bit, or else the one that has been unused for longest.
    fn define(&mut self, size: &Resources) -> Option<Class> {
        let entry = Entry { size: size.clone(), asks: 0, last_acquired: 0 };
        let mut index = self.entries.len();
        if index < usize::from(Class::OTHER.0) {
            self.entries.push(entry);
            self.defined = self.defined | ClassSet::of(Class(index as u8));
        } else {
            let unused = (0..index).filter(|&index| self.entries[index].asks == 0);
            index = unused.min_by_key(|&index| self.entries[index].last_acquired)?;
            self.by_size.remove(&std::mem::replace(&mut self.entries[index], entry).size);
        }
        self.version += 1;
        self.by_size.insert(size.clone(), Class(index as u8));
        let needed = |size: &Resources| (0..size.width()).rfind(|&resource| size.get(resource) > 0);
        let last = self.entries.iter().filter_map(|entry| needed(&entry.size)).max().unwrap_or(0);
        self.thresholds = (0..=last).map(|resource| self.steps(resource)).collect();
        Some(Class(index as u8))
    }

    fn steps(&self, resource: usize) -> Vec<(i64, ClassSet)> {
        let classes = (0..).map(Class).zip(&self.entries).take(self.entries.len());
        let mut steps: Vec<_> =
            classes.map(|(class, entry)| (entry.size.get(resource), ClassSet::of(class))).collect();
        steps.sort_by_key(|&(amount, _)| amount);
        for step in 1..steps.len() {
            steps[step].1 = steps[step].1 | steps[step - 1].1;
        }
        steps.chunk_by(|lower, higher| lower.0 == higher.0).filter_map(<[_]>::last).copied().collect()
    }
}

impl ClassCounts {
    pub fn adjust(&mut self, class: Class, by: i32) {
        if by == 0 {
            return;
        }
        let index = self.counts.iter().position(|&(known, _)| known == class).unwrap_or_else(|| {
            self.set = self.set | ClassSet::of(class);
            self.counts.push((class, 0));
            self.counts.len() - 1
        });
        let count = &mut self.counts[index].1;
        adjust(count, by);
        if *count == 0 {
            self.counts.swap_remove(index);
            self.set.0 ^= ClassSet::of(class).0;
        }
    }

    pub fn set(&self) -> ClassSet {
        self.set
    }

    pub fn classes(&self) -> impl Iterator<Item = Class> {
        self.counts.iter().map(|&(class, _)| class)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_fits_exactly_where_its_size_does() {
        let mut table = ClassTable::default();
        let sizes: Vec<_> = (0..60).map(|n| Resources::new(n % 5, n % 4).with(6, n % 3)).collect();
        let classes: Vec<_> = sizes.iter().map(|size| table.acquire(size)).collect();
        for room in &sizes {
            for (size, &class) in sizes.iter().zip(&classes) {
                assert_eq!(table.fitting(room).contains(class), size.fits_in(room));
            }
        }
    }

    #[test]
    fn bits_are_reused_and_then_shared() {
        let mut table = ClassTable::default();
        let classes: Vec<_> = (0..128).map(|n| table.acquire(&Resources::new(n, 0))).collect();
        assert_eq!(classes[127], Class::OTHER);
        table.release(classes[5]);
        let version = table.version();
        assert_eq!(table.acquire(&Resources::new(500, 0)), classes[5]);
        assert!(table.version() > version);
        assert!(!table.fitting(&Resources::new(499, 0)).contains(classes[5]));
    }
}
