//! Finds the containers that are writing in an application's shared folder, by their open files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mohair_model::ContainerId;
use serde::{Deserialize, Serialize};

use super::size::is_shared;
use crate::processes::{numbered_entries, variable};
use crate::protocol::id_text;

/// A file that a container has open for writing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenFile {
    /// From the environment of the process, which its user controls.
    #[serde(with = "id_text")]
    pub container: ContainerId,
    pub path: PathBuf,
    pub bytes: u64,
}

/// `real` is `folder` with its links resolved, as the kernel names it.
pub(super) fn find(folder: &Path, real: &Path) -> Vec<OpenFile> {
    let open_file = |pid: u32, descriptor: u32| {
        let link = PathBuf::from(format!("/proc/{pid}/fd/{descriptor}"));
        let target = fs::read_link(&link).ok()?;
        // Inside Docker, the folder is mounted under its given name.
        let inner = target.strip_prefix(real).or_else(|_| target.strip_prefix(folder)).ok()?;
        // The link's own mode says how the file was opened.
        let is_for_writing = link.symlink_metadata().ok()?.mode() & 0o200 != 0;
        let file = link.metadata().ok()?;
        if !is_for_writing || file.nlink() == 0 || !is_shared(inner.iter().next()?) {
            return None;
        }
        Some(OpenFile {
            container: variable(pid, "CONTAINER_ID")?.parse().ok()?,
            // A message can hold only a path that is UTF-8.
            path: folder.join(inner.to_str()?),
            bytes: file.blocks().saturating_mul(512),
        })
    };
    let of_process = |pid| {
        let descriptors = numbered_entries(format!("/proc/{pid}/fd"));
        descriptors.into_iter().filter_map(move |descriptor| open_file(pid, descriptor))
    };
    numbered_entries("/proc").into_iter().flat_map(of_process).collect()
}
