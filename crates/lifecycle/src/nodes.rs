//! All nodes that the core knows of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut, RangeBounds};
use std::sync::Arc;

use mohair_model::{ContainerId, NodeId, NodeState};

use crate::clock::Clock;
use crate::error::Refusal;
use crate::node::Node;
use crate::node_session::NodeSession;
use crate::protocol::node::{Health, NodeDetails};
use crate::tables::{Incarnation, OrderedMap};

/// Nodes without a fixed port come back under new ids, so without this bound the list of those that have left
/// would grow for ever.
const DEPARTED_KEPT: usize = 1000;

/// Nodes by id, listed in the order of the ids. Each node is in one of three groups:
///
/// - *registered*, and so running, unhealthy or draining;
/// - *absent*: it was registered before the ResourceManager restarted, and has neither returned nor expired;
/// - *departed*: lost, shut down or decommissioned, and kept only to be listed.
///
/// Only a departed node is ever forgotten, so indexing with the id in a container or a timer never panics.
#[derive(Debug, Default)]
pub(crate) struct Nodes {
    by_id: OrderedMap<NodeId, Node>,
    incarnations: u64,
    unhealthy: BTreeSet<NodeId>,
    set_aside: BTreeMap<NodeId, SetAside>,
    /// Each absent node, with the containers of the masters that ran on it.
    absent: BTreeMap<NodeId, Vec<ContainerId>>,
    /// The absent nodes for which grants are held back.
    awaited: BTreeSet<NodeId>,
    /// The departed nodes, oldest first.
    departed: VecDeque<NodeId>,
}

/// Why a registered node is suspect for a fixed time.
#[derive(Clone, Debug)]
pub(crate) struct SetAside {
    pub reason: String,
    /// The node said that it is shutting down. Otherwise, launches kept failing on it.
    pub is_stopping: bool,
}

impl Nodes {
    pub fn get(&self, id: &NodeId) -> Option<&Node> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &NodeId) -> Option<&mut Node> {
        self.by_id.get_mut(id)
    }

    pub fn range(&self, ids: impl RangeBounds<NodeId>) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.by_id.range(ids)
    }

    /// Finds a registered node, or else gives the refusal to answer its call with.
    pub fn registered(&mut self, id: &NodeId) -> Result<&mut Node, Refusal> {
        match self.get_mut(id) {
            Some(node) if node.state.is_active() => Ok(node),
            Some(node) if node.state == NodeState::Decommissioned => {
                Err(Refusal::NodeDismissed(node.health.report.clone()))
            }
            _ => Err(Refusal::NodeOutOfStep(id.clone())),
        }
    }

    pub fn registered_count(&self) -> usize {
        let others = self.departed.len() + self.absent.len();
        self.by_id.len().checked_sub(others).expect("absent and departed nodes are among the known ones")
    }

    pub fn unhealthy_count(&self) -> usize {
        self.unhealthy.len()
    }

    /// Registers a node as running. One that is registered already keeps its containers and its drain.
    pub fn register(&mut self, id: &NodeId, details: NodeDetails, clock: &Clock) {
        if let Ok(node) = self.registered(id) {
            node.details = Arc::new(details);
            node.health = Health { checked: clock.now(), ..Health::default() };
            node.utilization = Default::default();
            node.session.restart();
            self.set_state(id, NodeState::Running);
        } else {
            self.departed.retain(|departed| departed != id);
            self.incarnations += 1;
            let node = Node::new(details, Some(Incarnation(self.incarnations)), clock);
            self.by_id.insert(id.clone(), node);
        }
    }

    /// Returns whether that is a change.
    pub fn set_state(&mut self, id: &NodeId, state: NodeState) -> bool {
        if state == NodeState::Unhealthy {
            self.unhealthy.insert(id.clone());
        } else {
            self.unhealthy.remove(id);
        }
        std::mem::replace(&mut self[id].state, state) != state
    }

    /// Gives a node its last state, and ends its session. Once its containers are removed, call
    /// [`add_departed`](Self::add_departed).
    pub fn deactivate(&mut self, id: &NodeId, state: NodeState, report: String) {
        self.set_state(id, state);
        let node = &mut self[id];
        node.health.report = report;
        node.session = NodeSession::default();
        node.drain = None;
        node.applications = Default::default();
    }

    pub fn add_departed(&mut self, id: &NodeId) {
        self.departed.push_back(id.clone());
        if self.departed.len() > DEPARTED_KEPT
            && let Some(oldest) = self.departed.pop_front()
        {
            self.by_id.remove(&oldest);
        }
    }

    /// Whether the node is in the lists that its state calls for, and in no others.
    pub fn is_listed_by_state(&self, id: &NodeId) -> bool {
        let state = self[id].state;
        self.is_absent(id) == (state == NodeState::New)
            && self.unhealthy.contains(id) == (state == NodeState::Unhealthy)
    }

    pub fn set_aside(&mut self, id: &NodeId, why: SetAside) {
        self.set_aside.insert(id.clone(), why);
    }

    /// Returns whether the node had been set aside.
    pub fn end_set_aside(&mut self, id: &NodeId) -> bool {
        self.set_aside.remove(id).is_some()
    }

    pub fn all_set_aside(&self) -> &BTreeMap<NodeId, SetAside> {
        &self.set_aside
    }

    /// Lists a node from before a restart as absent, and notes a master that it is expected to bring back.
    pub fn add_absent(&mut self, id: NodeId, master: Option<ContainerId>, clock: &Clock) {
        if !self.by_id.contains_key(&id) {
            let mut node = Node::new(NodeDetails::default(), None, clock);
            node.health.report = "It has not reported since the ResourceManager restarted.".to_owned();
            self.by_id.insert(id.clone(), node);
        }
        self.absent.entry(id).or_default().extend(master);
    }

    pub fn is_absent(&self, id: &NodeId) -> bool {
        self.absent.contains_key(id)
    }

    pub fn first_absent(&self) -> Option<&NodeId> {
        self.absent.keys().next()
    }

    /// Returns the masters that the node was expected to bring back, or `None` if it was not absent.
    pub fn remove_absent(&mut self, id: &NodeId) -> Option<Vec<ContainerId>> {
        self.absent.remove(id)
    }

    pub fn set_awaited(&mut self, nodes: BTreeSet<NodeId>) {
        self.awaited = nodes;
    }

    /// Returns how many nodes are still awaited, or `None` if this one was not.
    pub fn remove_awaited(&mut self, id: &NodeId) -> Option<usize> {
        self.awaited.remove(id).then_some(self.awaited.len())
    }
}

impl Index<&NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: &NodeId) -> &Node {
        self.get(id).expect("a node outlives its containers and timers")
    }
}

impl IndexMut<&NodeId> for Nodes {
    fn index_mut(&mut self, id: &NodeId) -> &mut Node {
        self.get_mut(id).expect("a node outlives its containers and timers")
    }
}
