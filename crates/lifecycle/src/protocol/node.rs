//! The calls of a node and their replies: Hadoop's `ResourceTracker`.

use std::sync::Arc;

use mohair_model::{
    Allocation, ApplicationId, ContainerId, Exit, NodeId, NodeState, ReportedState, Resources, Timestamp,
};

use crate::usage::Load;

/// What a node says of itself when it registers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeDetails {
    pub http_port: u16,
    pub rack: String,
    /// The release of Hadoop whose protocol the node speaks.
    pub version: String,
    pub capacity: Resources,
    /// The limits that the node enforces on containers. Hadoop's nodes do not say.
    pub enforces: Option<String>,
    /// The limits that the node cannot enforce, and why.
    pub shortfall: Option<String>,
}

/// What a node holds when it registers. After a restart, the core learns of running containers only from this.
#[derive(Clone, Debug, Default)]
pub struct NodeInventory {
    /// The allocations of its containers, running or ended, as their tokens describe them.
    pub allocations: Vec<Allocation>,
    /// The applications of which it has files.
    pub applications: Vec<ApplicationId>,
}

/// The result of a node's own health check.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub is_unhealthy: bool,
    /// The fault only prevents new containers, so those that run are left alone.
    pub keeps_containers: bool,
    pub report: String,
    pub checked: Timestamp,
}

/// Memory and CPU in use, as a node measured them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Utilization {
    pub memory_mb: i32,
    pub virtual_memory_mb: i32,
    pub cores: f32,
}

/// A node's status, which it sends periodically, whenever a container ends, and with its registration.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub response_id: i32,
    /// Any of the node's containers. One that is left out has not changed.
    pub containers: Vec<(ContainerId, ReportedState)>,
    pub health: Option<Health>,
    /// The utilization of the whole machine, and then that of its containers.
    pub utilization: Option<[Utilization; 2]>,
}

/// One of Hadoop's three `SignalContainerCommand`s, by its number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

/// The reply to a [`Heartbeat`]: what the node is to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeartbeatReply {
    pub response_id: i32,
    /// Containers to stop, each with the exit to report for it.
    pub stops: Vec<(ContainerId, Exit)>,
    /// Containers that have shrunk.
    pub resized: Vec<Allocation>,
    pub signals: Vec<(ContainerId, Signal)>,
    /// Applications whose files the node may delete.
    pub ended_applications: Vec<ApplicationId>,
    /// A capacity that an operator has given the node.
    pub capacity: Option<Resources>,
    /// Exits that the node may forget, since their masters have heard of them.
    pub acknowledged: Vec<ContainerId>,
    /// The reply reveals the end of an attempt or an application, so it must not be sent before that is stored.
    pub awaits_store: bool,
}

/// A copy of a node at one moment, for a report.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    pub id: NodeId,
    pub state: NodeState,
    pub details: Arc<NodeDetails>,
    /// The report in this also says why the node is suspect, or what its drain is waiting for.
    pub health: Health,
    /// The utilization of the whole machine, and then that of its containers.
    pub utilization: [Utilization; 2],
    pub label: String,
    /// What the scheduler charges to the node. Unlike `load`, this counts orphaned containers.
    pub used: Resources,
    pub containers: usize,
    pub load: Load,
}
