//! Why the state cannot be read or written.

use std::io;
use std::path::PathBuf;

use mohair_model::Origin;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} for the ResourceManager's state: {cause}. Check {origin}", path.display())]
    StateDir { path: PathBuf, origin: Origin, cause: io::Error },
    #[error(
        "another ResourceManager is using the state in {}. Stop it, or give this one a folder of its own with {origin}",
        path.display()
    )]
    InUse { path: PathBuf, origin: Origin },
    #[error(
        "{what} was written in format {found} by a newer Mohair, and this one reads formats up to {known}. \
         It was left untouched: run the newer version again"
    )]
    Newer { what: String, found: u32, known: u32 },
    #[error("{what} is damaged: {fault}")]
    Damaged { what: String, fault: String },
    #[error("{} is damaged: {fault}. Restore it from a copy, or move it away to start without what it held", path.display())]
    DamagedFile { path: PathBuf, fault: String },
    #[error("cannot read or write {path} in ZooKeeper: {cause}")]
    ZooKeeper { path: String, cause: crate::zookeeper::WriteError },
    #[error("cannot read or write {}: {cause}", path.display())]
    Database { path: PathBuf, cause: redb::Error },
}

impl Error {
    pub fn is_lack_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Database { cause: redb::Error::Io(cause), .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}
