//! Uploads one node's logs of one application.

use std::io;
use std::path::PathBuf;

use mohair_model::ApplicationId;
use serde::{Deserialize, Serialize};

use super::error::LogError;
use super::node_file::{self, LocalLogs, NodeFile};
use super::store::{LogStore, bucket_of, finished_files};
use crate::store::Relay;

/// The directories' group is the daemons', so that they can delete expired logs.
const DIR_MODE: u32 = 0o770;

/// The logs that one node has of one application, as the input of [`LogStore::upload`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub owner: String,
    /// Each right, such as `VIEW_APP`, and who has it. Hadoop's history server enforces them.
    pub acls: Vec<(String, String)>,
    /// The node's name, from [`node_name`](super::node_name).
    pub node: String,
    /// The application's local log directories, each with a subdirectory for each container.
    #[serde(rename = "folders")]
    pub dirs: Vec<PathBuf>,
}

impl LogStore {
    /// A relay that lets [`LogStore::upload`] do this upload and no other. `None` unless the logs go to S3.
    pub fn relay_for(&self, application: ApplicationId, upload: &Upload) -> Option<Relay> {
        let dir = self.root.join(&self.dir_names(application, upload).join("/"));
        Some(self.stores.relay_for(&dir)?.writing_logs_of(&upload.node))
    }

    /// Writes one file of the logs that are not in the store yet, atomically. It never replaces an earlier
    /// file, so it is safe to repeat after a crash at any point.
    pub fn upload(&self, application: ApplicationId, upload: &Upload, now_ms: i64) -> Result<(), LogError> {
        let mut dir = self.root()?;
        let mut logs = node_file::find(&upload.dirs).map_err(LogError::of("list the logs for", &dir))?;
        if logs.is_empty() {
            return Ok(());
        }
        for name in self.dir_names(application, upload) {
            dir = dir.join(&name);
            dir.make_dir(DIR_MODE).map_err(LogError::of("make", &dir))?;
        }
        let earlier = finished_files(&dir)?;
        // The node may have had another port before a restart.
        let host = upload.node.trim_end_matches(|letter: char| letter.is_ascii_digit());
        for file in earlier.iter().filter(|file| file.status.name.starts_with(host)) {
            remove_uploaded(&mut logs, file)?;
        }
        if logs.is_empty() {
            return Ok(());
        }
        let file = if earlier.iter().any(|file| file.status.name == upload.node) {
            // Hadoop names a node's later files in this way.
            dir.join(&format!("{}_{now_ms}", upload.node))
        } else {
            dir.join(&upload.node)
        };
        node_file::write(&file, upload, &logs, self.compresses).map_err(LogError::of("write", &file))
    }

    /// The directories from the root down to the application's.
    fn dir_names(&self, application: ApplicationId, upload: &Upload) -> [String; 4] {
        [upload.owner.clone(), self.buckets.clone(), bucket_of(application), application.to_string()]
    }
}

/// Takes out of `logs` those that `file` holds at their full length.
fn remove_uploaded(logs: &mut LocalLogs, file: &NodeFile) -> Result<(), LogError> {
    use io::ErrorKind::{InvalidData, InvalidInput, PermissionDenied, UnexpectedEof, Unsupported};
    let mut uploaded = Vec::new();
    let read = file.read(|entry, _| {
        if logs.contains_key(&entry.container) {
            uploaded.push(entry.clone());
        }
        Ok(())
    });
    if let Err(error) = read {
        // A file that will never be readable counts as empty. Any other failure is worth a retry.
        let is_unreadable = matches!(
            error.cause.kind(),
            InvalidData | InvalidInput | PermissionDenied | UnexpectedEof | Unsupported
        );
        return if is_unreadable { Ok(()) } else { Err(error) };
    }
    for entry in uploaded {
        let Some(files) = logs.get_mut(&entry.container) else { continue };
        files.retain(|(name, path)| {
            *name != entry.name || path.metadata().is_ok_and(|metadata| metadata.len() != entry.bytes)
        });
        if files.is_empty() {
            logs.remove(&entry.container);
        }
    }
    Ok(())
}
