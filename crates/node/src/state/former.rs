//! Brings along the state that a node kept in the former default place, beneath `/tmp`.
//!
//! The label and the journal move at once. The launcher's records stay while they have containers, whose
//! supervisors listen on sockets there, and whose Docker labels name that path. They matter only until the
//! next reboot, which ends those containers anyway. The new folder has a link to them meanwhile.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use mohair_conf::{FormerState, is_trusted_folder};

use super::{LABEL, Label, NAME, folder_name};
use crate::folders::SHARED;

/// Moves the state of the node that has `local_dirs` from beneath `former_parent` to beneath `parent`.
pub(super) fn bring_along(former_parent: &Path, parent: &Path, local_dirs: &[PathBuf]) -> io::Result<()> {
    if !is_trusted_folder(former_parent) {
        return Ok(());
    }
    let entries = fs::read_dir(former_parent)?.flatten();
    let folders = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(NAME));
    let mut states = folders.filter_map(|entry| FormerState::open(&entry.path()));
    let Some(state) = states.find(|state| is_label_of(&state.file(LABEL), local_dirs)) else { return Ok(()) };

    // Several nodes may be upgraded at once, and each needs a name of its own.
    DirBuilder::new().recursive(true).mode(SHARED).create(parent)?;
    let lock = File::open(parent)?;
    lock.lock()?;
    let mut number = 1;
    loop {
        let path = parent.join(folder_name(number));
        if !path.exists() || is_label_of(&path.join(LABEL), local_dirs) {
            return state.move_to(&path);
        }
        number += 1;
    }
}

/// A damaged label counts as any node's, as it does when a folder is opened.
fn is_label_of(path: &Path, local_dirs: &[PathBuf]) -> bool {
    let Ok(text) = fs::read(path) else { return false };
    let label = serde_json::from_slice::<Label>(&text).ok();
    label.is_none_or(|label| label.local_dirs.iter().any(|it| local_dirs.contains(it)))
}

/// If `records` is a link to the former place, removes it once no container is left there.
pub(super) fn unlink_unused_records(records: &Path) -> io::Result<()> {
    let Ok(former) = fs::read_link(records) else { return Ok(()) };
    // After a reboot, anyone could have made that folder anew.
    if is_trusted_folder(&former) {
        // The launcher of a node that has just died may still be starting a container.
        let folder = File::open(&former)?;
        let is_container = |entry: fs::DirEntry| !entry.file_name().to_string_lossy().ends_with(".damaged");
        if folder.try_lock().is_err() || fs::read_dir(&former)?.flatten().any(is_container) {
            return Ok(());
        }
        for empty in former.ancestors().take(2) {
            let _ = fs::remove_dir(empty);
        }
    }
    fs::remove_file(records)
}
