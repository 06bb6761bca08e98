//! The core on virtual time. Every step is followed by the check of invariants.

#[path = "../common/mod.rs"]
mod common;

mod absent;
mod applications;
mod audit;
mod clock;
mod containers;
mod kept_containers;
mod late;
mod logs;
mod nodes;
mod random;
mod recovery;
mod suspects;
mod world;
