//! The structures that spare the engine from scanning.

mod classes;
mod offers;
mod rank;
mod tournament;

pub(crate) use classes::{Class, ClassSet, ClassTable, Sizes, Tally};
pub(crate) use offers::Offers;
pub(crate) use rank::{NodeRank, Rank};
pub(crate) use tournament::{Slot, Tournament};
