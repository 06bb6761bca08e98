//! Why a fetch failed.

use std::io;
use std::path::PathBuf;

use crate::location::Location;

#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {location}: {problem}")]
pub struct FetchError {
    pub location: Location,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Store(io::Error),
    #[error("the path is not absolute")]
    RelativePath,
    #[error("it does not exist on this node; a file:// path must be the same on every node")]
    Missing,
    #[error("cannot read {path}: {error}")]
    Read { path: PathBuf, error: io::Error },
    #[error("cannot write {path}: {error}")]
    Write { path: PathBuf, error: io::Error },
    #[error("{0} is neither a regular file nor a folder")]
    Special(PathBuf),
    #[error(
        "it changed after the job was submitted (modified at {found} ms, expected {expected} ms); \
         submit the job again"
    )]
    Changed { expected: i64, found: i64 },
    #[error(
        "it is marked PUBLIC, but not everyone may read {0}; open it up, or mark it PRIVATE or APPLICATION"
    )]
    NotPublic(PathBuf),
    #[error("its folders are nested more than {0} deep")]
    TooDeep(usize),
    #[error("it holds more than {0} folders")]
    TooManyDirs(usize),
    #[error("it contains the folder that it is being copied into")]
    ContainsDestination,
    #[error("the archive is damaged: {0}")]
    Corrupt(String),
    #[error("the archive uses what this node cannot unpack: {0}")]
    UnsupportedArchive(String),
    #[error("entry {0:?} leads outside the archive's folder, by its name or through a symbolic link")]
    Escapes(PathBuf),
    #[error("it unpacks to more than {} MB; mohair.node.unpacked-size-limit-mb raises the limit", .0 >> 20)]
    TooLarge(u64),
    #[error("{pattern:?} is not a pattern that this node understands: {error}")]
    Pattern { pattern: String, error: regex_lite::Error },
    #[error("it is no longer wanted")]
    Cancelled,
}
