//! The start and the end of attempts, and the end of applications.
//!
//! An application ends in two steps. [`set_result`] fixes its final state and takes it out of its queue, and
//! [`clean_up`] stops its containers. Between the two, a master that has unregistered has time to exit by itself.

use std::time::Duration;

use mohair_model::{
    ApplicationId, ApplicationState, AttemptId, AttemptState, ContainerId, Exit, ExitCause, FinalStatus,
    NodeId, format_duration, truncate_start,
};

use super::{containers, records};
use crate::container::Container;
use crate::effect::{Effect, PollTopic};
use crate::master_session::MasterSession;
use crate::state::ClusterState;
use crate::timers::Timer;

pub(crate) fn start(state: &mut ClusterState, application: ApplicationId) {
    let app = &mut state.applications[application];
    let id = app.add_attempt(&state.clock);
    let spec = app.attempt_spec(id, false);
    if app.master_can_expire_in_queue() {
        check_master_silence(state, id);
    }
    state.scheduler.start_attempt(&spec);
    state.effects.push(Effect::Save(application));
}

/// From here on the master may register, and expires if it does not.
pub(crate) fn mark_launched(state: &mut ClusterState, id: AttemptId) {
    let now = state.clock.now();
    let Some(attempt) = state.applications.live_attempt(id).ok().filter(|attempt| attempt.awaits_launch())
    else {
        return;
    };
    attempt.state = AttemptState::Launched;
    let master = attempt.master.as_ref().map(|&(container, _)| container);
    if state.timers.due(&Timer::MasterSilence(id)).is_none() {
        attempt.last_heard = state.clock.uptime();
        check_master_silence(state, id);
    }
    state.applications[id.application].launched.get_or_insert(now);
    if let Some(master) = master.and_then(|master| state.applications.container(master)) {
        state.counters.master_launches.observe(now.since(master.allocation.created));
    }
    state.effects.push(Effect::WakeLongPolls(PollTopic::Launch(id.application)));
}

/// Ends the attempt if its master has been silent for too long, and otherwise sets the timer to check again.
pub(crate) fn check_master_silence(state: &mut ClusterState, id: AttemptId) {
    let Some(app) = state.applications.get(id.application) else { return };
    let Some(attempt) = app.live_attempt().filter(|attempt| attempt.id == id) else { return };
    let usual = &state.limits.master_expiry;
    let own = app.spec.master_expiry.filter(|&own| own < usual.value);
    let expiry = own.unwrap_or(usual.value);
    let due = attempt.last_heard + expiry;
    if due > state.clock.uptime() {
        return state.timers.set(Timer::MasterSilence(id), due);
    }
    if attempt.state == AttemptState::Finishing {
        return finish(state, id.application);
    }
    let limit = match own {
        Some(_) => "the limit that it set itself".to_owned(),
        None => format!("the limit in {}", usual.origin),
    };
    // A master that dies with its machine can expire before its node does, and is then not to blame.
    let is_node_gone =
        attempt.master.as_ref().is_some_and(|(_, node)| is_node_silent(state, node, expiry / 2));
    let diagnostics =
        format!("The ApplicationMaster of {id} was silent for {}, {limit}.", format_duration(expiry));
    fail(state, id, !is_node_gone, diagnostics);
}

/// Whether a node is not registered, or has been silent for `time`. One missed heartbeat is no silence.
fn is_node_silent(state: &ClusterState, id: &NodeId, time: Duration) -> bool {
    let time = time.max(2 * state.limits.suspect_nodes.heartbeat_interval);
    let node = state.nodes.get(id).filter(|node| node.state.is_active());
    node.is_none_or(|node| state.clock.uptime().since(node.monitor.last_heard()) > time)
}

/// Ends the attempt whose master ran in `container`, unless it has ended already.
pub(crate) fn master_exited(state: &mut ClusterState, container: ContainerId, exit: &Exit) {
    let id = container.attempt;
    let Ok(attempt) = state.applications.live_attempt(id) else { return };
    if attempt.state == AttemptState::Finishing {
        return finish(state, id.application);
    }
    let how = if exit.status == 0 { "exited without unregistering".into() } else { exit.cause.to_string() };
    let diagnostics = format!(
        "The ApplicationMaster in {container} {how}, with exitCode: {}\n{}",
        exit.status, exit.diagnostics
    );
    fail(state, id, !exit.is_clusters_fault(), diagnostics.trim_end().to_owned());
}

/// Ends an application whose master has unregistered and is gone.
pub(crate) fn finish(state: &mut ClusterState, application: ApplicationId) {
    let diagnostics = state.applications[application].diagnostics.clone();
    end_current(state, application, AttemptState::Finished, &diagnostics);
    clean_up(state, application, ExitCause::ApplicationEnded, "Its application has finished.");
}

/// Ends the live attempt `id`, and starts another if the application has one left. An attempt that is not
/// at fault does not count toward the limit.
pub(crate) fn fail(state: &mut ClusterState, id: AttemptId, is_at_fault: bool, diagnostics: String) {
    let application = id.application;
    let attempt = state.applications.live_attempt(id).expect("only a live attempt fails");
    attempt.is_at_fault = is_at_fault;
    let session = std::mem::take(&mut attempt.session);
    end_current(state, application, AttemptState::Failed, &diagnostics);

    let app = &state.applications[application];
    let failures = app.counted_failures(state.clock.now());
    let allowed = app.spec.attempts.unwrap_or(state.limits.attempts_default).min(state.limits.attempts_max);
    // Nobody would start a second unmanaged master.
    if app.is_unmanaged() || (is_at_fault && failures >= allowed as usize) {
        let times = if failures == 1 { String::new() } else { format!(" {failures} times") };
        let summary = format!("Application {application} failed{times}. {diagnostics}");
        set_result(state, application, ApplicationState::Failed, FinalStatus::Failed, summary);
        return clean_up(state, application, ExitCause::ApplicationEnded, "Its application has failed.");
    }
    let keeps_containers = app.spec.keeps_containers;
    let is_kept = |container: &Container| keeps_containers && container.can_outlive_attempt();
    let stopped = app.containers().sorted().filter(|container| !is_kept(container));
    for container in Vec::from_iter(stopped.map(|container| container.allocation.id)) {
        containers::stop(state, container, ExitCause::StoppedByManager, format!("{id} has failed."));
    }
    start(state, application);
    if keeps_containers && let Some(next) = state.applications[application].attempts.last_mut() {
        next.session.take_over_from(session);
    }
}

/// Kills an application that has not ended. `cause` is what its containers end with.
pub(crate) fn kill(
    state: &mut ClusterState,
    application: ApplicationId,
    cause: ExitCause,
    diagnostics: String,
) {
    end_current(state, application, AttemptState::Killed, &diagnostics);
    set_result(state, application, ApplicationState::Killed, FinalStatus::Killed, diagnostics.clone());
    clean_up(state, application, cause, &diagnostics);
}

/// Call this when the application's deadline has been set, or the application has ended.
pub(crate) fn update_lifetime_timer(state: &mut ClusterState, id: ApplicationId) {
    let app = &state.applications[id];
    match app.deadline.filter(|_| !app.state.is_final()) {
        Some(deadline) => state.timers.set(Timer::Lifetime(id), state.clock.uptime_at(deadline)),
        None => state.timers.cancel(&Timer::Lifetime(id)),
    }
}

pub(crate) fn end_lifetime(state: &mut ClusterState, id: ApplicationId) {
    let lifetime = format_duration(state.applications[id].lifetime());
    let diagnostics = format!(
        "Application {id} was killed at the end of its lifetime of {lifetime}, which it asked for or has from \
         its queue's default-application-lifetime or maximum-application-lifetime."
    );
    kill(state, id, ExitCause::StoppedByManager, diagnostics);
}

/// Ends the application's current attempt, and leaves its containers to the caller.
fn end_current(state: &mut ClusterState, application: ApplicationId, end: AttemptState, diagnostics: &str) {
    let app = &mut state.applications[application];
    let Some(attempt) = app.attempts.last_mut() else { return };
    let id = attempt.id;
    attempt.state = end;
    attempt.ended = Some(state.clock.now());
    attempt.session = MasterSession::default();
    attempt.diagnostics = diagnostics.to_owned();
    truncate_start(&mut attempt.diagnostics, state.limits.diagnostics_bytes_max);
    state.timers.cancel(&Timer::MasterSilence(id));
    // A node must not stop containers for an end that a crash could still undo.
    for container in app.containers().unordered() {
        state.nodes[&container.allocation.node].session.hold_next_reply_for_store();
    }
    state.scheduler.end_attempt(id);
    state.effects.extend([PollTopic::Master(id), PollTopic::Launch(application)].map(Effect::WakeLongPolls));
}

/// Fixes an application's result, and takes the application out of its queue.
pub(crate) fn set_result(
    state: &mut ClusterState,
    id: ApplicationId,
    end: ApplicationState,
    status: FinalStatus,
    diagnostics: String,
) {
    let app = &mut state.applications[id];
    app.set_result(end, status, &state.clock);
    app.diagnostics = diagnostics;
    truncate_start(&mut app.diagnostics, state.limits.diagnostics_bytes_max);
    state.counters.count_end(app);
    update_lifetime_timer(state, id);
    state.scheduler.remove_application(id);
    state.effects.extend([Effect::Save(id), Effect::ApplicationEnded(id)]);
}

/// Stops the containers of an application that has its result, and tells its nodes to delete its files.
pub(crate) fn clean_up(state: &mut ClusterState, id: ApplicationId, cause: ExitCause, diagnostics: &str) {
    let running = state.applications[id].containers().sorted();
    for container in Vec::from_iter(running.map(|container| container.allocation.id)) {
        containers::stop(state, container, cause, diagnostics.to_owned());
    }
    let app = &mut state.applications[id];
    app.has_files = false;
    app.listed_on = Default::default();
    for node in Vec::from_iter(app.logs.keys().cloned()) {
        if state.nodes.get_mut(&node).is_some_and(|node| node.applications.remove(&id)) {
            state.tell_node(&node, |inbox| inbox.ended_applications.push(id));
        }
    }
    records::retire_if_done(state, id);
}
