//! A server: accepts connections, and routes each call to an async function.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use mohair_model::PortLimits;

use super::authentication::Authenticator;
use super::frame::{Frame, malformed};
use crate::Listener;
use crate::codec::Read;
use crate::metered::FIELDS_MAX;
use crate::methods::Method;
use crate::port::accept_all;
use crate::proto::rpc_response_header::{RpcErrorCode, RpcStatus};
use crate::proto::{RequestHeader, RpcResponseHeader};
use crate::{Exception, Parts, RemoteError};

const LONG_POLL_TIME_MAX: Duration = Duration::from_secs(30);

/// The future reply to a call, and the number of fields that were decoded from its request.
type Reply = (Pin<Box<dyn Future<Output = Frame> + Send>>, usize);
type Route<State, Identity> =
    dyn Fn(State, Identity, RpcResponseHeader, Bytes) -> io::Result<Reply> + Send + Sync;
type RoutesByName<State, Identity> = HashMap<&'static str, Box<Route<State, Identity>>>;

/// An RPC port's methods, and how it authenticates its clients.
///
/// Make one with [`new`](Self::new), add a [`route`](Self::route) for each method, and [`serve`](Self::serve)
/// it. A handler gets a clone of the `State`, the connection's `Identity`, and the decoded request.
pub struct Server<State, Identity, Error = RemoteError> {
    state: State,
    pub(super) authenticator: Authenticator<Identity>,
    pub(super) limits: PortLimits,
    protocols: HashMap<&'static str, RoutesByName<State, Identity>>,
    error: PhantomData<fn(Error)>,
}

/// How long a server keeps a long poll open, if its client asked for `wait_ms`.
pub fn long_poll_time(wait_ms: u32) -> Duration {
    Duration::from_millis(wait_ms.into()).min(LONG_POLL_TIME_MAX)
}

impl<State, Identity> Server<State, Identity> {
    pub fn new(state: State, authenticator: Authenticator<Identity>) -> Self {
        Self {
            state,
            authenticator,
            limits: PortLimits::default(),
            protocols: HashMap::new(),
            error: PhantomData,
        }
    }

    /// Lets the handlers fail with the daemon's own error type, which becomes a Java exception only here.
    pub fn with_error<Error>(self) -> Server<State, Identity, Error> {
        let Self { state, authenticator, limits, protocols, .. } = self;
        Server { state, authenticator, limits, protocols, error: PhantomData }
    }
}

impl<State, Identity, Error> Server<State, Identity, Error>
where
    State: Clone + Send + Sync + 'static,
    Identity: Clone + Send + Sync + 'static,
    Error: Into<RemoteError> + 'static,
{
    #[must_use]
    pub fn with_limits(self, limits: PortLimits) -> Self {
        Self { limits, ..self }
    }

    /// Adds the handler for a method. The calls of one connection run concurrently. Each runs to its end even
    /// if the client disconnects, except for a long poll, which is dropped.
    #[must_use]
    pub fn route<Request: 'static, Response: 'static, Answer>(
        self,
        method: &Method<Request, Response>,
        handler: impl Fn(State, Identity, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Response, Error>> + Send + 'static,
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
        handler: impl Fn(State, Identity, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Parts<Response>, Error>> + Send + 'static,
    {
        self.add_route(method, method.request.read, handler, Frame::and_parts)
    }

    /// As [`route_in_parts`](Self::route_in_parts), for a handler whose request is decoded by `read`.
    #[must_use]
    pub fn route_with_reader<Sent, Request: 'static, Response: 'static, Answer>(
        self,
        method: &Method<Sent, Response>,
        read: Read<Request>,
        handler: impl Fn(State, Identity, Request) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Parts<Response>, Error>> + Send + 'static,
    {
        self.add_route(method, read, handler, Frame::and_parts)
    }

    fn add_route<Sent, Request: 'static, Response, Written, Answer>(
        mut self,
        method: &Method<Sent, Response>,
        read: Read<Request>,
        handler: impl Fn(State, Identity, Request) -> Answer + Send + Sync + 'static,
        write: impl Fn(Frame, Written) -> Frame + Copy + Send + Sync + 'static,
    ) -> Self
    where
        Answer: Future<Output = Result<Written, Error>> + Send + 'static,
    {
        let route = move |state, identity, header: RpcResponseHeader, mut body| -> io::Result<Reply> {
            let (request, fields) = read(&mut body, FIELDS_MAX).map_err(malformed)?;
            let answer = handler(state, identity, request);
            let reply = async move {
                match answer.await {
                    Ok(response) => write(Frame::starting(&header), response),
                    Err(error) => refusal(header, RpcErrorCode::ErrorApplication, error.into()),
                }
            };
            Ok((Box::pin(reply), fields))
        };
        self.protocols.entry(method.protocol).or_default().insert(method.name, Box::new(route));
        self
    }

    /// Serves until the future is dropped, which also closes every connection.
    pub async fn serve(self, listener: impl Into<Listener>) {
        let limits = self.limits;
        let server = Arc::new(self);
        accept_all(listener, limits, 1, |socket, peer, slot| {
            let server = server.clone();
            async move {
                let Ok(local) = socket.local_addr() else { return };
                server.serve_connection(socket.into_split(), local, peer, slot).await;
            }
        })
        .await;
    }

    pub(super) fn dispatch(
        &self,
        target: &RequestHeader,
        identity: Identity,
        header: RpcResponseHeader,
        body: Bytes,
    ) -> io::Result<Reply> {
        let RequestHeader { method_name: name, declaring_class_protocol_name: protocol, .. } = target;
        let (code, error) =
            match self.protocols.get(protocol.as_str()).map(|methods| methods.get(name.as_str())) {
                Some(Some(route)) => return route(self.state.clone(), identity, header, body),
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

impl<State, Identity, Error> fmt::Debug for Server<State, Identity, Error> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("authenticator", &self.authenticator)
            .field("protocols", &self.protocols.keys())
            .finish()
    }
}
