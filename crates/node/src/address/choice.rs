//! Chooses the host in a node's id, and the IP address to listen on. Everything here may block on a name
//! lookup.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use mohair_conf::{Address, LoopbackName, addresses_of, is_local, machine_name};
use mohair_model::{Origin, Sourced};

use crate::error::StartError;
use crate::settings::NetworkSettings;

/// Where the previous run listened. Masters and tokens know the node by these, so it tries to keep them.
#[derive(Clone, Debug, Default)]
pub(crate) struct PreviousPorts {
    /// The host in the node's id.
    pub host: Option<String>,
    /// The port in the node's id, which masters call.
    pub rpc: Option<u16>,
    pub web: Option<u16>,
    pub shuffle: Option<u16>,
    /// Whether any application knows the node by `host`.
    pub has_applications: bool,
    /// Whether containers may be running, which their masters can reach at no other port than `rpc`.
    pub has_containers: bool,
}

#[derive(Debug)]
pub(super) struct AddressChooser {
    pub settings: NetworkSettings,
    pub previous: PreviousPorts,
    /// Whether both the node and the ResourceManager must be on loopback.
    pub loopback_only: bool,
}

impl AddressChooser {
    /// The host for the node's id.
    pub(super) fn host(&self) -> Result<String, StartError> {
        let NetworkSettings { managers, address, .. } = &self.settings;
        for Sourced { value: Address { host, .. }, origin } in managers.iter().filter(|_| self.loopback_only)
        {
            if !is_this_machine(resolve(host, origin)?[0]) {
                return Err(beyond_loopback(host, origin));
            }
        }
        if !self.is_host_automatic() {
            return Ok(address.value.host.clone());
        }
        if let Some(host) = self.previous.host.as_ref().filter(|host| self.should_keep(host)) {
            return Ok(host.clone());
        }
        let ip = self.route()?;
        if ip.is_loopback() {
            // Other hosts reach a ResourceManager on this machine by its name, and so can reach this node by
            // it.
            let mut hosts = managers.iter().map(|manager| &manager.value.host);
            let is_loopback_name =
                |host: &&String| addresses_of(host).is_ok_and(|all| self.loopback_name(host, &all).is_some());
            return Ok(hosts.find(is_loopback_name).cloned().unwrap_or_else(|| ip.to_string()));
        }
        // The machine's name is the better host, since requests for locality use names.
        let name = machine_name();
        Ok(if addresses_of(&name).is_ok_and(|all| all.contains(&ip)) { name } else { ip.to_string() })
    }

    /// Whether the node keeps the `host` of its previous run. Tokens and masters know the node by no other.
    fn should_keep(&self, host: &str) -> bool {
        let has_applications = self.previous.has_applications;
        if let Ok(ip) = host.parse::<IpAddr>() {
            let fits_route = self.route().map_or(true, |route| route.is_loopback() == ip.is_loopback());
            return has_applications && is_local(ip) && fits_route;
        }
        let is_own_name = host == machine_name();
        !self.loopback_only
            && match addresses_of(host) {
                Ok(all) => has_applications && (is_own_name || all.into_iter().any(is_local)),
                Err(_) => has_applications || is_own_name,
            }
    }

    /// The address at which a node with `host` in its id first opens its ports.
    pub(super) fn first_ip(&self, host: &str) -> Result<IpAddr, StartError> {
        let (name, origin) = self.listening_name(host);
        let ip = match self.ip_of(name, origin) {
            Ok(ip) if is_local(ip) => ip,
            // The name led to this machine before the restart, and may do so again.
            _ if self.follows_route(host) && self.previous.host.as_deref() == Some(host) => self.route()?,
            found => found?,
        };
        if self.loopback_only && !ip.is_loopback() {
            return Err(beyond_loopback(&ip.to_string(), origin));
        }
        Ok(ip)
    }

    /// The address to listen on for `name`.
    pub(super) fn ip_of(&self, name: &str, origin: &Origin) -> Result<IpAddr, StartError> {
        let all = resolve(name, origin)?;
        if let Some(loopback_name) = self.loopback_name(name, &all) {
            tracing::warn!(
                "{loopback_name}. So that other hosts can reach it, the node listens on every interface; \
                 yarn.nodemanager.bind-host chooses one"
            );
            return Ok(loopback_name.every_interface());
        }
        let has_choice = all.len() > 1 && self.is_host_automatic();
        let routed = has_choice.then(|| self.route().ok()).flatten().filter(|ip| all.contains(ip));
        Ok(routed.or_else(|| all.iter().copied().find(|&ip| is_local(ip))).unwrap_or(all[0]))
    }

    /// The address to which ports that are open at `current` should move. It is `current` if they should
    /// stay.
    pub(super) fn next_ip(&self, host: &str, current: IpAddr) -> IpAddr {
        if current.is_unspecified() || self.serves_only_owner() {
            return current;
        }
        let mut named = addresses_of(self.listening_name(host).0).unwrap_or_default();
        named.retain(|&ip| ip == current || !ip.is_loopback());
        named.retain(|&ip| is_local(ip));
        match named.first() {
            Some(&ip) if !named.contains(&current) => ip,
            // Other hosts may learn the new address of the node's name sooner than this host does.
            None if !is_local(current) && self.follows_route(host) => self.route().unwrap_or(current),
            _ => current,
        }
    }

    /// The name that the node listens on, and the setting that gives it.
    pub(super) fn listening_name<'a>(&'a self, host: &'a str) -> (&'a str, &'a Origin) {
        match &self.settings.bind_host {
            Some(bind_host) => (&bind_host.value, &bind_host.origin),
            None => (host, &self.settings.address.origin),
        }
    }

    /// The address from which this machine reaches the ResourceManagers.
    pub(super) fn route(&self) -> Result<IpAddr, StartError> {
        let route = |Sourced { value: Address { host, port }, origin }: &Sourced<Address>| {
            let peer = SocketAddr::new(resolve(host, origin)?[0], *port);
            route_to(peer).map_err(|cause| unreachable(host, origin, cause))
        };
        // A ResourceManager that is on this machine, or has no address for now, says nothing of the route to
        // others.
        let routes = self.settings.managers.iter().map(route);
        let best = routes.min_by_key(|found| found.as_ref().map_or(2, |ip| u8::from(ip.is_loopback())));
        best.expect("there is at least one ResourceManager")
    }

    /// Whether the route's address can stand in when `host` does not lead to this machine.
    fn follows_route(&self, host: &str) -> bool {
        self.settings.bind_host.is_none() && host.parse::<IpAddr>().is_err()
    }

    /// Returns `name` if it leads to loopback here, although other hosts must reach the node by it.
    fn loopback_name(&self, name: &str, addresses: &[IpAddr]) -> Option<LoopbackName> {
        LoopbackName::find(name, addresses).filter(|_| !self.serves_only_owner())
    }

    fn serves_only_owner(&self) -> bool {
        self.loopback_only || self.settings.owner_only
    }

    fn is_host_automatic(&self) -> bool {
        self.settings.address.value.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

fn resolve(host: &str, origin: &Origin) -> Result<Vec<IpAddr>, StartError> {
    addresses_of(host).map_err(|cause| unreachable(host, origin, cause))
}

pub(super) fn unreachable(host: &str, origin: &Origin, cause: io::Error) -> StartError {
    StartError::Address { host: host.to_owned(), origin: origin.clone(), cause }
}

pub(super) fn beyond_loopback(host: &str, origin: &Origin) -> StartError {
    StartError::RootBeyondLoopback { host: host.to_owned(), origin: origin.clone() }
}

/// The unspecified address counts, because a connection to 0.0.0.0 goes over loopback.
fn is_this_machine(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

/// The address that packets to `peer` would leave from. No packet is sent.
fn route_to(peer: SocketAddr) -> io::Result<IpAddr> {
    if peer.is_ipv4() && is_this_machine(peer.ip()) {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}
