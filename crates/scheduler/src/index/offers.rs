//! The nodes of a partition, by the sizes that they have room for.

use mohair_model::Resources;

use super::tournament::Leader;
use super::{NodeRank, Sizes, Slot, Tournament};

/// Nodes of roughly one capacity share a tournament. Small nodes are often the emptiest and still too small,
/// and among the others they would send a search down every branch.
#[derive(Clone, Debug)]
pub(crate) struct Offers<M> {
    all_sizes: Sizes,
    /// Each with the binary order of magnitude of its nodes' capacities.
    shelves: Vec<(Resources, Tournament<M, 2>)>,
}

/// A node's place among the offers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shelf {
    index: u32,
    slot: Slot,
}

impl<M> Default for Offers<M> {
    fn default() -> Self {
        Self { all_sizes: Sizes::NONE, shelves: Vec::new() }
    }
}

impl<M: Copy> Offers<M> {
    pub fn sizes(&self) -> Sizes {
        self.all_sizes
    }

    pub fn sizes_at(&self, shelf: Shelf) -> Sizes {
        self.shelves.get(shelf.index as usize).map_or(Sizes::NONE, |(_, nodes)| nodes.sizes_at(shelf.slot))
    }

    /// Enters a node, or updates it. It has to leave before its capacity changes.
    pub fn enter(&mut self, shelf: &mut Shelf, node: M, capacity: &Resources, rank: NodeRank, sizes: Sizes) {
        if shelf.slot.is_empty() {
            shelf.index = self.shelf_for(capacity) as u32;
        }
        let nodes = &mut self.shelves[shelf.index as usize].1;
        let before = nodes.sizes();
        nodes.enter(&mut shelf.slot, node, rank, sizes);
        if nodes.sizes() != before {
            self.add_up_sizes();
        }
    }

    pub fn leave(&mut self, shelf: &mut Shelf) {
        if !shelf.slot.is_empty() {
            self.shelves[shelf.index as usize].1.leave(&mut shelf.slot);
            self.add_up_sizes();
        }
    }

    /// The best-ranked node with room for one of `sizes`, among those that `accepts`.
    pub fn best(&self, sizes: Sizes, accepts: impl Fn(M) -> bool) -> Option<M> {
        let mut leader = Leader::NOBODY;
        self.shelves.iter().for_each(|(_, nodes)| nodes.challenge(&mut leader, sizes, &accepts));
        leader.member
    }

    #[cold]
    fn shelf_for(&mut self, capacity: &Resources) -> usize {
        let magnitude = capacity.map(|amount| amount.checked_ilog2().map_or(0, |bits| i64::from(bits) + 1));
        self.shelves.iter().position(|(known, _)| *known == magnitude).unwrap_or_else(|| {
            self.shelves.push((magnitude, Tournament::default()));
            self.shelves.len() - 1
        })
    }

    fn add_up_sizes(&mut self) {
        self.all_sizes = self.shelves.iter().map(|(_, nodes)| nodes.sizes()).fold(Sizes::NONE, Sizes::union);
    }
}
