//! The three messages that carry an [`Allocation`]: the container that a master is given, the identifier of its
//! token, and the status in which a node reports it to a ResourceManager that has restarted.

use std::sync::Arc;

use mohair_model::{Allocation, ContainerSize, NodeId, ResourceTypes, Resources, Timestamp, Uptime};

use super::WireId;
use crate::proto::{
    Container, ContainerTokenIdentifier, ContainerType, ExecutionType, NmContainerStatus, Resource,
};

impl Container {
    /// Describes an allocation to its master. The caller adds the token.
    pub fn of(allocation: &Allocation, types: &ResourceTypes) -> Self {
        Self {
            id: Some(allocation.id.into()),
            node_id: Some((&allocation.node).into()),
            node_http_address: Some(format!("{}:{}", allocation.node.host, allocation.http_port)),
            resource: Some(Resource::new(&allocation.size.charged, types)),
            priority: Some(allocation.priority.into()),
            allocation_request_id: Some(allocation.request_id),
            version: Some(allocation.version),
            ..Self::default()
        }
    }
}

impl ContainerTokenIdentifier {
    /// Describes an allocation to its node. The signer adds its key, its own id and the time of day of the expiry.
    pub fn of(allocation: &Allocation, types: &ResourceTypes) -> Self {
        let size = &*allocation.size;
        let kind = if allocation.is_master { ContainerType::ApplicationMaster } else { ContainerType::Task };
        Self {
            container_id: Some(allocation.id.into()),
            nm_host_addr: Some(allocation.node.to_string()),
            app_submitter: Some(allocation.user.to_string()),
            resource: Some(Resource::new(&size.charged, types)),
            asked: write_asked(size, types),
            cpu_weight_milli: Some(size.cpu_weight_milli)
                .filter(|&milli| milli != size.charged.vcores_milli()),
            ycus: size.ycus.map(i64::from),
            priority: Some(allocation.priority.into()),
            allocation_request_id: Some(allocation.request_id),
            container_type: Some(kind.into()),
            execution_type: Some(ExecutionType::Guaranteed.into()),
            version: Some(allocation.version),
            creation_time: Some(allocation.created.0),
            expiry_uptime_ms: Some(allocation.token_expires.0),
            ..Self::default()
        }
    }

    /// Reads the allocation on `node`, or `None` if the token has no valid container id. The caller checks that
    /// `nm_host_addr` names that node.
    pub fn allocation(&self, node: NodeId, types: &ResourceTypes) -> Option<Allocation> {
        let read = |resource: &Resource| resource.known_amounts(types);
        let charged = self.resource.as_ref().map(read).unwrap_or_default();
        let size = ContainerSize {
            ycus: self.ycus.filter(|&ycus| ycus > 0).map(|ycus| ycus.try_into().unwrap_or(u32::MAX)),
            ..read_size(charged, self.asked.as_ref().map(read), self.cpu_weight_milli)
        };
        Some(Allocation {
            priority: self.priority.unwrap_or_default().priority(),
            request_id: self.allocation_request_id(),
            is_master: self.container_type == Some(ContainerType::ApplicationMaster.into()),
            version: self.version(),
            created: Timestamp(self.creation_time()),
            token_expires: Uptime(self.expiry_uptime_ms()),
            ..Allocation::new(self.container_id?.read()?, node, self.app_submitter().into(), Arc::new(size))
        })
    }
}

impl NmContainerStatus {
    /// Describes an allocation to a ResourceManager that has restarted. The node adds the container's state.
    pub fn of(allocation: &Allocation, types: &ResourceTypes) -> Self {
        Self {
            container_id: Some(allocation.id.into()),
            resource: Some(Resource::new(&allocation.size.charged, types)),
            asked: write_asked(&allocation.size, types),
            cpu_weight_milli: Some(allocation.size.cpu_weight_milli),
            priority: Some(allocation.priority.into()),
            allocation_request_id: Some(allocation.request_id),
            version: Some(allocation.version),
            creation_time: Some(allocation.created.0),
            ..Self::default()
        }
    }

    /// Reads the allocation that `node` reports, or `None` if the status has no valid id. The message names no
    /// user and does not say whether the container is a master, so the core takes both from the application.
    pub fn allocation(&self, node: NodeId, types: &ResourceTypes) -> Option<Allocation> {
        let read = |resource: &Resource| resource.known_amounts(types).at_least_zero();
        let charged = self.resource.as_ref().map(read).unwrap_or_default();
        let size = read_size(charged, self.asked.as_ref().map(read), self.cpu_weight_milli);
        Some(Allocation {
            priority: self.priority.unwrap_or_default().priority(),
            request_id: self.allocation_request_id(),
            version: self.version(),
            created: Timestamp(self.creation_time().max(0)),
            ..Allocation::new(self.container_id?.read()?, node, Arc::default(), Arc::new(size))
        })
    }
}

/// The size that was asked for is sent only where rounding changed it.
fn write_asked(size: &ContainerSize, types: &ResourceTypes) -> Option<Resource> {
    (size.asked != size.charged).then(|| Resource::new(&size.asked, types))
}

/// Hadoop's daemons send only the charged size, which then stands for the other two.
fn read_size(charged: Resources, asked: Option<Resources>, cpu_weight_milli: Option<i64>) -> ContainerSize {
    ContainerSize {
        asked: asked.unwrap_or_else(|| charged.clone()),
        cpu_weight_milli: cpu_weight_milli.unwrap_or(charged.vcores_milli()),
        charged,
        ycus: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded_allocation() -> Allocation {
        let size = ContainerSize {
            asked: Resources::new(700, 3000),
            charged: Resources::new(1024, 1000),
            cpu_weight_milli: 3000,
            ycus: None,
        };
        let id = "container_e02_1_0001_01_000001".parse().unwrap();
        Allocation {
            priority: 3,
            request_id: 4,
            version: 5,
            created: Timestamp(6),
            ..Allocation::new(id, NodeId::new("worker", 1), Arc::default(), Arc::new(size))
        }
    }

    #[test]
    fn a_node_reads_from_the_token_what_the_manager_wrote() {
        let types = ResourceTypes::default();
        let mut allocation = Allocation {
            user: "ann".into(),
            is_master: true,
            token_expires: Uptime(7),
            ..rounded_allocation()
        };
        Arc::make_mut(&mut allocation.size).ycus = Some(360);
        let identifier = ContainerTokenIdentifier::of(&allocation, &types);
        assert_eq!(identifier.allocation(allocation.node.clone(), &types), Some(allocation));
    }

    #[test]
    fn a_restarted_manager_reads_what_the_node_reports() {
        let types = ResourceTypes::default();
        let allocation = rounded_allocation();
        let status = NmContainerStatus::of(&allocation, &types);
        assert_eq!(status.allocation(allocation.node.clone(), &types), Some(allocation));
    }
}
