//! Messages over a socket pair: a length, then JSON, and optionally one descriptor.
//!
//! Both ends are the same build, unless a launcher has adopted a supervisor. The version of the container's
//! record then says which messages the supervisor understands.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::poll::is_ready_within;

/// Far above the largest environment and argument list that `exec` accepts.
const MESSAGE_BYTES_MAX: u32 = 64 << 20;

/// An encoded message, with its length in front.
#[derive(Clone, Debug)]
pub struct Frame(Vec<u8>);

impl Frame {
    pub fn new(message: &impl Serialize) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(512);
        bytes.extend([0; 4]);
        serde_json::to_writer(&mut bytes, message)?;
        let length = u32::try_from(bytes.len() - 4).ok().filter(|&length| length <= MESSAGE_BYTES_MAX);
        let length = length.ok_or(io::Error::from_raw_os_error(libc::E2BIG))?;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Ok(Self(bytes))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_str(str::from_utf8(&self.0[4..]).map_err(|_| io::ErrorKind::InvalidData)?)?)
    }
}

/// One end of a Unix stream socket between two of the node's processes. Sending and receiving block.
#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_frame(&Frame::new(message)?, None)
    }

    /// Sends a small message, or fails if the socket is full, so that a stopped peer cannot block the sender.
    pub fn send_unless_full(&self, message: &impl Serialize) -> io::Result<()> {
        if !is_ready_within(self, PollFlags::OUT, Duration::ZERO) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.send(message)
    }

    pub fn send_frame(&self, frame: &Frame, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        let mut rest = frame.0.as_slice();
        while !rest.is_empty() {
            let data = [IoSlice::new(rest)];
            rest = &rest[retry_on_intr(|| sendmsg(self, &data, &mut ancillary, SendFlags::NOSIGNAL))?..];
            ancillary.clear();
        }
        Ok(())
    }

    /// Sends what the socket takes without waiting, and returns the rest, if there is any.
    pub fn send_some(&self, mut frame: Frame) -> Option<Frame> {
        let sent = rustix::net::send(self, &frame.0, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        frame.0.drain(..sent.unwrap_or(0));
        (!frame.0.is_empty()).then_some(frame)
    }

    /// Waits for the next message. Fails once the peer has closed its end.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with_fd().map(|(message, _)| message)
    }

    pub fn receive_with_fd<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        self.receive_frame().and_then(|(frame, fd)| Ok((frame.parse()?, fd)))
    }

    pub fn receive_frame(&self) -> io::Result<(Frame, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut header = [0; 4];
        let received = retry_on_intr(|| {
            recvmsg(self, &mut [IoSliceMut::new(&mut header)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        let fd = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        if received.bytes == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the launcher gave no answer"));
        }
        (&self.0).read_exact(&mut header[received.bytes..])?;
        let length = u32::from_le_bytes(header);
        if length > MESSAGE_BYTES_MAX {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; 4 + length as usize];
        bytes[..4].copy_from_slice(&header);
        (&self.0).read_exact(&mut bytes[4..])?;
        Ok((Frame(bytes), fd))
    }

    /// Shuts down the sending side. The peer sees end-of-file, and can still send.
    pub fn finish_sending(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}
