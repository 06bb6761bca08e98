//! The cluster's nodes and partitions, and the index that finds a node with room.

mod capacities;
mod node;
mod partitions;

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use mohair_model::{NodeId, Resources, Timestamp};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use capacities::Capacities;
pub(crate) use node::{Node, Room};
pub(crate) use partitions::Partition;

use crate::config::Config;
use crate::counters::{adjust, adjust_entry, signed};
use crate::index::{ClassSet, ClassSets, ClassTable, NodeIndex, NodeRank};
use crate::keys::{NodeKey, PartitionIndex, UNLABELLED};
use crate::policy::DEFAULT_PARTITION;
use crate::{LabelError, NodeSpec};

const LABELS_MAX: usize = 1000;

/// Every node, with the totals of its partition. Hadoop's `ClusterNodeTracker`.
///
/// Read a node with `nodes[key]`. A node changes only through the methods here, which keep the totals right and
/// note the node as stale. [`publish_next`](Self::publish_next) then brings the index up to date.
#[derive(Clone, Debug)]
pub(crate) struct Nodes {
    nodes: SlotMap<NodeKey, Node>,
    by_id: FxHashMap<NodeId, NodeKey>,
    /// The nodes behind each host, `host:port` and rack.
    by_place: FxHashMap<Arc<str>, Vec<NodeKey>>,
    partitions: Vec<Partition>,
    /// The capacities of all nodes, usable or not.
    capacities: Capacities,
    arrivals: u64,

    index: NodeIndex<NodeKey>,
    /// The nodes whose entry in the index is out of date. Some may have been removed since.
    stale: Vec<NodeKey>,
    /// The version of the class table that the index was built from.
    classes_version: u64,

    /// The nodes that have joined, changed or left since the last count, and the time of that count.
    uncounted: Vec<NodeKey>,
    counted_at: Timestamp,
    /// The nodes where a reservation may now be met, or a warning withdrawn.
    to_settle: BTreeSet<NodeKey>,
    has_freed_room: bool,
}

impl Index<NodeKey> for Nodes {
    type Output = Node;

    fn index(&self, key: NodeKey) -> &Node {
        &self.nodes[key]
    }
}

/// Look-ups.
impl Nodes {
    pub fn new() -> Self {
        let mut index = NodeIndex::default();
        index.add_partition();
        Self {
            nodes: SlotMap::default(),
            by_id: FxHashMap::default(),
            by_place: FxHashMap::default(),
            partitions: vec![Partition::new(DEFAULT_PARTITION, true)],
            capacities: Capacities::default(),
            arrivals: 0,
            index,
            stale: Vec::new(),
            classes_version: 0,
            uncounted: Vec::new(),
            counted_at: Timestamp::default(),
            to_settle: BTreeSet::new(),
            has_freed_room: false,
        }
    }

    pub fn get(&self, key: NodeKey) -> Option<&Node> {
        self.nodes.get(key)
    }

    pub fn find(&self, id: &NodeId) -> Option<NodeKey> {
        self.by_id.get(id).copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Node> + Clone {
        self.nodes.values()
    }

    /// The nodes that a host, a `host:port` or a rack names.
    pub fn at_place(&self, place: &str) -> &[NodeKey] {
        self.by_place.get(place).map_or(&[], Vec::as_slice)
    }

    pub fn capacities(&self) -> &Capacities {
        &self.capacities
    }
}

/// Partitions.
impl Nodes {
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub fn partition(&self, partition: PartitionIndex) -> &Partition {
        &self.partitions[partition]
    }

    pub fn find_partition(&self, label: &str) -> Option<PartitionIndex> {
        self.partitions.iter().position(|partition| !partition.removed && *partition.label == *label)
    }

    /// The partitions that lend their idle nodes to asks without a label.
    pub fn lenders(&self) -> impl Iterator<Item = PartitionIndex> {
        (UNLABELLED + 1..self.partitions.len()).filter(|&partition| !self.partitions[partition].exclusive)
    }

    /// Returns the index of the new partition, or `None` if the label already exists.
    pub fn add_label(&mut self, label: &str, exclusive: bool) -> Result<Option<PartitionIndex>, LabelError> {
        partitions::check_label_name(label)?;
        if let Some(existing) = self.find_partition(label) {
            let is_same = self.partitions[existing].exclusive == exclusive;
            return if is_same { Ok(None) } else { Err(LabelError::ExclusivityDiffers(label.to_owned())) };
        }
        if let Some(vacant) = self.partitions.iter().position(|partition| partition.removed) {
            self.partitions[vacant] = Partition::new(label, exclusive);
            return Ok(Some(vacant));
        }
        if self.partitions.len() > LABELS_MAX {
            return Err(LabelError::TooMany(LABELS_MAX));
        }
        self.partitions.push(Partition::new(label, exclusive));
        self.index.add_partition();
        Ok(Some(self.partitions.len() - 1))
    }

    /// Removes a partition whose nodes have all been moved to others.
    pub fn remove_partition(&mut self, partition: PartitionIndex) {
        self.partitions[partition].removed = true;
    }
}

/// Nodes that join, change and leave.
impl Nodes {
    pub fn add(&mut self, spec: NodeSpec) {
        self.arrivals += 1;
        let partition = self.find_partition(&spec.label).unwrap_or(UNLABELLED);
        let key = self.nodes.insert_with_key(|key| Node::new(key, spec, partition, self.arrivals));
        self.by_id.insert(self.nodes[key].id.clone(), key);
        for place in self.nodes[key].places() {
            self.by_place.entry(place.clone()).or_default().push(key);
        }
        self.count_in_totals(key, 1);
    }

    /// Removes a node that has no containers and no reservations.
    pub fn remove(&mut self, key: NodeKey) {
        self.count_in_totals(key, -1);
        let node = &self.nodes[key];
        self.by_id.remove(&node.id);
        for place in node.places() {
            let sharing = self.by_place.entry(place.clone()).or_default();
            sharing.retain(|&other| other != key);
            if sharing.is_empty() {
                self.by_place.remove(place);
            }
        }
        self.nodes.remove(key);
    }

    pub fn set_capacity(&mut self, key: NodeKey, capacity: Resources) {
        self.recount(key, |node| node.capacity = capacity);
    }

    pub fn set_partition(&mut self, key: NodeKey, partition: PartitionIndex) {
        self.recount(key, |node| node.partition = partition);
    }

    pub fn set_unusable(&mut self, key: NodeKey, reason: Option<String>) {
        if self.nodes[key].is_usable() == reason.is_none() {
            self.nodes[key].unusable = reason;
        } else {
            self.recount(key, |node| {
                node.is_unusable = reason.is_some();
                node.unusable = reason;
            });
        }
    }

    pub fn set_suspicion(&mut self, key: NodeKey, reason: Option<String>) {
        let node = &mut self.nodes[key];
        node.is_suspect = reason.is_some();
        node.suspicion = reason;
        self.index.leave(&mut node.slot);
        self.mark_stale(key);
        self.has_freed_room = true;
    }

    /// Makes a change that affects the cluster's totals.
    fn recount(&mut self, key: NodeKey, change: impl FnOnce(&mut Node)) {
        self.count_in_totals(key, -1);
        change(&mut self.nodes[key]);
        self.count_in_totals(key, 1);
    }

    fn count_in_totals(&mut self, key: NodeKey, sign: i32) {
        let node = &mut self.nodes[key];
        self.capacities.count(&node.capacity, sign);
        if node.is_usable() {
            let partition = &mut self.partitions[node.partition];
            adjust_entry(&mut partition.capacities, &node.capacity, sign);
            partition.used.wrapping_add_assign(&signed(&node.used, sign));
        }
        self.index.leave(&mut node.slot);
        node.is_counted = false;
        node.attainable_classes = ClassSet::NONE;
        self.uncounted.push(key);
    }

    /// The time of the last count, if any node has joined, changed or left since.
    pub fn uncounted_since(&self) -> Option<Timestamp> {
        (!self.uncounted.is_empty()).then_some(self.counted_at)
    }

    /// Brings each partition's size up to date, and lets the nodes that have changed take containers.
    pub fn count(&mut self, now: Timestamp) {
        for key in std::mem::take(&mut self.uncounted) {
            self.counted_at = now;
            if let Some(node) = self.nodes.get_mut(key) {
                node.is_counted = true;
                self.stale.push(key);
            }
        }
        for partition in &mut self.partitions {
            (partition.node_count, partition.total) = partition.add_up_nodes();
        }
    }
}

/// The room on nodes.
impl Nodes {
    /// Charges a container to a node and to its partition.
    pub fn take(&mut self, key: NodeKey, size: &Resources, is_master: bool) {
        self.nodes[key].take(size, is_master);
        self.add_used(key, size);
    }

    pub fn release(&mut self, key: NodeKey, size: &Resources, is_master: bool) {
        self.nodes[key].release(size, is_master);
        self.add_used(key, &signed(size, -1));
    }

    fn add_used(&mut self, key: NodeKey, amount: &Resources) {
        let node = &self.nodes[key];
        if node.is_usable() {
            self.partitions[node.partition].used.wrapping_add_assign(amount);
        }
        self.mark_stale(key);
    }

    /// Counts a reservation for `need` in or out.
    pub fn count_reservation(&mut self, key: NodeKey, need: &Resources, sign: i32) {
        let node = &mut self.nodes[key];
        node.reserved.wrapping_add_assign(&need.times(sign.into()));
        adjust(&mut node.reservation_count, sign);
        self.mark_stale(key);
    }

    /// Adds `amount`, which may be negative, to what preemption is taking back from a node.
    pub fn add_preempting(&mut self, key: NodeKey, amount: &Resources) {
        let node = &mut self.nodes[key];
        node.preempting.wrapping_add_assign(amount);
        node.is_preempting = !node.preempting.is_zero();
    }

    pub fn note_container_ended(&mut self, key: NodeKey) {
        let releases = &mut self.nodes[key].recent_releases;
        // Only a review of reservations resets the number, and a cluster may never need one.
        *releases = releases.saturating_add(1);
    }

    pub fn reset_recent_releases(&mut self) {
        self.nodes.values_mut().for_each(|node| node.recent_releases = 0);
    }

    /// Notes that a node has gained room, for which a reservation or a gang may be waiting.
    pub fn note_room_freed(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        if node.is_reserved() || node.is_preempting {
            self.to_settle.insert(key);
        }
        self.has_freed_room = true;
    }

    /// Whether any room was freed since the last call.
    pub fn take_has_freed_room(&mut self) -> bool {
        std::mem::take(&mut self.has_freed_room)
    }

    /// Has the pass look at a node's reservations and warnings.
    pub fn settle_later(&mut self, key: NodeKey) {
        self.to_settle.insert(key);
    }

    pub fn has_any_to_settle(&self) -> bool {
        !self.to_settle.is_empty()
    }

    /// The node may have been removed since it was noted.
    pub fn pop_to_settle(&mut self) -> Option<NodeKey> {
        self.to_settle.pop_first()
    }
}

/// The index.
impl Nodes {
    pub fn index(&self) -> &NodeIndex<NodeKey> {
        &self.index
    }

    /// What the index says that a node offers.
    pub fn published_offer(&self, key: NodeKey) -> ClassSets {
        self.index.classes_at(self.nodes[key].slot)
    }

    /// What the index should say, worked out without anything that was cached.
    pub fn expected_offer(&self, key: NodeKey, config: &Config, classes: &ClassTable) -> ClassSets {
        let mut node = Node { attainable_classes: ClassSet::NONE, ..self.nodes[key].clone() };
        if node.takes_containers() { node.offer(classes, &config.calculator) } else { ClassSets::NONE }
    }

    pub fn is_index_current(&self, classes: &ClassTable) -> bool {
        self.stale.is_empty() && self.classes_version == classes.version()
    }

    fn mark_stale(&mut self, key: NodeKey) {
        if self.stale.last() != Some(&key) {
            self.stale.push(key);
        }
    }

    pub fn mark_all_stale(&mut self) {
        self.stale = self.nodes.keys().collect();
        self.nodes.values_mut().for_each(|node| node.attainable_classes = ClassSet::NONE);
    }

    /// Updates one stale node in the index, and returns it with the classes that it did not offer before.
    /// `None` means that the index is current.
    pub fn publish_next(
        &mut self,
        config: &Config,
        classes: &ClassTable,
        rank: impl Fn(&Config, &Node) -> NodeRank,
    ) -> Option<(NodeKey, ClassSet)> {
        if self.classes_version != classes.version() {
            self.classes_version = classes.version();
            self.mark_all_stale();
        }
        loop {
            let key = self.stale.pop()?;
            if let Some(node) = self.nodes.get_mut(key).filter(|node| node.takes_containers()) {
                let offer = node.offer(classes, &config.calculator);
                return Some((key, node.publish(&mut self.index, rank(config, node), offer)));
            }
        }
    }
}
