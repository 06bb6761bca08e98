//! What a cgroup has counted.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::{Cgroup, Controller, Dir, Version};
use crate::processes::keyed_number;

/// Well above the longest, `memory.stat`.
const FILE_BYTES_MAX: usize = 8 << 10;

/// Those files of one cgroup that have been used. To open one costs more than to read it.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Vec<(Key, OwnedFd)>);

/// A folder is known by its first controller.
type Key = (Option<Controller>, &'static str, OFlags);

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryCounters {
    /// Both include the page cache.
    pub current_bytes: u64,
    pub peak_bytes: Option<u64>,
    pub cache_bytes: u64,
}

impl OpenFiles {
    pub(super) fn get(&mut self, dir: &Dir, name: &'static str, flags: OFlags) -> Option<&OwnedFd> {
        let key = (dir.controllers.first().copied(), name, flags);
        if self.0.iter().all(|(known, _)| *known != key) {
            let file = rustix::fs::open(dir.path.join(name), flags | OFlags::CLOEXEC, Mode::empty());
            self.0.push((key, file.ok()?));
        }
        self.0.iter().find(|(known, _)| *known == key).map(|(_, file)| file)
    }

    fn read<T>(&mut self, dir: &Dir, name: &'static str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut room = [MaybeUninit::uninit(); FILE_BYTES_MAX];
        let (bytes, _) = rustix::io::pread(self.get(dir, name, OFlags::RDONLY)?, &mut room, 0).ok()?;
        parse(str::from_utf8(bytes).ok()?)
    }

    pub(super) fn number(&mut self, dir: &Dir, name: &'static str) -> Option<u64> {
        self.read(dir, name, |text| text.trim().parse().ok())
    }

    fn keyed_number(&mut self, dir: &Dir, name: &'static str, key: &str) -> Option<u64> {
        self.read(dir, name, |text| keyed_number(text, key))
    }
}

impl Cgroup {
    pub fn cpu_time(&self, files: &mut OpenFiles) -> Option<Duration> {
        match self.dir(Controller::CpuAccounting) {
            Some(dir) => files.number(dir, "cpuacct.usage").map(Duration::from_nanos),
            None => files.keyed_number(self.unified()?, "cpu.stat", "usage_usec").map(Duration::from_micros),
        }
    }

    pub fn throttled_time(&self, files: &mut OpenFiles) -> Option<Duration> {
        let dir = self.dir(Controller::Cpu)?;
        match dir.version {
            Version::V1 => files.keyed_number(dir, "cpu.stat", "throttled_time").map(Duration::from_nanos),
            Version::V2 => files.keyed_number(dir, "cpu.stat", "throttled_usec").map(Duration::from_micros),
        }
    }

    pub fn memory(&self, files: &mut OpenFiles) -> Option<MemoryCounters> {
        let dir = self.dir(Controller::Memory)?;
        // Unlike `cache` and `file`, these leave out tmpfs, which the kernel cannot drop.
        let keys =
            [dir.pick("total_active_file", "active_file"), dir.pick("total_inactive_file", "inactive_file")];
        let cache = |stat: &str| keys.iter().map(|key| keyed_number(stat, key)).sum();
        Some(MemoryCounters {
            cache_bytes: files.read(dir, "memory.stat", cache).unwrap_or(0),
            current_bytes: files.number(dir, dir.pick("memory.usage_in_bytes", "memory.current"))?,
            peak_bytes: files.number(dir, dir.pick("memory.max_usage_in_bytes", "memory.peak")),
        })
    }

    /// What its children have left in `tmpfs` and in shared memory, which stays charged after they have gone.
    pub(super) fn leftover_bytes(&self) -> u64 {
        let Some(dir) = self.dir(Controller::Memory) else { return 0 };
        let key = dir.pick("total_shmem", "shmem");
        let shared = |path: &Path| keyed_number(&super::read(path, "memory.stat"), key).unwrap_or(0);
        let before = shared(&dir.path);
        if before == 0 {
            return 0;
        }
        let entries = fs::read_dir(&dir.path).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let of_children: u64 = children.map(|child| shared(&child.path())).sum();
        // The children change while they are read, and too much is the harmless error.
        before.max(shared(&dir.path)).saturating_sub(of_children)
    }

    pub fn forks_refused(&self, files: &mut OpenFiles) -> u64 {
        self.dir(Controller::Pids).and_then(|dir| files.keyed_number(dir, "pids.events", "max")).unwrap_or(0)
    }
}
