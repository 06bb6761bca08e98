//! A node's membership: joining, health, silence, and leaving.

use mohair_model::{
    AttemptState, Exit, ExitCause, NodeId, NodeState, exit_status, format_duration, truncate_start,
};
use mohair_scheduler::NodeSpec;

use super::{containers, recovery, suspects};
use crate::effect::{Effect, PollTopic};
use crate::protocol::node::{Health, NodeDetails};
use crate::state::ClusterState;
use crate::timers::Timer;

/// Registers a node, and leaves its containers to the caller. `label` applies only if the node is not registered yet.
pub(crate) fn join(state: &mut ClusterState, id: &NodeId, details: NodeDetails, label: String) {
    suspects::reset(state, id);
    if state.nodes.registered(id).is_ok() {
        state.scheduler.resize_node(id, &details.capacity);
        release_orphans(state, id);
    } else {
        let rack = details.rack.clone();
        state.scheduler.add_node(NodeSpec {
            id: id.clone(),
            rack,
            capacity: details.capacity.clone(),
            label,
        });
    }
    state.nodes.register(id, details, &state.clock);
    check_silence(state, id);
    state.effects.push(Effect::NodeChanged(id.clone()));
    update_state(state, id);
}

/// As in Hadoop, an unhealthy node loses its containers, unless it asks to keep them.
pub(crate) fn set_health(state: &mut ClusterState, id: &NodeId, mut health: Health) {
    truncate_start(&mut health.report, state.limits.diagnostics_bytes_max);
    let current = &mut state.nodes[id].health;
    let before = std::mem::replace(current, health);
    if current.is_unhealthy == before.is_unhealthy && current.report == before.report {
        return;
    }
    let diagnostics = format!("Node {id} is unhealthy: {}", current.report);
    let loses_containers = current.is_unhealthy && !current.keeps_containers;
    update_state(state, id);
    if loses_containers {
        stop_containers_on(state, id, ExitCause::NodeUnhealthy, &diagnostics);
    }
}

pub(crate) fn stop_containers_on(state: &mut ClusterState, id: &NodeId, cause: ExitCause, diagnostics: &str) {
    for container in state.container_ids_on(id) {
        containers::stop(state, container, cause, diagnostics.to_owned());
    }
}

/// Works out a registered node's state from its drain and its health, and tells the scheduler and the masters.
pub(crate) fn update_state(state: &mut ClusterState, id: &NodeId) {
    let node = &state.nodes[id];
    let (node_state, unusable_because) = if node.drain.is_some() {
        (NodeState::Decommissioning, Some("decommissioning".to_owned()))
    } else if node.health.is_unhealthy {
        (NodeState::Unhealthy, Some(format!("unhealthy: {}", node.health.report)))
    } else {
        (NodeState::Running, None)
    };
    if state.nodes.set_state(id, node_state) {
        announce_state(state, id);
    }
    state.scheduler.set_node_unusable(id, unusable_because);
    suspects::keep_some_node_in_use(state);
}

/// Suspects a node that has fallen silent, or gives it up as lost. Otherwise sets the timer to check again.
pub(crate) fn check_silence(state: &mut ClusterState, id: &NodeId) {
    let monitor = &mut state.nodes[id].monitor;
    let Some(due) = monitor.check_silence(state.clock.uptime(), &state.limits) else {
        let expiry = &state.limits.node_expiry;
        let time = format_duration(expiry.value);
        let diagnostics = format!("Node {id} was silent for {time}, the limit in {}.", expiry.origin);
        return depart(state, id, NodeState::Lost, diagnostics);
    };
    state.timers.set(Timer::NodeSilence(id.clone()), due);
    if monitor.is_silent() {
        suspects::update(state, id);
        suspects::keep_some_node_in_use(state);
        suspects::move_waiting_masters(state, id);
    }
}

/// Gives up as lost the nodes that have not registered since the restart.
pub(crate) fn expire_absent(state: &mut ClusterState) {
    while let Some(id) = state.nodes.first_absent().cloned() {
        let expiry = &state.limits.node_expiry;
        let diagnostics = format!(
            "Node {id} did not report within {} of the ResourceManager's restart, the limit in {}.",
            format_duration(expiry.value),
            expiry.origin
        );
        depart(state, &id, NodeState::Lost, diagnostics);
    }
}

/// Takes a registered or absent node out of the cluster, and ends its containers.
pub(crate) fn depart(state: &mut ClusterState, id: &NodeId, last_state: NodeState, diagnostics: String) {
    suspects::reset(state, id);
    state.nodes.deactivate(id, last_state, diagnostics.clone());
    release_orphans(state, id);
    let lost = state.container_ids_on(id);
    state.scheduler.remove_node(id);
    suspects::keep_some_node_in_use(state);

    let cause = if last_state == NodeState::Lost { ExitCause::NodeLost } else { ExitCause::NodeShutdown };
    let exit = Exit::new(exit_status::ABORTED, cause, diagnostics);
    for container in lost {
        containers::end(state, container, exit.clone());
    }
    recovery::end_absence(state, id, &exit);
    announce_state(state, id);
    state.effects.push(Effect::WakeLongPolls(PollTopic::Node(id.clone())));
    state.nodes.add_departed(id);
}

fn release_orphans(state: &mut ClusterState, id: &NodeId) {
    for orphan in std::mem::take(&mut state.nodes[id].orphans) {
        recovery::release_orphan(state, orphan);
    }
}

/// Tells every running master, and the caller, that a node's state has changed.
fn announce_state(state: &mut ClusterState, id: &NodeId) {
    for attempt in state.applications.unordered_mut().filter_map(|app| app.attempts.last_mut()) {
        if attempt.state == AttemptState::Running {
            attempt.session.inbox.changed_nodes.insert(id.clone());
        }
    }
    state.effects.push(Effect::NodeChanged(id.clone()));
}
