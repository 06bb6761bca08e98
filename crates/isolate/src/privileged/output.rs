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

use crate::{Account, Countdown, FileError};

/// What a pipe holds, unless the container has enlarged it.
const CHUNK_BYTES: usize = 64 << 10;
/// How long output waits for room on a full disk before it is given up as lost.
const FULL_DISK_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A pipe's read end, which does not block, and the file that the container's user has opened for it.
#[derive(Debug)]
pub(super) struct Stream {
    /// `None` once it has ended.
    pipe: Option<PipeReader>,
    log: File,
    path: PathBuf,
    /// What was read from the pipe and did not fit on the disk.
    unwritten: Vec<u8>,
    /// Runs while there is any.
    patience: Option<Countdown>,
}

impl Stream {
    /// Also returns the pipe's other end.
    pub fn leading_to(log: File, path: &Path) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let path = path.to_owned();
        Ok((Self { pipe: Some(reader), log, path, unwritten: Vec::new(), patience: None }, writer.into()))
    }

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
            && !self.patience.get_or_insert_with(|| Countdown::new(FULL_DISK_PATIENCE)).has_expired()
    }

    fn is_waiting(&self) -> bool {
        !self.unwritten.is_empty()
    }
}

#[derive(Debug)]
pub(super) struct Output {
    streams: Vec<Stream>,
    /// The container's user, if that is not ours.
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

    /// For a container that is being stopped, whose end a full disk must not delay.
    pub fn stop_waiting_for_room(&mut self) {
        self.waits_for_room = false;
    }

    /// Copies one chunk of each stream, so that a talkative container cannot keep us from watching it.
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
            rustix::fs::fstat(&stream.log).is_ok_and(|it| it.st_size == 0 && it.st_nlink > 0)
        };
        (self.loss, matches!(&self.streams[..], [out, err] if is_empty(out) && is_empty(err)))
    }

    fn copy(&mut self, amount: impl Fn(&PipeReader) -> usize) {
        for stream in &mut self.streams {
            match stream.copy(stream.pipe.as_ref().map_or(0, &amount), self.writer) {
                Ok(()) => stream.patience = None,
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
