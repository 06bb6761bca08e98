//! Passing over a node for a while, and taking back a grant that its master never heard of.

use mohair_model::{Allocation, NodeId};

use super::ask::RackRow;
use super::{App, Ask, AskKey, NodeKey, Purpose, Scheduler, UNLABELLED};
use crate::Terms;

/// How many of a strict ask's places a grant remembers, beside its own.
const PLACES_KEPT: usize = 32;

impl Scheduler {
    /// With a reason, nothing is granted, reserved or preempted on the node. Unlike an unusable one it still
    /// counts toward the cluster's size, so no queue's limit moves.
    pub fn set_node_suspect(&mut self, id: &NodeId, reason: Option<String>) {
        let Some(&key) = self.node_keys.get(id) else { return };
        if reason.is_some() {
            self.cancel_reservations_on(key);
        }
        self.nodes[key].edit(|node| node.suspicion = reason);
        self.offers.leave(&mut self.nodes[key].slot);
        self.agenda.nodes.push(key);
        self.agenda.has_freed = true;
    }

    /// Whether another node with the same label takes containers.
    pub fn has_stand_in(&self, id: &NodeId) -> bool {
        let Some(part) = self.node_keys.get(id).map(|&key| self.nodes[key].partition) else { return false };
        let mut sound =
            self.nodes.values().filter(|node| node.is_usable() && node.details().suspicion.is_none());
        sound.any(|node| node.partition == part && node.id != *id)
    }

    /// Puts a worker's grant back among the asks. Its container must be released as well.
    pub fn ask_again(&mut self, allocation: &Allocation, Terms { label, only_at, .. }: Terms) {
        let Allocation { id, priority, request_id, .. } = *allocation;
        let Some(app) = self.current_attempt(id.attempt) else { return };
        let Some(partition) = self.partition_named(label.as_deref().unwrap_or_default()) else { return };
        let key = AskKey { purpose: Purpose::Worker, priority, request_id };
        if !self.apps[app].asks.contains_key(&key) {
            self.open_ask(app, key, (*allocation.size).clone(), partition);
        }
        self.edit_ask(app, key, |ask| {
            ask.count = ask.count.saturating_add(1);
            ask.relaxed &= only_at.is_empty();
            for place in only_at {
                let places = ask.places_mut();
                let count = if place.starts_with('/') {
                    &mut places.racks.entry(place).or_insert(RackRow { count: 0, relaxed: true }).count
                } else {
                    places.hosts.entry(place).or_default()
                };
                *count = count.saturating_add(1);
            }
        });
        self.unpark(app);
    }

    /// Of an ask that is about to be granted on `at`.
    pub(crate) fn terms(&self, app: &App, ask: &Ask, at: NodeKey) -> Terms {
        let mut only_at = Vec::new();
        if !ask.relaxed {
            only_at.extend(ask.places().acceptable().take(PLACES_KEPT).cloned());
            let own = &self.nodes[at].details().address;
            only_at.extend((only_at.len() == PLACES_KEPT).then(|| own.clone()));
        }
        let label = (ask.partition != UNLABELLED).then(|| self.partitions[ask.partition].label.clone());
        Terms { is_gang: app.options.gang.is_some(), label, only_at }
    }
}
