//! Deleting a tree, measuring it, or changing its owner, while its user may be changing it.
//!
//! The walk works on descriptors, follows no link and stays on one file system. It keeps one directory open
//! and does not recurse, so it handles any depth.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::size::TreeSize;
use crate::users::Account;

/// Flags that open an entry itself, without following a link and without needing read permission.
pub const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn names(dir: &OwnedFd) -> io::Result<Vec<CString>> {
    let readable = fs::openat(dir, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let mut names = Vec::new();
    for entry in Dir::new(readable)? {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            names.push(entry.file_name().to_owned());
        }
    }
    Ok(names)
}

/// Changes a mode through `/proc`, because `fchmod` refuses a [`PATH_ONLY`] descriptor and `fchmodat` would
/// follow a link.
pub fn set_mode(fd: &OwnedFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(format!("/proc/self/fd/{}", fd.as_raw_fd()), Mode::from(mode))?)
}

pub fn chown(fd: &OwnedFd, owner: &Account) -> io::Result<()> {
    let uid = Uid::from_raw(owner.uid);
    let gid = Gid::from_raw(owner.gid);
    Ok(fs::chownat(fd, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?)
}

/// Makes `to` the owner of everything beneath `dir` that belongs to the uid `from`.
pub fn chown_contents(dir: &OwnedFd, from: u32, to: &Account) -> io::Result<()> {
    walk(dir, names(dir)?, Action::Chown { from, to })
}

/// The size of the entries of `dir` that are `wanted`, with all beneath them that can be reached.
pub fn measure(dir: &OwnedFd, wanted: impl Fn(&OsStr) -> bool) -> io::Result<TreeSize> {
    let mut entries = names(dir)?;
    entries.retain(|name| wanted(OsStr::from_bytes(name.as_bytes())));
    let size = RefCell::default();
    let _ = walk(dir, entries, Action::Measure(&size));
    Ok(size.into_inner())
}

/// Shortens the file `name` to `bytes_max`. Fails unless it is a regular file with no other name.
pub fn truncate(parent: &OwnedFd, name: &CStr, bytes_max: u64) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(parent, name, flags, Mode::empty())?;
    let stat = fs::fstat(&file)?;
    if !FileType::from_raw_mode(stat.st_mode).is_file() || stat.st_nlink != 1 {
        return Err(Errno::INVAL.into());
    }
    Ok(fs::ftruncate(&file, stat.st_size.unsigned_abs().min(bytes_max))?)
}

/// Deletes `name` and all beneath it.
pub fn remove(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let name = CString::new(name.as_bytes())?;
    // Many containers leave their directory empty, and then one call is enough.
    if fs::unlinkat(parent, &name, AtFlags::REMOVEDIR).is_ok() {
        return Ok(());
    }
    let result = Action::Remove.visit(parent, &name).and_then(|dir| {
        let Some(dir) = dir else { return Ok(()) };
        walk(&dir, names(&dir)?, Action::Remove)?;
        Action::Remove.leave(parent, &name, &dir)
    });
    unless_gone(result)
}

/// Deletes a path that the operator chose. Links in its parents are followed.
pub fn remove_path(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    remove(&fs::open(parent, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?, name)
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Remove,
    Chown { from: u32, to: &'a Account },
    Measure(&'a RefCell<TreeSize>),
}

impl Action<'_> {
    /// Applies the action to one entry. A directory is returned instead, since its contents come first.
    fn visit(self, parent: &OwnedFd, name: &CStr) -> io::Result<Option<OwnedFd>> {
        let refusal = match self {
            Self::Remove => match fs::unlinkat(parent, name, AtFlags::empty()) {
                Ok(()) => return Ok(None),
                Err(errno) => Some(errno),
            },
            Self::Chown { .. } => None,
            Self::Measure(size) => {
                let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
                *size.borrow_mut() += TreeSize::of_entry(&stat);
                if !FileType::from_raw_mode(stat.st_mode).is_dir() {
                    return Ok(None);
                }
                None
            }
        };
        let entry = fs::openat(parent, name, PATH_ONLY, Mode::empty())?;
        let stat = fs::fstat(&entry)?;
        let is_dir = FileType::from_raw_mode(stat.st_mode).is_dir();
        if is_dir && stat.st_dev != fs::fstat(parent)?.st_dev {
            return Err(io::Error::other(format!("another file system is mounted at {name:?}")));
        }
        match self {
            Self::Remove if !is_dir => Err(refusal.unwrap_or(Errno::NOTDIR).into()),
            Self::Remove => {
                if stat.st_mode & 0o700 != 0o700 {
                    set_mode(&entry, 0o700)?;
                }
                Ok(Some(entry))
            }
            Self::Chown { from, .. } if stat.st_uid != from => Ok(None),
            Self::Chown { .. } if is_dir => Ok(Some(entry)),
            // A file with a second hard link may also lie outside the tree, so it keeps its owner.
            Self::Chown { .. } if stat.st_nlink > 1 => Ok(None),
            Self::Chown { to, .. } => chown(&entry, to).map(|()| None),
            Self::Measure(_) => Ok(is_dir.then_some(entry)),
        }
    }

    /// Applies the action to a directory whose contents are done.
    fn leave(self, parent: &OwnedFd, name: &CStr, dir: &OwnedFd) -> io::Result<()> {
        match self {
            Self::Remove => Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?),
            Self::Chown { to, .. } => chown(dir, to),
            Self::Measure(_) => Ok(()),
        }
    }
}

/// A directory that the walk has gone down from.
struct Ancestor {
    stat: Stat,
    unvisited: Vec<CString>,
    /// The entry that the walk went into.
    entered: CString,
}

/// Applies `action` to all that it can in and beneath the `unvisited` entries of `top`, and returns the first
/// failure.
fn walk(top: &OwnedFd, mut unvisited: Vec<CString>, action: Action<'_>) -> io::Result<()> {
    let mut dir = top.try_clone()?;
    let mut path: Vec<Ancestor> = Vec::new();
    let mut overall = Ok(());
    loop {
        let result = if let Some(name) = unvisited.pop() {
            action.visit(&dir, &name).and_then(|subdir| {
                let Some(subdir) = subdir else { return Ok(()) };
                let stat = fs::fstat(&dir)?;
                let contents = names(&subdir)?;
                path.push(Ancestor {
                    stat,
                    unvisited: std::mem::replace(&mut unvisited, contents),
                    entered: name,
                });
                dir = subdir;
                Ok(())
            })
        } else if let Some(ancestor) = path.pop() {
            let parent = fs::openat(&dir, "..", PATH_ONLY, Mode::empty())?;
            let stat = fs::fstat(&parent)?;
            if (stat.st_dev, stat.st_ino) != (ancestor.stat.st_dev, ancestor.stat.st_ino) {
                return Err(io::Error::other(format!("{:?} was moved meanwhile", ancestor.entered)));
            }
            let result = action.leave(&parent, &ancestor.entered, &dir);
            dir = parent;
            unvisited = ancestor.unvisited;
            result
        } else {
            return overall;
        };
        overall = overall.and(unless_gone(result));
    }
}
