//! `ResourceManagerAdministrationProtocol`: what `rmadmin` calls.

use std::pin::Pin;
use std::sync::Arc;

use mohair_model::NodeId;
use mohair_scheduler::LabelError;
use mohair_wire::convert::required;
use mohair_wire::proto::*;
use mohair_wire::{Exception, RemoteError, Server, methods};

use super::{Context, Reply, membership, refresh};
use crate::access::{self, Caller};
use crate::core::State;
use crate::failover::Role;
use crate::queue_files;

pub fn server(role: &Arc<Role>) -> Server<Arc<Role>, Caller> {
    Server::new(role.clone(), access::gate(role.settings.owner))
        .within(role.settings.port_limits.rpc)
        .route(methods::REFRESH_QUEUES, when_active(refresh_queues))
        .route(methods::REFRESH_NODES, when_active(membership::refresh))
        .route(methods::CHECK_DECOMMISSIONING, when_active(membership::draining))
        .route(methods::UPDATE_NODE_RESOURCE, when_active(membership::resize))
        .route(methods::REFRESH_GROUPS, when_active(refresh::groups))
        .route(methods::REFRESH_ADMINISTRATORS, when_active(refresh::administrators))
        .route(methods::REFRESH_PRIORITY_MAX, when_active(refresh::priority_max))
        .route(methods::GET_GROUPS, when_active(get_groups))
        .route(methods::ADD_LABELS, when_active(add_labels))
        .route(methods::REMOVE_LABELS, when_active(remove_labels))
        .route(methods::REPLACE_LABELS, when_active(replace_labels))
        .route(methods::GET_SERVICE_STATUS, async |role, _, _| Ok(role.service_status()))
        .route(methods::MONITOR_HEALTH, async |role, _, _| {
            role.check_health().await.map(|()| MonitorHealthResponse {})
        })
        .route(methods::MAKE_ACTIVE, async |role, caller, request| {
            role.require_administrator(&caller).await?;
            role.make_active(request.req_info.req_source()).await.map(|()| TransitionToActiveResponse {})
        })
        .route(methods::MAKE_STANDBY, async |role, caller, request| {
            role.require_administrator(&caller).await?;
            role.make_standby(request.req_info.req_source()).await.map(|()| TransitionToStandbyResponse {})
        })
}

type Pending<Response> = Pin<Box<dyn Future<Output = Reply<Response>> + Send>>;

/// A handler that a standby refuses.
fn when_active<Request, Response, Answer: Future<Output = Reply<Response>> + Send + 'static>(
    handler: impl Fn(Context, Caller, Request) -> Answer,
) -> impl Fn(Arc<Role>, Caller, Request) -> Pending<Response> {
    move |role, caller, request| {
        let answer = role.context().map(|context| handler(context, caller, request));
        Box::pin(async { answer?.await })
    }
}

async fn refresh_queues(
    context: Context,
    caller: Caller,
    _: RefreshQueuesRequest,
) -> Reply<RefreshQueuesResponse> {
    context.require_administrator(&caller).await?;
    queue_files::reload(&context).await.map(|()| RefreshQueuesResponse {})
}

async fn get_groups(
    context: Context,
    _: Caller,
    request: GetGroupsForUserRequest,
) -> Reply<GetGroupsForUserResponse> {
    Ok(GetGroupsForUserResponse { groups: context.groups.of(&request.user).await })
}

async fn add_labels(
    context: Context,
    caller: Caller,
    request: AddToClusterNodeLabelsRequest,
) -> Reply<AddToClusterNodeLabelsResponse> {
    context.require_administrator(&caller).await?;
    let add = move |state: &mut State| {
        let mut labels = request.node_labels.iter();
        let added = state.cluster.change_scheduler(|it| {
            labels.try_for_each(|label| it.add_label(label.name(), label.is_exclusive()))
        });
        added.map(|()| AddToClusterNodeLabelsResponse {}).map_err(refused)
    };
    change_labels(&context, add).await
}

/// Stores them even after an error, which may have come halfway.
async fn change_labels<T: Send + 'static>(
    context: &Context,
    change: impl FnOnce(&mut State) -> Reply<T> + Send + 'static,
) -> Reply<T> {
    let saved = |state: &mut State| {
        let result = change(state);
        state.save_labels();
        result
    };
    context.core.change(saved).await
}

async fn remove_labels(
    context: Context,
    caller: Caller,
    request: RemoveFromClusterNodeLabelsRequest,
) -> Reply<RemoveFromClusterNodeLabelsResponse> {
    context.require_administrator(&caller).await?;
    let remove = move |state: &mut State| {
        for label in request.node_labels {
            state.cluster.change_scheduler(|scheduler| scheduler.remove_label(&label)).map_err(refused)?;
            state.node_labels.retain(|_, given| *given != label);
        }
        Ok(RemoveFromClusterNodeLabelsResponse {})
    };
    change_labels(&context, remove).await
}

async fn replace_labels(
    context: Context,
    caller: Caller,
    request: ReplaceLabelsOnNodeRequest,
) -> Reply<ReplaceLabelsOnNodeResponse> {
    context.require_administrator(&caller).await?;
    let read = |entry: &NodeIdToLabels| match &entry.node_labels[..] {
        [] | [_] => Ok((required(&entry.node_id)?, entry.node_labels.concat())),
        many => Err(Exception::Yarn.with(format!("A node can have one label, not {}", many.join(", ")))),
    };
    let changes: Vec<(NodeId, String)> = request.node_to_labels.iter().map(read).collect::<Reply<_>>()?;
    change_labels(&context, move |state| relabel(state, changes, request.fail_on_unknown_nodes())).await
}

/// All of the changes, or on an error none. Port 0 stands for every node of a host.
fn relabel(
    state: &mut State,
    changes: Vec<(NodeId, String)>,
    must_exist: bool,
) -> Reply<ReplaceLabelsOnNodeResponse> {
    let covers = |named: &NodeId, node: &NodeId| {
        named.host == node.host && (named.port == 0 || named.port == node.port)
    };
    let active = state.cluster.nodes().filter(|(_, node)| node.state.is_active());
    let (nodes, labels): (Vec<NodeId>, _) =
        (active.map(|(id, _)| id.clone()).collect(), state.cluster.scheduler().labels());
    for (named, label) in &changes {
        if !labels.iter().any(|known| *known.label == **label) {
            return Err(refused(LabelError::Unknown(label.clone())));
        }
        if must_exist && !nodes.iter().any(|node| covers(named, node)) {
            return Err(Exception::Yarn.with(format!("No label was changed, since node {named} is unknown")));
        }
    }
    for (named, label) in changes {
        for node in nodes.iter().filter(|node| covers(&named, node)) {
            state
                .cluster
                .change_scheduler(|scheduler| scheduler.set_node_label(node, &label))
                .map_err(refused)?;
        }
        state.node_labels.retain(|node, _| !covers(&named, node));
        state.node_labels.insert(named, label);
    }
    Ok(ReplaceLabelsOnNodeResponse {})
}

fn refused(error: LabelError) -> RemoteError {
    Exception::Yarn.with(error)
}
