//! A node keeps each exit until the container's master has heard of it, so that a crash here loses none.

use indexmap::IndexMap;
use mohair_model::{ContainerId, NodeId};
use rustc_hash::FxBuildHasher;

use crate::Cluster;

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
        // The next reply may not arrive. Only the call after it shows that it did.
        let heir = self.heir_of(id).filter(|_| !is_master);
        let receipt = heir.map(|heir| Receipt { attempt: heir.id.number, replies: heir.session.replies + 2 });
        self.node_mut(node).unheard.entry(id).or_insert(receipt);
    }

    /// The exits that a node may now forget.
    pub(crate) fn take_heard(&mut self, node: &NodeId) -> Vec<ContainerId> {
        let Some(node) = self.nodes.get_mut(node) else { return Vec::new() };
        let mut heard = Vec::with_capacity(node.unheard.len());
        node.unheard.retain(|&id, receipt| {
            let heir = self.applications.get(&id.application()).and_then(|app| app.live_attempt());
            match heir.zip(*receipt).filter(|(heir, receipt)| heir.id.number == receipt.attempt) {
                Some((heir, receipt)) if heir.session.replies < receipt.replies => return true,
                Some(_) => {}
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
