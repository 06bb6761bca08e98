//! The nodes that are kept for asks which do not fit yet, so that large containers do not starve.

use std::collections::BTreeMap;
use std::ops::Index;

use slotmap::SlotMap;

use crate::apps::AskKey;
use crate::index::{Class, ClassSet, ClassSets, Rank, Slot, Tournament};
use crate::keys::{AppKey, NodeKey, PartitionIndex, ReservationKey};

/// Room on one node that is kept for one container of an ask.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reservation {
    pub key: ReservationKey,
    pub app: AppKey,
    pub ask: AskKey,
    pub node: NodeKey,
    /// A *claim* is a reservation for which preemption clears the room.
    pub is_claim: bool,
    partition: PartitionIndex,
    arrival: u64,
    was_reviewed: bool,
    /// The reservation's place among those that may be traded.
    slot: Slot,
}

/// Lists every reservation with its application and its node. `engine::reserve` adds them to the totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reservations {
    reservations: SlotMap<ReservationKey, Reservation>,
    /// Both lists are oldest first. A node has more than one only when preemption clears room for several asks.
    by_app: BTreeMap<AppKey, Vec<ReservationKey>>,
    by_node: BTreeMap<NodeKey, Vec<ReservationKey>>,
    /// For each partition, the reservations that would be traded for any node with room, oldest first.
    tradable: BTreeMap<PartitionIndex, Tournament<ReservationKey>>,
    arrivals: u64,
}

impl Index<ReservationKey> for Reservations {
    type Output = Reservation;

    fn index(&self, key: ReservationKey) -> &Reservation {
        &self.reservations[key]
    }
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.reservations.is_empty()
    }

    pub fn get(&self, key: ReservationKey) -> Option<&Reservation> {
        self.reservations.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values()
    }

    /// An application's reservations, oldest first.
    pub fn of(
        &self,
        app: AppKey,
    ) -> impl DoubleEndedIterator<Item = &Reservation> + ExactSizeIterator + Clone {
        self.by_app.get(&app).map_or(&[][..], Vec::as_slice).iter().map(|&key| &self.reservations[key])
    }

    /// The reservations on a node, oldest first.
    pub fn on(&self, node: NodeKey) -> impl Iterator<Item = &Reservation> {
        self.by_node.get(&node).into_iter().flatten().map(|&key| &self.reservations[key])
    }

    pub fn newest_on(&self, node: NodeKey) -> Option<ReservationKey> {
        self.by_node.get(&node)?.last().copied()
    }

    pub fn newest_of(&self, app: AppKey) -> Option<ReservationKey> {
        self.by_app.get(&app)?.last().copied()
    }

    pub fn claims_on(&self, node: NodeKey) -> impl Iterator<Item = &Reservation> {
        self.on(node).filter(|reservation| reservation.is_claim)
    }

    pub fn insert(
        &mut self,
        app: AppKey,
        ask: AskKey,
        node: NodeKey,
        partition: PartitionIndex,
        is_claim: bool,
    ) -> ReservationKey {
        self.arrivals += 1;
        let key = self.reservations.insert_with_key(|key| Reservation {
            key,
            app,
            ask,
            node,
            is_claim,
            partition,
            arrival: self.arrivals,
            was_reviewed: false,
            slot: Slot::default(),
        });
        self.by_app.entry(app).or_default().push(key);
        self.by_node.entry(node).or_default().push(key);
        key
    }

    pub fn remove(&mut self, key: ReservationKey) {
        self.withdraw_from_trade(key);
        unlist(&mut self.by_app, self.reservations[key].app, key);
        unlist(&mut self.by_node, self.reservations[key].node, key);
        self.reservations.remove(key);
    }

    /// Notes that a review has seen a reservation, and returns whether an earlier review had.
    pub fn mark_reviewed(&mut self, key: ReservationKey) -> bool {
        std::mem::replace(&mut self.reservations[key].was_reviewed, true)
    }

    /// Lets a reservation be found by [`oldest_tradable`](Self::oldest_tradable), once `class` is on offer.
    pub fn offer_to_trade(&mut self, key: ReservationKey, class: Class) {
        let reservation = &mut self.reservations[key];
        let entry = (Rank::new(0, [0.0; 2], reservation.arrival), ClassSets::to_run(ClassSet::of(class)));
        self.tradable.entry(reservation.partition).or_default().set(&mut reservation.slot, key, Some(entry));
    }

    pub fn withdraw_from_trade(&mut self, key: ReservationKey) {
        let reservation = &mut self.reservations[key];
        if let Some(tradable) = self.tradable.get_mut(&reservation.partition) {
            tradable.leave(&mut reservation.slot);
        }
    }

    /// The oldest reservation for which some node has room, given what each partition has on `offer`.
    pub fn oldest_tradable(&self, offer: impl Fn(PartitionIndex) -> ClassSets) -> Option<ReservationKey> {
        self.tradable.iter().find_map(|(&partition, tradable)| tradable.best(offer(partition)))
    }
}

fn unlist<K: Copy + Ord>(lists: &mut BTreeMap<K, Vec<ReservationKey>>, owner: K, key: ReservationKey) {
    let list = lists.entry(owner).or_default();
    list.retain(|&other| other != key);
    if list.is_empty() {
        lists.remove(&owner);
    }
}
