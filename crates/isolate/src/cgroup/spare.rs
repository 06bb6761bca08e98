//! An empty cgroup that waits for another container, under a name that is no container's.
//!
//! To make and remove a cgroup in each of version 1's hierarchies costs more than to run a small program.
//! Version 2 has one hierarchy, and cannot rename.

use std::{fs, process};

use rustix::fs::{OFlags, fstat, renameat};

use super::{Cgroup, Controller, Dir, OpenFiles, Version};

const PREFIX: &str = "mohair.spare-";
/// What earlier containers have left charged counts against the next. Most of it is the kernel's own.
const LEFTOVER_BYTES_MAX: u64 = 2 << 20;
const LEFTOVER_PERCENT_MAX: u64 = 1;

/// Removed when dropped.
#[derive(Debug)]
pub(crate) struct Spare(Cgroup);

impl Cgroup {
    /// `None` unless it is as good as new. It may then have lost some of its folders.
    pub fn set_aside(&self, memory_limit_bytes: Option<u64>, files: &mut OpenFiles) -> Option<Spare> {
        let is_childless = |dir: &Dir| {
            files
                .get(dir, ".", OFlags::PATH)
                .and_then(|dir| fstat(dir).ok())
                .is_some_and(|it| it.st_nlink == 2)
        };
        let share = memory_limit_bytes.map_or(u64::MAX, |limit| limit / 100 * LEFTOVER_PERCENT_MAX);
        let is_clean = self.dirs.iter().all(|dir| dir.version == Version::V1)
            && self.dirs.iter().all(is_childless)
            && files.number(self.dir(Controller::Pids)?, "pids.current")? == 0
            && files.number(self.dir(Controller::Memory)?, "memory.usage_in_bytes")?
                <= share.min(LEFTOVER_BYTES_MAX);
        let name = is_clean.then(|| format!("{PREFIX}{}", process::id()))?;
        let dirs = self.dirs.iter().map(|dir| Dir { path: dir.path.with_file_name(&name), ..dir.clone() });
        let spare = Spare(Self { dirs: dirs.collect() });
        self.rename(&spare.0, files).map(|()| spare)
    }

    fn rename(&self, to: &Self, files: &mut OpenFiles) -> Option<()> {
        self.dirs.iter().zip(&to.dirs).try_for_each(|(from, to)| {
            let parent = files.get(from, "..", OFlags::PATH)?;
            renameat(parent, from.path.file_name()?, parent, to.path.file_name()?).ok()
        })
    }

    /// Removes the spares beneath it. A supervisor that still counts on one makes a new cgroup instead.
    pub fn remove_spares(&self) {
        for entry in self.dirs.iter().flat_map(|dir| fs::read_dir(&dir.path)).flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

impl Spare {
    /// Gives it the name of `cgroup`, and starts its counters again. If that fails, neither is left.
    pub fn turn_into(mut self, cgroup: &Cgroup, files: &mut OpenFiles) -> bool {
        let is_renamed = self.0.rename(cgroup, files).is_some();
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

impl Drop for Spare {
    fn drop(&mut self) {
        let _ = self.0.destroy();
    }
}
