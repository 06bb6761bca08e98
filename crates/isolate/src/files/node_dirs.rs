//! Paths inside the node's directories, resolved so that no link is ever followed.
//!
//! The top directories come from the operator, and their paths may contain links. Those are resolved once, at
//! the start, so that the owner of a parent cannot later point the privileged launcher somewhere else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::ops::{FileEntry, FileOp};
use super::size::{Tree, TreeSize, is_shared};
use super::tree::{self, PATH_ONLY};
use super::writers::{self, OpenFile};
use crate::error::FileError;
use crate::users::Account;

const SHARED_DIR_MODE: u32 = 0o755;
/// A directory with no more entries than this keeps all its files when it is trimmed.
const FEW_FILES: usize = 16;

/// The node's local and log directories. Every operation takes an absolute path, refuses one outside them,
/// and acts with the rights of the calling process.
#[derive(Debug)]
pub struct NodeDirs(Vec<TopDir>);

#[derive(Debug)]
struct TopDir {
    given: PathBuf,
    without_links: PathBuf,
}

/// What to do about a directory that is missing on the way to a path.
#[derive(Clone, Copy)]
enum IfMissing<'a> {
    Fail,
    Create(u32),
    CreateFor(&'a Account),
}

impl NodeDirs {
    pub fn new(dirs: Vec<PathBuf>) -> Self {
        let pin = |given: PathBuf| TopDir { without_links: resolve_links(&given), given };
        Self(dirs.into_iter().map(pin).collect())
    }

    /// Whether the canonical path `real` is inside one of the directories.
    pub fn contains(&self, real: &Path) -> bool {
        self.0.iter().any(|top| real.starts_with(&top.without_links) && real != top.without_links)
    }

    pub fn apply(&self, steps: &[FileOp]) -> Result<(), FileError> {
        steps.iter().try_for_each(|step| {
            let (action, result) = match step {
                FileOp::CreateDir { path, mode } => {
                    ("create", self.dir(path, IfMissing::Create(*mode)).map(drop))
                }
                FileOp::WritePrivate { path, contents } => ("write", self.write_private(path, contents)),
                FileOp::Symlink { target, link } => ("make the link", self.symlink(target, link)),
                FileOp::Remove { path } => ("delete", self.remove(path)),
                FileOp::ClearShared { path } => ("clear", self.clear_shared(path)),
                FileOp::Trim { path, kept, bytes_max } => ("trim", self.trim(path, kept, *bytes_max)),
            };
            result.map_err(|error| FileError::new(action, step.path(), error))
        })
    }

    pub fn open_to_enter(&self, path: &Path) -> Result<OwnedFd, FileError> {
        self.dir(path, IfMissing::Fail).map_err(|error| FileError::new("enter", path, error))
    }

    pub fn open_read(&self, path: &Path) -> Result<File, FileError> {
        self.open(path, OFlags::RDONLY)
    }

    pub fn open_append(&self, path: &Path) -> Result<File, FileError> {
        self.open(path, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
    }

    fn open(&self, path: &Path, access: OFlags) -> Result<File, FileError> {
        let open = || {
            let (parent, name) = self.parent(path, IfMissing::Fail)?;
            // Without NONBLOCK, opening a pipe would wait for its other end.
            let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = fs::openat(&parent, name, flags, Mode::from(0o640))
                .map_err(|errno| explain_link(&parent, name, errno))?;
            if !FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            fs::fcntl_setfl(&file, access & OFlags::APPEND)?;
            Ok(File::from(file))
        };
        open().map_err(|error| FileError::new("open", path, error))
    }

    pub fn list(&self, path: &Path) -> Result<Vec<FileEntry>, FileError> {
        let list = || -> io::Result<_> {
            let dir = self.dir(path, IfMissing::Fail)?;
            let mut entries = Vec::new();
            for name in tree::names(&dir)? {
                let Ok(stat) = fs::statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
                let kind = FileType::from_raw_mode(stat.st_mode);
                if kind.is_file() || kind.is_dir() {
                    let since_epoch = Duration::from_secs(stat.st_mtime.try_into().unwrap_or(0));
                    entries.push(FileEntry {
                        name: OsStr::from_bytes(name.as_bytes()).to_owned(),
                        is_dir: kind.is_dir(),
                        bytes: stat.st_size.try_into().unwrap_or(0),
                        modified: SystemTime::UNIX_EPOCH + since_epoch,
                    });
                }
            }
            entries.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(entries)
        };
        list().map_err(|error| FileError::new("list", path, error))
    }

    /// Implements [`Files::claim_dir`](crate::Files::claim_dir).
    pub fn claim(&self, path: &Path, mode: u32, owner: &Account, daemon: &Account) -> Result<(), FileError> {
        let claim = || {
            let (top, names) = self.split(path)?;
            let dir = if names.is_empty() {
                if owner != daemon {
                    return Err(io::Error::other("the node's own folders belong to the daemon"));
                }
                open_top_dir(top, IfMissing::Create(SHARED_DIR_MODE))?
            } else {
                let (parent, name) = self.parent(path, IfMissing::CreateFor(daemon))?;
                open_child(&parent, name, IfMissing::Create(0o700))?
            };
            let stat = fs::fstat(&dir)?;
            // A sticky directory, such as /tmp, is shared by everybody, and keeps its owner and mode.
            if names.is_empty() && Mode::from(stat.st_mode).contains(Mode::SVTX) {
                return Ok(());
            }
            if stat.st_uid != owner.uid {
                // The contents change owner first, so that the next claim resumes an interrupted one.
                if !names.is_empty() {
                    tree::chown_contents(&dir, stat.st_uid, owner)?;
                }
                tree::chown(&dir, owner)?;
            }
            let mode = mode & 0o775;
            if stat.st_mode & 0o7777 == mode { Ok(()) } else { tree::set_mode(&dir, mode) }
        };
        claim().map_err(|error| FileError::new(format!("give {} the folder", owner.name), path, error))
    }

    /// Measures each tree. A tree that cannot be reached counts as empty.
    pub fn measure(&self, trees: &[Tree]) -> Vec<TreeSize> {
        let measure = |wanted: &Tree| {
            tree::measure(&self.dir(wanted.dir(), IfMissing::Fail)?, |name| wanted.includes(name))
        };
        trees.iter().map(|wanted| measure(wanted).unwrap_or_default()).collect()
    }

    pub fn find_writers(&self, top: &Path) -> Vec<OpenFile> {
        let Ok((root, names)) = self.split(top) else { return Vec::new() };
        writers::find(top, &root.join(PathBuf::from_iter(names)))
    }

    /// Deletes all that it can, and returns the first failure.
    fn clear_shared(&self, path: &Path) -> io::Result<()> {
        let dir = self.dir(path, IfMissing::Fail)?;
        let mut result = Ok(());
        for name in tree::names(&dir)? {
            let name = OsStr::from_bytes(name.as_bytes());
            if is_shared(name) {
                result = result.and(tree::remove(&dir, name));
            }
        }
        result
    }

    fn trim(&self, path: &Path, kept: &[String], bytes_max: u64) -> io::Result<()> {
        let dir = self.dir(path, IfMissing::Fail)?;
        let names = tree::names(&dir)?;
        for name in &names {
            let is_kept = names.len() <= FEW_FILES
                || kept.iter().any(|kept_name| kept_name.as_bytes() == name.as_bytes());
            if !is_kept || tree::truncate(&dir, name, bytes_max).is_err() {
                tree::remove(&dir, OsStr::from_bytes(name.as_bytes()))?;
            }
        }
        Ok(())
    }

    pub fn remove_empty_dir(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path, IfMissing::Fail)?;
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.parent(path, IfMissing::Fail) {
            Ok((parent, name)) => tree::remove(&parent, name),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn write_private(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let (parent, name) = self.parent(path, IfMissing::Fail)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = replace(&parent, name, || fs::openat(&parent, name, flags, Mode::from(0o600)))?;
        File::from(file).write_all(contents)
    }

    fn symlink(&self, target: &Path, link: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(link, IfMissing::Create(0o700))?;
        replace(&parent, name, || fs::symlinkat(target, &parent, name))
    }

    /// The top directory that holds `path`, and the names that lead from it to `path`.
    fn split<'s, 'a>(&'s self, path: &'a Path) -> io::Result<(&'s Path, Vec<&'a OsStr>)> {
        let inside = |top: &'s TopDir| {
            let names = path.strip_prefix(&top.given).ok()?.components().map(|component| match component {
                Component::Normal(name) => Some(name),
                _ => None,
            });
            Some((top.without_links.as_path(), names.collect::<Option<Vec<_>>>()?))
        };
        let candidates = self.0.iter().filter_map(inside);
        candidates
            .min_by_key(|(_, names)| names.len())
            .ok_or_else(|| io::Error::other("it is outside the node's local and log folders"))
    }

    fn dir(&self, path: &Path, missing: IfMissing<'_>) -> io::Result<OwnedFd> {
        let (top, names) = self.split(path)?;
        descend(top, &names, missing)
    }

    fn parent<'a>(&self, path: &'a Path, missing: IfMissing<'_>) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (top, mut names) = self.split(path)?;
        let name = names.pop().ok_or_else(|| io::Error::other("it is one of the node's own folders"))?;
        Ok((descend(top, &names, missing)?, name))
    }
}

fn descend(top: &Path, names: &[&OsStr], missing: IfMissing<'_>) -> io::Result<OwnedFd> {
    // Usually only the last component is missing, so the rest is opened in one call.
    let may_be_missing = usize::from(!matches!(missing, IfMissing::Fail));
    let (known, rest) = names.split_at(names.len().saturating_sub(may_be_missing));
    let mut path = top.to_owned();
    path.extend(known);
    let (start, rest) = match open_at_once(&path) {
        Ok(dir) => (dir, rest),
        Err(_) => (open_top_dir(top, IfMissing::Fail)?, names),
    };
    rest.iter().try_fold(start, |dir, name| open_child(&dir, name, missing))
}

fn open_top_dir(top: &Path, missing: IfMissing<'_>) -> io::Result<OwnedFd> {
    open_at_once(top).or_else(|_| {
        let root = fs::open("/", PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?;
        top.iter().try_fold(root, |dir, name| open_child(&dir, name, missing))
    })
}

/// Opens `dir` in one call, which needs Linux 5.6. On failure callers go one component at a time, which also
/// finds the cause.
fn open_at_once(dir: &Path) -> rustix::io::Result<OwnedFd> {
    fs::openat2(fs::CWD, dir, PATH_ONLY | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Makes the existing part of `path` canonical.
fn resolve_links(path: &Path) -> PathBuf {
    let resolve = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolve).map_or_else(|| path.to_owned(), |path| path.components().collect())
}

/// Opens the subdirectory `name` without following a link, and creates it if `missing` says so.
fn open_child(parent: &OwnedFd, name: &OsStr, missing: IfMissing<'_>) -> io::Result<OwnedFd> {
    let open = || {
        fs::openat(parent, name, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())
            .map_err(|errno| explain_link(parent, name, errno))
    };
    let mode = match (open(), missing) {
        (Err(error), IfMissing::Create(mode)) if error.kind() == io::ErrorKind::NotFound => mode & 0o775,
        (Err(error), IfMissing::CreateFor(_)) if error.kind() == io::ErrorKind::NotFound => SHARED_DIR_MODE,
        (result, _) => return result,
    };
    match fs::mkdirat(parent, name, Mode::from(mode)) {
        Err(Errno::EXIST) => return open(),
        result => result?,
    }
    let dir = open()?;
    // The umask may have removed bits from the mode.
    if fs::fstat(&dir)?.st_mode & 0o777 != mode {
        tree::set_mode(&dir, mode)?;
    }
    if let IfMissing::CreateFor(owner) = missing
        && !owner.is_current()
    {
        tree::chown(&dir, owner)?;
    }
    Ok(dir)
}

/// Runs `create`. If that fails because the name is taken, removes the name and runs it again.
fn replace<T>(parent: &OwnedFd, name: &OsStr, create: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
    Ok(match create() {
        Err(Errno::EXIST) => fs::unlinkat(parent, name, AtFlags::empty()).and_then(|()| create()),
        result => result,
    }?)
}

/// Improves the error for a link that was not followed, which the kernel calls "not a directory" or "too many
/// levels".
fn explain_link(parent: &OwnedFd, name: &OsStr, errno: Errno) -> io::Error {
    if matches!(errno, Errno::LOOP | Errno::NOTDIR) && fs::readlinkat(parent, name, Vec::new()).is_ok() {
        return io::Error::other(format!("{name:?} is a symbolic link, and those are never followed here"));
    }
    errno.into()
}
