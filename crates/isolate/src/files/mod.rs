//! Files in the node's local and log folders, handled as their user.

mod folders;
mod size;
mod state;
mod tree;
mod writers;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub(crate) use folders::Folders;
pub use size::{FILE_CACHE, Tree, TreeSize};
pub use state::open_private_folder;
pub(crate) use state::open_state;
pub(crate) use tree::remove_path;
pub use writers::OpenFile;

use crate::handle::Link;
use crate::protocol::{FileAnswer, FileJob, Job};
use crate::{Account, Cause, FileError, LaunchError, User};

/// One step of [`Files::apply`]. One that has a method of its name does what that does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileOp {
    CreateDir {
        path: PathBuf,
        mode: u32,
    },
    WritePrivate {
        path: PathBuf,
        #[serde(with = "crate::text::bytes")]
        contents: Vec<u8>,
    },
    /// Makes a link and its missing parents, in place of any file or link that was there.
    Symlink {
        target: PathBuf,
        link: PathBuf,
    },
    Remove {
        path: PathBuf,
    },
    /// Deletes the [`Tree::Shared`] of an application's folder.
    ClearShared {
        path: PathBuf,
    },
    /// Cuts the `kept` files of a folder down to their first `bytes_max`, and deletes all else in it.
    /// Where there are only a few files, they are all kept.
    Trim {
        path: PathBuf,
        kept: Vec<String>,
        bytes_max: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEntry {
    pub name: OsString,
    pub is_dir: bool,
    pub bytes: u64,
    pub modified: SystemTime,
}

/// Acts as one user inside the node's folders, and follows no symbolic link there.
///
/// Every method blocks. For the daemon's own user they are plain system calls; for any other,
/// the launcher forks a process that takes that user's rights.
#[derive(Clone, Debug)]
pub struct Files {
    link: Arc<Link>,
    user: User,
    account: Account,
}

impl Files {
    pub(crate) fn new(link: Arc<Link>, user: User, account: Account) -> Self {
        Self { link, user, account }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn is_in_process(&self) -> bool {
        self.account.is_current()
    }

    /// Makes `path` a folder of this user, inside folders of the daemon that are created as needed.
    ///
    /// If it was left under another owner, what that owner had in it changes hands too.
    /// One of the node's own folders can be claimed for the daemon; its contents then stay as they are.
    pub fn claim_dir(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        let is_daemon = self.user == User::Daemon && self.is_in_process();
        if is_daemon && self.link.folders.claim(path, mode, &self.account, &self.account).is_ok() {
            return Ok(());
        }
        self.delegate(FileJob::Claim(path.to_owned(), mode)).map(drop)
    }

    /// Creates a folder and its missing parents, all with `mode`.
    pub fn create_dir(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        self.apply(vec![FileOp::CreateDir { path: path.to_owned(), mode }])
    }

    /// Writes a file that only this user can read, in place of any that was there.
    pub fn write_private(&self, path: &Path, contents: &[u8]) -> Result<(), FileError> {
        self.apply(vec![FileOp::WritePrivate { path: path.to_owned(), contents: contents.to_owned() }])
    }

    /// Deletes a file or a whole tree, if it exists. Only this method can delete a claimed folder.
    pub fn remove(&self, path: &Path) -> Result<(), FileError> {
        // The user can empty a claimed folder, but its name is in a folder of the daemon's.
        self.apply(vec![FileOp::Remove { path: path.to_owned() }])
            .or_else(|error| self.link.folders.remove_empty_dir(path).map_err(|_| error))
    }

    /// Takes the steps in order, in one round trip, and stops at the first that fails.
    pub fn apply(&self, steps: Vec<FileOp>) -> Result<(), FileError> {
        if self.is_in_process() {
            return self.link.folders.apply(&steps);
        }
        self.delegate(FileJob::Apply(steps)).map(drop)
    }

    /// Opens a regular file. A pipe or a device is refused, so reading cannot hang.
    pub fn open_read(&self, path: &Path) -> Result<File, FileError> {
        if self.is_in_process() {
            return self.link.folders.open_read(path);
        }
        self.delegate_open(FileJob::Open(path.to_owned()))
    }

    /// The regular files and the folders in a folder, sorted by name.
    pub fn list(&self, path: &Path) -> Result<Vec<FileEntry>, FileError> {
        if self.is_in_process() {
            return self.link.folders.list(path);
        }
        self.delegate(FileJob::List(path.to_owned())).map(|(entries, _)| entries)
    }

    /// Runs this binary as the user, in `/`, with exactly these arguments and variables.
    ///
    /// The socket is the task's standard input and output. It reaches its end when the task has ended,
    /// and closing it kills the task.
    pub fn spawn_task(
        &self,
        args: Vec<OsString>,
        env: Vec<(OsString, OsString)>,
    ) -> Result<UnixStream, LaunchError> {
        let (started, socket): (Result<(), LaunchError>, _) =
            self.link.ask(&self.user, Job::Task { args, env }).map_err(LaunchError::Spawn)?;
        started?;
        socket.map(UnixStream::from).ok_or(LaunchError::Spawn(Cause::Errno(libc::EMFILE)))
    }

    pub(crate) fn delegate(&self, job: FileJob) -> Result<(Vec<FileEntry>, Option<OwnedFd>), FileError> {
        let path = job.path().to_owned();
        let (answer, fd): (FileAnswer, _) = self
            .link
            .ask(&self.user, Job::File(job))
            .map_err(|cause| FileError::new("reach", &path, cause))?;
        Ok((answer?, fd))
    }

    pub(crate) fn delegate_open(&self, job: FileJob) -> Result<File, FileError> {
        let no_descriptor = FileError::new("open", job.path(), Cause::Errno(libc::EMFILE));
        self.delegate(job)?.1.map(File::from).ok_or(no_descriptor)
    }
}

impl FileJob {
    /// The path to name when the job as a whole fails.
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Open(path)
            | Self::List(path)
            | Self::Claim(path, _)
            | Self::RemoveLeftover(path)
            | Self::OpenState(path) => path,
            Self::Apply(steps) => steps.first().map_or(Path::new("."), FileOp::path),
        }
    }
}

impl FileOp {
    fn path(&self) -> &Path {
        match self {
            Self::CreateDir { path, .. }
            | Self::WritePrivate { path, .. }
            | Self::Remove { path }
            | Self::ClearShared { path }
            | Self::Trim { path, .. } => path,
            Self::Symlink { link, .. } => link,
        }
    }
}
