//! The plain scheduler: at every step it sorts every queue and application, and tries every ask on every node.
//! It shares the rules with the real one, and none of the classes, tournaments or parking.

use crate::apps::{AskKey, Phase};
use crate::engine::{gang, pass, refresh};
use crate::index::Class;
use crate::keys::{AppKey, NodeKey, PartitionIndex, QueueKey};
use crate::placement::{self, Goal, Request, locality};
use crate::queues::Queue;
use crate::state::SchedulerState;
use crate::verdict::{self, Obstacle, Verdict};
use crate::view::View;
use crate::{limits, mode, ordering};

pub fn serve_next(state: &mut SchedulerState) -> bool {
    // The fair orders rank queues by their demand, which is added up here.
    refresh::ranks(state);
    for partition in 0..state.nodes.partitions().len() {
        for app in apps_in_turn(state, state.queues.root(), partition) {
            let asks = state.apps[app]
                .asks
                .iter()
                .filter(|(_, ask)| ask.partition == partition && ask.count > ask.reserved);
            for key in asks.map(|(&key, _)| key).collect::<Vec<_>>() {
                if is_offered_anything(state, Request::new(&state.apps[app], key)) && serve(state, app, key) {
                    return true;
                }
            }
        }
    }
    lend(state)
}

fn apps_in_turn(state: &SchedulerState, key: QueueKey, partition: PartitionIndex) -> Vec<AppKey> {
    let queue = &state.queues[key];
    if !queue.partitions[partition].accessible {
        return Vec::new();
    }
    let mut apps: Vec<_> =
        queue.apps.values().copied().filter(|&app| state.apps[app].phase == Phase::Active).collect();
    apps.sort_by_key(|&app| ordering::app_rank(&state.queues, &state.apps[app], partition));
    let mut children = queue.children.clone();
    children.sort_by_key(|&child| ordering::queue_rank(&state.queues, child, partition));
    apps.extend(children.into_iter().flat_map(|child| apps_in_turn(state, child, partition)));
    apps
}

fn any_node_has_room(state: &SchedulerState, request: Request<'_>, goal: Goal) -> bool {
    match request.ask.class {
        Class::OTHER => state.nodes.partition(request.partition).node_count > 0,
        _ => state.nodes.iter().any(|node| placement::has_room(&state.config, request, node, goal)),
    }
}

/// Waits for locality are counted from the first offer, as in Hadoop, so it matters what an offer is.
fn is_offered_anything(state: &SchedulerState, request: Request<'_>) -> bool {
    let Request { app, ask, partition, .. } = request;
    let may_reserve = limits::may_reserve(state, app, partition)
        && mode::of(&state.config.policy).is_worth_reserving(&state.queues, app, partition, request.need());
    let admits = |queue: &Queue| {
        let own = &queue.partitions[partition];
        ask.class == Class::OTHER || own.admits(&state.config, &own.load, request.need())
    };
    (any_node_has_room(state, request, Goal::Run)
        || (may_reserve && any_node_has_room(state, request, Goal::Reserve)))
        && state.queues.lineage(app.leaf).all(admits)
}

fn serve(state: &mut SchedulerState, app: AppKey, key: AskKey) -> bool {
    let request = Request::new(&state.apps[app], key);
    if let Some(forming) = request.app.forming_gang() {
        if forming.parked || state.reservations.of(app).len() > 0 {
            return false;
        } else if key.is_worker() {
            let is_served = !limits::is_over_user_limit(View::of(state), request.app, request.partition);
            return is_served.then(|| gang::serve(state, app)).is_some();
        }
    }
    let verdict = verdict::judge(View::of(state), request);
    match verdict {
        Verdict::Grant(node) => assert_eq!(best_node(state, request, Goal::Run), Some(node)),
        Verdict::Reserve(node) => {
            assert_eq!(best_node(state, request, Goal::Run), None);
            assert_eq!(best_node(state, request, Goal::Reserve), Some(node));
        }
        Verdict::Wait(Obstacle::NoNode { widens_at }) => {
            assert_eq!(best_node(state, request, Goal::Run), None);
            if widens_at.is_some() {
                state.apps.start_locality_wait(&mut state.queues, app, key, state.now);
            }
            return false;
        }
        Verdict::Wait(Obstacle::UserLimit | Obstacle::QueueMaximum) => return false,
        Verdict::Wait(Obstacle::MasterLimit) | Verdict::BlockHeadroom(_) => {}
    }
    pass::carry_out(state, app, key, verdict);
    true
}

/// The nearest node that suits, and the best-ranked of those, by a scan of all nodes.
fn best_node(state: &SchedulerState, request: Request<'_>, goal: Goal) -> Option<NodeKey> {
    let request = Request { level: locality::allowance(state, request.app, request.ask).level, ..request };
    let with_room = state.nodes.iter().filter(|node| placement::has_room(&state.config, request, node, goal));
    let ranked = with_room.filter_map(|node| {
        let level = placement::check_node(View::of(state), request, node).ok()?;
        Some((level, placement::node_rank(&state.config, node), node.key))
    });
    ranked.min().map(|(.., node)| node)
}

fn lend(state: &mut SchedulerState) -> bool {
    let mut apps: Vec<_> =
        state.apps.iter().filter(|app| app.phase == Phase::Active && app.gang.is_none()).collect();
    apps.sort_by_key(|app| ordering::borrower_rank(app));
    let asks = apps.iter().flat_map(|app| {
        app.asks.iter().filter(|&(&key, ask)| ask.would_borrow(key)).map(|(&key, _)| (app.key, key))
    });
    for (app, key) in asks.collect::<Vec<_>>() {
        let request = Request::new(&state.apps[app], key);
        let is_waiting = locality::allowance(state, request.app, request.ask).widens_at.is_some();
        if !state
            .nodes
            .lenders()
            .any(|partition| any_node_has_room(state, Request { partition, ..request }, Goal::Run))
        {
            continue;
        }
        if pass::borrow(state, app, key) {
            return true;
        }
        if is_waiting {
            state.apps.start_locality_wait(&mut state.queues, app, key, state.now);
        }
    }
    false
}
