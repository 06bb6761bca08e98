//! What must hold after every step, worked out from the containers and the policy.

use std::collections::BTreeMap;

use mohair_model::{ContainerId, Resources, Timestamp};

use crate::apps::{App, Ask, AskKey, Phase};
use crate::engine::{gang, pass};
use crate::keys::{NodeKey, PartitionIndex};
use crate::nodes::{Node, Room};
use crate::queues::{Queue, routing};
use crate::reservations::Reservation;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::view::View;
use crate::{Cause, Decision, Scheduler, limits};

/// Remembers warnings from one step to the next.
#[derive(Default)]
pub struct Witness {
    warnings: BTreeMap<ContainerId, Timestamp>,
}

/// Whether `used` is within `limit` in every resource that `need` has.
fn is_within(used: &Resources, limit: &Resources, need: &Resources) -> bool {
    (0..need.width()).all(|resource| need.get(resource) == 0 || used.get(resource) <= limit.get(resource))
}

/// Takes the real step, and checks that it does not serve a user who was over their limit just before.
pub fn serve_next_watched(state: &mut SchedulerState) -> bool {
    let pairs =
        state.apps.iter().flat_map(|app| (0..app.partitions.len()).map(move |partition| (app, partition)));
    let over: Vec<_> = pairs
        .filter(|&(app, partition)| limits::is_over_user_limit(View::of(state), app, partition))
        .map(|(app, partition)| (app.id, partition))
        .collect();
    let before = state.decisions.len();
    let has_served = pass::serve_next(state);
    for decision in &state.decisions[before..] {
        if let Decision::Granted(allocation, _) = decision {
            let partition = state.nodes[state.nodes.find(&allocation.node).unwrap()].partition;
            let may_be_borrowed = !state.nodes.partition(partition).exclusive;
            assert!(
                may_be_borrowed || !over.contains(&(allocation.id.application(), partition)),
                "{allocation:?}"
            );
        }
    }
    has_served
}

impl Witness {
    pub fn check_decisions(&mut self, state: &SchedulerState, decisions: &[Decision]) {
        for decision in decisions {
            match decision {
                Decision::Granted(allocation, _) => check_grant(state, allocation.id),
                Decision::PreemptionWarned { container, kill_at } => {
                    assert_eq!(self.warnings.insert(*container, *kill_at), None, "warned twice");
                }
                Decision::PreemptionWithdrawn(container) => {
                    assert!(self.warnings.remove(container).is_some())
                }
                Decision::Preempted { container, diagnostics } => {
                    assert!(self.warnings.remove(container).is_some_and(|kill_at| kill_at <= state.now));
                    assert!(diagnostics.contains("application_"), "{diagnostics}");
                    check_kill(state, *container, decisions);
                }
                Decision::Activated(_) | Decision::Resized { .. } => {}
            }
        }
    }
}

fn check_grant(state: &SchedulerState, id: ContainerId) {
    let container = state.find_container(id).unwrap();
    let app = &state.apps[container.app];
    let node = &state.nodes[container.node];
    let need = state.config.calculator.counted(&container.size);
    assert!(
        node.takes_containers() && is_within(&node.used, &node.capacity, &need),
        "{id} overfills its node"
    );
    for queue in state.queues.lineage(app.leaf).filter(|_| state.nodes.partition(node.partition).exclusive) {
        let own = &queue.partitions[node.partition];
        // Containers on unusable or shrunken nodes still count, so only a maximum of its own binds a queue.
        let is_kept = own
            .limit
            .as_ref()
            .is_none_or(|limit| is_within(&own.load.usage[UsageKind::Charged], limit, &need));
        assert!(is_kept, "{id} passes the maximum of {}", queue.path);
    }
    if !container.is_master {
        assert!(!app.blacklist.contains(&node.id.host), "{id} is on a blacklisted node");
        assert!(keeps_node_limit(state, app, container.node, None), "{id} passes its node limit");
    }
}

fn keeps_node_limit(state: &SchedulerState, app: &App, node: NodeKey, extra: Option<&Resources>) -> bool {
    let containers = state.containers.of(app.key);
    let workers = containers.iter().filter(|container| container.node == node && !container.is_master);
    let sizes: Vec<_> = workers.map(|worker| &worker.size).chain(extra).collect();
    let total = |resource| sizes.iter().map(|size| size.get(resource)).sum::<i64>();
    sizes.len() == 1
        || (app.options.node_containers_max.as_ref().is_none_or(|max| sizes.len() <= max.value as usize)
            && app.options.node_limit.iter().all(|(&resource, limit)| total(resource) <= limit.value))
}

/// Checks that the node is claimed for an ask that fits once the preempted containers have left.
fn check_kill(state: &SchedulerState, id: ContainerId, decisions: &[Decision]) {
    let node = &state.nodes[state.find_container(id).unwrap().node];
    let staying = state.containers.on(node.key).into_iter().filter(|container| !container.is_preempting());
    let room = staying.fold(node.capacity.clone(), |room, container| &room - &container.size).at_least_zero();
    let fits = |claim: &Reservation| state.apps[claim.app].asks[&claim.ask].size.need.fits_in(&room);
    // The claim may have been met since, in the same pass, by what another kill left over.
    let was_met =
        decisions.iter().any(|decision| matches!(decision, Decision::Granted(..) | Decision::Resized { .. }));
    assert!(was_met || state.reservations.claims_on(node.key).any(fits), "{id} was killed for nobody");
}

fn usable(state: &SchedulerState, partition: PartitionIndex) -> impl Iterator<Item = &Node> {
    state.nodes.iter().filter(move |node| node.partition == partition && node.takes_containers())
}

fn nodes_with_room<'a>(state: &'a SchedulerState, ask: &'a Ask) -> impl Iterator<Item = &'a Node> {
    let need = &ask.size.need;
    usable(state, ask.partition).filter(move |node| is_within(&(&node.used + need), &node.capacity, need))
}

fn is_blacklisted(app: &App, node: &Node) -> bool {
    app.blacklist.contains(&node.id.host) || app.blacklist.contains(&node.address)
}

/// Checks that no ask is left that could run. It leaves out locality, reservations and gangs.
pub fn check_nothing_could_run(state: &SchedulerState) {
    for app in state.apps.iter().filter(|app| app.phase == Phase::Active && app.gang.is_none()) {
        let is_plain = |ask: &Ask| ask.relaxed && !ask.names_places() && ask.count > ask.reserved;
        for (&key, ask) in app.asks.iter().filter(|(key, ask)| !key.is_increase() && is_plain(ask)) {
            let need = &ask.size.need;
            let queue_allows = |queue: &Queue| {
                let own = &queue.partitions[ask.partition];
                let maximum = state.config.calculator.round_down(&own.entitlement.maximum);
                own.accessible
                    && own.load.blocked_headroom.is_none()
                    && is_within(&(own.load.usage.taken() + need), &maximum, need)
            };
            let node_allows = |node: &Node| {
                !node.is_reserved()
                    && !is_blacklisted(app, node)
                    && (key == AskKey::Master
                        || keeps_node_limit(state, app, node.key, Some(&ask.size.charge)))
            };
            let could_run = state.queues.lineage(app.leaf).all(queue_allows)
                && !limits::is_over_user_limit(View::of(state), app, ask.partition)
                && nodes_with_room(state, ask).any(node_allows);
            assert!(!could_run, "{} could be granted {key:?}", app.id);
        }
    }
}

/// Checks that every waiting application has a cause, and that the cause is true. Returns the causes.
pub fn check_reasons(scheduler: &Scheduler) -> Vec<Cause> {
    let state = scheduler.state();
    let mut causes = Vec::new();
    for app in state.apps.iter().filter(|app| app.has_attempt()) {
        let Some(why) = scheduler.why(app.id) else {
            let is_due =
                scheduler.next_deadline().is_some_and(|deadline| deadline.since(state.now).as_millis() <= 20);
            let is_content = app.phase == Phase::Active && app.open_asks == 0;
            assert!(
                is_content || (app.phase == Phase::AwaitingMaster && is_due),
                "{} waits for no reason",
                app.id
            );
            continue;
        };
        let mut asks = app.asks.iter().filter(|(_, ask)| ask.count > 0 && ask.size.charge == why.size);
        let holds = match app.phase {
            Phase::Active => asks.any(|(&key, ask)| is_true_of_ask(state, app, key, ask, &why.cause)),
            _ => is_true_of_app(state, app, app.master_partition, &why.cause),
        };
        assert!(holds && why.to_string().contains("To let it run, "), "{}: {why}", app.id);
        causes.push(why.cause);
    }
    causes
}

fn is_true_of_app(state: &SchedulerState, app: &App, partition: PartitionIndex, cause: &Cause) -> bool {
    let is_under =
        |path: &str, other: &App| state.queues.lineage(other.leaf).any(|queue| *queue.path == *path);
    match cause {
        Cause::NoUsableNode { .. } => usable(state, partition).count() == 0,
        Cause::RunningLimit { queue, user, running, limit } => {
            let counts = |other: &&App| {
                queue.as_ref().map_or(other.user_name == *user, |queue| is_under(queue, other))
            };
            *running >= limit.value
                && state.apps.iter().filter(counts).filter(|other| other.is_running()).count()
                    == *running as usize
        }
        Cause::MasterLimit { user, resource, used, limit, .. } => {
            let peers = state
                .apps
                .iter()
                .filter(|other| other.leaf == app.leaf && (user.is_none() || other.user == app.user));
            let held: i64 =
                peers.map(|other| other.usage(partition)[UsageKind::Masters].get(*resource)).sum();
            held == *used && used + app.master_charge(&state.config).get(*resource) > *limit
        }
        _ => false,
    }
}

fn is_true_of_ask(state: &SchedulerState, app: &App, key: AskKey, ask: &Ask, cause: &Cause) -> bool {
    let partition = ask.partition;
    let need = &ask.size.need;
    let with_room = || nodes_with_room(state, ask);
    let node = |id| &state.nodes[state.nodes.find(id).unwrap()];
    let queue_at = |path| &state.queues[routing::find_queue(&state.queues, path).unwrap()];
    let free =
        |resource| usable(state, partition).map(|node| node.room(Room::Free).get(resource)).sum::<i64>();
    let reserves =
        |node: &Node, app| state.reservations.on(node.key).any(|found| state.apps[found.app].id == app);
    match cause {
        Cause::LabelForbidden { queue, label, .. } => !queue_at(queue).settings.may_use(label),
        Cause::UserLimit { resource, used, limit, .. } => {
            used > limit && state.queues[app.user].partitions[partition].usage.taken().get(*resource) == *used
        }
        Cause::QueueMaximum { queue, resource, used, limit, .. } => {
            let own = &queue_at(queue).partitions[partition];
            own.load.usage.taken().get(*resource) == *used
                && *limit <= own.entitlement.maximum.get(*resource)
                && used + need.get(*resource) > *limit
        }
        Cause::QueueRoomHeld { queue, holder, .. } => {
            let blocked = queue_at(queue).partitions[partition].load.blocked_headroom.as_deref();
            blocked.is_some_and(|(app, _)| state.apps[*app].id == *holder)
        }
        Cause::TooLarge { .. } => usable(state, partition).all(|node| !need.fits_in(&node.capacity)),
        Cause::Full { resource, free: told, .. } => free(*resource) == *told && *told < need.get(*resource),
        Cause::Fragmented { closest, short, .. } => {
            with_room().count() == 0
                && need.fits_in(&Resources::from_fn(3, free))
                && need.fits_in(&(&node(closest).room(Room::Free) + short))
        }
        Cause::Reserved { node: id, short } => reserves(node(id), app.id) && !short.is_zero(),
        Cause::Preempting { node: id, .. } => reserves(node(id), app.id),
        Cause::ReservedForOther { node: id, holder } => reserves(node(id), *holder),
        Cause::LocalityWait { nodes, remaining, .. } => with_room().count() >= *nodes && !remaining.is_zero(),
        Cause::StrictLocality { .. } => {
            key.is_increase() || !ask.relaxed || ask.places().racks.values().any(|row| !row.relaxed)
        }
        Cause::Blacklisted { nodes } => {
            with_room().filter(|node| is_blacklisted(app, node)).count() == *nodes
        }
        Cause::NodeLimit { nodes, .. } => {
            with_room().filter(|node| !keeps_node_limit(state, app, node.key, Some(&ask.size.charge))).count()
                >= *nodes
        }
        Cause::GangIncomplete { size, asked, .. } => {
            *asked == app.workers_wanted() && *asked < u64::from(*size)
        }
        Cause::GangDoesNotFit { placeable: 0, then, .. } => is_true_of_ask(state, app, key, ask, then),
        Cause::GangDoesNotFit { size, placeable, .. } => {
            // The gang must not start when it is tried afresh.
            let mut again = state.clone();
            gang::serve(&mut again, app.key);
            placeable < size && again.decisions.is_empty()
        }
        other => is_true_of_app(state, app, partition, other),
    }
}
