//! A place in an order, as a few words that compare without a branch.

use std::hint::select_unpredictable;

/// An index stores a member's slot in this many low bits of the last word of its rank.
const SLOT_BITS: u32 = 24;

/// Ranks compare word by word, and the lower comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank<const WORDS: usize = 4>([u64; WORDS]);

/// The rank of a node has half the size, because there are many nodes and their order changes with every container.
pub(crate) type NodeRank = Rank<2>;

impl Rank {
    /// Sorts by `tier`, then by each of the two measures, and then by `tie`, which must be unique.
    pub fn new(tier: u64, [first, second]: [f64; 2], tie: u64) -> Self {
        Self([tier, bits(first), bits(second), tie << SLOT_BITS])
    }
}

impl NodeRank {
    pub fn of_node(comes_last: bool, measure: f64, tie: u64) -> Self {
        Self([u64::from(comes_last) << 63 | bits(measure), tie << SLOT_BITS])
    }
}

impl<const WORDS: usize> Rank<WORDS> {
    /// The rank of an empty slot, which comes after that of every member.
    pub(super) const VACANT: Self = Self([u64::MAX; WORDS]);

    pub(super) fn in_slot(mut self, slot: u32) -> Self {
        self.0[WORDS - 1] = self.0[WORDS - 1] >> SLOT_BITS << SLOT_BITS | u64::from(slot);
        self
    }

    pub(super) fn slot(self) -> usize {
        (self.0[WORDS - 1] % (1 << SLOT_BITS)) as usize
    }

    pub(super) fn precedes(self, other: Self) -> bool {
        (0..WORDS).rev().fold(false, |borrow, word| self.0[word].borrowing_sub(other.0[word], borrow).1)
    }

    /// The lower of two ranks. It has no branch, because a processor cannot predict which one that is.
    pub(super) fn winner(self, other: Self) -> Self {
        let wins = self.precedes(other);
        Self(std::array::from_fn(|word| select_unpredictable(wins, self.0[word], other.0[word])))
    }
}

/// The bits of a non-negative float sort as it does. Below zero counts as zero, and NaN as infinite.
fn bits(measure: f64) -> u64 {
    if measure.is_nan() { f64::INFINITY } else { measure.max(0.0).abs() }.to_bits()
}
