//! Puts a node together, and takes it apart.

mod launcher;
mod locked_dirs;
mod running;
mod start;

pub use self::running::Node;
