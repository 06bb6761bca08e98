//! Paths inside the node's folders, resolved so that no link is ever followed.
//!
//! The folders themselves come from the operator and may be reached through links. Those are read once,
//! at the start, so that whoever owns a parent cannot later point the privileged launcher somewhere else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::size::is_shared;
use super::tree::{self, PATH_ONLY};
use super::writers;
use crate::{Account, FileEntry, FileError, FileOp, OpenFile, Tree, TreeSize};

const SHARED_DIR_MODE: u32 = 0o755;
/// A folder with no more entries than this keeps all its files when it is trimmed.
const FEW_FILES: usize = 16;

#[derive(Debug)]
pub struct Folders(Vec<Folder>);

#[derive(Debug)]
struct Folder {
    given: PathBuf,
    without_links: PathBuf,
}

/// What to do about a folder that is missing on the way to a path.
#[derive(Clone, Copy)]
enum Missing<'a> {
    Fail,
    Create(u32),
    CreateFor(&'a Account),
}

impl Folders {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        let pin = |given: PathBuf| Folder { without_links: resolve_links(&given), given };
        Self(folders.into_iter().map(pin).collect())
    }

    /// Whether `real`, a path with no link in it, is inside one of the folders.
    pub fn hold(&self, real: &Path) -> bool {
        self.0.iter().any(|folder| real.starts_with(&folder.without_links) && real != folder.without_links)
    }

    pub fn apply(&self, steps: &[FileOp]) -> Result<(), FileError> {
        steps.iter().try_for_each(|step| {
            let (action, result) = match step {
                FileOp::CreateDir { path, mode } => {
                    ("create", self.dir(path, Missing::Create(*mode)).map(drop))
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
        self.dir(path, Missing::Fail).map_err(|error| FileError::new("enter", path, error))
    }

    pub fn open_read(&self, path: &Path) -> Result<File, FileError> {
        self.open(path, OFlags::RDONLY)
    }

    pub fn open_append(&self, path: &Path) -> Result<File, FileError> {
        self.open(path, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)
    }

    fn open(&self, path: &Path, access: OFlags) -> Result<File, FileError> {
        let open = || {
            let (parent, name) = self.parent(path, Missing::Fail)?;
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
            let dir = self.dir(path, Missing::Fail)?;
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

    pub fn claim(&self, path: &Path, mode: u32, owner: &Account, daemon: &Account) -> Result<(), FileError> {
        let claim = || {
            let (folder, names) = self.split(path)?;
            let dir = if names.is_empty() {
                if owner != daemon {
                    return Err(io::Error::other("the node's own folders belong to the daemon"));
                }
                open_folder(folder, Missing::Create(SHARED_DIR_MODE))?
            } else {
                let (parent, name) = self.parent(path, Missing::CreateFor(daemon))?;
                step(&parent, name, Missing::Create(0o700))?
            };
            let stat = fs::fstat(&dir)?;
            // A sticky folder, such as /tmp, is everybody's and stays so.
            if names.is_empty() && Mode::from(stat.st_mode).contains(Mode::SVTX) {
                return Ok(());
            }
            if stat.st_uid != owner.uid {
                // First the contents, so that an interrupted repair is taken up again.
                if !names.is_empty() {
                    tree::give_contents(&dir, stat.st_uid, owner)?;
                }
                tree::give(&dir, owner)?;
            }
            let mode = mode & 0o775;
            if stat.st_mode & 0o7777 == mode { Ok(()) } else { tree::set_mode(&dir, mode) }
        };
        claim().map_err(|error| FileError::new(format!("give {} the folder", owner.name), path, error))
    }

    /// A tree that cannot be reached counts as empty.
    pub fn measure(&self, trees: &[Tree]) -> Vec<TreeSize> {
        let measure =
            |it: &Tree| tree::measure(&self.dir(it.folder(), Missing::Fail)?, |name| it.includes(name));
        trees.iter().map(|it| measure(it).unwrap_or_default()).collect()
    }

    pub fn find_writers(&self, folder: &Path) -> Vec<OpenFile> {
        let Ok((root, names)) = self.split(folder) else { return Vec::new() };
        writers::find(folder, &root.join(PathBuf::from_iter(names)))
    }

    /// Deletes all that it can, and returns the first failure.
    fn clear_shared(&self, path: &Path) -> io::Result<()> {
        let dir = self.dir(path, Missing::Fail)?;
        let mut outcome = Ok(());
        for name in tree::names(&dir)? {
            let name = OsStr::from_bytes(name.as_bytes());
            if is_shared(name) {
                outcome = outcome.and(tree::remove(&dir, name));
            }
        }
        outcome
    }

    fn trim(&self, path: &Path, kept: &[String], bytes_max: u64) -> io::Result<()> {
        let dir = self.dir(path, Missing::Fail)?;
        let names = tree::names(&dir)?;
        for name in &names {
            let is_kept = names.len() <= FEW_FILES || kept.iter().any(|it| it.as_bytes() == name.as_bytes());
            if !is_kept || tree::truncate(&dir, name, bytes_max).is_err() {
                tree::remove(&dir, OsStr::from_bytes(name.as_bytes()))?;
            }
        }
        Ok(())
    }

    pub fn remove_empty_dir(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path, Missing::Fail)?;
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.parent(path, Missing::Fail) {
            Ok((parent, name)) => tree::remove(&parent, name),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn write_private(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let (parent, name) = self.parent(path, Missing::Fail)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = replace(&parent, name, || fs::openat(&parent, name, flags, Mode::from(0o600)))?;
        File::from(file).write_all(contents)
    }

    fn symlink(&self, target: &Path, link: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(link, Missing::Create(0o700))?;
        replace(&parent, name, || fs::symlinkat(target, &parent, name))
    }

    /// The folder that holds `path`, and the names that lead from it to `path`.
    fn split<'s, 'a>(&'s self, path: &'a Path) -> io::Result<(&'s Path, Vec<&'a OsStr>)> {
        let inside = |folder: &'s Folder| {
            let names =
                path.strip_prefix(&folder.given).ok()?.components().map(|component| match component {
                    Component::Normal(name) => Some(name),
                    _ => None,
                });
            Some((folder.without_links.as_path(), names.collect::<Option<Vec<_>>>()?))
        };
        let candidates = self.0.iter().filter_map(inside);
        candidates
            .min_by_key(|(_, names)| names.len())
            .ok_or_else(|| io::Error::other("it is outside the node's local and log folders"))
    }

    fn dir(&self, path: &Path, missing: Missing<'_>) -> io::Result<OwnedFd> {
        let (folder, names) = self.split(path)?;
        descend(folder, &names, missing)
    }

    fn parent<'a>(&self, path: &'a Path, missing: Missing<'_>) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (folder, mut names) = self.split(path)?;
        let name = names.pop().ok_or_else(|| io::Error::other("it is one of the node's own folders"))?;
        Ok((descend(folder, &names, missing)?, name))
    }
}

fn descend(folder: &Path, names: &[&OsStr], missing: Missing<'_>) -> io::Result<OwnedFd> {
    // What is to be created is most often only the last name.
    let may_be_missing = usize::from(!matches!(missing, Missing::Fail));
    let (known, rest) = names.split_at(names.len().saturating_sub(may_be_missing));
    let mut path = folder.to_owned();
    path.extend(known);
    let (start, rest) = match open_at_once(&path) {
        Ok(dir) => (dir, rest),
        Err(_) => (open_folder(folder, Missing::Fail)?, names),
    };
    rest.iter().try_fold(start, |dir, name| step(&dir, name, missing))
}

fn open_folder(folder: &Path, missing: Missing<'_>) -> io::Result<OwnedFd> {
    open_at_once(folder).or_else(|_| {
        let root = fs::open("/", PATH_ONLY | OFlags::DIRECTORY, Mode::empty())?;
        folder.iter().try_fold(root, |dir, name| step(&dir, name, missing))
    })
}

/// Needs Linux 5.6. Going one name at a time also explains a failure.
fn open_at_once(dir: &Path) -> rustix::io::Result<OwnedFd> {
    fs::openat2(fs::CWD, dir, PATH_ONLY | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// As far as `path` exists.
fn resolve_links(path: &Path) -> PathBuf {
    let resolve = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolve).map_or_else(|| path.to_owned(), |path| path.components().collect())
}

fn step(parent: &OwnedFd, name: &OsStr, missing: Missing<'_>) -> io::Result<OwnedFd> {
    let open = || {
        fs::openat(parent, name, PATH_ONLY | OFlags::DIRECTORY, Mode::empty())
            .map_err(|errno| explain_link(parent, name, errno))
    };
    let mode = match (open(), missing) {
        (Err(error), Missing::Create(mode)) if error.kind() == io::ErrorKind::NotFound => mode & 0o775,
        (Err(error), Missing::CreateFor(_)) if error.kind() == io::ErrorKind::NotFound => SHARED_DIR_MODE,
        (result, _) => return result,
    };
    match fs::mkdirat(parent, name, Mode::from(mode)) {
        Err(Errno::EXIST) => return open(),
        result => result?,
    }
    let dir = open()?;
    // The umask has had its say.
    if fs::fstat(&dir)?.st_mode & 0o777 != mode {
        tree::set_mode(&dir, mode)?;
    }
    if let Missing::CreateFor(owner) = missing
        && !owner.is_current()
    {
        tree::give(&dir, owner)?;
    }
    Ok(dir)
}

/// Runs `create`, which fails if the name is taken, and if so again with the name removed.
fn replace<T>(parent: &OwnedFd, name: &OsStr, create: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
    Ok(match create() {
        Err(Errno::EXIST) => fs::unlinkat(parent, name, AtFlags::empty()).and_then(|()| create()),
        result => result,
    }?)
}

/// The kernel's words for a link that was not followed are "not a directory" or "too many levels".
fn explain_link(parent: &OwnedFd, name: &OsStr, errno: Errno) -> io::Error {
    if matches!(errno, Errno::LOOP | Errno::NOTDIR) && fs::readlinkat(parent, name, Vec::new()).is_ok() {
        return io::Error::other(format!("{name:?} is a symbolic link, and those are never followed here"));
    }
    errno.into()
}
