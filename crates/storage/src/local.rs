//! Reads `file://` sources.
//!
//! A public source is read by the daemon, whose rights may exceed the submitter's. Permissions are
//! therefore checked on open descriptors, and no link is followed after the check has begun.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, PROC_SUPER_MAGIC, fstatfs, openat, readlinkat, statat,
};

use crate::error::Problem;
use crate::tree::DestinationTree;

pub(crate) const DEPTH_MAX: usize = 100;
pub(crate) const OTHERS_READ: u32 = 0o004;
pub(crate) const OTHERS_SEARCH: u32 = 0o001;
/// The flags for opening a source. Without `NONBLOCK`, opening a named pipe would wait for a writer.
const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// An open file or directory.
pub(crate) struct LocalSource {
    file: File,
    metadata: Metadata,
    path: PathBuf,
    public: bool,
}

impl LocalSource {
    pub(crate) fn open(path: &Path, public: bool) -> Result<Self, Problem> {
        if !path.is_absolute() {
            return Err(Problem::RelativePath);
        }
        let real = path.canonicalize().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Problem::Missing,
            _ => unreadable(path, error),
        })?;
        match (real.parent(), real.file_name()) {
            (Some(parent), Some(name)) if public => {
                Self::open_in(open_searchable(parent)?, name, &real, public)
            }
            _ => Self::open_in(CWD, real.as_os_str(), &real, public),
        }
    }

    fn open_in(dir: impl AsFd, name: &OsStr, path: &Path, public: bool) -> Result<Self, Problem> {
        // Merely opening a device can have effects.
        if !matches!(type_of(&dir, name, path)?, FileType::RegularFile | FileType::Directory) {
            return Err(Problem::Special(path.to_owned()));
        }
        let (file, metadata) = open_entry(dir, name, READ, path)?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(Problem::Special(path.to_owned()));
        }
        let needed = if metadata.is_dir() { OTHERS_READ | OTHERS_SEARCH } else { OTHERS_READ };
        // What /proc shows depends on who reads it, whatever its modes say.
        let is_in_proc = || fstatfs(&file).is_ok_and(|disk| disk.f_type == PROC_SUPER_MAGIC);
        if public && (metadata.mode() & needed != needed || is_in_proc()) {
            return Err(Problem::NotPublic(path.to_owned()));
        }
        Ok(Self { file, metadata, path: path.to_owned(), public })
    }

    pub(crate) fn modified_ms(&self) -> i64 {
        modified_ms(&self.metadata)
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.metadata.is_dir()
    }

    pub(crate) fn into_file(self) -> File {
        self.file
    }

    /// Copies the file, or the directory with everything in it, to `name` in `tree`.
    pub(crate) fn copy_into(mut self, tree: &mut DestinationTree, name: &Path) -> Result<(), Problem> {
        if !self.is_dir() {
            return tree.add_file(name, &mut self.file).map(drop);
        }
        let depth = name.components().count();
        if depth > DEPTH_MAX {
            return Err(Problem::TooDeep(DEPTH_MAX));
        }
        if tree.is_rooted_at(&self.metadata) {
            return Err(Problem::ContainsDestination);
        }
        tree.add_dir(name)?;
        for entry in Dir::read_from(&self.file).map_err(|error| unreadable(&self.path, error))? {
            let entry = entry.map_err(|error| unreadable(&self.path, error))?;
            let child = OsStr::from_bytes(entry.file_name().to_bytes());
            if child == "." || child == ".." {
                continue;
            }
            let path = self.path.join(child);
            if type_of(&self.file, child, &path)? == FileType::Symlink {
                let target =
                    readlinkat(&self.file, child, Vec::new()).map_err(|error| unreadable(&path, error))?;
                let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                // A link that climbs out of the copy would dangle, so it keeps pointing where it did.
                let climbs = target.components().take_while(|part| *part == Component::ParentDir).count();
                let target = if climbs < depth { target.to_owned() } else { self.path.join(target) };
                tree.add_symlink(&name.join(child), &target)?;
            } else {
                Self::open_in(&self.file, child, &path, self.public)?.copy_into(tree, &name.join(child))?;
            }
        }
        Ok(())
    }
}

pub(crate) fn modified_ms(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000)
}

/// Opens a directory, provided that everyone may search it and all those above it.
fn open_searchable(path: &Path) -> Result<File, Problem> {
    let flags = OFlags::PATH | OFlags::DIRECTORY;
    let (dir, metadata) = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => open_entry(open_searchable(parent)?, name, flags, path)?,
        _ => open_entry(CWD, path.as_os_str(), flags, path)?,
    };
    if metadata.mode() & OTHERS_SEARCH == 0 {
        return Err(Problem::NotPublic(path.to_owned()));
    }
    Ok(dir)
}

fn open_entry(dir: impl AsFd, name: &OsStr, flags: OFlags, path: &Path) -> Result<(File, Metadata), Problem> {
    let file = openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
    let file = File::from(file.map_err(|error| unreadable(path, error))?);
    let metadata = file.metadata().map_err(|error| unreadable(path, error))?;
    Ok((file, metadata))
}

fn type_of(dir: impl AsFd, name: &OsStr, path: &Path) -> Result<FileType, Problem> {
    let status = statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map_err(|error| unreadable(path, error))?;
    Ok(FileType::from_raw_mode(status.st_mode))
}

fn unreadable(path: &Path, error: impl Into<io::Error>) -> Problem {
    Problem::Read { path: path.to_owned(), error: error.into() }
}
