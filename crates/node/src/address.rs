//! Opens a node's ports, and moves them when its address changes.

mod choice;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::{Address, is_local};
use mohair_isolate::Countdown;
use mohair_model::{NodeId, Origin, Sourced};
use mohair_wire::{BindError, Listener};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use self::choice::Chooser;
use crate::StartError;
use crate::deadline::count_during;
use crate::settings::NetworkSettings;

/// The time between two tries at start-up, while a name does not resolve or the network is down.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The IP address at which the node's ports are open. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct OwnAddress {
    chooser: Arc<Chooser>,
    /// The host in the node's id.
    host: String,
    /// `host` as an IP address, if it is one and this machine had it when the node started.
    host_ip: Option<IpAddr>,
    ip: watch::Sender<IpAddr>,
}

/// Opens the container port. With `loopback_only`, neither it nor the ResourceManager may be anywhere else.
pub(crate) async fn listen(
    settings: &NetworkSettings,
    loopback_only: bool,
) -> Result<(Listener, OwnAddress, NodeId), StartError> {
    let address = OwnAddress::wait_for(Chooser { settings: settings.clone(), loopback_only }).await?;
    let own = &settings.address;
    let origin =
        if own.value.port == 0 { address.chooser.listening_name(&address.host).1 } else { &own.origin };
    let earlier = settings.earlier.containers.filter(|_| own.value.port == 0);
    let listener = match earlier.map(|port| SocketAddr::new(address.ip(), port)) {
        Some(address) if settings.earlier.is_needed => {
            mohair_wire::listen(address, origin).map_err(|error| StartError::EarlierPort {
                address,
                origin: own.origin.clone(),
                cause: error.cause,
            })?
        }
        _ => open_preferring_earlier(address.ip(), earlier, own.value.port, true, origin)?,
    };
    let port = listener.local_addr().map_err(|cause| unreachable(&address.host, origin, cause))?.port();
    let id = NodeId::new(&address.host, port);
    Ok((address.follow_address(listener), address, id))
}

/// Opens the web port. Unless the settings name a host for it, that is beside the container port.
pub(crate) fn listen_for_web(
    settings: &NetworkSettings,
    own: &OwnAddress,
    loopback_only: bool,
) -> Result<(Listener, SocketAddr), StartError> {
    let Sourced { value: Address { host, port }, origin } = &settings.web_address;
    let is_named = settings.bind_host.is_none()
        && !settings.web_port_is_default
        && *host != own.host
        && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let ip = if is_named { own.chooser.ip_of(host, origin)? } else { own.ip() };
    if loopback_only && !ip.is_loopback() {
        return Err(beyond_loopback(host, origin));
    }
    let listener =
        open_preferring_earlier(ip, settings.earlier.web, *port, !settings.web_port_is_default, origin)?;
    let address = listener.local_addr().map_err(|cause| unreachable(host, origin, cause))?;
    Ok((if is_named { listener.into() } else { own.follow_address(listener) }, address))
}

/// Opens a further port beside the container port, as [`open_preferring_earlier`] does.
pub(crate) fn listen_near(
    own: &OwnAddress,
    earlier: Option<u16>,
    port: u16,
    is_chosen: bool,
    origin: &Origin,
) -> Result<Listener, BindError> {
    open_preferring_earlier(own.ip(), earlier, port, is_chosen, origin)
        .map(|listener| own.follow_address(listener))
}

impl OwnAddress {
    /// Waits for names and routes for as long as the node would wait for its ResourceManager.
    async fn wait_for(chooser: Chooser) -> Result<Self, StartError> {
        let (mut patience, mut has_warned) = (chooser.settings.patience.map(Countdown::new), false);
        let (ip, host) = loop {
            match chooser.host().and_then(|host| Ok((chooser.first_ip(&host)?, host))) {
                Err(error @ StartError::Address { .. })
                    if !patience.as_mut().is_some_and(Countdown::has_expired) =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for the network: {error}");
                    }
                    count_during(patience.as_mut(), sleep(RETRY_PAUSE)).await;
                }
                found => break found?,
            }
        };
        let host_ip = host.parse().ok().filter(|&ip| is_local(ip));
        Ok(Self { chooser: Arc::new(chooser), host, host_ip, ip: watch::Sender::new(ip) })
    }

    pub(crate) fn ip(&self) -> IpAddr {
        *self.ip.borrow()
    }

    fn follow_address(&self, listener: TcpListener) -> Listener {
        Listener::following(listener, self.ip.subscribe())
    }

    /// Whether the node and its ResourceManager are both on loopback, where no address changes. It may block.
    pub(crate) fn is_all_on_loopback(&self) -> bool {
        self.ip().is_loopback() && self.chooser.route().is_ok_and(|ip| ip.is_loopback())
    }

    /// Moves the ports if the node's name or its route now leads elsewhere. Returns whether it did. It blocks.
    pub(crate) fn update(&self) -> bool {
        let present = self.ip();
        let next = self.chooser.next_ip(&self.host, present);
        if next != present {
            tracing::warn!(
                "the address of {} has changed, so it listens on {next} in place of {present}",
                self.host
            );
            self.ip.send_replace(next);
        }
        next != present
    }

    /// Why no master can reach the node, wherever it listens.
    pub(crate) fn fault(&self) -> Option<String> {
        let ip = self.host_ip.filter(|&ip| !is_local(ip))?;
        Some(format!(
            "its id has the address {ip}, which its machine no longer has; restart the node, and it takes a new id"
        ))
    }
}

/// Opens `port` if somebody chose it. Otherwise the `earlier` one comes first, and in the end any will do.
fn open_preferring_earlier(
    ip: IpAddr,
    earlier: Option<u16>,
    port: u16,
    is_chosen: bool,
    origin: &Origin,
) -> Result<TcpListener, BindError> {
    let open = |port| mohair_wire::listen(SocketAddr::new(ip, port), origin);
    if is_chosen && port != 0 {
        return open(port);
    }
    if let Some(earlier) = earlier {
        match open(earlier) {
            Ok(listener) => return Ok(listener),
            Err(error) => {
                tracing::warn!("cannot have port {earlier} again, so it takes another: {}", error.cause)
            }
        }
    }
    open(port).or_else(|_| open(0))
}

fn unreachable(host: &str, origin: &Origin, cause: io::Error) -> StartError {
    StartError::Address { host: host.to_owned(), origin: origin.clone(), cause }
}

fn beyond_loopback(host: &str, origin: &Origin) -> StartError {
    StartError::RootBeyondLoopback { host: host.to_owned(), origin: origin.clone() }
}
