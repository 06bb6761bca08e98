//! Control groups, version 1 and version 2.
//!
//! The launcher sets up one [`NodeCgroup`], and each container gets a child [`Cgroup`] of it. Each controller
//! is used in whichever hierarchy holds it, so a hybrid host needs no special case.

mod counters;
mod devices;
mod dir;
mod docker;
mod enforcement;
mod group;
mod idle;
mod join;
mod limits;
mod mounts;
mod node;
mod oom;
mod unified;

pub(crate) use counters::ControlFiles;
pub use devices::GPU_MINOR_MAX;
pub(crate) use devices::deny_other_gpus;
pub(crate) use group::Cgroup;
pub(crate) use idle::{IdleCgroup, remove_idle_cgroups};
pub(crate) use join::JoinFiles;
pub use limits::own_limits;
pub(crate) use limits::{CPU_PERIOD_US, cpu_shares, quota_us};
pub(crate) use node::NodeCgroup;
pub(crate) use oom::{OomCause, OomEvents};
