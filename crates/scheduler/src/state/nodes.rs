//! Nodes joining, changing and leaving.

use std::sync::Arc;

use mohair_model::{NodeId, Resources};
use slab::Slab;

use super::{NodeKey, Part, ReservationKey, Scheduler, Tenant, UNLABELLED, count};
use crate::index::{ClassSet, Shelf};
use crate::{LabelError, NodeSpec};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    /// Why it is passed over for now, though it still counts toward the cluster's size.
    pub suspicion: Option<String>,
    /// `host:port`.
    pub address: Arc<str>,
    pub rack: Arc<str>,
    pub arrival: u64,
    pub partition: Part,
    pub capacity: Resources,
    /// Why it takes no containers.
    pub unusable: Option<String>,
    /// Whether the queues' limits were worked out with it as it is now. Until then it takes no containers.
    pub is_counted: bool,
    pub used: Resources,
    /// The part of `used` that masters hold, which waiting will not free.
    pub masters: Resources,
    /// The sizes that fit beside its masters, once that has been worked out.
    pub attainable_sizes: Option<ClassSet>,
    pub reserved: Resources,
    /// The part of `used` that preemption is taking back.
    pub leaving: Resources,
    pub tenants: Slab<Tenant>,
    /// How many of the scheduler's strays are here.
    pub strays: u32,
    /// Oldest first. There is more than one only when preemption clears room for several asks.
    pub reservations: Vec<ReservationKey>,
    /// Containers that ended here since reservations were last reviewed.
    pub recent_releases: u32,
    pub shelf: Shelf,
}

impl Node {
    pub fn takes_containers(&self) -> bool {
        self.is_counted && self.unusable.is_none() && self.suspicion.is_none()
    }

    #[inline]
    pub fn free(&self) -> Resources {
        (&self.capacity - &self.used).at_least_zero()
    }

    /// The room that is not kept for anybody.
    #[inline]
    pub fn open(&self) -> Resources {
        if self.reservations.is_empty() {
            self.free()
        } else {
            (&self.free() - &self.reserved).at_least_zero()
        }
    }

    /// The most room that waiting could ever bring.
    pub fn attainable(&self) -> Resources {
        (&self.capacity - &self.masters).at_least_zero()
    }

    /// The names by which asks and blacklists may mean it.
    pub fn places(&self) -> [&Arc<str>; 3] {
        [&self.id.host, &self.address, &self.rack]
    }
}

impl Scheduler {
    /// Adds a usable node. One that is already there is removed first, with its containers.
    /// In a large cluster it may be 50 ms before it is granted any: see the [crate documentation](crate).
    pub fn add_node(&mut self, spec: NodeSpec) {
        self.remove_node(&spec.id);
        let node = Node {
            address: spec.id.to_string().into(),
            id: spec.id.clone(),
            suspicion: None,
            rack: spec.rack.into(),
            arrival: self.next_arrival(),
            partition: self.partition_named(&spec.label).unwrap_or(UNLABELLED),
            capacity: self.known_amounts(&spec.capacity),
            unusable: None,
            is_counted: false,
            used: Resources::ZERO,
            masters: Resources::ZERO,
            attainable_sizes: None,
            reserved: Resources::ZERO,
            leaving: Resources::ZERO,
            tenants: Slab::new(),
            strays: 0,
            reservations: Vec::new(),
            recent_releases: 0,
            shelf: Shelf::default(),
        };
        let key = self.nodes.insert(node);
        self.node_keys.insert(spec.id, key);
        for place in self.nodes[key].places() {
            self.places.entry(place.clone()).or_default().push(key);
        }
        self.enrol_node(key, 1);
    }

    /// Forgets a node, and releases whatever is still charged to it.
    pub fn remove_node(&mut self, id: &NodeId) {
        let Some(key) = self.node_keys.remove(id) else { return };
        self.cancel_reservations_on(key);
        let strays = self.strays.iter().filter(|(_, (node, _))| *node == key).map(|(&id, _)| id);
        let strays = strays.take(self.nodes[key].strays as usize);
        let containers: Vec<_> =
            self.containers_on(key).into_iter().map(|(_, id)| id).chain(strays).collect();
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
        if self.nodes[key].unusable.is_some() == reason.is_some() {
            self.nodes[key].unusable = reason;
        } else {
            self.change_node(key, |node| node.unusable = reason);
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
        let copy = |(app, id)| (app, id, self.apps[app].containers[&id].clone());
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
        if node.unusable.is_none() {
            count(&mut partition.node_sizes, &node.capacity, sign);
            partition.used += &node.used.times(sign.into());
        }
        partition.offers.leave(&mut node.shelf);
        (node.is_counted, node.attainable_sizes) = (false, None);
        self.agenda.uncounted_nodes.push(key);
    }

    /// Adds to what a node's containers hold.
    #[inline]
    pub(crate) fn occupy(&mut self, key: NodeKey, amount: &Resources) {
        let node = &mut self.nodes[key];
        node.used += amount;
        if node.unusable.is_none() {
            self.partitions[node.partition].used += amount;
        }
        if self.agenda.nodes.last() != Some(&key) {
            self.agenda.nodes.push(key);
        }
    }

    pub(super) fn known_amounts(&self, amounts: &Resources) -> Resources {
        Resources::from_fn(self.policy.types.count(), |resource| amounts.get(resource).max(0))
    }
}
