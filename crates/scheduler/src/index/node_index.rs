//! The nodes of each partition, by the classes that they have room for.
//!
//! Nodes that offer the very same classes share a bucket, which is a heap, and the buckets play a tournament. So a
//! search never meets the nodes that rank well and have no room, which under `Pack` is most of them.

use rustc_hash::FxHashMap;

use super::{ClassSets, NodeRank, Slot, Tournament};

/// Finds the best-ranked node that offers a class. A node remembers the [`Slot`] that `enter` gives it.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeIndex<N> {
    /// The tournament of the buckets of each partition.
    tournaments: Vec<Tournament<u32, 2>>,
    buckets: Vec<Bucket>,
    by_classes: FxHashMap<(usize, ClassSets), u32>,
    vacant_buckets: Vec<u32>,
    /// The node in each slot, and its position.
    slots: Vec<(N, Position)>,
    vacant_slots: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
struct Bucket {
    partition: usize,
    classes: ClassSets,
    /// Each rank carries the slot of its node. The rank at `n` precedes those at `2n + 1` and `2n + 2`.
    heap: Vec<NodeRank>,
    slot: Slot,
}

#[derive(Clone, Copy, Debug)]
struct Position {
    bucket: u32,
    at: u32,
}

/// A heap keeps this much room however few nodes it has.
const SPARE_ROOM: usize = 64;

impl<N: Copy> NodeIndex<N> {
    pub fn add_partition(&mut self) {
        self.tournaments.push(Tournament::default());
    }

    /// What the nodes of a partition offer together.
    pub fn offer(&self, partition: usize) -> ClassSets {
        self.tournaments[partition].classes()
    }

    pub fn classes_at(&self, slot: Slot) -> ClassSets {
        self.bucket_of(slot).map_or(ClassSets::NONE, |bucket| bucket.classes)
    }

    /// Enters a node, or updates it. Returns what it offered before.
    pub fn enter(
        &mut self,
        slot: &mut Slot,
        node: N,
        partition: usize,
        rank: NodeRank,
        classes: ClassSets,
    ) -> ClassSets {
        let before =
            self.bucket_of(*slot).filter(|bucket| bucket.partition == partition).map(|bucket| bucket.classes);
        if before != Some(classes) {
            self.leave(slot);
            let bucket = self
                .by_classes
                .get(&(partition, classes))
                .copied()
                .unwrap_or_else(|| self.add_bucket(partition, classes));
            let heap = &mut self.buckets[bucket as usize].heap;
            let content = (node, Position { bucket, at: heap.len() as u32 });
            slot.0 = self.vacant_slots.pop().unwrap_or(self.slots.len() as u32);
            match self.slots.get_mut(slot.0 as usize) {
                Some(vacant) => *vacant = content,
                None => self.slots.push(content),
            }
            heap.push(NodeRank::VACANT);
        }
        self.put(self.slots[slot.0 as usize].1, rank.in_slot(slot.0));
        before.unwrap_or_default()
    }

    pub fn leave(&mut self, slot: &mut Slot) {
        let Some(&(_, position)) = self.slots.get(slot.0 as usize) else { return };
        self.vacant_slots.push(std::mem::take(slot).0);
        let heap = &mut self.buckets[position.bucket as usize].heap;
        let last = heap.pop().expect("the node is in this heap");
        if heap.capacity() > 4 * heap.len() + SPARE_ROOM {
            heap.shrink_to(2 * heap.len());
        }
        if heap.is_empty() {
            self.remove_bucket(position.bucket);
        } else if (position.at as usize) < heap.len() {
            self.put(position, last);
        }
    }

    /// The best-ranked node with room for one of `classes`.
    pub fn best(&self, partition: usize, classes: ClassSets) -> Option<N> {
        let bucket = &self.buckets[self.tournaments[partition].best(classes)? as usize];
        let (node, _) = self.slots[bucket.heap[0].slot()];
        Some(node)
    }

    /// The best-ranked node with room for one of `classes`, among those that `accepts`. It may visit every bucket.
    pub fn best_among(&self, partition: usize, classes: ClassSets, accepts: impl Fn(N) -> bool) -> Option<N> {
        let first = self.best(partition, classes)?;
        if accepts(first) {
            return Some(first);
        }
        let mut leader = NodeRank::VACANT;
        for bucket in self
            .buckets
            .iter()
            .filter(|bucket| bucket.partition == partition && bucket.classes.meets(classes))
        {
            search_heap(&bucket.heap, 0, &mut leader, &|slot| accepts(self.slots[slot as usize].0));
        }
        (leader != NodeRank::VACANT).then(|| self.slots[leader.slot()].0)
    }

    fn bucket_of(&self, slot: Slot) -> Option<&Bucket> {
        self.buckets.get(self.slots.get(slot.0 as usize)?.1.bucket as usize)
    }

    /// Overwrites a position with `rank`, which then rises or sinks to where it belongs.
    fn put(&mut self, position: Position, rank: NodeRank) {
        let bucket = &mut self.buckets[position.bucket as usize];
        let slots = &mut self.slots[..];
        let heap = &mut bucket.heap[..];
        let start = position.at as usize;
        let mut set = |heap: &mut [NodeRank], at: usize, rank: NodeRank| {
            heap[at] = rank;
            slots[rank.slot()].1.at = at as u32;
        };
        let mut at = start;
        while at > 0 && rank.precedes(heap[(at - 1) / 2]) {
            set(heap, at, heap[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        while at >= start && 2 * at + 1 < heap.len() {
            let left = 2 * at + 1;
            let right = (left + 1).min(heap.len() - 1);
            let better = left + usize::from(heap[right].precedes(heap[left]));
            if rank.precedes(heap[better]) {
                break;
            }
            set(heap, at, heap[better]);
            at = better;
        }
        set(heap, at, rank);
        if start == 0 || at == 0 {
            self.tournaments[bucket.partition].enter(
                &mut bucket.slot,
                position.bucket,
                heap[0],
                bucket.classes,
            );
        }
    }

    fn add_bucket(&mut self, partition: usize, classes: ClassSets) -> u32 {
        let index = self.vacant_buckets.pop().unwrap_or_else(|| {
            self.buckets.push(Bucket::default());
            self.buckets.len() as u32 - 1
        });
        let bucket = &mut self.buckets[index as usize];
        bucket.partition = partition;
        bucket.classes = classes;
        self.by_classes.insert((partition, classes), index);
        index
    }

    fn remove_bucket(&mut self, index: u32) {
        let bucket = &mut self.buckets[index as usize];
        self.tournaments[bucket.partition].leave(&mut bucket.slot);
        self.by_classes.remove(&(bucket.partition, bucket.classes));
        self.vacant_buckets.push(index);
    }
}

/// Replaces `leader` with the best acceptable node at or below `at`, if that is better.
fn search_heap(heap: &[NodeRank], at: usize, leader: &mut NodeRank, accepts: &impl Fn(u32) -> bool) {
    match heap.get(at).filter(|rank| rank.precedes(*leader)) {
        Some(&rank) if accepts(rank.slot() as u32) => *leader = rank,
        Some(_) => (1..=2).for_each(|child| search_heap(heap, 2 * at + child, leader, accepts)),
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
        let mut rng = fastrand::Rng::with_seed(1);
        let mut table = ClassTable::default();
        let mut index = NodeIndex::default();
        let classes = Vec::from_iter((0..3).map(|size| table.acquire(&Resources::new(size, 0))));
        (0..2).for_each(|_| index.add_partition());
        let mut nodes = [None; 200];
        let mut slots = [Slot::default(); 200];
        for step in 0..10_000 {
            let node = rng.u32(..if step < 500 { 8 } else { 200 });
            let partition = rng.usize(..2);
            let offer = ClassSets::to_run(classes.iter().copied().filter(|_| rng.bool()).collect());
            let rank = NodeRank::of_node(false, rng.u8(..50).into(), node.into());
            nodes[node as usize] = (rng.u8(..4) > 0).then_some((rank, node, partition, offer));
            if nodes[node as usize].is_some() {
                index.enter(&mut slots[node as usize], node, partition, rank, offer);
            } else {
                index.leave(&mut slots[node as usize]);
            }

            let wanted = ClassSets::to_run(ClassSet::of(classes[step % 3]));
            let accepts = |node| node % 3 == 0;
            let fitting = nodes.iter().flatten().filter(|&&(_, node, own_partition, classes)| {
                own_partition == partition && classes.meets(wanted) && accepts(node)
            });
            let expected = fitting.min_by_key(|&&(rank, ..)| rank).map(|&(_, node, ..)| node);
            assert_eq!(index.best_among(partition, wanted, accepts), expected);
        }
    }
}
