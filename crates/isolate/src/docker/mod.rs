//! Containers that Docker runs: what a node may ask for, and what the launcher lets through.

mod body;
mod engine;
mod gpus;
mod rules;
mod sources;
mod staging;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) use self::body::{Creation, INIT_PATH, resources};
pub(crate) use self::engine::{Engine, PATIENCE};
pub(crate) use self::gpus::verify_gpus;
pub(crate) use self::rules::Applicant;
pub use self::rules::Pattern;
pub(crate) use self::sources::Sources;
pub(crate) use self::staging::Staging;
use crate::Cause;

/// What a launcher is told of Docker. The lists are the `[docker]` section of `container-executor.cfg`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DockerSettings {
    /// As in `DOCKER_HOST`.
    pub host: String,
    /// `None` trusts every image.
    pub trusted_registries: Option<Vec<String>>,
    /// Empty unless privileged containers are allowed.
    pub privileged_registries: Vec<String>,
    pub capabilities: Vec<Pattern>,
    pub devices: Vec<Pattern>,
    pub networks: Vec<Pattern>,
    pub runtimes: Vec<Pattern>,
    pub volume_drivers: Vec<Pattern>,
    pub read_only_mounts: Vec<Pattern>,
    pub writable_mounts: Vec<Pattern>,
    pub host_pid_namespace: bool,
    pub no_new_privileges: bool,
    /// Where these rules came from, which no container may be able to rewrite.
    pub file: Option<PathBuf>,
}

/// The part of a [`Launch`](crate::Launch) that only Docker has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Docker {
    pub image: String,
    /// Pull it even if it is here.
    pub always_pull: bool,
    /// The program starts in the image's own folder, and an empty command stands for the image's own.
    pub uses_entry_point: bool,
    /// The command is run by itself, and not given to the image's entry point.
    pub skips_entry_point: bool,
    /// Variables to set only if neither the launch nor the image does.
    pub fallback_env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    pub tmpfs: Vec<String>,
    /// Each on the host, and in the container.
    pub devices: Vec<(PathBuf, PathBuf)>,
    /// For a device request, as `docker run --gpus` makes.
    pub gpu_names: Vec<String>,
    pub runtime: Option<String>,
    pub network: String,
    pub hostname: Option<String>,
    pub ports: Vec<Port>,
    pub capabilities: Vec<String>,
    pub privileged: bool,
    pub host_pid_namespace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: MountSource,
    pub target: PathBuf,
    pub writable: bool,
    /// Such as `rshared`.
    pub propagation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountSource {
    /// What the container's user has in the node's folders. It needs no rule.
    Own(PathBuf),
    /// A cache in the node's folders, which may not have been made yet.
    Cache(PathBuf),
    Host(PathBuf),
    Volume {
        name: String,
        driver: String,
    },
}

impl MountSource {
    /// `None` for a volume.
    fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Own(path) | Self::Cache(path) | Self::Host(path) => Some(path),
            Self::Volume { .. } => None,
        }
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Own(path) | Self::Cache(path) | Self::Host(path) => Some(path),
            Self::Volume { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// Empty for every address.
    pub host_address: String,
    /// `None` for any.
    pub on_host: Option<u16>,
    pub inside: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DockerError {
    #[error("Docker is not enabled on this node")]
    Disabled,
    #[error(
        "cannot reach the Docker daemon at {host}: {cause}. Start it, or give the node another DOCKER_HOST"
    )]
    Unreachable { host: String, cause: Cause },
    #[error("it was restarted. Turn on its live-restore, so that containers run on")]
    Restarted,
    #[error("Docker cannot {action}: {message}")]
    Refused { action: String, message: String },
    #[error("{0:?} is not the name of a Docker image")]
    ImageName(String),
    #[error(
        "{thing} is not allowed; {key} in the [docker] section of container-executor.cfg would have to allow it"
    )]
    NotAllowed { thing: String, key: String },
    #[error("cannot give it {path:?}: {why}")]
    Path { path: PathBuf, why: Cause },
    #[error("Docker takes only UTF-8, which {0:?} is not")]
    NotText(String),
}
