//! Accepts connections, and hands each request to one function.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use mohair_wire::loopback_peer_uid;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Error, Guard, Request, Response};

/// Past this many, new connections wait in the backlog.
const CONNECTIONS_MAX: usize = 4096;
/// For the headers of the next request, so also how long a connection may be idle.
const HEADER_TIME_MAX: Duration = Duration::from_secs(60);
const BUFFER_BYTES_MAX: usize = 256 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until dropped, which also closes every connection.
pub async fn serve<Answer>(
    listener: TcpListener,
    guard: Guard,
    handler: impl Fn(Request) -> Answer + Send + Sync + 'static,
) where
    Answer: Future<Output = Result<Response, Error>> + Send + 'static,
{
    let server = Arc::new(Server { guard, handler });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(server.clone().converse(stream, peer))),
                Err(error) => {
                    tracing::warn!("cannot accept a web connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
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
    async fn converse(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let _ = stream.set_nodelay(true);
        let uid = self.guard.owner.and_then(|_| loopback_peer_uid(stream.local_addr().ok()?, peer));
        let service = service_fn(|request| self.answer(request, peer, uid));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME_MAX).max_buf_size(BUFFER_BYTES_MAX);
        // Some of Hadoop's clients look headers up by their exact spelling.
        builder.title_case_headers(true);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the web connection from {peer} has ended: {error}");
        }
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        peer: SocketAddr,
        uid: Option<u32>,
    ) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let request = Request { head, body: body.into(), peer };
        if let Some(asset) = crate::pages::asset(&request) {
            return Ok(asset);
        }
        let format = request.head.uri.path().starts_with("/ws/").then(|| request.format());
        let answer = match self.guard.admit(&request, uid) {
            // Hadoop's clients probe for authentication first. A browser that asks is allowed nothing by this.
            Ok(()) if request.method() == Method::OPTIONS => Ok(Response::default()),
            Ok(()) => (self.handler)(request).await,
            Err(refusal) => Err(refusal),
        };
        Ok(answer.unwrap_or_else(|error| format.map_or_else(|| error.to_page(), |it| error.to_document(it))))
    }
}
