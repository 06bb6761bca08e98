//! Moves a new process into a cgroup, between fork and exec.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::dir::{Dir, Version};
use super::group::Cgroup;
use crate::error::FileError;

/// The files through which a process joins a cgroup.
///
/// The supervisor opens them before it forks, because the child may not allocate. The default value joins no
/// cgroup.
#[derive(Debug, Default)]
pub(crate) struct JoinFiles(Vec<JoinFile>);

#[derive(Debug)]
struct JoinFile {
    version: Version,
    path: PathBuf,
    /// The `tasks` file on v1, and the directory on v2.
    file: File,
}

impl JoinFiles {
    pub fn open(cgroup: &Cgroup) -> Result<Self, FileError> {
        let open = |Dir { version, path, .. }: &Dir| {
            let file = match version {
                // A thread that moves itself skips the global lock, whose RCU wait costs milliseconds.
                Version::V1 => File::options().write(true).open(path.join("tasks")),
                Version::V2 => File::open(path),
            };
            let file = file.map_err(|error| FileError::new("open the cgroup", path, error))?;
            Ok(JoinFile { version: *version, path: path.clone(), file })
        };
        cgroup.dirs.iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    /// The v2 directory, in which `clone3` can start a process directly.
    pub fn unified(&self) -> Option<BorrowedFd<'_>> {
        self.0
            .iter()
            .find(|hierarchy| hierarchy.version == Version::V2)
            .map(|hierarchy| hierarchy.file.as_fd())
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|hierarchy| hierarchy.file.as_fd())
    }

    /// Moves the calling process, which must have one thread, into the cgroup. An error has an index for
    /// [`Self::path`].
    pub fn join(&self, already_in_unified: bool) -> Result<(), (usize, Errno)> {
        let enter = |hierarchy: &JoinFile| match hierarchy.version {
            Version::V1 => rustix::io::write(&hierarchy.file, b"0").map(drop),
            Version::V2 if already_in_unified => Ok(()),
            Version::V2 => {
                let flags = OFlags::WRONLY | OFlags::CLOEXEC;
                let processes = rustix::fs::openat(&hierarchy.file, c"cgroup.procs", flags, Mode::empty())?;
                rustix::io::write(processes, b"0").map(drop)
            }
        };
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(index, hierarchy)| enter(hierarchy).map_err(|errno| (index, errno)))
    }

    pub fn path(&self, index: usize) -> &Path {
        &self.0[index].path
    }
}
