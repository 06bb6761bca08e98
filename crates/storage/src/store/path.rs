//! The operations on one path, whichever store it is in.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::chown;
use std::sync::Arc;

use super::disk;
use super::file::{FileStatus, WriteContents, invalid};
use super::hdfs::Hdfs;
use super::relay::RelayClient;
use super::s3::Bucket;
use crate::location::Location;

/// A path in a store, whether or not anything is there, like Hadoop's `Path` together with its `FileSystem`.
/// It comes from [`Stores::place`](super::Stores::place).
#[derive(Clone, Debug)]
pub struct StorePath {
    store: Store,
    /// The location after any mount table has been applied.
    location: Location,
}

#[derive(Clone, Debug)]
pub(super) enum Store {
    Disk,
    Hdfs(Arc<Hdfs>),
    S3(Arc<Bucket>),
    RelayedS3(Arc<RelayClient>),
}

impl StorePath {
    pub(super) fn new(store: Store, location: Location) -> Self {
        Self { store, location }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn join(&self, relative: &str) -> Self {
        Self { store: self.store.clone(), location: self.location.join(relative) }
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        let (parent, _) = self.path().trim_end_matches('/').rsplit_once('/')?;
        let path = if parent.is_empty() { "/" } else { parent }.to_owned();
        Some(Self { store: self.store.clone(), location: Location { path, ..self.location.clone() } })
    }

    /// Whether the store has directories of its own, with owners and modes, and times finer than a second.
    pub(crate) fn is_file_system(&self) -> bool {
        !self.location.is_in_s3()
    }

    pub fn status(&self) -> io::Result<FileStatus> {
        match &self.store {
            Store::Disk => Ok(disk::status(self.location.file_name(), &fs::metadata(self.path())?)),
            Store::Hdfs(hdfs) => hdfs.status(self.path()),
            Store::S3(bucket) => bucket.status(self.key()),
            Store::RelayedS3(relay) => relay.status(self.key()),
        }
    }

    /// The files and directories in a directory, by name.
    pub fn list(&self) -> io::Result<Vec<FileStatus>> {
        let mut entries = match &self.store {
            Store::Disk => disk::list(self.path()),
            Store::Hdfs(hdfs) => hdfs.list(self.path()),
            Store::S3(bucket) => bucket.list(self.key()),
            Store::RelayedS3(relay) => relay.list(self.key()),
        }?;
        entries.retain(|entry| !matches!(&*entry.name, "" | "." | ".."));
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    /// A stream of the file from `offset` to its end.
    pub fn read_from(&self, offset: u64) -> io::Result<Box<dyn Read>> {
        match &self.store {
            Store::Disk => {
                let mut file = File::open(self.path())?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(BufReader::new(file)))
            }
            Store::Hdfs(hdfs) => hdfs.read_from(self.path(), offset),
            Store::S3(bucket) => bucket.read_from(self.key(), offset),
            Store::RelayedS3(relay) => Ok(relay.read_from(self.key(), offset)),
        }
    }

    /// Writes the file, which gets its name only once it is complete.
    pub(crate) fn write(&self, mode: u32, fill: WriteContents) -> io::Result<()> {
        match &self.store {
            Store::Disk => disk::write(self.path(), mode, fill),
            Store::Hdfs(hdfs) => hdfs.write(self.path(), mode, fill),
            Store::S3(bucket) => bucket.write(self.key(), fill),
            Store::RelayedS3(relay) => relay.write(self.key(), fill),
        }
    }

    /// Makes the directory with exactly `mode`, unless it exists. Its parent must exist.
    pub(crate) fn make_dir(&self, mode: u32) -> io::Result<()> {
        if !self.is_file_system() || self.status().is_ok_and(|status| status.is_dir) {
            return Ok(());
        }
        match &self.store {
            Store::Hdfs(hdfs) => hdfs.make_dir(self.path(), mode),
            _ => disk::make_dir(self.path(), mode),
        }
    }

    pub(crate) fn set_group(&self, name: &str) -> io::Result<()> {
        match &self.store {
            Store::Disk => {
                let group = nix::unistd::Group::from_name(name)?.ok_or_else(|| invalid("no such group"))?;
                chown(self.path(), None, Some(group.gid.as_raw()))
            }
            Store::Hdfs(hdfs) => hdfs.set_group(self.path(), name),
            Store::S3(_) | Store::RelayedS3(_) => Ok(()),
        }
    }

    /// Deletes a directory with everything in it.
    pub(crate) fn remove_dir(&self) -> io::Result<()> {
        match &self.store {
            Store::Disk => fs::remove_dir_all(self.path()),
            Store::Hdfs(hdfs) => hdfs.remove_dir(self.path()),
            Store::S3(bucket) => bucket.remove_dir(self.key()),
            Store::RelayedS3(_) => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    fn path(&self) -> &str {
        &self.location.path
    }

    fn key(&self) -> &str {
        self.path().trim_matches('/')
    }
}
