//! Adds and removes node labels, and gives them to nodes.

use std::sync::Arc;

use mohair_auth::Caller;
use mohair_model::NodeId;
use mohair_scheduler::LabelError;
use mohair_wire::convert::required;
use mohair_wire::proto::{
    AddToClusterNodeLabelsRequest, AddToClusterNodeLabelsResponse, NodeIdToLabels,
    RemoveFromClusterNodeLabelsRequest, RemoveFromClusterNodeLabelsResponse, ReplaceLabelsOnNodeRequest,
    ReplaceLabelsOnNodeResponse,
};

use super::AdminService;
use crate::core::{CoreState, WaitFor};
use crate::error::{Error, Result};

pub async fn add(
    service: Arc<AdminService>,
    caller: Caller,
    request: AddToClusterNodeLabelsRequest,
) -> Result<AddToClusterNodeLabelsResponse> {
    service.require_administrator(&caller).await?;
    let add = move |state: &mut CoreState| {
        let mut labels = request.node_labels.iter();
        state.cluster.change_scheduler(|scheduler| {
            labels.try_for_each(|label| scheduler.add_label(label.name(), label.is_exclusive()))
        })?;
        Ok(AddToClusterNodeLabelsResponse {})
    };
    change_and_save(&service, add).await
}

pub async fn remove(
    service: Arc<AdminService>,
    caller: Caller,
    request: RemoveFromClusterNodeLabelsRequest,
) -> Result<RemoveFromClusterNodeLabelsResponse> {
    service.require_administrator(&caller).await?;
    let remove = move |state: &mut CoreState| {
        for label in request.node_labels {
            state.cluster.change_scheduler(|scheduler| scheduler.remove_label(&label))?;
            state.node_labels.retain(|_, given| *given != label);
        }
        Ok(RemoveFromClusterNodeLabelsResponse {})
    };
    change_and_save(&service, remove).await
}

pub async fn replace(
    service: Arc<AdminService>,
    caller: Caller,
    request: ReplaceLabelsOnNodeRequest,
) -> Result<ReplaceLabelsOnNodeResponse> {
    service.require_administrator(&caller).await?;
    let read = |entry: &NodeIdToLabels| match &entry.node_labels[..] {
        [] | [_] => Ok((required(&entry.node_id)?, entry.node_labels.concat())),
        several => Err(Error::SeveralLabels(several.to_vec())),
    };
    let changes = request.node_to_labels.iter().map(read).collect::<Result<_>>()?;
    change_and_save(&service, move |state| relabel(state, changes, request.fail_on_unknown_nodes())).await?;
    Ok(ReplaceLabelsOnNodeResponse {})
}

/// Stores the labels even after an error, because `change` may have failed halfway.
async fn change_and_save<T: Send + 'static>(
    service: &AdminService,
    change: impl FnOnce(&mut CoreState) -> Result<T> + Send + 'static,
) -> Result<T> {
    let task = |state: &mut CoreState| {
        let result = change(state);
        state.save_labels();
        result
    };
    service.core.run(WaitFor::Commit, task).await
}

/// Makes all of the changes, or on an error none. Port 0 stands for every node of a host.
fn relabel(state: &mut CoreState, changes: Vec<(NodeId, String)>, must_exist: bool) -> Result<()> {
    let covers = |named: &NodeId, node: &NodeId| {
        named.host == node.host && (named.port == 0 || named.port == node.port)
    };
    let active = state.cluster.nodes().filter(|(_, node)| node.state.is_active());
    let nodes: Vec<NodeId> = active.map(|(id, _)| id.clone()).collect();
    let labels = state.cluster.scheduler().labels();
    for (named, label) in &changes {
        if !labels.iter().any(|known| *known.label == **label) {
            return Err(LabelError::Unknown(label.clone()).into());
        }
        if must_exist && !nodes.iter().any(|node| covers(named, node)) {
            return Err(Error::LabelForUnknownNode(named.clone()));
        }
    }
    for (named, label) in changes {
        for node in nodes.iter().filter(|node| covers(&named, node)) {
            state.cluster.change_scheduler(|scheduler| scheduler.set_node_label(node, &label))?;
        }
        state.node_labels.retain(|node, _| !covers(&named, node));
        state.node_labels.insert(named, label);
    }
    Ok(())
}
