//! Containers that Docker runs: what a node may request, what the launcher allows, and the Engine API.
//!
//! The code that drives one such container from start to end is in `privileged/docker`.

mod body;
mod engine;
mod gpus;
mod rules;
mod sources;
mod spec;
mod staging;

pub(crate) use body::{CreateRequest, INIT_PATH, resources};
pub(crate) use engine::{Engine, REPLY_TIMEOUT};
pub(crate) use gpus::verify_gpus;
pub(crate) use rules::Requester;
pub use rules::{DockerSettings, Pattern};
pub(crate) use sources::Sources;
pub use spec::{Docker, Mount, MountSource, Port};
pub(crate) use staging::StagingDir;
