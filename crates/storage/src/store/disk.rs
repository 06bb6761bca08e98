//! `file://` as a store: a directory that every machine mounts.

use std::fs::{self, DirBuilder, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::file::{FileStatus, TEMP_SUFFIX, WriteContents};

/// The setgid bit. It makes new entries take their directory's group, as they always do in HDFS.
const INHERIT_GROUP: u32 = 0o2000;
const STICKY: u32 = 0o1000;

pub(super) fn status(name: &str, metadata: &Metadata) -> FileStatus {
    FileStatus {
        name: name.to_owned(),
        is_dir: metadata.is_dir(),
        bytes: metadata.len(),
        modified_ms: Some(crate::local::modified_ms(metadata)),
        mode: metadata.mode(),
    }
}

/// Lists the files and directories in `path`. Links, pipes and devices are skipped.
pub(super) fn list(path: &str) -> io::Result<Vec<FileStatus>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str()
            && let Ok(metadata) = entry.metadata()
            && (metadata.is_dir() || metadata.is_file())
        {
            entries.push(status(name, &metadata));
        }
    }
    Ok(entries)
}

pub(super) fn make_dir(path: &str, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && Path::new(path).is_dir() => {
            return Ok(());
        }
        made => made?,
    }
    let made = fs::metadata(path)?.mode() & 0o7777;
    // The sticky directory is the root of the logs, where the group's inheritance starts.
    let wanted = mode | if mode & STICKY == 0 { made & INHERIT_GROUP } else { INHERIT_GROUP };
    if made == wanted { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(wanted)) }
}

pub(super) fn write(path: &str, mode: u32, fill: WriteContents) -> io::Result<()> {
    let temporary = format!("{path}{TEMP_SUFFIX}");
    let _ = fs::remove_file(&temporary);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&temporary)?;
    let mut complete = || {
        file.set_permissions(Permissions::from_mode(mode))?;
        fill(&mut file)?;
        file.sync_all()?;
        fs::rename(&temporary, path)
    };
    complete().inspect_err(|_| drop(fs::remove_file(&temporary)))
}
