//! What a node says of its containers, when it registers and in each heartbeat, and the reply to a heartbeat.
//!
//! Either call may be an old one that was delayed, so a container's absence from one call proves nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{
    ApplicationId, ContainerId, Exit, ExitCause, NodeId, ReportedState, Usage, exit_status, truncate_start,
};

use super::{containers, nodes, recovery, suspects};
use crate::applications::Applications;
use crate::container::Phase;
use crate::error::Refusal;
use crate::node_session::{Delivery, Receipt};
use crate::prefetch;
use crate::protocol::node::{Heartbeat, HeartbeatReply};
use crate::state::ClusterState;

/// The reply that carries an exit may not arrive. Only the master's call after it shows that it did.
const REPLIES_TO_HEAR: u64 = 2;

/// Compares the containers of a node that has just registered with those that the core has on it. Marks those
/// that the node left out, and repeats the stops that it may have missed.
pub(crate) fn reconcile(state: &mut ClusterState, node: &NodeId, status: &Heartbeat) {
    let reported: BTreeSet<ContainerId> = status.containers.iter().map(|&(id, _)| id).collect();
    for id in state.container_ids_on(node) {
        let Some(container) = state.applications.container(id) else { continue };
        let is_reported = reported.contains(&id);
        match container.phase() {
            // The container's token may yet arrive, so only the node can say that it will never run.
            Phase::Stopping(cause) if is_reported || state.nodes[node].confirms_every_stop() => {
                let exit = container.exit_when_stopped(cause, format!("It {cause}."));
                state.tell_node(node, |inbox| inbox.stops.push((id, exit)));
            }
            Phase::Running | Phase::Stopping(_) if !is_reported => state.nodes[node].session.mark_missing(id),
            _ => {}
        }
    }
}

/// Ends the containers that the node's registration left out, once its heartbeats confirm that they are gone.
pub(crate) fn end_missing(state: &mut ClusterState, node: &NodeId, heartbeat: &Heartbeat) {
    for id in state.nodes[node].session.take_confirmed_missing(heartbeat) {
        let diagnostics = format!("Node {node} came back without it.");
        containers::end(state, id, Exit::new(exit_status::ABORTED, ExitCause::NodeLost, diagnostics));
    }
}

pub(crate) fn apply_status(state: &mut ClusterState, node: &NodeId, status: Heartbeat) {
    prefetch::for_exits(state, &status.containers);
    for (id, reported) in status.containers {
        match reported {
            ReportedState::Running(usage) => apply_running(state, node, id, usage),
            ReportedState::Ended(exit) => apply_exit(state, node, id, exit),
        }
    }
    if let Some(utilization) = status.utilization {
        state.nodes[node].utilization = utilization;
    }
    if let Some(health) = status.health {
        nodes::set_health(state, node, health);
    }
}

fn apply_running(state: &mut ClusterState, node: &NodeId, id: ContainerId, usage: Option<Usage>) {
    let container = state.applications.container_mut(id);
    let Some(container) = container.filter(|container| container.allocation.node == *node) else {
        let diagnostics = "The ResourceManager no longer counts it as running.";
        let exit = Exit::new(exit_status::KILLED_BY_MANAGER, ExitCause::StoppedByManager, diagnostics);
        state.tell_node(node, |inbox| inbox.stops.push((id, exit)));
        return apply_files(state, node, id.application());
    };
    container.mark_running();
    let Some(usage) = usage else { return };
    // The first measurement shows that the container's processes exist.
    if container.usage().is_none() {
        suspects::record_good_launch(state, id);
    }
    let now = state.clock.now();
    let app = &mut state.applications[id.application()];
    app.change_container(id, &mut state.nodes, now, |container| container.measure(usage, now));
}

fn apply_exit(state: &mut ClusterState, node: &NodeId, id: ContainerId, mut exit: Exit) {
    if state.applications.container(id).is_some_and(|container| container.allocation.node == *node) {
        truncate_start(&mut exit.diagnostics, state.limits.diagnostics_bytes_max);
        suspects::record_exit(state, node, id, &exit);
        containers::end(state, id, exit);
    } else {
        // Hadoop's nodes repeat an exit, so theirs does not show that they still have the application's files.
        if state.nodes[node].confirms_every_stop() {
            apply_files(state, node, id.application());
        }
        if state.nodes[node].orphans.remove(&id) {
            recovery::release_orphan(state, id);
        }
    }
    // Even the exit of an unknown container waits, because word of its loss may still be in its master's inbox.
    let receipt = receipt_for(&mut state.applications, id);
    state.nodes[node].session.await_acknowledgement(id, receipt);
}

/// A node has shown that it has files of an application. If the application has ended, it is told to delete them.
pub(crate) fn apply_files(state: &mut ClusterState, node: &NodeId, application: ApplicationId) {
    if state.applications.get(application).is_some_and(|app| app.live_attempt().is_some()) {
        containers::record_files(state, application, node);
    } else if !state.nodes[node].session.inbox.ended_applications.contains(&application) {
        state.tell_node(node, |inbox| inbox.ended_applications.push(application));
    }
}

/// Empties the node's inbox into a reply, which also acknowledges the exits that their masters have heard of.
pub(crate) fn reply(state: &mut ClusterState, node: &NodeId) -> Result<Arc<HeartbeatReply>, Refusal> {
    let session = &mut state.nodes.registered(node)?.session;
    Ok(session.reply(|id, receipt| delivery(&state.applications, id, receipt)))
}

/// Says which master is to hear of an exit that is in its inbox now, if any is.
fn receipt_for(applications: &mut Applications, id: ContainerId) -> Option<Receipt> {
    let app = applications.get_mut(id.application()).filter(|app| !app.is_master(id))?;
    let attempt = app.attempt_for(id)?;
    Some(Receipt { attempt: attempt.id.number, replies: attempt.session.replies() + REPLIES_TO_HEAR })
}

fn delivery(applications: &Applications, id: ContainerId, receipt: Option<Receipt>) -> Delivery {
    let Some(app) = applications.get(id.application()) else { return Delivery::Abandoned };
    let Some((attempt, receipt)) = app.live_attempt().zip(receipt) else { return Delivery::Abandoned };
    let replies_needed = if attempt.id.number == receipt.attempt {
        receipt.replies
    } else if app.spec.keeps_containers {
        // A later attempt has taken the exit over, and finds it in its first reply.
        REPLIES_TO_HEAR
    } else {
        return Delivery::Abandoned;
    };
    if attempt.session.replies() >= replies_needed { Delivery::Heard } else { Delivery::Pending }
}
