//! The cgroup that holds all of a node's containers.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;

use super::enforcement::{absent, refused};
use super::limits::processes_allowed;
use super::mounts::{Mount, Mounts};
use super::{Cgroup, Controller, Dir, Version, remove_subtree, unified};
use crate::privileged::lock_within;
use crate::{CgroupSettings, FileError, Gap, NodeCaps, StartError};

/// Parents beneath the daemon's own cgroup are named this and a number.
const PREFIX: &str = "mohair-";

/// The kernel's own memory for past containers stays charged to the parent for a while.
/// This keeps a container that has the whole node from meeting the node's cap before its own limit.
const NODE_MEMORY_SLACK_BYTES: u64 = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct Parent {
    pub cgroup: Cgroup,
    /// Why each of the other controllers is not in use.
    pub(super) gaps: Vec<(Controller, Gap)>,
    pub(super) cpu_cap_gap: Option<Gap>,
    pub(super) gpu_major: Option<u32>,
    memory_cap_bytes: Option<u64>,
    pub warnings: Vec<String>,
    /// The folders that we made for ourselves. Whoever uses one holds a shared lock on it.
    owned: Vec<(PathBuf, File)>,
}

impl Parent {
    /// Uses every controller that it can. Only a configured hierarchy that gives none is an error.
    ///
    /// It takes over the parent of the containers `in_use`, so that old and new ones share caps and weights.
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
        let mut mounts = Mounts::read();
        if let Some(path) = settings.mount_path.as_ref().filter(|_| settings.mount) {
            parent.warnings.extend(mounts.mount_missing(path).iter().map(FileError::to_string));
            mounts = Mounts::read();
        }
        for (mount, controllers) in parent.group_by_mount(&mounts, settings.mount_path.as_deref()) {
            parent.add(mount, controllers, hierarchy, in_use);
        }
        if let (Some(hierarchy), [], Some((_, gap))) =
            (&settings.hierarchy, parent.cgroup.dirs.as_slice(), parent.gaps.first())
        {
            return Err(StartError::Hierarchy { hierarchy: hierarchy.clone(), gap: gap.clone() });
        }
        parent.cgroup.remove_spares();
        parent.cap(caps, &mounts);
        parent.check_device_filter();
        Ok(parent)
    }

    fn group_by_mount<'a>(
        &mut self,
        mounts: &'a Mounts,
        preferred: Option<&Path>,
    ) -> Vec<(&'a Mount, Vec<Controller>)> {
        let mut groups: Vec<(&Mount, Vec<Controller>)> = Vec::new();
        let has_gpus = self.gpu_major.is_some();
        for controller in Controller::ALL.into_iter().filter(|&it| has_gpus || it != Controller::Devices) {
            let is_offered =
                |mount: &&Mount| mount.version == Version::V1 || unified::offers(&mount.point, controller);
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
        mount: &Mount,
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
        mount: &Mount,
        controllers: &[Controller],
        in_use: &[Cgroup],
    ) -> Result<PathBuf, FileError> {
        let home = unified::home(&mount.own);
        check_writable(home)?;
        let _turn = take_turn(home);
        let mut parents = in_use.iter().flat_map(|cgroup| &cgroup.dirs).filter_map(|dir| dir.path.parent());
        let is_own = |path: &&Path| {
            path.parent() == Some(home)
                && path.file_name().and_then(|name| name.to_str()).is_some_and(is_parent_name)
                && path.exists()
        };
        let path = parents.find(is_own).map_or_else(|| create_in(home), |path| Ok(path.to_owned()))?;
        let lock = share_lock(&path).map_err(|error| FileError::new("open", &path, error))?;
        self.owned.push((path.clone(), lock));
        remove_abandoned(home);
        if mount.version == Version::V2 {
            unified::share(home, controllers, home)?;
            unified::share(&path, controllers, home)?;
        }
        Ok(path)
    }

    fn cap(&mut self, caps: NodeCaps, mounts: &Mounts) {
        if let Some(dir) = self.cgroup.dir(Controller::Memory).filter(|dir| dir.version == Version::V1) {
            // Old kernels do not count children by default. Children inherit both settings.
            if dir.number("memory.use_hierarchy") == Some(0) {
                let _ = dir.write("memory.use_hierarchy", 1);
            }
            let _ = dir.write("memory.swappiness", 0);
        }
        // Both are written even when there is no cap, to lift the one that an earlier run left.
        if let (Err(error), Some(_)) = (self.cgroup.cap_cpu(caps.cpu_millicores), caps.cpu_millicores) {
            self.cpu_cap_gap = Some(Gap::new(error.to_string(), "let the daemon's user write to that file"));
        }
        let memory = Some(self.cap_memory()).filter(|_| caps.memory_bytes.is_some());
        // However many fork bombs run at once, the daemon and the rest of the machine can still fork.
        let processes = processes_allowed(mounts).map(|count| count / 4 * 3);
        let results = [memory, processes.map(|count| self.cgroup.limit_processes(Some(count)))];
        let failures = results.into_iter().flatten().filter_map(Result::err);
        self.warnings.extend(failures.map(|error| format!("the node's total is not capped: {error}")));
    }

    /// Raises the cap on memory by what ended containers have left in `tmpfs`, or lowers it once that is
    /// deleted. Their grants have been given out again, and the new holders must be able to use them.
    pub fn adjust_memory_cap(&self) {
        if self.memory_cap_bytes.is_some() {
            // A cap that cannot be written was reported at the start.
            let _ = self.cap_memory();
        }
    }

    fn cap_memory(&self) -> Result<(), FileError> {
        let with_room =
            |bytes: u64| bytes.saturating_add(NODE_MEMORY_SLACK_BYTES + self.cgroup.leftover_bytes());
        self.cgroup.limit_memory(self.memory_cap_bytes.map(with_room))
    }

    /// Owning a cgroup is not enough: to filter its devices takes root.
    fn check_device_filter(&mut self) {
        let Some(Err(error)) = self.gpu_major.map(|major| self.cgroup.try_device_filter(major)) else {
            return;
        };
        self.gaps.push((Controller::Devices, Gap::new(error.to_string(), "start as root")));
        for dir in &mut self.cgroup.dirs {
            dir.controllers.retain(|&controller| controller != Controller::Devices);
        }
        self.cgroup.dirs.retain(|dir| !dir.controllers.is_empty());
    }

    /// For a supervisor whose launcher has gone: keeps other launchers from taking the folders for abandoned.
    pub fn hold(&self) -> Vec<File> {
        self.owned.iter().filter_map(|(path, _)| share_lock(path).ok()).collect()
    }

    /// For the launcher alone: the processes that it forks have closed these descriptors.
    pub fn release(&self) {
        self.owned.iter().for_each(|(_, lock)| drop(lock.unlock()));
    }

    /// Removes the folders that we made, unless somebody still uses them. A configured hierarchy stays.
    pub fn remove(&self) {
        for (path, _) in &self.owned {
            let Some(home) = path.parent() else { continue };
            let _turn = take_turn(home);
            if is_unused(path) {
                let _ = fs::remove_dir(path);
            }
            unified::step_back(home, is_parent_name);
        }
    }
}

fn create_in(home: &Path) -> Result<PathBuf, FileError> {
    let mut number = u64::from(std::process::id());
    loop {
        let path = home.join(format!("{PREFIX}{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            // An earlier launcher had our number, or one in another pid namespace has.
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

fn is_parent_name(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|number| number.parse::<u64>().is_ok())
}

/// Keeps launchers that share a cgroup out of each other's way. Anyone can hold this lock, so we wait only so long.
fn take_turn(home: &Path) -> Option<File> {
    File::open(home).ok().filter(|dir| lock_within(dir, Duration::from_secs(3)))
}

/// Removes the empty parents of launchers that were killed.
fn remove_abandoned(home: &Path) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_parent_name) && is_unused(&entry.path()) {
            let _ = remove_subtree(&entry.path());
        }
    }
}

fn check_writable(path: &Path) -> Result<(), FileError> {
    rustix::fs::access(path, Access::WRITE_OK).map_err(|errno| FileError::new("write to", path, errno))
}

fn open_configured(
    mount: &Mount,
    controllers: &[Controller],
    hierarchy: &Path,
) -> Result<PathBuf, FileError> {
    let path = mount.point.join(hierarchy);
    fs::create_dir_all(&path).map_err(|error| FileError::new("create the cgroup", &path, error))?;
    check_writable(&path)?;
    if mount.version == Version::V2 {
        // To move a process, one must be able to write to the nearest cgroup above both of its places.
        let common =
            path.ancestors().find(|ancestor| mount.own.starts_with(ancestor)).unwrap_or(&mount.point);
        check_writable(&common.join("cgroup.procs"))?;
        let lineage: Vec<&Path> = path.ancestors().take_while(|it| it.starts_with(&mount.point)).collect();
        let home = unified::home(&mount.own);
        // An ancestor that we may not change costs us only the controllers that it withholds.
        for ancestor in lineage[1..].iter().rev() {
            let _ = unified::share(ancestor, controllers, home);
        }
        unified::share(&path, controllers, home)?;
    }
    Ok(path)
}

/// Hadoop takes `/hadoop-yarn` and `hadoop-yarn` alike.
fn relative_path(hierarchy: &str) -> Result<&Path, StartError> {
    let path = Path::new(hierarchy.trim_matches('/'));
    if path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(path);
    }
    let gap =
        Gap::new("it does not name a cgroup below the top of a mount", "use a name such as /hadoop-yarn");
    Err(StartError::Hierarchy { hierarchy: hierarchy.to_owned(), gap })
}
