//! The settings of disk checks and health scripts.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, Finding};

use super::values::{checked, positive, text};

#[derive(Clone, Debug)]
pub(crate) struct DiskSettings {
    /// The time between two checks. `None` turns the checks off.
    pub interval: Option<Duration>,
    pub good_fraction_min: f64,
    /// The limit that a good disk must stay within.
    pub limit: SpaceLimit,
    /// The limit that a bad disk must get back within. It is stricter, so that a disk near the limit does not
    /// flap.
    pub return_limit: SpaceLimit,
}

/// How full a disk may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpaceLimit {
    pub used_percent_max: f64,
    pub free_mb_min: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct HealthScript {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub interval: Duration,
    pub timeout: Duration,
}

impl DiskSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        const DISKS: &str = "yarn.nodemanager.disk-health-checker.";
        let key = |suffix| format!("{DISKS}{suffix}");
        let interval = Duration::from_millis(positive(conf, &key("interval-ms"))?);
        let used = conf.get::<f64>(&key("max-disk-utilization-per-disk-percentage"))?.value;
        let free = conf.get::<u64>(&key("min-free-space-per-disk-mb"))?.value;
        let used_again = conf.get_or(&key("disk-utilization-watermark-low-per-disk-percentage"), used)?.value;
        let free_again = conf.get_or(&key("min-free-space-per-disk-watermark-high-mb"), free)?.value;
        let is_fraction = |fraction: &f64| (0.0..=1.0).contains(fraction);
        Ok(Self {
            interval: conf.flag(&key("enable")).value.then_some(interval),
            good_fraction_min: checked(
                conf,
                &key("min-healthy-disks"),
                "a fraction from 0 to 1",
                is_fraction,
            )?,
            limit: SpaceLimit { used_percent_max: used, free_mb_min: free },
            return_limit: SpaceLimit {
                used_percent_max: used_again.min(used),
                free_mb_min: free_again.max(free),
            },
        })
    }

    /// Whether a node is healthy with `good` of `all` its local directories, or of its log directories.
    pub(crate) fn is_enough(&self, good: usize, all: usize) -> bool {
        good > 0 && good as f64 >= self.good_fraction_min * all as f64
    }
}

impl HealthScript {
    pub(super) fn all_from_conf(conf: &Conf) -> Result<Vec<Self>, Finding> {
        const SCRIPTS: &str = "yarn.nodemanager.health-checker.";
        let mut scripts = Vec::new();
        for name in conf.list(&format!("{SCRIPTS}scripts"))?.value {
            let own = |suffix| format!("{SCRIPTS}{name}.{suffix}");
            let time = |suffix| {
                let key = Some(own(suffix)).filter(|key| conf.is_set(key));
                positive(conf, &key.unwrap_or_else(|| format!("{SCRIPTS}{suffix}")))
                    .map(Duration::from_millis)
            };
            if let Some(path) = text(conf, &own("path"))? {
                scripts.push(Self {
                    path: path.value.into(),
                    args: conf.list(&own("opts"))?.value,
                    interval: time("interval-ms")?,
                    timeout: time("timeout-ms")?,
                });
            }
        }
        Ok(scripts)
    }
}
