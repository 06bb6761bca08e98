//! Which nodes may be in the cluster, according to the include and exclude files.

use std::sync::Arc;

use mohair_conf::{Exclusion, HostLists};
use mohair_model::NodeId;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::error::{Error, Result};

/// The host lists in force.
///
/// A registration or a refresh keeps its guard until the core has acted on the lists. Otherwise a node could be
/// admitted by the old lists after the refresh had checked every node against the new ones.
#[derive(Debug)]
pub struct Membership(RwLock<Arc<HostLists>>);

impl Membership {
    pub fn new(hosts: HostLists) -> Self {
        Self(RwLock::new(hosts.into()))
    }

    pub async fn lock_for_registration(&self) -> RwLockReadGuard<'_, Arc<HostLists>> {
        self.0.read().await
    }

    pub async fn lock_for_refresh(&self) -> RwLockWriteGuard<'_, Arc<HostLists>> {
        self.0.write().await
    }
}

/// Returns each node with the reason why it may not be in the cluster, if there is one.
pub async fn exclusions(
    hosts: &Arc<HostLists>,
    nodes: Vec<NodeId>,
) -> Result<Vec<(NodeId, Option<Exclusion>)>> {
    let lists = hosts.clone();
    let check = move || nodes.into_iter().map(|node| (node.clone(), lists.exclusion(&node))).collect();
    if hosts.is_open() {
        return Ok(check());
    }
    // Matching a node against a list can look up its name, which blocks.
    tokio::task::spawn_blocking(check).await.map_err(|_| Error::Panicked)
}
