//! What the launcher sets up once, before it serves any request.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};

use super::records::RecordStore;
use crate::cgroup::NodeCgroup;
use crate::docker::Engine;
use crate::enforcement::{Enforcement, Gap, Protection, ProtectionStatus};
use crate::error::StartError;
use crate::files::NodeDirs;
use crate::protocol::{Role, StartRequest};
use crate::settings::Settings;
use crate::sys::SingleThread;
use crate::users::Users;

pub(super) const OOM_SCORE_ADJ: &CStr = c"/proc/self/oom_score_adj";

/// The launcher's settings and the resources that it set up from them. Each supervisor and worker inherits a
/// copy through `fork`.
#[derive(Debug)]
pub(super) struct Context {
    pub thread: SingleThread,
    pub settings: Settings,
    pub node_pid: u32,
    pub users: Users,
    pub dirs: NodeDirs,
    pub records: RecordStore,
    pub node_cgroup: NodeCgroup,
    /// The daemon's limit on open files, which containers get. The launcher raises its own, since it needs a
    /// descriptor for each container.
    pub open_files: Rlimit,
    /// Whether the daemon has a negative `oom_score_adj`, which containers must not inherit.
    pub is_oom_shielded: bool,
}

impl Context {
    pub fn new(thread: SingleThread, start: &StartRequest) -> Result<(Self, Enforcement), StartError> {
        let settings = start.settings.clone();
        let node_pid = start.node_pid;
        let users = Users::new(settings.daemon_user.as_deref(), settings.users.clone())?;
        let separate_users = match rustix::process::geteuid().is_root() {
            true => Ok("started as root".to_owned()),
            false => Err(Gap::new(
                "only root can start a process as another user",
                "start the NodeManager as root, with mohair.node.user set to the user it runs as now",
            )),
        };
        if let Err(gap) = &separate_users
            && (settings.users.is_some() || !users.daemon.is_current())
        {
            return Err(StartError::Users(gap.clone()));
        }
        // A node that adopts containers has checked that it is the only one, so it waits longer for the lock.
        let timeout = Duration::from_secs(if settings.containers_outlive_daemon { 30 } else { 3 });
        let records = RecordStore::open(&settings, timeout)?;
        if !settings.containers_outlive_daemon && start.role == Role::First {
            // Records remain only if the last launcher was killed, and then Docker may still run its
            // containers.
            if let Some(engine) = settings.engine().filter(|_| !records.ids().is_empty()) {
                let _ = engine.remove(None);
            }
            records.discard_all();
        }
        let in_use = records.cgroups_in_use();
        let node_cgroup =
            NodeCgroup::set_up(settings.cgroups.as_ref(), settings.node_caps, settings.gpu_major, &in_use)?;
        let mut findings = node_cgroup.findings(settings.always_poll_memory);
        findings.push(ProtectionStatus { protection: Protection::Users, state: separate_users });

        let open_files = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: open_files.maximum, ..open_files },
        );
        let dirs = NodeDirs::new(settings.dirs.clone());
        let is_oom_shielded = std::fs::read(OsStr::from_bytes(OOM_SCORE_ADJ.to_bytes()))
            .is_ok_and(|adjustment| adjustment.starts_with(b"-"));
        let context = Self {
            thread,
            settings,
            node_pid,
            users,
            dirs,
            records,
            node_cgroup,
            open_files,
            is_oom_shielded,
        };
        Ok((context, Enforcement { findings }))
    }
}

impl Settings {
    pub(super) fn engine(&self) -> Option<Engine<'_>> {
        Some(Engine::new(&self.docker.as_ref()?.host, &self.state_dir))
    }
}
