//! The daemon's state directory, which only whoever started the node may enter.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::geteuid;

use crate::error::FileError;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Opens a directory of mode 0700, and creates it if it is missing. Its contents decide which commands are
/// run, so a directory that belongs to another user is refused.
pub fn open_private_dir(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap_or(path))?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let dir = File::from(rustix::fs::open(path, OFlags::DIRECTORY | NO_LINK, Mode::empty())?);
    match dir.metadata()?.uid() {
        owner if owner == geteuid().as_raw() => Ok(dir),
        owner => Err(io::Error::other(format!("it belongs to another user, with uid {owner}"))),
    }
}

/// Opens `path` if it is `state_dir` or a file directly in it, and creates what is missing.
pub fn open_state(state_dir: Option<&Path>, path: &Path) -> Result<File, FileError> {
    let open = || match (state_dir, path.file_name()) {
        (Some(dir), _) if dir == path => open_private_dir(dir),
        (Some(dir), Some(name)) if path.parent() == Some(dir) => {
            let flags = OFlags::RDWR | OFlags::CREATE | NO_LINK;
            Ok(rustix::fs::openat(open_private_dir(dir)?, name, flags, Mode::from(0o600))?.into())
        }
        _ => Err(io::Error::other("it is outside the node's state folder")),
    };
    open().map_err(|error| FileError::new("create", path, error))
}
