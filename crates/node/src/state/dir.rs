//! Finds and locks a node's state directory.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use mohair_isolate::{Countdown, lock_within, open_private_dir};
use mohair_model::{Source, Sourced};

use super::journal::Journal;
use super::label::{LABEL, Label, VERSION, dir_name};
use super::migration;
use super::records::RecoveredState;
use crate::dirs::PRIVATE_MODE;
use crate::error::StartError;
use crate::settings::RecoverySettings;

/// How long the previous run may take to release the directory.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_STEP: Duration = Duration::from_millis(20);

/// A node's state directory, which is locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct StateDir {
    pub(super) path: PathBuf,
    pub(super) label: Label,
    pub(super) lock: Mutex<File>,
}

impl StateDir {
    /// Opens the directory and reads its journal. Nodes that share the default parent each get a directory,
    /// and recognize theirs by its `local_dirs`.
    pub(crate) fn open(
        settings: &RecoverySettings,
        local_dirs: &[PathBuf],
    ) -> Result<(Self, Journal, RecoveredState), StartError> {
        let Sourced { value: parent, origin } = &settings.dir;
        if let Some(legacy_dir) = &settings.legacy_dir {
            migration::migrate(legacy_dir, parent, local_dirs).map_err(|cause| StartError::Dir {
                path: parent.clone(),
                origin: origin.clone(),
                cause,
            })?;
        }
        let is_anothers = |label: &Label| origin.source == Source::Default && !label.belongs_to(local_dirs);
        let mut countdown = Countdown::new(LOCK_TIMEOUT);
        let mut number = 1;
        loop {
            let path = parent.join(dir_name(number));
            let unusable = |cause| StartError::Dir { path: path.clone(), origin: origin.clone(), cause };
            let lock = open_private_dir(&path).map_err(unusable)?;
            let is_locked = lock_within(&lock, LOCK_STEP);
            let label = fs::read(path.join(LABEL)).ok().and_then(|json| serde_json::from_slice(&json).ok());
            match &label {
                Some(Label { version, .. }) if *version > VERSION => {
                    return Err(StartError::NewerState { path, version: *version, known: VERSION });
                }
                Some(label) if is_anothers(label) => number += 1,
                _ if is_locked => {
                    let wanted = Label { version: VERSION, local_dirs: local_dirs.to_owned() };
                    return Self::take(&path, lock, label, &wanted).map_err(unusable);
                }
                _ if countdown.has_expired() => {
                    return Err(StartError::InUse { path, origin: origin.clone() });
                }
                _ => {}
            }
        }
    }

    /// Takes over a locked directory, whose label was `found`.
    fn take(
        path: &Path,
        lock: File,
        found: Option<Label>,
        wanted: &Label,
    ) -> io::Result<(Self, Journal, RecoveredState)> {
        let path = path.canonicalize()?;
        lock.set_permissions(Permissions::from_mode(PRIVATE_MODE))?;
        let label = path.join(LABEL);
        let draft = path.join("label.new");
        let aside = path.join("label.damaged");
        if found.is_none() && fs::rename(&label, &aside).is_ok() {
            tracing::warn!("{} is damaged, and is now {}", label.display(), aside.display());
        }
        if found.as_ref() != Some(wanted) {
            File::create(&draft)?.write_all(&serde_json::to_vec(wanted)?)?;
            fs::rename(draft, label)?;
        }
        migration::unlink_unused_records(&path.join("containers"))?;
        let mut recovered = RecoveredState::default();
        let (journal, is_intact) = Journal::open(&path, |name, json| recovered.accept(name, json))?;
        recovered.is_intact = is_intact;
        Ok((Self { path, label: wanted.clone(), lock: lock.into() }, journal, recovered))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The directory of the launcher's records. After a migration it may be a link to the legacy place.
    pub(crate) fn launcher_dir(&self) -> PathBuf {
        let records = self.path.join("containers");
        fs::read_link(&records).unwrap_or(records)
    }
}

#[cfg(test)]
mod tests {
    use mohair_model::{ExitCause, Origin, ResourceTypes};

    use super::*;
    use crate::state::label::NAME;
    use crate::state::records::{ContainerRecord, Stage};
    use crate::tokens::ContainerToken;

    fn settings(dir: &Path) -> RecoverySettings {
        let dir = Sourced { value: dir.to_owned(), origin: Origin::default_of("key") };
        RecoverySettings { dir, legacy_dir: None, is_supervised: true }
    }

    #[test]
    fn a_dir_of_the_first_version_opens() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join(NAME)).unwrap();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/state-1")).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), dir.path().join(NAME).join(entry.file_name())).unwrap();
        }
        let (_, _, found) = StateDir::open(&settings(dir.path()), &["/data/nm-local-dir".into()]).unwrap();
        assert!(found.is_intact && found.keys.is_some());
        assert_eq!(found.node.as_ref().unwrap().port, 45454);
        assert_eq!((found.applications.len(), found.containers.len()), (2, 4));

        let containers: Vec<_> = found.containers.values().collect();
        let [
            ContainerRecord::Live(running),
            ContainerRecord::Live(waiting),
            ContainerRecord::Ended(ended),
            _,
        ] = containers[..]
        else {
            panic!("{containers:?}");
        };
        let allocation =
            ContainerToken::recover(&running.token, &ResourceTypes::default()).unwrap().allocation;
        assert_eq!((allocation.size.charged.memory_mb(), &*allocation.user), (256, "ann"));
        assert!(matches!(&running.stage, Stage::Launched(record) if record.gpus == [2]));
        assert!(matches!(waiting.stage, Stage::Accepted(_)));
        assert_eq!((ended.exit.status, ended.exit.cause), (3, ExitCause::Exited));
    }

    #[test]
    fn nodes_that_share_the_default_place_each_find_their_own_dir() {
        let dir = tempfile::tempdir().unwrap();
        let open = |local: &str| StateDir::open(&settings(dir.path()), &[local.into()]).unwrap().0.path;
        let first = open("/a");
        let second = open("/b");
        assert_ne!(first, second);
        assert_eq!([open("/b"), open("/a")], [second, first]);
    }
}
