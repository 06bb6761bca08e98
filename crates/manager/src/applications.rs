//! Reads and changes applications, whether they are in the core or have moved to the history on disk.

use std::collections::HashSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use mohair_lifecycle::{Application, Cluster, Refusal};
use mohair_model::{ApplicationId, Timestamp};
use tokio::sync::Semaphore;

use crate::archiver::{history_start, on_history};
use crate::core::{Core, CoreState, MANY_ITEMS, Reader, WaitFor, in_background, lower_priority};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::store::History;

/// How many calls may scan the history at once.
const SCANS_MAX: usize = 2;
/// The most finished applications in a list, for a caller that names a limit of its own.
const LISTED_MAX: usize = 10_000;

/// All the applications that the ResourceManager knows.
///
/// Every method looks in the core first and in the history second. An application is written to the history
/// before it leaves the core, so that order cannot miss it.
#[derive(Clone, Debug)]
pub struct Applications {
    core: Arc<Core>,
    history: Arc<History>,
    scans: Arc<Semaphore>,
    /// How long finished applications are kept.
    history_time: Duration,
    /// The most finished applications in a list, for a caller that names no limit.
    listed_by_default: usize,
}

/// Says which applications belong in a list.
#[derive(Debug)]
pub struct Selection<F> {
    pub matches: F,
    /// The end times of the finished applications that can match, or `None` if no finished one can.
    pub ended: Option<RangeInclusive<Timestamp>>,
    pub limit: Option<usize>,
}

impl Applications {
    pub(crate) fn new(core: Arc<Core>, history: Arc<History>, settings: &Settings) -> Self {
        Self {
            core,
            history,
            scans: Arc::new(Semaphore::new(SCANS_MAX)),
            history_time: settings.history_time,
            listed_by_default: settings.limits.ended_max,
        }
    }

    /// Calls `read` with one application, on the core's thread.
    ///
    /// If the application comes from the history, the cluster that `read` gets does not contain it.
    pub async fn read<T: Send + 'static>(
        &self,
        id: ApplicationId,
        read: impl FnOnce(&Application, &Cluster) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let in_core = move |CoreState { cluster, .. }: &mut CoreState| match cluster.application(id) {
            Ok(app) => read(app, cluster).map(Ok),
            Err(_) => Ok(Err(read)),
        };
        let read = match self.core.run(WaitFor::CommitOrOutage, in_core).await? {
            Ok(found) => return Ok(found),
            Err(unused) => unused,
        };
        let app = self.finished(vec![id]).await?.pop().ok_or(Refusal::UnknownApplication(id))?;
        self.core.run(WaitFor::CommitOrOutage, move |state| read(&app, &state.cluster)).await
    }

    /// Runs `change` on the core's thread, with application `id` in the core if it exists anywhere.
    ///
    /// Only the core knows how a finished application answers a repeated submission, kill or finish. So one from
    /// the history is put back for the length of the call.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        id: ApplicationId,
        wait_for: WaitFor,
        change: impl FnOnce(&mut CoreState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let in_core = move |state: &mut CoreState| match state.cluster.application(id) {
            Ok(_) => Ok(Ok(change(state))),
            Err(_) => Ok(Err(change)),
        };
        let change = match self.core.run(WaitFor::Nothing, in_core).await? {
            Ok(result) => return self.core.run(wait_for, |_| result).await,
            Err(unused) => unused,
        };
        // A history that cannot be read must not stop submissions, so its error only explains a refusal.
        let (finished, history_error) = match self.finished(vec![id]).await {
            Ok(mut found) => (found.pop(), None),
            Err(error) => (None, Some(error)),
        };
        let with_finished = move |state: &mut CoreState| {
            let is_recalled = finished.is_some_and(|app| state.cluster.recall(app));
            let result = change(state);
            if is_recalled {
                state.cluster.forget(id);
            }
            match (result, history_error) {
                (Err(Error::Refused(Refusal::UnknownApplication(_))), Some(error)) => Err(error),
                (result, _) => result,
            }
        };
        self.core.run(wait_for, with_finished).await
    }

    /// Returns those of `ids` that are in the history.
    pub(crate) async fn finished(&self, ids: Vec<ApplicationId>) -> Result<Vec<Application>> {
        let read = |history: &History| ids.into_iter().filter_map(|id| history.get(id).transpose()).collect();
        let mut found: Vec<Application> = on_history(&self.history, read).await?;
        found.retain(|app| app.ended >= Some(history_start(self.history_time)));
        Ok(found)
    }

    /// Says why the disk that holds the history has no room for another application, if it has none.
    pub(crate) fn disk_shortage(&self) -> Option<String> {
        self.history.disk_shortage()
    }

    /// Describes the selected applications in the core and the latest in the history, in the order of their ids.
    pub async fn list<T: Send + 'static>(
        &self,
        Selection { matches, ended, limit }: Selection<impl Fn(&Application) -> bool + Send + Sync + 'static>,
        describe: impl Fn(&Application, &Cluster) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let matches = Arc::new(matches);
        let describe = Arc::new(describe);
        let matches_in_core = matches.clone();
        let describe_in_core = describe.clone();
        let row = move |app: &Application, cluster: &Cluster| {
            matches_in_core(app).then(|| (app.id(), describe_in_core(app, cluster)))
        };
        let mut reader = Reader::new(&self.core);
        let mut rows = reader.first_applications(limit.unwrap_or(usize::MAX), row).await?;

        let default = self.listed_by_default;
        let rows_left = limit.map_or(default, |limit| (limit - rows.len()).min(default.max(LISTED_MAX)));
        let mut finished_rows = Vec::new();
        if let Some(ended) = ended.filter(|_| rows_left > 0) {
            // An application may have moved to the history since it was seen in the core.
            let seen: HashSet<_> = rows.iter().map(|&(id, _)| id).collect();
            let gather = move |found: &mut Vec<Application>, app: Application| {
                found.extend(Some(app).filter(|app| matches(app) && !seen.contains(&app.id())));
                if found.len() < rows_left { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let finished = self.fold_history(ended, Vec::new(), gather).await?;
            let row = move |cluster: &Cluster, app: Application| Some((app.id(), describe(&app, cluster)));
            finished_rows = reader.each(finished, row).await?;
        }
        reader.until_stored().await?;
        let count = rows.len() + finished_rows.len();
        let merge = move || {
            rows.extend(finished_rows);
            rows.sort_by_cached_key(|&(id, _)| id);
            rows.into_iter().map(|(_, row)| row).collect()
        };
        in_background(count, merge).await
    }

    /// Folds over the history alone, the latest end first, on a background thread.
    ///
    /// The applications lack their `failures` and `runs`. One that has only just ended is still in the core, and
    /// may or may not be in the history.
    pub async fn fold_history<T: Send + 'static>(
        &self,
        ended: RangeInclusive<Timestamp>,
        mut sum: T,
        mut add: impl FnMut(&mut T, Application) -> ControlFlow<()> + Send + 'static,
    ) -> Result<T> {
        let ended = history_start(self.history_time).max(*ended.start())..=*ended.end();
        let permit = self.scans.clone().acquire_owned().await;
        let history = self.history.clone();
        let scan = move || {
            let _permit = permit;
            let mut scanned = 0;
            let visit = |app| {
                scanned += 1;
                if scanned == MANY_ITEMS {
                    lower_priority();
                }
                add(&mut sum, app)
            };
            history.scan(ended, visit).map(|()| sum)
        };
        in_background(0, scan).await?.map_err(|error| Error::History(error.into()))
    }
}
