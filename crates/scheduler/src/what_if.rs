//! Asking whether containers would fit, without changing anything.

use std::collections::BTreeSet;

use mohair_model::{ApplicationId, ContainerId, NodeId, Resources};

use crate::apps::{App, Ask, AskKey, LocalityLevel};
use crate::containers::Orphan;
use crate::index::Class;
use crate::keys::NodeKey;
use crate::placement::{Request, locality, node_rank};
use crate::state::SchedulerState;
use crate::verdict::{self, Verdict};
use crate::view::{Overlay, View};
use crate::{AskError, Cause, Why, admission, explain, sizing};

/// Answers "would this fit, if these containers ended and these others were placed first?".
///
/// Get one from [`Scheduler::what_if`](crate::Scheduler::what_if). Each call builds on the calls before it, and
/// none changes the scheduler. A container is judged by the code that grants real ones: by the room on the
/// nodes, the application's blacklist and node limit, the user limit and the queues' maxima. It is judged as if
/// it were its turn, so other waiting asks do not compete with it, and it neither preempts nor borrows.
///
/// ```
/// # use mohair_model::{ApplicationId, MILLI, NodeId, Resources, Timestamp};
/// # use mohair_scheduler::policy::QueuePolicy;
/// # use mohair_scheduler::{Fit, NodeSpec, Policy, Scheduler, Submission};
/// # let mut scheduler = Scheduler::new(Policy::fair(QueuePolicy::fair("root")), 0, Timestamp(0));
/// # let node = NodeId::new("node1", 8041);
/// # let capacity = Resources::new(4096, 4 * MILLI);
/// # scheduler.add_node(NodeSpec { id: node.clone(), rack: "/rack".into(), capacity, label: String::new() });
/// # let app = ApplicationId { cluster_timestamp: 1, sequence: 1 };
/// # scheduler.admit(&Submission::new(app, "ann", ""))?;
/// # scheduler.schedule(Timestamp(0), &mut Vec::new());
/// // The cluster is one idle node of 4 GB, so one container of 3 GB would fit, and a second would not.
/// let size = Resources::new(3072, MILLI);
/// let mut what_if = scheduler.what_if();
/// assert_eq!(what_if.place(app, &size, None)?, Fit::Yes(node));
/// assert!(matches!(what_if.place(app, &size, None)?, Fit::No(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WhatIf<'a> {
    state: &'a SchedulerState,
    overlay: Overlay,
    released: BTreeSet<ContainerId>,
}

/// The answer of [`WhatIf::place`].
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    /// The container would start on this node.
    Yes(NodeId),
    /// The container would wait, for this reason if one can be named.
    No(Option<Box<Why>>),
}

impl<'a> WhatIf<'a> {
    pub(crate) fn new(state: &'a SchedulerState) -> Self {
        Self { state, overlay: Overlay::default(), released: BTreeSet::new() }
    }

    /// Supposes that a container has ended. An unknown container, or one named before, changes nothing.
    pub fn release(&mut self, id: ContainerId) {
        let state = self.state;
        if !self.released.insert(id) {
            return;
        }
        if let Some(container) = state.find_container(id) {
            let app = &state.apps[container.app];
            let size = &container.size;
            self.overlay.change_node(state, container.node, node_rank, |node| {
                node.release(size, container.is_master)
            });
            self.overlay.charge(state, app, state.nodes[container.node].partition, &size.times(-1));
            if !container.is_master {
                self.overlay.count_worker(app, container.node, size, -1);
            }
        } else if let Some(Orphan { node, size }) = state.containers.orphans().get(&id) {
            self.overlay.change_node(state, *node, node_rank, |node| node.release(size, false));
        }
    }

    /// Supposes that an application asks for one more worker on any node. If it fits, later calls see it running.
    ///
    /// It fails where [`Scheduler::ask`](crate::Scheduler::ask) would refuse the size or the label.
    pub fn place(
        &mut self,
        id: ApplicationId,
        size: &Resources,
        label: Option<&str>,
    ) -> Result<Fit, AskError> {
        let state = self.state;
        let app = &state.apps[state.apps.find_live(id).ok_or(AskError::NoAttempt(id))?];
        let partition = admission::partition_for(state, app.leaf, label.or(app.label.as_deref()))?;
        // The size may have no class yet. Every node offers `Class::OTHER`, and is then checked on its own.
        let mut ask = Ask::new(sizing::worker_size(state, app, size)?, Class::OTHER, partition, None);
        ask.count = 1;
        // The key must differ from those of real asks, or their reservations would be given as the reason.
        let key = AskKey::Worker { priority: i32::MIN, request_id: i64::MIN };
        self.overlay.activate_user(state, app);
        Ok(match self.place_one(app, key, &mut ask) {
            Ok(node) => Fit::Yes(state.nodes[node].id.clone()),
            Err(cause) => Fit::No(
                cause.map(|cause| Box::new(explain::why_of(state, app, *cause, &ask.size.charge, false))),
            ),
        })
    }

    /// Places one worker of `ask`, which is the caller's own copy, and counts it off. The error is why it waits.
    pub(crate) fn place_one(
        &mut self,
        app: &App,
        key: AskKey,
        ask: &mut Ask,
    ) -> Result<NodeKey, Option<Box<Cause>>> {
        let state = self.state;
        let view = View::with_overlay(state, &self.overlay);
        let request = Request::for_ask(app, key, ask);
        let node = match verdict::judge(view, request) {
            Verdict::Grant(node) if state.queues[(app.leaf, ask.partition)].accessible => &state.nodes[node],
            _ => return Err(explain::ask(view, request).map(Box::new)),
        };
        ask.count_off(node.places(), locality::level_of(ask, node).unwrap_or(LocalityLevel::Anywhere));
        let charge = &ask.size.charge;
        self.overlay.change_node(state, node.key, node_rank, |node| node.take(charge, false));
        self.overlay.charge(state, app, ask.partition, charge);
        self.overlay.count_worker(app, node.key, charge, 1);
        Ok(node.key)
    }
}
