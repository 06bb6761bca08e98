//! Clears away what the previous run left on the disks.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use mohair_isolate::FILE_CACHE;
use mohair_model::{ApplicationId, Timestamp};

use super::layout::{APPLICATION_CACHE, USER_CACHE, cache_in};
use super::roots::Roots;
use crate::clock::now;
use crate::deletion::DeletionService;
use crate::settings::DirSettings;

/// Follows the name of a directory that is waiting to be deleted. Hadoop's nodes use the same mark.
const DELETION_MARK: &str = "_DEL_";

/// The files of the previous run that are still in use. Everything else in the roots is a leftover.
#[derive(Debug, Default)]
pub(crate) struct RetainedFiles {
    /// The applications that are still running, each with its submitter.
    pub submitters: BTreeMap<ApplicationId, String>,
    /// Directories in the PUBLIC and PRIVATE caches.
    pub cached: HashSet<PathBuf>,
    /// When these applications ended, which is when the retention of their logs began.
    pub ended: BTreeMap<ApplicationId, Timestamp>,
}

impl RetainedFiles {
    /// Has every leftover deleted in the background, whoever owns it. Old logs get what remains of their
    /// retention, and those that await their upload stay.
    pub(crate) fn delete_leftovers(
        &self,
        roots: &Roots,
        settings: &DirSettings,
        deletions: &DeletionService,
        is_upload_pending: impl Fn(ApplicationId) -> bool,
    ) {
        for path in roots.local.iter().flat_map(|local| self.leftovers(local)) {
            deletions.remove(path, None, settings.deletion_delay);
        }
        for (name, entry) in roots.logs.iter().flat_map(|logs| entries(logs)) {
            let Ok(id) = name.parse() else { continue };
            if is_upload_pending(id) || self.submitters.contains_key(&id) {
                continue;
            }
            let age_of_dir = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            let age = self.ended.get(&id).map(|&at| now().since(at)).or_else(age_of_dir);
            deletions.remove(
                entry.path(),
                None,
                settings.log_retention.saturating_sub(age.unwrap_or_default()),
            );
        }
    }

    /// The leftovers in one local root. Those whose names are about to be used again are renamed first.
    fn leftovers(&self, local: &Path) -> Vec<PathBuf> {
        let names = [FILE_CACHE, USER_CACHE, "nmPrivate"];
        let mut leftovers = Vec::new();
        for (name, entry) in entries(local) {
            let is_ours = names.contains(&name.split(DELETION_MARK).next().unwrap_or_default());
            match &*name {
                FILE_CACHE if !self.cached.is_empty() => leftovers.extend(self.unused(&entry.path())),
                USER_CACHE if !self.submitters.is_empty() => {
                    for (user, user_entry) in entries(&entry.path()) {
                        leftovers.extend(self.leftovers_of_user(&user, user_entry.path()));
                    }
                }
                _ if is_ours => leftovers.extend(mark_for_deletion(&name, entry.path())),
                _ => {}
            }
        }
        leftovers
    }

    fn leftovers_of_user(&self, user: &str, dir: PathBuf) -> Vec<PathBuf> {
        if !self.submitters.values().any(|submitter| submitter == user) {
            return Vec::from_iter(mark_for_deletion(user, dir));
        }
        let is_retained = |name: &str| name.parse().is_ok_and(|id| self.submitters.contains_key(&id));
        let gone = entries(&dir.join(APPLICATION_CACHE)).filter(|(name, _)| !is_retained(name));
        gone.map(|(_, entry)| entry.path()).chain(self.unused(&cache_in(&dir))).collect()
    }

    fn unused(&self, cache: &Path) -> Vec<PathBuf> {
        entries(cache).map(|(_, entry)| entry.path()).filter(|path| !self.cached.contains(path)).collect()
    }
}

/// Renames a directory, and returns its new path.
fn mark_for_deletion(name: &str, path: PathBuf) -> Option<PathBuf> {
    if name.contains(DELETION_MARK) {
        return Some(path);
    }
    let marked = path.with_file_name(format!("{name}{DELETION_MARK}{}", now().0));
    let renamed = fs::rename(&path, &marked);
    renamed.inspect_err(|error| tracing::warn!("cannot clear {}: {error}", path.display())).ok()?;
    Some(marked)
}

fn entries(dir: &Path) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
    // The entries are listed first, because the caller may rename them.
    let entries: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().collect();
    entries.into_iter().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}
