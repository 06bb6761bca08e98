//! The keys by which the scheduler's parts refer to one another's records.
//!
//! A key carries a version, so indexing with the key of a removed record panics, in release builds too.

use smallvec::SmallVec;

slotmap::new_key_type! {
    pub(crate) struct NodeKey;
    pub(crate) struct QueueKey;
    pub(crate) struct AppKey;
    /// Names one user in one leaf queue.
    pub(crate) struct UserKey;
    pub(crate) struct ReservationKey;
}

/// Names a partition, which is the set of nodes that have one label.
pub(crate) type PartitionIndex = usize;

/// The partition of the nodes without a label. It always exists.
pub(crate) const UNLABELLED: PartitionIndex = 0;

/// One value for each partition. Most clusters have only one, whose value needs no heap memory.
pub(crate) type PerPartition<T> = SmallVec<[T; 1]>;

pub(crate) fn per_partition<T: Default>(partitions: usize) -> PerPartition<T> {
    (0..partitions).map(|_| T::default()).collect()
}
