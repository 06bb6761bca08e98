//! The Docker options of one launch.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The Docker options of a [`Launch`](crate::Launch). The launcher checks them against its
/// [`DockerSettings`](crate::DockerSettings).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Docker {
    pub image: String,
    /// Whether to pull the image even if the host has it.
    pub always_pull: bool,
    /// Whether the program starts in the image's working directory, with the image's command if the launch
    /// has none.
    pub uses_entry_point: bool,
    /// Whether the command runs directly, and not as arguments of the image's entry point.
    pub skips_entry_point: bool,
    /// Variables to set only if neither the launch nor the image does.
    pub fallback_env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    pub tmpfs: Vec<String>,
    /// Each device's path on the host, and its path in the container.
    pub devices: Vec<(PathBuf, PathBuf)>,
    /// The GPUs to name in a device request, as `docker run --gpus` does.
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
    /// The propagation mode, such as `rshared`.
    pub propagation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountSource {
    /// A path that the container's user owns in the node's directories. It needs no rule.
    Own(PathBuf),
    /// A cache in the node's directories, which may not have been made yet.
    Cache(PathBuf),
    Host(PathBuf),
    Volume {
        name: String,
        driver: String,
    },
}

impl MountSource {
    /// The path on the host, or `None` for a volume.
    pub(super) fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Own(path) | Self::Cache(path) | Self::Host(path) => Some(path),
            Self::Volume { .. } => None,
        }
    }

    pub(super) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Own(path) | Self::Cache(path) | Self::Host(path) => Some(path),
            Self::Volume { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The host address to bind, or empty for every address.
    pub host_address: String,
    /// The host's port, or `None` to let Docker choose.
    pub on_host: Option<u16>,
    pub inside: u16,
}
