//! Carrying on after a restart of the ResourceManager.
//!
//! Only applications and the ids of nodes are stored. Each such node is *absent* until it registers again and
//! reports its containers, which the core then *adopts*.

use std::collections::BTreeSet;

use mohair_model::{Allocation, ApplicationId, ContainerId, Exit, ExitCause, NodeId, Uptime};
use mohair_scheduler::{Admission, Hold, Rejection, Submission};

use super::{attempts, containers, records};
use crate::application::Application;
use crate::container::Phase;
use crate::effect::Effect;
use crate::state::ClusterState;
use crate::timers::Timer;

/// Lists a node as absent, and notes a master that it is expected to bring back.
pub(crate) fn expect_node(state: &mut ClusterState, id: NodeId, master: Option<ContainerId>) {
    state.nodes.add_absent(id, master, &state.clock);
    state.timers.set_if_unset(Timer::AbsentNodes, absent_nodes_expire_at(state));
}

/// An absent node's silence counts from the start of this run.
pub(crate) fn absent_nodes_expire_at(state: &ClusterState) -> Uptime {
    Uptime(0) + state.limits.node_expiry.value
}

/// Grants nothing until `nodes` have registered again, or the wait for them is over. Until then, the usage of
/// each queue is unknown.
pub(crate) fn hold_grants_for(state: &mut ClusterState, nodes: BTreeSet<NodeId>) {
    let wait = &state.limits.recovery_wait;
    let until = state.clock.scheduler_time() + wait.value;
    state.scheduler.hold(Some(Hold { nodes: nodes.len(), until, origin: wait.origin.clone() }));
    state.timers.set(Timer::RecoveryWait, state.clock.uptime() + wait.value);
    state.nodes.set_awaited(nodes);
}

pub(crate) fn resume_grants(state: &mut ClusterState) {
    state.scheduler.hold(None);
    state.nodes.set_awaited(BTreeSet::new());
}

/// Call this when a node has registered or has been given up. If it was absent, those of its masters that have
/// not been adopted by now end with `exit`.
pub(crate) fn end_absence(state: &mut ClusterState, node: &NodeId, exit: &Exit) {
    let Some(masters) = state.nodes.remove_absent(node) else { return };
    for master in masters {
        if state.applications.container(master).is_none() {
            attempts::master_exited(state, master, exit);
        }
    }
    if let Some(nodes) = state.nodes.remove_awaited(node) {
        let hold = state.scheduler.held().filter(|_| nodes > 0).map(|hold| Hold { nodes, ..hold.clone() });
        state.scheduler.hold(hold);
    }
    if state.nodes.first_absent().is_none() {
        state.timers.cancel(&Timer::AbsentNodes);
    }
}

/// Adds a stored application, and puts it back in its queue unless it has ended.
pub(crate) fn resume(state: &mut ClusterState, mut app: Application) {
    let id = app.id();
    let has_result = app.state.is_final();
    app.resume_times(state.clock.now());
    state.applications.insert(app);

    let app = &mut state.applications[id];
    let Some(attempt) = app.live_attempt_mut() else { return records::retire_if_done(state, id) };
    attempt.resume(state.clock.uptime(), has_result);
    let attempt_id = attempt.id;
    let is_resumed = attempt.is_resumed;
    if let Some((container, node)) = attempt.master.clone() {
        app.launched.get_or_insert(state.clock.now());
        expect_node(state, node, Some(container));
    }
    if is_resumed || state.applications[id].master_can_expire_in_queue() {
        attempts::check_master_silence(state, attempt_id);
    }
    if has_result {
        return;
    }
    match readmit(state, id) {
        Ok(admission) => {
            let app = &mut state.applications[id];
            app.queue = admission.queue;
            state.scheduler.start_attempt(&app.attempt_spec(attempt_id, is_resumed));
            attempts::update_lifetime_timer(state, id);
        }
        Err(rejection) => {
            let diagnostics = format!("Application {id} has no queue since the restart: {rejection}.");
            attempts::kill(state, id, ExitCause::StoppedByManager, diagnostics);
        }
    }
}

/// If the application's queue was removed, the placement rules choose a new one.
fn readmit(state: &mut ClusterState, id: ApplicationId) -> Result<Admission, Rejection> {
    let app = &state.applications[id];
    let submission = Submission {
        queue: app.queue.to_string(),
        priority: Some(app.priority),
        recovered: true,
        ..app.spec.submission.clone()
    };
    state.scheduler.admit(&submission).or_else(|rejection| {
        state.effects.push(Effect::Save(id));
        state.scheduler.admit(&Submission { queue: String::new(), ..submission }).or(Err(rejection))
    })
}

/// Charges the containers that a registering node has and the core does not know.
///
/// Only at the node's first registration in this run can they be work to carry on. After that, their masters have
/// been told that they are lost. A container that is not carried on is an orphan: it is stopped, and is charged to
/// the node until it has ended.
pub(crate) fn adopt(
    state: &mut ClusterState,
    node: &NodeId,
    allocations: &[Allocation],
    is_first_registration: bool,
) {
    let mut released = Vec::new();
    for reported in allocations {
        let id = reported.id;
        if state.applications.container(id).is_some() {
            continue;
        }
        let is_master = state.applications.get(id.application()).is_some_and(|app| app.is_master(id));
        let allocation = Allocation { is_master, ..reported.clone() };
        if !(is_first_registration && is_wanted(state, id, node)) {
            state.scheduler.restore(&allocation);
            state.nodes[node].orphans.insert(id);
            continue;
        }
        adopt_wanted(state, allocation);
        let Some(attempt) = state.applications.attempt_for(id) else { continue };
        if attempt.session.take_early_release(id) {
            released.push(id);
        }
        // The master may not know of a container that a previous attempt started.
        if attempt.id != id.attempt {
            state.tell_master(id, |session| session.inbox.from_previous_attempts.push(id));
        }
    }
    released.into_iter().for_each(|id| containers::release(state, id));
}

/// Whether a live attempt answers for a container that `node` brings back from before the restart.
fn is_wanted(state: &ClusterState, id: ContainerId, node: &NodeId) -> bool {
    let Some(app) = state.applications.get(id.application()) else { return false };
    let Some(attempt) = app.live_attempt().filter(|_| state.is_from_before_restart(id)) else { return false };
    if app.is_master(id) {
        return attempt.master == Some((id, node.clone()));
    }
    id.attempt == attempt.id || (id.attempt < attempt.id && app.spec.keeps_containers)
}

fn adopt_wanted(state: &mut ClusterState, mut allocation: Allocation) {
    // Another node may have reported the same id as an orphan, and the scheduler charges each id to one node.
    state.scheduler.release(allocation.id);
    state.scheduler.restore(&allocation);
    let now = state.clock.now();
    let app = &mut state.applications[allocation.id.application()];
    allocation.user = app.shared_user();
    // The wall clock may have been set since the token was signed.
    allocation.created = allocation.created.max(app.submitted).min(now);
    app.charge_since_saved(&allocation, now);
    containers::insert(state, allocation, Phase::Running);
}

/// Stops charging an orphan to its node, unless another node has brought it back as a wanted container since.
pub(crate) fn release_orphan(state: &mut ClusterState, id: ContainerId) {
    if state.applications.container(id).is_none() {
        state.scheduler.release(id);
    }
}
