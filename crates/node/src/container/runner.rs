//! What the tasks of all containers share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use mohair_isolate::{FileError, Files, Launcher};
use mohair_model::{ApplicationId, ContainerId, Exit, printable};

use super::environment::NodeEnvironment;
use super::localizer::Localizer;
use crate::aggregation::Aggregator;
use crate::application::Application;
use crate::blocking::blocking;
use crate::deletion::DeletionService;
use crate::disk_guard::DiskGuard;
use crate::gpu::Gpus;
use crate::health::Health;
use crate::machine::Capacity;
use crate::settings::Settings;
use crate::state::Ownership;
use crate::table::ContainerTable;

const JOURNAL_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the containers of one node, each in a task of its own.
///
/// [`Self::start`] begins the task of an admitted container, and [`Self::adopt`] that of a container which
/// the previous run launched. Every task ends in [`Self::finish`].
#[derive(Debug)]
pub(crate) struct Runner {
    pub settings: Settings,
    pub capacity: Capacity,
    pub environment: NodeEnvironment,
    pub launcher: Arc<Launcher>,
    /// Access as the daemon's own user.
    pub daemon_files: Files,
    pub deletions: DeletionService,
    /// Every log root, including those on bad disks, which may still be readable.
    pub log_roots: Vec<PathBuf>,
    /// This is `None` if logs are not aggregated.
    pub aggregator: Option<Arc<Aggregator>>,
    pub health: Arc<Health>,
    pub disk_guard: Arc<DiskGuard>,
    /// This is `None` without the GPU plugin.
    pub gpus: Option<Arc<Gpus>>,
    pub localizer: Localizer,
    /// Counts the workspaces that have been made, to spread them over the disks.
    pub workspaces: AtomicUsize,
}

impl Runner {
    pub(crate) fn start_application(&self, id: ApplicationId, ownership: Ownership) -> Application {
        Application::start(id, ownership, &self.settings, self.deletions.clone(), self.aggregator.clone())
    }

    /// Enters a container's exit in the table, and then lets the launcher forget the container.
    pub(crate) fn finish(&self, id: ContainerId, exit: Exit, table: &ContainerTable) {
        self.localizer.cache.trim();
        if let Some(headline) = exit.diagnostics.lines().next().filter(|_| !table.journal.is_sealed()) {
            tracing::info!(status = exit.status, "{}", printable(headline));
        }
        // Until the exit is in the journal, only the launcher's record of it would outlive a crash.
        if table.finish(id, exit).is_ok() {
            return self.launcher.forget(id);
        }
        let journal = table.journal.clone();
        let launcher = self.launcher.clone();
        tokio::spawn(async move {
            while !journal.is_sealed() {
                if journal.ensure_space().is_ok() {
                    return launcher.forget(id);
                }
                tokio::time::sleep(JOURNAL_RETRY_INTERVAL).await;
            }
        });
    }

    /// Holds a failed launch against the node's health. Await this before the exit is reported, so that the
    /// container's replacement is not placed here too.
    pub(super) async fn blame_node(&self, error: &(impl ToString + Sync), file: Option<&FileError>) {
        let health = self.health.clone();
        let fault = error.to_string();
        let path = file.map(|file| file.path.clone());
        blocking(move || health.record_failed_launch(fault, path.as_deref().map(Path::new))).await;
    }
}
