//! Copies a container's output from pipes into its log files.
//!
//! While a log's disk is full its pipe is not read, so the container waits and loses nothing. That gives
//! the node time to stop whoever filled the disk.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{Uid, seteuid};
use rustix::event::{PollFd, PollFlags};

use crate::countdown::Countdown;
use crate::error::{FileError, LaunchError};
use crate::files::NodeDirs;
use crate::users::Account;

/// The capacity of a pipe, unless the container has enlarged it.
const CHUNK_BYTES: usize = 64 << 10;
/// How long output waits for room on a full disk before it is given up as lost.
const FULL_DISK_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The non-blocking read end of a pipe, and the log file that it is copied to.
#[derive(Debug)]
pub(super) struct Stream {
    /// The pipe, or `None` once it has ended.
    pipe: Option<PipeReader>,
    log: File,
    path: PathBuf,
    /// What was read from the pipe and did not fit on the disk.
    unwritten: Vec<u8>,
    /// The time left to wait for disk space. It runs while there are unwritten bytes.
    full_disk_timeout: Option<Countdown>,
}

impl Stream {
    fn copy(&mut self, mut bytes_left: usize, writer: Option<Uid>) -> io::Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten);
        self.store(&unwritten, writer)?;
        let mut chunk = [MaybeUninit::uninit(); CHUNK_BYTES];
        while let Some(pipe) = self.pipe.as_ref().filter(|_| bytes_left > 0) {
            let Ok((bytes, _)) = rustix::io::read(pipe, &mut chunk[..bytes_left.min(CHUNK_BYTES)]) else {
                break;
            };
            if bytes.is_empty() {
                self.pipe = None;
            }
            bytes_left -= bytes.len();
            self.store(bytes, writer)?;
        }
        Ok(())
    }

    fn store(&mut self, mut bytes: &[u8], writer: Option<Uid>) -> io::Result<()> {
        write_as(&self.log, &mut bytes, writer).inspect_err(|_| self.unwritten = bytes.to_vec())
    }

    fn may_wait_after(&mut self, error: &io::Error) -> bool {
        matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
            && !self.full_disk_timeout.get_or_insert_with(|| Countdown::new(FULL_DISK_TIMEOUT)).has_expired()
    }

    fn is_waiting(&self) -> bool {
        !self.unwritten.is_empty()
    }
}

/// The piped streams of one container. The supervisor polls [`Self::poll_fds`], calls [`Self::copy_some`] on
/// every pass of its loop, and ends with [`Self::finish`].
#[derive(Debug)]
pub(super) struct Output {
    streams: Vec<Stream>,
    /// The container's user, if that is not the supervisor's.
    writer: Option<Uid>,
    waits_for_room: bool,
    /// Why a pipe was closed with output still to come.
    loss: Option<FileError>,
}

impl Output {
    pub fn new(streams: Vec<Stream>, account: &Account) -> Self {
        let writer = (!account.is_current()).then_some(account.uid.into());
        Self { streams, writer, waits_for_room: true, loss: None }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let flowing = self.streams.iter().filter(|stream| !stream.is_waiting());
        flowing.flat_map(|stream| &stream.pipe).map(|pipe| PollFd::new(pipe, PollFlags::IN))
    }

    /// While output waits for room on the disk, how soon to try again.
    pub fn retry_interval(&self) -> Option<Duration> {
        self.streams.iter().any(Stream::is_waiting).then_some(RETRY_INTERVAL)
    }

    /// Stops waiting for disk space, since a full disk must not delay a container that is being stopped.
    pub fn stop_waiting_for_room(&mut self) {
        self.waits_for_room = false;
    }

    /// Copies only one chunk of each stream, so that heavy output cannot starve the supervisor's other work.
    pub fn copy_some(&mut self) {
        self.copy(|_| CHUNK_BYTES);
    }

    /// Copies what is in the pipes now. Returns whether none of it is left waiting for room.
    pub fn drain(&mut self) -> bool {
        self.copy(|pipe| rustix::io::ioctl_fionread(pipe).map_or(0, |bytes| bytes as usize));
        self.retry_interval().is_none()
    }

    /// Copies what is left if there is room for it, and closes the pipes.
    /// Returns why any output was lost, and whether both logs are known to be empty.
    pub fn finish(mut self) -> (Option<FileError>, bool) {
        self.stop_waiting_for_room();
        self.drain();
        let is_empty = |stream: &Stream| {
            rustix::fs::fstat(&stream.log).is_ok_and(|stat| stat.st_size == 0 && stat.st_nlink > 0)
        };
        (self.loss, matches!(&self.streams[..], [out, err] if is_empty(out) && is_empty(err)))
    }

    fn copy(&mut self, amount: impl Fn(&PipeReader) -> usize) {
        for stream in &mut self.streams {
            match stream.copy(stream.pipe.as_ref().map_or(0, &amount), self.writer) {
                Ok(()) => stream.full_disk_timeout = None,
                Err(error) if self.waits_for_room && stream.may_wait_after(&error) => {}
                Err(error) => {
                    self.loss = Some(FileError::new("write to", &stream.path, error));
                    stream.pipe = None;
                    stream.unwritten.clear();
                }
            }
        }
    }
}

/// Returns the descriptor for a container's standard output or standard error, which leads to the log at
/// `path`.
///
/// If the output is `piped`, the descriptor is a pipe, whose other end is added to `streams`. The caller must
/// be acting as the container's user, since only a pipe's owner can open it again as `/dev/stdout`.
pub(super) fn open_log(
    dirs: &NodeDirs,
    path: Option<&Path>,
    piped: bool,
    streams: &mut Vec<Stream>,
) -> Result<OwnedFd, LaunchError> {
    let Some(path) = path else { return open_null() };
    let log = dirs.open_append(path)?;
    if !piped {
        return Ok(log.into());
    }
    let (reader, writer) = io::pipe().map_err(LaunchError::spawn)?;
    rustix::io::ioctl_fionbio(&reader, true).map_err(LaunchError::spawn)?;
    streams.push(Stream {
        pipe: Some(reader),
        log,
        path: path.to_owned(),
        unwritten: Vec::new(),
        full_disk_timeout: None,
    });
    Ok(writer.into())
}

pub(super) fn open_null() -> Result<OwnedFd, LaunchError> {
    File::options().write(true).open("/dev/null").map(OwnedFd::from).map_err(LaunchError::spawn)
}

/// Writes as the container's user, because root may pass disk quotas and use the reserved blocks.
/// After a failure, `rest` is what was not written.
fn write_as(mut log: &File, rest: &mut &[u8], writer: Option<Uid>) -> io::Result<()> {
    let writer = writer.filter(|_| !rest.is_empty());
    let mut write = || {
        while !rest.is_empty() {
            match log.write(rest)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => *rest = &rest[count..],
            }
        }
        Ok(())
    };
    let Some(writer) = writer else { return write() };
    let ourselves = Uid::effective();
    seteuid(writer)?;
    let written = write();
    seteuid(ourselves)?;
    written
}
