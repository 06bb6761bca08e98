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
use crate::methods::is_held;
use crate::port::{Held, Seat, Seldom, Watched};
use crate::proto::{RequestHeader, RpcRequestHeader, RpcResponseHeader};

const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
/// Past this many unanswered calls, a connection is not read. A master holds one for each container.
const CALLS_MAX: usize = 8192;
/// Nor is it read while this many replies wait for the client to take them.
const UNSENT_REPLIES_MAX: usize = 16;
/// A frame that arrives more slowly than this much in the stall time has stalled.
const PROGRESS_BYTES: usize = 64 << 10;
/// What a decoded field is taken to cost.
const FIELD_BYTES: usize = 64;

/// A reply on its way out.
struct Unsent {
    frame: Frame,
    _held: Held,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.frame.as_ref()
    }
}

impl<State, Caller> Server<State, Caller>
where
    State: Clone + Send + Sync + 'static,
    Caller: Clone + Send + Sync + 'static,
{
    /// `ends` are our address and the client's.
    pub(super) async fn converse(
        &self,
        (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
        ends: (SocketAddr, SocketAddr),
        seat: Seat,
    ) {
        static WARNING: Seldom = Seldom::new();
        let patience = seat.limits().stall_time_max;
        let (mut reader, mut writer) =
            (FrameReader::new(reader), Watched::new(writer, seat.clone(), patience));
        let handshake = Handshake { reader: &mut reader, writer: &mut writer, ends }.run(&self.gate);
        let fatal = match timeout(patience, handshake).await {
            Err(_) => return,
            Ok(Err(fatal)) => fatal,
            Ok(Ok(caller)) => {
                let (replies, mut queued) = mpsc::channel(UNSENT_REPLIES_MAX);
                tokio::select! {
                    Err(error) = self.read_calls(&mut reader, caller, &seat, replies) => Fatal::Broken(error),
                    _ = frame::write_all(&mut writer, &mut queued) => return,
                }
            }
        };
        let Some(farewell) = fatal.farewell() else { return };
        if WARNING.is_due() {
            let why = fatal.to_string();
            tracing::warn!("closing the connection from {}: {}", ends.1, mohair_model::printable(&why));
        }
        let _ = timeout(FAREWELL_TIME_MAX, async {
            writer.write_all(farewell.as_ref()).await?;
            writer.shutdown().await?;
            // Closing with unread bytes resets the connection, and the client would miss the reason.
            reader.discard_all().await
        })
        .await;
    }

    /// Returns only with an error.
    async fn read_calls(
        &self,
        reader: &mut FrameReader<impl AsyncRead + Unpin>,
        caller: Caller,
        seat: &Seat,
        replies: mpsc::Sender<Unsent>,
    ) -> io::Result<()> {
        let slots = Arc::new(Semaphore::new(CALLS_MAX));
        loop {
            drop(replies.reserve().await);
            let mut frame = next_frame(reader, seat, || slots.available_permits() < CALLS_MAX).await?;
            let received = seat.hold(frame.len());
            let header: RpcRequestHeader = frame::take(&mut frame)?;
            match header.call_id {
                CALL_PING => continue,
                id @ ..0 => return Err(malformed(format!("call {id} came after the handshake"))),
                _ => seat.touch(),
            }
            let target: RequestHeader = frame::take(&mut frame)?;
            let only_waits = is_held(&target);
            let slot = slots.clone().acquire_owned().await;
            let turn = if only_waits { None } else { Some(seat.turn().await) };
            let (reply, fields) =
                self.dispatch(&target, caller.clone(), RpcResponseHeader::to(header), frame)?;
            let (decoded, seat, replies) = (seat.hold(fields * FIELD_BYTES), seat.clone(), replies.clone());
            tokio::spawn(async move {
                let frame = tokio::select! {
                    biased;
                    frame = reply => frame,
                    () = replies.closed(), if only_waits => return,
                };
                // A client that does not read must not keep its neighbours' turns.
                drop((turn, received, decoded));
                let _ = replies.send(Unsent { _held: seat.hold(frame.as_ref().len()), frame }).await;
                drop(slot);
            });
        }
    }
}

async fn next_frame(
    reader: &mut FrameReader<impl AsyncRead + Unpin>,
    seat: &Seat,
    has_open_calls: impl Fn() -> bool,
) -> io::Result<Bytes> {
    let limits = seat.limits();
    while reader.buffered() == 0 {
        let left = limits.idle_time_max.saturating_sub(seat.quiet_time());
        match timeout(left, reader.fill(1)).await {
            Ok(read) => read?,
            Err(_) if has_open_calls() => seat.touch(),
            Err(_) if seat.quiet_time() < limits.idle_time_max => {}
            Err(elapsed) => return Err(elapsed.into()),
        }
    }
    loop {
        let (wanted, buffered) = (reader.wanted(limits.message_bytes_max)?, reader.buffered());
        if buffered >= wanted {
            return reader.frame(limits.message_bytes_max).await;
        }
        let _held = seat.hold(buffered);
        timeout(limits.stall_time_max, reader.fill(wanted.min(buffered + PROGRESS_BYTES))).await.map_err(
            |_| malformed(format!("a frame stalled after {buffered} bytes; see mohair.limits.stall-ms")),
        )??;
    }
}
