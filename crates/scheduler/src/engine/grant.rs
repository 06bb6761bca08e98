//! Turning one container of an ask into an allocation.

use mohair_model::Allocation;

use super::{asks, charges, reserve};
use crate::apps::{App, Ask, AskKey, LocalityLevel};
use crate::containers::{Container, ContainerState};
use crate::keys::{AppKey, NodeKey, UNLABELLED};
use crate::nodes::{Node, Nodes};
use crate::placement::locality;
use crate::state::SchedulerState;
use crate::{Decision, Terms, prefetch};

/// How many of the places of a strict ask its [`Terms`] remember, beside the node that was granted.
const PLACES_KEPT: usize = 32;

/// Grants one container of an ask on a node. The caller has checked the room and the limits.
pub(super) fn grant(state: &mut SchedulerState, app: AppKey, key: AskKey, node: NodeKey) {
    match key {
        // These are the priority and the request id that a master's container has in Hadoop.
        AskKey::Master => {
            grant_new_container(state, app, key, node, 0, -1);
            state.apps.note_master_granted(&mut state.queues, app);
        }
        AskKey::Worker { priority, request_id } => {
            grant_new_container(state, app, key, node, priority, request_id)
        }
        AskKey::Increase { .. } => {
            let id = key.increased_container(state.apps[app].id);
            if let Some((id, ask)) = id.zip(asks::close(state, app, key)) {
                charges::set_size(state, app, id, ask.size.container.clone());
            }
        }
    }
}

fn grant_new_container(
    state: &mut SchedulerState,
    app_key: AppKey,
    key: AskKey,
    node_key: NodeKey,
    priority: i32,
    request_id: i64,
) {
    let id = state.apps.next_container_id(app_key, state.epoch);
    prefetch::grant(state, app_key, id, node_key);
    let app = &state.apps[app_key];
    let ask = &app.asks[&key];
    let node = &state.nodes[node_key];
    let is_master = key == AskKey::Master;
    let size = ask.size.charge.clone();
    let container_size = ask.size.container.clone();
    let terms = terms(&state.nodes, app, ask, node);

    let level = if ask.names_places() { locality::level_of(ask, node) } else { None };
    let remaining = ask.count - 1;
    let has_surplus_reservations = ask.reserved > remaining;
    state.apps.edit_ask(&mut state.queues, app_key, key, |ask| {
        ask.count_off(node.places(), level.unwrap_or(LocalityLevel::Anywhere));
    });
    state.apps.unpark_ask(&mut state.queues, app_key, key);
    charges::add(
        state,
        &Container { id, app: app_key, node: node_key, size, is_master, state: ContainerState::Unmarked },
    );
    if has_surplus_reservations {
        reserve::cancel_needless(state, app_key);
    }
    if remaining == 0 {
        state.apps.remove_ask(app_key, key);
    }

    let user = state.apps[app_key].user_name.clone();
    let allocation = Allocation::new(id, state.nodes[node_key].id.clone(), user, container_size);
    state
        .decisions
        .push(Decision::Granted(Allocation { priority, request_id, is_master, ..allocation }, terms));
}

/// What it takes to make an ask again, once a container of it has been granted on `node`.
fn terms(nodes: &Nodes, app: &App, ask: &Ask, node: &Node) -> Terms {
    let mut only_at = Vec::new();
    if !ask.relaxed {
        only_at.extend(ask.places().acceptable().take(PLACES_KEPT).cloned());
        if only_at.len() == PLACES_KEPT {
            only_at.push(node.address.clone());
        }
    }
    let label = (ask.partition != UNLABELLED).then(|| nodes.partition(ask.partition).label.clone());
    Terms { is_gang: app.options.gang.is_some(), label, only_at }
}
