//! One node, and the room on it.

use std::sync::Arc;

use mohair_model::{NodeId, Resources};

use crate::NodeSpec;
use crate::calculator::ResourceCalculator;
use crate::counters::signed;
use crate::index::{ClassSet, ClassSets, ClassTable, NodeIndex, NodeRank, Slot};
use crate::keys::{NodeKey, PartitionIndex};

/// A machine that runs containers. Hadoop's `SchedulerNode`.
///
/// Every decision about room goes through [`fits`](Self::fits), and every change through [`take`](Self::take)
/// and [`release`](Self::release). The node index publishes the same answers, through [`offer`](Self::offer).
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Node {
    /// Why the node takes no containers and does not count toward the cluster's size.
    pub unusable: Option<String>,
    /// Why the node is passed over for now, though it still counts toward the cluster's size.
    pub suspicion: Option<String>,
    /// The part of `used` that preemption is taking back.
    pub preempting: Resources,
    /// The part of `used` that masters hold, which waiting will not free.
    pub masters: Resources,
    /// What the node's reservations need.
    pub reserved: Resources,
    /// The node's `host:port`.
    pub address: Arc<str>,
    pub rack: Arc<str>,

    // Every allocation reads the fields from here on: see `prefetch`.
    pub id: NodeId,
    pub key: NodeKey,
    /// Numbers the nodes in the order in which they joined, to break ties.
    pub arrival: u64,
    pub capacity: Resources,
    /// What the node's containers are charged. The scheduler does not know what they really use.
    pub used: Resources,
    /// The classes that fit in [`Room::Attainable`], once they have been worked out. Until then it is empty.
    pub(super) attainable_classes: ClassSet,
    pub partition: PartitionIndex,
    pub reservation_count: u32,
    /// How many containers ended here since reservations were last reviewed.
    pub recent_releases: u32,
    pub(super) slot: Slot,
    /// Whether the queues' limits were worked out with the node as it is now. Until then it takes no containers.
    pub is_counted: bool,
    /// These three repeat whether `unusable`, `suspicion` and `preempting` hold anything.
    pub(super) is_unusable: bool,
    pub(super) is_suspect: bool,
    pub(super) is_preempting: bool,
}

/// The ways to measure the room on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// What no container holds and no reservation waits for. A new container has to fit here.
    Unreserved,
    /// What no container holds.
    Free,
    /// What will be free once the preemptions under way are done.
    AfterPreemption,
    /// What will be free once every container but the masters has ended.
    Attainable,
    /// The node's whole capacity.
    Total,
}

impl Node {
    pub(super) fn new(key: NodeKey, spec: NodeSpec, partition: PartitionIndex, arrival: u64) -> Self {
        Self {
            key,
            address: spec.id.to_string().into(),
            id: spec.id,
            rack: spec.rack.into(),
            arrival,
            partition,
            capacity: spec.capacity,
            used: Resources::ZERO,
            unusable: None,
            suspicion: None,
            preempting: Resources::ZERO,
            masters: Resources::ZERO,
            reserved: Resources::ZERO,
            reservation_count: 0,
            recent_releases: 0,
            is_counted: false,
            attainable_classes: ClassSet::NONE,
            slot: Slot::default(),
            is_unusable: false,
            is_suspect: false,
            is_preempting: false,
        }
    }

    pub fn fits(&self, need: &Resources, room: Room) -> bool {
        need.fits_in(&self.room(room))
    }

    /// Charges a container to the node. A restored container is charged whether or not it fits.
    pub fn take(&mut self, size: &Resources, is_master: bool) {
        self.used.wrapping_add_assign(size);
        if is_master {
            self.masters.wrapping_add_assign(size);
            self.attainable_classes = ClassSet::NONE;
        }
    }

    /// Takes back what [`take`](Self::take) charged.
    pub fn release(&mut self, size: &Resources, is_master: bool) {
        self.take(&signed(size, -1), is_master);
    }

    #[inline(always)]
    pub fn room(&self, room: Room) -> Resources {
        // No amount on a node is negative, so this cannot overflow.
        let less = |all: &Resources, part| all.zip(part, |all, part| all.wrapping_sub(part).max(0));
        match room {
            Room::Unreserved if self.is_reserved() => less(&less(&self.capacity, &self.used), &self.reserved),
            Room::Unreserved | Room::Free => less(&self.capacity, &self.used),
            Room::AfterPreemption => less(&self.capacity, &(&self.used - &self.preempting)),
            Room::Attainable => less(&self.capacity, &self.masters),
            Room::Total => self.capacity.clone(),
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.is_unusable
    }

    pub fn takes_containers(&self) -> bool {
        self.is_counted && self.is_usable() && !self.is_suspect
    }

    pub fn is_reserved(&self) -> bool {
        self.reservation_count > 0
    }

    /// A full node needs no reservation, because no other container could take its room.
    pub fn is_reservable(&self, calculator: &ResourceCalculator) -> bool {
        !self.is_reserved() && self.fits(&calculator.smallest, Room::Free)
    }

    /// The names by which asks and blacklists may mean the node: its host, its `host:port` and its rack.
    pub fn places(&self) -> [&Arc<str>; 3] {
        [&self.id.host, &self.address, &self.rack]
    }

    /// The size classes that could start on the node now, and those that could reserve it.
    pub fn offer(&mut self, classes: &ClassTable, calculator: &ResourceCalculator) -> ClassSets {
        if self.attainable_classes == ClassSet::NONE {
            self.attainable_classes = classes.fitting(&self.room(Room::Attainable));
        }
        ClassSets {
            run: classes.fitting(&self.room(Room::Unreserved)),
            reserve: if self.is_reservable(calculator) { self.attainable_classes } else { ClassSet::NONE },
        }
    }

    /// Enters the node in `index`, and returns the classes that it did not offer before.
    pub fn publish(&mut self, index: &mut NodeIndex<NodeKey>, rank: NodeRank, offer: ClassSets) -> ClassSet {
        offer.beyond(index.enter(&mut self.slot, self.key, self.partition, rank, offer))
    }
}
