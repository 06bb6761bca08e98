//! Tries a node's container port as a master would, and sets the node aside while that fails.
//!
//! A node's heartbeats show only that it can reach the ResourceManager, and not that anybody can reach it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mohair_model::NodeId;

use mohair_wire::convert::required;
use mohair_wire::proto::{MohairProbeNodeRequest, MohairProbeNodeResponse};
use rustix::io::Errno;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::lengths;
use crate::core::{Core, CoreState, WaitFor};
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const INTERVAL_MIN: Duration = Duration::from_secs(5);
/// The interval grows with the cluster, so that there are at most a hundred probes a second.
const INTERVAL_PER_NODE: Duration = Duration::from_millis(10);
/// These errors mean that this process or its machine lacks something. They say nothing about the node.
const OWN_ERRORS: [Errno; 7] = [
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
    Errno::NOBUFS,
    Errno::NOSPC,
    Errno::AGAIN,
    Errno::ADDRNOTAVAIL,
];

pub async fn probe_node(core: &Core, request: MohairProbeNodeRequest) -> Result<MohairProbeNodeResponse> {
    let id: NodeId = required(&request.node_id)?;
    lengths::check("The node's fault", request.fault(), lengths::URL)?;
    let node = id.clone();
    let look = move |CoreState { cluster, .. }: &mut CoreState| {
        Ok((cluster.node(&node).is_some_and(|node| node.state.is_active()), cluster.registered_node_count()))
    };
    let (is_registered, nodes) = core.run(WaitFor::Nothing, look).await?;
    let fault = match request.fault {
        None if is_registered => {
            fault_of(&id).await.map_err(|cause| Error::CannotProbe { node: id.clone(), cause })?
        }
        known => known,
    };
    let reason = fault.clone();
    let record = move |CoreState { cluster, .. }: &mut CoreState| {
        cluster.set_unreachable(&id, reason);
        Ok(())
    };
    core.run(WaitFor::Nothing, record).await?;
    let interval = INTERVAL_PER_NODE.saturating_mul(nodes.try_into().unwrap_or(u32::MAX)).max(INTERVAL_MIN);
    Ok(MohairProbeNodeResponse { fault, interval_ms: interval.as_millis().try_into().ok() })
}

/// Says why the node's port takes no connection, if it takes none. An `Err`, such as a failed name lookup, is
/// the ResourceManager's own fault.
async fn fault_of(id: &NodeId) -> io::Result<Option<String>> {
    let addresses = Vec::from_iter(lookup_host((&*id.host, id.port)).await?);
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    // One failure may be a pause of this process, so each address is tried twice.
    for &address in addresses.iter().chain(&addresses) {
        match connect(address).await {
            Ok(()) => return Ok(None),
            Err(error) if is_own(&error) => outcome = outcome.or(Err(error)),
            Err(cause) => outcome = Ok(Some(format!("the ResourceManager cannot reach it at {id}: {cause}"))),
        }
    }
    outcome
}

async fn connect(address: SocketAddr) -> io::Result<()> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
        Ok(connected) => connected.map(drop),
        Err(_) => Err(io::Error::other(format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()))),
    }
}

fn is_own(error: &io::Error) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| OWN_ERRORS.contains(&errno))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn a_closed_port_counts_against_the_node_and_the_managers_own_errors_do_not() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let id = NodeId::new("127.0.0.1", socket.local_addr().unwrap().port());
        assert!(fault_of(&id).await.unwrap().unwrap().contains("refused"));
        let _listener = socket.listen(1).unwrap();
        assert_eq!(fault_of(&id).await.unwrap(), None);

        // The lookup of this name fails before any resolver is asked.
        fault_of(&NodeId::new("a\0b", 1)).await.unwrap_err();
        assert!(is_own(&Errno::MFILE.into()) && !is_own(&Errno::NETUNREACH.into()));
    }
}
