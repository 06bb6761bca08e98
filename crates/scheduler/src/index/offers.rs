//! The nodes of each partition, by the sizes that they have room for.
//!
//! Nodes that offer the very same sizes share a shelf, which is a heap, and the shelves play a tournament. So a
//! search never meets the nodes that rank well and have no room, which under `Pack` is most of them.

use rustc_hash::FxHashMap;

use super::{NodeRank, Sizes, Slot, Tournament};

#[derive(Clone, Debug, Default)]
pub(crate) struct Offers<N> {
    /// By partition.
    tournaments: Vec<Tournament<u32, 2>>,
    shelves: Vec<Shelf>,
    by_sizes: FxHashMap<(usize, Sizes), u32>,
    vacant_shelves: Vec<u32>,
    /// These two are indexed by slot.
    places: Vec<Place>,
    nodes: Vec<N>,
    vacant_slots: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
struct Shelf {
    part: usize,
    sizes: Sizes,
    /// Each rank has its node for a slot, and precedes those at `2n + 1` and `2n + 2`.
    heap: Vec<NodeRank>,
    slot: Slot,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    shelf: u32,
    at: u32,
}

const NOWHERE: Place = Place { shelf: u32::MAX, at: 0 };
/// A heap keeps this much room however few nodes it has.
const SPARE_ROOM: usize = 64;

impl<N: Copy> Offers<N> {
    pub fn add_partition(&mut self) {
        self.tournaments.push(Tournament::default());
    }

    pub fn sizes(&self, part: usize) -> Sizes {
        self.tournaments[part].sizes()
    }

    pub fn sizes_at(&self, slot: Slot) -> Sizes {
        self.shelf_of(slot).map_or(Sizes::NONE, |shelf| shelf.sizes)
    }

    /// Enters a node, or updates it. Returns what it offered before.
    pub fn enter(&mut self, slot: &mut Slot, node: N, part: usize, rank: NodeRank, sizes: Sizes) -> Sizes {
        let before = self.shelf_of(*slot).filter(|shelf| shelf.part == part).map(|shelf| shelf.sizes);
        if before != Some(sizes) {
            self.leave(slot);
            let shelf =
                self.by_sizes.get(&(part, sizes)).copied().unwrap_or_else(|| self.add_shelf(part, sizes));
            slot.0 = self.vacant_slots.pop().unwrap_or_else(|| {
                self.places.push(NOWHERE);
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            });
            let heap = &mut self.shelves[shelf as usize].heap;
            self.places[slot.0 as usize] = Place { shelf, at: heap.len() as u32 };
            self.nodes[slot.0 as usize] = node;
            heap.push(NodeRank::VACANT);
        }
        self.put(self.places[slot.0 as usize], rank.in_slot(slot.0));
        before.unwrap_or_default()
    }

    pub fn leave(&mut self, slot: &mut Slot) {
        let Some(&place) = self.places.get(slot.0 as usize) else { return };
        self.vacant_slots.push(std::mem::take(slot).0);
        let heap = &mut self.shelves[place.shelf as usize].heap;
        let last = heap.pop().expect("the node is in this heap");
        if heap.capacity() > 4 * heap.len() + SPARE_ROOM {
            heap.shrink_to(2 * heap.len());
        }
        if heap.is_empty() {
            self.remove_shelf(place.shelf);
        } else if (place.at as usize) < heap.len() {
            self.put(place, last);
        }
    }

    /// The best-ranked node with room for one of `sizes`.
    pub fn best(&self, part: usize, sizes: Sizes) -> Option<N> {
        Some(self.nodes[self.shelves[self.tournaments[part].best(sizes)? as usize].heap[0].slot()])
    }

    /// The same among those that `accepts`.
    pub fn best_among(&self, part: usize, sizes: Sizes, accepts: impl Fn(N) -> bool) -> Option<N> {
        let first = self.best(part, sizes)?;
        if accepts(first) {
            return Some(first);
        }
        let mut leader = NodeRank::VACANT;
        for shelf in self.shelves.iter().filter(|shelf| shelf.part == part && shelf.sizes.meets(sizes)) {
            challenge(&shelf.heap, 0, &mut leader, &|slot| accepts(self.nodes[slot as usize]));
        }
        (leader != NodeRank::VACANT).then(|| self.nodes[leader.slot()])
    }

    fn shelf_of(&self, slot: Slot) -> Option<&Shelf> {
        self.shelves.get(self.places.get(slot.0 as usize)?.shelf as usize)
    }

    /// Overwrites a place with `rank`, which then rises or sinks to where it belongs.
    fn put(&mut self, place: Place, rank: NodeRank) {
        let (shelf, places) = (&mut self.shelves[place.shelf as usize], &mut self.places[..]);
        let (heap, start) = (&mut shelf.heap[..], place.at as usize);
        let mut set = |heap: &mut [NodeRank], at: usize, rank: NodeRank| {
            heap[at] = rank;
            places[rank.slot()].at = at as u32;
        };
        let mut at = start;
        while at > 0 && rank.precedes(heap[(at - 1) / 2]) {
            set(heap, at, heap[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        while at >= start && 2 * at + 1 < heap.len() {
            let (left, right) = (2 * at + 1, (2 * at + 2).min(heap.len() - 1));
            let better = left + usize::from(heap[right].precedes(heap[left]));
            if rank.precedes(heap[better]) {
                break;
            }
            set(heap, at, heap[better]);
            at = better;
        }
        set(heap, at, rank);
        if start == 0 || at == 0 {
            self.tournaments[shelf.part].enter(&mut shelf.slot, place.shelf, heap[0], shelf.sizes);
        }
    }

    fn add_shelf(&mut self, part: usize, sizes: Sizes) -> u32 {
        let index = self.vacant_shelves.pop().unwrap_or_else(|| {
            self.shelves.push(Shelf::default());
            self.shelves.len() as u32 - 1
        });
        let shelf = &mut self.shelves[index as usize];
        (shelf.part, shelf.sizes) = (part, sizes);
        self.by_sizes.insert((part, sizes), index);
        index
    }

    fn remove_shelf(&mut self, index: u32) {
        let shelf = &mut self.shelves[index as usize];
        self.tournaments[shelf.part].leave(&mut shelf.slot);
        self.by_sizes.remove(&(shelf.part, shelf.sizes));
        self.vacant_shelves.push(index);
    }
}

/// Replaces `leader` with the best acceptable node at or below `at`, if that is better.
fn challenge(heap: &[NodeRank], at: usize, leader: &mut NodeRank, accepts: &impl Fn(u32) -> bool) {
    match heap.get(at).filter(|rank| rank.precedes(*leader)) {
        Some(&rank) if accepts(rank.slot() as u32) => *leader = rank,
        Some(_) => (1..=2).for_each(|child| challenge(heap, 2 * at + child, leader, accepts)),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use mohair_model::Resources;

    use super::*;
    use crate::index::{ClassSet, ClassTable};

    #[test]
    fn the_best_node_is_the_one_that_a_scan_finds() {
        let (mut rng, mut table, mut offers) =
            (fastrand::Rng::with_seed(1), ClassTable::default(), Offers::default());
        let classes = Vec::from_iter((0..3).map(|size| table.acquire(&Resources::new(size, 0)).0));
        (0..2).for_each(|_| offers.add_partition());
        let mut nodes = [None; 200];
        let mut slots = [Slot::default(); 200];
        for step in 0..10_000 {
            let (node, part) = (rng.u32(..if step < 500 { 8 } else { 200 }), rng.usize(..2));
            let sizes = Sizes::to_run(classes.iter().copied().filter(|_| rng.bool()).collect());
            let rank = NodeRank::of_node(false, rng.u8(..50).into(), node.into());
            nodes[node as usize] = (rng.u8(..4) > 0).then_some((rank, node, part, sizes));
            if nodes[node as usize].is_some() {
                offers.enter(&mut slots[node as usize], node, part, rank, sizes);
            } else {
                offers.leave(&mut slots[node as usize]);
            }

            let (wanted, accepts) = (Sizes::to_run(ClassSet::of(classes[step % 3])), |node| node % 3 == 0);
            let fitting =
                nodes.iter().flatten().filter(|it| it.2 == part && it.3.meets(wanted) && accepts(it.1));
            assert_eq!(
                offers.best_among(part, wanted, accepts),
                fitting.min_by_key(|it| it.0).map(|it| it.1)
            );
        }
    }
}
