//! The core on virtual time. Every step is followed by the check of invariants.

mod applications;
mod containers;
mod nodes;
mod random;
mod recovery;
mod suspects;
mod world;
