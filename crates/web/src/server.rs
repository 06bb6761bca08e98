//! Accepts connections, and hands each request to one function.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::Method;
use hyper::body::Incoming;
use hyper::header::SET_COOKIE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use mohair_wire::loopback_peer_uid;
use mohair_wire::port::{Listener, Seat, Watched, accept_all};
use tokio::net::TcpStream;

use crate::{Error, Guard, Request, Response};

/// Its socket, and a file or another server's socket to relay.
const DESCRIPTORS_PER_CONNECTION: usize = 2;
/// hyper takes no less.
const BUFFER_BYTES_MIN: usize = 8192;

/// Serves until dropped, which also closes every connection.
pub async fn serve<Answer>(
    listener: impl Into<Listener>,
    guard: Guard,
    handler: impl Fn(Request) -> Answer + Send + Sync + 'static,
) where
    Answer: Future<Output = Result<Response, Error>> + Send + 'static,
{
    let (limits, server) = (guard.limits, Arc::new(Server { guard, handler }));
    let converse = move |stream, peer, seat| server.clone().converse(stream, peer, seat);
    accept_all(listener, limits, DESCRIPTORS_PER_CONNECTION, converse).await;
}

struct Server<Handler> {
    guard: Guard,
    handler: Handler,
}

impl<Handler, Answer> Server<Handler>
where
    Handler: Fn(Request) -> Answer,
    Answer: Future<Output = Result<Response, Error>>,
{
    async fn converse(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, seat: Seat) {
        let limits = &self.guard.limits;
        let uid = self.guard.owner.and_then(|_| loopback_peer_uid(stream.local_addr().ok()?, peer));
        let service = service_fn(|request| self.answer(request, peer, uid, &seat));
        let mut builder = http1::Builder::new();
        // The wait for the next head is also the time that a connection may be idle.
        builder.timer(TokioTimer::new()).header_read_timeout(limits.stall_time_max);
        builder.max_buf_size(limits.message_bytes_max.max(BUFFER_BYTES_MIN));
        // Some of Hadoop's clients look headers up by their exact spelling.
        builder.title_case_headers(true);
        // A log may be read through a pager, so a reader has the longer of the two times.
        let stream = Watched::new(stream, seat.clone(), limits.idle_time_max);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the web connection from {peer} has ended: {error}");
        }
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        peer: SocketAddr,
        uid: Option<u32>,
        seat: &Seat,
    ) -> Result<Response, Infallible> {
        seat.touch();
        let (head, body) = request.into_parts();
        let request = Request { head, body: body.into(), peer, seat: seat.clone(), turn: Arc::default() };
        if let Some(asset) = crate::pages::asset(&request) {
            return Ok(asset);
        }
        let (turn, cookie) = (request.turn.clone(), request.cookie_to_set());
        let format = request.is_for_programs().then(|| request.format());
        let answer = match self.guard.admit(&request, uid) {
            // Hadoop's clients probe for authentication first. A browser that asks is allowed nothing by this.
            Ok(()) if request.method() == Method::OPTIONS => Ok(Response::default()),
            Ok(()) => {
                request.take_turn().await;
                (self.handler)(request).await
            }
            Err(refusal) => Err(refusal),
        };
        drop(turn);
        let mut response =
            answer.unwrap_or_else(|error| format.map_or_else(|| error.to_page(), |it| error.to_document(it)));
        if let Some(cookie) = cookie {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        self.guard.rules.add_headers(&mut response);
        response.body_mut().charge_to(seat);
        Ok(response)
    }
}
