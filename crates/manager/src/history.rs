//! Moves finished applications from the core to the disk, and lets calls see both as one.

use std::collections::HashSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use mohair_lifecycle::{Application, Cluster};
use mohair_model::{ApplicationId, Timestamp};
use mohair_wire::{Exception, RemoteError};
use tokio::time::sleep;

use crate::Context;
use crate::core::{MANY_ITEMS, Reader, State, Wait, in_background, lower_priority, time_of_day};
use crate::store::{self, Error, History};

/// Gathers a batch, and leaves a result in memory for the calls that follow its end.
const ARCHIVE_DELAY: Duration = Duration::from_secs(1);
/// How many applications the core is asked to encode at a time.
const SLICE: usize = 200;
const SWEEP_INTERVALS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);
/// The most finished applications in a list, for a caller that names a limit of its own.
const LISTED_MAX: usize = 10_000;

/// Which applications a list is to hold.
pub struct Wanted<F> {
    pub passes: F,
    /// Narrows the search among finished ones. `None` when none of them can pass.
    pub ended: Option<RangeInclusive<Timestamp>>,
    pub limit: Option<usize>,
}

pub async fn archive(context: Arc<Context>) {
    let mut last_failure = None;
    loop {
        context.core.until_retired().await;
        sleep(ARCHIVE_DELAY).await;
        let failure = loop {
            match archive_slice(&context).await {
                Ok(SLICE) => {}
                other => break other.err().map(|error| error.message),
            }
        };
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("finished applications stay in memory for now: {failure}");
        }
        last_failure = failure;
    }
}

/// Returns how many it moved.
async fn archive_slice(context: &Context) -> Result<usize, RemoteError> {
    // What room is left is for the applications that still run.
    if context.folder.as_ref().is_some_and(|folder| folder.shortage().is_some()) {
        return Err(Exception::Yarn.with("the disk is full"));
    }
    let encode = |State { cluster, .. }: &mut State| {
        let record = |app: &Application| {
            (app.id(), app.ended.unwrap_or_default(), store::encode_application(app, None, cluster))
        };
        Ok(cluster.ready_for_history().take(SLICE).map(record).collect::<Vec<_>>())
    };
    let records = context.core.change(encode).await?;
    if records.is_empty() {
        return Ok(0);
    }
    let records = context.on_history(move |history| history.put(&records).map(|()| records)).await?;
    let count = records.len();
    let forget = move |state: &mut State| {
        records.into_iter().for_each(|(id, _, record)| state.forget(id, record));
        Ok(count)
    };
    context.core.at_once(forget).await
}

pub async fn expire(context: Arc<Context>) {
    let interval =
        (context.settings.history_time / 10).clamp(*SWEEP_INTERVALS.start(), *SWEEP_INTERVALS.end());
    // A daemon that is often restarted must still get to it.
    sleep(interval.min(Duration::from_secs(60))).await;
    loop {
        let cutoff = context.history_start();
        if let Err(error) = context.on_history(move |history| history.expire(cutoff)).await {
            tracing::warn!("old applications outstay their time in the history: {}", error.message);
        }
        sleep(interval).await;
    }
}

impl Context {
    /// Runs `task` on the core's thread, with application `id` there even if it has gone to the history.
    pub async fn with_application<T: Send + 'static>(
        &self,
        id: ApplicationId,
        wait: Wait,
        task: impl FnOnce(&mut State) -> Result<T, RemoteError> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let if_present = move |state: &mut State| match state.cluster.application(id) {
            Ok(_) => Ok(task(state)),
            Err(_) => Err(task),
        };
        let (task, past) = match self.core.run(if_present).await? {
            (Ok(result), mark) => return self.core.after(mark, wait, result).await,
            (Err(task), _) => (task, self.on_history(move |history| history.get(id)).await),
        };
        // A history that cannot be read must not stop submissions, so it only explains a refusal.
        let (past, fault) = past.map_or_else(|fault| (None, Some(fault)), |past| (past, None));
        let past = past.filter(|app| app.ended >= Some(self.history_start()));
        let recalled = move |state: &mut State| {
            let is_recalled = past.is_some_and(|app| state.cluster.recall(app));
            let result = task(state);
            if is_recalled {
                state.cluster.forget(id);
            }
            result.map_err(|refusal| {
                fault.filter(|_| refusal.exception == Exception::ApplicationNotFound).unwrap_or(refusal)
            })
        };
        let (result, mark) = self.core.run(recalled).await?;
        self.core.after(mark, wait, result).await
    }

    /// Those of `ids` that the history has.
    pub async fn past_applications(&self, ids: Vec<ApplicationId>) -> Result<Vec<Application>, RemoteError> {
        let read = |history: &History| ids.into_iter().filter_map(|id| history.get(id).transpose()).collect();
        let mut past: Vec<Application> = self.on_history(read).await?;
        past.retain(|app| app.ended >= Some(self.history_start()));
        Ok(past)
    }

    /// Describes the applications in the core and the latest in the history, in the order of their ids.
    pub async fn list<T: Send + 'static>(
        &self,
        Wanted { passes, ended, limit }: Wanted<impl Fn(&Application) -> bool + Send + Sync + 'static>,
        describe: impl Fn(&Application, &Cluster) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>, RemoteError> {
        let (passes, describe) = (Arc::new(passes), Arc::new(describe));
        let (passes_in_core, describe_in_core) = (passes.clone(), describe.clone());
        let row = move |app: &Application, cluster: &Cluster| {
            passes_in_core(app).then(|| (app.id(), describe_in_core(app, cluster)))
        };
        let mut reader = Reader::new(&self.core);
        let mut rows = reader.first_applications(limit.unwrap_or(usize::MAX), row).await?;

        let usual = self.settings.limits.ended_max;
        let room = limit.map_or(usual, |limit| (limit - rows.len()).min(usual.max(LISTED_MAX)));
        let mut past_rows = Vec::new();
        if let Some(ended) = ended.filter(|_| room > 0) {
            // One may have moved since it was seen in the core.
            let seen: HashSet<_> = rows.iter().map(|&(id, _)| id).collect();
            let gather = move |found: &mut Vec<Application>, app: Application| {
                found.extend(Some(app).filter(|app| passes(app) && !seen.contains(&app.id())));
                if found.len() < room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let past = self.fold_history(ended, Vec::new(), gather).await?;
            let row = move |cluster: &Cluster, app: Application| Some((app.id(), describe(&app, cluster)));
            past_rows = reader.each(past, row).await?;
        }
        reader.until_stored().await?;
        let count = rows.len() + past_rows.len();
        let merge = move || {
            rows.extend(past_rows);
            rows.sort_by_cached_key(|&(id, _)| id);
            rows.into_iter().map(|(_, row)| row).collect()
        };
        in_background(count, merge).await
    }

    /// Goes through the history, the latest end first, away from the core. The applications lack their
    /// `failures` and `runs`. Those that have only just ended are in the core instead, or in both.
    pub async fn fold_history<T: Send + 'static>(
        &self,
        ended: RangeInclusive<Timestamp>,
        mut sum: T,
        mut add: impl FnMut(&mut T, Application) -> ControlFlow<()> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let ended = self.history_start().max(*ended.start())..=*ended.end();
        let turn = self.history_scans.clone().acquire_owned().await;
        let history = self.history.clone();
        let scan = move || {
            let (_turn, mut scanned) = (turn, 0);
            let visit = |app| {
                scanned += 1;
                if scanned == MANY_ITEMS {
                    lower_priority();
                }
                add(&mut sum, app)
            };
            history.scan(ended, visit).map(|()| sum)
        };
        in_background(0, scan).await?.map_err(history_error)
    }

    fn history_start(&self) -> Timestamp {
        let kept_ms = self.settings.history_time.as_millis().try_into().unwrap_or(i64::MAX);
        Timestamp(time_of_day().0.saturating_sub(kept_ms))
    }

    async fn on_history<T: Send + 'static>(
        &self,
        work: impl FnOnce(&History) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, RemoteError> {
        let history = self.history.clone();
        let done = tokio::task::spawn_blocking(move || work(&history)).await;
        let done = done.map_err(|_| Exception::Retriable.with("The ResourceManager is stopping"))?;
        done.map_err(history_error)
    }
}

fn history_error(error: Error) -> RemoteError {
    Exception::Yarn.with(format!("In the history, {error}"))
}
