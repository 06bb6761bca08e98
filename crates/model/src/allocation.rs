//! A container's claim on a node's resources, from the grant to the cgroup.

use std::sync::Arc;

use crate::{ContainerId, NodeId, Resources, Timestamp, Uptime};

/// The right to run one container of a given size on one node. Hadoop calls this record `Container`.
///
/// The scheduler makes an allocation when it grants an ask. The ResourceManager keeps it, and signs it into the
/// container token that the master takes to the node. The node reads it back from the token, sets the
/// container's limits from it, and reports it to a ResourceManager that has restarted.
///
/// A new attribute is a field here, or in [`ContainerSize`] if many containers share it, and a line in each
/// direction in `wire/src/convert/allocation.rs`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub id: ContainerId,
    pub node: NodeId,
    /// The port of the node's web server, which serves the container's logs. It is not in the token.
    pub http_port: u16,
    /// The user who submitted the application.
    pub user: Arc<str>,
    /// The size is shared, because a million containers would not fit in memory with a copy each.
    pub size: Arc<ContainerSize>,
    /// The priority of the ask that this allocation answers.
    pub priority: i32,
    /// The request id of the ask that this allocation answers.
    pub request_id: i64,
    /// Whether the container runs the application's master.
    pub is_master: bool,
    /// The version rises with every change of size.
    pub version: i32,
    /// When the allocation was granted.
    pub created: Timestamp,
    /// The ResourceManager's uptime after which the container's token starts nothing.
    pub token_expires: Uptime,
}

/// What a container asked for, what it is charged, and the CPU limits that its node applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerSize {
    /// The size that the master asked for.
    pub asked: Resources,
    /// The size after rounding. Queues and nodes are charged this, Hadoop's clients see it, and the node
    /// enforces all of it except the CPU.
    pub charged: Resources,
    /// The vcores that set the container's share of CPU time. They differ from the charged vcores only under
    /// the memory-only calculator, which charges at most one.
    pub cpu_weight_milli: i64,
    /// A hard cap on CPU time in YARN Compute Units, if the application gave its CPU in those.
    pub ycus: Option<u32>,
}

impl Allocation {
    /// A worker's allocation, with every number that is not an argument at zero.
    pub fn new(id: ContainerId, node: NodeId, user: Arc<str>, size: Arc<ContainerSize>) -> Self {
        Self {
            id,
            node,
            http_port: 0,
            user,
            size,
            priority: 0,
            request_id: 0,
            is_master: false,
            version: 0,
            created: Timestamp(0),
            token_expires: Uptime(0),
        }
    }
}

impl ContainerSize {
    /// A size that was granted exactly as it was asked for.
    pub fn exactly(size: Resources) -> Self {
        Self { asked: size.clone(), cpu_weight_milli: size.vcores_milli(), charged: size, ycus: None }
    }
}
