//! Creates and locks the directories that the settings name.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_isolate::lock_within;
use mohair_model::Sourced;
use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::layout::SHARED_MODE;
use crate::error::StartError;
use crate::settings::DirSettings;

/// Where the launcher keeps its records, beneath a local root, if the node keeps no state.
const LAUNCHER_DIR: &str = "mohair-state";
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// Some or all of `yarn.nodemanager.local-dirs` and `yarn.nodemanager.log-dirs`. A site lists one for each
/// disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roots {
    pub local: Vec<PathBuf>,
    pub logs: Vec<PathBuf>,
}

impl Roots {
    /// Makes the roots that are missing, and returns all of them. It also returns a directory for the
    /// launcher's records, for a node without a `state` directory.
    ///
    /// One bad disk among several is no error. It is left to the disk checks, which watch for its return.
    pub(crate) fn create(
        settings: &DirSettings,
        state: Option<&PathBuf>,
        is_shared: bool,
    ) -> Result<(Self, PathBuf), StartError> {
        let configured = || settings.local.value.iter().chain(&settings.logs.value).chain(state);
        if let Some(Sourced { value: path, origin }) = &settings.default_tmp_dir
            && configured().any(|dir| dir.starts_with(path))
        {
            let unusable = |cause| StartError::Dir { path: path.clone(), origin: origin.clone(), cause };
            create_as_own(path, is_shared).map_err(unusable)?;
        }
        let (local, first_usable) = create_each(&settings.local, is_shared)?;
        let (logs, _) = create_each(&settings.logs, is_shared)?;
        Ok((Self { local, logs }, first_usable.join(LAUNCHER_DIR)))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.local.iter().chain(&self.logs)
    }

    /// The roots in which new containers get directories. That leaves out the legacy log root, which comes
    /// last.
    pub(crate) fn in_service(&self, settings: &DirSettings) -> Self {
        let mut roots = self.clone();
        roots.logs.truncate(settings.logs.value.len());
        roots
    }

    /// Locks the local roots, because a second node in the same roots would delete this node's files.
    pub(crate) fn lock(&self, settings: &DirSettings) -> Result<Vec<File>, StartError> {
        let lock = |(path, dir): (&PathBuf, File)| match lock_within(&dir, LOCK_TIMEOUT) {
            true => Ok(dir),
            false => Err(StartError::InUse { path: path.clone(), origin: settings.local.origin.clone() }),
        };
        self.local.iter().filter_map(|path| Some((path, File::open(path).ok()?))).map(lock).collect()
    }
}

/// Returns every directory as an absolute path, and the first that works.
fn create_each(dirs: &Sourced<Vec<PathBuf>>, is_shared: bool) -> Result<(Vec<PathBuf>, PathBuf), StartError> {
    let mut all = Vec::new();
    let mut usable = None;
    let mut failure = io::ErrorKind::NotFound.into();
    for dir in &dirs.value {
        let path = match create(dir, is_shared) {
            Ok(path) => {
                usable.get_or_insert_with(|| path.clone());
                path
            }
            Err(error) => {
                failure = error;
                std::path::absolute(dir).unwrap_or_else(|_| dir.clone())
            }
        };
        if !all.contains(&path) {
            all.push(path);
        }
    }
    match usable {
        Some(usable) => Ok((all, usable)),
        None => {
            let path = dirs.value.last().cloned().unwrap_or_default();
            Err(StartError::Dir { path, origin: dirs.origin.clone(), cause: failure })
        }
    }
}

/// Creates `dir`, and checks that it belongs to this user or to root. Whoever owns a parent of the node's
/// directories can put a script of their own in a container's place.
fn create_as_own(dir: &Path, is_shared: bool) -> io::Result<()> {
    if dir.symlink_metadata().is_err() {
        create(dir, is_shared)?;
    }
    match dir.symlink_metadata()?.uid() {
        owner if owner == 0 || owner == geteuid().as_raw() => Ok(()),
        owner => Err(io::Error::other(format!("it belongs to another user, with uid {owner}"))),
    }
}

/// Creates `dir` and returns its canonical path. `is_shared` says that other users have to pass through it.
fn create(dir: &Path, is_shared: bool) -> io::Result<PathBuf> {
    let missing = dir.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
    DirBuilder::new().recursive(true).mode(SHARED_MODE).create(dir)?;
    let path = dir.canonicalize()?;
    if is_shared {
        for path in path.ancestors().take(missing.max(1)) {
            let mode = fs::metadata(path)?.mode();
            if mode & 0o011 != 0o011 {
                fs::set_permissions(path, Permissions::from_mode(mode | 0o011))?;
            }
        }
    }
    access(&path, Access::WRITE_OK | Access::EXEC_OK)?;
    Ok(path)
}
