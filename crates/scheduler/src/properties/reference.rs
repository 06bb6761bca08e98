//! The plain scheduler: at every step it sorts every queue and application, and tries every ask on every node.
//! It shares the rules with the real one, and none of the bits, tournaments or parking.

use crate::Scheduler;
use crate::engine::{Goal, Nearness, Obstacle, Search, Verdict};
use crate::index::Class;
use crate::state::{AppKey, AskKey, NodeKey, Part, Phase, Purpose, QueueKey};

pub fn serve_next(scheduler: &mut Scheduler) -> bool {
    // Fair ranks queues by their demand, which is added up here.
    scheduler.publish_all();
    for part in 0..scheduler.partitions.len() {
        for app in apps_in_turn(scheduler, scheduler.root, part) {
            let asks = scheduler.apps[app]
                .asks
                .iter()
                .filter(|(_, ask)| ask.partition == part && ask.count > ask.reserved);
            for key in asks.map(|(&key, _)| key).collect::<Vec<_>>() {
                if is_offered_anything(scheduler, app, key) && serve(scheduler, app, key) {
                    return true;
                }
            }
        }
    }
    lend(scheduler)
}

fn apps_in_turn(scheduler: &Scheduler, key: QueueKey, part: Part) -> Vec<AppKey> {
    let queue = &scheduler.queues[key];
    if !queue.lanes[part].accessible {
        return Vec::new();
    }
    let mut apps: Vec<_> =
        queue.apps.values().copied().filter(|&app| scheduler.apps[app].phase == Phase::Active).collect();
    apps.sort_by_key(|&app| scheduler.app_rank(&scheduler.apps[app], part));
    let mut children = queue.children.clone();
    children.sort_by_key(|&child| scheduler.queue_rank(child, key, part));
    apps.into_iter()
        .chain(children.into_iter().flat_map(|child| apps_in_turn(scheduler, child, part)))
        .collect()
}

fn search(scheduler: &Scheduler, app: AppKey, key: AskKey, part: Part) -> Search<'_> {
    Search {
        app: &scheduler.apps[app],
        key,
        ask: &scheduler.apps[app].asks[&key],
        part,
        reach: Nearness::Anywhere,
    }
}

/// Waits for locality are counted from the first offer, as in Hadoop, so it matters what an offer is.
fn is_offered_anything(scheduler: &Scheduler, app: AppKey, key: AskKey) -> bool {
    let search @ Search { app, ask, part, .. } =
        search(scheduler, app, key, scheduler.apps[app].asks[&key].partition);
    if ask.class == Class::OTHER {
        return scheduler.partitions[part].node_count > 0;
    }
    let some_node = |goal| scheduler.nodes.values().any(|node| scheduler.has_room(node, search, goal));
    let may_reserve =
        scheduler.may_reserve(app, part) && scheduler.is_worth_reserving(app, part, &ask.shape.need);
    let admits = |queue| {
        let lane = scheduler.lane(queue, part);
        lane.room().is_none_or(|room| {
            ask.shape.need.fits_in(&room)
                || scheduler.holdable(lane, &room).is_some_and(|most| ask.shape.need.fits_in(&most))
        })
    };
    (some_node(Goal::Run) || (may_reserve && some_node(Goal::Reserve)))
        && scheduler.lineage(app.leaf).all(admits)
}

fn serve(scheduler: &mut Scheduler, app: AppKey, key: AskKey) -> bool {
    let asking = &scheduler.apps[app];
    if let Some(gang) = asking.forming_gang() {
        if gang.parked || !asking.reservations.is_empty() {
            return false;
        } else if key.purpose == Purpose::Worker {
            let is_served =
                !scheduler.is_over_user_limit(asking.leaf, asking.asks[&key].partition, asking.user);
            return is_served.then(|| scheduler.serve_gang(app)).is_some();
        }
    }
    let verdict = match scheduler.assess(asking, key) {
        Verdict::Grant(node) => Verdict::Grant(best_node(scheduler, app, key, Goal::Run).unwrap_or(node)),
        Verdict::Reserve(node) => {
            Verdict::Reserve(best_node(scheduler, app, key, Goal::Reserve).unwrap_or(node))
        }
        Verdict::Wait(Obstacle::NoNode { widens_at }) => {
            return pass_up(scheduler, app, key, widens_at.is_some());
        }
        Verdict::Wait(Obstacle::UserLimit | Obstacle::QueueMaximum(_)) => return false,
        other => other,
    };
    scheduler.carry_out(app, key, verdict);
    true
}

/// The nearest node that suits, and the best-ranked of those.
fn best_node(scheduler: &Scheduler, app: AppKey, key: AskKey, goal: Goal) -> Option<NodeKey> {
    let search = search(scheduler, app, key, scheduler.apps[app].asks[&key].partition);
    let with_room = scheduler.nodes.iter().filter(|(_, node)| scheduler.has_room(node, search, goal));
    let ranked = with_room.filter_map(|(at, node)| {
        Some((scheduler.nearness(search.app, key, at, search.reach).ok()?, scheduler.node_rank(node), at))
    });
    ranked.min().map(|(.., node)| node)
}

fn pass_up(scheduler: &mut Scheduler, app: AppKey, key: AskKey, is_waiting: bool) -> bool {
    let now = scheduler.now;
    if is_waiting {
        scheduler.edit_ask(app, key, |ask| _ = ask.places_mut().passing_since.get_or_insert(now));
    }
    false
}

fn lend(scheduler: &mut Scheduler) -> bool {
    let mut apps: Vec<_> =
        scheduler.apps.iter().filter(|(_, app)| app.phase == Phase::Active && app.gang.is_none()).collect();
    apps.sort_by_key(|(_, app)| scheduler.borrower_rank(app));
    let asks = apps.iter().flat_map(|&(app_key, app)| {
        app.asks.iter().filter(|&(&key, ask)| ask.would_borrow(key)).map(move |(&key, _)| (app_key, key))
    });
    for (app, key) in asks.collect::<Vec<_>>() {
        let ask = &scheduler.apps[app].asks[&key];
        let has_room = |part: Part| match ask.class {
            Class::OTHER => scheduler.partitions[part].node_count > 0,
            _ => scheduler
                .nodes
                .values()
                .any(|node| scheduler.has_room(node, search(scheduler, app, key, part), Goal::Run)),
        };
        let (is_offered, is_waiting) = (scheduler.lenders().any(has_room), scheduler.reach(ask).1.is_some());
        if is_offered && (scheduler.borrow(app, key) || pass_up(scheduler, app, key, is_waiting)) {
            return true;
        }
    }
    false
}
