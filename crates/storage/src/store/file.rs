//! What all the stores have in common: a file's status, how a file is written, and the usual errors.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

/// The suffix of a file's name until the file is complete. Hadoop's log readers skip such files.
pub(crate) const TEMP_SUFFIX: &str = ".tmp";

/// The metadata of a file or a directory in a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    pub name: String,
    pub is_dir: bool,
    pub bytes: u64,
    /// The modification time. A directory in S3 has none, since it is only a prefix of some keys.
    pub modified_ms: Option<i64>,
    pub mode: u32,
}

/// A function that writes all of a file's contents. It is called again if the write has to start over.
pub(crate) type WriteContents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

pub(super) fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.into())
}

pub(super) fn missing() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it does not exist")
}

pub(super) fn last_part(path: &str) -> String {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned()
}
