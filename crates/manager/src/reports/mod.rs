//! The core's state, in the messages that clients read.

mod application;
pub mod logs;
mod queue;

use mohair_lifecycle::{Attempt, Cluster, Container, NodeView, Utilization};
use mohair_model::{ContainerId, NodeState, ResourceTypes, Resources, VCORES};
use mohair_wire::proto::{
    self, ContainerReport, MohairEnforcement, NodeReport, Resource, ResourceUtilization,
};

pub use self::application::{ABSENT, application, attempt, concealed, iso_8601, own_url, state_of};
pub use self::queue::{QueueTree, is_within, lineage, policy_name, running_max};
use crate::links;

/// Hadoop's counts are 32 bits wide.
pub fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// Rounded up to whole cores, as on the wire.
pub fn vcores(amounts: &Resources, types: &ResourceTypes) -> i64 {
    types[VCORES].whole(amounts.vcores_milli()).min(i32::MAX.into())
}

pub fn node_state(state: NodeState) -> proto::NodeState {
    match state {
        NodeState::New => proto::NodeState::NsNew,
        NodeState::Running => proto::NodeState::NsRunning,
        NodeState::Unhealthy => proto::NodeState::NsUnhealthy,
        NodeState::Decommissioning => proto::NodeState::NsDecommissioning,
        NodeState::Decommissioned => proto::NodeState::NsDecommissioned,
        NodeState::Lost => proto::NodeState::NsLost,
        NodeState::Shutdown => proto::NodeState::NsShutdown,
    }
}

pub fn node(node: &NodeView, types: &ResourceTypes) -> NodeReport {
    let measured = |it: Utilization| ResourceUtilization {
        pmem: Some(it.memory_mb),
        vmem: Some(it.virtual_memory_mb),
        cpu: Some(it.cores),
    };
    let ([of_machine, of_containers], details) = (node.utilization.map(measured), &node.details);
    NodeReport {
        node_id: Some((&node.id).into()),
        http_address: Some(format!("{}:{}", node.id.host, details.http_port)),
        rack_name: Some(details.rack.clone()),
        used: Some(Resource::new(&node.used, types)),
        capability: Some(Resource::new(&details.capacity, types)),
        num_containers: Some(count(node.containers)),
        node_state: Some(node_state(node.state).into()),
        health_report: Some(node.health.report.clone()),
        last_health_report_time: Some(node.health.checked.0),
        node_labels: Some(node.label.clone()).into_iter().filter(|label| !label.is_empty()).collect(),
        containers_utilization: Some(of_containers),
        node_utilization: Some(of_machine),
        node_update_type: None,
        node_attributes: Vec::new(),
        enforcement: (details.enforces.clone()).map(|summary| MohairEnforcement {
            summary: Some(summary),
            shortfall: details.shortfall.clone(),
        }),
    }
}

/// The live attempt answers for all of its application's containers, inherited ones too.
pub fn container_ids_of(attempt: &Attempt, cluster: &Cluster) -> Vec<ContainerId> {
    let all = cluster.containers_of(attempt.id.application);
    all.filter(|it| !attempt.has_ended() && !it.is_stopping()).map(|it| it.allocation.id).collect()
}

pub fn container(container: &Container, types: &ResourceTypes) -> ContainerReport {
    let (allocation, usage) = (&container.allocation, container.usage());
    let web = format!("{}:{}", allocation.node.host, allocation.http_port);
    ContainerReport {
        container_id: Some(allocation.id.into()),
        resource: Some(Resource::new(&allocation.size.charged, types)),
        node_id: Some((&allocation.node).into()),
        priority: Some(allocation.priority.into()),
        creation_time: Some(allocation.created.0),
        finish_time: Some(0),
        diagnostics_info: None,
        log_url: Some(links::logs_of(allocation.id, &allocation.user, &web)),
        container_exit_status: Some(0),
        container_state: Some(proto::ContainerState::CRunning.into()),
        node_http_address: Some(format!("http://{web}")),
        execution_type: Some(proto::ExecutionType::Guaranteed.into()),
        exposed_ports: None,
        usage: usage.map(Into::into),
    }
}
