//! Uploads an application's logs when it ends, as its user. They stay on the node until that has worked.
//!
//! A crash at any point is repaired by doing everything again: an upload skips the logs that the store has,
//! and the application's [`Note`] stays until the ResourceManager has heard the outcome.

mod eviction;
mod links;
mod note;
mod pledge;
mod progress;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_isolate::Files;
use mohair_model::{ApplicationId, NodeId};
use mohair_storage::{LogStore, Upload, node_name};
use mohair_web::Metrics;
use mohair_wire::proto::LogAggregationReport;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use self::eviction::EvictionQueue;
use self::links::LogLinks;
pub(crate) use self::note::Note;
pub(crate) use self::pledge::Pledge;
use self::progress::Progress;
use crate::errand::{self, Errand};
use crate::folders::{self, Kept, Roots};
use crate::janitor::Janitor;
use crate::settings::{DiskSettings, FolderSettings};
use crate::{lock, now};

const UPLOADS_AT_ONCE: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct AggregationSettings {
    store: LogStore,
    links: LogLinks,
    /// For how long uploads must fail before a full disk may cost their logs.
    patience: Duration,
    /// How long the local copy stays.
    kept_after_upload: Duration,
}

#[derive(Debug)]
pub(crate) struct Aggregator {
    settings: AggregationSettings,
    node: String,
    log_roots: Vec<PathBuf>,
    own_files: Files,
    janitor: Janitor,
    runtime: Handle,
    turns: Semaphore,
    /// Each pending upload subscribes until its first try has ended.
    untried: watch::Sender<()>,
    /// Whether the store's root is known to exist.
    has_root: AtomicBool,
    progress: Mutex<Progress>,
    evictions: EvictionQueue,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Delivery {
    MakeRoot(LogStore),
    Upload(LogStore, String, Upload),
}

impl AggregationSettings {
    /// `None` if logs are not aggregated.
    pub(crate) fn from_conf(conf: &Conf, folders: &FolderSettings) -> Result<Option<Self>, Finding> {
        if !conf.flag("yarn.log-aggregation-enable").value {
            return Ok(None);
        }
        let cleans_up = conf.flag("yarn.log-aggregation.enable-local-cleanup").value;
        Ok(Some(Self {
            store: LogStore::from_conf(conf)?,
            links: LogLinks::from_conf(conf)?,
            patience: conf.seconds("mohair.node.log-upload-patience-seconds")?.value,
            kept_after_upload: if cleans_up { folders.deletion_delay } else { folders.log_retention },
        }))
    }
}

impl Aggregator {
    /// It begins by reporting the outcomes that an earlier node may not have lived to report. Blocks.
    pub(crate) fn new(
        settings: AggregationSettings,
        node: &NodeId,
        own_files: Files,
        janitor: Janitor,
        roots: &Roots,
        kept: &Kept,
        disks: &DiskSettings,
    ) -> Arc<Self> {
        if !settings.store.is_format_listed {
            tracing::warn!(
                "logs are aggregated as TFile; add that to yarn.log-aggregation.file-formats, or Hadoop will not read them"
            );
        }
        let mut progress = Progress::default();
        for (id, marks) in note::find_lost(&roots.logs) {
            progress.conclude(id, Err(note::LOSS.to_owned()), marks);
        }
        for &id in kept.ended.keys() {
            if !roots.logs.iter().any(|root| folders::logs_of(root, id).exists()) {
                progress.conclude_if_unknown(id);
            }
        }
        Arc::new(Self {
            settings,
            node: node_name(node),
            log_roots: roots.logs.clone(),
            own_files,
            janitor,
            runtime: Handle::current(),
            turns: Semaphore::new(UPLOADS_AT_ONCE),
            untried: watch::Sender::default(),
            has_root: AtomicBool::new(false),
            progress: progress.into(),
            evictions: EvictionQueue::new(disks),
        })
    }

    pub(crate) fn pledge(self: &Arc<Self>, id: ApplicationId, note: Note) -> Pledge {
        lock(&self.progress).begin(id);
        Pledge::new(self.clone(), id, note)
    }

    /// The ResourceManager also waits for nodes on which a container was granted and never started.
    pub(crate) fn application_ended(&self, id: ApplicationId) {
        lock(&self.progress).conclude_if_unknown(id);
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

    /// For reports that the ResourceManager did not read.
    pub(crate) fn take_back(&self, reports: &[LogAggregationReport]) {
        reports.iter().for_each(|report| lock(&self.progress).take_back(report));
    }

    /// For reports that the ResourceManager has read.
    pub(crate) fn acknowledge(&self, reports: &[LogAggregationReport]) {
        for note in reports.iter().flat_map(|report| lock(&self.progress).acknowledge(report)) {
            self.janitor.remove(note, Some(&self.own_files), Duration::ZERO);
        }
    }

    /// Waits until every upload has been tried once. The next start takes up those that failed.
    pub(crate) async fn until_all_tried(&self) {
        self.untried.closed().await;
    }

    async fn try_upload(&self, id: ApplicationId, upload: &Upload, user: &Files) -> Result<(), String> {
        let _turn = self.turns.acquire().await;
        let (store, daemon) = (&self.settings.store, &self.own_files);
        let relay = store.relay_for(id, upload);
        // S3 has no folders to make.
        if relay.is_none() && !self.has_root.load(Ordering::Relaxed) {
            let make_root = Delivery::MakeRoot(store.as_user(&daemon.account().name));
            errand::send(&make_root, daemon, None).await.map_err(|error| error.to_string())??;
        }
        let delivery =
            Delivery::Upload(store.as_user(&upload.owner).without_secrets(), id.to_string(), upload.clone());
        let reply = errand::send_with_relay(&delivery, user, relay, daemon).await;
        let result = reply.unwrap_or_else(|error| Err(error.to_string()));
        self.has_root.store(result.is_ok(), Ordering::Relaxed);
        result
    }
}

impl Errand for Delivery {
    const ARGUMENT: &str = "--internal-upload";
    type Reply = ();

    fn perform(self, relay: Option<UnixStream>) -> Result<(), String> {
        // Setting a folder's mode afterwards would stop it from handing its group on.
        rustix::process::umask(rustix::fs::Mode::empty());
        match self {
            Self::MakeRoot(store) => store.make_root(),
            Self::Upload(store, id, upload) => {
                store.through(relay).upload(id.parse().map_err(|error| format!("{error}"))?, &upload, now().0)
            }
        }
        .map_err(|error| error.to_string())
    }
}
