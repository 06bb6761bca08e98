//! Finds the containers that are writing in an application's shared directory, by their open files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mohair_model::ContainerId;
use serde::{Deserialize, Serialize};

use super::size::is_shared;
use crate::encoding::id_text;
use crate::processes::{numbered_entries, variable};

/// A file that a container has open for writing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenFile {
    /// The container, according to the process's environment, which its user controls.
    #[serde(with = "id_text")]
    pub container: ContainerId,
    pub path: PathBuf,
    pub bytes: u64,
}

/// Lists the files in `dir` that containers have open for writing. `real` is its canonical path, which the
/// kernel reports.
pub(super) fn find(dir: &Path, real: &Path) -> Vec<OpenFile> {
    let open_file = |pid: u32, descriptor: u32| {
        let link = PathBuf::from(format!("/proc/{pid}/fd/{descriptor}"));
        let target = fs::read_link(&link).ok()?;
        // Inside Docker, the directory is mounted under its configured path.
        let inner = target.strip_prefix(real).or_else(|_| target.strip_prefix(dir)).ok()?;
        // The link's own mode says how the file was opened.
        let is_for_writing = link.symlink_metadata().ok()?.mode() & 0o200 != 0;
        let file = link.metadata().ok()?;
        if !is_for_writing || file.nlink() == 0 || !is_shared(inner.iter().next()?) {
            return None;
        }
        Some(OpenFile {
            container: variable(pid, "CONTAINER_ID")?.parse().ok()?,
            // A message can hold only a path that is UTF-8.
            path: dir.join(inner.to_str()?),
            bytes: file.blocks().saturating_mul(512),
        })
    };
    let of_process = |pid| {
        let descriptors = numbered_entries(format!("/proc/{pid}/fd"));
        descriptors.into_iter().filter_map(move |descriptor| open_file(pid, descriptor))
    };
    numbered_entries("/proc").into_iter().flat_map(of_process).collect()
}
