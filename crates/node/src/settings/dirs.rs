//! Where a node keeps files, logs and its state, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, DefaultStateDir, Finding, is_trusted_dir};
use mohair_model::{Source, Sourced};

const LOG_DIRS: &str = "yarn.nodemanager.log-dirs";

#[derive(Clone, Debug)]
pub(crate) struct DirSettings {
    pub local: Sourced<Vec<PathBuf>>,
    pub logs: Sourced<Vec<PathBuf>>,
    /// The legacy default log root beneath `/tmp`, if `logs` is in the default place for state instead.
    legacy_logs: Option<PathBuf>,
    /// `hadoop.tmp.dir`, if it is at its default: a name in /tmp that anyone could have taken first.
    pub default_tmp_dir: Option<Sourced<PathBuf>>,
    pub log_retention: Duration,
    pub deletion_delay: Duration,
    pub cache_bytes: u64,
    pub unpacked_bytes_max: u64,
    pub stderr_tail_bytes: u64,
}

impl DirSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let dirs = |key| {
            let dirs = conf.get::<Vec<PathBuf>>(key)?;
            if dirs.value.is_empty() {
                return Err(Finding::error(&dirs.origin, "names no folder", "list at least one"));
            }
            Ok(dirs)
        };
        let bytes = |key| conf.get::<u64>(key).map(|mb| mb.value.saturating_mul(1 << 20));
        // A negative number of seconds means never.
        let delay = |key| {
            conf.get::<i64>(key)
                .map(|seconds| seconds.value.try_into().map_or(Duration::MAX, Duration::from_secs))
        };
        let mut logs = dirs(LOG_DIRS)?;
        let mut legacy_logs = None;
        // Logs that await their upload are state too.
        if conf.flag("yarn.log-aggregation-enable").value
            && !conf.is_set(LOG_DIRS)
            && !conf.is_set("yarn.log.dir")
            && let Some(place) = DefaultStateDir::find(conf)
            && logs.value[0].starts_with(&place.legacy_path)
        {
            legacy_logs = Some(std::mem::replace(&mut logs.value[0], place.path.join("userlogs")));
        }
        Ok(Self {
            local: dirs("yarn.nodemanager.local-dirs")?,
            logs,
            legacy_logs,
            default_tmp_dir: conf
                .optional("hadoop.tmp.dir")?
                .filter(|dir| dir.origin.source == Source::Default),
            log_retention: delay("yarn.nodemanager.log.retain-seconds")?,
            deletion_delay: delay("yarn.nodemanager.delete.debug-delay-sec")?,
            cache_bytes: bytes("yarn.nodemanager.localizer.cache.target-size-mb")?,
            unpacked_bytes_max: bytes("mohair.node.unpacked-size-limit-mb")?,
            stderr_tail_bytes: conf.get("yarn.nodemanager.container.stderr.tail.bytes")?.value,
        })
    }

    /// The legacy log root, while it holds anything. The node reads and clears it, but adds nothing to it.
    pub(crate) fn legacy_logs_in_use(&self) -> Option<PathBuf> {
        // A node gives the root itself to `mohair.node.user`, so its parent is what must be trusted.
        let dir = self.legacy_logs.as_ref().filter(|dir| dir.parent().is_some_and(is_trusted_dir))?;
        dir.read_dir().ok()?.next().and(dir.canonicalize().ok())
    }
}

/// Where a node keeps the state from which its next run takes over the containers.
#[derive(Clone, Debug)]
pub struct RecoverySettings {
    /// The parent of the node's state directory.
    pub(crate) dir: Sourced<PathBuf>,
    /// The legacy default of `dir`, beneath `/tmp`, if the site names no directory.
    pub(crate) legacy_dir: Option<PathBuf>,
    /// Whether a node that is asked to stop will be started again.
    pub(crate) is_supervised: bool,
}

impl RecoverySettings {
    /// Warns if the state would not survive a reboot. `mohair check` calls this apart from the other checks,
    /// because the answer depends on the machine.
    pub fn warning(conf: &Conf) -> Option<Finding> {
        let Sourced { value: path, origin } = Self::from_conf(conf).ok()?.dir;
        let reason = mohair_conf::lost_at_reboot(&path)?;
        let problem =
            format!("a node's state in {} will not survive a reboot, since {reason}", path.display());
        let fix = "set yarn.nodemanager.recovery.dir to a folder on a local disk, such as /var/lib/mohair";
        Some(Finding::warning(&origin, problem, fix))
    }

    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let dir = conf.get::<PathBuf>("yarn.nodemanager.recovery.dir")?;
        // Hadoop also takes a URI here.
        let local = dir.value.to_str().and_then(|uri| uri.strip_prefix("file:")).map(PathBuf::from);
        let mut dir = dir.map(|path| local.unwrap_or(path));
        let place = DefaultStateDir::find(conf).filter(|_| dir.origin.source == Source::Default);
        let legacy_dir = place.map(|place| std::mem::replace(&mut dir.value, place.path));
        Ok(Self { dir, legacy_dir, is_supervised: conf.flag("yarn.nodemanager.recovery.supervised").value })
    }
}
