//! What every port has in common, whether it speaks RPC or HTTP: opening it, and the limits on its clients.

mod listener;
mod room;
mod watched;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use tokio::net::TcpStream;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

pub use self::listener::{BindError, Listener, listen};
use self::room::Door;
pub use self::room::{Held, Seat, Turn};
pub use self::watched::Watched;

const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// What a port allows its clients. The defaults are those of an RPC port with no settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortLimits {
    pub connections_max: usize,
    pub connections_per_peer_max: usize,
    /// A frame, or the head of an HTTP request.
    pub message_bytes_max: usize,
    /// Requests and replies in memory, on all of the process's ports together.
    pub buffered_bytes_max: usize,
    /// With nothing asked and nothing to answer.
    pub idle_time_max: Duration,
    /// With a request half sent, or a reply that is not being read.
    pub stall_time_max: Duration,
}

impl Default for PortLimits {
    fn default() -> Self {
        Self {
            connections_max: 65_536,
            connections_per_peer_max: 20_000,
            message_bytes_max: 128 << 20,
            buffered_bytes_max: 512 << 20,
            idle_time_max: Duration::from_secs(600),
            stall_time_max: Duration::from_secs(60),
        }
    }
}

/// Runs `converse` on each connection until dropped, which also closes them all.
///
/// `descriptors_each` is how many a connection can keep open, its own included.
pub async fn accept_all<Conversation: Future<Output = ()> + Send + 'static>(
    listener: impl Into<Listener>,
    limits: PortLimits,
    descriptors_each: usize,
    converse: impl Fn(TcpStream, SocketAddr, Seat) -> Conversation,
) {
    let mut listener = listener.into();
    let (door, mut connections) = (Door::new(limits, descriptors_each), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                let _ = socket.set_nodelay(true);
                let _ = rustix::net::sockopt::set_socket_keepalive(&socket, true);
                let (seat, has_evicted) = door.admit(peer.ip());
                let conversation = converse(socket, peer, seat.clone());
                connections.spawn(async move {
                    tokio::select! {
                        () = conversation => {}
                        () = seat.evicted() => {}
                    }
                });
                if has_evicted {
                    // Their descriptors are free only once their tasks have run.
                    yield_now().await;
                }
            }
            Err(error) => {
                static WARNING: Seldom = Seldom::new();
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                    room::free_descriptors();
                } else if WARNING.is_due() {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Keeps a warning that clients can cause to one a second, so that they cannot fill the log.
pub(crate) struct Seldom(AtomicU64);

impl Seldom {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(u64::MAX))
    }

    pub(crate) fn is_due(&self) -> bool {
        let second = room::now_ms() / 1000;
        self.0.swap(second, Ordering::Relaxed) != second
    }
}
