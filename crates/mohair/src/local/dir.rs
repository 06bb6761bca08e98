//! Where a local cluster keeps its files.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tempfile::TempDir;

use super::client_files;

/// The directory of a local cluster. It is given to [`LocalCluster::start`](super::LocalCluster::start),
/// which holds it until the cluster has stopped.
#[derive(Debug)]
pub enum ClusterDir {
    /// A directory that is removed when this is dropped.
    Temporary(TempDir),
    /// The user's `--dir`, which is locked for as long as the cluster runs.
    Kept { path: PathBuf, _lock: File },
}

impl ClusterDir {
    pub fn temporary() -> anyhow::Result<Self> {
        Self::Temporary(temporary_dir()?).with_usable_name("TMPDIR")
    }

    /// Creates and locks `path`. It also removes the files that an earlier cluster wrote for its clients,
    /// whose addresses are stale.
    pub fn kept(path: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use --dir {}", path.display());
        fs::create_dir_all(path.join("conf")).with_context(unusable)?;
        let lock = File::open(path).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another cluster is running in {}; stop it, or choose another --dir", path.display())
            }
            other => other.with_context(unusable)?,
        }
        let dir = Self::Kept { path: path.canonicalize().with_context(unusable)?, _lock: lock };
        client_files::remove(&dir.conf_dir())?;
        dir.with_usable_name("--dir")
    }

    /// Refuses a path that could not be written into a setting, or into the comma-separated `LOCAL_DIRS` of
    /// containers.
    fn with_usable_name(self, source: &str) -> anyhow::Result<Self> {
        if self.path().to_str().is_none_or(|path| path.contains(',') || path.contains("${")) {
            bail!(
                "{:?} cannot hold a cluster; change {source} to a UTF-8 name without ',' or '${{'",
                self.path()
            );
        }
        Ok(self)
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(_))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Temporary(dir) => dir.path(),
            Self::Kept { path, .. } => path,
        }
    }

    pub fn conf_dir(&self) -> PathBuf {
        self.path().join("conf")
    }
}

/// Makes a temporary directory that containers can pass through even if they run as another user.
pub fn temporary_dir() -> anyhow::Result<TempDir> {
    let dir = tempfile::Builder::new().prefix("mohair-").permissions(Permissions::from_mode(0o711)).tempdir();
    dir.context("cannot make a temporary folder; set TMPDIR to one that is writable")
}
