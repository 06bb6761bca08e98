//! Compact collections for what every grant and exit looks up. They are tuning, and decide nothing.
//!
//! With `IndexMap` and `hashbrown` in place of these and of the scheduler's tables, the whole ResourceManager took
//! 26% more CPU time for each allocation. Most of that time is spent waiting for memory.

mod containers;
mod node_set;
mod ordered_map;

pub(crate) use containers::Containers;
pub(crate) use node_set::{Incarnation, NodeSet};
pub(crate) use ordered_map::OrderedMap;
