//! Where each controller is mounted, and where this process is in it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;

use super::dir::{Controller, Version};
use super::unified;
use crate::error::FileError;

/// One mounted cgroup hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct CgroupMount {
    pub version: Version,
    pub point: PathBuf,
    /// The directory of this process's own cgroup.
    pub own: PathBuf,
    /// The mount options, which on v1 include the names of the controllers.
    options: Vec<String>,
}

#[derive(Debug)]
pub(super) struct CgroupMounts(Vec<CgroupMount>);

impl CgroupMounts {
    pub fn read() -> Self {
        Self::of_process("self")
    }

    pub fn of_process(pid: &str) -> Self {
        let read = |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let mut mounts = Self::parse(&read("/proc/self/mountinfo"), &read(&format!("/proc/{pid}/cgroup")));
        // The table also lists mounts that a later one has covered.
        mounts.0.retain(|mount| mount.own.join("cgroup.procs").exists());
        mounts
    }

    fn parse(mountinfo: &str, memberships: &str) -> Self {
        Self(mountinfo.lines().filter_map(|line| CgroupMount::parse(line, memberships)).collect())
    }

    /// The v1 mount of `controller`, or else the v2 mount, which may or may not offer it.
    pub fn find(&self, controller: Controller, preferred: Option<&Path>) -> Option<&CgroupMount> {
        let candidates = self.0.iter().filter(|mount| match mount.version {
            Version::V1 => mount.options.iter().any(|option| option == controller.name()),
            Version::V2 => controller != Controller::CpuAccounting,
        });
        let is_preferred = |mount: &CgroupMount| preferred.is_some_and(|path| mount.point.starts_with(path));
        candidates.max_by_key(|mount| (mount.version == Version::V1, is_preferred(mount)))
    }

    /// The v1 mount point of a controller that the node does not use itself.
    pub fn v1_mount_point(&self, controller: &str) -> Option<&Path> {
        let has_controller = |mount: &&CgroupMount| mount.options.iter().any(|option| option == controller);
        self.0.iter().find(has_controller).map(|mount| &*mount.point)
    }

    #[cfg(test)]
    pub fn unified(&self) -> Option<&CgroupMount> {
        self.0.iter().find(|mount| mount.version == Version::V2)
    }

    /// Mounts under `path`, as v1, the controllers that no hierarchy offers. The others stay as they are.
    pub fn mount_missing(&self, path: &Path) -> Vec<FileError> {
        let is_offered = |controller| {
            self.find(controller, None).is_some_and(|mount| {
                mount.version == Version::V1 || unified::offers(&mount.point, controller)
            })
        };
        let mount = |controller: Controller| {
            let point = path.join(controller.name());
            let options = std::ffi::CString::new(controller.name()).ok()?;
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let mounted = fs::create_dir_all(&point)
                .and_then(|()| Ok(rustix::mount::mount("cgroup", &point, "cgroup", flags, &*options)?));
            mounted.err().map(|error| FileError::new("mount a cgroup controller at", &point, error))
        };
        let wanted = [Controller::Memory, Controller::Cpu, Controller::Pids, Controller::Devices];
        wanted.into_iter().filter(|&controller| !is_offered(controller)).filter_map(mount).collect()
    }
}

impl CgroupMount {
    fn parse(line: &str, memberships: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut mount = mount.split(' ');
        let mut filesystem = filesystem.split(' ');
        let version = match filesystem.next()? {
            "cgroup" => Version::V1,
            "cgroup2" => Version::V2,
            _ => return None,
        };
        let options: Vec<String> = filesystem.nth(1)?.split(',').map(String::from).collect();
        let root = unescape(mount.nth(3)?);
        let point = unescape(mount.next()?);
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_this_hierarchy = match version {
                Version::V1 => controllers.split(',').all(|name| options.iter().any(|option| option == name)),
                Version::V2 => controllers.is_empty(),
            };
            is_this_hierarchy.then_some(path)
        })?;
        // Inside Docker, a mount shows only a part of its hierarchy.
        let own = point.join(Path::new(own).strip_prefix(root).ok()?).components().collect();
        Some(Self { version, point, own, options })
    }
}

/// Undoes the octal escapes in a path of `mountinfo`.
fn unescape(field: &str) -> PathBuf {
    field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(mounts: &CgroupMounts, controller: Controller) -> Option<(Version, &str)> {
        mounts.find(controller, None).map(|mount| (mount.version, mount.own.to_str().unwrap()))
    }

    #[test]
    fn a_hybrid_host_with_joined_controllers() {
        let mounts = CgroupMounts::parse(
            "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
             30 25 0:26 / /cg/unified rw shared:5 - cgroup2 cgroup2 rw,nsdelegate\n\
             31 25 0:27 / /cg/cpu,cpuacct rw shared:6 - cgroup cgroup rw,cpu,cpuacct\n\
             32 25 0:28 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
             33 25 0:29 / /cg/the\\040memory rw - cgroup cgroup rw,memory\n",
            "4:cpuset:/\n3:memory:/a:b\n2:cpu,cpuacct:/system.slice\n0::/init.scope\n",
        );
        assert_eq!(own(&mounts, Controller::Cpu), Some((Version::V1, "/cg/cpu,cpuacct/system.slice")));
        assert_eq!(own(&mounts, Controller::CpuAccounting), own(&mounts, Controller::Cpu));
        assert_eq!(own(&mounts, Controller::Memory), Some((Version::V1, "/cg/the memory/a:b")));
        assert_eq!(own(&mounts, Controller::Pids), Some((Version::V2, "/cg/unified/init.scope")));
    }

    #[test]
    fn a_mount_of_part_of_a_hierarchy_counts_only_if_we_are_in_it() {
        let mounts = CgroupMounts::parse(
            "31 25 0:27 /docker/1 /cg/cpu ro - cgroup cgroup rw,cpu\n\
             32 25 0:28 /docker/2 /cg/memory ro - cgroup cgroup rw,memory\n",
            "3:memory:/docker/1\n2:cpu:/docker/1\n",
        );
        assert_eq!(own(&mounts, Controller::Cpu), Some((Version::V1, "/cg/cpu")));
        assert_eq!(own(&mounts, Controller::Memory), None);
    }

    #[test]
    fn the_configured_mount_path_is_preferred() {
        let mounts = CgroupMounts::parse(
            "31 25 0:27 / /yarn/cpu rw - cgroup cgroup rw,cpu\n32 25 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu\n",
            "2:cpu:/\n",
        );
        assert_eq!(
            mounts.find(Controller::Cpu, Some("/yarn".as_ref())).unwrap().point,
            Path::new("/yarn/cpu")
        );
    }
}
