//! A server: accepts connections, and routes each call to an async function.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use mohair_model::Origin;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::CALL_PING;
use super::frame::{self, FRAME_BYTES_MAX, Frame, FrameReader, malformed};
use super::handshake::{Fatal, Handshake};
use crate::methods::{MOHAIR_PROTOCOL, Method};
use crate::proto::rpc_response_header::{RpcErrorCode, RpcStatus};
use crate::proto::{RequestHeader, RpcRequestHeader, RpcResponseHeader};
use crate::{Exception, RemoteError};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(60);
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);
/// Past this many unanswered calls, a connection is not read. A master holds one for each container.
const CALLS_MAX: usize = 8192;
const HOLD_TIME_MAX: Duration = Duration::from_secs(30);
const BACKLOG: u32 = 4096;

/// A client on a port without tokens.
#[derive(Debug)]
pub struct Peer {
    /// The name that it claims.
    pub user: String,
    pub address: SocketAddr,
    /// Who it really is, if it calls over loopback.
    pub uid: Option<u32>,
}

type Admit<Caller> = dyn Fn(Peer) -> Result<Caller, RemoteError> + Send + Sync;
type LookUp<Caller> = dyn Fn(&[u8]) -> Result<(Caller, Bytes), RemoteError> + Send + Sync;

/// Decides who may connect, and makes the `Caller` that handlers see.
pub enum Gate<Caller> {
    Simple(Box<Admit<Caller>>),
    /// From a token's identifier to its meaning and the password to be proven.
    Token(Box<LookUp<Caller>>),
}

type Reply = Pin<Box<dyn Future<Output = Frame> + Send>>;
type Route<State, Caller> =
    dyn Fn(State, Caller, RpcResponseHeader, Bytes) -> io::Result<Reply> + Send + Sync;
type RoutesByName<State, Caller> = HashMap<&'static str, Box<Route<State, Caller>>>;

pub struct Server<State, Caller> {
    state: State,
    gate: Gate<Caller>,
    protocols: HashMap<&'static str, RoutesByName<State, Caller>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}. Free that address, or change {origin}")]
pub struct BindError {
    address: String,
    origin: Origin,
    pub cause: io::Error,
}

/// Opens a port. `origin` is the setting to name if that fails.
pub fn listen(address: SocketAddr, origin: &Origin) -> Result<TcpListener, BindError> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    open().map_err(|cause| BindError { address: address.to_string(), origin: origin.clone(), cause })
}

/// How long to hold a call that asked for `wait_ms`.
pub fn hold_time(wait_ms: u32) -> Duration {
    Duration::from_millis(wait_ms.into()).min(HOLD_TIME_MAX)
}

impl<State, Caller> Server<State, Caller>
where
    State: Clone + Send + Sync + 'static,
    Caller: Clone + Send + Sync + 'static,
{
    pub fn new(state: State, gate: Gate<Caller>) -> Self {
        Self { state, gate, protocols: HashMap::new() }
    }

    /// Calls of one connection run concurrently. Hadoop's methods run to their end whatever
    /// becomes of the client; our own, which only read and wait, are dropped when it leaves.
    #[must_use]
    pub fn route<Request, Response, Answer>(
        mut self,
        method: &Method<Request, Response>,
        handler: impl Fn(State, Caller, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Request: Message + Default,
        Response: Message,
        Answer: Future<Output = Result<Response, RemoteError>> + Send + 'static,
    {
        let route = move |state, caller, header: RpcResponseHeader, mut body| -> io::Result<Reply> {
            let answer = handler(state, caller, frame::take(&mut body)?);
            Ok(Box::pin(async move {
                match answer.await {
                    Ok(response) => Frame::starting(&header).and(&response),
                    Err(error) => refusal(header, RpcErrorCode::ErrorApplication, error),
                }
            }))
        };
        self.protocols.entry(method.protocol).or_default().insert(method.name, Box::new(route));
        self
    }

    /// Serves until dropped, which also closes every connection.
    pub async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((socket, address)) => drop(connections.spawn(server.clone().converse(socket, address))),
                    Err(error) => {
                        // Most likely out of descriptors, which only time can mend.
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, socket: TcpStream, address: SocketAddr) {
        let _ = socket.set_nodelay(true);
        let _ = rustix::net::sockopt::set_socket_keepalive(&socket, true);
        let (reader, mut writer) = socket.into_split();
        let mut reader = FrameReader::new(reader);
        let handshake = Handshake { reader: &mut reader, writer: &mut writer }.run(&self.gate);
        let fatal = match timeout(HANDSHAKE_TIME_MAX, handshake).await {
            Err(_) => return,
            Ok(Err(fatal)) => fatal,
            Ok(Ok(caller)) => {
                let (replies, mut queued) = mpsc::channel(64);
                tokio::select! {
                    Err(error) = self.read_calls(&mut reader, caller, replies) => Fatal::Broken(error),
                    _ = frame::write_all(&mut writer, &mut queued) => return,
                }
            }
        };
        let Some(farewell) = fatal.farewell() else { return };
        tracing::warn!(
            "closing the connection from {address}: {}",
            mohair_model::printable(&fatal.to_string())
        );
        let _ = timeout(FAREWELL_TIME_MAX, async {
            writer.write_all(farewell.as_ref()).await?;
            writer.shutdown().await?;
            // Closing with unread bytes resets the connection, and the client would miss the reason.
            while reader.exactly(512).await.is_ok() {}
            io::Result::Ok(())
        })
        .await;
    }

    /// Returns only with an error.
    async fn read_calls(
        &self,
        reader: &mut FrameReader,
        caller: Caller,
        replies: mpsc::Sender<Frame>,
    ) -> io::Result<()> {
        let slots = Arc::new(Semaphore::new(CALLS_MAX));
        loop {
            let slot = slots.clone().acquire_owned().await;
            let mut frame = reader.frame(FRAME_BYTES_MAX).await?;
            let header: RpcRequestHeader = frame::take(&mut frame)?;
            match header.call_id {
                CALL_PING => continue,
                id @ ..0 => return Err(malformed(format!("call {id} came after the handshake"))),
                _ => {}
            }
            let target: RequestHeader = frame::take(&mut frame)?;
            let only_waits = target.declaring_class_protocol_name == MOHAIR_PROTOCOL;
            let reply = self.dispatch(&target, caller.clone(), RpcResponseHeader::to(header), frame)?;
            let replies = replies.clone();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    frame = reply => drop(replies.send(frame).await),
                    () = replies.closed(), if only_waits => {}
                }
                drop(slot);
            });
        }
    }

    fn dispatch(
        &self,
        target: &RequestHeader,
        caller: Caller,
        header: RpcResponseHeader,
        body: Bytes,
    ) -> io::Result<Reply> {
        let RequestHeader { method_name: name, declaring_class_protocol_name: protocol, .. } = target;
        let (code, error) =
            match self.protocols.get(protocol.as_str()).map(|methods| methods.get(name.as_str())) {
                Some(Some(route)) => return route(self.state.clone(), caller, header, body),
                Some(None) => (
                    RpcErrorCode::ErrorNoSuchMethod,
                    Exception::NoSuchMethod.with(format!("Mohair does not serve {name} of {protocol}")),
                ),
                None => (
                    RpcErrorCode::ErrorNoSuchProtocol,
                    Exception::NoSuchProtocol
                        .with(format!("This port does not serve {protocol}; check the address")),
                ),
            };
        Ok(Box::pin(std::future::ready(refusal(header, code, error))))
    }
}

fn refusal(header: RpcResponseHeader, code: RpcErrorCode, error: RemoteError) -> Frame {
    Frame::starting(&header.failing(RpcStatus::Error, code, error))
}

impl<Caller> fmt::Debug for Gate<Caller> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Simple(_)) { "Simple" } else { "Token" })
    }
}

impl<State, Caller> fmt::Debug for Server<State, Caller> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("gate", &self.gate).field("protocols", &self.protocols.keys()).finish()
    }
}
