//! The server's side of one connection, from its greeting to its end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::CALL_PING;
use super::frame::{self, Frame, FrameReader, malformed};
use super::handshake::{Fatal, Handshake};
use super::server::Server;
use crate::RemoteError;
use crate::methods::is_long_poll;
use crate::port::{BufferCharge, ConnectionSlot, LogLimiter, WriteTimeout};
use crate::proto::{RequestHeader, RpcRequestHeader, RpcResponseHeader};

/// How long a client has to take the fatal response, before its connection is closed regardless.
const FATAL_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Past this many unanswered calls, a connection is not read. A master keeps a long poll open for each
/// of its containers.
const CALLS_MAX: usize = 8192;
/// A connection is not read while this many replies wait for the client to take them.
const UNSENT_REPLIES_MAX: usize = 16;
/// A frame has stalled if fewer bytes than this arrive within the stall time.
const PROGRESS_BYTES: usize = 64 << 10;
/// The memory that one decoded field is assumed to take.
const FIELD_BYTES: usize = 64;

/// A reply that is charged to its connection until it has been written.
struct Unsent {
    frame: Frame,
    _charge: BufferCharge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.frame.as_ref()
    }
}

impl<State, Identity, Error> Server<State, Identity, Error>
where
    State: Clone + Send + Sync + 'static,
    Identity: Clone + Send + Sync + 'static,
    Error: Into<RemoteError> + 'static,
{
    /// Authenticates the client, and then answers its calls until the connection ends.
    pub(super) async fn serve_connection(
        &self,
        (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        local: SocketAddr,
        peer: SocketAddr,
        slot: ConnectionSlot,
    ) {
        static WARNING: LogLimiter = LogLimiter::new();
        let stall_timeout = slot.limits().stall_time_max;
        let mut reader = FrameReader::new(reader);
        let mut writer = WriteTimeout::new(writer, slot.clone(), stall_timeout);
        let handshake = Handshake { reader: &mut reader, writer: &mut writer, local, peer };
        let fatal = match timeout(stall_timeout, self.authenticator.authenticate(handshake)).await {
            Err(_) => return,
            Ok(Err(fatal)) => fatal,
            Ok(Ok(identity)) => {
                let (replies, mut queued) = mpsc::channel(UNSENT_REPLIES_MAX);
                tokio::select! {
                    Err(error) = self.read_calls(&mut reader, identity, &slot, replies) => Fatal::Broken(error),
                    _ = frame::write_all(&mut writer, &mut queued) => return,
                }
            }
        };
        let Some(response) = fatal.response() else { return };
        if WARNING.is_due() {
            let why = fatal.to_string();
            tracing::warn!("closing the connection from {peer}: {}", mohair_model::printable(&why));
        }
        let _ = timeout(FATAL_RESPONSE_TIMEOUT, async {
            writer.write_all(response.as_ref()).await?;
            writer.shutdown().await?;
            // Closing with unread bytes resets the connection, and the client would miss the reason.
            reader.discard_all().await
        })
        .await;
    }

    /// Reads calls and starts a task for each. It returns only with an error.
    async fn read_calls(
        &self,
        reader: &mut FrameReader<impl AsyncRead + Unpin>,
        identity: Identity,
        slot: &ConnectionSlot,
        replies: mpsc::Sender<Unsent>,
    ) -> io::Result<()> {
        let call_permits = Arc::new(Semaphore::new(CALLS_MAX));
        loop {
            // No call is read while the queue of unsent replies is full.
            drop(replies.reserve().await);
            let mut frame = next_frame(reader, slot, || call_permits.available_permits() < CALLS_MAX).await?;
            let received = slot.charge(frame.len());
            let header: RpcRequestHeader = frame::take(&mut frame)?;
            match header.call_id {
                CALL_PING => continue,
                id @ ..0 => return Err(malformed(format!("call {id} came after the handshake"))),
                _ => slot.touch(),
            }
            let target: RequestHeader = frame::take(&mut frame)?;
            let is_long_poll = is_long_poll(&target);
            let call_permit = call_permits.clone().acquire_owned().await;
            let permit = if is_long_poll { None } else { Some(slot.permit().await) };
            let (reply, fields) =
                self.dispatch(&target, identity.clone(), RpcResponseHeader::to(header), frame)?;
            let decoded = slot.charge(fields * FIELD_BYTES);
            let slot = slot.clone();
            let replies = replies.clone();
            tokio::spawn(async move {
                let frame = tokio::select! {
                    biased;
                    frame = reply => frame,
                    () = replies.closed(), if is_long_poll => return,
                };
                // The permit is released before the send, which can block, because the other connections
                // from this address share it.
                drop((permit, received, decoded));
                let _ = replies.send(Unsent { _charge: slot.charge(frame.as_ref().len()), frame }).await;
                drop(call_permit);
            });
        }
    }
}

/// Reads a frame, unless the connection stays idle or the frame stalls for too long.
async fn next_frame(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    slot: &ConnectionSlot,
    has_open_calls: impl Fn() -> bool,
) -> io::Result<Bytes> {
    let limits = slot.limits();
    while reader.buffered() == 0 {
        let left = limits.idle_time_max.saturating_sub(slot.idle_time());
        match timeout(left, reader.fill(1)).await {
            Ok(read) => read?,
            Err(_) if has_open_calls() => slot.touch(),
            Err(_) if slot.idle_time() < limits.idle_time_max => {}
            Err(elapsed) => return Err(elapsed.into()),
        }
    }
    loop {
        let wanted = reader.wanted(limits.message_bytes_max)?;
        let buffered = reader.buffered();
        if buffered >= wanted {
            return reader.frame(limits.message_bytes_max).await;
        }
        let _charge = slot.charge(buffered);
        timeout(limits.stall_time_max, reader.fill(wanted.min(buffered + PROGRESS_BYTES))).await.map_err(
            |_| malformed(format!("a frame stalled after {buffered} bytes; see mohair.limits.stall-ms")),
        )??;
    }
}
