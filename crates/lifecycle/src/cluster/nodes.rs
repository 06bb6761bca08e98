//! Queries about nodes, the calls of nodes, and what operators do to nodes.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{
    ApplicationId, ContainerId, Exit, ExitCause, NodeId, NodeState, ReportedState, Resources, exit_status,
};

use super::Cluster;
use crate::drain::Drain;
use crate::effect::Effect;
use crate::error::Refusal;
use crate::logs::LogUpload;
use crate::node::Node;
use crate::protocol::node::{Heartbeat, HeartbeatReply, NodeDetails, NodeInventory, NodeView, Signal};
use crate::transitions::{heartbeats, nodes, recovery, suspects};

/// Queries. Every list is in the order of the ids.
impl Cluster {
    pub fn node(&self, id: &NodeId) -> Option<&Node> {
        self.state.nodes.get(id)
    }

    pub fn node_view(&self, id: &NodeId) -> Option<NodeView> {
        self.state.node_view(id)
    }

    /// Lists all known nodes, including those that are absent or have left.
    pub fn nodes(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.state.nodes.range(..)
    }

    /// Lists the nodes from `first` on, for reading a few at a time.
    pub fn nodes_from(&self, first: NodeId) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.state.nodes.range(first..)
    }

    pub fn registered_node_count(&self) -> usize {
        self.state.nodes.registered_count()
    }

    pub fn container_ids_on(&self, node: &NodeId) -> Vec<ContainerId> {
        self.state.container_ids_on(node)
    }
}

/// The calls of nodes: Hadoop's `ResourceTracker`.
impl Cluster {
    /// `status` lists all of the node's containers. A node that is registered already keeps those it still has.
    pub fn register_node(
        &mut self,
        id: NodeId,
        details: NodeDetails,
        label: String,
        status: Heartbeat,
        inventory: &NodeInventory,
    ) {
        let state = &mut self.state;
        let known = state.nodes.get(&id);
        let is_first_registration = known.is_none_or(|node| node.incarnation.is_none());
        let is_too_late = is_first_registration && known.is_some_and(|node| node.state.has_left());

        nodes::join(state, &id, details, label);
        recovery::adopt(state, &id, &inventory.allocations, is_first_registration);
        heartbeats::reconcile(state, &id, &status);
        heartbeats::apply_status(state, &id, status);
        if is_too_late {
            // Masters were told that the node is gone, and may have started its work elsewhere.
            let diagnostics = format!("Node {id} had been given up when it came back.");
            nodes::stop_containers_on(state, &id, ExitCause::NodeLost, &diagnostics);
        }
        let diagnostics = format!("Node {id} did not have it when the ResourceManager came back.");
        recovery::end_absence(
            state,
            &id,
            &Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics),
        );
        for &application in &inventory.applications {
            heartbeats::apply_files(state, &id, application);
        }
        self.schedule();
    }

    /// Takes a node's status, grants the resources that its exits have freed, and replies with what it is to do.
    pub fn heartbeat(
        &mut self,
        id: &NodeId,
        mut heartbeat: Heartbeat,
    ) -> Result<Arc<HeartbeatReply>, Refusal> {
        let was_silent = self.state.nodes.registered(id)?.monitor.hear(self.state.clock.uptime());
        if was_silent {
            nodes::check_silence(&mut self.state, id);
            suspects::update(&mut self.state, id);
            self.schedule();
        }
        let session = &self.state.nodes.registered(id)?.session;
        if let Some(reply) = session.reply_to_repeat(&heartbeat) {
            // The call that was answered may have been an older one with the same number. Mohair's nodes report
            // each exit only once, so the exits are read anyway.
            heartbeat.containers.retain(|(_, reported)| matches!(reported, ReportedState::Ended(_)));
            let exits = Heartbeat { containers: heartbeat.containers, ..Heartbeat::default() };
            heartbeats::apply_status(&mut self.state, id, exits);
            self.schedule();
            return Ok(reply);
        }
        if heartbeat.response_id != session.expected_response_id() {
            return Err(Refusal::NodeOutOfStep(id.clone()));
        }
        heartbeats::end_missing(&mut self.state, id, &heartbeat);
        heartbeats::apply_status(&mut self.state, id, heartbeat);
        self.schedule();
        self.finish_drain_if_due(id);
        heartbeats::reply(&mut self.state, id)
    }

    /// Records how a node's upload of an application's logs is going. An outcome is saved, and the node must get no
    /// reply until it is stored, because the node then forgets it.
    pub fn report_log_upload(
        &mut self,
        node: &NodeId,
        id: ApplicationId,
        upload: LogUpload,
        complaint: &str,
    ) {
        let Some(app) = self.state.applications.get_mut(id) else { return };
        if app.record_log_upload(node, upload, complaint) && upload.is_final() {
            self.state.effects.push(Effect::Save(id));
        }
    }

    pub fn unregister_node(&mut self, id: &NodeId) {
        if self.node(id).is_some_and(|node| !node.state.has_left()) {
            nodes::depart(&mut self.state, id, NodeState::Shutdown, format!("Node {id} was shut down."));
            self.schedule();
        }
    }
}

/// What operators and the ResourceManager's own probe do to nodes. A `reason` completes "the node is ...".
impl Cluster {
    /// Takes a node out of the cluster at once, and ends its containers.
    pub fn decommission(&mut self, id: &NodeId, reason: &str) {
        if self.state.nodes.registered(id).is_ok() {
            let diagnostics = format!("Node {id} was decommissioned: it is {reason}.");
            nodes::depart(&mut self.state, id, NodeState::Decommissioned, diagnostics);
            self.schedule();
        }
    }

    /// Decommissions a node gracefully. It leaves once its containers have ended, every application that ran on it
    /// has ended too, since those may still read shuffle data from it, and it has uploaded their logs. A new
    /// `timeout` counts from when the node first began to drain.
    pub fn drain(&mut self, id: &NodeId, reason: &str, timeout: Option<Duration>) {
        let Ok(node) = self.state.nodes.registered(id) else { return };
        node.drain = Some(Drain::new(reason, timeout, node.drain.as_ref(), self.state.clock.uptime()));
        nodes::update_state(&mut self.state, id);
        self.schedule();
    }

    /// Calls off a drain.
    pub fn recommission(&mut self, id: &NodeId) {
        if self.state.nodes.get_mut(id).and_then(|node| node.drain.take()).is_some() {
            nodes::update_state(&mut self.state, id);
            self.schedule();
        }
    }

    /// This is checked on each heartbeat, because only the reply to one can dismiss a node.
    fn finish_drain_if_due(&mut self, id: &NodeId) {
        let node = &self.state.nodes[id];
        let Some(drain) = &node.drain else { return };
        if let Some(reason) = drain.reason_if_overdue(self.uptime()) {
            return self.decommission(id, &reason);
        }
        if node.load.containers > 0 || !node.applications.is_empty() || node.session.has_updates() {
            return;
        }
        if !self.is_uploading_logs(id) {
            let reason = drain.reason().to_owned();
            self.decommission(id, &reason);
        } else if let Some(drain) = &mut self.state.nodes[id].drain {
            drain.await_logs();
        }
    }

    /// Whether a node has yet to upload the logs of an application that has ended.
    fn is_uploading_logs(&self, id: &NodeId) -> bool {
        let mut ended = self.applications().filter(|app| app.ended.is_some());
        ended.any(|app| app.logs.get(id).is_some_and(|logs| self.log_upload_from(app, logs).is_under_way()))
    }

    /// Gives a node a capacity that lasts until it registers again. Its containers stay, even if they no longer fit.
    pub fn resize_node(&mut self, id: &NodeId, capacity: Resources) -> Result<(), Refusal> {
        let node = self.state.nodes.registered(id).map_err(|_| Refusal::UnknownNode(id.clone()))?;
        Arc::make_mut(&mut node.details).capacity = capacity.clone();
        self.state.scheduler.resize_node(id, &capacity);
        self.state.tell_node(id, |inbox| inbox.capacity = Some(capacity));
        self.schedule();
        Ok(())
    }

    pub fn signal_container(&mut self, id: ContainerId, signal: Signal) -> Result<(), Refusal> {
        let node = self.container(id).ok_or(Refusal::UnknownContainer(id))?.allocation.node.clone();
        self.state.tell_node(&node, |inbox| inbox.signals.push((id, signal)));
        Ok(())
    }

    /// Records whether a node's container port can be reached. With a `fault`, the node is suspect even if it is
    /// the last one, since no container could start there.
    pub fn set_unreachable(&mut self, id: &NodeId, fault: Option<String>) {
        if self.state.nodes.registered(id).is_ok_and(|node| node.monitor.set_unreachable(fault)) {
            suspects::update(&mut self.state, id);
            suspects::keep_some_node_in_use(&mut self.state);
            self.schedule();
        }
    }
}
