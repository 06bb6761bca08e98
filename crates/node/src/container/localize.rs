//! Gets a container's files from the caches, and links them into its working folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::{FileError, FileOp, Files};
use mohair_storage::Fetch;
use mohair_wire::proto::LocalResourceVisibility as Visibility;

use super::spec::Resource;
use super::{Failure, Runner, Workspace};
use crate::application::Application;
use crate::blocking;
use crate::cache::{Key, Lease};
use crate::fetch::Download;
use crate::folders::{self, PRIVATE, SHARED};

/// As the last part of a link's name: link each entry of the folder. MapReduce sends its `-libjars` so.
const WILDCARD: &str = "*";

impl Runner {
    /// One at a time, so that a container with many files takes no more of the disks than any other.
    pub(super) async fn localize(
        &self,
        resources: Vec<Resource>,
        application: &Arc<Application>,
        workspace: &Workspace,
    ) -> Result<Vec<Lease>, Failure> {
        if resources.is_empty() {
            return Ok(Vec::new());
        }
        let (mut leases, mut links) = (Vec::new(), Vec::new());
        for Resource { link, location, modified_ms, treatment, visibility } in resources {
            let public = visibility == Visibility::Public;
            let unpacked_bytes_max = self.settings.folders.unpacked_bytes_max;
            let key = Key {
                user: (!public).then(|| application.submitter.clone()),
                fetch: Fetch { location, modified_ms, treatment, public, unpacked_bytes_max },
            };
            let cache = if visibility == Visibility::Application { &application.cache } else { &*self.cache };
            let download = self.download(&key.fetch, visibility, application, workspace);
            let lease = cache.lease(&key, download).await.map_err(Failure::Fetch)?;
            links.push((lease.path.clone(), link));
            leases.push(lease);
        }
        let (files, work_dir) = (workspace.files.clone(), workspace.work_dir.clone());
        blocking(move || link_all(&files, work_dir, links)).await?;
        Ok(leases)
    }

    async fn download(
        &self,
        fetch: &Fetch,
        visibility: Visibility,
        application: &Arc<Application>,
        workspace: &Workspace,
    ) -> Result<Download, String> {
        let serial = self.next_serial();
        let local = &workspace.roots.local[serial % workspace.roots.local.len()];
        // The daemon owns public files, so that no user can change what another runs.
        let (owner, cache) = match visibility {
            Visibility::Public => (&self.own_files, folders::public_cache(local)),
            Visibility::Private => {
                (&workspace.files, folders::cache_in(&folders::of_user(local, &application.submitter)))
            }
            Visibility::Application => (&workspace.files, folders::cache_in(&application.folder_in(local))),
        };
        let stores = self.settings.stores.as_user(&application.submitter);
        let (folder, files, application) =
            (cache.join(serial.to_string()), owner.clone(), application.clone());
        let made = blocking(move || {
            // Held, so that its folder is not made again after it was deleted.
            let _application = application;
            match visibility {
                Visibility::Public => files.claim_dir(&cache, SHARED),
                Visibility::Private | Visibility::Application => files.create_dir(&cache, PRIVATE),
            }
        });
        made.await.map_err(|error| format!("cannot fetch {}: {error}", fetch.location))?;
        let download =
            Download::run(fetch, stores, folder, owner.clone(), &self.own_files, self.janitor.clone())
                .await?;
        Ok(match visibility {
            Visibility::Application => download.kept_for(self.settings.folders.deletion_delay),
            Visibility::Public | Visibility::Private => download,
        })
    }
}

/// The value of `LOCALIZATION_COUNTERS`, which MapReduce shows among a job's counters.
pub(super) fn counters(leases: &[Lease], took: Duration) -> String {
    let of_kind = |was_cached| leases.iter().filter(move |lease| lease.was_cached == was_cached);
    let [bytes_fetched, bytes_cached] =
        [false, true].map(|kind| of_kind(kind).map(|it| it.bytes).sum::<u64>());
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
