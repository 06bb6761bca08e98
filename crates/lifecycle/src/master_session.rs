//! The core's side of its conversation with one master.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{Allocation, ContainerId, Exit, NodeId};
use mohair_scheduler::Terms;

use crate::ask_times::AskTimes;
use crate::protocol::master::AllocateReply;
use crate::tables::{Incarnation, NodeSet};

/// The most releases that one master may have waiting for their nodes.
const EARLY_RELEASES_MAX: usize = 100_000;

/// What a master has yet to be told, and what it has been told. None of this is stored, so after a restart of
/// the ResourceManager the master registers again and repeats its asks.
#[derive(Debug, Default)]
pub(crate) struct MasterSession {
    pub inbox: MasterInbox,
    pub ask_times: AskTimes,
    pub node_tokens: NodeTokens,
    /// The containers that are about to be preempted. Every reply lists them all.
    preemption_warnings: BTreeSet<ContainerId>,
    /// Containers from before a restart that the master released before their nodes registered again.
    early_releases: BTreeSet<ContainerId>,
    is_registered: bool,
    /// The latest connection on which the master registered.
    connection: u64,
    /// How many replies the master has been sent. Unlike a response id, this never wraps.
    replies: u64,
    last_reply: Option<Arc<AllocateReply>>,
}

/// What goes into a master's next reply. Add to it through `ClusterState::tell_master`, which also ends a long poll.
#[derive(Debug, Default)]
pub(crate) struct MasterInbox {
    /// New containers, each with what is needed to ask for it again if the grant is retracted.
    pub granted: Vec<(ContainerId, Terms)>,
    pub exits: Vec<(ContainerId, Exit)>,
    /// Containers of previous attempts whose nodes have registered again after a restart.
    pub from_previous_attempts: Vec<ContainerId>,
    /// Containers whose size has changed, each with whether it grew.
    pub resized: Vec<(Allocation, bool)>,
    /// Nodes whose state has changed. These alone do not end a long poll.
    pub changed_nodes: BTreeSet<NodeId>,
    has_new_warning: bool,
}

/// The nodes for which a master has a node token, so that it is sent each token once.
#[derive(Debug, Default)]
pub(crate) struct NodeTokens {
    issued: NodeSet,
    is_key_replaced: bool,
}

impl MasterSession {
    /// Whether the inbox holds something that the master should fetch at once.
    pub fn has_updates(&self) -> bool {
        let inbox = &self.inbox;
        !inbox.granted.is_empty()
            || !inbox.from_previous_attempts.is_empty()
            || !inbox.exits.is_empty()
            || !inbox.resized.is_empty()
            || inbox.has_new_warning
    }

    /// Empties the inbox for a reply, which the caller then passes to [`record_reply`](Self::record_reply).
    pub fn take_inbox(&mut self) -> MasterInbox {
        // A busy master has about as many exits in each reply.
        let exits = Vec::with_capacity(self.inbox.exits.len());
        std::mem::replace(&mut self.inbox, MasterInbox { exits, ..MasterInbox::default() })
    }

    pub fn record_reply(&mut self, reply: Arc<AllocateReply>) {
        self.replies += 1;
        self.last_reply = Some(reply);
    }

    pub fn last_reply(&self) -> Option<&Arc<AllocateReply>> {
        self.last_reply.as_ref()
    }

    pub fn replies(&self) -> u64 {
        self.replies
    }

    pub fn register(&mut self, connection: u64) {
        self.is_registered = true;
        self.connection = self.connection.max(connection);
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered
    }

    pub fn connection(&self) -> u64 {
        self.connection
    }

    /// Takes a grant out of the inbox before the master has heard of it.
    pub fn retract(&mut self, id: ContainerId) -> Option<Terms> {
        let index = self.inbox.granted.iter().position(|&(granted, _)| granted == id)?;
        self.withdraw_preemption_warning(id);
        let (_, terms) = self.inbox.granted.remove(index);
        Some(terms)
    }

    pub fn warn_of_preemption(&mut self, id: ContainerId) {
        self.preemption_warnings.insert(id);
        self.inbox.has_new_warning = true;
    }

    /// A withdrawal is not urgent, so the master learns of it only with its next heartbeat.
    pub fn withdraw_preemption_warning(&mut self, id: ContainerId) {
        self.preemption_warnings.remove(&id);
    }

    pub fn preemption_warnings(&self) -> impl Iterator<Item = ContainerId> {
        self.preemption_warnings.iter().copied()
    }

    pub fn add_early_release(&mut self, id: ContainerId) {
        if self.early_releases.len() < EARLY_RELEASES_MAX {
            self.early_releases.insert(id);
        }
    }

    /// Returns whether the master had released the container.
    pub fn take_early_release(&mut self, id: ContainerId) -> bool {
        self.early_releases.remove(&id)
    }

    /// Takes over what the master of the previous attempt had not fetched, or had not acknowledged.
    pub fn take_over_from(&mut self, previous: Self) {
        // A master acknowledges a reply by calling again, so the last reply may never have reached it.
        let unacknowledged = previous.last_reply.iter().flat_map(|reply| reply.exits.iter().cloned());
        self.inbox.exits = unacknowledged.chain(previous.inbox.exits).collect();
        self.preemption_warnings = previous.preemption_warnings;
        self.early_releases = previous.early_releases;
    }
}

impl NodeTokens {
    /// Records that the master gets a token for a node. Returns false if it has one already.
    pub fn issue(&mut self, node: Incarnation) -> bool {
        self.issued.insert(node)
    }

    pub fn mark_key_replaced(&mut self) {
        self.is_key_replaced = true;
    }

    /// Forgets all tokens if their key has been replaced, and returns whether it has.
    pub fn forget_if_key_replaced(&mut self) -> bool {
        let is_key_replaced = self.is_key_replaced;
        if is_key_replaced {
            *self = Self::default();
        }
        is_key_replaced
    }
}
