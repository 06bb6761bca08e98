//! The core on virtual time. Every step is followed by the check of invariants.

#[path = "../common/mod.rs"]
mod common;

mod applications;
mod containers;
mod late;
mod nodes;
mod random;
mod recovery;
mod suspects;
mod world;
