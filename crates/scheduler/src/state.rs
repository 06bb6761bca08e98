//! The scheduler's parts, side by side.

use std::sync::Arc;

use mohair_model::{ContainerId, Timestamp};

use crate::apps::Applications;
use crate::config::Config;
use crate::containers::{Container, Containers};
use crate::nodes::Nodes;
use crate::queues::{QueueTree, reload};
use crate::reservations::Reservations;
use crate::starvation::Starvation;
use crate::timers::Timers;
use crate::{Decision, Hold};

/// Everything that the scheduler knows. Each part keeps its own records and indexes right.
///
/// An algorithm that spans many parts is a function over the `SchedulerState`: `&SchedulerState` if it only judges, and
/// `&mut SchedulerState` if it decides.
#[derive(Clone, Debug)]
pub(crate) struct SchedulerState {
    pub config: Arc<Config>,
    pub nodes: Nodes,
    pub queues: QueueTree,
    pub apps: Applications,
    pub containers: Containers,
    pub reservations: Reservations,
    pub starvation: Starvation,
    pub timers: Timers,
    /// The decisions that have yet to be handed to the caller.
    pub decisions: Vec<Decision>,
    pub hold: Option<Hold>,
    /// The number of restarts of the ResourceManager, which goes into every container id.
    pub epoch: u32,
    /// The time of the latest pass.
    pub now: Timestamp,
    started_at: Timestamp,
}

impl SchedulerState {
    pub fn new(config: Arc<Config>, epoch: u32, now: Timestamp) -> Self {
        let mut queues = QueueTree::new(config.clone());
        reload::install(&mut queues, &config);
        Self {
            config,
            nodes: Nodes::new(),
            queues,
            apps: Applications::new(),
            containers: Containers::default(),
            reservations: Reservations::default(),
            starvation: Starvation::default(),
            timers: Timers::default(),
            decisions: Vec::new(),
            hold: None,
            epoch,
            now,
            started_at: now,
        }
    }

    /// Until this time the largest nodes may not have registered, so the nodes do not bound a container's size.
    pub fn start_up_ends_at(&self) -> Timestamp {
        self.started_at + self.config.policy.sizing.shrink_to_nodes_after
    }

    pub fn find_container(&self, id: ContainerId) -> Option<Container> {
        self.containers.get(self.apps.find(id.application())?, id)
    }
}
