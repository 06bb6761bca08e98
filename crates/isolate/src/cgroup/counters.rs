//! Reads a cgroup's CPU, memory and process counters.

use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::dir::{self, Controller, Dir, Version};
use super::group::Cgroup;

use crate::processes::keyed_number;

/// This is well above the size of the longest file, `memory.stat`.
const FILE_BYTES_MAX: usize = 8 << 10;

/// The control files of one cgroup, kept open after their first use, since opening costs more than reading.
#[derive(Debug, Default)]
pub(crate) struct ControlFiles(Vec<(Key, OwnedFd)>);

/// Identifies an open file. The first controller stands for its directory, whose name changes when the cgroup
/// is reused.
type Key = (Option<Controller>, &'static str, OFlags);

#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryCounters {
    /// The current and the peak usage both include the page cache.
    pub current_bytes: u64,
    pub peak_bytes: Option<u64>,
    pub cache_bytes: u64,
}

impl ControlFiles {
    pub(super) fn get(&mut self, dir: &Dir, name: &'static str, flags: OFlags) -> Option<&OwnedFd> {
        let key = (dir.controllers.first().copied(), name, flags);
        if self.0.iter().all(|(known, _)| *known != key) {
            let file = rustix::fs::open(dir.path.join(name), flags | OFlags::CLOEXEC, Mode::empty());
            self.0.push((key, file.ok()?));
        }
        self.0.iter().find(|(known, _)| *known == key).map(|(_, file)| file)
    }

    fn read<T>(&mut self, dir: &Dir, name: &'static str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [MaybeUninit::uninit(); FILE_BYTES_MAX];
        let (bytes, _) = rustix::io::pread(self.get(dir, name, OFlags::RDONLY)?, &mut buffer, 0).ok()?;
        parse(str::from_utf8(bytes).ok()?)
    }

    pub(super) fn number(&mut self, dir: &Dir, name: &'static str) -> Option<u64> {
        self.read(dir, name, |text| text.trim().parse().ok())
    }

    fn keyed_number(&mut self, dir: &Dir, name: &'static str, key: &str) -> Option<u64> {
        self.read(dir, name, |text| keyed_number(text, key))
    }

    pub fn cpu_time(&mut self, cgroup: &Cgroup) -> Option<Duration> {
        match cgroup.dir(Controller::CpuAccounting) {
            Some(dir) => self.number(dir, "cpuacct.usage").map(Duration::from_nanos),
            None => self.keyed_number(cgroup.unified()?, "cpu.stat", "usage_usec").map(Duration::from_micros),
        }
    }

    pub fn throttled_time(&mut self, cgroup: &Cgroup) -> Option<Duration> {
        let dir = cgroup.dir(Controller::Cpu)?;
        match dir.version {
            Version::V1 => self.keyed_number(dir, "cpu.stat", "throttled_time").map(Duration::from_nanos),
            Version::V2 => self.keyed_number(dir, "cpu.stat", "throttled_usec").map(Duration::from_micros),
        }
    }

    pub fn memory(&mut self, cgroup: &Cgroup) -> Option<MemoryCounters> {
        let dir = cgroup.dir(Controller::Memory)?;
        // Unlike `cache` and `file`, these keys leave out tmpfs, which the kernel cannot drop.
        let keys =
            [dir.pick("total_active_file", "active_file"), dir.pick("total_inactive_file", "inactive_file")];
        let cache = |stat: &str| keys.iter().map(|key| keyed_number(stat, key)).sum();
        Some(MemoryCounters {
            cache_bytes: self.read(dir, "memory.stat", cache).unwrap_or(0),
            current_bytes: self.number(dir, dir.pick("memory.usage_in_bytes", "memory.current"))?,
            peak_bytes: self.number(dir, dir.pick("memory.max_usage_in_bytes", "memory.peak")),
        })
    }

    pub fn forks_refused(&mut self, cgroup: &Cgroup) -> u64 {
        cgroup.dir(Controller::Pids).and_then(|dir| self.keyed_number(dir, "pids.events", "max")).unwrap_or(0)
    }
}

/// The `tmpfs` and shared memory that removed children of `parent` left behind, which stays charged to it.
pub(super) fn leftover_bytes(parent: &Cgroup) -> u64 {
    let Some(dir) = parent.dir(Controller::Memory) else { return 0 };
    let key = dir.pick("total_shmem", "shmem");
    let shared = |path: &Path| keyed_number(&dir::read(path, "memory.stat"), key).unwrap_or(0);
    let before = shared(&dir.path);
    if before == 0 {
        return 0;
    }
    let entries = fs::read_dir(&dir.path).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let of_children: u64 = children.map(|child| shared(&child.path())).sum();
    // The children change while they are read. An overestimate only loosens the node's cap, so take the
    // maximum.
    before.max(shared(&dir.path)).saturating_sub(of_children)
}
