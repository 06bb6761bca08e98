//! The entries of one include or exclude file, and which of them matches a node.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use mohair_model::NodeId;

use super::Exclusion;
use crate::host_names::{LoopbackName, addresses_of, is_local};
use crate::value::Address;

/// How long the addresses of the listed names are remembered. Without that, a cluster's start would look up
/// every name once for each node.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct HostList {
    /// The entries by host name, address or `host:port`, in lower case.
    entries: BTreeMap<String, Exclusion>,
    lookups: Mutex<Lookups>,
}

#[derive(Debug, Default)]
struct Lookups {
    time: Option<Instant>,
    /// The resolved hosts, by the text of their entry.
    hosts: HashMap<String, ListedHost>,
}

#[derive(Debug)]
struct ListedHost {
    addresses: Vec<IpAddr>,
    /// Whether the name is this machine's and resolves to loopback here. It then stands for the machine's
    /// real addresses.
    is_this_machine: bool,
    /// The port, or zero for every node of the host.
    port: u16,
}

impl HostList {
    pub(super) fn insert(&mut self, name: &str, exclusion: Exclusion) {
        self.entries.insert(name.to_lowercase(), exclusion);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entry for `node`, whose host resolves to `addresses`. It may block on name lookups.
    pub(super) fn find(&self, node: &NodeId, addresses: &[IpAddr]) -> Option<Exclusion> {
        let hosts = addresses.iter().map(IpAddr::to_string).chain([node.host.to_lowercase()]);
        let mut names = hosts.flat_map(|host| [format!("{host}:{}", node.port), host]);
        let written = names.find_map(|name| self.entries.get(&name));
        written.or_else(|| self.find_by_address(node.host.parse().ok()?, node.port)).cloned()
    }

    /// The entry whose name resolves to `ip`, for a node that registered with its IP address.
    fn find_by_address(&self, ip: IpAddr, port: u16) -> Option<&Exclusion> {
        let mut lookups = self.lookups.lock().unwrap_or_else(PoisonError::into_inner);
        if lookups.time.is_none_or(|time| time.elapsed() > LOOKUP_LIFETIME) {
            // A name that does not resolve for the moment keeps its earlier addresses.
            let found =
                self.entries.keys().filter_map(|entry| Some((entry.clone(), ListedHost::look_up(entry)?)));
            lookups.hosts.extend(found);
            lookups.time = Some(Instant::now());
        }
        let is_here = is_local(ip);
        let matches_node = |host: &ListedHost| {
            (host.addresses.contains(&ip) || host.is_this_machine && is_here)
                && [0, port].contains(&host.port)
        };
        let (entry, _) =
            lookups.hosts.iter().filter(|(_, host)| matches_node(host)).max_by_key(|&(entry, _)| entry)?;
        self.entries.get(entry)
    }
}

impl ListedHost {
    fn look_up(entry: &str) -> Option<Self> {
        let Address { host, port } = Address::parse(entry, 0)?;
        let addresses = addresses_of(&host).ok()?;
        Some(Self { is_this_machine: LoopbackName::find(&host, &addresses).is_some(), addresses, port })
    }
}
