//! A node keeps each exit until the container's master has heard of it, so that a crash here loses none.

use indexmap::IndexMap;
use mohair_model::{ContainerId, NodeId};
use rustc_hash::FxBuildHasher;

use crate::{Attempt, Cluster};

/// The next reply may not arrive. Only the call after it shows that it did.
const REPLIES_TO_HEAR: u64 = 2;

/// The exits that one node keeps. With `None`, no master will hear of it.
pub(crate) type Unheard = IndexMap<ContainerId, Option<Receipt>, FxBuildHasher>;

/// An attempt has heard of the exit once it has had this many replies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    attempt: i32,
    replies: u64,
}

impl Cluster {
    /// Also for a container that was written off: word of that may still be in its master's inbox.
    pub(crate) fn keep_until_heard(&mut self, node: &NodeId, id: ContainerId) {
        let is_master = self.applications.get(&id.application()).is_some_and(|app| app.is_master(id));
        let heir = self.heir_of(id).filter(|_| !is_master);
        let receipt = heir
            .map(|heir| Receipt { attempt: heir.id.number, replies: heir.session.replies + REPLIES_TO_HEAR });
        self.node_mut(node).unheard.entry(id).or_insert(receipt);
    }

    /// The exits that a node may now forget.
    pub(crate) fn take_heard(&mut self, node: &NodeId) -> Vec<ContainerId> {
        let Some(node) = self.nodes.get_mut(node) else { return Vec::new() };
        let mut heard = Vec::with_capacity(node.unheard.len());
        node.unheard.retain(|&id, receipt| {
            let app = self.applications.get(&id.application());
            let replies_needed = |heir: &Attempt| match *receipt {
                Some(receipt) if receipt.attempt == heir.id.number => Some(receipt.replies),
                // A later attempt has inherited the exit, and finds it in its first reply.
                Some(_) if app.is_some_and(|app| app.spec.keeps_containers) => Some(REPLIES_TO_HEAR),
                _ => None,
            };
            let heir = app.and_then(|app| app.live_attempt());
            match heir.and_then(|heir| Some(heir.session.replies >= replies_needed(heir)?)) {
                Some(false) => return true,
                Some(true) => {}
                None => node.awaits_store = true,
            }
            heard.push(id);
            false
        });
        if node.unheard.is_empty() && heard.is_empty() {
            node.unheard = Unheard::default();
        }
        heard
    }
}
