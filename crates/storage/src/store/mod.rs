//! Files in the stores that Hadoop's URLs name. Every call blocks, and must be made outside a runtime.

mod check;
mod disk;
mod hdfs;
mod relay;
mod retry;
mod s3;
mod settings;
mod viewfs;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::chown;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::check::check;
use self::hdfs::Hdfs;
pub use self::relay::Relay;
use self::relay::RelayClient;
pub use self::retry::with_jitter;
use self::s3::Bucket;
pub use self::settings::Stores;
use crate::Location;

/// Follows the name of a file until it is complete. Hadoop's readers of logs pass over such files.
pub(crate) const DRAFT_SUFFIX: &str = ".tmp";
const SCHEMES: [&str; 5] = ["file", "hdfs", "viewfs", "s3a", "s3"];

/// A path in a store, whether or not anything is there.
#[derive(Clone, Debug)]
pub struct Place {
    store: Store,
    /// After any mount table has been applied.
    location: Location,
}

#[derive(Clone, Debug)]
enum Store {
    Disk,
    Hdfs(Arc<Hdfs>),
    S3(Arc<Bucket>),
    RelayedS3(Arc<RelayClient>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub is_folder: bool,
    pub bytes: u64,
    /// `None` for a folder in S3, which is only the start of some names.
    pub modified_ms: Option<i64>,
    pub mode: u32,
}

/// Writes all of a file's contents. It is called again if the file has to be begun again.
pub(crate) type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

impl Stores {
    /// Connects to nothing yet.
    pub fn place(&self, location: &Location) -> io::Result<Place> {
        let location = self.resolve(location)?;
        if !location.path.starts_with('/') {
            return Err(invalid("the path is not absolute"));
        }
        let store = match location.scheme.as_str() {
            "file" => Store::Disk,
            "hdfs" => Store::Hdfs(Arc::new(Hdfs::new(self, &location.authority)?)),
            _ if location.is_in_s3() => match &self.relay {
                Some(relay) => Store::RelayedS3(relay.clone()),
                None => Store::S3(Arc::new(Bucket::new(self, &location.authority)?)),
            },
            other => {
                let why = format!("{other}:// is not supported; use hdfs://, viewfs://, s3a:// or file://");
                return Err(io::Error::new(io::ErrorKind::Unsupported, why));
            }
        };
        Ok(Place { store, location })
    }

    /// The location in the store that really holds it.
    pub(crate) fn resolve(&self, location: &Location) -> io::Result<Location> {
        let location = self.complete(location.clone());
        match location.scheme.as_str() {
            "viewfs" => Ok(self.complete(viewfs::resolve(self, &location)?)),
            _ => Ok(location),
        }
    }
}

impl Place {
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

    /// Whether the store has folders of its own, with owners and modes, and times finer than a second.
    pub(crate) fn is_file_system(&self) -> bool {
        !self.location.is_in_s3()
    }

    pub fn status(&self) -> io::Result<Status> {
        match &self.store {
            Store::Disk => Ok(disk::status(self.location.file_name(), &fs::metadata(self.path())?)),
            Store::Hdfs(hdfs) => hdfs.status(self.path()),
            Store::S3(bucket) => bucket.status(self.key()),
            Store::RelayedS3(relay) => relay.status(self.key()),
        }
    }

    /// The files and folders in a folder, by name.
    pub fn list(&self) -> io::Result<Vec<Status>> {
        let mut entries = match &self.store {
            Store::Disk => disk::list(self.path()),
            Store::Hdfs(hdfs) => hdfs.list(self.path()),
            Store::S3(bucket) => bucket.list(self.key()),
            Store::RelayedS3(relay) => relay.list(self.key()),
        }?;
        entries.retain(|entry| !matches!(&*entry.name, "" | "." | ".."));
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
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

    /// Writes the file, which takes its name only once it is whole.
    pub(crate) fn write(&self, mode: u32, fill: Fill) -> io::Result<()> {
        match &self.store {
            Store::Disk => disk::write(self.path(), mode, fill),
            Store::Hdfs(hdfs) => hdfs.write(self.path(), mode, fill),
            Store::S3(bucket) => bucket.write(self.key(), fill),
            Store::RelayedS3(relay) => relay.write(self.key(), fill),
        }
    }

    /// Makes the folder with exactly `mode`, unless it exists. Its parent must exist.
    pub(crate) fn make_folder(&self, mode: u32) -> io::Result<()> {
        if !self.is_file_system() || self.status().is_ok_and(|status| status.is_folder) {
            return Ok(());
        }
        match &self.store {
            Store::Hdfs(hdfs) => hdfs.make_folder(self.path(), mode),
            _ => disk::make_folder(self.path(), mode),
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

    /// Deletes a folder with everything in it.
    pub(crate) fn remove_folder(&self) -> io::Result<()> {
        match &self.store {
            Store::Disk => fs::remove_dir_all(self.path()),
            Store::Hdfs(hdfs) => hdfs.remove_folder(self.path()),
            Store::S3(bucket) => bucket.remove_folder(self.key()),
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

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.into())
}

fn missing() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it does not exist")
}

fn last_part(path: &str) -> String {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned()
}
