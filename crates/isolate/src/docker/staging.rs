//! A directory, closed to users, from which Docker takes a container's files while it starts.
//!
//! Docker takes paths, and looks them up when the container starts. So each source that has been checked is
//! first mounted here from its descriptor, and Docker is given a path that no user can change.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mohair_model::ContainerId;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::sources::Sources;
use super::spec::Docker;
use crate::error::FileError;

/// The mounts are outside the node's directories, so that deleting those never deletes through a mount.
const MOUNTS_PARENT: &str = "/run";
const FOR_CONTAINER: &str = "init";

/// The staging directory of one container. Dropping the value removes it, and a started container keeps its
/// own mounts.
#[derive(Debug)]
pub(crate) struct StagingDir {
    path: PathBuf,
    /// Whether Docker sees the mounts that are made here. If not, this is a plain directory in the state
    /// directory.
    can_pin: bool,
}

impl StagingDir {
    /// Creates the directory. `docker_pid` is a process in the Docker daemon's mount namespace.
    pub fn create(state_dir: &Path, id: ContainerId, docker_pid: u32) -> Result<Self, FileError> {
        let name = format!("{}{id}", prefix(state_dir));
        let mounted = Self { path: Path::new(MOUNTS_PARENT).join(&name), can_pin: true };
        let staging = match mounted.mount_for(docker_pid) {
            Ok(true) => mounted,
            _ => Self { path: state_dir.join(name), can_pin: false },
        };
        let dir = staging.dir_for_container();
        fs::create_dir_all(&dir)
            .and_then(|()| fs::set_permissions(&dir, Permissions::from_mode(0o755)))
            .map_err(|error| FileError::new("create", &dir, error))?;
        Ok(staging)
    }

    /// Mounts a tmpfs on the directory, and returns whether process `pid` sees it.
    fn mount_for(&self, pid: u32) -> io::Result<bool> {
        DirBuilder::new().mode(0o700).create(&self.path)?;
        mount::mount("mohair", &self.path, "tmpfs", MountFlags::NOSUID, c"mode=700")?;
        let theirs = fs::metadata(format!("/proc/{pid}/root{}", self.path.display()))?;
        Ok(theirs.dev() == fs::metadata(&self.path)?.dev())
    }

    pub fn can_pin(&self) -> bool {
        self.can_pin
    }

    /// The directory for the init and its socket.
    pub fn dir_for_container(&self) -> PathBuf {
        self.path.join(FOR_CONTAINER)
    }

    /// Mounts the `sources` of `request` here, and points it at those mounts.
    pub fn pin(&self, request: &mut Docker, sources: &Sources) -> Result<(), FileError> {
        let mounts = request.mounts.iter_mut().filter_map(|mount| mount.source.path_mut());
        let devices = request.devices.iter_mut().map(|(path, _)| path);
        for (number, path) in mounts.chain(devices).enumerate() {
            let Some(source) = sources.get(path) else { continue };
            let point = self.path.join(number.to_string());
            bind(source, &point).map_err(|error| FileError::new("mount", path, error))?;
            *path = point;
        }
        Ok(())
    }

    /// Removes what a killed supervisor has left of the node's containers, or of `only` one.
    pub fn remove_leftovers(state_dir: &Path, only: Option<ContainerId>) {
        let start = prefix(state_dir) + &only.map(|id| id.to_string()).unwrap_or_default();
        for (parent, can_pin) in [(Path::new(MOUNTS_PARENT), true), (state_dir, false)] {
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                let name = entry.file_name();
                if name == *start || only.is_none() && name.as_bytes().starts_with(start.as_bytes()) {
                    drop(Self { path: entry.path(), can_pin });
                }
            }
        }
    }
}

impl Drop for StagingDir {
    fn drop(&mut self) {
        if !self.can_pin {
            let _ = fs::remove_dir_all(&self.path);
            return;
        }
        // The mounts are made private first, since unmounting shared ones would unmount the originals too.
        if mount::mount_change(&self.path, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .is_ok()
        {
            let _ = mount::unmount(&self.path, UnmountFlags::DETACH);
        }
        let _ = fs::remove_dir(&self.path);
    }
}

/// The name prefix that tells this node's staging directories from those of other nodes on the machine.
fn prefix(state_dir: &Path) -> String {
    format!("mohair-docker-{:08x}-", crc32fast::hash(state_dir.as_os_str().as_bytes()))
}

fn bind(source: &File, point: &Path) -> io::Result<()> {
    if source.metadata()?.is_dir() {
        fs::create_dir(point)?;
    } else {
        File::create(point)?;
    }
    Ok(mount::mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), point)?)
}
