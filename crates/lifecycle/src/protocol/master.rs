//! The calls of a master and their replies: Hadoop's `ApplicationMasterProtocol`.

use std::sync::Arc;

use mohair_model::{Allocation, ContainerId, Exit, NodeId, Resources};
use mohair_scheduler::AskRow;

use super::node::NodeView;

/// Where a master says it can be reached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub host: String,
    pub port: i32,
    pub tracking_url: String,
}

/// The reply to a master's registration.
#[derive(Clone, Debug)]
pub struct RegisterReply {
    pub user: Arc<str>,
    pub queue: Arc<str>,
    /// The largest container that the master may ask for.
    pub size_max: Resources,
    /// The containers that previous attempts left running.
    pub from_previous_attempts: Vec<Allocation>,
}

/// A master's heartbeat, which also carries its asks and its releases.
#[derive(Clone, Debug, Default)]
pub struct AllocateCall {
    /// The connection that the call came on, if that is known. Later connections have higher numbers.
    pub connection: Option<u64>,
    pub response_id: i32,
    pub progress: f32,
    pub asks: Vec<AskRow>,
    pub releases: Vec<ContainerId>,
    /// Hosts and racks on which the master wants no more containers.
    pub blacklisted: Vec<String>,
    pub unblacklisted: Vec<String>,
    pub resizes: Vec<Resize>,
    pub tracking_url: Option<String>,
}

/// The reply to an [`AllocateCall`]: everything that has happened since the reply before.
#[derive(Clone, Debug, PartialEq)]
pub struct AllocateReply {
    pub response_id: i32,
    pub granted: Vec<Allocation>,
    /// Running containers of previous attempts, whose nodes have registered again after a restart. The master
    /// may know of them already.
    pub from_previous_attempts: Vec<Allocation>,
    /// The nodes for which the master needs a node token: those that are new to it, or all that it has containers
    /// on if the key has changed.
    pub nodes_needing_tokens: Vec<NodeId>,
    /// The user whom those tokens name.
    pub user: Arc<str>,
    pub exits: Vec<(ContainerId, Exit)>,
    /// Containers whose size has changed, each with whether it grew.
    pub resized: Vec<(Allocation, bool)>,
    pub refused_resizes: Vec<ResizeRefusal>,
    /// Nodes that have become usable, or have ceased to be.
    pub changed_nodes: Vec<NodeView>,
    /// Every container that is about to be preempted, including those that earlier replies listed.
    pub to_be_preempted: Vec<Allocation>,
    pub headroom: Resources,
    /// The number of registered nodes. As in Hadoop, it leaves out the unhealthy ones.
    pub node_count: usize,
    pub priority: i32,
}

/// A request to grow or shrink a container: Hadoop's container update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub container: ContainerId,
    /// The version of the allocation that the master last saw.
    pub version: i32,
    /// The size wanted, or `None` for an update of anything but the size, which is always refused.
    pub size: Option<Resources>,
}

/// A [`Resize`] that was refused. The rest of its call still takes effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeRefusal {
    /// The index of the request in [`AllocateCall::resizes`].
    pub index: usize,
    pub fault: ResizeFault,
    pub current_version: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeFault {
    UnknownContainer,
    WrongVersion,
    /// The same call asks for another change to the container.
    Conflicting,
    SizeNotAllowed,
}
