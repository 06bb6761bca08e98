//! One copy of each value that many share, behind a small key.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;
use slab::Slab;

/// Names a value for as long as it is held. It is half the size of a key with a version, and cannot go stale,
/// because each key counts as a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InternedKey(u32);

/// The default key names no value.
impl Default for InternedKey {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

/// Holds a value from its first `acquire` until as many calls of `release`.
#[derive(Clone, Debug)]
pub(crate) struct Interned<T> {
    /// Each value, with the number of references to it.
    values: Slab<(T, u32)>,
    keys: FxHashMap<T, InternedKey>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: Slab::new(), keys: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    pub fn acquire(&mut self, value: T) -> InternedKey {
        let key = *self
            .keys
            .entry(value)
            .or_insert_with_key(|value| InternedKey(self.values.insert((value.clone(), 0)) as u32));
        self.values[key.0 as usize].1 += 1;
        key
    }

    pub fn release(&mut self, key: InternedKey) {
        let (value, references) = &mut self.values[key.0 as usize];
        *references -= 1;
        if *references == 0 {
            self.keys.remove(value);
            self.values.remove(key.0 as usize);
        }
    }

    /// The number of references to all values together.
    pub fn references(&self) -> usize {
        self.values.iter().map(|(_, &(_, references))| references as usize).sum()
    }
}

impl<T> Index<InternedKey> for Interned<T> {
    type Output = T;

    fn index(&self, key: InternedKey) -> &T {
        &self.values[key.0 as usize].0
    }
}
