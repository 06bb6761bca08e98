//! The parts of a master's `allocate` call, and the reply to it.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{Allocation, AttemptId, ContainerId, NodeId};
use mohair_scheduler::ANY;

use super::{containers, suspects};
use crate::error::Refusal;
use crate::master_session::NodeTokens;
use crate::nodes::Nodes;
use crate::protocol::master::{AllocateCall, AllocateReply, Resize, ResizeFault, ResizeRefusal};
use crate::state::ClusterState;

/// Applies the call's asks, blacklist and progress. If any part is refused, none takes effect.
pub(crate) fn update_asks(
    state: &mut ClusterState,
    id: AttemptId,
    call: &AllocateCall,
) -> Result<(), Refusal> {
    if call.blacklisted.iter().any(|place| place == ANY) {
        return Err(Refusal::BlacklistsEverything);
    }
    if let Some(&container) = call.releases.iter().find(|container| container.application() != id.application)
    {
        return Err(Refusal::ForeignRelease { attempt: id, container });
    }
    state.scheduler.ask(id, &call.asks)?;
    state.scheduler.blacklist(id, &call.blacklisted, &call.unblacklisted);
    let attempt = state.applications.live_attempt(id)?;
    attempt.session.ask_times.record(&call.asks, state.clock.uptime());
    attempt.progress = if call.progress.is_nan() { 0.0 } else { call.progress.clamp(0.0, 1.0) };
    attempt.set_tracking_url(call.tracking_url.as_deref());
    Ok(())
}

pub(crate) fn release(state: &mut ClusterState, id: AttemptId, call: &AllocateCall) {
    for &container in call.releases.iter().filter(|container| container.application() == id.application) {
        if !call.blacklisted.is_empty() {
            suspects::record_release(state, container, &call.blacklisted);
        }
        match state.applications.container(container) {
            // The master's own container ends only when the master does.
            Some(known) if known.allocation.is_master => {}
            Some(_) => containers::release(state, container),
            None => release_when_adopted(state, container),
        }
    }
}

/// An unknown container may be on a node that has yet to register again after a restart.
fn release_when_adopted(state: &mut ClusterState, id: ContainerId) {
    if state.is_from_before_restart(id)
        && let Some(attempt) = state.applications.attempt_for(id)
    {
        attempt.session.add_early_release(id);
    }
}

/// Passes resizes to the scheduler. A bad one is refused alone, and does not fail the call that brought it.
pub(crate) fn request_resizes(
    state: &mut ClusterState,
    id: AttemptId,
    resizes: &[Resize],
) -> Vec<ResizeRefusal> {
    let mut seen = BTreeSet::new();
    let mut refusals = Vec::new();
    for (index, resize) in resizes.iter().enumerate() {
        let container = state.applications[id.application].containers().get(resize.container);
        let container = container.filter(|container| !container.is_stopping());
        let current_version = container.map(|container| container.allocation.version);
        let fault = match (current_version, &resize.size) {
            (None, _) => ResizeFault::UnknownContainer,
            (Some(version), _) if version != resize.version => ResizeFault::WrongVersion,
            _ if !seen.insert(resize.container) => ResizeFault::Conflicting,
            (_, Some(size)) if state.scheduler.resize(resize.container, size).is_ok() => continue,
            _ => ResizeFault::SizeNotAllowed,
        };
        refusals.push(ResizeRefusal { index, fault, current_version });
    }
    refusals
}

/// Empties the master's inbox into a numbered reply, and hands out the containers granted in it.
pub(crate) fn reply(
    state: &mut ClusterState,
    id: AttemptId,
    response_id: i32,
    refused_resizes: Vec<ResizeRefusal>,
) -> Result<Arc<AllocateReply>, Refusal> {
    let session = &mut state.applications.live_attempt(id)?.session;
    let inbox = session.take_inbox();
    let warned = Vec::from_iter(session.preemption_warnings());
    let mut node_tokens = std::mem::take(&mut session.node_tokens);

    let mut granted = Vec::with_capacity(inbox.granted.len());
    granted.extend(inbox.granted.iter().filter_map(|&(container, _)| containers::acquire(state, container)));

    let app = &state.applications[id.application];
    let recovered =
        inbox.from_previous_attempts.iter().filter_map(|&container| app.containers().get(container));
    let recovered = recovered.filter(|container| container.can_outlive_attempt());
    let from_previous_attempts = Vec::from_iter(recovered.map(|container| container.allocation.clone()));
    let warned = warned.into_iter().filter_map(|container| app.containers().get(container));

    let mut nodes_needing_tokens = Vec::new();
    if node_tokens.forget_if_key_replaced() {
        let all = app.containers().sorted().map(|container| &container.allocation);
        nodes_needing_tokens = issue_node_tokens(&mut node_tokens, &state.nodes, all);
    }
    let new = granted.iter().chain(&from_previous_attempts);
    nodes_needing_tokens.extend(issue_node_tokens(&mut node_tokens, &state.nodes, new));

    let reply = Arc::new(AllocateReply {
        response_id,
        granted,
        from_previous_attempts,
        nodes_needing_tokens,
        user: app.shared_user(),
        exits: inbox.exits,
        resized: inbox.resized,
        refused_resizes,
        changed_nodes: inbox.changed_nodes.iter().filter_map(|node| state.node_view(node)).collect(),
        to_be_preempted: warned.map(|container| container.allocation.clone()).collect(),
        headroom: state.scheduler.headroom(id.application),
        node_count: state.nodes.registered_count() - state.nodes.unhealthy_count(),
        priority: app.priority,
    });
    let session = &mut state.applications.live_attempt(id)?.session;
    session.node_tokens = node_tokens;
    session.record_reply(reply.clone());
    Ok(reply)
}

/// Lists the containers that previous attempts left running, for the reply to a registration. That reply also
/// carries the tokens for their nodes.
pub(crate) fn hand_over_previous_containers(state: &mut ClusterState, id: AttemptId) -> Vec<Allocation> {
    let app = &mut state.applications[id.application];
    if !app.spec.keeps_containers {
        return Vec::new();
    }
    let kept = app.containers().sorted().filter(|container| container.can_outlive_attempt());
    let kept = kept.map(|container| &container.allocation);
    let previous = Vec::from_iter(kept.filter(|allocation| allocation.id.attempt != id).cloned());
    let has_left = |node: &&_| state.nodes.get(node).is_some_and(|node| node.state.has_left());
    let departed = Vec::from_iter(app.logs.keys().filter(has_left).cloned());

    if let Some(attempt) = app.live_attempt_mut() {
        issue_node_tokens(&mut attempt.session.node_tokens, &state.nodes, previous.iter());
        attempt.session.inbox.changed_nodes.extend(departed);
        // When Hadoop's library registers again after a restart it does not read this list, so the inbox keeps it.
        if !attempt.is_resumed {
            attempt.session.inbox.from_previous_attempts.clear();
        }
    }
    previous
}

/// Records that the master gets a token for the node of each allocation, and returns the nodes that had none yet.
fn issue_node_tokens<'a>(
    tokens: &mut NodeTokens,
    nodes: &Nodes,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Vec<NodeId> {
    let mut issued = Vec::new();
    for Allocation { node, .. } in allocations {
        if nodes[node].incarnation.is_some_and(|incarnation| tokens.issue(incarnation)) {
            issued.push(node.clone());
        }
    }
    issued
}
