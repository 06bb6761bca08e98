//! One value for each partition.

use std::iter::once;
use std::ops::{Index, IndexMut};

/// Most clusters have only the first partition, whose value lies within its owner.
#[derive(Clone, Debug)]
pub(crate) struct PerPart<T> {
    first: T,
    others: Vec<T>,
}

impl<T: Default> PerPart<T> {
    pub fn new(partitions: usize) -> Self {
        Self { first: T::default(), others: (1..partitions).map(|_| T::default()).collect() }
    }

    pub fn add_partition(&mut self) {
        self.others.push(T::default());
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        once(&self.first).chain(&self.others)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        once(&mut self.first).chain(&mut self.others)
    }
}

impl<T> Index<usize> for PerPart<T> {
    type Output = T;

    fn index(&self, part: usize) -> &T {
        if part == 0 { &self.first } else { &self.others[part - 1] }
    }
}

impl<T> IndexMut<usize> for PerPart<T> {
    fn index_mut(&mut self, part: usize) -> &mut T {
        if part == 0 { &mut self.first } else { &mut self.others[part - 1] }
    }
}
