//! Reads that change nothing, and only bring into the processor's cache what a batch is about to need.
//!
//! In a short loop the processor waits for many reads at once, where the work itself would wait for each in turn.
//! Without these reads and the scheduler's, the whole ResourceManager took 7% more CPU time for each allocation.
//! The fields named here are those that `transitions::containers` reads. If the two drift apart, only speed suffers.

use std::hint::black_box;

use mohair_model::{ContainerId, ReportedState};
use mohair_scheduler::Decision;

use crate::node::Node;
use crate::state::ClusterState;
use crate::usage::AccumulatedUsage;

/// A smaller batch gains nothing.
const BATCH_MIN: usize = 4;

pub(crate) fn for_exits(state: &ClusterState, reported: &[(ContainerId, ReportedState)]) {
    let ended = reported.iter().filter(|(_, reported)| matches!(reported, ReportedState::Ended(_)));
    let ids = ended.map(|&(id, _)| id);
    let count = ids.clone().count();
    if count < BATCH_MIN {
        return;
    }
    let mut found = Vec::with_capacity(count);
    found.extend(ids.clone().filter_map(|id| {
        let app = state.applications.get(id.application())?;
        Some((app.containers().slot(id)?, &app.accumulated))
    }));
    for (slot, AccumulatedUsage { recently_ended, sizes, .. }) in found {
        if let Some(container) = slot {
            black_box((container.phase(), container.allocation.id, container.allocation.is_master));
        }
        if let Some(oldest) = recently_ended.front() {
            black_box((oldest.node.port, oldest.asked.width(), oldest.charged.width()));
        }
        black_box(sizes.first().map(|size| (size.is_master, size.asked.width())));
    }
    state.scheduler.look_ahead_to_releases(ids);
}

pub(crate) fn for_grants(state: &ClusterState, decisions: &[Decision]) {
    if decisions.len() < BATCH_MIN {
        return;
    }
    let mut found = Vec::with_capacity(decisions.len());
    found.extend(decisions.iter().filter_map(|decision| match decision {
        Decision::Granted(allocation, _) => state.nodes.get(&allocation.node),
        _ => None,
    }));
    for Node { details, incarnation, load, .. } in found {
        black_box((
            details.http_port,
            *incarnation,
            load.containers,
            load.asked.width(),
            load.charged.width(),
        ));
    }
}
