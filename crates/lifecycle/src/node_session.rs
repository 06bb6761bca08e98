//! The core's side of its conversation with one node.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use mohair_model::ContainerId;
use rustc_hash::FxBuildHasher;

use crate::protocol::next_response_id;
use crate::protocol::node::{Heartbeat, HeartbeatReply};

/// A call carries no sign of its age, so a registration may be an old one that was delayed. A node that has
/// answered this many replies in turn did register just now.
const HEARTBEATS_TO_CONFIRM: i32 = 2;

/// What a node has yet to be told, and what it has been told.
#[derive(Debug, Default)]
pub(crate) struct NodeSession {
    /// The next reply so far. Add to it through `ClusterState::tell_node`, which also ends a long poll.
    pub inbox: HeartbeatReply,
    last_reply: Option<Arc<HeartbeatReply>>,
    /// Whether the next reply reveals an end that a crash could still undo.
    awaits_store: bool,
    /// A node keeps each exit until the container's master has heard of it, so that a crash of the
    /// ResourceManager loses none. An exit without a receipt is one that no master will hear of.
    unacknowledged_exits: IndexMap<ContainerId, Option<Receipt>, FxBuildHasher>,
    /// Running containers that the node's last registration left out.
    missing: BTreeSet<ContainerId>,
}

/// Which master is to hear of an exit, and how to tell that it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    /// The number of the attempt.
    pub attempt: i32,
    /// The master has heard of the exit once it has been sent this many replies.
    pub replies: u64,
}

/// Whether an exit has reached its master.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Delivery {
    Pending,
    Heard,
    /// No master will hear of the exit, because its attempt has ended or it is the master's own.
    Abandoned,
}

impl NodeSession {
    /// Whether the inbox holds something that the node should fetch at once.
    pub fn has_updates(&self) -> bool {
        self.inbox != HeartbeatReply::default()
    }

    /// The response id that the node's next new heartbeat must quote.
    pub fn expected_response_id(&self) -> i32 {
        self.last_reply.as_ref().map_or(0, |reply| reply.response_id)
    }

    /// The reply that a heartbeat got before, if it repeats the last one.
    pub fn reply_to_repeat(&self, heartbeat: &Heartbeat) -> Option<Arc<HeartbeatReply>> {
        let reply = self.last_reply.as_ref();
        reply.filter(|reply| reply.response_id == next_response_id(heartbeat.response_id)).cloned()
    }

    /// Empties the inbox into a numbered reply, which also acknowledges every exit that is no longer pending.
    pub fn reply(
        &mut self,
        delivery: impl Fn(ContainerId, Option<Receipt>) -> Delivery,
    ) -> Arc<HeartbeatReply> {
        let acknowledged = self.take_acknowledged(delivery);
        let reply = Arc::new(HeartbeatReply {
            response_id: next_response_id(self.expected_response_id()),
            acknowledged,
            awaits_store: std::mem::take(&mut self.awaits_store) || !self.inbox.ended_applications.is_empty(),
            ..std::mem::take(&mut self.inbox)
        });
        self.last_reply = Some(reply.clone());
        reply
    }

    fn take_acknowledged(
        &mut self,
        delivery: impl Fn(ContainerId, Option<Receipt>) -> Delivery,
    ) -> Vec<ContainerId> {
        if self.unacknowledged_exits.is_empty() {
            // The node is quiet, so the memory that its last burst of exits took can go.
            self.unacknowledged_exits = IndexMap::default();
            return Vec::new();
        }
        let mut acknowledged = Vec::with_capacity(self.unacknowledged_exits.len());
        self.unacknowledged_exits.retain(|&id, &mut receipt| {
            match delivery(id, receipt) {
                Delivery::Pending => return true,
                Delivery::Heard => {}
                Delivery::Abandoned => self.awaits_store = true,
            }
            acknowledged.push(id);
            false
        });
        acknowledged
    }

    /// Hadoop's nodes repeat an exit until it is acknowledged, so the first receipt stands.
    pub fn await_acknowledgement(&mut self, id: ContainerId, receipt: Option<Receipt>) {
        self.unacknowledged_exits.entry(id).or_insert(receipt);
    }

    /// The next reply must not be sent before what has changed so far is stored.
    pub fn hold_next_reply_for_store(&mut self) {
        self.awaits_store = true;
    }

    /// Starts the numbering of replies again, for a node that registers while it is still registered.
    pub fn restart(&mut self) {
        // The last reply may not have arrived, and a delayed registration does not list all that the node has.
        let sent = self.last_reply.take();
        let sent = sent.iter().flat_map(|reply| &reply.ended_applications);
        let ended_applications = sent.chain(&self.inbox.ended_applications).copied().collect();
        self.inbox = HeartbeatReply { ended_applications, ..HeartbeatReply::default() };
        self.missing.clear();
    }

    pub fn mark_missing(&mut self, id: ContainerId) {
        self.missing.insert(id);
    }

    /// The missing containers that are now known to be gone, because the node has confirmed its registration
    /// without listing them in any heartbeat.
    pub fn take_confirmed_missing(&mut self, heartbeat: &Heartbeat) -> BTreeSet<ContainerId> {
        self.missing.retain(|id| !heartbeat.containers.iter().any(|(listed, _)| listed == id));
        if heartbeat.response_id < HEARTBEATS_TO_CONFIRM {
            return BTreeSet::new();
        }
        std::mem::take(&mut self.missing)
    }
}
