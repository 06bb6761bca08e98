//! The directories that belong to one node for as long as it runs.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use mohair_isolate::Files;

use crate::dirs::{Roots, SHARED_MODE};
use crate::error::StartError;
use crate::settings::{RunAs, Settings};
use crate::state::{Journal, RecoveredState, StateDir};

/// No other node can use these directories until this is dropped.
#[derive(Debug)]
pub(super) struct LockedDirs {
    pub roots: Roots,
    /// Where the launcher keeps its records.
    pub launcher_dir: PathBuf,
    /// This is `None` if the node keeps no state.
    pub state: Option<Arc<StateDir>>,
    _locks: Vec<File>,
}

impl LockedDirs {
    /// Creates and locks the directories, and reads the journal. It changes nothing that another node is
    /// using, or that a newer version has written.
    pub(super) fn open(settings: &Settings) -> Result<(Self, Journal, RecoveredState), StartError> {
        let Settings { isolation, recovery, dirs, .. } = settings;
        let is_shared = isolation.run_as != RunAs::Daemon || isolation.daemon_user.is_some();
        let state_parent = recovery.as_ref().map(|recovery| &recovery.dir.value);
        let (mut roots, in_local_root) = Roots::create(dirs, state_parent, is_shared)?;
        roots.logs.extend(dirs.legacy_logs_in_use());
        let (state, journal, recovered) = match recovery {
            Some(recovery) => {
                let (state, journal, recovered) = StateDir::open(recovery, &roots.local)?;
                (Some(state), journal, recovered)
            }
            None => Default::default(),
        };
        let launcher_dir = state.as_ref().map_or(in_local_root, StateDir::launcher_dir);
        let locked = Self { _locks: roots.lock(dirs)?, roots, launcher_dir, state: state.map(Arc::new) };
        Ok((locked, journal, recovered))
    }

    /// Gives the roots to the daemon's user, because a former owner could swap what is inside them.
    pub(super) fn take_ownership(&self, daemon: &Files) {
        let is_anothers =
            |root: &&PathBuf| root.metadata().is_ok_and(|found| found.uid() != daemon.account().uid);
        for root in self.roots.all().filter(is_anothers) {
            if let Err(error) = daemon.claim_dir(root, SHARED_MODE) {
                tracing::warn!("{error}");
            }
        }
    }
}
