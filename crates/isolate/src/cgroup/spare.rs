//! An empty cgroup that waits for another container, under a name that is no container's.
//!
//! To make and remove a cgroup in each of version 1's hierarchies costs more than to run a small program.
//! Version 2 has one hierarchy, and cannot rename.

use std::os::unix::fs::MetadataExt;
use std::{fs, process};

use super::{Cgroup, Controller, Dir, Version};

const PREFIX: &str = "mohair.spare-";
/// What earlier containers have left charged counts against the next. Most of it is the kernel's own.
const LEFTOVER_BYTES_MAX: u64 = 2 << 20;
const LEFTOVER_PERCENT_MAX: u64 = 1;

/// Removed when dropped.
#[derive(Debug)]
pub(crate) struct Spare(Cgroup);

impl Cgroup {
    /// `None` unless it is as good as new. It may then have lost some of its folders.
    pub fn set_aside(&self, memory_limit_bytes: Option<u64>) -> Option<Spare> {
        let is_plain =
            |dir: &Dir| dir.version == Version::V1 && dir.path.metadata().is_ok_and(|it| it.nlink() == 2);
        let share = memory_limit_bytes.map_or(u64::MAX, |limit| limit / 100 * LEFTOVER_PERCENT_MAX);
        let is_clean = self.dirs.iter().all(is_plain)
            && self.dir(Controller::Pids)?.number("pids.current")? == 0
            && self.dir(Controller::Memory)?.number("memory.usage_in_bytes")?
                <= share.min(LEFTOVER_BYTES_MAX);
        let name = is_clean.then(|| format!("{PREFIX}{}", process::id()))?;
        let dirs = self.dirs.iter().map(|dir| Dir { path: dir.path.with_file_name(&name), ..dir.clone() });
        Some(Spare(Self { dirs: dirs.collect() })).filter(|spare| self.rename(&spare.0))
    }

    fn rename(&self, to: &Self) -> bool {
        self.dirs.iter().zip(&to.dirs).all(|(from, to)| fs::rename(&from.path, &to.path).is_ok())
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
    pub fn turn_into(mut self, cgroup: &Cgroup) -> bool {
        let reset = |controller, file| cgroup.dir(controller).is_none_or(|dir| dir.write(file, 0).is_ok());
        if self.0.rename(cgroup)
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
