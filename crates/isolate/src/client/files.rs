//! File operations in the node's local and log directories, done as their user.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use super::connection::Shared;
use crate::error::{FileError, IoError, LaunchError};
use crate::files::{FileEntry, FileOp};
use crate::protocol::{FileAnswer, FileJob, WorkerJob};
use crate::users::{Account, User};

/// Acts as one user inside the node's directories, and follows no symbolic link there. It comes from
/// [`Launcher::files`](super::Launcher::files).
///
/// Every method blocks. For the daemon's own user the methods are plain system calls. For any other user, the
/// launcher forks a worker that takes that user's rights.
#[derive(Clone, Debug)]
pub struct Files {
    shared: Arc<Shared>,
    user: User,
    account: Account,
}

impl Files {
    pub(crate) fn new(shared: Arc<Shared>, user: User, account: Account) -> Self {
        Self { shared, user, account }
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Whether the operations run in this process, without a worker.
    pub fn is_in_process(&self) -> bool {
        self.account.is_current()
    }

    /// Makes `path` a directory that this user owns. Missing parents are created for the daemon's user.
    ///
    /// If the directory has another owner, that owner's files in it change hands too. One of the node's top
    /// directories can be claimed only for the daemon, and its contents stay as they are.
    pub fn claim_dir(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        let is_daemon = self.user == User::Daemon && self.is_in_process();
        if is_daemon && self.shared.dirs.claim(path, mode, &self.account, &self.account).is_ok() {
            return Ok(());
        }
        self.delegate(FileJob::Claim(path.to_owned(), mode)).map(drop)
    }

    /// Creates a directory and its missing parents, all with `mode`.
    pub fn create_dir(&self, path: &Path, mode: u32) -> Result<(), FileError> {
        self.apply(vec![FileOp::CreateDir { path: path.to_owned(), mode }])
    }

    /// Writes a file that only this user can read, in place of any that was there.
    pub fn write_private(&self, path: &Path, contents: &[u8]) -> Result<(), FileError> {
        self.apply(vec![FileOp::WritePrivate { path: path.to_owned(), contents: contents.to_owned() }])
    }

    /// Deletes a file or a whole tree, if it exists. Only this method can delete a claimed directory.
    pub fn remove(&self, path: &Path) -> Result<(), FileError> {
        // The user can empty a claimed directory, but only the daemon can unlink it from its parent.
        self.apply(vec![FileOp::Remove { path: path.to_owned() }])
            .or_else(|error| self.shared.dirs.remove_empty_dir(path).map_err(|_| error))
    }

    /// Takes the steps in order, in one round trip, and stops at the first that fails.
    pub fn apply(&self, steps: Vec<FileOp>) -> Result<(), FileError> {
        if self.is_in_process() {
            return self.shared.dirs.apply(&steps);
        }
        self.delegate(FileJob::Apply(steps)).map(drop)
    }

    /// Opens a regular file. A pipe or a device is refused, so reading cannot hang.
    pub fn open_read(&self, path: &Path) -> Result<File, FileError> {
        if self.is_in_process() {
            return self.shared.dirs.open_read(path);
        }
        self.delegate_open(FileJob::Open(path.to_owned()))
    }

    /// The regular files and the directories in a directory, sorted by name.
    pub fn list(&self, path: &Path) -> Result<Vec<FileEntry>, FileError> {
        if self.is_in_process() {
            return self.shared.dirs.list(path);
        }
        self.delegate(FileJob::List(path.to_owned())).map(|(entries, _)| entries)
    }

    /// Runs this binary as the user, in `/`, with exactly these arguments and variables.
    ///
    /// The returned socket is the helper process's standard input and output. It reaches end-of-file when
    /// the process ends, and closing it kills the process.
    pub fn spawn_helper(
        &self,
        args: Vec<OsString>,
        env: Vec<(OsString, OsString)>,
    ) -> Result<UnixStream, LaunchError> {
        let (started, socket): (Result<(), LaunchError>, _) =
            self.shared.run_job(&self.user, WorkerJob::Helper { args, env }).map_err(LaunchError::Spawn)?;
        started?;
        socket.map(UnixStream::from).ok_or(LaunchError::Spawn(IoError::Errno(libc::EMFILE)))
    }

    pub(crate) fn delegate(&self, job: FileJob) -> Result<(Vec<FileEntry>, Option<OwnedFd>), FileError> {
        let path = job.path().to_owned();
        let (answer, fd): (FileAnswer, _) = self
            .shared
            .run_job(&self.user, WorkerJob::File(job))
            .map_err(|cause| FileError::new("reach", &path, cause))?;
        Ok((answer?, fd))
    }

    pub(crate) fn delegate_open(&self, job: FileJob) -> Result<File, FileError> {
        let no_descriptor = FileError::new("open", job.path(), IoError::Errno(libc::EMFILE));
        self.delegate(job)?.1.map(File::from).ok_or(no_descriptor)
    }
}
