//! One cgroup, across all the hierarchies in use.

use std::time::Duration;
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};

use super::dir::{Controller, Dir, Version, read, remove_subtree, subtree};
use super::{mounts, unified};
use crate::countdown::Countdown;
use crate::error::FileError;
use crate::processes::numbers;
use crate::sys;

/// The same cgroup in every hierarchy in use. With no hierarchy, it limits and counts nothing.
///
/// The value only names directories, and is stored in a container's record. A supervisor derives it with
/// [`Self::child`], and then calls [`Self::create`], [`Self::change_limits`] and finally [`Self::destroy`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub(super) dirs: Vec<Dir>,
}

impl Cgroup {
    pub(super) fn dir(&self, controller: Controller) -> Option<&Dir> {
        self.dirs.iter().find(|dir| dir.controllers.contains(&controller))
    }

    /// The cgroup that Docker created for process `pid`, in the hierarchies where its path contains `id`.
    pub fn of_process(pid: u32, id: &str) -> Self {
        let mounts = mounts::CgroupMounts::of_process(&pid.to_string());
        let mut dirs: Vec<Dir> = Vec::new();
        for controller in Controller::ALL {
            let is_its_own =
                |mount: &&mounts::CgroupMount| !id.is_empty() && mount.own.to_string_lossy().contains(id);
            let Some(mount) = mounts.find(controller, None).filter(is_its_own) else { continue };
            match dirs.iter_mut().find(|dir| dir.path == mount.own) {
                _ if mount.version == Version::V2 && !unified::offers(&mount.own, controller) => {}
                Some(dir) => dir.controllers.push(controller),
                None => dirs.push(Dir {
                    version: mount.version,
                    path: mount.own.clone(),
                    controllers: vec![controller],
                }),
            }
        }
        Self { dirs }
    }

    pub(super) fn unified(&self) -> Option<&Dir> {
        self.dirs.iter().find(|dir| dir.version == Version::V2)
    }

    pub fn has_memory_controller(&self) -> bool {
        self.dir(Controller::Memory).is_some()
    }

    /// Names a child without creating it.
    pub fn child(&self, name: &str) -> Self {
        Self { dirs: self.dirs.iter().map(|dir| Dir { path: dir.path.join(name), ..dir.clone() }).collect() }
    }

    pub fn create(&self) -> Result<(), FileError> {
        self.dirs.iter().try_for_each(|dir| {
            fs::create_dir(&dir.path).map_err(|error| FileError::new("create the cgroup", &dir.path, error))
        })
    }

    /// The processes in the cgroup and beneath it, or `None` if it has no hierarchy.
    pub fn processes(&self) -> Option<Vec<u32>> {
        let lists: String =
            subtree(&self.dirs.first()?.path).iter().map(|dir| read(dir, "cgroup.procs")).collect();
        Some(numbers(&lists).collect())
    }

    /// Sends SIGKILL to every process.
    pub fn kill(&self) {
        // A throttled process needs CPU time even to die.
        let _ = self.cap_cpu(None);
        if self.unified().is_some_and(|dir| dir.write("cgroup.kill", 1).is_ok()) {
            return;
        }
        // Forbidding forks keeps the list from growing while it is being killed.
        let _ = self.limit_processes(Some(0));
        for pid in self.processes().unwrap_or_default() {
            sys::kill(pid, libc::SIGKILL);
        }
    }

    /// Removes the cgroup, and kills whatever is still in it. It gives up on processes that will not die.
    pub fn destroy(&self) -> Result<(), FileError> {
        let mut timeout = Countdown::new(Duration::from_secs(10));
        let mut pause = Duration::from_micros(100);
        for dir in &self.dirs {
            while let Err(error) = remove_subtree(&dir.path) {
                if error.kind() != io::ErrorKind::ResourceBusy || timeout.has_expired() {
                    return Err(FileError::new("remove the cgroup", &dir.path, error));
                }
                Self { dirs: vec![dir.clone()] }.kill();
                // Version 1 has no event for a cgroup that has become empty.
                thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(50));
            }
        }
        Ok(())
    }
}
