//! Fetched files, shared by the containers that ask for the same one.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mohair_storage::Fetch;
use tokio::sync::OnceCell;

use super::fetch::{Download, DownloadError};
use crate::sync::lock;

/// What the smallest entry takes on a disk: a directory and one block.
const ENTRY_BYTES_MIN: u64 = 8 << 10;

/// A cache of fetched files that evicts the least recently used. A container calls [`Cache::pin`] for each of
/// its files, and holds the pins while it runs.
///
/// The node has one cache for PUBLIC and PRIVATE files, and each application has one for its own files.
#[derive(Debug)]
pub(crate) struct Cache {
    target_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CacheKey {
    /// The submitter, unless the file is public.
    pub user: Option<String>,
    pub fetch: Fetch,
}

/// Keeps a cached file on the disk until this is dropped.
#[derive(Debug)]
pub(crate) struct CachePin {
    pub path: PathBuf,
    /// The directory that holds `path` and nothing else.
    pub dir: PathBuf,
    pub bytes: u64,
    pub was_cached: bool,
    _slot: Arc<Slot>,
}

/// The result of one download, shared by all who waited for it.
type Slot = OnceCell<Result<Download, Arc<DownloadError>>>;

#[derive(Debug, Default)]
struct Contents {
    entries: HashMap<CacheKey, Entry>,
    bytes: u64,
}

#[derive(Debug)]
struct Entry {
    /// Every other holder of the slot is a pin, or a caller that is waiting for one.
    slot: Arc<Slot>,
    bytes: u64,
    last_used: Instant,
}

impl Cache {
    pub(crate) fn new(target_bytes: u64) -> Self {
        Self { target_bytes, contents: Mutex::default() }
    }

    /// Pins the cached copy of a file, or else the result of `download`.
    ///
    /// Of callers that come together, one downloads and all get its result. If that caller is dropped, the
    /// next takes over. A failure is not remembered.
    pub(crate) async fn pin(
        &self,
        key: &CacheKey,
        download: impl Future<Output = Result<Download, DownloadError>>,
    ) -> Result<CachePin, Arc<DownloadError>> {
        let slot = lock(&self.contents).slot(key);
        let was_cached = slot.initialized();
        let result = slot.get_or_init(|| async { download.await.map_err(Arc::new) }).await;
        let mut contents = lock(&self.contents);
        let is_listed = contents.entries.get(key).is_some_and(|entry| Arc::ptr_eq(&entry.slot, &slot));
        match result {
            Ok(download) => {
                if is_listed {
                    contents.set_bytes(key, download.bytes.max(ENTRY_BYTES_MIN));
                    contents.trim(self.target_bytes);
                }
                Ok(CachePin {
                    path: download.path.clone(),
                    dir: download.dir.clone(),
                    bytes: download.bytes,
                    was_cached,
                    _slot: slot.clone(),
                })
            }
            Err(error) => {
                if is_listed {
                    contents.remove(key);
                }
                Err(error.clone())
            }
        }
    }

    /// Deletes files that are not pinned, least recently used first, until the cache is within its target.
    pub(crate) fn trim(&self) {
        lock(&self.contents).trim(self.target_bytes);
    }

    /// Deletes the files in `dir` that are not pinned, and returns their size.
    pub(crate) fn evict_under(&self, dir: &Path) -> u64 {
        let Contents { entries, bytes } = &mut *lock(&self.contents);
        let is_inside = |entry: &Entry| entry.path().is_some_and(|path| path.starts_with(dir));
        let evicted = entries.extract_if(|_, entry| entry.is_unused() && is_inside(entry));
        let freed: u64 = evicted.map(|(_, entry)| entry.bytes).sum();
        *bytes -= freed;
        freed
    }

    pub(crate) fn clear(&self) {
        *lock(&self.contents) = Contents::default();
    }
}

impl Entry {
    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.slot) == 1
    }

    /// The file's path, once it has been fetched.
    fn path(&self) -> Option<&Path> {
        Some(&self.slot.get()?.as_ref().ok()?.path)
    }
}

impl Contents {
    fn slot(&mut self, key: &CacheKey) -> Arc<Slot> {
        // The file's owner, or a cleaner of /tmp, may have deleted it.
        if self.entries.get(key).and_then(Entry::path).is_some_and(is_gone) {
            self.remove(key);
        }
        let last_used = Instant::now();
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            // An entry is charged from the start, so that trimming also finds those whose download was
            // abandoned.
            self.bytes += ENTRY_BYTES_MIN;
            Entry { slot: Arc::default(), bytes: ENTRY_BYTES_MIN, last_used }
        });
        entry.last_used = last_used;
        entry.slot.clone()
    }

    fn set_bytes(&mut self, key: &CacheKey, bytes: u64) {
        if let Some(entry) = self.entries.get_mut(key) {
            self.bytes = self.bytes - entry.bytes + bytes;
            entry.bytes = bytes;
        }
    }

    fn remove(&mut self, key: &CacheKey) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes);
    }

    fn trim(&mut self, target_bytes: u64) {
        let Some(mut excess) = self.bytes.checked_sub(target_bytes) else { return };
        let mut unused: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.is_unused()).collect();
        unused.sort_unstable_by_key(|(_, entry)| entry.last_used);
        let mut evicted = Vec::new();
        for (key, entry) in unused {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(entry.bytes);
            evicted.push(key.clone());
        }
        evicted.iter().for_each(|key| self.remove(key));
    }
}

/// A file at which the daemon is not allowed to look does not count as gone.
fn is_gone(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied)
}
