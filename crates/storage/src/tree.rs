//! The directory that a fetch fills, and the guarantee that nothing lands outside it.
//!
//! The tree starts empty and has one writer. Each entry goes only into a directory that the tree itself made,
//! and a directory is never replaced, so the kernel never follows a symbolic link in a path that is written.
//! The tree follows links itself, and only while they stay inside it.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::Problem;

/// What each entry is charged on top of its contents, so that the limit also bounds their number.
const ENTRY_BYTES: u64 = 512;
/// Bounds the memory that the list of directories takes.
const DIR_LIST_BYTES_MAX: usize = 64 << 20;
/// As many links as the kernel follows in one path.
const LINKS_MAX: u32 = 40;
/// How much is copied between two checks of the limit and of cancellation.
const CHUNK_BYTES: u64 = 4 << 20;

/// The directory that one fetch fills. Every entry is added through it, which enforces the size limit and
/// stops on cancellation.
pub(crate) struct DestinationTree<'a> {
    root: PathBuf,
    root_identity: (u64, u64),
    /// The mask for modes, which clears the bits of the group and of others unless the tree is public.
    mode_mask: u32,
    dirs: HashSet<PathBuf>,
    dir_list_bytes: usize,
    bytes: u64,
    bytes_max: u64,
    cancelled: &'a AtomicBool,
}

impl<'a> DestinationTree<'a> {
    pub(crate) fn create(root: &Path, public: bool, cancelled: &'a AtomicBool) -> Result<Self, Problem> {
        let mode_mask = if public { 0o777 } else { 0o700 };
        let made = make_dir(root, mode_mask).and_then(|()| fs::symlink_metadata(root));
        let metadata = made.map_err(|error| unwritable(root, error))?;
        Ok(Self {
            root: root.to_owned(),
            root_identity: (metadata.dev(), metadata.ino()),
            mode_mask,
            dirs: HashSet::from([PathBuf::new()]),
            dir_list_bytes: 0,
            bytes: 0,
            bytes_max: u64::MAX,
            cancelled,
        })
    }

    pub(crate) fn limit_to(&mut self, bytes_max: u64) {
        self.bytes_max = bytes_max;
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn is_rooted_at(&self, dir: &Metadata) -> bool {
        self.root_identity == (dir.dev(), dir.ino())
    }

    pub(crate) fn add_dir(&mut self, name: &Path) -> Result<(), Problem> {
        self.resolve_dir(name, name).map(drop)
    }

    /// Adds a file. As in Hadoop, every file is executable and read-only.
    pub(crate) fn add_file(&mut self, name: &Path, contents: &mut impl Read) -> Result<File, Problem> {
        let mode = 0o555 & self.mode_mask;
        let mut file = self.add(name, |path| {
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            Ok(file)
        })?;
        loop {
            let chunk = CHUNK_BYTES.min((self.bytes_max - self.bytes).saturating_add(1));
            let copied = io::copy(&mut contents.take(chunk), &mut file).map_err(|error| {
                // Only the kernel's errors have an errno. The others come from a decoder, and mean a damaged
                // archive.
                match error.raw_os_error() {
                    Some(_) => unwritable(&self.root.join(name), error),
                    None => Problem::Corrupt(format!("{name:?}: {error}")),
                }
            })?;
            self.charge(copied)?;
            if copied < chunk {
                return Ok(file);
            }
        }
    }

    /// Adds a link. Its target may be anywhere, as a Python environment's interpreter is, since a link that
    /// leaves the tree is never followed here.
    pub(crate) fn add_symlink(&mut self, name: &Path, target: &Path) -> Result<(), Problem> {
        self.add(name, |path| symlink(target, path))
    }

    pub(crate) fn add_hard_link(&mut self, name: &Path, target: &Path) -> Result<(), Problem> {
        let target = self.resolve_entry(target, name)?;
        // GNU tar stores a file that was named twice as a link to itself.
        if target == self.resolve_entry(name, name)? {
            return Ok(());
        }
        self.add(name, |path| fs::hard_link(&target, path))
    }

    /// Makes an entry that is not a directory. The last entry of a name wins, as with `tar`.
    fn add<T>(&mut self, name: &Path, create: impl Fn(&Path) -> io::Result<T>) -> Result<T, Problem> {
        let path = self.resolve_entry(name, name)?;
        self.charge(ENTRY_BYTES)?;
        let created = create(&path).or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => fs::remove_file(&path).and_then(|()| create(&path)),
            _ => Err(error),
        });
        created.map_err(|error| unwritable(&path, error))
    }

    /// The real path of `name`, whose last part is not followed. Errors name `entry`.
    fn resolve_entry(&mut self, name: &Path, entry: &Path) -> Result<PathBuf, Problem> {
        let (dir, last) = name.parent().zip(name.file_name()).ok_or_else(|| escapes(entry))?;
        let dir = self.resolve_dir(dir, entry)?;
        Ok(self.root.join(dir).join(last))
    }

    /// The directory that `name` leads to, relative to the root. It makes those that are missing on the way.
    fn resolve_dir(&mut self, name: &Path, entry: &Path) -> Result<PathBuf, Problem> {
        // Like `tar` and `unzip`, take an absolute name as relative.
        let name = name.strip_prefix("/").unwrap_or(name);
        if self.dirs.contains(name) {
            return Ok(name.to_owned());
        }
        let mut links_left = LINKS_MAX;
        self.walk(PathBuf::new(), name, entry, &mut links_left)
    }

    fn walk(
        &mut self,
        mut dir: PathBuf,
        path: &Path,
        entry: &Path,
        links_left: &mut u32,
    ) -> Result<PathBuf, Problem> {
        for part in path.components() {
            let next = match part {
                Component::Normal(name) => dir.join(name),
                Component::CurDir => continue,
                Component::ParentDir => dir.parent().ok_or_else(|| escapes(entry))?.to_owned(),
                Component::RootDir | Component::Prefix(_) => return Err(escapes(entry)),
            };
            if self.dirs.contains(&next) {
                dir = next;
            } else if let Ok(target) = fs::read_link(self.root.join(&next)) {
                let in_loop = || Problem::Corrupt(format!("{entry:?} leads through a loop of links"));
                *links_left = links_left.checked_sub(1).ok_or_else(in_loop)?;
                dir = self.walk(dir, &target, entry, links_left)?;
            } else {
                self.add_real_dir(&next)?;
                dir = next;
            }
        }
        Ok(dir)
    }

    /// Creates a directory, whose parent must already be one of the tree's.
    fn add_real_dir(&mut self, relative: &Path) -> Result<(), Problem> {
        self.charge(ENTRY_BYTES)?;
        self.dir_list_bytes += size_of::<PathBuf>() + relative.as_os_str().len();
        if self.dir_list_bytes > DIR_LIST_BYTES_MAX {
            return Err(Problem::TooManyDirs(self.dirs.len()));
        }
        let path = self.root.join(relative);
        make_dir(&path, self.mode_mask).map_err(|error| unwritable(&path, error))?;
        self.dirs.insert(relative.to_owned());
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> Result<(), Problem> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.bytes_max {
            return Err(Problem::TooLarge(self.bytes_max));
        }
        if self.cancelled.load(Ordering::Relaxed) { Err(Problem::Cancelled) } else { Ok(()) }
    }
}

fn escapes(entry: &Path) -> Problem {
    Problem::Escapes(entry.to_owned())
}

fn make_dir(path: &Path, mode_mask: u32) -> io::Result<()> {
    let mode = 0o755 & mode_mask;
    DirBuilder::new().mode(mode).create(path)?;
    // The umask may have taken bits away.
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn unwritable(path: &Path, error: io::Error) -> Problem {
    Problem::Write { path: path.to_owned(), error }
}
