//! Nodes joining, changing and leaving.

use std::sync::Arc;

use mohair_model::{ContainerId, NodeId, Resources};

use super::{NodeKey, Part, ReservationKey, Scheduler, Tenants, UNLABELLED, count};
use crate::index::{ClassSet, Slot};
use crate::{LabelError, NodeSpec};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub arrival: u64,
    pub partition: Part,
    pub capacity: Resources,
    pub used: Resources,
    /// The sizes that fit beside its masters. Empty until that has been worked out.
    pub attainable_sizes: ClassSet,
    pub tenants: Tenants,
    pub slot: Slot,
    /// Containers that ended here since reservations were last reviewed.
    pub recent_releases: u32,
    /// Whether the queues' limits were worked out with it as it is now. Until then it takes no containers.
    pub is_counted: bool,
    /// A summary of `details`.
    condition: Condition,
    details: Box<NodeDetails>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeDetails {
    /// `host:port`.
    pub address: Arc<str>,
    pub rack: Arc<str>,
    /// Why it takes no containers.
    pub unusable: Option<String>,
    /// Why it is passed over for now, though it still counts toward the cluster's size.
    pub suspicion: Option<String>,
    /// The part of `used` that masters hold, which waiting will not free.
    pub masters: Resources,
    /// The part of `used` that preemption is taking back.
    pub leaving: Resources,
    pub reserved: Resources,
    /// Oldest first. There is more than one only when preemption clears room for several asks.
    pub reservations: Vec<ReservationKey>,
    /// How many of the scheduler's strays are here.
    pub strays: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Condition(u8);

impl Condition {
    const UNUSABLE: u8 = 1;
    const SUSPECT: u8 = 2;
    const RESERVED: u8 = 4;
    const LEAVING: u8 = 8;

    fn of(details: &NodeDetails) -> Self {
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        Self(
            flag(Self::UNUSABLE, details.unusable.is_some())
                | flag(Self::SUSPECT, details.suspicion.is_some())
                | flag(Self::RESERVED, !details.reservations.is_empty())
                | flag(Self::LEAVING, !details.leaving.is_zero()),
        )
    }

    fn is_any(self, flags: u8) -> bool {
        self.0 & flags != 0
    }
}

impl Node {
    pub fn details(&self) -> &NodeDetails {
        &self.details
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut NodeDetails)) {
        change(&mut self.details);
        self.condition = Condition::of(&self.details);
    }

    pub fn is_usable(&self) -> bool {
        !self.condition.is_any(Condition::UNUSABLE)
    }

    pub fn takes_containers(&self) -> bool {
        self.is_counted && !self.condition.is_any(Condition::UNUSABLE | Condition::SUSPECT)
    }

    pub fn is_reserved(&self) -> bool {
        self.condition.is_any(Condition::RESERVED)
    }

    /// Whether preemption is taking anything back.
    pub fn is_being_cleared(&self) -> bool {
        self.condition.is_any(Condition::LEAVING)
    }

    pub fn free(&self) -> Resources {
        // Neither is ever negative, so this cannot overflow.
        self.capacity.zip(&self.used, |capacity, used| capacity.wrapping_sub(used).max(0))
    }

    /// The room that is not kept for anybody.
    pub fn open(&self) -> Resources {
        if self.is_reserved() { (&self.free() - &self.details.reserved).at_least_zero() } else { self.free() }
    }

    /// The most room that waiting could ever bring.
    pub fn attainable(&self) -> Resources {
        (&self.capacity - &self.details.masters).at_least_zero()
    }

    /// The names by which asks and blacklists may mean it.
    pub fn places(&self) -> [&Arc<str>; 3] {
        [&self.id.host, &self.details.address, &self.details.rack]
    }
}

impl Scheduler {
    /// Adds a usable node. One that is already there is removed first, with its containers.
    /// In a large cluster it may be 50 ms before it is granted any: see the [crate documentation](crate).
    pub fn add_node(&mut self, spec: NodeSpec) {
        self.remove_node(&spec.id);
        let (address, rack) = (spec.id.to_string().into(), spec.rack.into());
        let node = Node {
            id: spec.id.clone(),
            arrival: self.next_arrival(),
            partition: self.partition_named(&spec.label).unwrap_or(UNLABELLED),
            capacity: self.known_amounts(&spec.capacity),
            used: Resources::ZERO,
            attainable_sizes: ClassSet::NONE,
            tenants: Tenants::default(),
            slot: Slot::default(),
            recent_releases: 0,
            is_counted: false,
            condition: Condition::default(),
            details: Box::new(NodeDetails { address, rack, ..NodeDetails::default() }),
        };
        let key = self.nodes.insert(node);
        self.node_keys.insert(spec.id, key);
        for place in self.nodes[key].places() {
            self.places.entry(place.clone()).or_default().push(key);
        }
        self.enrol_node(key, 1);
    }

    /// Every container that takes up room on a node, in the order of their ids.
    pub fn charged_to(&self, id: &NodeId) -> Vec<ContainerId> {
        let Some(&key) = self.node_keys.get(id) else { return Vec::new() };
        let strays = self.strays.iter().filter(|(_, (node, _))| *node == key).map(|(&id, _)| id);
        let strays = strays.take(self.nodes[key].details.strays as usize);
        let mut all = Vec::from_iter(self.containers_on(key).into_iter().map(|(_, id)| id).chain(strays));
        all.sort_unstable();
        all
    }

    /// Forgets a node, and releases whatever is still charged to it.
    pub fn remove_node(&mut self, id: &NodeId) {
        let containers = self.charged_to(id);
        let Some(key) = self.node_keys.remove(id) else { return };
        self.cancel_reservations_on(key);
        for container in containers {
            self.release(container);
        }
        self.enrol_node(key, -1);
        for place in self.nodes[key].places() {
            let sharing = self.places.entry(place.clone()).or_default();
            sharing.retain(|&other| other != key);
            if sharing.is_empty() {
                self.places.remove(place);
            }
        }
        self.nodes.remove(key);
    }

    /// Running containers stay, even when they no longer fit.
    pub fn resize_node(&mut self, id: &NodeId, capacity: &Resources) {
        let capacity = self.known_amounts(capacity);
        if let Some(&key) = self.node_keys.get(id).filter(|&&key| self.nodes[key].capacity != capacity) {
            self.change_node(key, |node| node.capacity = capacity);
        }
    }

    /// With a reason, such as `unhealthy: disk full`, the node takes no new containers and stops counting
    /// toward the cluster's size. `None` makes it usable again.
    pub fn set_node_unusable(&mut self, id: &NodeId, reason: Option<String>) {
        let Some(&key) = self.node_keys.get(id) else { return };
        if self.nodes[key].is_usable() == reason.is_none() {
            self.nodes[key].details.unusable = reason;
        } else {
            self.change_node(key, |node| node.edit(|node| node.unusable = reason));
        }
    }

    /// Moves a node to another partition, along with the charges for its containers.
    pub fn set_node_label(&mut self, id: &NodeId, label: &str) -> Result<(), LabelError> {
        let partition = self.require_partition(label)?;
        if let Some(&key) = self.node_keys.get(id) {
            self.move_node(key, partition);
        }
        Ok(())
    }

    pub(super) fn move_node(&mut self, key: NodeKey, partition: Part) {
        if self.nodes[key].partition == partition {
            return;
        }
        self.cancel_reservations_on(key);
        let copy = |(app, id)| (app, id, self.container(app, id));
        let containers: Vec<_> = self.containers_on(key).into_iter().map(copy).collect();
        for (app, id, container) in &containers {
            self.cancel_growth(*app, *id);
            self.post_container(*app, container, -1);
        }
        self.change_node(key, |node| node.partition = partition);
        for (app, _, container) in &containers {
            self.post_container(*app, container, 1);
        }
    }

    fn change_node(&mut self, key: NodeKey, change: impl FnOnce(&mut Node)) {
        self.cancel_reservations_on(key);
        self.enrol_node(key, -1);
        change(&mut self.nodes[key]);
        self.enrol_node(key, 1);
    }

    /// Counts a node in or out of the cluster's totals.
    fn enrol_node(&mut self, key: NodeKey, sign: i32) {
        let node = &mut self.nodes[key];
        let partition = &mut self.partitions[node.partition];
        self.node_sizes.count(&node.capacity, sign);
        self.shapes.clear();
        if node.is_usable() {
            count(&mut partition.node_sizes, &node.capacity, sign);
            partition.used.wrapping_add_assign(&node.used.times(sign.into()));
        }
        self.offers.leave(&mut node.slot);
        (node.is_counted, node.attainable_sizes) = (false, ClassSet::NONE);
        self.agenda.uncounted_nodes.push(key);
    }

    /// Adds to what a node's containers hold.
    pub(crate) fn occupy(&mut self, key: NodeKey, amount: &Resources) {
        let node = &mut self.nodes[key];
        node.used.wrapping_add_assign(amount);
        if node.is_usable() {
            self.partitions[node.partition].used.wrapping_add_assign(amount);
        }
        if self.agenda.nodes.last() != Some(&key) {
            self.agenda.nodes.push(key);
        }
    }

    pub(super) fn known_amounts(&self, amounts: &Resources) -> Resources {
        Resources::from_fn(self.policy.types.count(), |resource| amounts.get(resource).max(0))
    }
}
