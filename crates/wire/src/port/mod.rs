//! What every port has in common, whether it speaks RPC or HTTP: opening it, and the limits on its clients.
//!
//! [`listen`] opens a port, and [`accept_all`] serves it. Each connection gets a [`ConnectionSlot`] in the
//! process's connection table, through which its server accounts for requests and buffers.

mod descriptors;
mod listener;
mod log_limiter;
mod peer;
mod table;
mod write_timeout;

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use mohair_model::PortLimits;
use rustix::io::Errno;
use tokio::net::TcpStream;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;

pub use self::listener::{BindError, Listener, listen};
pub(crate) use self::log_limiter::LogLimiter;
pub use self::peer::loopback_peer_uid;
use self::table::Port;
pub use self::table::{BufferCharge, ConnectionSlot, RequestPermit};
pub use self::write_timeout::WriteTimeout;

/// The pause after a failed `accept`, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Runs `serve_connection` on each connection until the future is dropped, which also closes them all.
///
/// `descriptors_each` is how many descriptors a connection can keep open, its own included.
pub async fn accept_all<Served: Future<Output = ()> + Send + 'static>(
    listener: impl Into<Listener>,
    limits: PortLimits,
    descriptors_each: usize,
    serve_connection: impl Fn(TcpStream, SocketAddr, ConnectionSlot) -> Served,
) {
    let mut listener = listener.into();
    let port = Port::new(limits, descriptors_each);
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, peer)) => {
                let _ = socket.set_nodelay(true);
                let _ = rustix::net::sockopt::set_socket_keepalive(&socket, true);
                let (slot, has_evicted) = port.admit(peer.ip());
                let served = serve_connection(socket, peer, slot.clone());
                connections.spawn(async move {
                    tokio::select! {
                        () = served => {}
                        () = slot.evicted() => {}
                    }
                });
                if has_evicted {
                    // The evicted connections free their descriptors only once their tasks have run.
                    yield_now().await;
                }
            }
            Err(error) => {
                static WARNING: LogLimiter = LogLimiter::new();
                if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                    table::free_descriptors();
                } else if WARNING.is_due() {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// A monotonic time that fits in an atomic.
fn now_ms() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}
