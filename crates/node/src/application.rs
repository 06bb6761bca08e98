//! What the containers of one application share on this node.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::{Files, Launcher, User};
use mohair_model::{ApplicationId, ContainerId};

use crate::aggregation::{Note, Pledge};
use crate::cache::Cache;
use crate::container::Failure;
use crate::folders::{self, PRIVATE, Roots};
use crate::janitor::Janitor;
use crate::output::{LogHome, Logs};
use crate::settings::FolderSettings;
use crate::{lock, shuffle};

/// Its folders go when it is dropped: after it has ended, and its last container and fetch with it.
#[derive(Debug)]
pub(crate) struct Application {
    pub id: ApplicationId,
    pub submitter: String,
    pub note: Note,
    /// Whether the journal has it as it is now.
    pub is_saved: AtomicBool,
    /// Who its containers run as.
    pub user: User,
    pub cache: Cache,
    /// `None` if logs are not aggregated.
    pledge: Option<Pledge>,
    pub shuffle_key: Mutex<Option<shuffle::Key>>,
    premises: Mutex<Option<Premises>>,
    log_homes: Mutex<Vec<Arc<LogHome>>>,
    janitor: Janitor,
    deletion_delay: Duration,
    log_retention: Duration,
}

#[derive(Debug)]
struct Premises {
    files: Files,
    /// The roots in which the application has its folder.
    roots: Roots,
}

impl Application {
    pub(crate) fn new(
        id: ApplicationId,
        note: Note,
        user: User,
        settings: &FolderSettings,
        janitor: Janitor,
        pledge: Option<Pledge>,
    ) -> Self {
        Self {
            id,
            submitter: note.owner.clone(),
            note,
            is_saved: AtomicBool::new(false),
            user,
            cache: Cache::new(u64::MAX),
            pledge,
            shuffle_key: Mutex::default(),
            premises: Mutex::default(),
            log_homes: Mutex::default(),
            janitor,
            deletion_delay: settings.deletion_delay,
            log_retention: settings.log_retention,
        }
    }

    /// Of one of its containers, whose log folder is `folder`.
    pub(crate) fn logs(&self, id: ContainerId, folder: &Path, files: &Files, is_streamed: bool) -> Arc<Logs> {
        let (mut homes, folder) = (lock(&self.log_homes), folder.parent().unwrap_or(folder));
        let home = homes.iter().find(|home| home.folder == folder).cloned().unwrap_or_else(|| {
            let home = Arc::new(LogHome { files: files.clone(), folder: folder.to_owned() });
            homes.push(home.clone());
            home
        });
        Arc::new(Logs::new(home, id, is_streamed))
    }

    /// Gives the application a folder in each of `roots`, and returns access to them as its user. Blocks.
    pub(crate) fn prepare(&self, roots: &Roots, launcher: &Launcher) -> Result<Files, Failure> {
        let mut premises = lock(&self.premises);
        let Premises { files, roots: ready } = match &mut *premises {
            Some(premises) => premises,
            None => {
                if mohair_auth::check_user_name(&self.submitter).is_err() {
                    return Err(Failure::UserName(self.submitter.clone()));
                }
                premises.insert(Premises { files: launcher.files(&self.user)?, roots: Roots::default() })
            }
        };
        // Somebody may have emptied a disk since.
        ready.local.retain(|local| !roots.local.contains(local) || may_exist(&self.folder_in(local)));
        ready.logs.retain(|logs| !roots.logs.contains(logs) || may_exist(&folders::logs_of(logs, self.id)));
        for local in &roots.local {
            if !ready.local.contains(local) {
                self.janitor.spare(self.folder_in(local));
                files.claim_dir(&folders::of_user(local, &self.submitter), PRIVATE)?;
                files.create_dir(&self.folder_in(local), PRIVATE)?;
                ready.local.push(local.clone());
            }
        }
        for logs in &roots.logs {
            if !ready.logs.contains(logs) {
                // It may have run here before the node was restarted.
                self.janitor.spare(folders::logs_of(logs, self.id));
                files.claim_dir(&folders::logs_of(logs, self.id), PRIVATE)?;
                self.pledge.iter().for_each(|pledge| pledge.record_in(logs));
                ready.logs.push(logs.clone());
            }
        }
        Ok(files.clone())
    }

    /// Takes up the folders that it had before a restart. One bad disk does not cost it the others. Blocks.
    pub(crate) fn take_back(&self, roots: &Roots, launcher: &Launcher) -> Option<Files> {
        let local = roots.local.iter().filter(|root| may_exist(&self.folder_in(root)));
        let logs = roots.logs.iter().filter(|root| may_exist(&folders::logs_of(root, self.id)));
        let local = local.map(|root| Roots { local: vec![root.clone()], logs: Vec::new() });
        for root in local.chain(logs.map(|root| Roots { local: Vec::new(), logs: vec![root.clone()] })) {
            if let Err(error) = self.prepare(&root, launcher) {
                tracing::warn!("cannot take up the files of {}: {error}", self.id);
            }
        }
        lock(&self.premises).as_ref().map(|premises| premises.files.clone())
    }

    /// Its folder on each disk that it has used, healthy or not, and access to them as its user. Blocks.
    pub(crate) fn local_folders(&self) -> Option<(Files, Vec<PathBuf>)> {
        let premises = lock(&self.premises);
        let Premises { files, roots } = premises.as_ref()?;
        Some((files.clone(), roots.local.iter().map(|local| self.folder_in(local)).collect()))
    }

    pub(crate) fn folder_in(&self, local: &Path) -> PathBuf {
        folders::of_application(local, &self.submitter, self.id)
    }
}

/// A daemon that may not look has to assume that the folder is there.
fn may_exist(folder: &Path) -> bool {
    !matches!(folder.try_exists(), Ok(false))
}

impl Drop for Application {
    fn drop(&mut self) {
        let Some(Premises { files, roots }) = lock(&self.premises).take() else {
            return self.pledge.take().map_or((), Pledge::waive);
        };
        for local in &roots.local {
            self.janitor.remove(self.folder_in(local), Some(&files), self.deletion_delay);
        }
        if let Some(pledge) = self.pledge.take() {
            return pledge.redeem(files, roots.logs);
        }
        for logs in &roots.logs {
            self.janitor.remove(folders::logs_of(logs, self.id), Some(&files), self.log_retention);
        }
    }
}
