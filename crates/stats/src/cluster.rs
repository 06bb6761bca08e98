//! The cluster, its queues and its nodes.

use mohair_model::NodeState;
use serde::{Deserialize, Serialize};

use crate::json::NodeStateName;
use crate::{Amounts, ContainerCounts, Load, Note};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// When the stats were taken.
    pub now: i64,
    /// When the ResourceManager started.
    pub started: i64,
    pub nodes: NodeCounts,
    pub applications: ApplicationCounts,
    pub containers: ContainerCounts,
    /// The total size of the usable nodes, whatever their labels.
    pub capacity: Amounts,
    /// The capacity that is neither charged nor reserved.
    pub available: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts {
    pub running: u64,
    pub unhealthy: u64,
    pub decommissioning: u64,
    pub decommissioned: u64,
    pub lost: u64,
    pub shutdown: u64,
}

/// The counts of ended applications start at zero when the ResourceManager starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationCounts {
    pub running: u64,
    /// Applications that were admitted, and have no master yet.
    pub pending: u64,
    pub finished: u64,
    pub failed: u64,
    pub killed: u64,
}

/// A queue with its subtree, over all the labels that it may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub path: String,
    /// The root's depth is zero.
    pub depth: usize,
    pub is_leaf: bool,
    pub running_applications: u64,
    pub pending_applications: u64,
    pub containers: ContainerCounts,
    /// Capacity's guarantee, or Fair's steady share.
    pub guarantee: Amounts,
    pub maximum: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// The node's id, as `host:port`.
    pub id: String,
    /// The node's web port, as `host:port`.
    pub web_address: String,
    pub rack: String,
    pub label: String,
    #[serde(with = "NodeStateName")]
    pub state: NodeState,
    /// Why the node is unhealthy, is draining or has gone.
    pub health: String,
    /// The limits that the node enforces on containers. Hadoop's nodes do not report them.
    pub enforces: Option<String>,
    /// The limits that the node cannot enforce, and why.
    pub shortfall: Option<String>,
    pub containers: u64,
    pub capacity: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

impl NodeCounts {
    pub fn of(states: impl IntoIterator<Item = NodeState>) -> Self {
        let mut counts = Self::default();
        for state in states {
            match state {
                NodeState::New => {}
                NodeState::Running => counts.running += 1,
                NodeState::Unhealthy => counts.unhealthy += 1,
                NodeState::Decommissioning => counts.decommissioning += 1,
                NodeState::Decommissioned => counts.decommissioned += 1,
                NodeState::Lost => counts.lost += 1,
                NodeState::Shutdown => counts.shutdown += 1,
            }
        }
        counts
    }
}
