//! An HTTP client that opens a connection for each request. It follows no redirect, and uses no proxy.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

use crate::Outgoing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("{0}")]
    Connect(io::Error),
    #[error("{0}")]
    Exchange(hyper::Error),
    #[error("no answer within {} s", .0.as_secs())]
    Timeout(Duration),
}

/// Sends a request, and returns once the reply's headers have arrived. The request must have a `Host` header.
pub async fn send(host: &str, port: u16, request: Outgoing) -> Result<hyper::Response<Incoming>, SendError> {
    send_from(Ipv4Addr::UNSPECIFIED.into(), host, port, request).await
}

/// As [`send`], but connects from the address `source` if the server can be reached from there.
pub async fn send_from(
    source: IpAddr,
    host: &str,
    port: u16,
    request: Outgoing,
) -> Result<hyper::Response<Incoming>, SendError> {
    let connect = async {
        let mut addresses: Vec<_> = lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
        // IPv4 addresses are tried first, as in Hadoop.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        match connect_from(source, &addresses).await {
            Some(stream) => Ok(stream),
            None => TcpStream::connect(&*addresses).await,
        }
    };
    let connected =
        timeout(CONNECT_TIMEOUT, connect).await.map_err(|_| SendError::Timeout(CONNECT_TIMEOUT))?;
    let stream = TokioIo::new(connected.map_err(SendError::Connect)?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(SendError::Exchange)?;
    // The connection's task ends when the reply has been read or dropped.
    tokio::spawn(connection);
    let answer = timeout(ANSWER_TIMEOUT, sender.send_request(request)).await;
    answer.map_err(|_| SendError::Timeout(ANSWER_TIMEOUT))?.map_err(SendError::Exchange)
}

async fn connect_from(source: IpAddr, addresses: &[SocketAddr]) -> Option<TcpStream> {
    let address =
        addresses.iter().find(|address| address.is_ipv4() == source.is_ipv4() && !source.is_unspecified())?;
    let socket = if source.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.ok()?;
    socket.bind(SocketAddr::new(source, 0)).ok()?;
    socket.connect(*address).await.ok()
}
