//! Migrates the state that a node kept in the legacy default place, beneath `/tmp`.
//!
//! The label and the journal move at once. The launcher's records stay while they have containers, whose
//! supervisors listen on sockets there, and whose Docker labels name that path. They matter only until the
//! next reboot, which ends those containers anyway. The new directory has a link to them meanwhile.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use mohair_conf::{LegacyStateDir, is_trusted_dir};

use super::label::{LABEL, Label, NAME, dir_name};
use crate::dirs::SHARED_MODE;

/// Moves the state of the node that has `local_dirs` from beneath `legacy_parent` to beneath `parent`.
pub(super) fn migrate(legacy_parent: &Path, parent: &Path, local_dirs: &[PathBuf]) -> io::Result<()> {
    if !is_trusted_dir(legacy_parent) {
        return Ok(());
    }
    let entries = fs::read_dir(legacy_parent)?.flatten();
    let dirs = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(NAME));
    let mut states = dirs.filter_map(|entry| LegacyStateDir::open(&entry.path()));
    let Some(state) = states.find(|state| is_label_of(&state.file(LABEL), local_dirs)) else { return Ok(()) };

    // Several nodes may be upgraded at once, and each needs a name of its own.
    DirBuilder::new().recursive(true).mode(SHARED_MODE).create(parent)?;
    let lock = File::open(parent)?;
    lock.lock()?;
    let mut number = 1;
    loop {
        let path = parent.join(dir_name(number));
        if !path.exists() || is_label_of(&path.join(LABEL), local_dirs) {
            return state.move_to(&path);
        }
        number += 1;
    }
}

/// A damaged label counts as any node's, as it does when a directory is opened.
fn is_label_of(path: &Path, local_dirs: &[PathBuf]) -> bool {
    let Ok(text) = fs::read(path) else { return false };
    let label = serde_json::from_slice::<Label>(&text).ok();
    label.is_none_or(|label| label.belongs_to(local_dirs))
}

/// If `records` is a link to the legacy place, removes the link once no container is left there.
pub(super) fn unlink_unused_records(records: &Path) -> io::Result<()> {
    let Ok(legacy) = fs::read_link(records) else { return Ok(()) };
    // After a reboot, anyone could have made that directory anew.
    if is_trusted_dir(&legacy) {
        // The launcher of a node that has just died may still be starting a container.
        let dir = File::open(&legacy)?;
        let is_container = |entry: fs::DirEntry| !entry.file_name().to_string_lossy().ends_with(".damaged");
        if dir.try_lock().is_err() || fs::read_dir(&legacy)?.flatten().any(is_container) {
            return Ok(());
        }
        for empty in legacy.ancestors().take(2) {
            let _ = fs::remove_dir(empty);
        }
    }
    fs::remove_file(records)
}
