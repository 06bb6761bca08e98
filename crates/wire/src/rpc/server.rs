//! A server: accepts connections, and routes each call to an async function.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;

use super::frame::{Frame, malformed};
use crate::Listener;
use crate::codec::Read;
use crate::metered::FIELDS_MAX;
use crate::methods::{Method, NODE_HEARTBEAT};
use crate::port::{PortLimits, accept_all};
use crate::proto::rpc_response_header::{RpcErrorCode, RpcStatus};
use crate::proto::{NodeHeartbeatResponse, RequestHeader, RpcResponseHeader};
use crate::{Exception, Parts, ReadHeartbeat, RemoteError};

const HOLD_TIME_MAX: Duration = Duration::from_secs(30);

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

/// With the number of fields that its request has.
type Reply = (Pin<Box<dyn Future<Output = Frame> + Send>>, usize);
type Route<State, Caller> =
    dyn Fn(State, Caller, RpcResponseHeader, Bytes) -> io::Result<Reply> + Send + Sync;
type RoutesByName<State, Caller> = HashMap<&'static str, Box<Route<State, Caller>>>;

pub struct Server<State, Caller> {
    state: State,
    pub(super) gate: Gate<Caller>,
    pub(super) limits: PortLimits,
    protocols: HashMap<&'static str, RoutesByName<State, Caller>>,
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
        Self { state, gate, limits: PortLimits::default(), protocols: HashMap::new() }
    }

    #[must_use]
    pub fn within(self, limits: PortLimits) -> Self {
        Self { limits, ..self }
    }

    /// Calls of one connection run concurrently. They run to their end whatever becomes of the client,
    /// except for those that only wait, which are dropped when it leaves.
    #[must_use]
    pub fn route<Request: 'static, Response: 'static, Answer>(
        self,
        method: &Method<Request, Response>,
        handler: impl Fn(State, Caller, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Response, RemoteError>> + Send + 'static,
    {
        let codec = method.response;
        self.add_route(method, method.request.read, handler, move |frame, response| {
            frame.and_by(codec, &response)
        })
    }

    /// As [`route`](Self::route), for a handler whose reply can be long.
    #[must_use]
    pub fn route_in_parts<Request: 'static, Response: 'static, Answer>(
        self,
        method: &Method<Request, Response>,
        handler: impl Fn(State, Caller, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Parts<Response>, RemoteError>> + Send + 'static,
    {
        self.add_route(method, method.request.read, handler, Frame::and_parts)
    }

    /// As [`route_in_parts`](Self::route_in_parts) for [`NODE_HEARTBEAT`], whose request can be long too.
    #[must_use]
    pub fn route_heartbeats<Answer>(
        self,
        handler: impl Fn(State, Caller, ReadHeartbeat) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Parts<NodeHeartbeatResponse>, RemoteError>> + Send + 'static,
    {
        self.add_route(NODE_HEARTBEAT, ReadHeartbeat::take, handler, Frame::and_parts)
    }

    fn add_route<Sent, Request: 'static, Response, Written, Answer>(
        mut self,
        method: &Method<Sent, Response>,
        read: Read<Request>,
        handler: impl Fn(State, Caller, Request) -> Answer + Send + Sync + 'static,
        write: impl Fn(Frame, Written) -> Frame + Copy + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Written, RemoteError>> + Send + 'static,
    {
        let route = move |state, caller, header: RpcResponseHeader, mut body| -> io::Result<Reply> {
            let (request, fields) = read(&mut body, FIELDS_MAX).map_err(malformed)?;
            let answer = handler(state, caller, request);
            let reply = async move {
                match answer.await {
                    Ok(response) => write(Frame::starting(&header), response),
                    Err(error) => refusal(header, RpcErrorCode::ErrorApplication, error),
                }
            };
            Ok((Box::pin(reply), fields))
        };
        self.protocols.entry(method.protocol).or_default().insert(method.name, Box::new(route));
        self
    }

    /// Serves until dropped, which also closes every connection.
    pub async fn serve(self, listener: impl Into<Listener>) {
        let (limits, server) = (self.limits, Arc::new(self));
        accept_all(listener, limits, 1, |socket, peer, seat| {
            let server = server.clone();
            async move {
                let Ok(own) = socket.local_addr() else { return };
                server.converse(socket.into_split(), (own, peer), seat).await;
            }
        })
        .await;
    }

    pub(super) fn dispatch(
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
        Ok((Box::pin(std::future::ready(refusal(header, code, error))), 0))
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
