//! Whether the node is fit to run containers, and which of its roots are.

mod checker;
mod disks;
mod launcher;
mod script;
mod space;

pub(crate) use self::checker::{Component, Health, Unhealthy};
pub(crate) use self::launcher::LauncherMonitor;
pub(crate) use self::space::{Occupancy, Space};
