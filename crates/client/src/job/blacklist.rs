//! The nodes that a job avoids, because a container did not start there.

use std::collections::BTreeSet;
use std::time::Duration;

use mohair_model::{ContainerId, NodeId};
use mohair_wire::proto::ResourceBlacklistRequest;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::timing::sleep_while_running;
use crate::Node;

/// The pause before each probe of a node. It is also the least time for which a node is avoided, which lets
/// the node report that it is unhealthy.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A job's blacklist of nodes. A node stays on it until it answers this master again.
///
/// The master adds a node with [`Blacklist::add`], waits on [`Blacklist::next_removal`], and sends
/// [`Blacklist::take_changes`] with its next `allocate`.
pub struct Blacklist {
    /// After this time a node is tried again even if it is still silent, so that a job that can reach no node
    /// fails in the end.
    timeout: Duration,
    avoided: BTreeSet<NodeId>,
    /// The blacklist as the ResourceManager last heard it.
    reported: BTreeSet<NodeId>,
    probes: JoinSet<NodeId>,
}

impl Blacklist {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, avoided: BTreeSet::new(), reported: BTreeSet::new(), probes: JoinSet::new() }
    }

    /// Avoids a node, and probes it until it answers. The probe asks for the status of `container`, which
    /// changes nothing.
    pub fn add(&mut self, id: NodeId, node: Node, container: ContainerId) {
        if !self.avoided.insert(id.clone()) {
            return;
        }
        let timeout = self.timeout;
        self.probes.spawn(async move {
            let answered = async {
                loop {
                    sleep(PROBE_INTERVAL).await;
                    if node.status(container).await.is_ok() {
                        return;
                    }
                }
            };
            tokio::select! {
                () = answered => {}
                () = sleep_while_running(timeout) => {}
            }
            id
        });
    }

    /// Waits until a node leaves the blacklist. The future is safe to cancel.
    pub async fn next_removal(&mut self) {
        match self.probes.join_next().await {
            Some(node) => _ = self.avoided.remove(&node.expect("a probe is never cancelled")),
            None => std::future::pending().await,
        }
    }

    pub fn has_changed(&self) -> bool {
        self.avoided != self.reported
    }

    /// Returns the changes since the last call. A node is named as `host:port`, since other nodes may share
    /// its host.
    pub fn take_changes(&mut self) -> Option<ResourceBlacklistRequest> {
        if !self.has_changed() {
            return None;
        }
        let before = std::mem::replace(&mut self.reported, self.avoided.clone());
        Some(ResourceBlacklistRequest {
            blacklist_additions: self.avoided.difference(&before).map(NodeId::to_string).collect(),
            blacklist_removals: before.difference(&self.avoided).map(NodeId::to_string).collect(),
        })
    }
}
