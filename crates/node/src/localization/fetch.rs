//! Runs a fetch with the rights of the user who asked for it.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mohair_isolate::{FileError, Files};
use mohair_storage::{Fetch, FetchError, Location, Stores};
use serde::{Deserialize, Serialize};

use crate::blocking::LongWorkPool;
use crate::deletion::DeletionService;
use crate::helper::{self, HelperError, HelperTask, ReportedError};

/// Bounds the size that a helper process reports. It is more than any disk holds, and small enough to add up.
const BYTES_MAX: u64 = 1 << 44;

/// The copies and unpacks that run in the daemon itself.
static LOCAL_FETCHES: LongWorkPool = LongWorkPool::new(16);

/// Why a file did not reach a cache.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DownloadError {
    #[error("cannot fetch {location}: {cause}")]
    CacheDir { location: Box<Location>, cause: FileError },
    #[error("cannot fetch {location}: {cause}")]
    Helper { location: Box<Location>, cause: HelperError },
    #[error(transparent)]
    InHelper(#[from] ReportedError),
    #[error(transparent)]
    InDaemon(#[from] FetchError),
}

/// One fetch into `dir`. It runs in a helper process, unless the daemon can read the file itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct FetchTask {
    fetch: Fetch,
    stores: Stores,
    dir: PathBuf,
}

/// A fetched file in a directory of its own, which is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct Download {
    /// The file, or the directory that it was unpacked into.
    pub path: PathBuf,
    pub bytes: u64,
    pub dir: PathBuf,
    owner: Files,
    deletions: DeletionService,
    deletion_delay: Duration,
}

/// Tells a fetch on another thread that nobody waits for it any more.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Download {
    /// Fetches into `dir`, whose parent exists and belongs to `owner`. Dropping the future stops the fetch.
    pub(crate) async fn run(
        fetch: &Fetch,
        stores: Stores,
        dir: PathBuf,
        owner: Files,
        daemon: &Files,
        deletions: DeletionService,
    ) -> Result<Self, DownloadError> {
        let path = dir.join(fetch.location.file_name());
        let relay = stores.relay_for(&fetch.location);
        let task = FetchTask { fetch: fetch.clone(), stores: stores.without_secrets(), dir: dir.clone() };
        let mut download = Self { path, bytes: 0, dir, owner, deletions, deletion_delay: Duration::ZERO };
        if !download.owner.is_in_process() || !fetch.location.is_local() {
            let reply = helper::run_with_relay(&task, &download.owner, relay, daemon).await;
            let bytes = reply.map_err(|cause| DownloadError::Helper {
                location: fetch.location.clone().into(),
                cause,
            })??;
            download.bytes = bytes.min(BYTES_MAX);
            return Ok(download);
        }
        let cancel = CancelOnDrop::default();
        let cancelled = cancel.0.clone();
        LOCAL_FETCHES
            .run(move || {
                download.bytes = task.fetch.run(&task.stores, &task.dir, &cancelled)?;
                Ok(download)
            })
            .await
    }

    /// Delays the file's deletion, so that it stays for as long as the working directories that link to it.
    pub(crate) fn kept_for(mut self, delay: Duration) -> Self {
        self.deletion_delay = delay;
        self
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.deletions.remove(std::mem::take(&mut self.dir), Some(&self.owner), self.deletion_delay);
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl HelperTask for FetchTask {
    const ARGUMENT: &str = "--internal-fetch";
    type Reply = u64;

    fn perform(self, relay: Option<UnixStream>) -> Result<u64, ReportedError> {
        let stores = self.stores.through(relay);
        self.fetch.run(&stores, &self.dir, &AtomicBool::new(false)).map_err(ReportedError::new)
    }
}
