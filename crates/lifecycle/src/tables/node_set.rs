//! A set of nodes with one bit for each.

use rustc_hash::FxHashMap;

/// Numbers one membership of a node in the cluster. A node that leaves and joins again gets a new number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Incarnation(pub u64);

/// The sets of all applications are small enough to stay in the processor's cache.
#[derive(Debug, Default)]
pub(crate) struct NodeSet(FxHashMap<u64, u64>);

impl NodeSet {
    /// Returns whether the node is new to the set.
    pub fn insert(&mut self, Incarnation(number): Incarnation) -> bool {
        let word = self.0.entry(number / 64).or_default();
        let bit = 1 << (number % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}
