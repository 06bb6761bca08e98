//! A cgroup's directory in one hierarchy, and the control files in it.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::FileError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Controller {
    Memory,
    Cpu,
    /// CPU accounting is a separate controller only on v1. Every v2 cgroup counts CPU time.
    CpuAccounting,
    Pids,
    /// The device controller is used only on a node with GPUs. Every v2 cgroup can filter devices.
    Devices,
}

impl Controller {
    pub const ALL: [Self; 5] = [Self::Memory, Self::Cpu, Self::CpuAccounting, Self::Pids, Self::Devices];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::CpuAccounting => "cpuacct",
            Self::Pids => "pids",
            Self::Devices => "devices",
        }
    }
}

/// A cgroup's directory in one hierarchy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Dir {
    pub version: Version,
    pub path: PathBuf,
    pub controllers: Vec<Controller>,
}

impl Dir {
    /// The name that a file has in this version.
    pub fn pick<'a>(&self, v1: &'a str, v2: &'a str) -> &'a str {
        match self.version {
            Version::V1 => v1,
            Version::V2 => v2,
        }
    }

    pub fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    pub fn read(&self, file: &str) -> String {
        read(&self.path, file)
    }

    /// The number in `file`, or `None` if the file is missing or says `max` or `-1`.
    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    pub fn write(&self, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
        write(&self.path, file, value)
    }

    /// Writes a file that only some kernels have. A missing file is no error.
    pub fn write_if_present(&self, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
        self.write(file, value).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }
}

/// Reads a control file. A missing file reads as empty.
pub(super) fn read(dir: &Path, file: &str) -> String {
    let mut bytes = Vec::new();
    let mut page = [0; 4096];
    // These files claim a size of zero, so `fs::read` would read them in tiny steps.
    if let Ok(mut file) = File::open(dir.join(file)) {
        while let Ok(length @ 1..) = file.read(&mut page) {
            bytes.extend_from_slice(&page[..length]);
        }
    }
    String::from_utf8(bytes).unwrap_or_default()
}

pub(super) fn write(dir: &Path, file: &str, value: impl fmt::Display) -> Result<(), FileError> {
    let path = dir.join(file);
    let text = value.to_string();
    let written =
        OpenOptions::new().write(true).open(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| FileError::new(format!("write {text:?} to"), &path, error))
}

/// Lists `top` and the cgroups beneath it, parents first. A container that runs as root can create such
/// cgroups.
pub(super) fn subtree(top: &Path) -> Vec<PathBuf> {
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
pub(super) fn remove_subtree(top: &Path) -> io::Result<()> {
    let remove = |dir: &Path| match fs::remove_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    };
    remove(top).or_else(|_| subtree(top).iter().rev().try_for_each(|dir| remove(dir)))
}
