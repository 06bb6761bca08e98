//! The way into a cgroup, opened beforehand for a process that can do nothing but system calls.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{Cgroup, Dir, Version};
use crate::FileError;

/// The default one leads nowhere.
#[derive(Debug, Default)]
pub(crate) struct Entrance(Vec<Door>);

#[derive(Debug)]
struct Door {
    version: Version,
    path: PathBuf,
    /// `tasks` on v1, and the folder on v2.
    file: File,
}

impl Cgroup {
    pub fn entrance(&self) -> Result<Entrance, FileError> {
        let open = |Dir { version, path, .. }: &Dir| {
            let file = match version {
                // A thread that moves itself skips the global lock, whose RCU wait costs milliseconds.
                Version::V1 => File::options().write(true).open(path.join("tasks")),
                Version::V2 => File::open(path),
            };
            let file = file.map_err(|error| FileError::new("open the cgroup", path, error))?;
            Ok(Door { version: *version, path: path.clone(), file })
        };
        self.dirs.iter().map(open).collect::<Result<_, _>>().map(Entrance)
    }
}

impl Entrance {
    /// The v2 folder, for a process to be born in.
    pub fn unified(&self) -> Option<BorrowedFd<'_>> {
        self.0.iter().find(|door| door.version == Version::V2).map(|door| door.file.as_fd())
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|door| door.file.as_fd())
    }

    /// Moves the calling process in. It must have one thread. A failure comes with an index for [`Self::path`].
    pub fn join(&self, already_in_unified: bool) -> Result<(), (usize, Errno)> {
        let enter = |door: &Door| match door.version {
            Version::V1 => rustix::io::write(&door.file, b"0").map(drop),
            Version::V2 if already_in_unified => Ok(()),
            Version::V2 => {
                let flags = OFlags::WRONLY | OFlags::CLOEXEC;
                let processes = rustix::fs::openat(&door.file, c"cgroup.procs", flags, Mode::empty())?;
                rustix::io::write(processes, b"0").map(drop)
            }
        };
        self.0.iter().enumerate().try_for_each(|(index, door)| enter(door).map_err(|errno| (index, errno)))
    }

    pub fn path(&self, index: usize) -> &Path {
        &self.0[index].path
    }
}
