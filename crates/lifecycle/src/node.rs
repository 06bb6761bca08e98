//! A node, from its registration until it leaves or is lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, NodeState, Uptime};

use crate::clock::Clock;
use crate::drain::Drain;
use crate::node_monitor::{NodeMonitor, SUSPECT};
use crate::node_session::NodeSession;
use crate::protocol::node::{Health, NodeDetails, Utilization};
use crate::tables::Incarnation;
use crate::usage::Load;

/// What the core knows of a NodeManager. Hadoop's `RMNode`. Only the node's id is stored.
#[derive(Debug)]
pub struct Node {
    /// Only `Nodes` changes the state, because it keeps lists of nodes by state.
    pub state: NodeState,
    pub details: Arc<NodeDetails>,
    pub health: Health,
    /// The utilization of the whole machine, and then that of its containers.
    pub utilization: [Utilization; 2],
    pub load: Load,
    /// This is `None` for a node that is known only from the store, whose containers are unknown.
    pub(crate) incarnation: Option<Incarnation>,
    /// Containers that the node reported and no attempt wants. They are charged to it until it reports their end.
    pub(crate) orphans: BTreeSet<ContainerId>,
    /// The live applications that have had a container on the node, and so may have files there.
    pub(crate) applications: BTreeSet<ApplicationId>,
    pub(crate) drain: Option<Drain>,
    pub(crate) monitor: NodeMonitor,
    pub(crate) session: NodeSession,
}

impl Node {
    pub(crate) fn new(details: NodeDetails, incarnation: Option<Incarnation>, clock: &Clock) -> Self {
        Self {
            state: if incarnation.is_some() { NodeState::Running } else { NodeState::New },
            details: Arc::new(details),
            health: Health { checked: clock.now(), ..Health::default() },
            utilization: Default::default(),
            load: Load::default(),
            incarnation,
            orphans: BTreeSet::new(),
            applications: BTreeSet::new(),
            drain: None,
            monitor: NodeMonitor::new(clock.uptime()),
            session: NodeSession::default(),
        }
    }

    /// Mohair's nodes report the end of every container that they are told to stop, even one that never reached
    /// them. Hadoop's nodes ignore a stop for a container that they do not have.
    pub(crate) fn confirms_every_stop(&self) -> bool {
        self.details.enforces.is_some()
    }

    /// The health report to show: what a drain is waiting for, or else any suspicion and the node's own report.
    pub(crate) fn health_report(&self, now: Uptime) -> String {
        if let Some(drain) = &self.drain {
            return drain.describe(self.load.containers, &self.applications, now);
        }
        match self.monitor.reason() {
            Some(reason) => format!("{SUSPECT}{reason}. {}", self.health.report).trim_end().to_owned(),
            None => self.health.report.clone(),
        }
    }
}
