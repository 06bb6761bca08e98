//! Opens a node's ports, and moves them when its address changes.

mod choice;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mohair_conf::{Address, is_local};
use mohair_isolate::Countdown;
use mohair_model::{NodeId, Origin, Source, Sourced};
use mohair_wire::{BindError, Listener};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

pub(crate) use self::choice::PreviousPorts;
use self::choice::{AddressChooser, beyond_loopback, unreachable};
use crate::clock::count_during;
use crate::error::StartError;
use crate::settings::NetworkSettings;

/// The time between two tries at start-up, while a name does not resolve or the network is down.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The IP address at which the node's ports are open. Every port follows it when it changes. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct NodeAddress {
    chooser: Arc<AddressChooser>,
    /// The host in the node's id.
    host: String,
    /// `host` as an IP address, if it is one and this machine had it when the node started.
    host_ip: Option<IpAddr>,
    ip: watch::Sender<IpAddr>,
}

/// Opens the port that masters call, whose address becomes the node's id. With `loopback_only`, both this
/// port and the ResourceManager must be on loopback.
pub(crate) async fn listen(
    settings: &NetworkSettings,
    previous: PreviousPorts,
    loopback_only: bool,
) -> Result<(Listener, NodeAddress, NodeId), StartError> {
    let chooser = AddressChooser { settings: settings.clone(), previous, loopback_only };
    let node_address = NodeAddress::wait_for(chooser).await?;
    let NodeAddress { chooser, host, .. } = &node_address;
    let configured = &settings.address;
    let port = configured.value.port;
    let origin = if port == 0 { chooser.listening_name(host).1 } else { &configured.origin };
    let previous_port = chooser.previous.rpc.filter(|_| port == 0);
    let listener = match previous_port.map(|port| SocketAddr::new(node_address.ip(), port)) {
        Some(address) if chooser.previous.has_containers => {
            mohair_wire::listen(address, origin).map_err(|error| StartError::PreviousPort {
                address,
                origin: configured.origin.clone(),
                cause: error.cause,
            })?
        }
        _ => open_preferring_previous(node_address.ip(), previous_port, port, true, origin)?,
    };
    let port = listener.local_addr().map_err(|cause| unreachable(host, origin, cause))?.port();
    let id = NodeId::new(host, port);
    Ok((node_address.follow_address(listener), node_address, id))
}

/// Opens the web port, at the node's address unless the settings name another host for it.
pub(crate) fn listen_for_web(
    settings: &NetworkSettings,
    node_address: &NodeAddress,
    loopback_only: bool,
) -> Result<(Listener, SocketAddr), StartError> {
    let Sourced { value: Address { host, port }, origin } = &settings.web_address;
    let is_named = settings.bind_host.is_none()
        && !settings.web_port_is_default
        && *host != node_address.host
        && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let ip = if is_named { node_address.chooser.ip_of(host, origin)? } else { node_address.ip() };
    if loopback_only && !ip.is_loopback() {
        return Err(beyond_loopback(host, origin));
    }
    let previous = node_address.chooser.previous.web;
    let listener = open_preferring_previous(ip, previous, *port, !settings.web_port_is_default, origin)?;
    let address = listener.local_addr().map_err(|cause| unreachable(host, origin, cause))?;
    Ok((if is_named { listener.into() } else { node_address.follow_address(listener) }, address))
}

/// Opens the port of an auxiliary service at the node's address. If the operator did not choose `port`, the
/// service's `previous` port comes first, and in the end any free one will do.
pub(crate) fn listen_for_service(
    node_address: &NodeAddress,
    port: &Sourced<u16>,
    previous: Option<u16>,
) -> Result<Listener, BindError> {
    let is_chosen = port.origin.source != Source::Default;
    let listener =
        open_preferring_previous(node_address.ip(), previous, port.value, is_chosen, &port.origin)?;
    Ok(node_address.follow_address(listener))
}

impl NodeAddress {
    /// Waits for names and routes for as long as the node would wait for its ResourceManager.
    async fn wait_for(chooser: AddressChooser) -> Result<Self, StartError> {
        let mut countdown = chooser.settings.manager_timeout.map(Countdown::new);
        let mut has_warned = false;
        let (ip, host) = loop {
            match chooser.host().and_then(|host| Ok((chooser.first_ip(&host)?, host))) {
                Err(error @ StartError::Address { .. })
                    if !countdown.as_mut().is_some_and(Countdown::has_expired) =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("waiting for the network: {error}");
                    }
                    count_during(countdown.as_mut(), sleep(RETRY_PAUSE)).await;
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

    /// Whether the node and its ResourceManager are both on loopback, where no address changes. This may
    /// block.
    pub(crate) fn is_all_on_loopback(&self) -> bool {
        self.ip().is_loopback() && self.chooser.route().is_ok_and(|ip| ip.is_loopback())
    }

    /// Moves the ports if the node's name or route now leads elsewhere, and returns whether it did. This
    /// blocks.
    pub(crate) fn update(&self) -> bool {
        let current = self.ip();
        let next = self.chooser.next_ip(&self.host, current);
        if next != current {
            tracing::warn!(
                "the address of {} has changed, so it listens on {next} in place of {current}",
                self.host
            );
            self.ip.send_replace(next);
        }
        next != current
    }

    /// Why no master can reach the node, wherever it listens. The text is sent to the ResourceManager.
    pub(crate) fn fault(&self) -> Option<String> {
        let ip = self.host_ip.filter(|&ip| !is_local(ip))?;
        Some(format!(
            "its id has the address {ip}, which its machine no longer has; restart the node, and it takes a new id"
        ))
    }
}

/// Opens `port` if the operator chose it. Otherwise tries the `previous` port, then `port`, then any free
/// one.
fn open_preferring_previous(
    ip: IpAddr,
    previous: Option<u16>,
    port: u16,
    is_chosen: bool,
    origin: &Origin,
) -> Result<TcpListener, BindError> {
    let open = |port| mohair_wire::listen(SocketAddr::new(ip, port), origin);
    if is_chosen && port != 0 {
        return open(port);
    }
    if let Some(previous) = previous {
        match open(previous) {
            Ok(listener) => return Ok(listener),
            Err(error) => {
                tracing::warn!("cannot have port {previous} again, so it takes another: {}", error.cause)
            }
        }
    }
    open(port).or_else(|_| open(0))
}
