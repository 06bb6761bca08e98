//! A node, from its registration until it leaves or falls silent.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{
    Allocation, ApplicationId, AttemptState, ContainerId, ContainerNews, Exit, ExitCause, NodeId, NodeState,
    Resources, Timestamp, Uptime, exit_status,
};

use crate::decommission::Drain;
use crate::suspicion::Watch;
use crate::tables::{Members, Stay, Table};
use crate::unheard::Unheard;
use crate::{Cluster, Effect, Load, NodeLogs, Refusal, Topic};

/// Nodes without a fixed port come back under new ids, so the list of those gone would grow for ever.
const DEPARTED_KEPT: usize = 1000;

/// What a node says of itself when it registers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeDetails {
    pub http_port: u16,
    pub rack: String,
    /// The release of Hadoop whose protocol it speaks.
    pub version: String,
    pub capacity: Resources,
    /// What it holds containers to. Hadoop's nodes do not say.
    pub enforces: Option<String>,
    /// What it cannot enforce, and why.
    pub shortfall: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub is_unhealthy: bool,
    /// The fault only prevents new containers, so those that run are left alone.
    pub keeps_containers: bool,
    pub report: String,
    pub checked: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Utilization {
    pub memory_mb: i32,
    pub virtual_memory_mb: i32,
    pub cores: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub response_id: i32,
    /// Any of its containers. One that is left out is as it was.
    pub containers: Vec<(ContainerId, ContainerNews)>,
    pub health: Option<Health>,
    /// Of the whole machine, and of its containers.
    pub utilization: Option<[Utilization; 2]>,
}

/// Hadoop's three, by their number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

/// The reply to a heartbeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    pub response_id: i32,
    /// Each with the exit to report for it.
    pub stops: Vec<(ContainerId, Exit)>,
    pub resized: Vec<Allocation>,
    pub signals: Vec<(ContainerId, Signal)>,
    pub ended_applications: Vec<ApplicationId>,
    /// A size that an operator has given the node.
    pub capacity: Option<Resources>,
    /// Exits that the node may forget, since their masters have heard of them.
    pub acknowledged: Vec<ContainerId>,
    /// They follow from the end of an attempt or an application, so they must not leave before that is stored.
    pub awaits_store: bool,
}

#[derive(Debug)]
pub struct Node {
    pub state: NodeState,
    pub details: Arc<NodeDetails>,
    pub health: Health,
    /// Of the whole machine, and of its containers.
    pub utilization: [Utilization; 2],
    pub load: Load,
    pub(crate) stay: Stay,
    /// False for one that is known only from the store. Its containers are unknown until it registers.
    pub(crate) has_registered: bool,
    /// Containers that were written off, and take up room until it reports their end.
    pub(crate) strays: BTreeSet<ContainerId>,
    pub(crate) unheard: Unheard,
    /// Whether its next orders tell of an end that a crash could still undo.
    pub(crate) awaits_store: bool,
    /// Running containers that its last registration left out. That may have been an old call, long under way.
    pub(crate) missing: BTreeSet<ContainerId>,
    /// Live applications that have run on it.
    pub(crate) applications: Members<ApplicationId>,
    pub(crate) drain: Option<Drain>,
    pub(crate) watch: Watch,
    pub(crate) inbox: Orders,
    pub(crate) last_reply: Option<Arc<Orders>>,
}

/// A node at one moment, for a report.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    pub id: NodeId,
    pub state: NodeState,
    pub details: Arc<NodeDetails>,
    pub health: Health,
    /// Of the whole machine, and of its containers.
    pub utilization: [Utilization; 2],
    pub label: String,
    pub used: Resources,
    pub containers: usize,
    pub load: Load,
}

impl Node {
    pub(crate) fn new(details: NodeDetails, stay: Stay, now: Timestamp, uptime: Uptime) -> Self {
        Self {
            state: NodeState::Running,
            details: Arc::new(details),
            health: Health { checked: now, ..Health::default() },
            utilization: Default::default(),
            load: Load::default(),
            stay,
            has_registered: true,
            strays: BTreeSet::new(),
            unheard: Unheard::default(),
            awaits_store: false,
            missing: BTreeSet::new(),
            applications: Members::default(),
            drain: None,
            watch: Watch::new(uptime),
            inbox: Orders::default(),
            last_reply: None,
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.state.is_active() || self.inbox != Orders::default()
    }

    /// Ours report the end of any container that they are told to stop, even one that never reached them.
    pub(crate) fn confirms_every_stop(&self) -> bool {
        self.details.enforces.is_some()
    }
}

impl Cluster {
    pub fn nodes(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.nodes.iter().map(|(id, node)| (id, &**node))
    }

    /// In the order of their ids, for reading a few at a time.
    pub fn nodes_from(&self, first: NodeId) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.nodes[self.nodes.partition_point(|id, _| *id < first)..].iter().map(|(id, node)| (id, &**node))
    }

    pub fn node(&self, id: &NodeId) -> Option<&Node> {
        self.nodes.get(id).map(Box::as_ref)
    }

    pub fn registered_node_count(&self) -> usize {
        self.nodes.len() - self.departed.len() - self.absent.len()
    }

    pub fn node_view(&self, id: &NodeId) -> Option<NodeView> {
        let node = self.nodes.get(id)?;
        let (label, used) =
            self.scheduler.node(id).map(|books| (books.label.to_string(), books.used)).unwrap_or_default();
        Some(NodeView {
            id: id.clone(),
            state: node.state,
            details: node.details.clone(),
            health: Health {
                report: node.awaited(self.uptime).unwrap_or_else(|| node.health_report()),
                ..node.health
            },
            utilization: node.utilization,
            label,
            used,
            containers: node.load.containers as usize,
            load: node.load.clone(),
        })
    }

    /// As in Hadoop, an unhealthy node loses its containers, unless it asks to keep them.
    pub(crate) fn set_health(&mut self, id: &NodeId, mut health: Health) {
        mohair_model::truncate_start(&mut health.report, self.limits.diagnostics_bytes_max);
        let node = self.node_mut(id);
        let before = std::mem::replace(&mut node.health, health);
        let Health { is_unhealthy, keeps_containers, report, .. } = &node.health;
        if (*is_unhealthy, report) == (before.is_unhealthy, &before.report) {
            return;
        }
        let diagnostics = format!("Node {id} is unhealthy: {report}");
        let lost = if *is_unhealthy && !keeps_containers { self.container_ids_on(id) } else { Vec::new() };
        self.update_usability(id);
        for container in lost {
            self.stop_container(container, ExitCause::NodeUnhealthy, diagnostics.clone());
        }
    }

    /// Works out a registered node's state, and tells whoever it concerns.
    pub(crate) fn update_usability(&mut self, id: &NodeId) {
        let node = self.node_mut(id);
        let (state, reason) = match (&node.drain, &node.health) {
            (Some(_), _) => (NodeState::Decommissioning, Some("decommissioning".to_owned())),
            (None, Health { is_unhealthy: true, report, .. }) => {
                (NodeState::Unhealthy, Some(format!("unhealthy: {report}")))
            }
            (None, _) => (NodeState::Running, None),
        };
        if std::mem::replace(&mut node.state, state) != state {
            self.announce_node(id);
        }
        if state == NodeState::Unhealthy {
            self.unhealthy.insert(id.clone());
        } else {
            self.unhealthy.remove(id);
        }
        self.scheduler.set_node_unusable(id, reason);
        self.keep_some_node_in_use();
    }

    /// Its containers stay, even if they no longer fit. The size lasts until the node registers again.
    pub fn resize_node(&mut self, id: &NodeId, capacity: Resources) -> Result<(), Refusal> {
        let node = active(&mut self.nodes, id).map_err(|_| Refusal::UnknownNode(id.clone()))?;
        Arc::make_mut(&mut node.details).capacity = capacity.clone();
        self.scheduler.resize_node(id, &capacity);
        self.order(id, |orders| orders.capacity = Some(capacity));
        self.settle();
        Ok(())
    }

    /// The application may have files on the node, until it ends.
    pub(crate) fn note_presence(&mut self, application: ApplicationId, id: &NodeId) {
        let app = self.applications.get_mut(&application).expect("only a live one has files");
        let node = self.nodes.get_mut(id).expect("it is a registered node");
        if node.applications.insert(application) {
            app.has_files = true;
            app.logs.insert(id.clone(), NodeLogs::at(node.details.http_port));
            self.checkpoint_later(application);
        }
    }

    pub fn unregister_node(&mut self, id: &NodeId) {
        if self.nodes.get(id).is_some_and(|node| node.state.is_active()) || self.absent.contains_key(id) {
            self.depart(id, NodeState::Shutdown, format!("Node {id} was shut down."));
            self.settle();
        }
    }

    pub fn signal_container(&mut self, id: ContainerId, signal: Signal) -> Result<(), Refusal> {
        let node = self.container(id).ok_or(Refusal::UnknownContainer(id))?.allocation.node.clone();
        self.order(&node, |orders| orders.signals.push((id, signal)));
        Ok(())
    }

    pub(crate) fn depart(&mut self, id: &NodeId, state: NodeState, diagnostics: String) {
        self.stop_watching(id);
        self.unhealthy.remove(id);
        let node = self.node_mut(id);
        (node.state, node.inbox, node.last_reply, node.drain) = (state, Orders::default(), None, None);
        node.health.report.clone_from(&diagnostics);
        (node.applications, node.unheard) = Default::default();
        std::mem::take(&mut node.strays).into_iter().for_each(|stray| self.scheduler.release(stray));
        let containers = self.container_ids_on(id);
        self.scheduler.remove_node(id);
        self.keep_some_node_in_use();
        let cause = if state == NodeState::Lost { ExitCause::NodeLost } else { ExitCause::NodeShutdown };
        let exit = Exit::new(exit_status::ABORTED, cause, diagnostics);
        for container in containers {
            self.end_container(container, exit.clone());
        }
        self.end_absence(id, &exit);
        self.announce_node(id);
        self.effects.push(Effect::News(Topic::Node(id.clone())));
        self.departed.push_back(id.clone());
        if self.departed.len() > DEPARTED_KEPT {
            self.nodes.shift_remove(&self.departed.pop_front().expect("it is not empty"));
        }
    }

    /// Tells every master that a node has become usable, or has ceased to be.
    fn announce_node(&mut self, id: &NodeId) {
        self.applications.values_mut().for_each(|app| {
            if let Some(attempt) = app.attempts.last_mut().filter(|it| it.state == AttemptState::Running) {
                attempt.session.changed_nodes.insert(id.clone());
            }
        });
        self.effects.push(Effect::NodeChanged(id.clone()));
    }

    /// Puts something in a node's inbox, if it is still there to read it.
    pub(crate) fn order(&mut self, id: &NodeId, order: impl FnOnce(&mut Orders)) {
        let Some(node) = self.nodes.get_mut(id).filter(|node| node.state.is_active()) else { return };
        if !node.has_news() {
            self.effects.push(Effect::News(Topic::Node(id.clone())));
        }
        order(&mut node.inbox);
    }

    pub(crate) fn node_mut(&mut self, id: &NodeId) -> &mut Node {
        self.nodes.get_mut(id).expect("a node outlives its timer and its calls")
    }
}

/// The node, or else what to tell it.
pub(crate) fn active<'a>(nodes: &'a mut Table<NodeId, Node>, id: &NodeId) -> Result<&'a mut Node, Refusal> {
    match nodes.get_mut(id) {
        Some(node) if node.state.is_active() => Ok(node),
        Some(node) if node.state == NodeState::Decommissioned => {
            Err(Refusal::NodeDismissed(node.health.report.clone()))
        }
        _ => Err(Refusal::NodeOutOfStep(id.clone())),
    }
}
