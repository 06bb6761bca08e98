//! What must hold after every step, worked out from the containers and the policy.

use std::collections::BTreeMap;

use mohair_model::{ContainerId, Resources, Timestamp};

use crate::state::{App, Ask, AskKey, Column, Fate, Node, NodeKey, Part, Phase, Purpose, QueueKey};
use crate::{Cause, Decision, Scheduler};

/// Remembers warnings from one step to the next.
#[derive(Default)]
pub struct Witness {
    warnings: BTreeMap<ContainerId, Timestamp>,
}

fn app_of(scheduler: &Scheduler, container: ContainerId) -> &App {
    &scheduler.apps[scheduler.app_keys[&container.application()]]
}

/// Whether `used` is within `limit` in every resource that `need` has.
fn is_within(used: &Resources, limit: &Resources, need: &Resources) -> bool {
    (0..need.width()).all(|resource| need.get(resource) == 0 || used.get(resource) <= limit.get(resource))
}

/// The real step, checked for serving a user who was over their limit just before.
pub fn serve_next_watched(scheduler: &mut Scheduler) -> bool {
    let seats =
        scheduler.apps.values().flat_map(|app| (0..scheduler.partitions.len()).map(move |part| (app, part)));
    let over: Vec<_> = seats
        .filter(|&(app, part)| scheduler.is_over_user_limit(app.leaf, part, app.user))
        .map(|(app, part)| (app.id, part))
        .collect();
    let before = scheduler.decisions.len();
    let has_served = scheduler.serve_next();
    for decision in &scheduler.decisions[before..] {
        if let Decision::Granted(grant, _) = decision {
            let part = scheduler.nodes[scheduler.node_keys[&grant.node]].partition;
            let may_be_borrowed = !scheduler.partitions[part].exclusive;
            assert!(may_be_borrowed || !over.contains(&(grant.id.application(), part)), "{grant:?}");
        }
    }
    has_served
}

impl Witness {
    pub fn check_decisions(&mut self, scheduler: &Scheduler, decisions: &[Decision]) {
        for decision in decisions {
            match decision {
                Decision::Granted(grant, _) => check_grant(scheduler, grant.id),
                Decision::PreemptionWarned { container, kill_at } => {
                    assert_eq!(self.warnings.insert(*container, *kill_at), None, "warned twice");
                }
                Decision::PreemptionWithdrawn(container) => {
                    assert!(self.warnings.remove(container).is_some())
                }
                Decision::Preempted { container, diagnostics } => {
                    assert!(self.warnings.remove(container).is_some_and(|kill_at| kill_at <= scheduler.now));
                    assert!(diagnostics.contains("application_"), "{diagnostics}");
                    check_kill(scheduler, *container, decisions);
                }
                Decision::Activated(_) | Decision::Resized { .. } => {}
            }
        }
    }
}

fn check_grant(scheduler: &Scheduler, id: ContainerId) {
    let app = app_of(scheduler, id);
    let container = scheduler.find_container(app, id).unwrap();
    let (node, need) = (&scheduler.nodes[container.node], scheduler.math.counted(&container.size));
    assert!(
        node.takes_containers() && is_within(&node.used, &node.capacity, &need),
        "{id} overfills its node"
    );
    for queue in scheduler.lineage(app.leaf).filter(|_| scheduler.partitions[node.partition].exclusive) {
        let lane = scheduler.lane(queue, node.partition);
        // Containers on unusable or shrunken nodes still count, so only a maximum of its own binds a queue.
        let binds =
            lane.limit.as_ref().is_none_or(|limit| is_within(&lane.books[Column::Used], limit, &need));
        assert!(binds, "{id} passes the maximum of {}", scheduler.queues[queue].path);
    }
    if !container.is_master {
        assert!(!app.blacklist.contains(&node.id.host), "{id} is on a blacklisted node");
        assert!(keeps_node_limit(scheduler, app, container.node, None), "{id} passes its node limit");
    }
}

fn keeps_node_limit(scheduler: &Scheduler, app: &App, node: NodeKey, extra: Option<&Resources>) -> bool {
    let containers = scheduler.containers_of(app);
    let workers = containers.iter().map(|(_, held)| held).filter(|held| held.node == node && !held.is_master);
    let sizes: Vec<_> = workers.map(|held| &held.size).chain(extra).collect();
    let total = |resource| sizes.iter().map(|size| size.get(resource)).sum::<i64>();
    sizes.len() == 1
        || (app.options.node_containers_max.as_ref().is_none_or(|max| sizes.len() <= max.value as usize)
            && app.options.node_limit.iter().all(|(&resource, limit)| total(resource) <= limit.value))
}

/// The node is reserved for an ask that fits once the containers that are leaving have left.
fn check_kill(scheduler: &Scheduler, id: ContainerId, decisions: &[Decision]) {
    let at = scheduler.find_container(app_of(scheduler, id), id).unwrap().node;
    let node = &scheduler.nodes[at];
    let containers = scheduler.containers_on(at).into_iter().map(|(app, id)| scheduler.container(app, id));
    let staying = containers
        .filter(|held| held.fate == Fate::Running)
        .fold(Resources::ZERO, |sum, held| &sum + &held.size);
    let fits = |(app, key)| {
        scheduler.apps[app].asks[&key].shape.need.fits_in(&(&node.capacity - &staying).at_least_zero())
    };
    // The claim may have been met since, in the same call, by another kill's leftovers.
    let was_met = decisions
        .iter()
        .any(|decision| matches!(decision, Decision::Granted(_, _) | Decision::Resized { .. }));
    assert!(was_met || scheduler.takers_on(at).any(fits), "{id} was killed for nobody");
}

fn usable(scheduler: &Scheduler, part: Part) -> impl Iterator<Item = (NodeKey, &Node)> {
    scheduler.nodes.iter().filter(move |(_, node)| node.partition == part && node.takes_containers())
}

fn nodes_with_room<'a>(scheduler: &'a Scheduler, ask: &'a Ask) -> impl Iterator<Item = (NodeKey, &'a Node)> {
    usable(scheduler, ask.partition)
        .filter(|(_, node)| is_within(&(&node.used + &ask.shape.need), &node.capacity, &ask.shape.need))
}

fn is_blacklisted(app: &App, node: &Node) -> bool {
    app.blacklist.contains(&node.id.host) || app.blacklist.contains(&node.details().address)
}

/// Locality, reservations and gangs aside.
pub fn check_nothing_could_run(scheduler: &Scheduler) {
    for app in scheduler.apps.values().filter(|app| app.phase == Phase::Active && app.gang.is_none()) {
        let is_plain = |ask: &Ask| ask.relaxed && !ask.names_places() && ask.count > ask.reserved;
        for (key, ask) in app.asks.iter().filter(|(key, ask)| key.purpose != Purpose::Growth && is_plain(ask))
        {
            let queue_allows = |queue: QueueKey| {
                let lane = scheduler.lane(queue, ask.partition);
                let maximum = scheduler.math.round_down(&lane.maximum);
                lane.accessible
                    && lane.held_for.is_none()
                    && is_within(&(lane.books.taken() + &ask.shape.need), &maximum, &ask.shape.need)
            };
            let node_allows = |(at, node): (NodeKey, &Node)| {
                !node.is_reserved()
                    && !is_blacklisted(app, node)
                    && (*key == AskKey::MASTER
                        || keeps_node_limit(scheduler, app, at, Some(&ask.shape.charge)))
            };
            let could_run = scheduler.lineage(app.leaf).all(queue_allows)
                && !scheduler.is_over_user_limit(app.leaf, ask.partition, app.user)
                && nodes_with_room(scheduler, ask).any(node_allows);
            assert!(!could_run, "{} could be granted {key:?}", app.id);
        }
    }
}

/// Every waiting application has a reason, and the reason is true. Returns them.
pub fn check_reasons(scheduler: &Scheduler) -> Vec<Cause> {
    let mut causes = Vec::new();
    for app in scheduler.apps.values().filter(|app| app.has_attempt()) {
        let Some(why) = scheduler.why(app.id) else {
            let is_due = scheduler
                .next_deadline()
                .is_some_and(|deadline| deadline.since(scheduler.now).as_millis() <= 20);
            let is_content = app.phase == Phase::Active && app.open_asks == 0;
            assert!(
                is_content || (app.phase == Phase::AwaitingMaster && is_due),
                "{} waits for no reason",
                app.id
            );
            continue;
        };
        let mut asks = app.asks.iter().filter(|(_, ask)| ask.count > 0 && ask.shape.charge == why.size);
        let holds = match app.phase {
            Phase::Active => asks.any(|(&key, ask)| is_true_of_ask(scheduler, app, key, ask, &why.cause)),
            _ => is_true_of_app(scheduler, app, app.home, &why.cause),
        };
        assert!(holds && why.to_string().contains("To let it run, "), "{}: {why}", app.id);
        causes.push(why.cause);
    }
    causes
}

fn is_true_of_app(scheduler: &Scheduler, app: &App, part: Part, cause: &Cause) -> bool {
    let under = |path: &str, other: &App| {
        scheduler.lineage(other.leaf).any(|queue| *scheduler.queues[queue].path == *path)
    };
    match cause {
        Cause::NoUsableNode { .. } => usable(scheduler, part).count() == 0,
        Cause::RunningLimit { queue, user, running, limit } => {
            let counts =
                |other: &&App| queue.as_ref().map_or(other.user_name == *user, |queue| under(queue, other));
            *running >= limit.value
                && scheduler.apps.values().filter(counts).filter(|other| other.is_running()).count()
                    == *running as usize
        }
        Cause::MasterLimit { user, resource, used, limit, .. } => {
            let peers = scheduler
                .apps
                .values()
                .filter(|other| other.leaf == app.leaf && (user.is_none() || other.user == app.user));
            let held: i64 = peers.map(|other| other.seats[part].books[Column::Masters].get(*resource)).sum();
            held == *used && used + scheduler.master_charge(app).get(*resource) > *limit
        }
        _ => false,
    }
}

fn is_true_of_ask(scheduler: &Scheduler, app: &App, key: AskKey, ask: &Ask, cause: &Cause) -> bool {
    let (part, with_room) = (ask.partition, || nodes_with_room(scheduler, ask));
    let node = |id| &scheduler.nodes[scheduler.node_keys[id]];
    let lane = |path| scheduler.lane(scheduler.queue_keys[path], part);
    let free = |resource| usable(scheduler, part).map(|(_, node)| node.free().get(resource)).sum::<i64>();
    let reserves = |node: &Node, app| {
        node.details()
            .reservations
            .iter()
            .any(|&found| scheduler.apps[scheduler.reservations[found].app].id == app)
    };
    match cause {
        Cause::LabelForbidden { queue, label, .. } => {
            !scheduler.queues[scheduler.queue_keys[queue]].settings.may_use(label)
        }
        Cause::UserLimit { resource, used, limit, .. } => {
            used > limit && scheduler.users[app.user].seats[part].books.taken().get(*resource) == *used
        }
        Cause::QueueMaximum { queue, resource, used, limit, .. } => {
            lane(queue).books.taken().get(*resource) == *used
                && *limit <= lane(queue).maximum.get(*resource)
                && used + ask.shape.need.get(*resource) > *limit
        }
        Cause::QueueRoomHeld { queue, holder, .. } => {
            lane(queue).held_for.as_deref().is_some_and(|(app, _)| scheduler.apps[*app].id == *holder)
        }
        Cause::TooLarge { .. } => {
            usable(scheduler, part).all(|(_, node)| !ask.shape.need.fits_in(&node.capacity))
        }
        Cause::Full { resource, free: told, .. } => {
            free(*resource) == *told && *told < ask.shape.need.get(*resource)
        }
        Cause::Fragmented { closest, short, .. } => {
            with_room().count() == 0
                && ask.shape.need.fits_in(&Resources::from_fn(3, free))
                && ask.shape.need.fits_in(&(&node(closest).free() + short))
        }
        Cause::Reserved { node: id, short } => reserves(node(id), app.id) && !short.is_zero(),
        Cause::Preempting { node: id, .. } => reserves(node(id), app.id),
        Cause::ReservedForOther { node: id, holder } => reserves(node(id), *holder),
        Cause::LocalityWait { nodes, remaining, .. } => with_room().count() >= *nodes && !remaining.is_zero(),
        Cause::StrictLocality { .. } => {
            (key.purpose == Purpose::Growth)
                || !ask.relaxed
                || ask.places().racks.values().any(|row| !row.relaxed)
        }
        Cause::Blacklisted { nodes } => {
            with_room().filter(|(_, node)| is_blacklisted(app, node)).count() == *nodes
        }
        Cause::NodeLimit { nodes, .. } => {
            with_room()
                .filter(|&(at, _)| !keeps_node_limit(scheduler, app, at, Some(&ask.shape.charge)))
                .count()
                >= *nodes
        }
        Cause::GangIncomplete { size, asked, .. } => {
            *asked == app.workers_wanted() && *asked < u64::from(*size)
        }
        Cause::GangDoesNotFit { placeable: 0, then, .. } => is_true_of_ask(scheduler, app, key, ask, then),
        Cause::GangDoesNotFit { size, placeable, .. } => {
            // Tried afresh, it still does not start.
            let mut again = scheduler.clone();
            again.serve_gang(scheduler.app_keys[&app.id]);
            placeable < size && again.decisions.is_empty()
        }
        other => is_true_of_app(scheduler, app, part, other),
    }
}
