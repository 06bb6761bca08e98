//! `/ws/v1/cluster/metrics` and `/ws/v1/cluster/nodes`.

use mohair_lifecycle::{Application, Cluster, NodeView, Utilization};
use mohair_model::{ApplicationState, NodeId, NodeState, ResourceTypes, Resources};
use mohair_web::{Error, Fields, Value, fields};
use mohair_wire::proto;

use super::queues::Queues;
use super::values::{named, percent, resource, unprefixed};
use crate::access::{Answer, PublicCall};
use mohair_manager::reports::{self, vcores};
use mohair_manager::{Reader, in_background};

pub async fn metrics(call: PublicCall) -> Answer {
    let mut reader = call.site.service.reader();
    let of_applications = application_metrics(&mut reader).await?;
    let queues = Queues::read(&mut reader).await?;
    let nodes = reader.nodes(|_, node, _| Some((node.state, node.utilization[1]))).await?;
    reader.until_stored().await?;
    let metrics = of_applications.and(resource_metrics(&queues, &nodes)).and(node_metrics(&nodes));
    Ok(call.request.format().wrapped("clusterMetrics", metrics))
}

pub async fn nodes(call: PublicCall) -> Answer {
    let states = call.request.params("states");
    let states = states.iter().map(|text| named(text, proto::NodeState::as_str_name));
    let states: Vec<_> = states.collect::<Result<_, _>>()?;
    let nodes = call.site.service.nodes(states).await?;
    let format = call.request.format();
    let types = call.site.service.settings.types().clone();
    let count = nodes.len();
    Ok(in_background(count, move || {
        format.list("nodes", "node", nodes.iter().map(|view| describe_node(view, &types)))
    })
    .await?)
}

pub async fn node(call: PublicCall) -> Answer {
    let id: NodeId = call.request.path_param("node").parse()?;
    let unknown = Error::not_found(format!("nodeId, {id}, is not found"));
    let view = call.site.service.read(move |cluster| cluster.node_view(&id)).await?.ok_or(unknown)?;
    Ok(call.request.format().wrapped("node", describe_node(&view, call.site.service.settings.types())))
}

/// As in Hadoop, an application counts as running once its master has a container.
async fn application_metrics(reader: &mut Reader<'_>) -> Result<Fields, Error> {
    let is_running = |app: &Application, _: &Cluster| {
        (!app.state.is_final()).then_some(app.state == ApplicationState::Running || app.load.containers > 0)
    };
    let ended = reader.activity().await?.ended;
    let live = reader.applications(is_running).await?;
    let running = live.iter().filter(|&&is_running| is_running).count();
    Ok(fields! {
        "appsSubmitted": live.len() + ended.finished + ended.failed + ended.killed,
        "appsCompleted": ended.finished,
        "appsPending": live.len() - running,
        "appsRunning": running,
        "appsFailed": ended.failed,
        "appsKilled": ended.killed,
    })
}

/// `nodes` has each node's state, and what its containers use.
fn resource_metrics(queues: &Queues, nodes: &[(NodeState, Utilization)]) -> Fields {
    let root = queues.root();
    let total = &queues.total;
    let types = &queues.types;
    let share = &root.shares[0];
    let containers = queues.containers(root);
    let available = (&(total - &share.used) - &share.reserved).at_least_zero();
    let sum = |amounts: &mut dyn Iterator<Item = &Resources>| {
        queues.resource(&amounts.fold(Resources::ZERO, |sum, more| &sum + more))
    };
    let mut memory_mb = 0_i64;
    let mut cores = 0.0;
    for (_, of_containers) in nodes.iter().filter(|(state, _)| state.is_active()) {
        memory_mb += i64::from(of_containers.memory_mb);
        cores += of_containers.cores;
    }
    fields! {
        "reservedMB": share.reserved.memory_mb(),
        "availableMB": available.memory_mb(),
        "allocatedMB": share.used.memory_mb(),
        "pendingMB": share.pending.memory_mb(),
        "reservedVirtualCores": vcores(&share.reserved, types),
        "availableVirtualCores": vcores(&available, types),
        "allocatedVirtualCores": vcores(&share.used, types),
        "pendingVirtualCores": vcores(&share.pending, types),
        "containersAllocated": containers.allocated,
        "containersReserved": containers.reserved,
        "containersPending": containers.pending,
        "totalMB": total.memory_mb(),
        "utilizedMB": memory_mb,
        "totalVirtualCores": vcores(total, types),
        "utilizedVirtualCores": cores.round() as i64,
        "utilizedMBPercent": percent(memory_mb as f32, total.memory_mb()) as i64,
        "utilizedVirtualCoresPercent": percent(cores, vcores(total, types)) as i64,
        "totalUsedResourcesAcrossPartition": sum(&mut root.shares.iter().map(|share| &share.used)),
        "totalClusterResourcesAcrossPartition": queues.resource(&queues.total_of_all_labels),
        "totalReservedResourcesAcrossPartition": sum(&mut root.shares.iter().map(|share| &share.reserved)),
        "totalAllocatedContainersAcrossPartition": containers.allocated,
        "crossPartitionMetricsAvailable": true,
        // These fields describe Hadoop's own threads. Hadoop too writes -1 for "not measured".
        "rmSchedulerBusyPercent": -1,
        "containerAssignedPerSecond": -1,
        "rmEventQueueSize": 0,
        "schedulerEventQueueSize": 0,
    }
}

fn node_metrics(nodes: &[(NodeState, Utilization)]) -> Fields {
    let count = |state| nodes.iter().filter(|node| node.0 == state).count();
    fields! {
        "totalNodes": nodes.len(),
        "lostNodes": count(NodeState::Lost),
        "unhealthyNodes": count(NodeState::Unhealthy),
        "decommissioningNodes": count(NodeState::Decommissioning),
        "decommissionedNodes": count(NodeState::Decommissioned),
        "rebootedNodes": 0,
        "activeNodes": count(NodeState::Running),
        "shutdownNodes": count(NodeState::Shutdown),
    }
}

fn describe_node(view: &NodeView, types: &ResourceTypes) -> Fields {
    let NodeView { id, details, used, .. } = view;
    let [machine, containers] = view.utilization;
    let is_active = view.state.is_active();
    let available = if is_active { (&details.capacity - used).at_least_zero() } else { Resources::ZERO };
    let utilization = fields! {
        "nodePhysicalMemoryMB": machine.memory_mb,
        "nodeVirtualMemoryMB": machine.virtual_memory_mb,
        "nodeCPUUsage": machine.cores,
        "aggregatedContainersPhysicalMemoryMB": containers.memory_mb,
        "aggregatedContainersVirtualMemoryMB": containers.virtual_memory_mb,
        "containersCPUUsage": containers.cores,
    };
    fields! {
        "rack": &details.rack,
        "state": unprefixed(reports::node_state(view.state).as_str_name()),
        "id": id,
        "nodeHostName": &id.host,
        "nodeHTTPAddress": if is_active { format!("{}:{}", id.host, details.http_port) } else { String::new() },
        "lastHealthUpdate": view.health.checked.0,
        "version": &details.version,
        "healthReport": &view.health.report,
        "numContainers": view.containers,
        "usedMemoryMB": used.memory_mb(),
        "availMemoryMB": available.memory_mb(),
        "usedVirtualCores": vcores(used, types),
        "availableVirtualCores": vcores(&available, types),
        "memUtilization": percent(containers.memory_mb as f32, details.capacity.memory_mb()),
        "cpuUtilization": percent(containers.cores, vcores(&details.capacity, types)),
        "numRunningOpportContainers": 0,
        "usedMemoryOpportGB": 0,
        "usedVirtualCoresOpport": 0,
        "numQueuedContainers": 0,
        "nodeLabels": Value::list(Some(&view.label).filter(|label| !label.is_empty())),
        "allocationTags": Fields::default(),
        "resourceUtilization": utilization,
        "usedResource": resource(used, types),
        "availableResource": resource(&available, types),
        "nodeAttributesInfo": Fields::default(),
        "totalResource": resource(&details.capacity, types),
    }
}
