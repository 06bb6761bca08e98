//! What the containers of one application share on this node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use mohair_auth::check_user_name;
use mohair_isolate::{FileError, Files, Launcher, User, UserError};
use mohair_model::{ApplicationId, ContainerId};

use crate::aggregation::{Aggregator, PendingUpload};
use crate::blocking::blocking;
use crate::deletion::DeletionService;
use crate::dirs::{self, PRIVATE_MODE, Roots};
use crate::localization::Cache;
use crate::logs::{ApplicationLogDir, ContainerLogs};
use crate::settings::Settings;
use crate::state::{ApplicationRecord, Blob, Journal, Ownership, RunningRecord};
use crate::sync::lock;

/// An application that has had a container on this node.
///
/// 1. [`Self::start`] is called for its first container, or when a restarted node recovers it.
/// 2. Each container [acquires](Self::acquire) it when it is admitted, and [releases](Self::release) it when
///    no process of the container is left.
/// 3. [`Self::end`] is called when the ResourceManager says that it has ended, or the node shuts down.
/// 4. Once it has ended and is released by all, it [finishes](Self::finish): its directories are deleted, and
///    its logs are uploaded.
///
/// Dropping an application leaves all of that undone, for the node's next run.
#[derive(Debug)]
pub(crate) struct Application {
    pub id: ApplicationId,
    pub ownership: Ownership,
    /// The user that its containers run as, who need not be the submitter.
    pub user: User,
    /// Its files with APPLICATION visibility.
    pub cache: Cache,
    activity: Mutex<Activity>,
    stored: Mutex<Stored>,
    /// This lock is held while directories are made, so only a thread that may block takes it before the
    /// finish.
    on_disk: Mutex<OnDisk>,
    log_dirs: Mutex<Vec<Arc<ApplicationLogDir>>>,
    deletions: DeletionService,
    deletion_delay: Duration,
    log_retention: Duration,
}

/// What decides when an application finishes.
#[derive(Debug, Default)]
struct Activity {
    /// How many containers and pieces of blocking work may still write to its directories.
    writers: usize,
    has_ended: bool,
}

/// The part of an application's record that changes.
#[derive(Debug, Default)]
struct Stored {
    /// Its data for each auxiliary service, by the service's name.
    service_data: BTreeMap<String, Blob>,
    /// Whether this run has written the record as it is now.
    is_saved: bool,
}

#[derive(Debug, Default)]
struct OnDisk {
    /// Access to files as the application's user. It is `None` until a directory is first needed.
    files: Option<Files>,
    /// The roots in which the application has a directory.
    roots: Roots,
    /// This is `None` if logs are not aggregated.
    pending_upload: Option<PendingUpload>,
}

/// Why an application cannot have its directories.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DirError {
    #[error("{name:?} cannot be a user's name")]
    InvalidUserName { name: String },
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Application {
    pub(crate) fn start(
        id: ApplicationId,
        ownership: Ownership,
        settings: &Settings,
        deletions: DeletionService,
        aggregator: Option<Arc<Aggregator>>,
    ) -> Self {
        let pending_upload =
            aggregator.map(|aggregator| PendingUpload::new(aggregator, id, ownership.clone()));
        Self {
            id,
            user: settings.isolation.run_as.user(&ownership.owner),
            ownership,
            cache: Cache::new(u64::MAX),
            activity: Mutex::default(),
            stored: Mutex::default(),
            on_disk: Mutex::new(OnDisk { pending_upload, ..OnDisk::default() }),
            log_dirs: Mutex::default(),
            deletions,
            deletion_delay: settings.dirs.deletion_delay,
            log_retention: settings.dirs.log_retention,
        }
    }

    /// Keeps the application from finishing until the matching [`Self::release`].
    pub(crate) fn acquire(&self) {
        lock(&self.activity).writers += 1;
    }

    pub(crate) fn release(&self) {
        self.update_activity(|activity| activity.writers -= 1);
    }

    /// Lets the application finish, at once or at its last release. Stopping its containers is up to the
    /// caller.
    pub(crate) fn end(&self) {
        self.update_activity(|activity| activity.has_ended = true);
    }

    fn update_activity(&self, change: impl FnOnce(&mut Activity)) {
        let mut activity = lock(&self.activity);
        change(&mut activity);
        if activity.has_ended && activity.writers == 0 {
            self.finish();
        }
    }

    /// Hands the application's directories to the deletion service, and its logs to their upload.
    fn finish(&self) {
        let OnDisk { files, roots, pending_upload } = std::mem::take(&mut *lock(&self.on_disk));
        let Some(files) = files else {
            if let Some(upload) = pending_upload {
                upload.skip();
            }
            return;
        };
        for local in &roots.local {
            self.deletions.remove(self.dir_in(local), Some(&files), self.deletion_delay);
        }
        match pending_upload {
            Some(upload) => upload.start(files, roots.logs),
            None => {
                for logs in &roots.logs {
                    self.deletions.remove(dirs::logs_of(logs, self.id), Some(&files), self.log_retention);
                }
            }
        }
        self.cache.clear();
    }

    /// Runs blocking work that writes to the application's directories, for a container that has acquired it.
    ///
    /// Such work goes on when its container is stopped. The application does not finish before the work does,
    /// because a directory could otherwise be made again after its deletion.
    pub(crate) async fn write_dirs<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let application = self.clone();
        application.acquire();
        blocking(move || {
            let result = work(&application);
            application.release();
            result
        })
        .await
    }

    pub(crate) fn submitter(&self) -> &str {
        &self.ownership.owner
    }

    /// Remembers the application's data for an auxiliary service, and returns whether it has changed.
    pub(crate) fn set_service_data(&self, service: &str, data: &Bytes) -> bool {
        let mut stored = lock(&self.stored);
        if stored.service_data.get(service).is_some_and(|known| known.0 == *data) {
            return false;
        }
        // Without a copy, the data would keep the whole of its request in memory.
        stored.service_data.insert(service.to_owned(), Blob(Bytes::copy_from_slice(data)));
        stored.is_saved = false;
        true
    }

    pub(crate) fn save_if_changed(&self, journal: &Journal) {
        let mut stored = lock(&self.stored);
        if !std::mem::replace(&mut stored.is_saved, true) {
            let record = || RunningRecord::new(self.ownership.clone(), stored.service_data.clone());
            let _ = journal.put(self.id, || ApplicationRecord::Running(record()));
        }
    }

    /// The logs of container `id`, which are in `dir`. `is_awaited` says that a master will read them.
    pub(crate) fn container_logs(
        &self,
        id: ContainerId,
        dir: &Path,
        files: &Files,
        is_awaited: bool,
    ) -> Arc<ContainerLogs> {
        let dir = dir.parent().unwrap_or(dir);
        let mut log_dirs = lock(&self.log_dirs);
        let parent = log_dirs.iter().find(|known| known.dir == dir).cloned().unwrap_or_else(|| {
            let parent = Arc::new(ApplicationLogDir { files: files.clone(), dir: dir.to_owned() });
            log_dirs.push(parent.clone());
            parent
        });
        Arc::new(ContainerLogs::new(parent, id, is_awaited))
    }

    /// Gives the application a directory in each of `roots`, and returns access to them as its user. This
    /// blocks.
    pub(crate) fn create_dirs(&self, roots: &Roots, launcher: &Launcher) -> Result<Files, DirError> {
        let OnDisk { files, roots: ready, pending_upload } = &mut *lock(&self.on_disk);
        let files = match files {
            Some(files) => files,
            // The submitter's name becomes part of a path.
            None if check_user_name(self.submitter()).is_err() => {
                return Err(DirError::InvalidUserName { name: self.submitter().to_owned() });
            }
            None => files.insert(launcher.files(&self.user)?),
        };
        // Somebody may have emptied a disk since the last container.
        ready.local.retain(|local| !roots.local.contains(local) || may_exist(&self.dir_in(local)));
        ready.logs.retain(|logs| !roots.logs.contains(logs) || may_exist(&dirs::logs_of(logs, self.id)));
        for local in &roots.local {
            if !ready.local.contains(local) {
                self.deletions.cancel(self.dir_in(local));
                files.claim_dir(&dirs::user_dir(local, self.submitter()), PRIVATE_MODE)?;
                files.create_dir(&self.dir_in(local), PRIVATE_MODE)?;
                ready.local.push(local.clone());
            }
        }
        for logs in &roots.logs {
            if !ready.logs.contains(logs) {
                // If the application ran here before a restart, its logs may be waiting for their deletion.
                self.deletions.cancel(dirs::logs_of(logs, self.id));
                files.claim_dir(&dirs::logs_of(logs, self.id), PRIVATE_MODE)?;
                if let Some(upload) = pending_upload {
                    upload.write_marker(logs);
                }
                ready.logs.push(logs.clone());
            }
        }
        Ok(files.clone())
    }

    /// Takes over the directories that the application had before a restart. One bad disk does not cost it
    /// the others. The result is `None` if the node cannot act as its user. This blocks.
    pub(crate) fn recover_dirs(&self, roots: &Roots, launcher: &Launcher) -> Option<Files> {
        let local = roots.local.iter().filter(|root| may_exist(&self.dir_in(root)));
        let logs = roots.logs.iter().filter(|root| may_exist(&dirs::logs_of(root, self.id)));
        let local = local.map(|root| Roots { local: vec![root.clone()], logs: Vec::new() });
        for root in local.chain(logs.map(|root| Roots { local: Vec::new(), logs: vec![root.clone()] })) {
            if let Err(error) = self.create_dirs(&root, launcher) {
                tracing::warn!("cannot take up the files of {}: {error}", self.id);
            }
        }
        lock(&self.on_disk).files.clone()
    }

    /// The application's directory on each disk that it has used, healthy or not, and access to them as its
    /// user. This blocks.
    pub(crate) fn local_dirs(&self) -> Option<(Files, Vec<PathBuf>)> {
        let OnDisk { files, roots, .. } = &*lock(&self.on_disk);
        Some((files.clone()?, roots.local.iter().map(|local| self.dir_in(local)).collect()))
    }

    pub(crate) fn dir_in(&self, local: &Path) -> PathBuf {
        dirs::application_dir(local, self.submitter(), self.id)
    }
}

/// A daemon that may not look has to assume that the directory is there.
fn may_exist(dir: &Path) -> bool {
    !matches!(dir.try_exists(), Ok(false))
}
