//! Where a node keeps files, logs and its state, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, DefaultPlace, Finding, is_trusted_folder};
use mohair_model::{Source, Sourced};

use crate::folders::Roots;

const LOG_DIRS: &str = "yarn.nodemanager.log-dirs";

#[derive(Clone, Debug)]
pub(crate) struct FolderSettings {
    pub local: Sourced<Vec<PathBuf>>,
    pub logs: Sourced<Vec<PathBuf>>,
    /// The default log folder beneath `/tmp`, if `logs` is in the default place for state instead.
    former_logs: Option<PathBuf>,
    /// `hadoop.tmp.dir`, if it is at its default: a name in /tmp that anyone could have taken first.
    pub guessable: Option<Sourced<PathBuf>>,
    pub log_retention: Duration,
    pub deletion_delay: Duration,
    pub cache_bytes: u64,
    pub unpacked_bytes_max: u64,
    pub stderr_tail_bytes: u64,
}

impl FolderSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let folders = |key| {
            let folders = conf.get::<Vec<PathBuf>>(key)?;
            if folders.value.is_empty() {
                return Err(Finding::error(&folders.origin, "names no folder", "list at least one"));
            }
            Ok(folders)
        };
        let bytes = |key| conf.get::<u64>(key).map(|mb| mb.value.saturating_mul(1 << 20));
        // A negative time means never.
        let delay = |key| {
            conf.get::<i64>(key).map(|it| it.value.try_into().map_or(Duration::MAX, Duration::from_secs))
        };
        let mut logs = folders(LOG_DIRS)?;
        let mut former_logs = None;
        // Logs that await their upload are state too.
        if conf.flag("yarn.log-aggregation-enable").value
            && !conf.is_set(LOG_DIRS)
            && !conf.is_set("yarn.log.dir")
            && let Some(place) = DefaultPlace::find(conf)
            && logs.value[0].starts_with(&place.former)
        {
            former_logs = Some(std::mem::replace(&mut logs.value[0], place.path.join("userlogs")));
        }
        Ok(Self {
            local: folders("yarn.nodemanager.local-dirs")?,
            logs,
            former_logs,
            guessable: conf.optional("hadoop.tmp.dir")?.filter(|dir| dir.origin.source == Source::Default),
            log_retention: delay("yarn.nodemanager.log.retain-seconds")?,
            deletion_delay: delay("yarn.nodemanager.delete.debug-delay-sec")?,
            cache_bytes: bytes("yarn.nodemanager.localizer.cache.target-size-mb")?,
            unpacked_bytes_max: bytes("mohair.node.unpacked-size-limit-mb")?,
            stderr_tail_bytes: conf.get("yarn.nodemanager.container.stderr.tail.bytes")?.value,
        })
    }

    /// The former default log folder, while it holds anything. It is read and cleared, but not added to.
    pub(crate) fn former_logs_in_use(&self) -> Option<PathBuf> {
        // A node gives the folder itself to `mohair.node.user`, so its parent is what must be trusted.
        let folder = self.former_logs.as_ref().filter(|it| it.parent().is_some_and(is_trusted_folder))?;
        folder.read_dir().ok()?.next().and(folder.canonicalize().ok())
    }

    /// Those of `roots` in which new containers get folders.
    pub(crate) fn in_service(&self, roots: &Roots) -> Roots {
        let mut roots = roots.clone();
        roots.logs.truncate(self.logs.value.len());
        roots
    }
}

#[derive(Clone, Debug)]
pub struct RecoverySettings {
    /// The parent of the node's state folder.
    pub(crate) dir: Sourced<PathBuf>,
    /// The former default of `dir`, if the site names no place.
    pub(crate) former_dir: Option<PathBuf>,
    /// Whether a node that is asked to stop will be started again.
    pub(crate) is_supervised: bool,
}

impl RecoverySettings {
    /// For `mohair check`. Unlike the other findings, it depends on this machine.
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
        let local = dir.value.to_str().and_then(|it| it.strip_prefix("file:")).map(PathBuf::from);
        let mut dir = dir.map(|path| local.unwrap_or(path));
        let place = DefaultPlace::find(conf).filter(|_| dir.origin.source == Source::Default);
        let former_dir = place.map(|place| std::mem::replace(&mut dir.value, place.path));
        Ok(Self { dir, former_dir, is_supervised: conf.flag("yarn.nodemanager.recovery.supervised").value })
    }
}
