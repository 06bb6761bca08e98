//! A socket that gives up on a peer which has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::ConnectionSlot;

/// Wraps a socket so that a write fails once it has been blocked for `timeout`. Each write that succeeds marks
/// the connection as in use.
#[derive(Debug)]
pub struct WriteTimeout<Socket> {
    socket: Socket,
    slot: ConnectionSlot,
    timeout: Duration,
    /// The timer exists only while a write is blocked.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<Socket> WriteTimeout<Socket> {
    pub fn new(socket: Socket, slot: ConnectionSlot, timeout: Duration) -> Self {
        Self { socket, slot, timeout, timer: None }
    }

    fn watch(&mut self, write: Poll<io::Result<usize>>, context: &mut Context) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.timer = None;
            self.slot.touch();
            return write;
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(self.timeout))).as_mut().poll(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stopped reading")))
    }
}

impl<Socket: AsyncWrite + Unpin> AsyncWrite for WriteTimeout<Socket> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.watch(write, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.watch(write, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl<Socket: AsyncRead + Unpin> AsyncRead for WriteTimeout<Socket> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, into)
    }
}
