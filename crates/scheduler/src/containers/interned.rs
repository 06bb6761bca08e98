//! One copy of each value that many share, behind a small key.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

slotmap::new_key_type! { pub(crate) struct InternedKey; }

/// Holds a value from its first `acquire` until as many calls of `release`.
#[derive(Clone, Debug)]
pub(crate) struct Interned<T> {
    /// Each value, with the number of references to it.
    values: SlotMap<InternedKey, (T, u32)>,
    keys: FxHashMap<T, InternedKey>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: SlotMap::default(), keys: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    pub fn acquire(&mut self, value: T) -> InternedKey {
        let key = *self.keys.entry(value).or_insert_with_key(|value| self.values.insert((value.clone(), 0)));
        self.values[key].1 += 1;
        key
    }

    pub fn release(&mut self, key: InternedKey) {
        let (value, references) = &mut self.values[key];
        *references -= 1;
        if *references == 0 {
            self.keys.remove(value);
            self.values.remove(key);
        }
    }

    /// The number of references to all values together.
    pub fn references(&self) -> usize {
        self.values.values().map(|&(_, references)| references as usize).sum()
    }
}

impl<T> Index<InternedKey> for Interned<T> {
    type Output = T;

    fn index(&self, key: InternedKey) -> &T {
        &self.values[key].0
    }
}
