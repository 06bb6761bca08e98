//! Puts the program of a Docker container in a cgroup beneath the node's, where the node's caps cover it.
//!
//! Docker cannot be asked to do that: its `systemd` driver takes only a slice as a parent, and its
//! `cgroupfs` driver only a path that is the same in every hierarchy.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::dir::{Controller, Dir, Version};
use super::group::Cgroup;
use super::mounts::CgroupMounts;
use crate::error::FileError;
use crate::sys;

impl Cgroup {
    /// The hierarchies of this cgroup that a Docker container's program can be moved into, if there are any.
    pub fn for_docker(mut self) -> Option<Self> {
        // Docker's device rules must stay in force, so on v1 the program stays in Docker's devices cgroup.
        self.dirs.retain(|dir| dir.version == Version::V2 || !dir.controllers.contains(&Controller::Devices));
        // On v2 a move needs write access to a common ancestor of both cgroups, which only root has here.
        let may_move = self.unified().is_none() || rustix::process::geteuid().is_root();
        Some(self).filter(|cgroup| may_move && !cgroup.dirs.is_empty())
    }

    /// Moves process `pid` into this cgroup, and keeps the device rules that Docker gave it.
    pub fn take_from_docker(&self, pid: u32) -> Result<(), FileError> {
        let mounts = CgroupMounts::of_process(&pid.to_string());
        let filtered = mounts.find(Controller::Devices, None).filter(|mount| mount.version == Version::V2);
        if let Some((from, to)) = filtered.zip(self.unified()) {
            copy_device_filters(&from.own, &to.path)?;
        }
        self.dirs.iter().try_for_each(|dir| dir.write("cgroup.procs", pid))
    }

    /// The v1 directories to mount in the container's `/sys/fs/cgroup`, each with its name there. Docker
    /// would mount its own cgroup, in which a JVM finds neither itself nor its limits.
    pub fn v1_view(&self) -> Vec<(PathBuf, &'static str)> {
        let named = |dir: &Dir| {
            dir.controllers.iter().map(|controller| (dir.path.clone(), controller.name())).collect::<Vec<_>>()
        };
        let mut view: Vec<_> =
            self.dirs.iter().filter(|dir| dir.version == Version::V1).flat_map(named).collect();
        if !view.is_empty() {
            // A JVM ignores all limits unless it finds this controller too.
            view.extend(
                CgroupMounts::read().v1_mount_point("cpuset").map(|point| (point.to_owned(), "cpuset")),
            );
        }
        view
    }
}

fn copy_device_filters(from: &Path, to: &Path) -> Result<(), FileError> {
    let copy = || sys::copy_device_filters(File::open(from)?.as_fd(), File::open(to)?.as_fd());
    copy().map_err(|error| FileError::new("copy Docker's rules for devices to", to, error))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_copied_filter_denies_what_the_original_does() {
        let mounts = CgroupMounts::read();
        let Some(unified) = mounts.unified().filter(|_| rustix::process::geteuid().is_root()) else {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "it needs root and a cgroup v2 mount");
            return std::io::stderr()
                .write_all(b"skipped the device filter: no root or no cgroup v2\n")
                .unwrap();
        };
        let [from, to] = ["from", "to"].map(|name| {
            let path = unified.own.join(format!("mohair.test-{name}-{}", std::process::id()));
            fs::create_dir(&path).unwrap();
            path
        });
        let dir = Dir { version: Version::V2, path: from.clone(), controllers: vec![Controller::Devices] };
        // `/dev/null` and `/dev/zero` are the minor numbers 3 and 5 of the major number 1.
        crate::cgroup::deny_other_gpus(&Cgroup { dirs: vec![dir] }, 1, &[3]).unwrap();
        let opens = |device| {
            let script = format!("echo $$ >{}/cgroup.procs && exec <{device}", to.display());
            Command::new("sh").args(["-c", &script]).output().unwrap().status.success()
        };
        let before = ["/dev/null", "/dev/zero"].map(opens);
        let copied = copy_device_filters(&from, &to);
        let after = ["/dev/null", "/dev/zero"].map(opens);
        [from, to].iter().for_each(|path| fs::remove_dir(path).unwrap());
        assert_eq!((before, copied, after), ([true, true], Ok(()), [true, false]));
    }
}
