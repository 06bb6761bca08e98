//! `file://` as a store: a folder that every machine mounts.

use std::fs::{self, DirBuilder, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::{DRAFT_SUFFIX, Fill, Status};

/// Has what is made in a folder take the folder's group, as it always does in HDFS.
const INHERIT_GROUP: u32 = 0o2000;
const STICKY: u32 = 0o1000;

pub(super) fn status(name: &str, metadata: &Metadata) -> Status {
    Status {
        name: name.to_owned(),
        is_folder: metadata.is_dir(),
        bytes: metadata.len(),
        modified_ms: Some(crate::local::modified_ms(metadata)),
        mode: metadata.mode(),
    }
}

/// Passes over links, pipes and devices.
pub(super) fn list(path: &str) -> io::Result<Vec<Status>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if let (Some(name), Ok(metadata)) = (entry.file_name().to_str(), entry.metadata())
            && (metadata.is_dir() || metadata.is_file())
        {
            entries.push(status(name, &metadata));
        }
    }
    Ok(entries)
}

pub(super) fn make_folder(path: &str, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && Path::new(path).is_dir() => {
            return Ok(());
        }
        made => made?,
    }
    let made = fs::metadata(path)?.mode() & 0o7777;
    // The sticky folder is the root, which starts the inheritance.
    let wanted = mode | if mode & STICKY == 0 { made & INHERIT_GROUP } else { INHERIT_GROUP };
    if made == wanted { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(wanted)) }
}

pub(super) fn write(path: &str, mode: u32, fill: Fill) -> io::Result<()> {
    let draft = format!("{path}{DRAFT_SUFFIX}");
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    let mut complete = || {
        file.set_permissions(Permissions::from_mode(mode))?;
        fill(&mut file)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    complete().inspect_err(|_| drop(fs::remove_file(&draft)))
}
