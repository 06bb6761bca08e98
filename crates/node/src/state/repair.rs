//! Checks every second that the journal can be written, and makes the state directory again if it was
//! removed.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::{Launcher, lock_within};

use super::dir::StateDir;
use super::journal::{FILE_NAMES, Journal};
use super::label::LABEL;
use crate::blocking::blocking_unqueued;
use crate::health::{Component, Health};
use crate::sync::lock;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl StateDir {
    /// Runs until the journal is sealed. While the journal cannot be written, the node is unhealthy.
    pub(crate) async fn keep_writable(
        self: Arc<Self>,
        journal: Arc<Journal>,
        launcher: Arc<Launcher>,
        health: Arc<Health>,
    ) {
        let mut is_half_repaired = false;
        loop {
            let repair = self.clone().repair(is_half_repaired, journal.clone(), launcher.clone()).await;
            is_half_repaired = repair.is_err();
            let result = repair.and_then(|()| journal.ensure_space());
            if journal.is_sealed() {
                return;
            }
            health.set_fault(Component::Journal, result.err().map(|error| error.to_string()));
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn repair(
        self: Arc<Self>,
        is_needed: bool,
        journal: Arc<Journal>,
        launcher: Arc<Launcher>,
    ) -> io::Result<()> {
        blocking_unqueued(move || {
            if !is_needed && self.is_in_place() && !journal.is_unlinked() {
                return Ok(());
            }
            self.recreate(&journal, &launcher).map_err(|error| {
                let path = self.path.display();
                io::Error::other(format!(
                    "the node's state in {path} is gone, and cannot be replaced: {error}"
                ))
            })
        })
        .await
    }

    fn is_in_place(&self) -> bool {
        let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
        match self.path.symlink_metadata() {
            Ok(found) => lock(&self.lock).metadata().is_ok_and(|held| identity(held) == identity(found)),
            // A daemon that has given up root may not be allowed to look.
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    /// The launcher opens the files, since it has the rights with which the node was started.
    fn recreate(&self, journal: &Journal, launcher: &Launcher) -> io::Result<()> {
        let open = |name: &str| -> io::Result<File> {
            launcher.open_state(&self.path.join(name)).map_err(io::Error::other)
        };
        let dir = launcher.open_state(&self.path).map_err(io::Error::other)?;
        let mut held = lock(&self.lock);
        // Our own lock would be in the way if the directory is still the same one.
        let _ = held.unlock();
        if !lock_within(&dir, Duration::ZERO) {
            return Err(io::Error::other("another NodeManager has taken the folder"));
        }
        *held = dir;
        let mut label = open(LABEL)?;
        label.set_len(0)?;
        label.write_all(&serde_json::to_vec(&self.label)?)?;
        journal.move_to(open(FILE_NAMES[0])?, open(FILE_NAMES[1])?)?;
        tracing::warn!("the node's state in {} was removed, and has been written again", self.path.display());
        Ok(())
    }
}
