//! `ResourceTracker`: nodes register, report, and collect their orders.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mohair_auth::Caller;
use mohair_conf::DEFAULT_RACK;
use mohair_lifecycle::{
    ContainerNews, Health, Heartbeat, Holdings, NodeDetails, Orders, Refusal, Topic, Utilization,
};
use mohair_model::{Allocation, NodeState, ResourceTypes, Timestamp};
use mohair_wire::convert::{WireId, required};
use mohair_wire::proto::*;
use mohair_wire::{Gate, Server, hold_time, methods};

use super::{lengths, log_uploads, probe};
use crate::applications::Applications;
use crate::core::{Core, State, WaitFor};
use crate::error::{Error, Result};
use crate::keys::KeyKind;
use crate::membership::{Membership, exclusions};
use crate::settings::Settings;
use crate::tokens::Tokens;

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
    Server::new(service.clone(), Gate::for_users(service.settings.owner_uid))
        .with_error()
        .within(service.settings.port_limits.rpc)
        .route(methods::REGISTER_NODE, register)
        .route(methods::NODE_HEARTBEAT, heartbeat)
        .route(methods::AWAIT_NODE_NEWS, await_news)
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
    let (id, types) = (required(&request.node_id)?, service.settings.types());
    let enforcement = request.enforcement.clone().unwrap_or_default();
    lengths::check("The node's host", &id.host, lengths::NAME)?;
    for text in [request.nm_version(), enforcement.summary(), enforcement.shortfall()] {
        lengths::check("The node's description of itself", text, lengths::URL)?;
    }
    let capacity = request.resource.clone().unwrap_or_default().known_amounts(types).at_least_zero();
    let minimum = &service.settings.policy.sizing.minimum;
    if capacity.memory_mb() < minimum.memory_mb() || capacity.vcores_milli() < minimum.vcores_milli() {
        let (has, least) = (types.describe(&capacity), types.describe(minimum));
        let refusal = format!(
            "Node {id} offers {has}, which is less than the smallest container, {least}; \
             see yarn.scheduler.minimum-allocation-mb and -vcores"
        );
        return Ok(turn_away(refusal));
    }
    let hosts = service.membership.lock_for_registration().await;
    let exclusion = exclusions(&hosts, vec![id.clone()]).await?.pop().and_then(|(_, exclusion)| exclusion);
    let mut drain = None;
    if let Some(exclusion) = exclusion {
        // One that is draining may come back to finish. So may one that was, for all we know after a restart.
        let known = id.clone();
        let look = move |state: &mut State| Ok(state.cluster.node(&known).map(|node| node.state));
        match service.core.run(WaitFor::CommitOrOutage, look).await? {
            Some(NodeState::Decommissioning) => {}
            Some(NodeState::New) => {
                let usual = service.settings.drain_seconds.try_into().ok().map(Duration::from_secs);
                drain = Some((exclusion.reason, exclusion.timeout.unwrap_or(usual)));
            }
            _ => return Ok(turn_away(format!("Node {id} may not join: it is {}", exclusion.reason))),
        }
    }

    let details = NodeDetails {
        http_port: request.http_port().try_into().unwrap_or(0),
        rack: rack_of(&service, id.host.to_string()).await,
        capacity,
        version: request.nm_version().to_owned(),
        enforces: request.enforcement.as_ref().map(|it| it.summary().to_owned()),
        shortfall: request.enforcement.and_then(|it| it.shortfall),
    };
    let holdings = Holdings {
        containers: read_allocations(&request.container_statuses, &id, types),
        applications: request.running_applications.iter().filter_map(WireId::read).collect(),
    };
    let containers = request.container_statuses.into_iter().filter_map(|it| as_container_status(it).news());
    let status = read_status(request.node_status.unwrap_or_default(), containers.collect());
    let register = move |state: &mut State| {
        let label = state.label_of(&id);
        state.cluster.register_node(id.clone(), details, label, status, &holdings);
        if let Some((reason, timeout)) = drain {
            state.cluster.drain(&id, &reason, timeout);
        }
        Ok(state.cluster.uptime())
    };
    let uptime = service.core.run(WaitFor::CommitOrOutage, register).await?;
    // A node keeps the last two keys that it was given, and its first heartbeat fetches any next one.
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

fn turn_away(refusal: String) -> RegisterNodeManagerResponse {
    tracing::warn!("{refusal}");
    let node_action = Some(NodeAction::Shutdown.into());
    RegisterNodeManagerResponse { node_action, diagnostics_message: Some(refusal), ..Default::default() }
}

async fn heartbeat(
    service: Arc<TrackerService>,
    _: Caller,
    request: NodeHeartbeatRequest,
) -> Result<NodeHeartbeatResponse> {
    let status = request.node_status.unwrap_or_default();
    let containers = status.containers_statuses.iter().filter_map(ContainerStatus::news).collect();
    let (id, heartbeat) = (required(&status.node_id)?, read_status(status, containers));
    let has_outcome = log_uploads::record(
        &service.core,
        &service.applications,
        &id,
        request.log_aggregation_reports_for_apps,
    )
    .await?;
    let beat = move |state: &mut State| Ok((state.cluster.heartbeat(&id, heartbeat), state.cluster.uptime()));
    let (orders, uptime) = service.core.run(WaitFor::Nothing, beat).await?;
    // A node forgets the outcome of an upload at any reply, even one that dismisses it.
    if has_outcome || orders.as_ref().is_ok_and(|orders| orders.awaits_store) {
        service.core.run(WaitFor::CommitOrOutage, |_| Ok(())).await?;
    }
    let orders = match orders {
        Ok(orders) => orders,
        Err(refusal) => {
            let action = if matches!(refusal, Refusal::NodeDismissed(_)) {
                NodeAction::Shutdown
            } else {
                NodeAction::Resync
            };
            let (node_action, diagnostics_message) = (Some(action.into()), Some(refusal.to_string()));
            let reply = NodeHeartbeatResponse { node_action, diagnostics_message, ..Default::default() };
            return Ok(reply);
        }
    };
    let unless_known = |kind, known: Option<MasterKey>| {
        let is_known = |id| known.is_some_and(|it| it.key_id() == id);
        service.tokens.with_ring(kind, |ring| (!is_known(ring.newest().id())).then(|| ring.newest().into()))
    };
    Ok(NodeHeartbeatResponse {
        container_token_master_key: unless_known(
            KeyKind::Container,
            request.last_known_container_token_master_key,
        ),
        nm_token_master_key: unless_known(KeyKind::Node, request.last_known_nm_token_master_key),
        uptime_ms: Some(uptime.0),
        ..write_orders(&service, &orders)
    })
}

async fn await_news(
    service: Arc<TrackerService>,
    _: Caller,
    request: MohairAwaitNodeNewsRequest,
) -> Result<MohairNews> {
    Ok(service.core.long_poll(Topic::Node(required(&request.node_id)?), hold_time(request.wait_ms())).await)
}

async fn unregister(
    service: Arc<TrackerService>,
    _: Caller,
    request: UnRegisterNodeManagerRequest,
) -> Result<UnRegisterNodeManagerResponse> {
    let id = required(&request.node_id)?;
    let unregister = move |state: &mut State| {
        state.cluster.unregister_node(&id);
        Ok(UnRegisterNodeManagerResponse {})
    };
    service.core.run(WaitFor::CommitOrOutage, unregister).await
}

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

fn read_allocations(
    statuses: &[NmContainerStatus],
    node: &mohair_model::NodeId,
    types: &ResourceTypes,
) -> Vec<Allocation> {
    let mut allocations =
        Vec::from_iter(statuses.iter().filter_map(|status| status.allocation(node.clone(), types)));
    // Equal sizes are shared, as they were before the restart, so that recovery takes no more memory.
    let mut sizes = HashSet::new();
    for allocation in &mut allocations {
        match sizes.get(&allocation.size) {
            Some(known) => allocation.size = Arc::clone(known),
            None => _ = sizes.insert(allocation.size.clone()),
        }
    }
    allocations
}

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

fn read_status(status: NodeStatus, containers: Vec<(mohair_model::ContainerId, ContainerNews)>) -> Heartbeat {
    let health = |health: &NodeHealthStatus| Health {
        is_unhealthy: !health.is_node_healthy(),
        keeps_containers: health.keeps_containers(),
        report: health.health_report().to_owned(),
        checked: Timestamp(health.last_health_report_time()),
    };
    let utilization = |it: ResourceUtilization| Utilization {
        memory_mb: it.pmem(),
        virtual_memory_mb: it.vmem(),
        cores: it.cpu(),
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

fn write_orders(service: &TrackerService, orders: &Orders) -> NodeHeartbeatResponse {
    let reason = |(id, exit): &(mohair_model::ContainerId, mohair_model::Exit)| MohairStopReason {
        container_id: Some((*id).into()),
        exit_status: Some(exit.status),
        exit_cause: Some(exit.cause as i32),
        diagnostics: Some(exit.diagnostics.clone()),
    };
    let signals = orders.signals.iter();
    NodeHeartbeatResponse {
        response_id: Some(orders.response_id),
        node_action: Some(NodeAction::Normal.into()),
        next_heart_beat_interval: service.settings.heartbeat_interval.as_millis().try_into().ok(),
        containers_to_cleanup: orders.stops.iter().map(|&(id, _)| id.into()).collect(),
        containers_to_be_removed_from_nm: orders.acknowledged.iter().map(|&id| id.into()).collect(),
        stop_reasons: orders.stops.iter().map(reason).collect(),
        applications_to_cleanup: orders.ended_applications.iter().map(|&id| id.into()).collect(),
        containers_to_signal: signals
            .map(|&(id, it)| SignalContainerRequest { container_id: id.into(), command: it.0 })
            .collect(),
        resource: orders.capacity.as_ref().map(|capacity| Resource::new(capacity, service.settings.types())),
        containers_to_update: orders
            .resized
            .iter()
            .map(|allocation| service.tokens.container(allocation))
            .collect(),
        ..Default::default()
    }
}
