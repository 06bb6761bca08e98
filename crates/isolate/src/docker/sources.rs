//! The host's files that a container is to be given, held open from their check until its start.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::spec::Mount;
use crate::error::{DockerError, IoError};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The checked sources of a container's mounts and devices, by canonical path. Keeping them open stops a user
/// from swapping one after the check.
#[derive(Debug, Default)]
pub(crate) struct Sources(BTreeMap<PathBuf, File>);

impl Sources {
    /// Opens and keeps the file at `path`, and returns its canonical path and its metadata.
    pub(super) fn resolve(&mut self, path: &Path) -> Result<(PathBuf, Metadata), DockerError> {
        let mut resolve = || -> io::Result<_> {
            let real = fs::canonicalize(path)?;
            let file = open_without_links(&real)?;
            let metadata = self.0.entry(real.clone()).or_insert(file).metadata()?;
            Ok((real, metadata))
        };
        resolve().map_err(|error| DockerError::Path { path: path.to_owned(), why: error.into() })
    }

    pub(super) fn get(&self, real: &Path) -> Option<&File> {
        self.0.get(real)
    }

    /// Checks that process `pid` has the checked files at the targets of `mounts`, since Docker looked their
    /// paths up again. The check passes if the kernel hides that process's files.
    pub fn verify(&self, mounts: &[Mount], pid: u32) -> Result<(), DockerError> {
        let Ok(root) = rustix::fs::open(format!("/proc/{pid}/root"), PATH_ONLY, Mode::empty()) else {
            return Ok(());
        };
        let identity = |file: &File| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        for mount in mounts {
            let Some((path, held)) = mount.source.path().and_then(|path| self.0.get_key_value(path)) else {
                continue;
            };
            let found =
                rustix::fs::openat2(&root, &mount.target, PATH_ONLY, Mode::empty(), ResolveFlags::IN_ROOT);
            // Linux before 5.6 has no `openat2`, and the check is skipped there.
            if found.as_ref().err() != Some(&Errno::NOSYS)
                && found.ok().and_then(|fd| identity(&fd.into())) != identity(held)
            {
                let why = format!("what Docker mounted at {:?} is not what was checked", mount.target);
                return Err(DockerError::Path { path: path.clone(), why: IoError::Other(why) });
            }
        }
        Ok(())
    }
}

/// Opens a canonical path one component at a time, so that a link that was swapped in is noticed.
fn open_without_links(real: &Path) -> io::Result<File> {
    let root = File::from(rustix::fs::open("/", PATH_ONLY, Mode::empty())?);
    real.iter().skip(1).try_fold(root, |parent, name| {
        let file = File::from(rustix::fs::openat(parent, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?);
        if file.metadata()?.is_symlink() {
            return Err(io::Error::other(format!("{name:?} became a link while it was being checked")));
        }
        Ok(file)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_is_followed_in_any_part_of_a_resolved_path() {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/inner")).unwrap();
        std::os::unix::fs::symlink("real", top.join("link")).unwrap();
        assert!(open_without_links(&top.join("real/inner")).is_ok());
        for path in ["link", "link/inner"] {
            assert!(open_without_links(&top.join(path)).unwrap_err().to_string().contains("became a link"));
        }
    }
}
