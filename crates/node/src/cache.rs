//! Fetched files, shared by the containers that ask for the same one.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mohair_storage::Fetch;
use tokio::sync::OnceCell;

use crate::fetch::Download;
use crate::lock;

/// What the smallest entry takes on a disk: a folder and one block.
const ENTRY_BYTES_MIN: u64 = 8 << 10;

#[derive(Debug)]
pub(crate) struct Cache {
    target_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// The submitter, unless the file is public.
    pub user: Option<String>,
    pub fetch: Fetch,
}

/// Keeps a file on the disk.
#[derive(Debug)]
pub(crate) struct Lease {
    pub path: PathBuf,
    /// Holds `path`, and nothing else.
    pub folder: PathBuf,
    pub bytes: u64,
    pub was_cached: bool,
    _slot: Arc<Slot>,
}

type Slot = OnceCell<Result<Download, String>>;

#[derive(Debug, Default)]
struct Contents {
    entries: HashMap<Key, Entry>,
    bytes: u64,
}

#[derive(Debug)]
struct Entry {
    /// Every other holder is a lease, or is waiting for one.
    slot: Arc<Slot>,
    bytes: u64,
    last_leased: Instant,
}

impl Cache {
    pub(crate) fn new(target_bytes: u64) -> Self {
        Self { target_bytes, contents: Mutex::default() }
    }

    /// The cached copy, or else the result of `download`.
    ///
    /// Of callers that come together, one downloads and all get its result. If that one is dropped, the
    /// next takes over. A failure is not remembered.
    pub(crate) async fn lease(
        &self,
        key: &Key,
        download: impl Future<Output = Result<Download, String>>,
    ) -> Result<Lease, String> {
        let slot = lock(&self.contents).slot(key);
        let was_cached = slot.initialized();
        let result = slot.get_or_init(|| download).await;
        let mut contents = lock(&self.contents);
        let is_listed = contents.entries.get(key).is_some_and(|entry| Arc::ptr_eq(&entry.slot, &slot));
        match result {
            Ok(download) => {
                if is_listed {
                    contents.set_bytes(key, download.bytes.max(ENTRY_BYTES_MIN));
                    contents.trim(self.target_bytes);
                }
                Ok(Lease {
                    path: download.path.clone(),
                    folder: download.folder.clone(),
                    bytes: download.bytes,
                    was_cached,
                    _slot: slot.clone(),
                })
            }
            Err(why) => {
                if is_listed {
                    contents.remove(key);
                }
                Err(why.clone())
            }
        }
    }

    /// Deletes files that nobody holds, least recently leased first, until the cache is within its target.
    pub(crate) fn trim(&self) {
        lock(&self.contents).trim(self.target_bytes);
    }

    /// Deletes the files in `folder` that nobody holds. Returns their size.
    pub(crate) fn vacate(&self, folder: &Path) -> u64 {
        let Contents { entries, bytes } = &mut *lock(&self.contents);
        let is_inside = |entry: &Entry| entry.path().is_some_and(|path| path.starts_with(folder));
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

    /// `None` until it has been fetched.
    fn path(&self) -> Option<&Path> {
        Some(&self.slot.get()?.as_ref().ok()?.path)
    }
}

impl Contents {
    fn slot(&mut self, key: &Key) -> Arc<Slot> {
        // Its owner, or a cleaner of /tmp, may have deleted it.
        if self.entries.get(key).and_then(Entry::path).is_some_and(is_gone) {
            self.remove(key);
        }
        let last_leased = Instant::now();
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            // Charged from the start, so that trimming also finds entries whose download was abandoned.
            self.bytes += ENTRY_BYTES_MIN;
            Entry { slot: Arc::default(), bytes: ENTRY_BYTES_MIN, last_leased }
        });
        entry.last_leased = last_leased;
        entry.slot.clone()
    }

    fn set_bytes(&mut self, key: &Key, bytes: u64) {
        if let Some(entry) = self.entries.get_mut(key) {
            self.bytes = self.bytes - entry.bytes + bytes;
            entry.bytes = bytes;
        }
    }

    fn remove(&mut self, key: &Key) {
        self.bytes -= self.entries.remove(key).map_or(0, |entry| entry.bytes);
    }

    fn trim(&mut self, target_bytes: u64) {
        let Some(mut excess) = self.bytes.checked_sub(target_bytes) else { return };
        let mut unused: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.is_unused()).collect();
        unused.sort_unstable_by_key(|(_, entry)| entry.last_leased);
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

/// The daemon may not be allowed to look, which proves nothing.
fn is_gone(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied)
}
