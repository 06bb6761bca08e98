//! Localizes one file, directory or archive onto this node.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::sync::atomic::AtomicBool;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::archive::{self, Format};
use crate::error::{FetchError, Problem};
use crate::local::LocalSource;
use crate::location::Location;
use crate::remote::RemoteSource;
use crate::store::{FileStatus, StorePath, Stores};
use crate::tree::DestinationTree;

/// What to do with the source, as `LocalResourceType` says in Hadoop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnpackMode {
    Copy,
    /// Unpack it if its name says that it is an archive, and copy it otherwise.
    Unpack,
    /// Unpack the entries of a jar that match a regular expression, and keep the jar beside them.
    UnpackMatching(String),
}

/// One resource to localize, as `FSDownload` is in Hadoop. The node builds it from a `LocalResource`, and
/// calls [`Self::run`] as the user who is to own the copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fetch {
    pub location: Location,
    /// The modification time that the submitter saw, in milliseconds.
    pub modified_ms: i64,
    pub treatment: UnpackMode,
    /// Whether every user shares the copy. Everyone must then be allowed to read the source.
    pub public: bool,
    pub unpacked_bytes_max: u64,
}

impl Fetch {
    /// Creates `dir`, puts the result in it under [`Location::file_name`], and returns the bytes used.
    ///
    /// Gives up soon after `cancelled` is set. After a failure, the caller removes `dir`.
    pub fn run(&self, stores: &Stores, dir: &Path, cancelled: &AtomicBool) -> Result<u64, FetchError> {
        let filled = stores.resolve(&self.location).map_err(Problem::Store).and_then(|real| {
            if real.is_local() {
                return self.fill_from_disk(Path::new(&real.path), dir, cancelled);
            }
            self.fill_from_store(stores.place(&real).map_err(Problem::Store)?, dir, cancelled)
        });
        filled.map_err(|problem| FetchError { location: self.location.clone(), problem })
    }

    fn fill_from_disk(&self, path: &Path, dir: &Path, cancelled: &AtomicBool) -> Result<u64, Problem> {
        let source = LocalSource::open(path, self.public)?;
        self.check_modified(source.modified_ms())?;
        let (mut tree, format) = self.create_tree(dir, source.is_dir(), cancelled)?;
        match format {
            Some(format) => self.unpack(source.into_file(), format, &mut tree)?,
            None => source.copy_into(&mut tree, Path::new(self.location.file_name()))?,
        }
        Ok(tree.bytes())
    }

    fn fill_from_store(&self, place: StorePath, dir: &Path, cancelled: &AtomicBool) -> Result<u64, Problem> {
        let source = RemoteSource::open(place, self.public)?;
        self.check_status(&source.place, &source.status)?;
        let (mut tree, format) = self.create_tree(dir, source.status.is_dir, cancelled)?;
        match format {
            Some(format @ (Format::Jar | Format::Zip)) => {
                let unwritable = |error| Problem::Write { path: dir.to_owned(), error };
                let mut copy = tempfile::tempfile_in(dir).map_err(unwritable)?;
                source.stream(|bytes| io::copy(bytes, &mut copy).map_err(unwritable))?;
                self.unpack(copy, format, &mut tree)?;
            }
            Some(format) => source.stream(|bytes| archive::unpack_tar(bytes, format, &mut tree))?,
            None => source.copy_into(&mut tree, Path::new(self.location.file_name()))?,
        }
        // The source may have been replaced between the first check and the read.
        self.check_status(&source.place, &source.place.status().map_err(Problem::Store)?)?;
        Ok(tree.bytes())
    }

    /// Creates the tree to fill. Also returns the source's format, if it is to be unpacked.
    fn create_tree<'a>(
        &self,
        dir: &Path,
        is_dir: bool,
        cancelled: &'a AtomicBool,
    ) -> Result<(DestinationTree<'a>, Option<Format>), Problem> {
        let name = self.location.file_name();
        let mut tree = DestinationTree::create(dir, self.public, cancelled)?;
        let format = Format::of(name).filter(|_| self.treatment != UnpackMode::Copy && !is_dir);
        if format.is_some() {
            tree = DestinationTree::create(&dir.join(name), self.public, cancelled)?;
            tree.limit_to(self.unpacked_bytes_max);
        }
        Ok((tree, format))
    }

    fn check_status(&self, place: &StorePath, status: &FileStatus) -> Result<(), Problem> {
        match status.modified_ms {
            // S3 gives whole seconds for one object, but may give milliseconds in a listing.
            Some(found) if !place.is_file_system() && found / 1000 == self.modified_ms / 1000 => Ok(()),
            Some(found) => self.check_modified(found),
            None => Ok(()),
        }
    }

    fn check_modified(&self, found: i64) -> Result<(), Problem> {
        // Some builds of Java 8 report the times of local files in whole seconds.
        if self.modified_ms == found || self.modified_ms == found - found % 1000 {
            return Ok(());
        }
        Err(Problem::Changed { expected: self.modified_ms, found })
    }

    fn unpack(&self, mut file: File, format: Format, tree: &mut DestinationTree) -> Result<(), Problem> {
        let (UnpackMode::UnpackMatching(pattern), Format::Jar) = (&self.treatment, format) else {
            return archive::unpack(&file, format, tree);
        };
        let whole_name = Regex::new(&format!("^(?:{pattern})$"))
            .map_err(|error| Problem::Pattern { pattern: pattern.clone(), error })?;
        archive::unzip(&file, tree, |name| whole_name.is_match(name))?;
        file.rewind().map_err(|error| Problem::Read { path: self.location.path.clone().into(), error })?;
        tree.add_file(Path::new(self.location.file_name()), &mut file).map(drop)
    }
}
