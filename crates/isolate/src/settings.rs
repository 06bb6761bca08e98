//! What a launcher is told once, when it starts. No later request can widen it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::docker::DockerSettings;
use crate::users::UserPolicy;

/// The launcher's configuration, which the node passes to [`Launcher::start`](crate::Launcher::start).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The directory of the containers' records. It belongs to one launcher, which locks it.
    pub state_dir: PathBuf,
    /// The daemon's own state directory, which the launcher may create again for a daemon that has given up
    /// root.
    pub node_state_dir: Option<PathBuf>,
    /// The local and log directories, as absolute paths. Requests may name paths only inside them,
    /// and no link is followed there.
    pub dirs: Vec<PathBuf>,
    /// The name of [`User::Daemon`](crate::User::Daemon). `None` is whoever started the node.
    pub daemon_user: Option<String>,
    /// The other users that containers may run as. `None` allows no others.
    pub users: Option<UserPolicy>,
    /// Where to create cgroups. `None` uses no cgroups.
    pub cgroups: Option<CgroupSettings>,
    /// What Docker containers may have. `None` refuses them all.
    pub docker: Option<DockerSettings>,
    pub node_caps: NodeCaps,
    /// The major device number of the GPUs. `None` leaves them open to every container.
    pub gpu_major: Option<u32>,
    /// Whether to poll each container's memory even where the kernel could limit it.
    pub always_poll_memory: bool,
    /// How often memory is polled and usage is reported.
    pub sample_interval: Duration,
    /// The time between SIGTERM and SIGKILL for the processes that remain when a container's first process
    /// exits.
    pub stop_grace: Duration,
    /// Whether containers keep running when the daemon has gone, for the next one to adopt. If not, they are
    /// killed.
    pub containers_outlive_daemon: bool,
    /// Whether to send [`Event::Started`](crate::Event::Started), which wakes two processes for each
    /// container.
    pub reports_starts: bool,
    /// A directory to delete when the daemon has gone, even if it was killed.
    pub scratch: Option<PathBuf>,
}

impl Settings {
    /// Containers run as the daemon's user, in cgroups where there are any, and end with the daemon.
    pub fn new(state_dir: PathBuf, dirs: Vec<PathBuf>) -> Self {
        Self {
            state_dir,
            node_state_dir: None,
            dirs,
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
    /// The path of the node's cgroup from the top of each mount. `None` puts it beneath the daemon's own
    /// cgroup.
    pub hierarchy: Option<String>,
    /// Whether to mount, under `mount_path`, the controllers that are not mounted anywhere.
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
