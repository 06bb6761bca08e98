//! A container from its grant to its exit.
//!
//! A container can end in two ways. With [`stop`], the core decides it: the master hears at once, but the
//! container stays charged until the node confirms. With [`end`], the node reports it or is itself gone.

use std::sync::Arc;

use mohair_model::{
    Allocation, ApplicationId, AttemptState, ContainerId, ContainerSize, Exit, ExitCause, NodeId,
    format_duration,
};
use mohair_scheduler::Terms;

use super::{attempts, records};
use crate::container::{Container, Phase};
use crate::effect::Effect;
use crate::logs::NodeLogs;
use crate::state::ClusterState;
use crate::timers::Timer;
use crate::usage::EndedContainer;

/// Makes a container of the scheduler's grant. A master's is launched, and a worker's goes to its master's inbox.
pub(crate) fn add(state: &mut ClusterState, mut allocation: Allocation, terms: Terms) {
    let Allocation { id, is_master, priority, request_id, .. } = allocation;
    let clock = state.clock;
    // An earlier decision of the same pass may have ended the attempt, by preempting its master.
    let Ok(attempt) = state.applications.live_attempt(id.attempt) else {
        return state.scheduler.release(id);
    };
    let wait = if is_master {
        attempt.state = AttemptState::Allocated;
        attempt.master = Some((id, allocation.node.clone()));
        clock.now().since(attempt.started)
    } else {
        let asked_at = attempt.session.ask_times.take_oldest(priority, request_id);
        clock.uptime().since(asked_at.unwrap_or(clock.uptime()))
    };
    state.counters.count_grant(&state.applications[id.application()].queue, is_master, wait, clock.now());

    allocation.created = clock.now();
    insert(state, allocation, Phase::Granted);
    if is_master {
        let allocation = acquire(state, id).expect("the container was granted just now");
        state.effects.extend([Effect::Save(id.application()), Effect::LaunchMaster(allocation)]);
    } else {
        state.tell_master(id, |session| session.inbox.granted.push((id, terms)));
    }
}

/// Adds a container that the scheduler already charges to its application and its node.
pub(crate) fn insert(state: &mut ClusterState, mut allocation: Allocation, phase: Phase) {
    let application = allocation.id.application();
    record_files(state, application, &allocation.node);
    let node = &mut state.nodes[&allocation.node];
    allocation.http_port = node.details.http_port;
    let container = Container::new(allocation, phase);
    state.applications[application].add_container(container, &mut node.load, state.clock.now());
}

/// Records that a live application may have files and logs on a node, which must be told when it ends.
pub(crate) fn record_files(state: &mut ClusterState, application: ApplicationId, id: &NodeId) {
    let node = &mut state.nodes[id];
    let app = &mut state.applications[application];
    if node.incarnation.is_some_and(|incarnation| app.listed_on.insert(incarnation)) {
        node.applications.insert(application);
        app.has_files = true;
        app.logs.insert(id.clone(), NodeLogs { http_port: node.details.http_port, ..NodeLogs::default() });
        records::checkpoint_later(state, application);
    }
}

/// Hands out a granted container, which must then be started in time. Returns `None` if it was taken back.
pub(crate) fn acquire(state: &mut ClusterState, id: ContainerId) -> Option<Allocation> {
    let start_by = state.clock.uptime() + state.limits.start_expiry.value;
    let allocation = state.applications.container_mut(id)?.acquire(start_by)?;
    state.timers.set_if_unset(Timer::StartExpiry(id.application()), start_by);
    Some(allocation)
}

/// Stops the containers that were not started in time, and sets the application's timer for the next.
pub(crate) fn expire_unstarted(state: &mut ClusterState, application: ApplicationId) {
    let containers = state.applications[application].containers().unordered();
    let (mut overdue, waiting): (Vec<_>, Vec<_>) = containers
        .filter_map(|container| Some((container.allocation.id, container.start_by()?)))
        .partition(|&(_, start_by)| start_by <= state.clock.uptime());
    if let Some(next) = waiting.iter().map(|&(_, start_by)| start_by).min() {
        state.timers.set(Timer::StartExpiry(application), next);
    }

    let limit = &state.limits.start_expiry;
    let diagnostics =
        format!("It was not started within {}, the limit in {}.", format_duration(limit.value), limit.origin);
    overdue.sort_unstable();
    for (id, _) in overdue {
        stop(state, id, ExitCause::StartExpired, diagnostics.clone());
    }
}

/// Applies a size that the scheduler has granted. As in Hadoop, the node hears of a smaller size from the
/// ResourceManager, and of a larger one from the master.
pub(crate) fn resize(state: &mut ClusterState, id: ContainerId, size: Arc<ContainerSize>) {
    let Some(container) = state.applications.container(id) else { return };
    let before = &container.allocation;
    let has_grown = !size.charged.fits_in(&before.size.charged);
    let allocation = Allocation {
        // The cap on CPU time stays as it was first granted.
        size: Arc::new(ContainerSize { ycus: before.size.ycus, ..Arc::unwrap_or_clone(size) }),
        version: before.version.saturating_add(1),
        token_expires: state.clock.uptime() + state.limits.start_expiry.value,
        ..before.clone()
    };
    state.applications[id.application()].change_container(
        id,
        &mut state.nodes,
        state.clock.now(),
        |container| {
            container.allocation = allocation.clone();
        },
    );
    if !has_grown {
        state.tell_node(&allocation.node, |inbox| inbox.resized.push(allocation.clone()));
    }
    state.tell_master(id, |session| session.inbox.resized.push((allocation, has_grown)));
}

/// Undoes a grant that the master has not heard of, and returns whether the container was such a grant. The ask
/// is made again, because a master counts on it standing until it sees a container, and does not repeat it.
pub(crate) fn retract(state: &mut ClusterState, id: ContainerId) -> bool {
    if state.applications.container(id).is_none_or(|container| container.phase() != Phase::Granted) {
        return false;
    }
    if let Some(container) = remove(state, id, None)
        && let Ok(attempt) = state.applications.live_attempt(id.attempt)
        && let Some(terms) = attempt.session.retract(id)
    {
        state.scheduler.ask_again(&container.allocation, terms);
    }
    true
}

/// Stops a container that its master has given back.
pub(crate) fn release(state: &mut ClusterState, id: ContainerId) {
    stop(state, id, ExitCause::Released, "Container released by application".to_owned());
}

/// Decides a container's end. Its master hears of it now, and its node is told to stop it.
pub(crate) fn stop(state: &mut ClusterState, id: ContainerId, cause: ExitCause, diagnostics: String) {
    if retract(state, id) {
        return;
    }
    let container = state.applications.container_mut(id);
    let Some(container) = container.filter(|container| !container.is_stopping()) else { return };
    let was_running = container.phase() == Phase::Running;
    container.mark_stopping(cause);
    let exit = container.exit_when_stopped(cause, diagnostics);
    let node = container.allocation.node.clone();
    let is_master = container.allocation.is_master;

    state.tell_node(&node, |inbox| inbox.stops.push((id, exit.clone())));
    // Hadoop's nodes say nothing of a container that they never ran, so there is no report to wait for.
    if !was_running && !state.nodes[&node].confirms_every_stop() {
        remove(state, id, None);
    }
    announce_exit(state, id, is_master, exit);
}

/// Frees a container's resources, because its node has reported its exit or is gone.
pub(crate) fn end(state: &mut ClusterState, id: ContainerId, exit: Exit) {
    if retract(state, id) {
        return;
    }
    let Some(container) = remove(state, id, Some(&exit)) else { return };
    let phase = container.phase();
    let is_master = container.allocation.is_master;
    let is_recovered = state.is_from_before_restart(id);
    let app = &mut state.applications[id.application()];
    if let Some(ended) = EndedContainer::of(container, &exit, state.clock.now()) {
        app.record_ended(ended, is_recovered);
    }
    match phase {
        // A master that reads exits from the node can finish before the node has reported them here.
        Phase::Stopping(ExitCause::ApplicationEnded) if exit.cause != ExitCause::StoppedByManager => {
            app.record_failure(id, &exit);
        }
        // The master heard of the end when it was decided.
        Phase::Stopping(_) => {}
        _ => announce_exit(state, id, is_master, exit),
    }
}

/// Takes a container out of every total. `exit` is `None` for one that never ran.
fn remove(state: &mut ClusterState, id: ContainerId, exit: Option<&Exit>) -> Option<Container> {
    let now = state.clock.now();
    let app = state.applications.get_mut(id.application())?;
    let container = app.remove_container(id, &mut state.nodes, now)?;
    state.counters.count_exit(&app.queue, &container, exit, now);
    state.scheduler.release(id);
    records::checkpoint_later(state, id.application());
    records::retire_if_done(state, id.application());
    Some(container)
}

/// Tells a worker's master of its exit, or ends the attempt of a master that has exited.
fn announce_exit(state: &mut ClusterState, id: ContainerId, is_master: bool, exit: Exit) {
    let app = &mut state.applications[id.application()];
    if !(is_master && app.state.is_final()) {
        app.record_failure(id, &exit);
    }
    if let Some(attempt) = app.attempt_for(id) {
        attempt.session.withdraw_preemption_warning(id);
    }
    if is_master {
        attempts::master_exited(state, id, &exit);
    } else {
        state.tell_master(id, |session| session.inbox.exits.push((id, exit)));
    }
}
