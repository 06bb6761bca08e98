//! Gets a container's files from the caches, and links them into its working directory.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use mohair_isolate::{FileError, FileOp, Files};
use mohair_storage::{Fetch, Stores};
use mohair_wire::proto::LocalResourceVisibility as Visibility;

use super::failure::LaunchFailure;
use super::spec::Resource;
use super::workspace::Workspace;
use crate::application::Application;
use crate::blocking::blocking;
use crate::deletion::DeletionService;
use crate::dirs::{self, PRIVATE_MODE, SHARED_MODE};
use crate::localization::{Cache, CacheKey, CachePin, Download, DownloadError};
use crate::settings::Settings;

/// A link whose name ends in this stands for a link to each entry of the directory. MapReduce sends its
/// `-libjars` in this way.
const WILDCARD: &str = "*";

/// Chooses the cache, the directory and the user for each of a container's files, by the file's visibility.
#[derive(Debug)]
pub(crate) struct Localizer {
    /// The cache of PUBLIC and PRIVATE files.
    pub cache: Arc<Cache>,
    stores: Stores,
    daemon_files: Files,
    deletions: DeletionService,
    unpacked_bytes_max: u64,
    deletion_delay: Duration,
    /// The number of the next download, which names its directory and chooses its disk.
    next_serial: AtomicUsize,
}

impl Localizer {
    /// No directory in the caches may have a number as high as `first_serial`.
    pub(crate) fn new(
        settings: &Settings,
        daemon_files: Files,
        deletions: DeletionService,
        first_serial: usize,
    ) -> Self {
        Self {
            cache: Arc::new(Cache::new(settings.dirs.cache_bytes)),
            stores: settings.stores.clone(),
            daemon_files,
            deletions,
            unpacked_bytes_max: settings.dirs.unpacked_bytes_max,
            deletion_delay: settings.dirs.deletion_delay,
            next_serial: first_serial.into(),
        }
    }

    /// Fetches one file at a time, so that a container with many takes no more of the disks than any other.
    pub(super) async fn localize(
        &self,
        resources: Vec<Resource>,
        application: &Arc<Application>,
        workspace: &Workspace,
    ) -> Result<Vec<CachePin>, LaunchFailure> {
        if resources.is_empty() {
            return Ok(Vec::new());
        }
        let mut pins = Vec::new();
        let mut links = Vec::new();
        for Resource { link, location, modified_ms, treatment, visibility } in resources {
            let public = visibility == Visibility::Public;
            let unpacked_bytes_max = self.unpacked_bytes_max;
            let key = CacheKey {
                user: (!public).then(|| application.submitter().to_owned()),
                fetch: Fetch { location, modified_ms, treatment, public, unpacked_bytes_max },
            };
            let cache = if visibility == Visibility::Application { &application.cache } else { &*self.cache };
            let download = self.download(&key.fetch, visibility, application, workspace);
            let pin = cache.pin(&key, download).await?;
            links.push((pin.path.clone(), link));
            pins.push(pin);
        }
        let files = workspace.files.clone();
        let work_dir = workspace.work_dir.clone();
        blocking(move || link_all(&files, work_dir, links)).await?;
        Ok(pins)
    }

    async fn download(
        &self,
        fetch: &Fetch,
        visibility: Visibility,
        application: &Arc<Application>,
        workspace: &Workspace,
    ) -> Result<Download, DownloadError> {
        let serial = self.next_serial.fetch_add(1, Ordering::Relaxed);
        let local = &workspace.roots.local[serial % workspace.roots.local.len()];
        // The daemon owns public files, so that no user can change what another runs.
        let (owner, cache) = match visibility {
            Visibility::Public => (&self.daemon_files, dirs::public_cache(local)),
            Visibility::Private => {
                (&workspace.files, dirs::cache_in(&dirs::user_dir(local, application.submitter())))
            }
            Visibility::Application => (&workspace.files, dirs::cache_in(&application.dir_in(local))),
        };
        let dir = cache.join(serial.to_string());
        let files = owner.clone();
        let create_cache = move |_: &Application| match visibility {
            Visibility::Public => files.claim_dir(&cache, SHARED_MODE),
            Visibility::Private | Visibility::Application => files.create_dir(&cache, PRIVATE_MODE),
        };
        let created = application.write_dirs(create_cache).await;
        created
            .map_err(|cause| DownloadError::CacheDir { location: fetch.location.clone().into(), cause })?;

        let stores = self.stores.as_user(application.submitter());
        let download =
            Download::run(fetch, stores, dir, owner.clone(), &self.daemon_files, self.deletions.clone())
                .await?;
        Ok(match visibility {
            Visibility::Application => download.kept_for(self.deletion_delay),
            Visibility::Public | Visibility::Private => download,
        })
    }
}

/// The value of `LOCALIZATION_COUNTERS`, which MapReduce shows among a job's counters.
pub(super) fn counters(pins: &[CachePin], took: Duration) -> String {
    let of_kind = |was_cached| pins.iter().filter(move |pin| pin.was_cached == was_cached);
    let [bytes_fetched, bytes_cached] =
        [false, true].map(|kind| of_kind(kind).map(|pin| pin.bytes).sum::<u64>());
    let [fetched, cached] = [false, true].map(|kind| of_kind(kind).count());
    format!("{bytes_fetched},{bytes_cached},{fetched},{cached},{}", took.as_millis())
}

fn link_all(files: &Files, work_dir: PathBuf, links: Vec<(PathBuf, PathBuf)>) -> Result<(), FileError> {
    let mut steps = Vec::new();
    for (target, link) in links {
        if link.ends_with(WILDCARD) {
            let link_to = |name| FileOp::Symlink { target: target.join(&name), link: work_dir.join(&name) };
            steps.extend(files.list(&target)?.into_iter().map(|entry| link_to(entry.name)));
        } else {
            steps.push(FileOp::Symlink { target, link: work_dir.join(link) });
        }
    }
    files.apply(steps)
}
