//! The calls that only read. They describe the cluster as of the last pass.

use mohair_model::{ApplicationId, ContainerId, ContainerSize, NodeId, Resources, Timestamp};

use super::Scheduler;
use crate::engine::refresh;
use crate::keys::UNLABELLED;
use crate::queues::{access, routing};
use crate::{
    AppView, AskError, Hold, LabelView, NodeSpec, NodeView, Policy, QueueView, WhatIf, Why, audit, explain,
    limits, sizing, snapshots,
};

impl Scheduler {
    pub fn policy(&self) -> &Policy {
        &self.state.config.policy
    }

    /// The hold that is in force, if any.
    pub fn held(&self) -> Option<&Hold> {
        self.state.hold.as_ref()
    }

    /// Why an application is waiting, or `None` if it is not. It looks at every node, so call it only on demand.
    pub fn why(&self, id: ApplicationId) -> Option<Why> {
        explain::application(&self.state, &self.state.apps[self.state.apps.find_live(id)?])
    }

    /// Starts to ask what would fit under other circumstances.
    pub fn what_if(&self) -> WhatIf<'_> {
        WhatIf::new(&self.state)
    }

    /// What an application could still be granted, as told to its master.
    pub fn headroom(&self, id: ApplicationId) -> Resources {
        let app = self.state.apps.find_live(id).map(|key| &self.state.apps[key]);
        app.map_or(Resources::ZERO, |app| limits::headroom(&self.state, app))
    }

    /// The largest container that an application may ask for, or with `None` the largest that any may.
    pub fn maximum_allocation(&self, app: Option<ApplicationId>) -> Resources {
        let app = app.and_then(|id| self.state.apps.find(id));
        sizing::container_max(&self.state, app.map(|key| self.state.apps[key].leaf))
    }

    /// What an application would be granted for a container of this size, without asking for one.
    pub fn check_size(&self, id: ApplicationId, asked: &Resources) -> Result<ContainerSize, AskError> {
        let app = &self.state.apps[self.state.apps.find_live(id).ok_or(AskError::NoAttempt(id))?];
        sizing::container_size(&self.state, app.leaf, Some(&app.options), asked)
    }

    /// Describes an application. It also answers for a removed one, until its last container is released.
    pub fn application(&self, id: ApplicationId) -> Option<AppView> {
        Some(snapshots::application(&self.state, &self.state.apps[self.state.apps.find(id)?]))
    }

    /// Every queue, each before its subtree.
    pub fn queues(&self) -> Vec<QueueView> {
        self.state.queues.top_down().into_iter().map(|key| snapshots::queue(&self.state, key)).collect()
    }

    /// Describes a queue, given by any name that a submitter could use.
    pub fn queue(&self, name: &str) -> Option<QueueView> {
        Some(snapshots::queue(&self.state, routing::find_queue(&self.state.queues, name)?))
    }

    /// A queue's fair share of the nodes without a label, without the cost of its whole [`QueueView`].
    pub fn fair_share(&self, queue: &str) -> Option<Resources> {
        let key = routing::find_queue(&self.state.queues, queue)?;
        Some(self.state.queues[(key, UNLABELLED)].entitlement.fair_share.clone())
    }

    /// Whether a user may submit to a queue, and whether they administer it. With ACLs off, both are true.
    pub fn queue_rights(&self, user: &str, groups: &[String], queue: &str) -> Option<(bool, bool)> {
        let queues = &self.state.queues;
        let key = routing::find_queue(queues, queue)?;
        Some((
            access::may_submit(queues, key, user, groups),
            access::is_administrator(queues, key, user, groups),
        ))
    }

    /// The queues that `policy` would give on an idle cluster of this size, each before its subtree.
    pub fn preview(policy: Policy, cluster: &Resources) -> Vec<QueueView> {
        let mut scheduler = Self::new(policy, 0, Timestamp(0));
        scheduler.add_node(NodeSpec {
            id: NodeId::new("cluster", 0),
            rack: "/".to_owned(),
            capacity: cluster.clone(),
            label: String::new(),
        });
        refresh::limits(&mut scheduler.state);
        scheduler.queues()
    }

    pub fn node(&self, id: &NodeId) -> Option<NodeView> {
        Some(snapshots::node(&self.state, &self.state.nodes[self.state.nodes.find(id)?]))
    }

    /// Every container that takes up room on a node, in the order of their ids.
    pub fn charged_to(&self, id: &NodeId) -> Vec<ContainerId> {
        let Some(key) = self.state.nodes.find(id) else { return Vec::new() };
        let containers = &self.state.containers;
        let mut ids = Vec::from_iter(containers.on(key).iter().map(|container| container.id));
        ids.extend(containers.orphans_on(key));
        ids.sort_unstable();
        ids
    }

    /// Whether another node with the same label is usable and not suspect.
    pub fn has_alternative_node(&self, id: &NodeId) -> bool {
        let nodes = &self.state.nodes;
        let Some(key) = nodes.find(id) else { return false };
        let mut sound = nodes.iter().filter(|other| other.is_usable() && other.suspicion.is_none());
        sound.any(|other| other.partition == nodes[key].partition && other.key != key)
    }

    /// The partition without a label, and then each label.
    pub fn labels(&self) -> Vec<LabelView> {
        self.state
            .nodes
            .partitions()
            .iter()
            .filter(|partition| !partition.removed)
            .map(snapshots::label)
            .collect()
    }

    /// Checks every total and every index, after a call of [`schedule`](Self::schedule).
    ///
    /// It is slow, and meant for tests. A daemon calls [`audit`](Self::audit).
    pub fn check_invariants(&self) -> Result<(), String> {
        audit::check_everything(&self.state)
    }
}
