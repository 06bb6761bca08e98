//! What all the uploads of one node share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::{ApplicationId, NodeId};
use mohair_storage::{Upload, node_name};
use mohair_web::Metrics;
use mohair_wire::proto::LogAggregationReport;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use super::eviction::EvictionQueue;
use super::marker;
use super::progress::Progress;
use super::task::{UploadError, UploadTask};
use crate::deletion::DeletionService;
use crate::dirs::{self, RetainedFiles, Roots};
use crate::helper;
use crate::log_links::LogLinks;
use crate::settings::{AggregationSettings, DiskSettings};
use crate::sync::lock;

const UPLOADS_AT_ONCE: usize = 8;

/// The node's log aggregation service. Each application has a [`PendingUpload`](super::PendingUpload) that
/// works through it, and the tracker takes its reports to the ResourceManager.
#[derive(Debug)]
pub(crate) struct Aggregator {
    pub(super) settings: AggregationSettings,
    /// The node's name, as it appears in the store.
    pub(super) node: String,
    pub(super) log_roots: Vec<PathBuf>,
    pub(super) deletions: DeletionService,
    /// Uploads are spawned here, because an application may finish on a thread that has no runtime.
    pub(super) runtime: Handle,
    /// Each pending upload subscribes until its first try has ended.
    pub(super) untried: watch::Sender<()>,
    pub(super) progress: Mutex<Progress>,
    pub(super) evictions: EvictionQueue,
    daemon_files: Files,
    upload_slots: Semaphore,
    /// Whether the store's root is known to exist.
    has_root: AtomicBool,
}

impl Aggregator {
    /// Starts with reports of the outcomes that the previous run may not have lived to send. This blocks.
    pub(crate) fn new(
        settings: AggregationSettings,
        node: &NodeId,
        daemon_files: Files,
        deletions: DeletionService,
        roots: &Roots,
        retained: &RetainedFiles,
        disks: &DiskSettings,
    ) -> Arc<Self> {
        if !settings.store.is_format_listed {
            tracing::warn!(
                "logs are aggregated as TFile; add that to yarn.log-aggregation.file-formats, or Hadoop will not read them"
            );
        }
        let mut progress = Progress::default();
        for (id, markers) in marker::find_lost(&roots.logs) {
            progress.mark_lost(id, marker::LOSS.to_owned(), markers);
        }
        for &id in retained.ended.keys() {
            if !roots.logs.iter().any(|root| dirs::logs_of(root, id).exists()) {
                progress.succeed_if_unknown(id);
            }
        }
        Arc::new(Self {
            settings,
            node: node_name(node),
            log_roots: roots.logs.clone(),
            daemon_files,
            deletions,
            runtime: Handle::current(),
            upload_slots: Semaphore::new(UPLOADS_AT_ONCE),
            untried: watch::Sender::default(),
            has_root: AtomicBool::new(false),
            progress: progress.into(),
            evictions: EvictionQueue::new(disks),
        })
    }

    /// Reports success for an application that has no logs here. The ResourceManager also waits for nodes on
    /// which a container was granted and never started.
    pub(crate) fn application_ended(&self, id: ApplicationId) {
        lock(&self.progress).succeed_if_unknown(id);
    }

    /// Whether the application has logs here that are yet to be uploaded, or may still write some.
    pub(crate) fn is_pending(&self, id: ApplicationId) -> bool {
        lock(&self.progress).is_only_on_node(id)
    }

    pub(crate) fn links(&self) -> &LogLinks {
        &self.settings.links
    }

    pub(crate) fn write_metrics(&self, metrics: &mut Metrics) {
        lock(&self.progress).write_metrics(metrics);
    }

    pub(crate) fn has_reports(&self) -> bool {
        lock(&self.progress).has_reports()
    }

    pub(crate) fn take_reports(&self) -> Vec<LogAggregationReport> {
        lock(&self.progress).take_reports()
    }

    /// Queues reports again, because the ResourceManager did not read them.
    pub(crate) fn requeue(&self, reports: &[LogAggregationReport]) {
        reports.iter().for_each(|report| lock(&self.progress).requeue(report));
    }

    /// Deletes the markers of reports that the ResourceManager has read.
    pub(crate) fn acknowledge(&self, reports: &[LogAggregationReport]) {
        for marker in reports.iter().flat_map(|report| lock(&self.progress).acknowledge(report)) {
            self.deletions.remove(marker, Some(&self.daemon_files), Duration::ZERO);
        }
    }

    /// Waits until every upload has been tried once. The next run takes up those that failed.
    pub(crate) async fn until_all_tried(&self) {
        self.untried.closed().await;
    }

    pub(super) async fn try_upload(
        &self,
        id: ApplicationId,
        upload: &Upload,
        user: &Files,
    ) -> Result<(), UploadError> {
        let _slot = self.upload_slots.acquire().await;
        let store = &self.settings.store;
        let daemon = &self.daemon_files;
        let relay = store.relay_for(id, upload);
        // Only S3 has a relay, and it has no directories to make.
        if relay.is_none() && !self.has_root.load(Ordering::Relaxed) {
            let make_root = UploadTask::MakeRoot(store.as_user(&daemon.account().name));
            helper::run(&make_root, daemon, None).await??;
        }
        let task = UploadTask::Upload {
            store: store.as_user(&upload.owner).without_secrets(),
            application: id.to_string(),
            upload: upload.clone(),
        };
        let reply = helper::run_with_relay(&task, user, relay, daemon).await;
        self.has_root.store(matches!(reply, Ok(Ok(()))), Ordering::Relaxed);
        Ok(reply??)
    }
}
