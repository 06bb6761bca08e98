//! Where a node listens, and the name it goes by.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use mohair_conf::Address;
use mohair_model::{NodeId, Origin, Sourced};
use mohair_wire::BindError;
use tokio::net::TcpListener;

use crate::StartError;
use crate::settings::NetworkSettings;

/// Opens the container port. With `loopback_only`, neither it nor the ResourceManager may be anywhere else.
pub(crate) fn listen(
    settings: &NetworkSettings,
    loopback_only: bool,
) -> Result<(TcpListener, IpAddr, NodeId), StartError> {
    let (managers, own) = (&settings.managers, &settings.address);
    for Sourced { value: Address { host, .. }, origin } in managers.iter().filter(|_| loopback_only) {
        if !is_this_machine(resolve(host, origin)?) {
            return Err(beyond_loopback(host, origin));
        }
    }

    let (ip, name) = if own.value.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        let route = |Sourced { value: Address { host, port }, origin }: &Sourced<Address>| {
            route_to(SocketAddr::new(resolve(host, origin)?, *port))
                .map_err(|it| unreachable(host, origin, it))
        };
        // One that is on this machine, or that has no address for now, says nothing of the way to the rest.
        let best = managers.iter().filter_map(|it| route(it).ok()).min_by_key(IpAddr::is_loopback);
        let ip = best.map_or_else(|| route(&managers[0]), Ok)?;
        (Some(ip), name_of(ip))
    } else {
        (None, own.value.host.clone())
    };
    let (ip, host_origin) = match (&settings.bind_host, ip) {
        (Some(host), _) => (resolve(&host.value, &host.origin)?, &host.origin),
        (None, Some(ip)) => (ip, &own.origin),
        (None, None) => (resolve(&name, &own.origin)?, &own.origin),
    };
    if loopback_only && !ip.is_loopback() {
        return Err(beyond_loopback(&ip.to_string(), host_origin));
    }

    let origin = if own.value.port == 0 { host_origin } else { &own.origin };
    let earlier = settings.earlier.containers.filter(|_| own.value.port == 0);
    let listener = match earlier.map(|port| SocketAddr::new(ip, port)) {
        Some(address) if settings.earlier.is_needed => {
            mohair_wire::listen(address, origin).map_err(|error| StartError::EarlierPort {
                address,
                origin: own.origin.clone(),
                cause: error.cause,
            })?
        }
        _ => listen_near(ip, earlier, own.value.port, true, origin)?,
    };
    let port = listener.local_addr().map_err(|cause| unreachable(&name, origin, cause))?.port();
    Ok((listener, ip, NodeId::new(&name, port)))
}

/// Opens the web port. Unless the settings name a host for it, that is on `own_ip`, beside the container port.
pub(crate) fn listen_for_web(
    settings: &NetworkSettings,
    own_ip: IpAddr,
    loopback_only: bool,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let Sourced { value: Address { host, port }, origin } = &settings.web_address;
    let is_named = settings.bind_host.is_none()
        && !settings.web_port_is_default
        && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let ip = if is_named { resolve(host, origin)? } else { own_ip };
    if loopback_only && !ip.is_loopback() {
        return Err(beyond_loopback(host, origin));
    }
    let listener = listen_near(ip, settings.earlier.web, *port, !settings.web_port_is_default, origin)?;
    let address = listener.local_addr().map_err(|cause| unreachable(host, origin, cause))?;
    Ok((listener, address))
}

/// Opens `port` if somebody chose it. Otherwise the `earlier` one comes first, and in the end any will do.
pub(crate) fn listen_near(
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

/// Prefers IPv4, as Hadoop does.
fn resolve(host: &str, origin: &Origin) -> Result<IpAddr, StartError> {
    let found = (host, 0).to_socket_addrs().and_then(|addresses| {
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::ErrorKind::NotFound.into())
    });
    found.map(|address| address.ip()).map_err(|cause| unreachable(host, origin, cause))
}

/// A connection to 0.0.0.0 goes over loopback.
fn is_this_machine(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

/// The address that packets to `peer` would leave from. None is sent.
fn route_to(peer: SocketAddr) -> io::Result<IpAddr> {
    if peer.is_ipv4() && is_this_machine(peer.ip()) {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

/// The machine's name if it leads to `ip`, since requests for locality use names. Otherwise `ip` itself.
fn name_of(ip: IpAddr) -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let leads_to_ip = || (&*name, 0).to_socket_addrs().is_ok_and(|mut found| found.any(|it| it.ip() == ip));
    if !ip.is_loopback() && leads_to_ip() { name } else { ip.to_string() }
}

fn unreachable(host: &str, origin: &Origin, cause: io::Error) -> StartError {
    StartError::Address { host: host.to_owned(), origin: origin.clone(), cause }
}

fn beyond_loopback(host: &str, origin: &Origin) -> StartError {
    StartError::RootBeyondLoopback { host: host.to_owned(), origin: origin.clone() }
}
