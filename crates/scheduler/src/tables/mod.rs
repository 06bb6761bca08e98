//! Compact collections.

mod interned;

pub(crate) use interned::{Interned, InternedKey};

/// One value for each partition. Most clusters have only one, whose value needs no allocation.
pub(crate) type PerPart<T> = smallvec::SmallVec<[T; 1]>;

pub(crate) fn per_part<T: Default>(partitions: usize) -> PerPart<T> {
    (0..partitions).map(|_| T::default()).collect()
}
