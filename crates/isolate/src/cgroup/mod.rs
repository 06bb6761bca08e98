//! Control groups, version 1 and version 2.
//!
//! Each controller is used in whichever hierarchy holds it, so a hybrid host needs no special case.

mod counters;
mod devices;
mod docker;
mod enforcement;
mod entrance;
mod limits;
mod mounts;
mod oom;
mod parent;
mod spare;
mod unified;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, thread};

use serde::{Deserialize, Serialize};

pub(crate) use counters::OpenFiles;
pub use devices::GPU_MINOR_MAX;
pub(crate) use devices::Instruction;
pub(crate) use entrance::Entrance;
pub use limits::own_limits;
pub(crate) use limits::{CPU_PERIOD_US, cpu_shares, quota_us};
pub(crate) use oom::{Oom, OomWatch};
pub(crate) use parent::Parent;
pub(crate) use spare::Spare;

use crate::processes::numbers;
use crate::{Countdown, FileError, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Controller {
    Memory,
    Cpu,
    /// A controller of its own on v1. Every v2 cgroup counts CPU time.
    CpuAccounting,
    Pids,
    /// Used only on a node with GPUs. Every v2 cgroup can filter devices.
    Devices,
}

impl Controller {
    const ALL: [Self; 5] = [Self::Memory, Self::Cpu, Self::CpuAccounting, Self::Pids, Self::Devices];

    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::CpuAccounting => "cpuacct",
            Self::Pids => "pids",
            Self::Devices => "devices",
        }
    }
}

/// A cgroup's folder in one hierarchy.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Dir {
    version: Version,
    path: PathBuf,
    controllers: Vec<Controller>,
}

impl Dir {
    /// The name that a file has in this version.
    fn pick<'a>(&self, v1: &'a str, v2: &'a str) -> &'a str {
        match self.version {
            Version::V1 => v1,
            Version::V2 => v2,
        }
    }

    fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    fn read(&self, file: &str) -> String {
        read(&self.path, file)
    }

    /// `None` also for `max` and `-1`.
    fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    fn write(&self, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
        write(&self.path, file, value)
    }

    /// For a file that only some kernels have.
    fn write_if_present(&self, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
        self.write(file, value).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }
}

/// Empty if the file is missing.
fn read(dir: &Path, file: &str) -> String {
    let (mut bytes, mut page) = (Vec::new(), [0; 4096]);
    // These files claim a size of zero, so `fs::read` would read them in tiny steps.
    if let Ok(mut file) = File::open(dir.join(file)) {
        while let Ok(length @ 1..) = file.read(&mut page) {
            bytes.extend_from_slice(&page[..length]);
        }
    }
    String::from_utf8(bytes).unwrap_or_default()
}

fn write(dir: &Path, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
    let (path, text) = (dir.join(file), value.to_string());
    let written =
        OpenOptions::new().write(true).open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| FileError::new(format!("write {text:?} to"), &path, error))
}

/// `top` and the cgroups beneath it, which a container that runs as root can make. Parents come first.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    let mut next = 0;
    while let Some(dir) = found.get(next) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(dirs.map(|entry| entry.path()));
        next += 1;
    }
    found
}

/// Removes a cgroup that holds no process.
fn remove_subtree(top: &Path) -> io::Result<()> {
    let remove = |dir: &Path| match fs::remove_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    };
    remove(top).or_else(|_| subtree(top).iter().rev().try_for_each(|dir| remove(dir)))
}

/// The same cgroup in every hierarchy that we use. With no hierarchy, it limits and counts nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    dirs: Vec<Dir>,
}

impl Cgroup {
    fn dir(&self, controller: Controller) -> Option<&Dir> {
        self.dirs.iter().find(|dir| dir.controllers.contains(&controller))
    }

    /// The cgroup that somebody else has made for process `pid`, in the hierarchies where it is named for `id`.
    pub fn of_process(pid: u32, id: &str) -> Self {
        let mounts = mounts::Mounts::of_process(&pid.to_string());
        let mut dirs: Vec<Dir> = Vec::new();
        for controller in Controller::ALL {
            let is_its_own =
                |mount: &&mounts::Mount| !id.is_empty() && mount.own.to_string_lossy().contains(id);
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

    fn unified(&self) -> Option<&Dir> {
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

    /// `None` if there is no hierarchy to ask.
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
        // With forks forbidden, the list cannot grow behind our back.
        let _ = self.limit_processes(Some(0));
        for pid in self.processes().unwrap_or_default() {
            sys::kill(pid, libc::SIGKILL);
        }
    }

    /// Removes the cgroup, and kills whatever is still in it. It gives up on processes that will not die.
    pub fn destroy(&self) -> Result<(), FileError> {
        let mut patience = Countdown::new(Duration::from_secs(10));
        let mut pause = Duration::from_micros(100);
        for dir in &self.dirs {
            while let Err(error) = remove_subtree(&dir.path) {
                if error.kind() != io::ErrorKind::ResourceBusy || patience.has_expired() {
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
