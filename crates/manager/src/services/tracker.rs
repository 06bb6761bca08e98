//! The nodes' port: Hadoop's `ResourceTracker`. Nodes register, report their status, and are told what to do.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mohair_auth::Caller;
use mohair_conf::DEFAULT_RACK;
use mohair_lifecycle::{
    Health, Heartbeat, HeartbeatReply, NodeDetails, NodeInventory, PollTopic, Refusal, Utilization,
};
use mohair_model::{
    Allocation, ContainerId, Exit, NodeId, NodeState, ReportedState, ResourceTypes, Timestamp,
};
use mohair_wire::convert::{WireId, required};
use mohair_wire::fast_path::SplitHeartbeat;
use mohair_wire::proto::*;
use mohair_wire::{Authenticator, Parts, Server, long_poll_time, methods};

use super::{lengths, log_uploads, probe};
use crate::applications::Applications;
use crate::core::{Core, CoreState, WaitFor};
use crate::error::{Error, Result};
use crate::keys::KeyKind;
use crate::membership::{Membership, exclusions};
use crate::settings::Settings;
use crate::tokens::Tokens;

/// About how many bytes a container's id takes on the wire, so that a reply's buffer seldom has to grow.
const ID_BYTES: usize = 32;

/// The state of the nodes' port during one term.
#[derive(Debug)]
pub struct TrackerService {
    pub core: Arc<Core>,
    pub applications: Applications,
    pub tokens: Arc<Tokens>,
    pub membership: Arc<Membership>,
    pub settings: Arc<Settings>,
}

pub fn server(service: &Arc<TrackerService>) -> Server<Arc<TrackerService>, Caller, Error> {
    Server::new(service.clone(), Authenticator::for_users(service.settings.owner_uid))
        .with_error()
        .with_limits(service.settings.port_limits.rpc)
        .route(methods::REGISTER_NODE, register)
        .route_with_reader(methods::NODE_HEARTBEAT, SplitHeartbeat::take, heartbeat)
        .route(methods::AWAIT_NODE_NEWS, long_poll)
        .route(methods::PROBE_NODE, async |service, _, request| {
            probe::probe_node(&service.core, request).await
        })
        .route(methods::UNREGISTER_NODE, unregister)
}

async fn register(
    service: Arc<TrackerService>,
    _: Caller,
    request: RegisterNodeManagerRequest,
) -> Result<RegisterNodeManagerResponse> {
    let id = required(&request.node_id)?;
    let types = service.settings.types();
    let enforcement = request.enforcement.clone().unwrap_or_default();
    lengths::check("The node's host", &id.host, lengths::NAME)?;
    for text in [request.nm_version(), enforcement.summary(), enforcement.shortfall()] {
        lengths::check("The node's description of itself", text, lengths::URL)?;
    }
    let capacity = request.resource.clone().unwrap_or_default().known_amounts(types).at_least_zero();
    let minimum = &service.settings.policy.sizing.minimum;
    if capacity.memory_mb() < minimum.memory_mb() || capacity.vcores_milli() < minimum.vcores_milli() {
        let offered = types.describe(&capacity);
        let smallest = types.describe(minimum);
        let refusal = format!(
            "Node {id} offers {offered}, which is less than the smallest container, {smallest}; \
             see yarn.scheduler.minimum-allocation-mb and -vcores"
        );
        return Ok(refuse_registration(refusal));
    }
    let hosts = service.membership.lock_for_registration().await;
    let exclusion = exclusions(&hosts, vec![id.clone()]).await?.pop().and_then(|(_, exclusion)| exclusion);
    let mut drain = None;
    if let Some(exclusion) = exclusion {
        // A draining node may register again to finish its work. After a restart, any absent node may have been draining.
        let id_to_find = id.clone();
        let state_of_node = move |state: &mut CoreState| {
            Ok((state.cluster.node(&id_to_find).map(|node| node.state), state.stored_drain(&id_to_find)))
        };
        match service.core.run(WaitFor::CommitOrOutage, state_of_node).await? {
            (Some(NodeState::Decommissioning), _) => {}
            (Some(NodeState::New), stored_drain) => {
                let default_timeout = service.settings.drain_seconds.try_into().ok().map(Duration::from_secs);
                let timeout = stored_drain.map_or(default_timeout, |drain| drain.timeout());
                drain = Some((exclusion.reason, exclusion.timeout.unwrap_or(timeout)));
            }
            _ => {
                return Ok(refuse_registration(format!(
                    "Node {id} may not join: it is {}",
                    exclusion.reason
                )));
            }
        }
    }

    let details = NodeDetails {
        http_port: request.http_port().try_into().unwrap_or(0),
        rack: rack_of(&service, id.host.to_string()).await,
        capacity,
        version: request.nm_version().to_owned(),
        enforces: request.enforcement.as_ref().map(|enforcement| enforcement.summary().to_owned()),
        shortfall: request.enforcement.and_then(|enforcement| enforcement.shortfall),
    };
    let inventory = NodeInventory {
        allocations: read_allocations(&request.container_statuses, &id, types),
        applications: request.running_applications.iter().filter_map(WireId::read).collect(),
    };
    let containers = request
        .container_statuses
        .into_iter()
        .filter_map(|status| as_container_status(status).reported_state());
    let status = read_status(request.node_status.unwrap_or_default(), containers.collect());
    let register = move |state: &mut CoreState| {
        let label = state.label_of(&id);
        state.cluster.register_node(id.clone(), details, label, status, &inventory);
        if let Some((reason, timeout)) = drain {
            state.drain(&id, &reason, timeout);
        }
        Ok(state.cluster.uptime())
    };
    let uptime = service.core.run(WaitFor::CommitOrOutage, register).await?;
    // A node keeps the last two keys that it was given. It gets the current key now, and any next key with its
    // first heartbeat.
    let current = |kind| Some(service.tokens.with_ring(kind, |ring| (&ring.current).into()));
    Ok(RegisterNodeManagerResponse {
        container_token_master_key: current(KeyKind::Container),
        nm_token_master_key: current(KeyKind::Node),
        node_action: Some(NodeAction::Normal.into()),
        rm_identifier: Some(service.tokens.manager_id),
        rm_version: Some(mohair_wire::HADOOP_VERSION.to_owned()),
        owner_uid: service.settings.owner_uid,
        uptime_ms: Some(uptime.0),
        ..Default::default()
    })
}

fn refuse_registration(refusal: String) -> RegisterNodeManagerResponse {
    tracing::warn!("{refusal}");
    let node_action = Some(NodeAction::Shutdown.into());
    RegisterNodeManagerResponse { node_action, diagnostics_message: Some(refusal), ..Default::default() }
}

async fn heartbeat(
    service: Arc<TrackerService>,
    _: Caller,
    SplitHeartbeat { containers, rest: request }: SplitHeartbeat,
) -> Result<Parts<NodeHeartbeatResponse>> {
    let status = request.node_status.unwrap_or_default();
    let id = required(&status.node_id)?;
    let heartbeat = read_status(status, containers);
    let has_outcome = log_uploads::record(
        &service.core,
        &service.applications,
        &id,
        request.log_aggregation_reports_for_apps,
    )
    .await?;
    let heartbeat =
        move |state: &mut CoreState| Ok((state.cluster.heartbeat(&id, heartbeat), state.cluster.uptime()));
    let (reply, uptime) = service.core.run(WaitFor::Nothing, heartbeat).await?;
    // A node forgets the outcome of an upload at any reply, even one that dismisses it.
    if has_outcome || reply.as_ref().is_ok_and(|reply| reply.awaits_store) {
        service.core.run(WaitFor::CommitOrOutage, |_| Ok(())).await?;
    }
    let reply = match reply {
        Ok(reply) => reply,
        Err(refusal) => return Ok(methods::NODE_HEARTBEAT.begin_reply(&refuse_heartbeat(&refusal), 0)),
    };
    let unless_known = |kind, known: Option<MasterKey>| {
        let is_known = |id| known.is_some_and(|key| key.key_id() == id);
        service.tokens.with_ring(kind, |ring| (!is_known(ring.newest().id())).then(|| ring.newest().into()))
    };
    let rest = NodeHeartbeatResponse {
        container_token_master_key: unless_known(
            KeyKind::Container,
            request.last_known_container_token_master_key,
        ),
        nm_token_master_key: unless_known(KeyKind::Node, request.last_known_nm_token_master_key),
        uptime_ms: Some(uptime.0),
        ..write_heartbeat_reply(&service, &reply)
    };
    let mut response = methods::NODE_HEARTBEAT.begin_reply(&rest, ID_BYTES * reply.acknowledged.len());
    response.add_acknowledged(&reply.acknowledged);
    Ok(response)
}

/// A decommissioned node is told to shut down, and any other to register again.
fn refuse_heartbeat(refusal: &Refusal) -> NodeHeartbeatResponse {
    let action =
        if matches!(refusal, Refusal::NodeDismissed(_)) { NodeAction::Shutdown } else { NodeAction::Resync };
    NodeHeartbeatResponse {
        node_action: Some(action.into()),
        diagnostics_message: Some(refusal.to_string()),
        ..Default::default()
    }
}

async fn long_poll(
    service: Arc<TrackerService>,
    _: Caller,
    request: MohairAwaitNodeNewsRequest,
) -> Result<MohairNews> {
    Ok(service
        .core
        .long_poll(PollTopic::Node(required(&request.node_id)?), long_poll_time(request.wait_ms()))
        .await)
}

async fn unregister(
    service: Arc<TrackerService>,
    _: Caller,
    request: UnRegisterNodeManagerRequest,
) -> Result<UnRegisterNodeManagerResponse> {
    let id = required(&request.node_id)?;
    let unregister = move |state: &mut CoreState| {
        state.cluster.unregister_node(&id);
        Ok(UnRegisterNodeManagerResponse {})
    };
    service.core.run(WaitFor::CommitOrOutage, unregister).await
}

/// Finding a rack may run the site's topology script, which blocks. A host that it cannot place gets the default.
async fn rack_of(service: &Arc<TrackerService>, host: String) -> String {
    if service.settings.racks.is_one_rack() {
        return DEFAULT_RACK.to_owned();
    }
    let service = service.clone();
    let resolve = move || {
        service.settings.racks.resolve(&[&host]).inspect_err(|error| tracing::warn!("{error}")).ok()?.pop()
    };
    tokio::task::spawn_blocking(resolve).await.ok().flatten().unwrap_or_else(|| DEFAULT_RACK.to_owned())
}

fn read_allocations(statuses: &[NmContainerStatus], node: &NodeId, types: &ResourceTypes) -> Vec<Allocation> {
    let mut allocations =
        Vec::from_iter(statuses.iter().filter_map(|status| status.allocation(node.clone(), types)));
    // Equal sizes are shared, as the scheduler shares them, so that a recovered cluster takes no more memory.
    let mut sizes = HashSet::new();
    for allocation in &mut allocations {
        match sizes.get(&allocation.size) {
            Some(known) => allocation.size = Arc::clone(known),
            None => _ = sizes.insert(allocation.size.clone()),
        }
    }
    allocations
}

/// A registration describes containers in another message than a heartbeat does, with the same fields for their state.
fn as_container_status(status: NmContainerStatus) -> ContainerStatus {
    ContainerStatus {
        container_id: status.container_id,
        state: status.container_state,
        diagnostics: status.diagnostics,
        exit_status: status.container_exit_status,
        exit_cause: status.exit_cause,
        usage: status.usage,
        ..Default::default()
    }
}

fn read_status(status: NodeStatus, containers: Vec<(ContainerId, ReportedState)>) -> Heartbeat {
    let health = |health: &NodeHealthStatus| Health {
        is_unhealthy: !health.is_node_healthy(),
        keeps_containers: health.keeps_containers(),
        report: health.health_report().to_owned(),
        checked: Timestamp(health.last_health_report_time()),
    };
    let utilization = |used: ResourceUtilization| Utilization {
        memory_mb: used.pmem(),
        virtual_memory_mb: used.vmem(),
        cores: used.cpu(),
    };
    let measured =
        status.node_utilization.map(|node| [node, status.containers_utilization.unwrap_or_default()]);
    Heartbeat {
        response_id: status.response_id(),
        containers,
        health: status.node_health_status.as_ref().map(health),
        utilization: measured.map(|both| both.map(utilization)),
    }
}

/// Writes all of a reply but its acknowledged exits, which take the fast path.
fn write_heartbeat_reply(service: &TrackerService, reply: &HeartbeatReply) -> NodeHeartbeatResponse {
    let reason = |(id, exit): &(ContainerId, Exit)| MohairStopReason {
        container_id: Some((*id).into()),
        exit_status: Some(exit.status),
        exit_cause: Some(exit.cause as i32),
        diagnostics: Some(exit.diagnostics.clone()),
    };
    let signals = reply.signals.iter();
    NodeHeartbeatResponse {
        response_id: Some(reply.response_id),
        node_action: Some(NodeAction::Normal.into()),
        next_heart_beat_interval: service.settings.heartbeat_interval.as_millis().try_into().ok(),
        containers_to_cleanup: reply.stops.iter().map(|&(id, _)| id.into()).collect(),
        stop_reasons: reply.stops.iter().map(reason).collect(),
        applications_to_cleanup: reply.ended_applications.iter().map(|&id| id.into()).collect(),
        containers_to_signal: signals
            .map(|&(id, signal)| SignalContainerRequest { container_id: id.into(), command: signal.0 })
            .collect(),
        resource: reply.capacity.as_ref().map(|capacity| Resource::new(capacity, service.settings.types())),
        containers_to_update: reply
            .resized
            .iter()
            .map(|allocation| service.tokens.container(allocation))
            .collect(),
        ..Default::default()
    }
}
