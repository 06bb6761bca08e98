//! The data structures that spare a pass from scanning nodes, queues and applications.

mod classes;
mod node_index;
mod rank;
mod tournament;

pub(crate) use classes::{Class, ClassCounts, ClassSet, ClassSets, ClassTable};
pub(crate) use node_index::NodeIndex;
pub(crate) use rank::{NodeRank, Rank};
pub(crate) use tournament::{Slot, Tournament};
