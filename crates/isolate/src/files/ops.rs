//! The file operations that the node can request, and the entries that a listing returns.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// One step of [`Files::apply`](crate::Files::apply). A step without a comment does the same as the method of
/// its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileOp {
    CreateDir {
        path: PathBuf,
        mode: u32,
    },
    WritePrivate {
        path: PathBuf,
        #[serde(with = "crate::encoding::bytes")]
        contents: Vec<u8>,
    },
    /// Makes a link and its missing parents, in place of any file or link that was there.
    Symlink {
        target: PathBuf,
        link: PathBuf,
    },
    Remove {
        path: PathBuf,
    },
    /// Deletes the [`Tree::Shared`](crate::Tree::Shared) of an application's directory.
    ClearShared {
        path: PathBuf,
    },
    /// Cuts the `kept` files of a directory down to their first `bytes_max`, and deletes all else in it.
    /// Where there are only a few files, they are all kept.
    Trim {
        path: PathBuf,
        kept: Vec<String>,
        bytes_max: u64,
    },
}

/// A regular file or a directory in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: OsString,
    pub is_dir: bool,
    pub bytes: u64,
    pub modified: SystemTime,
}

impl FileOp {
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::CreateDir { path, .. }
            | Self::WritePrivate { path, .. }
            | Self::Remove { path }
            | Self::ClearShared { path }
            | Self::Trim { path, .. } => path,
            Self::Symlink { link, .. } => link,
        }
    }
}
