//! Moves finished applications from the core to the history, and deletes them from there when they are old.

use std::sync::Arc;
use std::time::Duration;

use mohair_lifecycle::Cluster;
use mohair_model::Timestamp;
use tokio::time::sleep;

use crate::core::{Core, CoreState, Reader, WaitFor, time_of_day};
use crate::error::{Error, Result};
use crate::store::{self, History};

/// This delay gathers a batch, and keeps an application in memory for the calls that follow its end.
const ARCHIVE_DELAY: Duration = Duration::from_secs(1);
/// How many applications one transaction of the history holds.
const BATCH_MAX: usize = 200;
const EXPIRY_INTERVAL_MIN: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL_MAX: Duration = Duration::from_secs(3600);
/// The first expiry comes at least this soon, so that a daemon which is often restarted still gets to it.
const FIRST_EXPIRY_DELAY_MAX: Duration = Duration::from_secs(60);

/// Moves applications to the history as they finish. Never returns.
pub async fn archive(core: Arc<Core>, history: Arc<History>) {
    let mut last_failure = None;
    loop {
        core.until_retired().await;
        sleep(ARCHIVE_DELAY).await;
        let failure = loop {
            // The room that is left on a full disk is kept for the applications that still run.
            if history.disk_shortage().is_some() {
                break Some("the disk is full".to_owned());
            }
            match archive_batch(&core, &history).await {
                Ok(BATCH_MAX) => {}
                result => break result.err().map(|error| error.to_string()),
            }
        };
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("finished applications stay in memory for now: {failure}");
        }
        last_failure = failure;
    }
}

/// Returns how many applications it moved.
async fn archive_batch(core: &Core, history: &Arc<History>) -> Result<usize> {
    // The history must not hold an end that the store could still lose.
    let ready = |state: &mut CoreState| {
        Ok(state.cluster.ready_for_history().take(BATCH_MAX).map(|app| app.id()).collect())
    };
    let ids = core.run(WaitFor::Commit, ready).await?;
    let encode = |cluster: &Cluster, id| {
        let app = cluster.application(id).ok()?;
        Some((id, app.ended.unwrap_or_default(), store::encode_application(app, None, cluster)))
    };
    let records = Reader::new(core).each(ids, encode).await?;
    if records.is_empty() {
        return Ok(0);
    }
    let records = on_history(history, move |history| history.put(&records).map(|()| records)).await?;
    let forget = move |state: &mut CoreState| {
        let count = records.len();
        for (id, _, record) in records {
            state.forget(id, record);
        }
        Ok(count)
    };
    core.run(WaitFor::Nothing, forget).await
}

/// Deletes the applications that ended more than `history_time` ago. Never returns.
pub async fn expire(history: Arc<History>, history_time: Duration) {
    let interval = (history_time / 10).clamp(EXPIRY_INTERVAL_MIN, EXPIRY_INTERVAL_MAX);
    sleep(interval.min(FIRST_EXPIRY_DELAY_MAX)).await;
    loop {
        let cutoff = history_start(history_time);
        if let Err(error) = on_history(&history, move |history| history.expire(cutoff)).await {
            tracing::warn!("old applications outstay their time in the history: {error}");
        }
        sleep(interval).await;
    }
}

/// An application that ended before this time counts as deleted, even if it has not been deleted yet.
pub fn history_start(history_time: Duration) -> Timestamp {
    let kept_ms = history_time.as_millis().try_into().unwrap_or(i64::MAX);
    Timestamp(time_of_day().0.saturating_sub(kept_ms))
}

/// Runs `work` on a thread that may block, as the methods of [`History`] do.
pub async fn on_history<T: Send + 'static>(
    history: &Arc<History>,
    work: impl FnOnce(&History) -> Result<T, store::Error> + Send + 'static,
) -> Result<T> {
    let history = history.clone();
    let result = tokio::task::spawn_blocking(move || work(&history)).await.map_err(|_| Error::Stopping)?;
    result.map_err(|error| Error::History(error.into()))
}
