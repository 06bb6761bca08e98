//! How much of a disk a tree takes.

use std::ffi::OsStr;
use std::ops::AddAssign;
use std::path::{Path, PathBuf};

use mohair_model::ContainerId;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

/// The name of a directory of localized files.
pub const FILE_CACHE: &str = "filecache";

/// A part of the node's directories whose size is measured.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tree {
    /// All that is in a directory.
    Whole(PathBuf),
    /// What is in an application's directory, apart from its cached files and its containers' working
    /// directories.
    Shared(PathBuf),
}

/// The disk space and the inodes that a [`Tree`] takes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TreeSize {
    pub bytes: u64,
    /// The number of entries. Directories and links count too, since each takes an inode.
    pub files: u64,
}

impl Tree {
    pub fn dir(&self) -> &Path {
        let (Self::Whole(dir) | Self::Shared(dir)) = self;
        dir
    }

    /// Whether the top-level entry `name` belongs to the tree.
    pub(super) fn includes(&self, name: &OsStr) -> bool {
        matches!(self, Self::Whole(_)) || is_shared(name)
    }
}

/// Whether this entry of an application's directory belongs to its [`Tree::Shared`].
pub(super) fn is_shared(name: &OsStr) -> bool {
    name != FILE_CACHE && name.to_str().is_none_or(|name| name.parse::<ContainerId>().is_err())
}

impl TreeSize {
    /// The size of one entry. A file's blocks are divided among its hard links, so that they count once.
    pub(super) fn of_entry(stat: &Stat) -> Self {
        let names = if FileType::from_raw_mode(stat.st_mode).is_dir() { 1 } else { stat.st_nlink.max(1) };
        Self { bytes: (stat.st_blocks as f64 * 512.0 / names as f64) as u64, files: 1 }
    }
}

impl AddAssign for TreeSize {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.files = self.files.saturating_add(other.files);
    }
}
