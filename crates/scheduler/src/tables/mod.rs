//! Compact collections. An allocation's time goes mostly to fetching what is not in the processor's cache.

mod arena;
mod interned;
mod per_part;
mod small_map;

pub(crate) use arena::{Arena, Key};
pub(crate) use interned::Interned;
pub(crate) use per_part::PerPart;
pub(crate) use small_map::SmallMap;
