//! How host names resolve on this machine. Every function here may block on a name lookup.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::{fmt, fs, io};

const HOSTS_FILE: &str = "/etc/hosts";
/// Debian's installer gives this address to the machine's own name.
const DEBIAN_OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// The addresses of `host`. There is at least one, and IPv4 comes first, as in Hadoop.
pub fn addresses_of(host: &str) -> io::Result<Vec<IpAddr>> {
    let mut addresses: Vec<_> = (host, 0).to_socket_addrs()?.map(|address| address.ip()).collect();
    if addresses.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it has no address"));
    }
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

/// Whether `ip` is one of this machine's addresses. Only the kernel's `EADDRNOTAVAIL` counts as a no.
pub fn is_local(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

pub fn machine_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// A name of this machine that resolves to loopback here, while other hosts know it by a real address.
#[derive(Clone, Debug)]
pub struct LoopbackName {
    name: String,
    ip: IpAddr,
}

impl LoopbackName {
    /// Returns `None` unless `host`, which resolves to `addresses`, is such a name. `localhost` and loopback
    /// addresses never are, since they are meant to be loopback.
    pub fn find(host: &str, addresses: &[IpAddr]) -> Option<Self> {
        let ip = *addresses.iter().find(|ip| ip.is_loopback())?;
        let is_localhost = host.to_lowercase().split(['.', '-']).any(|label| label.starts_with("localhost"));
        if is_localhost || host.parse::<IpAddr>().is_ok() {
            return None;
        }
        let is_own = ip == DEBIAN_OWN_ADDRESS || first_label(host) == first_label(&machine_name());
        is_own.then(|| Self { name: host.to_owned(), ip })
    }

    /// The machine's own name, if the hosts file gives it a loopback address.
    pub fn of_machine() -> Option<Self> {
        let name = machine_name();
        Self::find(&name, &[loopback_line(&name)?.ip])
    }

    /// The address to listen on so that both this machine and the others can connect.
    pub fn every_interface(&self) -> IpAddr {
        if self.ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
    }
}

impl fmt::Display for LoopbackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ip } = self;
        match loopback_line(name) {
            Some(HostsLine { number, text, .. }) => {
                write!(f, "the line {text:?} at {HOSTS_FILE}:{number} leads {name} to loopback")
            }
            None => write!(f, "{name} leads to the loopback address {ip}"),
        }
    }
}

struct HostsLine {
    number: usize,
    text: String,
    ip: IpAddr,
}

/// The first line of the hosts file that gives `name` a loopback address.
fn loopback_line(name: &str) -> Option<HostsLine> {
    let file = fs::read(HOSTS_FILE).ok()?;
    String::from_utf8_lossy(&file).lines().zip(1..).find_map(|(line, number)| {
        let words: Vec<_> = line.split('#').next()?.split_whitespace().collect();
        let (address, names) = words.split_first()?;
        let ip = address.parse().ok().filter(IpAddr::is_loopback)?;
        let has_name = names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        has_name.then(|| HostsLine { number, text: words.join(" "), ip })
    })
}

fn first_label(host: &str) -> String {
    host.split('.').next().unwrap_or_default().to_lowercase()
}
