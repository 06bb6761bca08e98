//! Opening a port, and keeping it open when the machine's address changes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use mohair_model::Origin;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

const BACKLOG: u32 = 4096;
/// The time between two tries to open a port at its new address.
const MOVE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}. Free that address, or change {origin}")]
pub struct BindError {
    address: String,
    origin: Origin,
    pub cause: io::Error,
}

/// An open port, which can move to another IP address and keep its number.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    /// The address to listen on, or `None` for a port that never moves.
    wanted_ip: Option<watch::Receiver<IpAddr>>,
    /// The address at which the port last failed to open, so that the failure is logged only once.
    failed_at: Option<SocketAddr>,
}

/// Opens a port. `origin` is the setting to name if that fails.
pub fn listen(address: SocketAddr, origin: &Origin) -> Result<TcpListener, BindError> {
    open(address).map_err(|cause| BindError { address: address.to_string(), origin: origin.clone(), cause })
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        Self { socket, wanted_ip: None, failed_at: None }
    }
}

impl Listener {
    /// Makes a listener that moves to whichever address `ip` holds, for as long as it is served.
    pub fn following(socket: TcpListener, ip: watch::Receiver<IpAddr>) -> Self {
        Self { wanted_ip: Some(ip), ..socket.into() }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(super) async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        loop {
            self.move_if_wanted()?;
            let Some(wanted_ip) = &mut self.wanted_ip else { return self.socket.accept().await };
            tokio::select! {
                accepted = self.socket.accept() => return accepted,
                Ok(()) = wanted_ip.changed() => {}
                () = sleep(MOVE_PAUSE), if self.failed_at.is_some() => {}
            }
        }
    }

    fn move_if_wanted(&mut self) -> io::Result<()> {
        let Some(ip) = self.wanted_ip.as_mut().map(|ip| *ip.borrow_and_update()) else { return Ok(()) };
        let present = self.local_addr()?;
        let failed_at = self.failed_at.take();
        let wanted = SocketAddr::new(ip, present.port());
        if present.ip() == ip {
            return Ok(());
        }
        match open(wanted) {
            Ok(socket) => self.socket = socket,
            Err(error) => {
                if failed_at != Some(wanted) {
                    tracing::warn!("cannot listen on {wanted}, and will keep trying: {error}");
                }
                self.failed_at = Some(wanted);
            }
        }
        Ok(())
    }
}
