//! Finds a container's logs on disk, where they outlast the node's record of the container.
//!
//! A container controls its log directory, so every file is opened as its user, and never through a link.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use mohair_isolate::{FileEntry, Files, User};
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::{Error, StatusCode};

use super::context::Web;
use crate::dirs;

/// An open log, as it was when opened.
pub(super) struct Log {
    pub file: File,
    pub length: u64,
    pub modified: SystemTime,
}

impl Log {
    /// The offset for a `position` in a query, which counts from the end of the log when negative.
    pub(super) fn offset(&self, position: i64) -> u64 {
        let distance = position.unsigned_abs();
        if position < 0 { self.length.saturating_sub(distance) } else { distance.min(self.length) }
    }
}

impl Web {
    /// The application's log directories, each with the means to read it as its owner.
    fn log_dirs(&self, id: ApplicationId) -> impl Iterator<Item = (Files, PathBuf)> {
        self.runner.log_roots.iter().filter_map(move |root| {
            let dir = dirs::logs_of(root, id);
            let uid = dir.symlink_metadata().ok()?.uid();
            let daemon_files = &self.runner.daemon_files;
            if uid == daemon_files.account().uid {
                return Some((daemon_files.clone(), dir));
            }
            let owner = nix::unistd::User::from_uid(uid.into()).ok()??;
            Some((self.runner.launcher.files(&User::Named(owner.name)).ok()?, dir))
        })
    }

    /// The containers of an application that have a log directory here.
    pub(super) fn logged_containers(&self, id: ApplicationId) -> BTreeSet<ContainerId> {
        let entries = self.log_dirs(id).flat_map(|(files, dir)| files.list(&dir).unwrap_or_default());
        entries.filter_map(|entry| entry.name.to_str()?.parse().ok()).collect()
    }

    /// A container's logs, sorted by name. It fails only if the node knows nothing of the container.
    pub(super) fn logs_of(&self, id: ContainerId) -> Result<Vec<FileEntry>, Error> {
        let list = |(files, dir): (Files, PathBuf)| files.list(&dir.join(id.to_string())).ok();
        let listings: Vec<_> = self.log_dirs(id.application()).filter_map(list).collect();
        if listings.is_empty() && self.table.report(id).is_err() {
            return Err(Error::not_found(format!(
                "Node {} has no logs of {id}. They are removed once aggregated, or else after \
                 yarn.nodemanager.log.retain-seconds; try `mohair logs -containerId {id}`",
                self.id
            )));
        }
        let mut logs: Vec<_> = listings.into_iter().flatten().filter(|entry| !entry.is_dir).collect();
        logs.sort_by(|one, other| one.name.cmp(&other.name));
        logs.dedup_by(|one, other| one.name == other.name);
        Ok(logs)
    }

    pub(super) fn open_log(&self, id: ContainerId, name: &str) -> Result<Log, Error> {
        let is_plain = !name.contains('/') && !matches!(name, "." | "..");
        let open =
            |(files, dir): (Files, PathBuf)| files.open_read(&dir.join(id.to_string()).join(name)).ok();
        let Some(file) = self.log_dirs(id.application()).filter(|_| is_plain).find_map(open) else {
            self.logs_of(id)?;
            return Err(Error::not_found(format!("{id} has no log {name:?}")));
        };
        let (length, modified) = file
            .metadata()
            .and_then(|metadata| Ok((metadata.len(), metadata.modified()?)))
            .map_err(|error| {
                Error::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("Cannot read {name:?} of {id}: {error}"),
                )
            })?;
        Ok(Log { file, length, modified })
    }
}
