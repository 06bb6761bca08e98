//! Uploads an application's logs when it ends, as its user. They stay on the node until that has worked.

mod note;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_isolate::Files;
use mohair_model::{ApplicationId, NodeId, printable};
use mohair_storage::{LogStore, Upload, node_name};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{ApplicationAclMap, LogAggregationReport, LogAggregationStatus};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

pub(crate) use self::note::Note;
use crate::errand::{self, Errand};
use crate::janitor::Janitor;
use crate::settings::FolderSettings;
use crate::{folders, lock, now};

const UPLOADS_AT_ONCE: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(600);
/// The format's own limit on a string.
const ACL_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Debug)]
pub(crate) struct AggregationSettings {
    store: LogStore,
    /// How long an upload is tried for.
    patience: Duration,
    /// How long the local copy stays after an upload, and after giving up.
    kept_after_success: Duration,
    kept_after_failure: Duration,
}

#[derive(Debug)]
pub(crate) struct Aggregator {
    settings: AggregationSettings,
    node: String,
    own_files: Files,
    janitor: Janitor,
    runtime: Handle,
    turns: Semaphore,
    untried: watch::Sender<()>,
    books: Mutex<Books>,
}

/// Held from a pledge until the end of the first try to keep it.
type Untried = watch::Receiver<()>;

#[derive(Debug, Default)]
struct Books {
    owed: HashSet<ApplicationId>,
    unsent: BTreeMap<ApplicationId, (LogAggregationStatus, Option<String>)>,
    has_root: bool,
}

/// The promise to upload one application's logs.
#[derive(Debug)]
pub(crate) struct Pledge {
    aggregator: Arc<Aggregator>,
    id: ApplicationId,
    note: Note,
    untried: Untried,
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
            patience: conf.seconds("mohair.node.log-upload-patience-seconds")?.value,
            kept_after_success: if cleans_up { folders.deletion_delay } else { folders.log_retention },
            kept_after_failure: folders.log_retention,
        }))
    }
}

impl Aggregator {
    pub(crate) fn new(
        settings: AggregationSettings,
        node: &NodeId,
        own_files: Files,
        janitor: Janitor,
    ) -> Arc<Self> {
        if !settings.store.is_format_listed {
            tracing::warn!(
                "logs are aggregated as TFile; add that to yarn.log-aggregation.file-formats, or Hadoop will not read them"
            );
        }
        Arc::new(Self {
            settings,
            node: node_name(node),
            own_files,
            janitor,
            runtime: Handle::current(),
            turns: Semaphore::new(UPLOADS_AT_ONCE),
            untried: watch::Sender::default(),
            books: Mutex::default(),
        })
    }

    pub(crate) fn pledge(self: &Arc<Self>, id: ApplicationId, note: Note) -> Pledge {
        lock(&self.books).owed.insert(id);
        Pledge { aggregator: self.clone(), id, note, untried: self.untried.subscribe() }
    }

    /// The ResourceManager also waits for nodes on which a container was granted and never started.
    pub(crate) fn application_ended(&self, id: ApplicationId) {
        let mut books = lock(&self.books);
        if !books.owed.contains(&id) {
            books.unsent.entry(id).or_insert((LogAggregationStatus::LogSucceeded, None));
        }
    }

    pub(crate) fn has_reports(&self) -> bool {
        !lock(&self.books).unsent.is_empty()
    }

    pub(crate) fn take_reports(&self) -> Vec<LogAggregationReport> {
        let unsent = std::mem::take(&mut lock(&self.books).unsent);
        let report =
            |(id, (status, diagnostics)): (ApplicationId, (LogAggregationStatus, _))| LogAggregationReport {
                application_id: Some(id.into()),
                log_aggregation_status: Some(status.into()),
                diagnostics,
            };
        unsent.into_iter().map(report).collect()
    }

    /// For reports that the ResourceManager did not read.
    pub(crate) fn take_back(&self, reports: &[LogAggregationReport]) {
        let mut books = lock(&self.books);
        for report in reports {
            if let Some(id) = report.application_id.and_then(|id| id.read()) {
                books
                    .unsent
                    .entry(id)
                    .or_insert((report.log_aggregation_status(), report.diagnostics.clone()));
            }
        }
    }

    /// Waits until every upload has been tried once. The next start takes up those that failed.
    pub(crate) async fn until_all_tried(&self) {
        self.untried.closed().await;
    }

    async fn keep_trying(
        &self,
        id: ApplicationId,
        upload: Upload,
        user: &Files,
        untried: &mut Option<Untried>,
    ) -> Result<(), String> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        let delivery = Delivery::Upload(self.settings.store.as_user(&upload.owner), id.to_string(), upload);
        let mut result = self.try_once(&delivery, user).await;
        while let Err(why) = &result
            && started.elapsed() < self.settings.patience
        {
            tracing::warn!(
                "the logs of {id} stay here for another try in {} s: {}",
                pause.as_secs(),
                printable(why)
            );
            lock(&self.books)
                .unsent
                .insert(id, (LogAggregationStatus::LogRunningWithFailure, Some(why.clone())));
            *untried = None;
            sleep(pause).await;
            pause = PAUSE_MAX.min(pause * 2);
            result = self.try_once(&delivery, user).await;
        }
        result
    }

    async fn try_once(&self, delivery: &Delivery, user: &Files) -> Result<(), String> {
        let _turn = self.turns.acquire().await;
        let send = async |delivery, user| {
            errand::send(delivery, user).await.unwrap_or_else(|it| Err(it.to_string()))
        };
        let make_root = Delivery::MakeRoot(self.settings.store.as_user(&self.own_files.account().name));
        if !lock(&self.books).has_root {
            send(&make_root, &self.own_files).await?;
        }
        let result = send(delivery, user).await;
        lock(&self.books).has_root = result.is_ok();
        result
    }

    fn conclude(&self, id: ApplicationId, result: Result<(), String>) {
        let status =
            if result.is_ok() { LogAggregationStatus::LogSucceeded } else { LogAggregationStatus::LogFailed };
        let mut books = lock(&self.books);
        books.owed.remove(&id);
        books.unsent.insert(id, (status, result.err()));
    }
}

impl Note {
    pub(crate) fn of(owner: &str, acls: &[ApplicationAclMap]) -> Self {
        let right = |acl: &ApplicationAclMap| acl.access_type().as_str_name().replace("APPACCESS_", "");
        let acls = acls
            .iter()
            .filter(|it| it.acl().len() <= ACL_BYTES_MAX)
            .map(|it| (right(it), it.acl().to_owned()));
        Self::new(owner, acls.collect::<BTreeMap<_, _>>().into_iter().collect())
    }
}

impl Pledge {
    /// Makes it outlast this process. Blocks.
    pub(crate) fn record_in(&self, root: &Path) {
        if let Err(error) = self.note.write(root, self.id) {
            tracing::warn!("cannot write {}: {error}", note::path(root, self.id).display());
        }
    }

    /// For an application that never had a folder here.
    pub(crate) fn waive(self) {
        self.aggregator.conclude(self.id, Ok(()));
    }

    /// Uploads the application's logs from each of `roots` in the background, and then has them deleted.
    pub(crate) fn redeem(self, user: Files, roots: Vec<PathBuf>) {
        let Self { aggregator, id, note: Note { owner, acls, .. }, untried } = self;
        let folders: Vec<_> = roots.iter().map(|root| folders::logs_of(root, id)).collect();
        let upload = Upload { owner, acls, node: aggregator.node.clone(), folders: folders.clone() };
        aggregator.runtime.clone().spawn(async move {
            let Aggregator { settings, janitor, own_files, .. } = &*aggregator;
            let mut untried = Some(untried);
            let result = aggregator.keep_trying(id, upload, &user, &mut untried).await;
            if let Err(why) = &result {
                tracing::error!(
                    "the logs of {id} could not be uploaded, and no more tries follow: {}",
                    printable(why)
                );
            }
            let delay =
                if result.is_ok() { settings.kept_after_success } else { settings.kept_after_failure };
            for (root, folder) in roots.iter().zip(folders) {
                janitor.remove(note::path(root, id), Some(own_files), Duration::ZERO);
                janitor.remove(folder, Some(&user), delay);
            }
            aggregator.conclude(id, result);
        });
    }
}

impl Errand for Delivery {
    const ARGUMENT: &str = "--internal-upload";
    type Reply = ();

    fn perform(self) -> Result<(), String> {
        // Setting a folder's mode afterwards would stop it from handing its group on.
        rustix::process::umask(rustix::fs::Mode::empty());
        match self {
            Self::MakeRoot(store) => store.make_root(),
            Self::Upload(store, id, upload) => {
                store.upload(id.parse().map_err(|error| format!("{error}"))?, &upload, now().0)
            }
        }
        .map_err(|error| error.to_string())
    }
}
