//! Where a browser finds a container's logs once they have left this node.

use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use mohair_conf::{Address, Conf, Finding, Port};
use mohair_model::{ContainerId, NodeId};
use mohair_web::segment;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(1);

/// Makes links to the page that shows aggregated logs: Hadoop's log server, or else a ResourceManager.
#[derive(Clone, Debug)]
pub(crate) struct LogLinks {
    /// `yarn.log.server.url`, with its scheme and no final slash.
    log_server: Option<String>,
    /// The ResourceManagers' web ports. There is at least one.
    managers: Vec<Address>,
}

impl LogLinks {
    pub(crate) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let log_server = conf.optional::<String>("yarn.log.server.url")?.filter(|url| !url.value.is_empty());
        let log_server = log_server.map(|url| {
            let scheme = if url.value.contains("://") { "" } else { "http://" };
            format!("{scheme}{}", url.value.trim_end_matches('/'))
        });
        // With failover, a node's settings may name only the ResourceManagers' tracker ports.
        let trackers = conf.managers(Port::Tracker)?;
        let at_usual_port =
            || trackers.iter().map(|tracker| Address { port: 8088, ..tracker.value.clone() }).collect();
        let mut managers: Vec<_> = conf
            .managers(Port::Web)
            .map_or_else(|_| at_usual_port(), |all| all.into_iter().map(|address| address.value).collect());
        for (web, tracker) in managers.iter_mut().zip(&trackers) {
            if is_wildcard(&web.host) {
                web.host.clone_from(&tracker.value.host);
            }
        }
        Ok(Self { log_server, managers })
    }

    /// The page of a container's logs, to which a slash and a log's name can be added. This blocks.
    ///
    /// Only Hadoop's log server needs the application's `owner`, because a ResourceManager knows it.
    pub(crate) fn page_of(&self, node: &NodeId, id: ContainerId, owner: Option<&str>) -> String {
        if let (Some(server), Some(owner)) = (&self.log_server, owner) {
            return format!("{server}/{node}/{id}/{id}/{}", segment(owner));
        }
        // A standby redirects the browser, so any ResourceManager that is up will do.
        let answering = self.managers.iter().find(|manager| self.managers.len() > 1 && is_listening(manager));
        let mut manager = answering.unwrap_or(&self.managers[0]).clone();
        // The node reaches a ResourceManager at such an address only if they share a machine.
        if is_wildcard(&manager.host) {
            manager.host = node.host.to_string();
        }
        format!("http://{manager}/cluster/logs/{}/{id}", segment(&node.to_string()))
    }
}

fn is_wildcard(host: &str) -> bool {
    host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

fn is_listening(address: &Address) -> bool {
    let mut resolved = (address.host.as_str(), address.port).to_socket_addrs().into_iter().flatten();
    resolved.any(|socket_address| TcpStream::connect_timeout(&socket_address, CONNECT_TIME_MAX).is_ok())
}
