//! The NodeManager's side of the launcher. This code runs in the daemon, without privilege.

mod connection;
mod files;
mod launcher;

pub use files::Files;
pub use launcher::Launcher;
