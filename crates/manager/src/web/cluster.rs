//! The cluster as a whole, and its nodes.

use mohair_lifecycle::NodeView;
use mohair_model::{ApplicationState, NodeId, NodeState, ResourceTypes, Resources};
use mohair_web::{Error, Fields, Value, fields};
use mohair_wire::proto;

use super::queues::Queues;
use super::values::{named, percent, resource, unprefixed};
use super::{Answer, Call};
use crate::core::State;
use crate::reports::{self, vcores};

impl Call {
    pub(super) async fn metrics(&self) -> Answer {
        let look = |state: &mut State| {
            Ok(application_metrics(state).and(resource_metrics(state)).and(node_metrics(state)))
        };
        Ok(self.format.wrapped("clusterMetrics", self.context.core.survey(look).await?))
    }

    pub(super) async fn nodes(&self) -> Answer {
        let states = self.request.params("states");
        let states = states.iter().map(|text| named(text, proto::NodeState::as_str_name));
        let states: Vec<_> = states.collect::<Result<_, _>>()?;
        let look = move |State { cluster, .. }: &mut State| {
            let is_wanted = |state| states.is_empty() || states.contains(&reports::node_state(state));
            let wanted = cluster.nodes().filter(|(_, node)| is_wanted(node.state));
            Ok(wanted.filter_map(|(id, _)| cluster.node_view(id)).collect::<Vec<_>>())
        };
        let nodes = self.context.core.survey(look).await?;
        Ok(self.format.list("nodes", "node", nodes.iter().map(|it| node(it, &self.context.types))))
    }

    pub(super) async fn node(&self, id: NodeId) -> Answer {
        let unknown = Error::not_found(format!("nodeId, {id}, is not found"));
        let view =
            self.context.core.with(move |state| Ok(state.cluster.node_view(&id))).await?.ok_or(unknown)?;
        Ok(self.format.wrapped("node", node(&view, &self.context.types)))
    }
}

/// As in Hadoop, an application counts as running once its master has a container.
fn application_metrics(State { cluster, ended, .. }: &State) -> Fields {
    let live = || cluster.applications().filter(|app| !app.state.is_final());
    let running = live().filter(|app| app.state == ApplicationState::Running || app.load.containers > 0);
    let (live, running) = (live().count(), running.count());
    fields! {
        "appsSubmitted": live + ended.finished + ended.failed + ended.killed,
        "appsCompleted": ended.finished,
        "appsPending": live - running,
        "appsRunning": running,
        "appsFailed": ended.failed,
        "appsKilled": ended.killed,
    }
}

fn resource_metrics(State { cluster, .. }: &State) -> Fields {
    let queues = Queues::of(cluster);
    let (root, total, types) = (queues.root(), &queues.total, &queues.types);
    let (share, containers) = (&root.shares[0], queues.containers(root));
    let available = (&(total - &share.used) - &share.reserved).at_least_zero();
    let sum = |amounts: &mut dyn Iterator<Item = &Resources>| {
        queues.resource(&amounts.fold(Resources::ZERO, |sum, more| &sum + more))
    };
    let (mut memory_mb, mut cores) = (0_i64, 0.0);
    for (_, node) in cluster.nodes().filter(|(_, node)| node.state.is_active()) {
        let [_, of_containers] = node.utilization;
        (memory_mb, cores) = (memory_mb + i64::from(of_containers.memory_mb), cores + of_containers.cores);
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
        "totalUsedResourcesAcrossPartition": sum(&mut root.shares.iter().map(|it| &it.used)),
        "totalClusterResourcesAcrossPartition": sum(&mut cluster.scheduler().labels().iter().map(|it| &it.total)),
        "totalReservedResourcesAcrossPartition": sum(&mut root.shares.iter().map(|it| &it.reserved)),
        "totalAllocatedContainersAcrossPartition": containers.allocated,
        "crossPartitionMetricsAvailable": true,
        // These describe Hadoop's threads. -1 is its own word for "not measured".
        "rmSchedulerBusyPercent": -1,
        "containerAssignedPerSecond": -1,
        "rmEventQueueSize": 0,
        "schedulerEventQueueSize": 0,
    }
}

fn node_metrics(State { cluster, .. }: &State) -> Fields {
    let count = |state| cluster.nodes().filter(|(_, node)| node.state == state).count();
    fields! {
        "totalNodes": cluster.nodes().count(),
        "lostNodes": count(NodeState::Lost),
        "unhealthyNodes": count(NodeState::Unhealthy),
        "decommissioningNodes": count(NodeState::Decommissioning),
        "decommissionedNodes": count(NodeState::Decommissioned),
        "rebootedNodes": 0,
        "activeNodes": count(NodeState::Running),
        "shutdownNodes": count(NodeState::Shutdown),
    }
}

fn node(view: &NodeView, types: &ResourceTypes) -> Fields {
    let (NodeView { id, details, used, .. }, [machine, containers]) = (view, view.utilization);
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
