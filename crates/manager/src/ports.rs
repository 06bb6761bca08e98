//! Where the ResourceManager listens.

use std::io;
use std::net::{IpAddr, SocketAddr};

use mohair_conf::{Address, LoopbackName, addresses_of, is_local};
use mohair_model::{Origin, Sourced};
use tokio::net::TcpListener;

use crate::rpc_ports::TermPorts;
use crate::settings::Settings;
use crate::start_error::StartError;

/// The ports, open and not yet served.
#[derive(Debug)]
pub struct Ports {
    pub of_term: TermPorts<TcpListener>,
    pub admin: TcpListener,
    pub web: Option<WebPort>,
}

#[derive(Debug)]
pub struct WebPort {
    pub listener: TcpListener,
    /// The address of the configured host. Masters recognize the proxy's requests by this address.
    pub host_ip: IpAddr,
}

/// The addresses on which a ResourceManager listens.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub client: SocketAddr,
    pub scheduler: SocketAddr,
    pub tracker: SocketAddr,
    pub admin: SocketAddr,
    pub web: Option<SocketAddr>,
}

/// The configured host of one port, and what its name leads to.
struct Host<'a> {
    name: &'a str,
    origin: &'a Origin,
    ip: IpAddr,
    loopback_name: Option<LoopbackName>,
}

impl Ports {
    pub fn open(settings: &Settings) -> Result<Self, StartError> {
        let host = Host::of(&settings.addresses.of_term.client, settings)?;
        host.require_reach_of_peers(settings)?;
        match &host.loopback_name {
            Some(name) if settings.owner_uid.is_some() => {
                tracing::warn!("{name}, so no other host can reach this ResourceManager");
            }
            Some(name) => tracing::warn!(
                "{name}. So that other hosts can reach it, the ResourceManager listens on every interface; \
                 yarn.resourcemanager.bind-host chooses one"
            ),
            None => {}
        }
        let of_term = settings.addresses.of_term.try_map(|address| listen(address, settings))?;
        let admin = listen(&settings.addresses.admin, settings)?;
        let web = (!settings.is_embedded).then(|| listen_for_web(settings)).transpose()?;
        let host_ip = Host::of(&settings.web.address, settings)?.ip;
        Ok(Self { of_term, admin, web: web.map(|listener| WebPort { listener, host_ip }) })
    }

    pub fn addresses(&self) -> io::Result<Addresses> {
        let TermPorts { client, scheduler, tracker } = self.of_term.try_map(TcpListener::local_addr)?;
        Ok(Addresses {
            client,
            scheduler,
            tracker,
            admin: self.admin.local_addr()?,
            web: self.web.as_ref().map(|web| web.listener.local_addr()).transpose()?,
        })
    }
}

impl<'a> Host<'a> {
    fn of(address: &'a Sourced<Address>, settings: &'a Settings) -> Result<Self, StartError> {
        let (name, origin) = match &settings.bind_host {
            Some(bind_host) => (&bind_host.value, &bind_host.origin),
            None => (&address.value.host, &address.origin),
        };
        let addresses = addresses_of(name).map_err(|cause| StartError::Host {
            host: name.clone(),
            origin: origin.clone(),
            cause,
        })?;
        Ok(Self { name, origin, ip: addresses[0], loopback_name: LoopbackName::find(name, &addresses) })
    }

    fn listening_ip(&self, settings: &Settings) -> IpAddr {
        // A ResourceManager that serves only its owner would refuse other hosts anyway, so it stays on
        // loopback.
        let widened = self.loopback_name.as_ref().filter(|_| settings.owner_uid.is_none());
        widened.map_or(self.ip, LoopbackName::every_interface)
    }

    /// A ResourceManager on loopback could take the lease from one on another host, and then serve nobody.
    fn require_reach_of_peers(&self, settings: &Settings) -> Result<(), StartError> {
        let peers = settings.zookeeper.as_ref().and_then(|ensemble| ensemble.peers.as_ref());
        let Some(peers) = peers.filter(|_| self.listening_ip(settings).is_loopback()) else { return Ok(()) };
        let is_remote = |host: &str| addresses_of(host).is_ok_and(|all| !all.into_iter().any(is_local));
        let Some(peer) =
            peers.members.iter().find(|member| is_remote(&member.addresses.of_term.client.value.host))
        else {
            return Ok(());
        };
        let cause = match &self.loopback_name {
            Some(name) => name.to_string(),
            None => format!("{} is on loopback", self.name),
        };
        Err(StartError::OnlyLoopback { cause, peer: peer.id.clone(), origin: self.origin.clone() })
    }
}

/// If the default web port is taken, any free port is used instead, because nobody chose the default.
fn listen_for_web(settings: &Settings) -> Result<TcpListener, StartError> {
    let address = &settings.web.address;
    match listen(address, settings) {
        Err(StartError::Bind(error)) if settings.web.port_is_default => {
            tracing::warn!(
                "{error}. Until then another port is used, which masters do not know as the proxy"
            );
            listen(&address.clone().map(|address| Address { port: 0, ..address }), settings)
        }
        result => result,
    }
}

fn listen(address: &Sourced<Address>, settings: &Settings) -> Result<TcpListener, StartError> {
    let host = Host::of(address, settings)?;
    let socket = SocketAddr::new(host.listening_ip(settings), address.value.port);
    if settings.guards_root && !socket.ip().is_loopback() {
        return Err(StartError::RootBeyondLoopback { address: socket, origin: host.origin.clone() });
    }
    Ok(mohair_wire::listen(socket, &address.origin)?)
}
