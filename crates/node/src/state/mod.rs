//! What a node keeps so that the next one can carry on. Only whoever starts the node can read it.
//!
//! ```text
//! <recovery.dir>/mohair-node/label.json       the format's version, and whose folder this is
//! <recovery.dir>/mohair-node/journal-{a,b}    ports, keys, applications and containers
//! <recovery.dir>/mohair-node/containers/      the launcher's records
//! ```

mod former;
mod journal;
mod records;
mod repair;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use mohair_isolate::{Countdown, lock_within, open_private_folder};
use mohair_model::Source;
use serde::{Deserialize, Serialize};

pub(crate) use self::journal::Journal;
pub(crate) use self::records::*;
use crate::StartError;
use crate::folders::PRIVATE;
use crate::settings::RecoverySettings;

/// It covers the journal and every record in it.
const VERSION: u32 = 1;
const NAME: &str = "mohair-node";
const LABEL: &str = "label.json";
/// How long a node that is leaving may take to let go.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Label {
    version: u32,
    #[serde(default)]
    local_dirs: Vec<PathBuf>,
}

/// Locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct StateFolder {
    path: PathBuf,
    label: Label,
    lock: Mutex<File>,
}

impl StateFolder {
    /// Nodes that share the default place each get a folder, and know theirs by its `local_dirs`.
    pub(crate) fn open(
        settings: &RecoverySettings,
        local_dirs: &[PathBuf],
    ) -> Result<(Self, Journal, Recollection), StartError> {
        let (parent, origin) = (&settings.dir.value, &settings.dir.origin);
        if let Some(former_dir) = &settings.former_dir {
            former::bring_along(former_dir, parent, local_dirs).map_err(|cause| StartError::Folder {
                path: parent.clone(),
                origin: origin.clone(),
                cause,
            })?;
        }
        let is_anothers = |label: &Label| {
            origin.source == Source::Default && !label.local_dirs.iter().any(|it| local_dirs.contains(it))
        };
        let (mut patience, mut number) = (Countdown::new(LOCK_PATIENCE), 1);
        loop {
            let path = parent.join(folder_name(number));
            let unusable = |cause| StartError::Folder { path: path.clone(), origin: origin.clone(), cause };
            let lock = open_private_folder(&path).map_err(unusable)?;
            let is_locked = lock_within(&lock, LOCK_STEP);
            let label = fs::read(path.join(LABEL)).ok().and_then(|it| serde_json::from_slice(&it).ok());
            match &label {
                Some(Label { version, .. }) if *version > VERSION => {
                    return Err(StartError::NewerState { path, version: *version, known: VERSION });
                }
                Some(label) if is_anothers(label) => number += 1,
                _ if is_locked => {
                    let wanted = Label { version: VERSION, local_dirs: local_dirs.to_owned() };
                    return Self::take(&path, lock, label, &wanted).map_err(unusable);
                }
                _ if patience.has_expired() => {
                    return Err(StartError::InUse { path, origin: origin.clone() });
                }
                _ => {}
            }
        }
    }

    fn take(
        path: &Path,
        lock: File,
        found: Option<Label>,
        wanted: &Label,
    ) -> io::Result<(Self, Journal, Recollection)> {
        let path = path.canonicalize()?;
        lock.set_permissions(Permissions::from_mode(PRIVATE))?;
        let (label, draft, aside) = (path.join(LABEL), path.join("label.new"), path.join("label.damaged"));
        if found.is_none() && fs::rename(&label, &aside).is_ok() {
            tracing::warn!("{} is damaged, and is now {}", label.display(), aside.display());
        }
        if found.as_ref() != Some(wanted) {
            File::create(&draft)?.write_all(&serde_json::to_vec(wanted)?)?;
            fs::rename(draft, label)?;
        }
        former::unlink_unused_records(&path.join("containers"))?;
        let mut recollection = Recollection::default();
        let (journal, is_intact) = Journal::open(&path, |name, json| recollection.take_in(name, json))?;
        recollection.is_intact = is_intact;
        Ok((Self { path, label: wanted.clone(), lock: lock.into() }, journal, recollection))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn for_launcher(&self) -> PathBuf {
        let records = self.path.join("containers");
        fs::read_link(&records).unwrap_or(records)
    }
}

fn folder_name(number: u32) -> String {
    if number == 1 { NAME.to_owned() } else { format!("{NAME}-{number}") }
}

#[cfg(test)]
mod tests {
    use mohair_model::{ExitCause, Origin, ResourceTypes, Sourced};

    use super::*;
    use crate::tokens::Grant;

    fn settings(dir: &Path) -> RecoverySettings {
        let dir = Sourced { value: dir.to_owned(), origin: Origin::default_of("key") };
        RecoverySettings { dir, former_dir: None, is_supervised: true }
    }

    #[test]
    fn a_folder_of_the_first_version_opens() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join(NAME)).unwrap();
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/state-1")).unwrap() {
            let entry = entry.unwrap();
            fs::copy(entry.path(), dir.path().join(NAME).join(entry.file_name())).unwrap();
        }
        let (_, _, found) = StateFolder::open(&settings(dir.path()), &["/data/nm-local-dir".into()]).unwrap();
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
        let grant = Grant::read(running.token.0.clone(), &ResourceTypes::default()).unwrap();
        assert_eq!((grant.size.memory_mb(), &*grant.submitter), (256, "ann"));
        assert!(matches!(&running.stage, Stage::Launched(placement) if placement.gpus == [2]));
        assert!(matches!(waiting.stage, Stage::Accepted(_)));
        assert_eq!((ended.exit.status, ended.exit.cause), (3, ExitCause::Exited));
    }

    #[test]
    fn nodes_that_share_the_default_place_each_find_their_own_folder() {
        let dir = tempfile::tempdir().unwrap();
        let open = |local: &str| StateFolder::open(&settings(dir.path()), &[local.into()]).unwrap().0.path;
        let (first, second) = (open("/a"), open("/b"));
        assert_ne!(first, second);
        assert_eq!([open("/b"), open("/a")], [second, first]);
    }
}
