//! Runs a fetch with the rights of the user who asked for it.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_storage::{Fetch, Stores};
use serde::{Deserialize, Serialize};

use crate::blocking::LongWork;
use crate::errand::{self, Errand};
use crate::janitor::Janitor;

/// More than any disk holds, and small enough to add up.
const BYTES_MAX: u64 = 1 << 44;

/// The copies and unpacks that run in the daemon itself.
static LOCAL_FETCHES: LongWork = LongWork::new(16);

#[derive(Serialize, Deserialize)]
pub(crate) struct Fetching {
    fetch: Fetch,
    stores: Stores,
    folder: PathBuf,
}

/// A fetch's folder, which is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct Download {
    /// The file, or the folder that it was unpacked into.
    pub path: PathBuf,
    pub bytes: u64,
    pub folder: PathBuf,
    owner: Files,
    janitor: Janitor,
    deletion_delay: Duration,
}

/// Tells a fetch on another thread that nobody waits for it any more.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Download {
    /// Fetches into `folder`, whose parent exists and belongs to `owner`. Dropping the future stops the fetch.
    pub(crate) async fn run(
        fetch: &Fetch,
        stores: Stores,
        folder: PathBuf,
        owner: Files,
        daemon: &Files,
        janitor: Janitor,
    ) -> Result<Self, String> {
        let path = folder.join(fetch.location.file_name());
        let relay = stores.relay_for(&fetch.location);
        let fetching =
            Fetching { fetch: fetch.clone(), stores: stores.without_secrets(), folder: folder.clone() };
        let mut download = Self { path, bytes: 0, folder, owner, janitor, deletion_delay: Duration::ZERO };
        if !download.owner.is_in_process() || !fetch.location.is_local() {
            let reply = errand::send_with_relay(&fetching, &download.owner, relay, daemon).await;
            let bytes = reply.map_err(|error| format!("cannot fetch {}: {error}", fetch.location))??;
            download.bytes = bytes.min(BYTES_MAX);
            return Ok(download);
        }
        let cancel = CancelOnDrop::default();
        let cancelled = cancel.0.clone();
        LOCAL_FETCHES
            .run(move || {
                download.bytes = fetching.run(&cancelled)?;
                Ok(download)
            })
            .await
    }

    /// Delays the deletion, as for the working folders that link here.
    pub(crate) fn kept_for(mut self, delay: Duration) -> Self {
        self.deletion_delay = delay;
        self
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.janitor.remove(std::mem::take(&mut self.folder), Some(&self.owner), self.deletion_delay);
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Errand for Fetching {
    const ARGUMENT: &str = "--internal-fetch";
    type Reply = u64;

    fn perform(self, relay: Option<UnixStream>) -> Result<u64, String> {
        Self { stores: self.stores.through(relay), ..self }.run(&AtomicBool::new(false))
    }
}

impl Fetching {
    fn run(&self, cancelled: &AtomicBool) -> Result<u64, String> {
        self.fetch.run(&self.stores, &self.folder, cancelled).map_err(|error| error.to_string())
    }
}
