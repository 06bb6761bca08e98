//! One application's upload, from its first container until the logs are in the store or lost.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::{ApplicationId, printable};
use mohair_storage::{Upload, with_jitter};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::aggregator::Aggregator;
use super::marker;
use super::progress::Stage;
use super::task::UploadError;
use crate::blocking::blocking;
use crate::dirs;
use crate::state::Ownership;
use crate::sync::lock;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(600);

/// The upload that the node owes for one application. The application creates it when it starts, and calls
/// [`Self::start`] or [`Self::skip`] when it finishes.
#[derive(Debug)]
pub(crate) struct PendingUpload {
    aggregator: Arc<Aggregator>,
    id: ApplicationId,
    ownership: Ownership,
    /// This is held until the end of the first try, for which a shutdown waits.
    untried: Option<watch::Receiver<()>>,
}

impl PendingUpload {
    pub(crate) fn new(aggregator: Arc<Aggregator>, id: ApplicationId, ownership: Ownership) -> Self {
        lock(&aggregator.progress).begin(id);
        Self { untried: Some(aggregator.untried.subscribe()), aggregator, id, ownership }
    }

    /// Writes the marker from which a restarted node resumes the upload. This blocks.
    pub(crate) fn write_marker(&self, root: &Path) {
        if let Err(error) = marker::write(root, self.id, &self.ownership) {
            tracing::warn!("cannot write {}: {error}", marker::path(root, self.id).display());
        }
    }

    /// Reports the outcome for an application that has no directory here, or none that a restarted node could
    /// open.
    pub(crate) fn skip(self) {
        self.aggregator.runtime.clone().spawn(async move {
            let markers = self.markers_of_finished_roots(&[]).await;
            let Self { aggregator, id, .. } = &self;
            if markers.len() == aggregator.log_roots.len() {
                return lock(&aggregator.progress).succeed(*id, markers);
            }
            let why = "the node cannot open the application's log folder; it tries again at its next start";
            tracing::error!("the logs of {id} are not uploaded: {why}");
            lock(&aggregator.progress).fail(*id, Stage::Failing, why.to_owned());
        });
    }

    /// Uploads the application's logs from each of `roots` in the background, and then has them deleted.
    pub(crate) fn start(mut self, user: Files, roots: Vec<PathBuf>) {
        self.aggregator.runtime.clone().spawn(async move {
            let mut untried = self.untried.take();
            let overdue = Notify::new();
            let eviction = async {
                overdue.notified().await;
                self.aggregator.evictions.wait_for_full_disk(&roots).await
            };
            let evicted = tokio::select! {
                () = self.retry_until_uploaded(&user, &roots, &mut untried, &overdue) => None,
                evicted = eviction => Some(evicted),
            };
            match evicted {
                None => self.finish(&user, &roots).await,
                // The guard keeps the next in the queue waiting until these logs are deleted.
                Some((full_root, _guard)) => self.give_up(user, &roots, &full_root).await,
            }
        });
    }

    /// Tries again and again, with growing pauses. It notifies `overdue` once a full disk may cost the logs.
    async fn retry_until_uploaded(
        &self,
        user: &Files,
        roots: &[PathBuf],
        untried: &mut Option<watch::Receiver<()>>,
        overdue: &Notify,
    ) {
        let Self { aggregator, id, ownership, .. } = self;
        let upload = Upload {
            owner: ownership.owner.clone(),
            acls: ownership.acls.clone(),
            node: aggregator.node.clone(),
            dirs: self.dirs_in(roots),
        };
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        while let Err(error) = aggregator.try_upload(*id, &upload, user).await {
            let is_overdue = started.elapsed() >= aggregator.settings.overdue_after;
            self.report_failure(&error, is_overdue, pause);
            if is_overdue {
                overdue.notify_one();
            }
            self.rewrite_markers(roots).await;
            *untried = None;
            sleep(with_jitter(pause)).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    /// A disk that was full at the start has no marker yet, and a restart would take the logs for leftovers.
    async fn rewrite_markers(&self, roots: &[PathBuf]) {
        let id = self.id;
        let ownership = self.ownership.clone();
        let roots = roots.to_vec();
        blocking(move || roots.iter().for_each(|root| drop(marker::write(root, id, &ownership)))).await;
    }

    fn report_failure(&self, error: &UploadError, is_overdue: bool, pause: Duration) {
        let Self { aggregator, id, .. } = self;
        let (stage, why) = if is_overdue {
            let seconds = aggregator.settings.overdue_after.as_secs();
            let outlook = "the node keeps the only copy and goes on trying, unless its disk fills up";
            (Stage::Overdue, format!("{error}. This has failed for over {seconds} s; {outlook}"))
        } else {
            (Stage::Failing, error.to_string())
        };
        let before = lock(&aggregator.progress).fail(*id, stage, why.clone());
        if is_overdue && before != Some(Stage::Overdue) {
            tracing::error!("the upload of the logs of {id} is overdue: {}", printable(&why));
        } else {
            let seconds = pause.as_secs();
            tracing::warn!(
                "the logs of {id} stay here for another try within {seconds} s: {}",
                printable(&why)
            );
        }
    }

    async fn finish(&self, user: &Files, roots: &[PathBuf]) {
        let Aggregator { settings, deletions, progress, .. } = &*self.aggregator;
        let markers = self.markers_of_finished_roots(roots).await;
        lock(progress).succeed(self.id, markers);
        for dir in self.dirs_in(roots) {
            deletions.remove(dir, Some(user), settings.kept_after_upload);
        }
    }

    /// Deletes logs that were never uploaded, to make room on the disk of `full_root`.
    async fn give_up(&self, user: Files, roots: &[PathBuf], full_root: &Path) {
        let id = self.id;
        let why = format!("{} (the disk of {})", marker::LOSS, full_root.display());
        tracing::error!("the logs of {id} are lost: {why}");
        let dirs = self.dirs_in(roots);
        let roots = roots.to_vec();
        let delete = move || {
            let markers = roots.iter().map(|root| marker::mark_lost(root, id)).collect();
            for error in dirs.iter().filter_map(|dir| user.remove(dir).err()) {
                tracing::warn!("{error}");
            }
            markers
        };
        let markers = blocking(delete).await;
        lock(&self.aggregator.progress).mark_lost(id, why, markers);
    }

    /// The marker's path in each root that is among `uploaded` or has no logs of the application.
    async fn markers_of_finished_roots(&self, uploaded: &[PathBuf]) -> Vec<PathBuf> {
        let id = self.id;
        let all = self.aggregator.log_roots.clone();
        let uploaded = uploaded.to_vec();
        let is_finished = move |root: &&PathBuf| uploaded.contains(root) || !dirs::logs_of(root, id).exists();
        blocking(move || all.iter().filter(is_finished).map(|root| marker::path(root, id)).collect()).await
    }

    fn dirs_in(&self, roots: &[PathBuf]) -> Vec<PathBuf> {
        roots.iter().map(|root| dirs::logs_of(root, self.id)).collect()
    }
}
