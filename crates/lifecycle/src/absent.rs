//! Nodes that were registered before a restart, until they return or expire.
//!
//! Such a node is listed as [`NodeState::New`]. Only its id and the masters that it ran are known.

use std::collections::BTreeSet;

use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, NodeId, NodeState, Uptime};
use mohair_scheduler::Hold;

use crate::cluster::{Timer, spell};
use crate::tables::Stay;
use crate::{Cluster, Node, NodeDetails};

impl Cluster {
    /// Lists the node, if it is not listed yet, and notes that it must confirm `master`.
    pub(crate) fn expect_node(&mut self, id: NodeId, master: Option<ContainerId>) {
        if !self.nodes.contains_key(&id) {
            let mut node = Node::new(NodeDetails::default(), Stay(0), self.now, self.uptime);
            (node.state, node.has_registered) = (NodeState::New, false);
            node.health.report = "It has not reported since the ResourceManager restarted.".to_owned();
            self.nodes.insert_sorted(id.clone(), Box::new(node));
            self.timers.insert((self.absent_nodes_expire_at(), Timer::AbsentNodes));
        }
        self.absent.entry(id).or_default().extend(master);
    }

    fn absent_nodes_expire_at(&self) -> Uptime {
        Uptime(0) + self.limits.node_expiry.value
    }

    /// Grants nothing until `nodes` have registered again, or the wait for them is over. Before that, each
    /// queue's use is unknown.
    pub(crate) fn hold_grants_for(&mut self, nodes: BTreeSet<NodeId>) {
        let wait = &self.limits.recovery_wait;
        let due = self.uptime + wait.value;
        let hold = Hold { nodes: nodes.len(), until: self.scheduler_time(due), origin: wait.origin.clone() };
        self.scheduler.hold(Some(hold));
        self.timers.insert((due, Timer::Recovery));
        self.awaited = nodes;
    }

    pub(crate) fn stop_waiting_for_nodes(&mut self) {
        self.scheduler.hold(None);
        self.awaited.clear();
    }

    /// The node has registered, or has been given up. Its masters that are not booked by now end with `exit`.
    pub(crate) fn end_absence(&mut self, node: &NodeId, exit: &Exit) {
        let Some(masters) = self.absent.remove(node) else { return };
        for master in masters {
            if self.container(master).is_none() {
                self.master_exited(master, exit);
            }
        }
        if self.awaited.remove(node) {
            let nodes = self.awaited.len();
            let hold = self.scheduler.held().filter(|_| nodes > 0).map(|hold| Hold { nodes, ..hold.clone() });
            self.scheduler.hold(hold);
        }
        if self.absent.is_empty() {
            self.timers.remove(&(self.absent_nodes_expire_at(), Timer::AbsentNodes));
        }
    }

    pub(crate) fn expire_absent_nodes(&mut self) {
        let expiry = self.limits.node_expiry.clone();
        while let Some(id) = self.absent.keys().next().cloned() {
            let diagnostics = format!(
                "Node {id} did not report within {} of the ResourceManager's restart, the limit in {}.",
                spell(expiry.value),
                expiry.origin
            );
            self.depart(&id, NodeState::Lost, diagnostics);
        }
    }

    /// The node has returned too late. Masters were told that it is gone, and may have started its work elsewhere.
    pub(crate) fn stop_containers_of_given_up(&mut self, node: &NodeId) {
        for id in self.container_ids_on(node) {
            let diagnostics = format!("Node {node} had been given up when it came back.");
            self.stop_container(id, ExitCause::NodeLost, diagnostics);
        }
    }

    /// A sentence for `why`, if the application's master is on a node that has not returned.
    pub fn absent_master(&self, id: ApplicationId) -> Option<String> {
        let (_, node) = self.applications.get(&id)?.live_attempt()?.master.as_ref()?;
        self.absent.contains_key(node).then(|| {
            format!(
                "Its ApplicationMaster was on node {node}, which has not reported since the ResourceManager \
                 restarted. Unless the node returns, the attempt ends within {} s, under {}, and is not counted.",
                self.absent_nodes_expire_at().since(self.uptime).as_millis().div_ceil(1000),
                self.limits.node_expiry.origin
            )
        })
    }
}
