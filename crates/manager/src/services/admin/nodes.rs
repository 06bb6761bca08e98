//! Decommissions, recommissions and resizes nodes.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use mohair_auth::Caller;
use mohair_conf::HostLists;
use mohair_lifecycle::Refusal;
use mohair_model::{MEMORY, NodeId, NodeState, VCORES};
use mohair_wire::convert::required;
use mohair_wire::proto::{
    CheckForDecommissioningNodesRequest, CheckForDecommissioningNodesResponse, DecommissionType,
    NodeResourceMap, RefreshNodesRequest, RefreshNodesResponse, UpdateNodeResourceRequest,
    UpdateNodeResourceResponse,
};

use super::AdminService;
use crate::core::{CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::membership::exclusions;

/// Reads the include and exclude files again, and applies them. A bad file changes nothing.
pub async fn refresh(
    service: Arc<AdminService>,
    caller: Caller,
    request: RefreshNodesRequest,
) -> Result<RefreshNodesResponse> {
    service.require_administrator(&caller).await?;
    let mut hosts = service.membership.lock_for_refresh().await;
    // As in Hadoop, a forced refresh ends the drains that are under way, and reads no file.
    if request.decommission_type() != DecommissionType::Forceful {
        let conf = service.settings.conf.reload().map_err(not_reloaded)?;
        *hosts = HostLists::read(&conf).map_err(not_reloaded)?.into();
    }
    // A node that has not returned since a restart is included, so that it drains with this call's timeout.
    let is_member = |state: NodeState| state.is_active() || state == NodeState::New;
    let nodes = exclusions(&hosts, nodes_where(&service, is_member).await?).await?;

    let is_graceful = request.decommission_type() == DecommissionType::Graceful;
    let seconds = request.decommission_timeout.unwrap_or(service.settings.drain_seconds);
    let timeout = seconds.try_into().ok().map(Duration::from_secs);
    let apply = move |state: &mut CoreState| {
        for (node, exclusion) in nodes {
            match exclusion {
                None => state.cluster.recommission(&node),
                Some(exclusion) if is_graceful => {
                    state.drain(&node, &exclusion.reason, exclusion.timeout.unwrap_or(timeout));
                }
                Some(exclusion) => state.cluster.decommission(&node, &exclusion.reason),
            }
        }
        Ok(RefreshNodesResponse {})
    };
    service.core.run(WaitFor::CommitOrOutage, apply).await
}

pub async fn draining(
    service: Arc<AdminService>,
    caller: Caller,
    _: CheckForDecommissioningNodesRequest,
) -> Result<CheckForDecommissioningNodesResponse> {
    service.require_administrator(&caller).await?;
    let nodes = nodes_where(&service, |state| state == NodeState::Decommissioning).await?;
    Ok(CheckForDecommissioningNodesResponse { decommissioning_nodes: nodes.iter().map(Into::into).collect() })
}

/// Makes all of the changes, or on an error none.
pub async fn resize(
    service: Arc<AdminService>,
    caller: Caller,
    request: UpdateNodeResourceRequest,
) -> Result<UpdateNodeResourceResponse> {
    service.require_administrator(&caller).await?;
    let read = |entry: NodeResourceMap| {
        let node = required(&entry.node_id)?;
        let option = entry.resource_option.unwrap_or_default();
        if option.over_commit_timeout.is_some_and(|seconds| seconds >= 0) {
            return Err(Error::OverCommitTimeout);
        }
        let size = option.resource.unwrap_or_default().amounts(service.settings.types())?;
        if size.at_least_zero() != size {
            return Err(Error::NegativeNodeSize(node));
        }
        Ok((node, size))
    };
    let mut changes: Vec<_> = request.node_resource_map.into_iter().map(read).collect::<Result<_>>()?;
    let apply = move |CoreState { cluster, .. }: &mut CoreState| {
        for (node, size) in &mut changes {
            let view = cluster.node_view(node).filter(|view| view.state.is_active());
            let view = view.ok_or_else(|| Refusal::UnknownNode(node.clone()))?;
            // The usual form of the command gives only memory and vcores, and must not take away GPUs.
            let merged = size.zip(&view.details.capacity, |new, old| if new == 0 { old } else { new });
            *size = merged.with(MEMORY, size.memory_mb()).with(VCORES, size.vcores_milli());
        }
        for (node, size) in changes {
            cluster.resize_node(&node, size)?;
        }
        Ok(UpdateNodeResourceResponse {})
    };
    service.core.run(WaitFor::CommitOrOutage, apply).await
}

async fn nodes_where(service: &AdminService, is_wanted: fn(NodeState) -> bool) -> Result<Vec<NodeId>> {
    let list = move |CoreState { cluster, .. }: &mut CoreState| {
        Ok(cluster.nodes().filter(|(_, node)| is_wanted(node.state)).map(|(id, _)| id.clone()).collect())
    };
    service.core.run(WaitFor::CommitOrOutage, list).await
}

fn not_reloaded(cause: impl Display) -> Error {
    Error::NotReloaded { what: "nodes", cause: cause.to_string() }
}
