//! The parts of the core, side by side.

use mohair_model::{ContainerId, NodeId, Timestamp};
use mohair_scheduler::{Policy, Scheduler};

use crate::applications::Applications;
use crate::clock::Clock;
use crate::counters::Counters;
use crate::effect::{Effect, PollTopic};
use crate::limits::Limits;
use crate::master_session::MasterSession;
use crate::nodes::Nodes;
use crate::protocol::node::{Health, HeartbeatReply, NodeView};
use crate::timers::Timers;

/// Everything that the core holds. Each part keeps its own data consistent, and the functions in `transitions`
/// keep the parts consistent with one another.
#[derive(Debug)]
pub(crate) struct ClusterState {
    pub limits: Limits,
    /// The number of this run of the ResourceManager, which is part of every container id that it issues.
    pub epoch: u32,
    pub clock: Clock,
    pub timers: Timers,
    pub scheduler: Scheduler,
    pub applications: Applications,
    pub nodes: Nodes,
    pub counters: Counters,
    /// The effects that the caller has yet to collect.
    pub effects: Vec<Effect>,
}

impl ClusterState {
    pub fn new(policy: Policy, limits: Limits, epoch: u32, now: Timestamp) -> Self {
        Self {
            limits,
            epoch,
            clock: Clock::new(now),
            timers: Timers::default(),
            scheduler: Scheduler::new(policy, epoch, now),
            applications: Applications::default(),
            nodes: Nodes::default(),
            counters: Counters::default(),
            effects: Vec::new(),
        }
    }

    pub fn is_from_before_restart(&self, id: ContainerId) -> bool {
        id.epoch() < self.epoch.into()
    }

    /// The containers on a node, in the order of their ids, without its orphans.
    pub fn container_ids_on(&self, node: &NodeId) -> Vec<ContainerId> {
        let mut ids = self.scheduler.charged_to(node);
        ids.retain(|&id| self.applications.container(id).is_some());
        ids
    }

    pub fn node_view(&self, id: &NodeId) -> Option<NodeView> {
        let node = self.nodes.get(id)?;
        let in_scheduler = self.scheduler.node(id).map(|view| (view.label.to_string(), view.used));
        let (label, used) = in_scheduler.unwrap_or_default();
        Some(NodeView {
            id: id.clone(),
            state: node.state,
            details: node.details.clone(),
            health: Health { report: node.health_report(self.clock.uptime()), ..node.health },
            utilization: node.utilization,
            label,
            used,
            containers: node.load.containers as usize,
            load: node.load.clone(),
        })
    }

    /// Puts something about `container` in the inbox of the master that answers for it, if there is one.
    pub fn tell_master(&mut self, container: ContainerId, tell: impl FnOnce(&mut MasterSession)) {
        let Some(attempt) = self.applications.attempt_for(container) else { return };
        if !attempt.session.has_updates() {
            self.effects.push(Effect::WakeLongPolls(PollTopic::Master(attempt.id)));
        }
        tell(&mut attempt.session);
    }

    /// Puts something in a node's inbox, if the node is still registered.
    pub fn tell_node(&mut self, id: &NodeId, tell: impl FnOnce(&mut HeartbeatReply)) {
        let Ok(node) = self.nodes.registered(id) else { return };
        if !node.session.has_updates() {
            self.effects.push(Effect::WakeLongPolls(PollTopic::Node(id.clone())));
        }
        tell(&mut node.session.inbox);
    }
}
