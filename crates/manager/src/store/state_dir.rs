//! The ResourceManager's state directory, which is private, locked, and marked with its format.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mohair_conf::{Conf, DefaultStateDir, LegacyStateDir};
use mohair_model::{Source, Sourced};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::process::geteuid;

use super::Error;
use super::seal::FORMAT;

const FORMAT_FILE: &str = "format";
/// A file whose space is given up when the disk is full, so that the running applications can still end.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;

/// The directory stays locked against other ResourceManagers until this value is dropped.
#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
}

impl StateDir {
    /// If `dir` is in the default place, moves there what an earlier release stored in its own default place.
    pub fn migrate_from_tmp(dir: &Sourced<PathBuf>, conf: &Conf) -> Result<(), Error> {
        let Sourced { value: path, origin } = dir;
        let place = DefaultStateDir::find(conf).filter(|_| origin.source == Source::Default);
        let former = place.zip(path.file_name()).map(|(place, name)| place.legacy_path.join(name));
        let Some(state) = former.as_deref().and_then(LegacyStateDir::open) else { return Ok(()) };
        state.move_to(path).map_err(|cause| Error::StateDir {
            path: path.clone(),
            origin: origin.clone(),
            cause,
        })
    }

    /// Creates the directory if need be. A directory that is refused is left as it was.
    pub fn open(Sourced { value: path, origin }: &Sourced<PathBuf>) -> Result<Self, Error> {
        let unusable = |cause| Error::StateDir { path: path.clone(), origin: origin.clone(), cause };
        let dir = Self { path: path.clone(), handle: open_own(path).map_err(unusable)? };
        match dir.handle.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::InUse { path: path.clone(), origin: origin.clone() });
            }
            other => other.map_err(|error| unusable(error.into()))?,
        }
        // The format is in a plain file, because opening a database would already write to it.
        let marker = dir.file(FORMAT_FILE);
        match fs::read(&marker).map(|text| String::from_utf8_lossy(&text).trim().parse::<u32>()) {
            Ok(Ok(found)) if found > FORMAT.into() => {
                return Err(Error::Newer { what: path.display().to_string(), found, known: FORMAT.into() });
            }
            Ok(Ok(_)) => {}
            Ok(Err(_)) => {
                return Err(Error::DamagedFile { path: marker, fault: "it holds no number".to_owned() });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                dir.write_format_file().map_err(unusable)?
            }
            Err(error) => return Err(unusable(error)),
        }
        dir.handle.set_permissions(Permissions::from_mode(0o700)).map_err(unusable)?;
        dir.keep_reserve();
        Ok(dir)
    }

    fn write_format_file(&self) -> io::Result<()> {
        let draft = self.file("format.new");
        let mut file = private_file(&draft)?;
        writeln!(file, "{FORMAT}")?;
        file.sync_data()?;
        fs::rename(draft, self.file(FORMAT_FILE))?;
        // A new directory can be lost in a power cut unless its parent is synced.
        let parent = self.path.parent().and_then(|parent| File::open(parent).ok());
        parent.map_or(Ok(()), |parent| parent.sync_all())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Makes the names of new files durable.
    pub fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    /// Says why nothing more should be put here, if the disk is nearly full.
    pub fn shortage(&self) -> Option<String> {
        let disk = fstatvfs(&self.handle).ok().filter(|disk| disk.f_blocks > 0)?;
        let blocks = if geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        let free = blocks.saturating_mul(disk.f_frsize);
        (free < RESERVE_BYTES * 3 / 2)
            .then(|| format!("the disk of {} is full, with {} KiB left", self.path.display(), free >> 10))
    }

    /// Frees the reserved space, and returns whether there was any.
    pub fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.file(RESERVE_FILE)).is_ok()
    }

    /// Reserves space if the disk has room. A file system that cannot set space aside goes without.
    pub fn keep_reserve(&self) {
        let path = self.file(RESERVE_FILE);
        if !path.exists() && self.shortage().is_none() {
            let _ =
                private_file(&path).map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES));
        }
    }
}

pub fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Opens the directory only if this user owns it. Under a shared parent such as `/tmp`, another user could
/// have made it first, and could then read the keys.
fn open_own(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let handle = File::open(path)?;
    let own = geteuid().as_raw();
    // The owner of a symbolic link at the path must be this user too, or root.
    let link = Some(fs::symlink_metadata(path)?.uid()).filter(|&uid| uid != 0);
    match link.into_iter().chain([handle.metadata()?.uid()]).find(|&uid| uid != own) {
        Some(uid) => {
            Err(io::Error::other(format!("it belongs to uid {uid}, and the daemon runs as uid {own}")))
        }
        None => Ok(handle),
    }
}
