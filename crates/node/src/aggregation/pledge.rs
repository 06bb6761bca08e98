//! One application's upload, from its first container until the logs are in the store or lost.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::{ApplicationId, printable};
use mohair_storage::{Upload, with_jitter};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::progress::Stage;
use super::{Aggregator, Note, note};
use crate::{blocking, folders, lock};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(600);

/// The upload of one application's logs, which starts when the application ends.
#[derive(Debug)]
pub(crate) struct Pledge {
    aggregator: Arc<Aggregator>,
    id: ApplicationId,
    note: Note,
    /// Held until the end of the first try, for which a shutdown waits.
    untried: Option<watch::Receiver<()>>,
}

impl Pledge {
    pub(super) fn new(aggregator: Arc<Aggregator>, id: ApplicationId, note: Note) -> Self {
        Self { untried: Some(aggregator.untried.subscribe()), aggregator, id, note }
    }

    /// Writes the note from which a restarted node resumes the upload. Blocks.
    pub(crate) fn record_in(&self, root: &Path) {
        if let Err(error) = self.note.write(root, self.id) {
            tracing::warn!("cannot write {}: {error}", note::path(root, self.id).display());
        }
    }

    /// For an application that has no folder here, or none that the node could take up after a restart.
    pub(crate) fn waive(self) {
        self.aggregator.runtime.clone().spawn(async move {
            let notes = self.notes_of_finished_roots(&[]).await;
            let Self { aggregator, id, .. } = &self;
            if notes.len() == aggregator.log_roots.len() {
                return lock(&aggregator.progress).conclude(*id, Ok(()), notes);
            }
            let why = "the node cannot open the application's log folder; it tries again at its next start";
            tracing::error!("the logs of {id} are not uploaded: {why}");
            lock(&aggregator.progress).fail(*id, Stage::Failing, why.to_owned());
        });
    }

    /// Uploads the application's logs from each of `roots` in the background, and then has them deleted.
    pub(crate) fn redeem(mut self, user: Files, roots: Vec<PathBuf>) {
        self.aggregator.runtime.clone().spawn(async move {
            let mut untried = self.untried.take();
            let overdue = Notify::new();
            let eviction = async {
                overdue.notified().await;
                self.aggregator.evictions.wait_for_full_disk(&roots).await
            };
            let evicted = tokio::select! {
                () = self.keep_trying(&user, &roots, &mut untried, &overdue) => None,
                evicted = eviction => Some(evicted),
            };
            match evicted {
                None => self.finish(&user, &roots).await,
                Some((full_root, _turn)) => self.give_up(user, &roots, &full_root).await,
            }
        });
    }

    /// Returns once the upload has worked.
    async fn keep_trying(
        &self,
        user: &Files,
        roots: &[PathBuf],
        untried: &mut Option<watch::Receiver<()>>,
        overdue: &Notify,
    ) {
        let Self { aggregator, id, note, .. } = self;
        let upload = Upload {
            owner: note.owner.clone(),
            acls: note.acls.clone(),
            node: aggregator.node.clone(),
            folders: self.folders_in(roots),
        };
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        while let Err(why) = aggregator.try_upload(*id, &upload, user).await {
            let is_overdue = started.elapsed() >= aggregator.settings.patience;
            self.report_failure(&why, is_overdue, pause);
            if is_overdue {
                overdue.notify_one();
            }
            // A disk that was full at the start has no note yet, and a restart would take the logs for leftovers.
            let (note, id, roots) = (note.clone(), *id, roots.to_vec());
            blocking(move || roots.iter().for_each(|root| drop(note.write(root, id)))).await;
            *untried = None;
            sleep(with_jitter(pause)).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    fn report_failure(&self, why: &str, is_overdue: bool, pause: Duration) {
        let Self { aggregator, id, .. } = self;
        let (stage, why) = if is_overdue {
            let seconds = aggregator.settings.patience.as_secs();
            let outlook = "the node keeps the only copy and goes on trying, unless its disk fills up";
            (Stage::Overdue, format!("{why}. This has failed for over {seconds} s; {outlook}"))
        } else {
            (Stage::Failing, why.to_owned())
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
        let Aggregator { settings, janitor, progress, .. } = &*self.aggregator;
        let notes = self.notes_of_finished_roots(roots).await;
        lock(progress).conclude(self.id, Ok(()), notes);
        for folder in self.folders_in(roots) {
            janitor.remove(folder, Some(user), settings.kept_after_upload);
        }
    }

    async fn give_up(&self, user: Files, roots: &[PathBuf], full_root: &Path) {
        let id = self.id;
        let why = format!("{} (the disk of {})", note::LOSS, full_root.display());
        tracing::error!("the logs of {id} are lost: {why}");
        let (roots, folders) = (roots.to_vec(), self.folders_in(roots));
        let delete = move || {
            let notes = roots.iter().map(|root| note::mark_lost(root, id)).collect();
            for error in folders.iter().filter_map(|folder| user.remove(folder).err()) {
                tracing::warn!("{error}");
            }
            notes
        };
        let notes = blocking(delete).await;
        lock(&self.aggregator.progress).conclude(id, Err(why), notes);
    }

    /// The note's path in each root that is among `uploaded` or has no logs of the application.
    async fn notes_of_finished_roots(&self, uploaded: &[PathBuf]) -> Vec<PathBuf> {
        let (id, all, uploaded) = (self.id, self.aggregator.log_roots.clone(), uploaded.to_vec());
        let is_finished =
            move |root: &&PathBuf| uploaded.contains(root) || !folders::logs_of(root, id).exists();
        blocking(move || all.iter().filter(is_finished).map(|root| note::path(root, id)).collect()).await
    }

    fn folders_in(&self, roots: &[PathBuf]) -> Vec<PathBuf> {
        roots.iter().map(|root| folders::logs_of(root, self.id)).collect()
    }
}
