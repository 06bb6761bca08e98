//! Accepts connections, and takes each request through the same steps to its route.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::Method;
use hyper::body::Incoming;
use hyper::header::SET_COOKIE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use mohair_auth::check_owner;
use mohair_wire::loopback_peer_uid;
use mohair_wire::port::{ConnectionSlot, Listener, WriteTimeout, accept_all};
use tokio::net::TcpStream;

use crate::authentication::cookie_to_set;
use crate::{Error, Guard, Request, Response, Router, pages};

/// A connection has its own socket, and may relay a file or another server's socket.
const DESCRIPTORS_PER_CONNECTION: usize = 2;
/// The smallest buffer that hyper accepts.
const BUFFER_BYTES_MIN: usize = 8192;

struct Server<State> {
    guard: Guard,
    router: Router<State>,
}

impl<State: Clone + Send + Sync + 'static> Router<State> {
    /// Serves until the future is dropped, which also closes every connection.
    pub async fn serve(self, listener: impl Into<Listener>, guard: Guard) {
        let limits = guard.limits;
        let server = Arc::new(Server { guard, router: self });
        let serve_connection = move |stream, peer, slot| server.clone().serve_connection(stream, peer, slot);
        accept_all(listener, limits, DESCRIPTORS_PER_CONNECTION, serve_connection).await;
    }
}

impl<State: Clone + Send + Sync + 'static> Server<State> {
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, slot: ConnectionSlot) {
        let limits = &self.guard.limits;
        let peer_uid = self.guard.owner_uid.and_then(|_| loopback_peer_uid(stream.local_addr().ok()?, peer));
        let service = service_fn(|request: hyper::Request<Incoming>| {
            self.respond(Request::new(request, peer, slot.clone()), peer_uid, &slot)
        });
        let mut builder = http1::Builder::new();
        // The timeout for the next request's head also limits how long a connection stays idle.
        builder.timer(TokioTimer::new()).header_read_timeout(limits.stall_time_max);
        builder.max_buf_size(limits.message_bytes_max.max(BUFFER_BYTES_MIN));
        // Some of Hadoop's clients look headers up by their exact spelling.
        builder.title_case_headers(true);
        // A log may be read through a pager, so a client that stops reading gets the longer of the two timeouts.
        let stream = WriteTimeout::new(stream, slot.clone(), limits.idle_time_max);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the web connection from {peer} has ended: {error}");
        }
    }

    /// Turns the answer to a request, or its error, into a complete response.
    async fn respond(
        &self,
        request: Request,
        peer_uid: Option<u32>,
        slot: &ConnectionSlot,
    ) -> Result<Response, Infallible> {
        slot.touch();
        if let Some(asset) = pages::asset(&request) {
            return Ok(asset);
        }
        let cookie = cookie_to_set(&request);
        let rest_format = request.is_rest().then(|| request.format());
        let mut response = self.answer(request, peer_uid).await.unwrap_or_else(|error| match rest_format {
            Some(format) => error.to_document(format),
            None => error.to_page(),
        });
        if let Some(cookie) = cookie {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        self.guard.rules.add_headers(&mut response);
        response.body_mut().charge_to(slot);
        Ok(response)
    }

    /// The steps that every request takes, in order.
    async fn answer(&self, mut request: Request, peer_uid: Option<u32>) -> Result<Response, Error> {
        let guard = &self.guard;
        check_owner(guard.owner_uid, peer_uid, request.peer.ip())?;
        guard.check_origin(&request)?;
        request.identity = guard.rules.authenticator.authenticate(&request)?;
        guard.rules.check_csrf(&request)?;
        // Hadoop's clients probe for authentication with OPTIONS. The empty reply grants a browser nothing.
        if request.method() == Method::OPTIONS {
            return Ok(Response::default());
        }
        request.acquire_permit().await;
        // The permit must last until the answer, even if the handler drops the request sooner.
        let _permit = request.permit.clone();
        self.router.dispatch(request).await
    }
}
