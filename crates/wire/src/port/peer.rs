//! Which user is at the other end of a connection on this machine, according to the kernel.

use std::io;
use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: u32 = 72;

/// The fields of a kernel socket that matter here.
struct Socket {
    state: u8,
    uid: u32,
    inode: u64,
}

/// The owner of the socket at `peer` that is connected to ours at `local`.
///
/// `None` if that socket is not on this machine, or no process holds it any more.
pub fn loopback_peer_uid(local: SocketAddr, peer: SocketAddr) -> Option<u32> {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let local = canonical(local);
    let peer = canonical(peer);
    if !peer.ip().is_loopback() {
        return None;
    }
    let socket = ask_kernel(peer, local).ok().or_else(|| search_proc(peer, local))?;
    // A closed socket lingers with uid 0, and must not pass for root's.
    (socket.state == TCP_ESTABLISHED && socket.inode != 0).then_some(socket.uid)
}

/// Looks the socket up through sock_diag(7), which costs the same however many sockets there are.
fn ask_kernel(source: SocketAddr, destination: SocketAddr) -> io::Result<Socket> {
    let family = if source.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let mut request = Vec::new();
    // nlmsghdr: length, type, flags, sequence and port.
    request.put_u32_ne(REQUEST_BYTES);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST);
    request.put_u64(0);
    // inet_diag_req_v2: family, protocol, no extensions, every state.
    request.put_slice(&[family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    request.put_u32(u32::MAX);
    // inet_diag_sockid: ports, addresses, any interface, no cookie.
    request.put_u16(source.port());
    request.put_u16(destination.port());
    for address in [source, destination] {
        let octets = octets(address.ip());
        request.put_slice(&octets);
        request.put_bytes(0, 16 - octets.len());
    }
    request.put_u32(0);
    request.put_u64(u64::MAX);

    let kernel = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&kernel, &request, SendFlags::empty())?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    if length < HEADER_BYTES + 72 || reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    // inet_diag_msg: the state is its second byte, and it ends with the uid and the inode.
    let message = &reply[HEADER_BYTES..];
    let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| message[at + index]));
    Ok(Socket { state: message[1], uid: word(64), inode: word(68).into() })
}

/// Scans the tables in `/proc/net`. This is slow, and only for kernels built without sock_diag.
fn search_proc(source: SocketAddr, destination: SocketAddr) -> Option<Socket> {
    let search = |table: &str, ip_of: fn(IpAddr) -> IpAddr| {
        let spell = |address: SocketAddr| {
            let octets = octets(ip_of(address.ip()));
            let words = octets.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
            format!("{}:{:04X}", words.collect::<String>(), address.port())
        };
        let endpoints = format!(" {} {} ", spell(source), spell(destination));
        let table = std::fs::read_to_string(table).ok()?;
        let fields: Vec<_> =
            table.lines().find(|line| line.contains(&endpoints))?.split_whitespace().collect();
        let state = u8::from_str_radix(fields.get(3)?, 16).ok()?;
        Some(Socket { state, uid: fields.get(7)?.parse().ok()?, inode: fields.get(9)?.parse().ok()? })
    };
    // Java reaches IPv4 addresses from IPv6 sockets.
    let mapped = |ip| if let IpAddr::V4(ip) = ip { ip.to_ipv6_mapped().into() } else { ip };
    search("/proc/net/tcp", |ip| ip).or_else(|| search("/proc/net/tcp6", mapped))
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_names_its_user_and_a_closed_one_nobody() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, peer) = listener.accept().unwrap();
        let local = accepted.local_addr().unwrap();
        let uid = rustix::process::geteuid().as_raw();
        assert_eq!(loopback_peer_uid(local, peer), Some(uid));
        assert_eq!(search_proc(peer, local).map(|socket| socket.uid), Some(uid));
        drop(client);
        assert_eq!(loopback_peer_uid(local, peer), None);
    }
}
