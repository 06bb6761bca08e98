//! What a launcher is told once, when it starts. No later request can widen it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DockerSettings, UserPolicy};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// Holds the containers' records. Private to one launcher, which locks it.
    pub state_dir: PathBuf,
    /// The daemon's own state, which the launcher may create again for a daemon that has given up root.
    pub node_state_dir: Option<PathBuf>,
    /// The local and log folders, as absolute paths. Requests may name paths only inside them,
    /// and no link is followed there.
    pub folders: Vec<PathBuf>,
    /// Who [`User::Daemon`](crate::User::Daemon) is. `None` is whoever started the node.
    pub daemon_user: Option<String>,
    /// Who else containers may run as. `None` is nobody else.
    pub users: Option<UserPolicy>,
    /// `None` uses no cgroups.
    pub cgroups: Option<CgroupSettings>,
    /// `None` refuses containers that ask for Docker.
    pub docker: Option<DockerSettings>,
    pub node_caps: NodeCaps,
    /// The major device number of the GPUs. `None` leaves them open to every container.
    pub gpu_major: Option<u32>,
    /// Poll each container's memory even where the kernel could limit it.
    pub always_poll_memory: bool,
    /// How often memory is polled and usage is reported.
    pub sample_interval: Duration,
    /// Between SIGTERM and SIGKILL, for the processes that remain when a container's first one exits.
    pub stop_grace: Duration,
    /// Whether containers keep running when the daemon has gone, for the next one to adopt. If not, they are killed.
    pub containers_outlive_daemon: bool,
    /// Whether to send [`Event::Started`](crate::Event::Started), which wakes two processes for each container.
    pub reports_starts: bool,
    /// A folder to delete when the daemon has gone, however it went.
    pub scratch: Option<PathBuf>,
}

impl Settings {
    /// Containers run as the daemon's user, in cgroups where there are any, and end with the daemon.
    pub fn new(state_dir: PathBuf, folders: Vec<PathBuf>) -> Self {
        Self {
            state_dir,
            node_state_dir: None,
            folders,
            daemon_user: None,
            users: None,
            cgroups: Some(CgroupSettings::default()),
            node_caps: NodeCaps::default(),
            gpu_major: None,
            docker: None,
            always_poll_memory: false,
            sample_interval: Duration::from_secs(3),
            stop_grace: Duration::from_millis(250),
            containers_outlive_daemon: false,
            reports_starts: true,
            scratch: None,
        }
    }
}

/// Hadoop's `linux-container-executor.cgroups.*` keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CgroupSettings {
    /// The containers' parent, from the top of each mount. `None` is beneath the daemon's own cgroup.
    pub hierarchy: Option<String>,
    /// Mount, under `mount_path`, the controllers that are not mounted anywhere.
    pub mount: bool,
    /// Of several mounts of one controller, the one under this path is used.
    pub mount_path: Option<PathBuf>,
}

/// Limits on all of a node's containers together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCaps {
    pub memory_bytes: Option<u64>,
    pub cpu_millicores: Option<u64>,
}
