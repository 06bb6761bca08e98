//! Keeps an empty cgroup for the next container, under a name that is no container's.
//!
//! Creating and removing a cgroup in each v1 hierarchy costs more than running a small program. Version 2 has
//! only one hierarchy and cannot rename a cgroup, so there nothing is kept.

use std::{fs, process};

use rustix::fs::{OFlags, fstat, renameat};

use super::counters::ControlFiles;
use super::dir::{Controller, Dir, Version};
use super::group::Cgroup;

const PREFIX: &str = "mohair.spare-";
/// Memory that earlier containers left charged counts against the next one, so a cgroup with more is not
/// reused.
const LEFTOVER_BYTES_MAX: u64 = 2 << 20;
const LEFTOVER_PERCENT_MAX: u64 = 1;

/// An empty cgroup that a supervisor keeps between two containers. Dropping the value removes the cgroup.
#[derive(Debug)]
pub(crate) struct IdleCgroup(Cgroup);

impl IdleCgroup {
    /// Renames `cgroup` to an idle name, if it is empty and clean. On `None` the caller must destroy
    /// `cgroup`, which may have lost some of its directories.
    pub fn new(cgroup: &Cgroup, memory_limit_bytes: Option<u64>, files: &mut ControlFiles) -> Option<Self> {
        let is_childless = |dir: &Dir| {
            files
                .get(dir, ".", OFlags::PATH)
                .and_then(|dir| fstat(dir).ok())
                .is_some_and(|stat| stat.st_nlink == 2)
        };
        let share = memory_limit_bytes.map_or(u64::MAX, |limit| limit / 100 * LEFTOVER_PERCENT_MAX);
        let is_clean = cgroup.dirs.iter().all(|dir| dir.version == Version::V1)
            && cgroup.dirs.iter().all(is_childless)
            && files.number(cgroup.dir(Controller::Pids)?, "pids.current")? == 0
            && files.number(cgroup.dir(Controller::Memory)?, "memory.usage_in_bytes")?
                <= share.min(LEFTOVER_BYTES_MAX);
        let name = is_clean.then(|| format!("{PREFIX}{}", process::id()))?;
        let dirs = cgroup.dirs.iter().map(|dir| Dir { path: dir.path.with_file_name(&name), ..dir.clone() });
        let idle = Self(Cgroup { dirs: dirs.collect() });
        rename(cgroup, &idle.0, files).map(|()| idle)
    }

    /// Renames this cgroup to `cgroup`, and resets its counters. On failure it returns false, and both are
    /// removed.
    pub fn reuse_as(mut self, cgroup: &Cgroup, files: &mut ControlFiles) -> bool {
        let is_renamed = rename(&self.0, cgroup, files).is_some();
        let mut reset = |controller, name| {
            let Some(dir) = cgroup.dir(controller) else { return true };
            files.get(dir, name, OFlags::WRONLY).is_some_and(|file| rustix::io::write(file, b"0").is_ok())
        };
        if is_renamed
            && reset(Controller::Memory, "memory.max_usage_in_bytes")
            && reset(Controller::CpuAccounting, "cpuacct.usage")
        {
            self.0.dirs.clear();
            return true;
        }
        let _ = cgroup.destroy();
        false
    }
}

impl Drop for IdleCgroup {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}

fn rename(from: &Cgroup, to: &Cgroup, files: &mut ControlFiles) -> Option<()> {
    from.dirs.iter().zip(&to.dirs).try_for_each(|(from, to)| {
        let parent = files.get(from, "..", OFlags::PATH)?;
        renameat(parent, from.path.file_name()?, parent, to.path.file_name()?).ok()
    })
}

/// Removes the idle cgroups beneath `parent`. A supervisor that was keeping one creates a new cgroup instead.
pub fn remove_idle_cgroups(parent: &Cgroup) {
    for entry in parent.dirs.iter().flat_map(|dir| fs::read_dir(&dir.path)).flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
