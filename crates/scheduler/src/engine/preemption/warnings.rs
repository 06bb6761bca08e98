//! From a container's warning to its kill, or to the withdrawal of the warning.

use std::collections::BTreeMap;

use mohair_model::{Resources, Timestamp};

use crate::Decision;
use crate::apps::AskKey;
use crate::containers::{Container, ContainerState};
use crate::engine::{charges, reserve};
use crate::keys::{AppKey, NodeKey, QueueKey};
use crate::mode::{self, Preemptor};
use crate::nodes::Room;
use crate::reservations::Reservation;
use crate::state::SchedulerState;
use crate::timers::Timer;

/// A resource of which more has to be freed, by a container in the subtree of the queue `under`.
pub(super) struct Shortage {
    pub resource: usize,
    pub under: QueueKey,
}

/// What would still be lacking for a node's claims and `extra` in `leaf`, once the preemptions under way are done.
pub(super) fn shortage(
    state: &SchedulerState,
    key: NodeKey,
    extra: &Resources,
    leaf: QueueKey,
) -> Option<Shortage> {
    let node = &state.nodes[key];
    let has_claims = state.reservations.on(key).next().is_some_and(|oldest| oldest.is_claim);
    let need = if has_claims { extra + &node.reserved } else { extra.clone() };
    let in_queue = state.queues.lineage(leaf).find_map(|queue| {
        let own = &queue.partitions[node.partition];
        let limit = own.limit.as_ref()?;
        let held = own.load.usage.after_preemption();
        let is_short = |&resource: &usize| need.get(resource) > 0 && held.get(resource) > limit.get(resource);
        Some(Shortage { resource: (0..state.config.calculator.width).find(is_short)?, under: queue.key })
    });
    in_queue.or_else(|| {
        let resource = need.first_excess(&node.room(Room::AfterPreemption))?;
        Some(Shortage { resource, under: state.queues.root() })
    })
}

/// Whether an ask, which already counts as claimed, has the right to a container.
pub(super) fn may_preempt(state: &SchedulerState, app: AppKey, key: AskKey, container: &Container) -> bool {
    let app = &state.apps[app];
    let ask = &app.asks[&key];
    let preemptor = Preemptor { app, partition: ask.partition, charge: &ask.size.charge };
    let victim = &state.apps[container.app];
    victim.key != app.key
        && victim.has_attempt()
        && state.queues[victim.leaf].settings.preemptable != Some(false)
        && mode::of(&state.config.policy).may_preempt(state, &preemptor, victim, &container.size)
}

pub(super) fn warn(state: &mut SchedulerState, victim: &Container, kill_at: Timestamp) {
    charges::set_state(state, victim, ContainerState::Warned { kill_at });
    state.timers.set_unless_running(Timer::Kill(victim.node), kill_at);
    state.decisions.push(Decision::PreemptionWarned { container: victim.id, kill_at });
}

/// Has every claim looked at again. A claim can be waiting for room in its queue, which comes from other nodes.
pub(crate) fn review_claims(state: &mut SchedulerState) {
    for claim in state.reservations.iter().filter(|reservation| reservation.is_claim) {
        state.nodes.settle_later(claim.node);
    }
}

/// Cancels a node's claims that can no longer be met, newest first, and spares whatever the rest do not need.
pub(crate) fn withdraw_needless(state: &mut SchedulerState, node: NodeKey) {
    while let Some(newest) = state.reservations.newest_on(node).filter(|_| !claims_fit(state, node)) {
        reserve::cancel(state, newest);
    }
    if state.nodes[node].preempting.is_zero() {
        return;
    }
    for victim in warned_on(state, node) {
        charges::set_state(state, &victim, ContainerState::Unmarked);
        if claims_fit(state, node) {
            state.decisions.push(Decision::PreemptionWithdrawn(victim.id));
        } else {
            charges::set_state(state, &victim, victim.state);
        }
    }
}

/// Kills the containers on a node whose time is up, if the reasons for their warning still hold.
pub(crate) fn kill_due(state: &mut SchedulerState, node: NodeKey) {
    if state.nodes.get(node).is_none() {
        return;
    }
    let mut diagnostics = BTreeMap::new();
    for victim in warned_on(state, node) {
        // The right to a container is judged as it was at the warning, with the container still counted.
        charges::set_state(state, &victim, ContainerState::Unmarked);
        let claim = state
            .reservations
            .claims_on(node)
            .find(|claim| may_preempt(state, claim.app, claim.ask, &victim));
        match claim.map(|claim| describe(state, claim, &victim)) {
            Some(text) => {
                diagnostics.insert(victim.id, text);
                charges::set_state(state, &victim, victim.state);
            }
            None => state.decisions.push(Decision::PreemptionWithdrawn(victim.id)),
        }
    }
    withdraw_needless(state, node);
    let mut later_kills = Vec::new();
    for victim in warned_on(state, node) {
        match victim.state {
            ContainerState::Warned { kill_at } if kill_at > state.now => later_kills.push(kill_at),
            _ => {
                charges::set_state(state, &victim, ContainerState::Killed);
                let diagnostics = diagnostics.remove(&victim.id).unwrap_or_default();
                state.decisions.push(Decision::Preempted { container: victim.id, diagnostics });
            }
        }
    }
    if let Some(next) = later_kills.into_iter().min() {
        state.timers.set(Timer::Kill(node), next);
    }
}

fn claims_fit(state: &SchedulerState, node: NodeKey) -> bool {
    let fits =
        |claim: &Reservation| shortage(state, node, &Resources::ZERO, state.apps[claim.app].leaf).is_none();
    state.reservations.claims_on(node).all(fits)
}

fn warned_on(state: &SchedulerState, node: NodeKey) -> Vec<Container> {
    let mut containers = state.containers.on(node);
    containers.retain(|container| matches!(container.state, ContainerState::Warned { .. }));
    containers
}

/// The diagnostics of a preempted container.
fn describe(state: &SchedulerState, claim: &Reservation, victim: &Container) -> String {
    let app = &state.apps[claim.app];
    let reason =
        mode::of(&state.config.policy).preemption_reason(&state.queues, app, &state.apps[victim.app]);
    let size = state.config.policy.types.describe(&app.asks[&claim.ask].size.charge);
    format!("Container preempted by the scheduler to make room for {size} for {}, which {reason}.", app.id)
}
