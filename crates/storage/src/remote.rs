//! Reads sources in HDFS and S3.

use std::io::{self, BufReader, Read};
use std::path::Path;

use crate::error::Problem;
use crate::local::{DEPTH_MAX, OTHERS_READ, OTHERS_SEARCH};
use crate::store::{FileStatus, StorePath};
use crate::tree::DestinationTree;

const BUFFER_BYTES: usize = 256 << 10;

/// A file or a directory in HDFS or S3 that is being fetched.
pub(crate) struct RemoteSource {
    pub place: StorePath,
    pub status: FileStatus,
    public: bool,
}

/// A reader that keeps the store's own error, which a decoder would report as a damaged archive.
struct ErrorKeeper {
    bytes: Box<dyn Read>,
    failure: Option<io::Error>,
}

impl RemoteSource {
    pub(crate) fn open(place: StorePath, public: bool) -> Result<Self, Problem> {
        let status = place.status().map_err(Problem::Store)?;
        if public && place.is_file_system() {
            for dir in std::iter::successors(place.parent(), StorePath::parent) {
                require_mode(&dir, &dir.status().map_err(Problem::Store)?, OTHERS_SEARCH)?;
            }
        }
        Self::checked(place, status, public)
    }

    fn checked(place: StorePath, status: FileStatus, public: bool) -> Result<Self, Problem> {
        if public {
            require_mode(
                &place,
                &status,
                if status.is_dir { OTHERS_READ | OTHERS_SEARCH } else { OTHERS_READ },
            )?;
        }
        Ok(Self { place, status, public })
    }

    /// Gives `consume` the file's bytes as they arrive.
    pub(crate) fn stream<T>(
        &self,
        consume: impl FnOnce(&mut dyn Read) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let mut reader =
            ErrorKeeper { bytes: self.place.read_from(0).map_err(Problem::Store)?, failure: None };
        let result = consume(&mut BufReader::with_capacity(BUFFER_BYTES, &mut reader));
        reader.failure.map_or(result, |error| Err(Problem::Store(error)))
    }

    /// Copies the file, or the directory with everything in it, to `name` in `tree`.
    pub(crate) fn copy_into(&self, tree: &mut DestinationTree, name: &Path) -> Result<(), Problem> {
        if !self.status.is_dir {
            return self.stream(|mut bytes| tree.add_file(name, &mut bytes).map(drop));
        }
        if name.components().count() > DEPTH_MAX {
            return Err(Problem::TooDeep(DEPTH_MAX));
        }
        tree.add_dir(name)?;
        for status in self.place.list().map_err(Problem::Store)? {
            let inner = name.join(&status.name);
            Self::checked(self.place.join(&status.name), status, self.public)?.copy_into(tree, &inner)?;
        }
        Ok(())
    }
}

impl Read for ErrorKeeper {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer).map_err(|error| {
            self.failure = Some(error);
            io::ErrorKind::Other.into()
        })
    }
}

fn require_mode(place: &StorePath, status: &FileStatus, bits: u32) -> Result<(), Problem> {
    if status.mode & bits == bits {
        Ok(())
    } else {
        Err(Problem::NotPublic(place.location().path.clone().into()))
    }
}
