//! Describes the core's state in the protobuf messages that Hadoop's clients read.

mod application;
pub(crate) mod logs;
mod queue;

use mohair_lifecycle::{Application, Attempt, Cluster, Container, NodeView, Utilization};
use mohair_model::{AttemptId, ContainerId, NodeState, ResourceTypes, Resources, VCORES};
use mohair_wire::proto::{
    self, ContainerReport, MohairEnforcement, NodeReport, Resource, ResourceUtilization,
};

pub(crate) use self::application::iso_8601;
pub use self::application::{ABSENT, application, attempt, concealed, own_url, state_of};
pub(crate) use self::queue::QueueTree;
pub use self::queue::{is_within, lineage, policy_name, running_max};
use crate::links;

/// Converts a count to the 32 bits that Hadoop has for it.
pub(crate) fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// The vcores in `amounts`, rounded up to a whole number as on the wire.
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

pub(crate) fn node(node: &NodeView, types: &ResourceTypes) -> NodeReport {
    let utilization = |measured: Utilization| ResourceUtilization {
        pmem: Some(measured.memory_mb),
        vmem: Some(measured.virtual_memory_mb),
        cpu: Some(measured.cores),
    };
    let [of_machine, of_containers] = node.utilization.map(utilization);
    let details = &node.details;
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

/// Finds an attempt in the application itself, which also works for one from the history.
pub fn find_attempt(app: &Application, id: AttemptId) -> Option<&Attempt> {
    app.attempts.iter().rfind(|attempt| attempt.id == id)
}

/// Lists an attempt's running containers. The live attempt has all of its application's, including those that
/// it inherited.
pub fn container_ids_of(attempt: &Attempt, cluster: &Cluster) -> Vec<ContainerId> {
    let all = cluster.containers_of(attempt.id.application);
    all.filter(|container| !attempt.has_ended() && !container.is_stopping())
        .map(|container| container.allocation.id)
        .collect()
}

pub(crate) fn container(container: &Container, types: &ResourceTypes) -> ContainerReport {
    let allocation = &container.allocation;
    let usage = container.usage();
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
