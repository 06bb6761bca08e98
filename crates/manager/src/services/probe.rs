//! Tries a node's container port as a master would, and sets the node aside while that fails.
//!
//! A node's heartbeats show only that it can reach the ResourceManager, and not that anybody can reach it.

use std::time::Duration;

use mohair_model::NodeId;
use mohair_wire::convert::required;
use mohair_wire::proto::{MohairProbeNodeRequest, MohairProbeNodeResponse};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Context, Reply, lengths};
use crate::access::Caller;
use crate::core::State;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(2);
const INTERVAL_MIN: Duration = Duration::from_secs(5);
/// So that a cluster of any size is probed at most a hundred times a second.
const INTERVAL_PER_NODE: Duration = Duration::from_millis(10);

pub async fn probe_node(
    context: Context,
    _: Caller,
    request: MohairProbeNodeRequest,
) -> Reply<MohairProbeNodeResponse> {
    let id: NodeId = required(&request.node_id)?;
    lengths::check("The node's fault", request.fault(), lengths::URL)?;
    let node = id.clone();
    let look = move |State { cluster, .. }: &mut State| {
        Ok((cluster.node(&node).is_some_and(|node| node.state.is_active()), cluster.registered_node_count()))
    };
    let (is_registered, nodes) = context.core.at_once(look).await?;
    let fault = match request.fault {
        None if is_registered => fault_of(&id).await,
        known => known,
    };
    let reason = fault.clone();
    let record = move |State { cluster, .. }: &mut State| {
        cluster.set_unreachable(&id, reason);
        Ok(())
    };
    context.core.at_once(record).await?;
    let interval = INTERVAL_PER_NODE.saturating_mul(nodes.try_into().unwrap_or(u32::MAX)).max(INTERVAL_MIN);
    Ok(MohairProbeNodeResponse { fault, interval_ms: interval.as_millis().try_into().ok() })
}

/// Why the node's port takes no connection. One failure may be a pause of this process, so it tries twice.
async fn fault_of(id: &NodeId) -> Option<String> {
    connect(id).await.err()?;
    let cause = connect(id).await.err()?;
    Some(format!("the ResourceManager cannot reach it at {id}: {cause}"))
}

async fn connect(id: &NodeId) -> Result<(), String> {
    match timeout(CONNECT_TIME_MAX, TcpStream::connect((&*id.host, id.port))).await {
        Ok(connected) => connected.map(drop).map_err(|error| error.to_string()),
        Err(_) => Err(format!("no answer within {} s", CONNECT_TIME_MAX.as_secs())),
    }
}
