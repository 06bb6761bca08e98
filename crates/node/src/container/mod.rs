//! One container's task, from its admission to its exit.
//!
//! [`Runner`] holds what all containers share. `launch` prepares a container and starts it, and `monitor`
//! follows it from then on. The other modules are steps that those two take.

mod admin_env;
mod diagnosis;
mod docker;
mod environment;
mod failure;
mod launch;
mod limits;
mod localizer;
mod log_limit;
mod monitor;
mod runner;
mod script;
mod spec;
mod workspace;

pub(crate) use self::environment::NodeEnvironment;
pub(crate) use self::localizer::Localizer;
pub(crate) use self::monitor::{RecoveredCacheDir, RecoveredContainer};
pub(crate) use self::runner::Runner;
