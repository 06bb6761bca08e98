//! The cgroup that holds all of a node's containers.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use super::counters::leftover_bytes;
use super::devices::try_device_filter;
use super::dir::{Controller, Dir, Version, remove_subtree};
use super::enforcement::{absent, refused};
use super::group::Cgroup;
use super::idle::remove_idle_cgroups;
use super::limits::processes_allowed;
use super::mounts::{CgroupMount, CgroupMounts};
use super::unified;
use crate::enforcement::Gap;
use crate::error::{FileError, StartError};
use crate::files::lock_within;
use crate::settings::{CgroupSettings, NodeCaps};

/// A node cgroup beneath the daemon's own cgroup is named with this prefix and a number.
const PREFIX: &str = "mohair-";

/// The kernel's own memory for past containers stays charged to the node's cgroup for a while. This slack
/// keeps a container that has the whole node from reaching the node's cap before its own limit.
const NODE_MEMORY_SLACK_BYTES: u64 = 32 << 20;

/// The parent cgroup of all of a node's containers, which carries the node's caps.
///
/// The launcher creates it with [`Self::set_up`]. Supervisors can outlive the launcher, so each process calls
/// [`Self::remove`] when it exits, and the last one succeeds.
#[derive(Debug, Default)]
pub(crate) struct NodeCgroup {
    pub cgroup: Cgroup,
    /// The controllers that are not in use, each with the reason.
    pub(super) gaps: Vec<(Controller, Gap)>,
    pub(super) cpu_cap_gap: Option<Gap>,
    pub(super) gpu_major: Option<u32>,
    memory_cap_bytes: Option<u64>,
    pub warnings: Vec<String>,
    /// The directories that Mohair created. Every process that uses one holds a shared lock on it.
    owned: Vec<(PathBuf, File)>,
}

impl NodeCgroup {
    /// Sets up the cgroup with every controller that is available. The only error is a configured hierarchy
    /// that gives none.
    ///
    /// The parent of the cgroups `in_use` is reused, so that old and new containers share caps and weights.
    pub fn set_up(
        settings: Option<&CgroupSettings>,
        caps: NodeCaps,
        gpu_major: Option<u32>,
        in_use: &[Cgroup],
    ) -> Result<Self, StartError> {
        let mut parent = Self { gpu_major, memory_cap_bytes: caps.memory_bytes, ..Self::default() };
        let Some(settings) = settings else {
            let gap = Gap::new("cgroups are switched off", "switch them on in the node's settings");
            parent.gaps = Controller::ALL.map(|controller| (controller, gap.clone())).into();
            return Ok(parent);
        };
        let hierarchy = settings.hierarchy.as_deref().map(relative_path).transpose()?;
        let mut mounts = CgroupMounts::read();
        if let Some(path) = settings.mount_path.as_ref().filter(|_| settings.mount) {
            parent.warnings.extend(mounts.mount_missing(path).iter().map(FileError::to_string));
            mounts = CgroupMounts::read();
        }
        for (mount, controllers) in parent.group_by_mount(&mounts, settings.mount_path.as_deref()) {
            parent.add(mount, controllers, hierarchy, in_use);
        }
        if let Some(hierarchy) = &settings.hierarchy
            && parent.cgroup.dirs.is_empty()
            && let Some((_, gap)) = parent.gaps.first()
        {
            return Err(StartError::Hierarchy { hierarchy: hierarchy.clone(), gap: gap.clone() });
        }
        remove_idle_cgroups(&parent.cgroup);
        parent.cap(caps, &mounts);
        parent.check_device_filter();
        Ok(parent)
    }

    fn group_by_mount<'a>(
        &mut self,
        mounts: &'a CgroupMounts,
        preferred: Option<&Path>,
    ) -> Vec<(&'a CgroupMount, Vec<Controller>)> {
        let mut groups: Vec<(&CgroupMount, Vec<Controller>)> = Vec::new();
        let has_gpus = self.gpu_major.is_some();
        for controller in
            Controller::ALL.into_iter().filter(|&controller| has_gpus || controller != Controller::Devices)
        {
            let is_offered = |mount: &&CgroupMount| {
                mount.version == Version::V1 || unified::offers(&mount.point, controller)
            };
            let found = mounts.find(controller, preferred);
            match found.filter(is_offered) {
                Some(mount) => match groups.iter_mut().find(|(other, _)| *other == mount) {
                    Some((_, controllers)) => controllers.push(controller),
                    None => groups.push((mount, vec![controller])),
                },
                None if controller == Controller::CpuAccounting => {}
                None => self.gaps.push((controller, absent(controller, found, None))),
            }
        }
        groups
    }

    fn add(
        &mut self,
        mount: &CgroupMount,
        mut controllers: Vec<Controller>,
        hierarchy: Option<&Path>,
        in_use: &[Cgroup],
    ) {
        let made = match hierarchy {
            Some(hierarchy) => open_configured(mount, &controllers, hierarchy),
            None => self.open_own(mount, &controllers, in_use),
        };
        let path = match made {
            Ok(path) => path,
            Err(error) => {
                let gap = refused(mount, hierarchy, &error);
                self.gaps.extend(controllers.into_iter().map(|controller| (controller, gap.clone())));
                return;
            }
        };
        if mount.version == Version::V2 {
            for controller in controllers.extract_if(.., |controller| !unified::offers(&path, *controller)) {
                self.gaps.push((controller, absent(controller, Some(mount), path.parent())));
            }
        }
        if !controllers.is_empty() {
            self.cgroup.dirs.push(Dir { version: mount.version, path, controllers });
        }
    }

    fn open_own(
        &mut self,
        mount: &CgroupMount,
        controllers: &[Controller],
        in_use: &[Cgroup],
    ) -> Result<PathBuf, FileError> {
        let home = unified::home(&mount.own);
        check_writable(home)?;
        let _lock = lock_home(home);
        let mut parents = in_use.iter().flat_map(|cgroup| &cgroup.dirs).filter_map(|dir| dir.path.parent());
        let is_own = |path: &&Path| {
            path.parent() == Some(home)
                && path.file_name().and_then(|name| name.to_str()).is_some_and(is_node_cgroup_name)
                && path.exists()
        };
        let path = parents.find(is_own).map_or_else(|| create_in(home), |path| Ok(path.to_owned()))?;
        let lock = share_lock(&path).map_err(|error| FileError::new("open", &path, error))?;
        self.owned.push((path.clone(), lock));
        remove_abandoned(home);
        if mount.version == Version::V2 {
            unified::enable_controllers(home, controllers, home)?;
            unified::enable_controllers(&path, controllers, home)?;
        }
        Ok(path)
    }

    fn cap(&mut self, caps: NodeCaps, mounts: &CgroupMounts) {
        if let Some(dir) = self.cgroup.dir(Controller::Memory).filter(|dir| dir.version == Version::V1) {
            // Old kernels do not count children by default. Children inherit both settings.
            if dir.number("memory.use_hierarchy") == Some(0) {
                let _ = dir.write("memory.use_hierarchy", 1);
            }
            let _ = dir.write("memory.swappiness", 0);
        }
        // The CPU cap is written even when there is none, to lift a cap that an earlier run left.
        if let Err(error) = self.cgroup.cap_cpu(caps.cpu_millicores)
            && caps.cpu_millicores.is_some()
        {
            self.cpu_cap_gap = Some(Gap::new(error.to_string(), "let the daemon's user write to that file"));
        }
        // The memory cap is also always written, but a failure matters only if there is a cap.
        let memory_failure = self.cap_memory().err().filter(|_| caps.memory_bytes.is_some());
        // A quarter of the processes is kept back, so that the rest of the machine can fork however many fork
        // bombs run.
        let processes = processes_allowed(mounts).map(|count| count / 4 * 3);
        let processes_failure = processes.and_then(|count| self.cgroup.limit_processes(Some(count)).err());
        let failures = memory_failure.into_iter().chain(processes_failure);
        self.warnings.extend(failures.map(|error| format!("the node's total is not capped: {error}")));
    }

    /// Raises the memory cap by what ended containers have left in `tmpfs`, or lowers it once that is
    /// deleted. Their memory has been allocated again, and the new containers must be able to use it.
    pub fn adjust_memory_cap(&self) {
        if self.memory_cap_bytes.is_some() {
            // A cap that cannot be written was reported at the start.
            let _ = self.cap_memory();
        }
    }

    fn cap_memory(&self) -> Result<(), FileError> {
        let with_slack =
            |bytes: u64| bytes.saturating_add(NODE_MEMORY_SLACK_BYTES + leftover_bytes(&self.cgroup));
        self.cgroup.limit_memory(self.memory_cap_bytes.map(with_slack))
    }

    /// Drops the device controller if it cannot be used. Filtering devices needs root, even in a delegated
    /// cgroup.
    fn check_device_filter(&mut self) {
        let Some(Err(error)) = self.gpu_major.map(|major| try_device_filter(&self.cgroup, major)) else {
            return;
        };
        self.gaps.push((Controller::Devices, Gap::new(error.to_string(), "start as root")));
        for dir in &mut self.cgroup.dirs {
            dir.controllers.retain(|&controller| controller != Controller::Devices);
        }
        self.cgroup.dirs.retain(|dir| !dir.controllers.is_empty());
    }

    /// Locks the directories for a supervisor whose launcher has gone, so that other launchers do not remove
    /// them as abandoned.
    pub fn lock_dirs(&self) -> Vec<File> {
        self.owned.iter().filter_map(|(path, _)| share_lock(path).ok()).collect()
    }

    /// Releases the launcher's locks. Forked processes must not call this, since they have closed the
    /// descriptors.
    pub fn unlock_dirs(&self) {
        self.owned.iter().for_each(|(_, lock)| drop(lock.unlock()));
    }

    /// Removes the directories that Mohair created, unless another process still uses them. A configured
    /// hierarchy stays.
    pub fn remove(&self) {
        for (path, _) in &self.owned {
            let Some(home) = path.parent() else { continue };
            let _lock = lock_home(home);
            if is_unused(path) {
                let _ = fs::remove_dir(path);
            }
            unified::disable_controllers(home, is_node_cgroup_name);
        }
    }
}

fn create_in(home: &Path) -> Result<PathBuf, FileError> {
    let mut number = u64::from(std::process::id());
    loop {
        let path = home.join(format!("{PREFIX}{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            // An earlier launcher had the same pid, or a launcher in another PID namespace has it.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            Err(error) => return Err(FileError::new("create the cgroup", &path, error)),
        }
    }
}

fn share_lock(path: &Path) -> io::Result<File> {
    File::open(path).inspect(|dir| drop(dir.try_lock_shared()))
}

fn is_unused(path: &Path) -> bool {
    File::open(path).is_ok_and(|dir| dir.try_lock().is_ok())
}

fn is_node_cgroup_name(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|number| number.parse::<u64>().is_ok())
}

/// Serializes the launchers that share the cgroup `home`. Any user can hold this lock, so the wait has a
/// timeout.
fn lock_home(home: &Path) -> Option<File> {
    File::open(home).ok().filter(|dir| lock_within(dir, Duration::from_secs(3)))
}

/// Removes the empty node cgroups of launchers that were killed.
fn remove_abandoned(home: &Path) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_node_cgroup_name) && is_unused(&entry.path()) {
            let _ = remove_subtree(&entry.path());
        }
    }
}

fn check_writable(path: &Path) -> Result<(), FileError> {
    rustix::fs::access(path, Access::WRITE_OK).map_err(|errno| FileError::new("write to", path, errno))
}

fn open_configured(
    mount: &CgroupMount,
    controllers: &[Controller],
    hierarchy: &Path,
) -> Result<PathBuf, FileError> {
    let path = mount.point.join(hierarchy);
    fs::create_dir_all(&path).map_err(|error| FileError::new("create the cgroup", &path, error))?;
    check_writable(&path)?;
    if mount.version == Version::V2 {
        // Moving a process needs write access to the nearest common ancestor of its old and new cgroups.
        let common =
            path.ancestors().find(|ancestor| mount.own.starts_with(ancestor)).unwrap_or(&mount.point);
        check_writable(&common.join("cgroup.procs"))?;
        let lineage: Vec<&Path> =
            path.ancestors().take_while(|ancestor| ancestor.starts_with(&mount.point)).collect();
        let home = unified::home(&mount.own);
        // An ancestor that cannot be changed costs only the controllers that it withholds.
        for ancestor in lineage[1..].iter().rev() {
            let _ = unified::enable_controllers(ancestor, controllers, home);
        }
        unified::enable_controllers(&path, controllers, home)?;
    }
    Ok(path)
}

/// Checks the configured hierarchy. As in Hadoop, `/hadoop-yarn` and `hadoop-yarn` mean the same.
fn relative_path(hierarchy: &str) -> Result<&Path, StartError> {
    let path = Path::new(hierarchy.trim_matches('/'));
    if path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(path);
    }
    let gap =
        Gap::new("it does not name a cgroup below the top of a mount", "use a name such as /hadoop-yarn");
    Err(StartError::Hierarchy { hierarchy: hierarchy.to_owned(), gap })
}
