//! Moves a daemon's state directory from the legacy default in `/tmp` to the current default.
//!
//! The files are first copied beside the new directory, which then appears in one rename. Only after that are
//! the old ones deleted. So a crash at any point leaves a whole copy, and the next start finishes the move.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::geteuid;

/// A marker file that stays in the new directory until the old files have been deleted.
const UNFINISHED: &str = "move-unfinished";
/// How long a stopping daemon may take to unlock the old directory.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// A state directory at the legacy default, which only this user can have written. A daemon calls
/// [`Self::open`] and then [`Self::move_to`] before it opens its state.
#[derive(Debug)]
pub struct LegacyStateDir {
    path: PathBuf,
    handle: File,
}

/// Whether `dir` exists, and it and all its ancestors belong to this user or to root. Anyone can take a
/// name in `/tmp`, and state decides which commands are run.
pub fn is_trusted_dir(dir: &Path) -> bool {
    let parts: Vec<_> = dir.ancestors().collect();
    for part in parts.into_iter().rev() {
        let (Ok(link), Ok(target)) = (part.symlink_metadata(), part.metadata()) else { return false };
        // The owner of `/` and `/tmp` is the system, whichever id a user namespace shows for that.
        let is_system = part.components().count() <= 2;
        let is_other_user = |&uid: &u32| uid != 0 && uid != geteuid().as_raw();
        if !is_system && let Some(uid) = [link.uid(), target.uid()].into_iter().find(is_other_user) {
            tracing::warn!("nothing is taken from {}, since it belongs to uid {uid}", part.display());
            return false;
        }
    }
    dir.is_dir()
}

impl LegacyStateDir {
    /// Opens the directory. Returns `None` if it is missing, or if another user could have put it there.
    pub fn open(path: &Path) -> Option<Self> {
        if !is_trusted_dir(path) {
            return None;
        }
        let handle = File::open(path).ok()?;
        let path = path.canonicalize().ok()?;
        if !handle
            .metadata()
            .is_ok_and(|metadata| metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0)
        {
            tracing::warn!("nothing is taken from {}, since other users can write to it", path.display());
            return None;
        }
        Some(Self { path, handle })
    }

    /// A path to `name` in the directory that was checked, even if that has been renamed since.
    pub fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc/self/fd").join(self.handle.as_raw_fd().to_string()).join(name)
    }

    /// Moves the files to the directory `new`, unless that has state of its own.
    ///
    /// A subdirectory stays where it is, and `new` gets a link to it: it may hold the sockets of running
    /// processes, which cannot move to another file system.
    pub fn move_to(self, new: &Path) -> io::Result<()> {
        let from = self.path.display();
        let to = new.display();
        let has_state = fs::read_dir(new).is_ok_and(|mut entries| entries.next().is_some());
        if has_state && !new.join(UNFINISHED).exists() {
            // An empty directory is what a crash at the very end of a move leaves.
            if fs::remove_dir(&self.path).is_ok() {
                return Ok(());
            }
            tracing::warn!(
                "the state in {from} is not used, since {to} has state too. Delete the one that you do not want"
            );
            return Ok(());
        }
        let steps = || {
            self.lock()?;
            if !has_state {
                self.copy_to(new)?;
            }
            self.delete_files()?;
            fs::remove_file(new.join(UNFINISHED))
        };
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("the state in {from} cannot be moved there: {error}"))
        };
        steps().map_err(explain)?;
        // The removal fails, harmlessly, while a subdirectory is left.
        let _ = fs::remove_dir(&self.path);
        tracing::info!("the state has moved from {from} to {to}, where it survives a reboot");
        Ok(())
    }

    fn lock(&self) -> io::Result<()> {
        let start = Instant::now();
        loop {
            match self.handle.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => return Err(io::Error::other("another daemon is using it")),
                result => return Ok(result?),
            }
        }
    }

    fn copy_to(&self, new: &Path) -> io::Result<()> {
        let parent = new.parent().unwrap_or(new);
        let temporary = new.with_added_extension("incoming");
        if temporary.exists() {
            fs::remove_dir_all(&temporary)?;
        }
        DirBuilder::new().recursive(true).mode(0o755).create(parent)?;
        DirBuilder::new().mode(0o700).create(&temporary)?;
        for (name, kind) in self.entries()? {
            let source = self.file(&name);
            let copy = temporary.join(&name);
            if kind.is_dir() {
                symlink(self.path.join(&name), copy)?;
            } else if kind.is_file() {
                // A hard link takes no time and no space, but works only within one file system.
                fs::hard_link(&source, &copy).or_else(|_| fs::copy(&source, &copy).map(drop))?;
                File::open(copy)?.sync_all()?;
            }
        }
        File::create(temporary.join(UNFINISHED))?;
        File::open(&temporary)?.sync_all()?;
        fs::rename(temporary, new)?;
        // The parent and the directory above it may be new as well.
        parent.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())
    }

    fn delete_files(&self) -> io::Result<()> {
        for (name, _) in self.entries()?.into_iter().filter(|(_, kind)| kind.is_file()) {
            fs::remove_file(self.file(name))?;
        }
        Ok(())
    }

    fn entries(&self) -> io::Result<Vec<(OsString, fs::FileType)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
        fs::read_dir(self.file(""))?.map(|entry| describe(entry?)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn write_dir(path: &Path, files: &[(&str, &str)]) {
        DirBuilder::new().mode(0o700).create(path).unwrap();
        files.iter().for_each(|(name, text)| fs::write(path.join(name), text).unwrap());
    }

    fn contents(dir: &Path) -> Vec<String> {
        let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        let mut texts: Vec<_> = files.map(|path| fs::read_to_string(path).unwrap()).collect();
        texts.sort();
        texts
    }

    #[test]
    fn a_move_that_a_crash_cut_short_is_finished() {
        let whole = [("a", "one"), ("b", "two")];
        for (old_files, left_at, left) in [
            (&whole[..], "new.incoming", &[("a", "o")][..]),
            (&whole[..], "new", &[whole[0], whole[1], (UNFINISHED, "")][..]),
            (&whole[1..], "new", &[whole[0], whole[1], (UNFINISHED, "")][..]),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let old = dir.path().join("old");
            let new = dir.path().join("new");
            write_dir(&old, old_files);
            write_dir(&dir.path().join(left_at), left);
            LegacyStateDir::open(&old).unwrap().move_to(&new).unwrap();
            assert_eq!(contents(&new), ["one", "two"]);
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn state_in_the_new_place_is_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let old = dir.path().join("old");
        let new = dir.path().join("new");
        write_dir(&old, &[("a", "old")]);
        write_dir(&new, &[("a", "new")]);
        LegacyStateDir::open(&old).unwrap().move_to(&new).unwrap();
        assert_eq!([contents(&old), contents(&new)], [["old"], ["new"]]);

        fs::set_permissions(&old, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(LegacyStateDir::open(&old).is_none());
    }
}
