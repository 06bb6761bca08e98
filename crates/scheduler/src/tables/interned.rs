//! One copy of each value that many share, behind a small number.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

#[derive(Clone, Debug)]
pub(crate) struct Interned<T> {
    /// Each with the number of its users. One without any stays until another takes its place.
    values: Vec<(T, u32)>,
    numbers: FxHashMap<T, u32>,
    vacant: Vec<u32>,
}

impl<T: Clone + Eq + Hash> Interned<T> {
    pub fn new() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default(), vacant: Vec::new() }
    }

    /// The number of `value`, until as many calls of `release`.
    pub fn acquire(&mut self, value: &T) -> u32 {
        let number = self.numbers.get(value).copied().unwrap_or_else(|| self.define(value));
        self.values[number as usize].1 += 1;
        number
    }

    pub fn release(&mut self, number: u32) {
        let (value, users) = &mut self.values[number as usize];
        *users -= 1;
        if *users == 0 {
            self.numbers.remove(value);
            self.vacant.push(number);
        }
    }

    /// The users of all values together.
    pub fn users(&self) -> usize {
        self.values.iter().map(|&(_, users)| users as usize).sum()
    }

    fn define(&mut self, value: &T) -> u32 {
        let number = self.vacant.pop().unwrap_or(self.values.len() as u32);
        match self.values.get_mut(number as usize) {
            Some((old, _)) => old.clone_from(value),
            None => self.values.push((value.clone(), 0)),
        }
        self.numbers.insert(value.clone(), number);
        number
    }
}

impl<T> Index<u32> for Interned<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize].0
    }
}
