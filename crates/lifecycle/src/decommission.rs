//! Taking a node out of the cluster: at once, or when its work is done.

use std::time::Duration;

use mohair_model::{NodeId, NodeState, Uptime};

use crate::cluster::spell;
use crate::{Cluster, Node};

/// How many applications a sentence names.
const NAMED_MAX: usize = 3;

/// A node that takes nothing new, and leaves when nothing needs it.
#[derive(Clone, Debug)]
pub(crate) struct Drain {
    reason: String,
    since: Uptime,
    deadline: Option<Uptime>,
    /// Nothing else holds it, and it has logs to upload.
    awaits_logs: bool,
}

impl Cluster {
    /// Ends its containers. `reason` completes "the node is ...".
    pub fn decommission(&mut self, id: &NodeId, reason: &str) {
        if self.nodes.get(id).is_some_and(|node| node.state.is_active()) {
            self.depart(
                id,
                NodeState::Decommissioned,
                format!("Node {id} was decommissioned: it is {reason}."),
            );
            self.settle();
        }
    }

    /// It leaves once its containers have ended, and so has every application that ran on it, which may
    /// still read shuffle data from it, and it has uploaded their logs. A new `timeout` counts from when it
    /// first began to drain.
    pub fn drain(&mut self, id: &NodeId, reason: &str, timeout: Option<Duration>) {
        let Some(node) = self.nodes.get_mut(id).filter(|node| node.state.is_active()) else { return };
        let since = node.drain.as_ref().map_or(self.uptime, |drain| drain.since);
        let deadline = timeout.map(|time| since + time);
        node.drain = Some(Drain { reason: reason.to_owned(), since, deadline, awaits_logs: false });
        self.update_usability(id);
        self.settle();
    }

    /// Calls off a drain.
    pub fn recommission(&mut self, id: &NodeId) {
        if self.nodes.get_mut(id).and_then(|node| node.drain.take()).is_some() {
            self.update_usability(id);
            self.settle();
        }
    }

    /// Looked at on each heartbeat, whose reply is the only way to dismiss a node.
    pub(crate) fn finish_drain_if_due(&mut self, id: &NodeId) {
        let node = &self.nodes[id];
        let Some(Drain { reason, since, deadline, .. }) = &node.drain else { return };
        if let Some(deadline) = deadline.filter(|&deadline| deadline <= self.uptime) {
            let reason = format!("{reason}, and its {} to finish have passed", spell(deadline.since(*since)));
            self.decommission(id, &reason);
        } else if node.load.containers == 0 && node.applications.is_empty() && !node.has_news() {
            if !self.awaits_logs_from(id) {
                self.decommission(id, &reason.clone());
            } else if let Some(drain) = &mut self.node_mut(id).drain {
                drain.awaits_logs = true;
            }
        }
    }
}

impl Node {
    /// What a draining node is waiting for.
    pub(crate) fn awaited(&self, now: Uptime) -> Option<String> {
        let Drain { reason, deadline, awaits_logs, .. } = self.drain.as_ref()?;
        let mut parts = match self.load.containers {
            0 => Vec::new(),
            1 => vec!["1 container".to_owned()],
            many => vec![format!("{many} containers")],
        };
        let applications = std::collections::BTreeSet::from_iter(&self.applications);
        parts.extend(applications.iter().take(NAMED_MAX).map(ToString::to_string));
        parts.extend(
            self.applications.len().checked_sub(NAMED_MAX + 1).map(|more| format!("{} more", more + 1)),
        );
        parts.extend(awaits_logs.then(|| "its uploads of logs".to_owned()));
        let what = if parts.is_empty() {
            "its next heartbeat".to_owned()
        } else {
            format!("the end of {}", parts.join(", "))
        };
        let limit = deadline
            .map(|at| format!(", for at most {} s more", at.since(now).as_secs()))
            .unwrap_or_default();
        Some(format!("Decommissioning, since it is {reason}. Waiting for {what}{limit}."))
    }
}
