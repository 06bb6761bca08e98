//! Frames: a big-endian length, then protobuf messages that each follow their own length.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::codec::{Codec, Parts};
use crate::metered;

/// The longest reply that a client reads, as Hadoop's `ipc.maximum.response.length`.
pub const FRAME_BYTES_MAX: usize = 128 << 20;
/// The longest frame that a peer may send before it is authenticated.
pub const HANDSHAKE_BYTES_MAX: usize = 64 << 10;

const READ_BYTES: usize = 2048;
const FRAMES_PER_WRITE: usize = 64;
/// Past this size, joining frames costs more than the system calls that it saves.
const JOINED_BYTES_MAX: usize = 256 << 10;

#[derive(Debug)]
pub struct FrameReader<Socket> {
    socket: Socket,
    buffer: BytesMut,
}

impl<Socket: AsyncRead + Unpin> FrameReader<Socket> {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: BytesMut::new() }
    }

    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// How much the buffer must hold for the next frame, as far as can be told yet.
    pub fn wanted(&self, bytes_max: usize) -> io::Result<usize> {
        match (&self.buffer[..]).try_get_u32().unwrap_or(0) as usize {
            length if length <= bytes_max => Ok(4 + length),
            length => Err(malformed(format!("a frame of {length} bytes is over the limit of {bytes_max}"))),
        }
    }

    /// Reads the next frame. This is safe to cancel, because nothing is consumed until the whole frame has arrived.
    pub async fn frame(&mut self, bytes_max: usize) -> io::Result<Bytes> {
        self.fill(4).await?;
        Ok(self.exactly(self.wanted(bytes_max)?).await?.slice(4..))
    }

    pub async fn discard_all(&mut self) -> io::Result<()> {
        self.buffer = BytesMut::new();
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }

    /// Reads `length` bytes. They share no memory with later frames, so a field that is kept from a message does
    /// not keep those alive.
    pub async fn exactly(&mut self, length: usize) -> io::Result<Bytes> {
        self.fill(length).await?;
        if length > READ_BYTES {
            let rest = BytesMut::from(&self.buffer[length..]);
            return Ok(std::mem::replace(&mut self.buffer, rest).freeze().slice(..length));
        }
        let bytes = Bytes::copy_from_slice(&self.buffer[..length]);
        self.buffer.advance(length);
        Ok(bytes)
    }

    /// Reads until `length` bytes are buffered. Memory is taken only as bytes arrive, so that announcing a huge
    /// frame costs the server nothing.
    pub async fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            self.buffer.reserve(READ_BYTES);
            // Reading far ahead would have every frame of a long pipeline copy all those behind it.
            let ahead = (length - self.buffer.len()).max(READ_BYTES);
            if self.socket.read_buf(&mut (&mut self.buffer).limit(ahead)).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
            }
        }
        Ok(())
    }
}

/// A frame that is being written: a header, and then any further messages.
#[derive(Debug)]
pub struct Frame(Vec<u8>);

impl Frame {
    pub fn starting(header: &impl Message) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.put_u32(0);
        Self(bytes).and(header)
    }

    pub fn and(self, message: &impl Message) -> Self {
        self.and_written(message.encoded_len(), |bytes| message.encode_raw(bytes))
    }

    pub fn and_by<M>(self, codec: Codec<M>, message: &M) -> Self {
        self.and_written((codec.length)(message), |bytes| (codec.write)(message, bytes))
    }

    pub fn and_parts<M>(self, Parts { bytes, .. }: Parts<M>) -> Self {
        self.and_written(bytes.len(), |frame| frame.extend_from_slice(&bytes))
    }

    fn and_written(mut self, length: usize, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        self.0.reserve(prost::length_delimiter_len(length) + length);
        prost::encode_length_delimiter(length, &mut self.0).expect("a Vec grows to fit");
        write(&mut self.0);
        let length = (self.0.len() - 4) as u32;
        self.0[..4].copy_from_slice(&length.to_be_bytes());
        self
    }
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Removes the next message from a frame, and decodes it.
pub fn take<M: Message + Default>(frame: &mut Bytes) -> io::Result<M> {
    metered::take(frame, usize::MAX).map(|(message, _)| message).map_err(malformed)
}

pub fn malformed(fault: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault.to_string())
}

/// Writes frames until the senders are gone. Those that queue up meanwhile share one system call.
pub async fn write_all<F: AsRef<[u8]>>(
    socket: &mut (impl AsyncWrite + Unpin),
    frames: &mut mpsc::Receiver<F>,
) -> io::Result<()> {
    let mut batch = Vec::<F>::new();
    while frames.recv_many(&mut batch, FRAMES_PER_WRITE).await > 0 {
        if batch.len() > 1
            && batch.iter().map(|frame| frame.as_ref().len()).sum::<usize>() <= JOINED_BYTES_MAX
        {
            socket.write_all(&batch.iter().map(F::as_ref).collect::<Vec<_>>().concat()).await?;
            batch.clear();
        }
        for frame in batch.drain(..) {
            socket.write_all(frame.as_ref()).await?;
        }
    }
    Ok(())
}
