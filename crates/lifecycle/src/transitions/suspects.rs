//! Keeping new containers off nodes that seem to be broken. `NodeMonitor` holds the evidence against each.

use mohair_model::{ApplicationId, AttemptState, ContainerId, Exit, ExitCause, NodeId, format_duration};

use super::containers;
use crate::effect::Effect;
use crate::node_monitor::{NodeMonitor, SET_ASIDE};
use crate::nodes::SetAside;
use crate::state::ClusterState;
use crate::timers::Timer;

/// How much of a failed launch's diagnostics a health report quotes.
const QUOTED_CHARS_MAX: usize = 300;

/// Tells the scheduler and the caller if a node has become suspect, or has ceased to be.
pub(crate) fn update(state: &mut ClusterState, id: &NodeId) {
    let set_aside = state.nodes.all_set_aside().get(id).map(|set_aside| set_aside.reason.clone());
    let monitor = &mut state.nodes[id].monitor;
    if !monitor.update_reason(set_aside, &state.limits) {
        return;
    }
    let reason = monitor.reason().map(str::to_owned);
    state.scheduler.set_node_suspect(id, reason.clone());
    if reason.is_some() {
        retract_grants_on(state, id);
    }
    state.effects.push(Effect::NodeSuspected(id.clone(), reason));
}

/// Drops all evidence against a node, because it has left or has registered again.
pub(crate) fn reset(state: &mut ClusterState, id: &NodeId) {
    let Some(node) = state.nodes.get_mut(id) else { return };
    if node.monitor.reason().is_some() {
        state.scheduler.set_node_suspect(id, None);
    }
    node.monitor = NodeMonitor::new(state.clock.uptime());
    state.nodes.end_set_aside(id);
    state.timers.cancel(&Timer::NodeSilence(id.clone()));
    state.timers.cancel(&Timer::SetAside(id.clone()));
}

/// Retracts the grants on a node that no master has heard of yet. A gang's grant stays, because the gang's other
/// members would start without it.
fn retract_grants_on(state: &mut ClusterState, node: &NodeId) {
    for id in state.container_ids_on(node) {
        let Some(attempt) = state.applications.attempt(id.attempt) else { continue };
        if attempt.session.inbox.granted.iter().any(|(granted, terms)| *granted == id && !terms.is_gang) {
            containers::retract(state, id);
        }
    }
}

/// Stops the masters whose launch is waiting for a silent node, if another node could take them. Each needs a
/// new attempt, which does not count against its application.
pub(crate) fn move_waiting_masters(state: &mut ClusterState, node: &NodeId) {
    for id in state.container_ids_on(node) {
        let attempt = state.applications.attempt(id.attempt);
        let is_waiting = attempt.is_some_and(|attempt| attempt.state == AttemptState::Allocated)
            && state.applications.container(id).is_some_and(|container| !container.has_started());
        if is_waiting && state.scheduler.has_alternative_node(node) {
            let diagnostics = format!("Node {node} fell silent before it had accepted the launch.");
            containers::stop(state, id, ExitCause::NeverStarted, diagnostics);
        }
    }
}

/// Counts a container's exit for or against its node. Call this before the container is removed.
pub(crate) fn record_exit(state: &mut ClusterState, node: &NodeId, id: ContainerId, exit: &Exit) {
    let has_launch_failed = match exit.cause {
        ExitCause::Exited | ExitCause::Signal | ExitCause::MemoryLimit => {
            return record_good_launch(state, id);
        }
        // A status of 126 or 127 means a mistyped command, which many applications can share.
        ExitCause::LaunchFailed => exit.status <= 0,
        ExitCause::DisksFailed => true,
        // If the status blames the cluster, the node reports the fault itself, in its health.
        ExitCause::NeverStarted => !exit.is_clusters_fault(),
        _ => false,
    };
    if has_launch_failed {
        record_failed_launch(state, node, id.application(), &exit.diagnostics);
    }
}

pub(crate) fn record_good_launch(state: &mut ClusterState, id: ContainerId) {
    if let Some(container) = state.applications.container(id) {
        let granted = state.clock.uptime_at(container.allocation.created);
        state.nodes[&container.allocation.node].monitor.record_good_launch(granted);
    }
}

/// A master that releases a container which never started, and blacklists that very node in the same call,
/// could not start it there. The ResourceManager's own probe misses this if the master alone has no route.
pub(crate) fn record_release(state: &mut ClusterState, id: ContainerId, blacklisted: &[String]) {
    let container = state.applications.container(id);
    let Some(container) = container.filter(|container| !container.has_started()) else { return };
    let node = container.allocation.node.clone();
    if blacklisted.contains(&node.to_string()) {
        let diagnostics =
            format!("The master of {} cannot reach {node}, or was refused there", id.application());
        record_failed_launch(state, &node, id.application(), &diagnostics);
    }
}

/// Sets the node aside if launches of enough applications have failed on it in a row.
pub(crate) fn record_failed_launch(
    state: &mut ClusterState,
    id: &NodeId,
    application: ApplicationId,
    diagnostics: &str,
) {
    let limits = state.limits.suspect_nodes.clone();
    if limits.failed_applications.value == 0
        || fails_on_most_nodes(state, application, id)
        || state.nodes.all_set_aside().contains_key(id)
    {
        return;
    }
    let window = limits.set_aside_time.value;
    let count = state.nodes[id].monitor.record_failed_launch(application, state.clock.uptime(), window);
    if count < limits.failed_applications.value || !can_spare(state, id) {
        return;
    }
    let first_line = diagnostics.lines().next().unwrap_or_default();
    let quoted: String = first_line.chars().take(QUOTED_CHARS_MAX).collect();
    let reason = format!(
        "{SET_ASIDE} for {}, since launches of {count} applications failed in a row, the limit in {}. The last: {}",
        format_duration(window),
        limits.failed_applications.origin,
        quoted.trim_end_matches('.'),
    );
    set_aside(state, id, SetAside { reason, is_stopping: false });
}

/// Records that an application failed to launch on `node`, and returns whether it has done so on most nodes.
/// Such an application says nothing about any of them, so its earlier failures are forgotten too.
fn fails_on_most_nodes(state: &mut ClusterState, application: ApplicationId, node: &NodeId) -> bool {
    let Some(app) = state.applications.get_mut(application) else { return false };
    let is_new = app.failed_on.insert(node.clone());
    let fails_on_most = 2 * app.failed_on.len() > state.nodes.registered_count();
    if fails_on_most && is_new {
        for other in &app.failed_on {
            if let Some(other) = state.nodes.get_mut(other) {
                other.monitor.forget_failed_launch(application);
            }
        }
    }
    fails_on_most
}

/// At most half of the nodes are set aside, because a fault that more of them share lies elsewhere.
fn can_spare(state: &ClusterState, id: &NodeId) -> bool {
    2 * (state.nodes.all_set_aside().len() + 1) <= state.nodes.registered_count()
        && state.scheduler.has_alternative_node(id)
}

/// Sets aside a node that is shutting down, even if it is the last one, since it would refuse every launch.
pub(crate) fn set_aside_as_stopping(state: &mut ClusterState, id: &NodeId) {
    let time = format_duration(state.limits.suspect_nodes.set_aside_time.value);
    let reason = format!("{SET_ASIDE} for {time}, since it said that it is shutting down");
    set_aside(state, id, SetAside { reason, is_stopping: true });
    keep_some_node_in_use(state);
}

fn set_aside(state: &mut ClusterState, id: &NodeId, why: SetAside) {
    let until = state.clock.uptime() + state.limits.suspect_nodes.set_aside_time.value;
    state.nodes.set_aside(id, why);
    state.timers.set(Timer::SetAside(id.clone()), until);
    update(state, id);
}

pub(crate) fn end_set_aside(state: &mut ClusterState, id: &NodeId) {
    state.nodes[id].monitor.forget_failed_launches();
    if state.nodes.end_set_aside(id) {
        state.timers.cancel(&Timer::SetAside(id.clone()));
        update(state, id);
    }
}

/// Call this when a node stops taking containers. If that leaves only nodes that are set aside, one of them is
/// used again, because a node that may fail is better than none.
pub(crate) fn keep_some_node_in_use(state: &mut ClusterState) {
    for (id, set_aside) in state.nodes.all_set_aside().clone() {
        if !set_aside.is_stopping && !state.scheduler.has_alternative_node(&id) {
            end_set_aside(state, &id);
        }
    }
}
