//! Deletes aggregated logs that have passed their retention. In Hadoop, MapReduce's history server does this.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_lifecycle::{Application, Cluster};
use mohair_model::printable;
use mohair_storage::LogStore;
use tokio::task::spawn_blocking;

use crate::archiver::history_start;
use crate::core::{Core, Reader};

const INTERVAL_MIN: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct LogRetention {
    store: LogStore,
    retention: Duration,
    interval: Duration,
}

impl LogRetention {
    /// Returns `None` if logs are not aggregated, or are kept for ever.
    pub fn from_conf(conf: &Conf) -> Result<Option<Self>, Finding> {
        let unless_negative =
            |key| conf.get::<i64>(key).map(|seconds| seconds.value.try_into().ok().map(Duration::from_secs));
        let retention = unless_negative("yarn.log-aggregation.retain-seconds")?;
        let Some(retention) = retention.filter(|_| conf.flag("yarn.log-aggregation-enable").value) else {
            return Ok(None);
        };
        let interval = unless_negative("yarn.log-aggregation.retain-check-interval-seconds")?;
        let interval = interval.filter(|interval| !interval.is_zero()).unwrap_or(retention / 10);
        Ok(Some(Self { store: LogStore::from_conf(conf)?, retention, interval: interval.max(INTERVAL_MIN) }))
    }

    /// Deletes old logs at every interval. Never returns.
    pub async fn enforce(self, core: Arc<Core>) {
        loop {
            if let Err(error) = self.delete_old_logs(&core).await {
                tracing::warn!(
                    "some aggregated logs outstay their retention: {}",
                    printable(&error.to_string())
                );
            }
            tokio::time::sleep(self.interval).await;
        }
    }

    async fn delete_old_logs(&self, core: &Core) -> Result<(), Box<dyn std::error::Error>> {
        let cutoff_ms = history_start(self.retention).0.max(0);
        let if_live = |app: &Application, _: &Cluster| (!app.state.is_final()).then(|| app.id());
        let mut reader = Reader::new(core);
        let live: HashSet<_> = reader.applications(if_live).await?.into_iter().collect();
        reader.until_stored().await?;
        let store = self.store.clone();
        let (deleted, failure) =
            spawn_blocking(move || store.expire(cutoff_ms, |id| !live.contains(&id))).await?;
        if deleted > 0 {
            tracing::info!("deleted the aggregated logs of {deleted} applications");
        }
        Ok(failure.map_or(Ok(()), Err)?)
    }
}
