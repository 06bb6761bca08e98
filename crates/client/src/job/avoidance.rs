//! The nodes that a job keeps off, because a container did not start there.

use std::collections::BTreeSet;
use std::time::Duration;

use mohair_model::{ContainerId, NodeId};
use mohair_wire::proto::ResourceBlacklistRequest;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::timing::running_for;
use crate::Node;

/// Also the least time for which a node is avoided, in which it can report that it is unhealthy.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A node is avoided until it answers this master again.
pub struct Avoidance {
    /// Then it gets another try even if it is still silent, so that a job that can reach no node fails at last.
    time_max: Duration,
    avoided: BTreeSet<NodeId>,
    /// What the ResourceManager has been told.
    blacklisted: BTreeSet<NodeId>,
    probes: JoinSet<NodeId>,
}

impl Avoidance {
    pub fn new(time_max: Duration) -> Self {
        Self { time_max, avoided: BTreeSet::new(), blacklisted: BTreeSet::new(), probes: JoinSet::new() }
    }

    /// The probe asks for the status of `container`, which changes nothing.
    pub fn avoid(&mut self, id: NodeId, node: Node, container: ContainerId) {
        if !self.avoided.insert(id.clone()) {
            return;
        }
        let time_max = self.time_max;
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
                () = running_for(time_max) => {}
            }
            id
        });
    }

    /// Returns once a node is no longer avoided. May be dropped.
    pub async fn until_lifted(&mut self) {
        match self.probes.join_next().await {
            Some(node) => _ = self.avoided.remove(&node.expect("a probe is never cancelled")),
            None => std::future::pending().await,
        }
    }

    pub fn has_changed(&self) -> bool {
        self.avoided != self.blacklisted
    }

    /// The changes since the last call. A node goes by `host:port`, since others may share its host.
    pub fn take_changes(&mut self) -> Option<ResourceBlacklistRequest> {
        if !self.has_changed() {
            return None;
        }
        let before = std::mem::replace(&mut self.blacklisted, self.avoided.clone());
        Some(ResourceBlacklistRequest {
            blacklist_additions: self.avoided.difference(&before).map(NodeId::to_string).collect(),
            blacklist_removals: before.difference(&self.avoided).map(NodeId::to_string).collect(),
        })
    }
}
