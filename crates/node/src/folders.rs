//! The node's folders. The layout is Hadoop's, since jobs and operators rely on it:
//!
//! ```text
//! <local>/filecache/<n>/                                      PUBLIC files
//! <local>/usercache/<user>/filecache/<n>/                     PRIVATE files
//! <local>/usercache/<user>/appcache/<application>/filecache/  APPLICATION files
//! <local>/usercache/<user>/appcache/<application>/<container>/
//! <log>/<application>/<container>/
//! ```

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mohair_isolate::{FILE_CACHE, lock_within};
use mohair_model::{ApplicationId, Sourced, Timestamp};
use rustix::fs::{Access, access};
use rustix::process::geteuid;

use crate::StartError;
use crate::janitor::Janitor;
use crate::settings::FolderSettings;

/// The mode of every folder that belongs to one user.
pub(crate) const PRIVATE: u32 = 0o700;
/// The mode of the daemon's folders that containers pass through.
pub(crate) const SHARED: u32 = 0o755;

const USER_CACHE: &str = "usercache";
const APPLICATION_CACHE: &str = "appcache";
const STATE: &str = "mohair-state";
/// Follows the name of a folder that is waiting to be deleted. Hadoop's nodes use the same mark.
const DOOMED: &str = "_DEL_";
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Some or all of the configured folders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roots {
    pub local: Vec<PathBuf>,
    pub logs: Vec<PathBuf>,
}

/// What an earlier node left that is still in use.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    pub submitters: BTreeMap<ApplicationId, String>,
    /// Folders in the PUBLIC and PRIVATE caches.
    pub cached: HashSet<PathBuf>,
    /// When these applications ended, which is when the retention of their logs began.
    pub ended: BTreeMap<ApplicationId, Timestamp>,
}

pub(crate) fn public_cache(local: &Path) -> PathBuf {
    local.join(FILE_CACHE)
}

pub(crate) fn of_user(local: &Path, user: &str) -> PathBuf {
    local.join(USER_CACHE).join(user)
}

pub(crate) fn of_application(local: &Path, user: &str, id: ApplicationId) -> PathBuf {
    of_user(local, user).join(format!("{APPLICATION_CACHE}/{id}"))
}

/// The cache inside the folder of a user or an application.
pub(crate) fn cache_in(folder: &Path) -> PathBuf {
    folder.join(FILE_CACHE)
}

pub(crate) fn logs_of(logs: &Path, id: ApplicationId) -> PathBuf {
    logs.join(id.to_string())
}

impl Roots {
    /// Makes the folders that are missing, and returns them all with a place for the records of a launcher
    /// that has no `state` folder.
    ///
    /// One bad disk among several is left to the disk checks, which watch for its return.
    pub(crate) fn create(
        settings: &FolderSettings,
        state: Option<&PathBuf>,
        is_shared: bool,
    ) -> Result<(Self, PathBuf), StartError> {
        let is_used = |parent: &Path| {
            settings
                .local
                .value
                .iter()
                .chain(&settings.logs.value)
                .chain(state)
                .any(|it| it.starts_with(parent))
        };
        if let Some(Sourced { value: path, origin }) = &settings.guessable
            && is_used(path)
        {
            let unusable = |cause| StartError::Folder { path: path.clone(), origin: origin.clone(), cause };
            create_as_own(path, is_shared).map_err(unusable)?;
        }
        let (local, first_usable) = create_each(&settings.local, is_shared)?;
        let (logs, _) = create_each(&settings.logs, is_shared)?;
        Ok((Self { local, logs }, first_usable.join(STATE)))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.local.iter().chain(&self.logs)
    }

    /// A second node in the same local folders would delete this one's files.
    pub(crate) fn lock(&self, settings: &FolderSettings) -> Result<Vec<File>, StartError> {
        let lock = |(path, folder): (&PathBuf, File)| match lock_within(&folder, LOCK_PATIENCE) {
            true => Ok(folder),
            false => Err(StartError::InUse { path: path.clone(), origin: settings.local.origin.clone() }),
        };
        self.local.iter().filter_map(|path| Some((path, File::open(path).ok()?))).map(lock).collect()
    }

    /// Has what an earlier node left deleted in the background, whoever owns it, unless it is to be `kept`.
    /// Old logs get what remains of their retention, unless they are still `owed` to the log store.
    pub(crate) fn clear_leftovers(
        &self,
        settings: &FolderSettings,
        janitor: &Janitor,
        kept: &Kept,
        owed: impl Fn(ApplicationId) -> bool,
    ) {
        for path in self.local.iter().flat_map(|local| kept.leftovers(local)) {
            janitor.remove(path, None, settings.deletion_delay);
        }
        for (name, entry) in self.logs.iter().flat_map(|logs| entries(logs)) {
            let Some(id) = name.parse().ok().filter(|id| !owed(*id) && !kept.submitters.contains_key(id))
            else {
                continue;
            };
            let by_folder = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            let age = kept.ended.get(&id).map(|&at| crate::now().since(at)).or_else(by_folder);
            janitor.remove(
                entry.path(),
                None,
                settings.log_retention.saturating_sub(age.unwrap_or_default()),
            );
        }
    }
}

impl Kept {
    /// Those whose names are about to be used again are renamed first.
    fn leftovers(&self, local: &Path) -> Vec<PathBuf> {
        let names = [FILE_CACHE, USER_CACHE, "nmPrivate"];
        let mut leftovers = Vec::new();
        for (name, entry) in entries(local) {
            let is_ours = names.contains(&name.split(DOOMED).next().unwrap_or_default());
            match &*name {
                FILE_CACHE if !self.cached.is_empty() => leftovers.extend(self.unused(&entry.path())),
                USER_CACHE if !self.submitters.is_empty() => {
                    leftovers
                        .extend(entries(&entry.path()).flat_map(|(user, it)| self.of_user(&user, it.path())));
                }
                _ if is_ours => leftovers.extend(set_aside(&name, entry.path())),
                _ => {}
            }
        }
        leftovers
    }

    fn of_user(&self, user: &str, folder: PathBuf) -> Vec<PathBuf> {
        if !self.submitters.values().any(|submitter| submitter == user) {
            return Vec::from_iter(set_aside(user, folder));
        }
        let is_kept = |name: &str| name.parse().is_ok_and(|id| self.submitters.contains_key(&id));
        let gone = entries(&folder.join(APPLICATION_CACHE)).filter(|(name, _)| !is_kept(name));
        gone.map(|(_, entry)| entry.path()).chain(self.unused(&cache_in(&folder))).collect()
    }

    fn unused(&self, cache: &Path) -> Vec<PathBuf> {
        entries(cache).map(|(_, entry)| entry.path()).filter(|path| !self.cached.contains(path)).collect()
    }
}

fn set_aside(name: &str, path: PathBuf) -> Option<PathBuf> {
    if name.contains(DOOMED) {
        return Some(path);
    }
    let aside = path.with_file_name(format!("{name}{DOOMED}{}", crate::now().0));
    let renamed = fs::rename(&path, &aside);
    renamed
        .inspect_err(|error| tracing::warn!("cannot clear {}: {error}", path.display()))
        .ok()
        .map(|()| aside)
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
    // Listed first, since the caller may rename them.
    let entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
    entries.into_iter().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}

/// Returns every folder as an absolute path, and the first that works.
fn create_each(
    folders: &Sourced<Vec<PathBuf>>,
    is_shared: bool,
) -> Result<(Vec<PathBuf>, PathBuf), StartError> {
    let (mut all, mut usable, mut failure) = (Vec::new(), None, io::ErrorKind::NotFound.into());
    for folder in &folders.value {
        let path = match create(folder, is_shared) {
            Ok(path) => {
                usable.get_or_insert_with(|| path.clone());
                path
            }
            Err(error) => {
                failure = error;
                std::path::absolute(folder).unwrap_or_else(|_| folder.clone())
            }
        };
        if !all.contains(&path) {
            all.push(path);
        }
    }
    match usable {
        Some(usable) => Ok((all, usable)),
        None => {
            let path = folders.value.last().cloned().unwrap_or_default();
            Err(StartError::Folder { path, origin: folders.origin.clone(), cause: failure })
        }
    }
}

/// Whoever owns a parent of the node's folders can put a script of their own in a container's place.
fn create_as_own(folder: &Path, is_shared: bool) -> io::Result<()> {
    if folder.symlink_metadata().is_err() {
        create(folder, is_shared)?;
    }
    match folder.symlink_metadata()?.uid() {
        owner if owner == 0 || owner == geteuid().as_raw() => Ok(()),
        owner => Err(io::Error::other(format!("it belongs to another user, with uid {owner}"))),
    }
}

/// `is_shared` says that other users have to pass through it.
fn create(folder: &Path, is_shared: bool) -> io::Result<PathBuf> {
    let missing =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
    DirBuilder::new().recursive(true).mode(SHARED).create(folder)?;
    let path = folder.canonicalize()?;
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
