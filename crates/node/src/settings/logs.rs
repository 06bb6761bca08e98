//! The settings of log aggregation, and of the limit on a container's logs.

use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_model::Sourced;
use mohair_storage::LogStore;

use super::dirs::DirSettings;
use crate::log_links::LogLinks;

const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(crate) struct AggregationSettings {
    pub store: LogStore,
    pub links: LogLinks,
    /// For how long an upload must fail before a full disk may cost its logs.
    pub overdue_after: Duration,
    /// How long the local copy stays once the logs are in the store.
    pub kept_after_upload: Duration,
}

/// The limits on the size of one container's logs.
#[derive(Clone, Debug)]
pub(crate) struct LogLimit {
    pub interval: Duration,
    /// The limit on each disk.
    pub dir_bytes_max: Sourced<u64>,
    pub total_bytes_max: Sourced<u64>,
}

impl AggregationSettings {
    /// Returns `None` if logs are not aggregated.
    pub(super) fn from_conf(conf: &Conf, dirs: &DirSettings) -> Result<Option<Self>, Finding> {
        if !conf.flag("yarn.log-aggregation-enable").value {
            return Ok(None);
        }
        let cleans_up = conf.flag("yarn.log-aggregation.enable-local-cleanup").value;
        Ok(Some(Self {
            store: LogStore::from_conf(conf)?,
            links: LogLinks::from_conf(conf)?,
            overdue_after: conf.seconds("mohair.node.log-upload-patience-seconds")?.value,
            kept_after_upload: if cleans_up { dirs.deletion_delay } else { dirs.log_retention },
        }))
    }
}

impl LogLimit {
    /// Returns `None` if there is no limit.
    pub(super) fn from_conf(conf: &Conf) -> Result<Option<Self>, Finding> {
        if !conf.flag("yarn.nodemanager.container-log-monitor.enable").value {
            return Ok(None);
        }
        let interval = conf.millis("yarn.nodemanager.container-log-monitor.interval-ms")?.value;
        Ok(Some(Self {
            interval: interval.max(CHECK_INTERVAL_MIN),
            dir_bytes_max: conf.get("yarn.nodemanager.container-log-monitor.dir-size-limit-bytes")?,
            total_bytes_max: conf.get("yarn.nodemanager.container-log-monitor.total-size-limit-bytes")?,
        }))
    }
}
