//! Copies a container's output from pipes into its log files.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, seteuid};
use rustix::event::{PollFd, PollFlags};

use crate::{Account, FileError};

/// What a pipe holds, unless the container has enlarged it.
const CHUNK_BYTES: usize = 64 << 10;

/// A pipe's read end, which does not block, and the file that the container's user has opened for it.
#[derive(Debug)]
pub(super) struct Stream {
    /// `None` once it has ended.
    pipe: Option<PipeReader>,
    log: File,
    path: PathBuf,
}

impl Stream {
    /// Also returns the pipe's other end.
    pub fn leading_to(log: File, path: &Path) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok((Self { pipe: Some(reader), log, path: path.to_owned() }, writer.into()))
    }
}

#[derive(Debug)]
pub(super) struct Output {
    streams: Vec<Stream>,
    /// The container's user, if that is not ours.
    writer: Option<Uid>,
    /// Why a pipe was closed with output still to come.
    loss: Option<FileError>,
}

impl Output {
    pub fn new(streams: Vec<Stream>, account: &Account) -> Self {
        Self { streams, writer: (!account.is_current()).then_some(account.uid.into()), loss: None }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.streams.iter().flat_map(|stream| &stream.pipe).map(|pipe| PollFd::new(pipe, PollFlags::IN))
    }

    /// Copies one chunk of each stream, so that a talkative container cannot keep us from watching it.
    pub fn copy_some(&mut self) {
        self.copy(|_| CHUNK_BYTES);
    }

    /// Copies what is in the pipes now, and closes them. Also returns whether both logs are known to be empty.
    pub fn finish(mut self) -> (Option<FileError>, bool) {
        self.copy(|pipe| rustix::io::ioctl_fionread(pipe).map_or(0, |bytes| bytes as usize));
        let is_empty = |stream: &Stream| {
            rustix::fs::fstat(&stream.log).is_ok_and(|it| it.st_size == 0 && it.st_nlink > 0)
        };
        (self.loss, matches!(&self.streams[..], [out, err] if is_empty(out) && is_empty(err)))
    }

    fn copy(&mut self, amount: impl Fn(&PipeReader) -> usize) {
        let mut chunk = [MaybeUninit::uninit(); CHUNK_BYTES];
        for Stream { pipe, log, path } in &mut self.streams {
            let mut left = pipe.as_ref().map_or(0, &amount);
            while let Some(open) = pipe.as_ref().filter(|_| left > 0) {
                let Ok((bytes, _)) = rustix::io::read(open, &mut chunk[..left.min(CHUNK_BYTES)]) else {
                    break;
                };
                left -= bytes.len();
                let written = append(log, path, bytes, self.writer).map_err(|error| self.loss = Some(error));
                if bytes.is_empty() || written.is_err() {
                    *pipe = None;
                }
            }
        }
    }
}

/// Writes as the container's user, because root may pass disk quotas and use the reserved blocks.
pub(super) fn append(
    mut log: &File,
    path: &Path,
    chunk: &[u8],
    writer: Option<Uid>,
) -> Result<(), FileError> {
    let mut append = || -> io::Result<()> {
        let Some(writer) = writer.filter(|_| !chunk.is_empty()) else { return log.write_all(chunk) };
        let ourselves = Uid::effective();
        seteuid(writer)?;
        let written = log.write_all(chunk);
        seteuid(ourselves)?;
        written
    };
    append().map_err(|error| FileError::new("write to", path, error))
}
