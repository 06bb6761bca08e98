//! The causes that lie with the nodes: their health, their room, and what an ask will accept.

use std::collections::BTreeMap;

use mohair_model::{Resources, Sourced};

use crate::Cause;
use crate::apps::LocalityLevel;
use crate::keys::{NodeKey, PartitionIndex};
use crate::nodes::{Node, Room};
use crate::placement::{self, Refusal, Request, locality};
use crate::view::View;

/// How many nodes or places a sentence names.
const NAMED_MAX: usize = 5;

/// The nodes of a partition that take containers.
pub(super) fn open_nodes(view: View<'_>, partition: PartitionIndex) -> impl Iterator<Item = &Node> + Clone {
    view.nodes_in(partition).filter(|node| node.takes_containers())
}

pub(super) fn no_usable_node(view: View<'_>, partition: PartitionIndex) -> Option<Cause> {
    let totals = view.state.nodes.partition(partition);
    (totals.node_count == 0).then(|| {
        let unusable =
            view.nodes_in(partition).filter_map(|node| Some((node.id.clone(), node.unusable.clone()?)));
        Cause::NoUsableNode {
            label: totals.label.clone(),
            nodes: view.nodes_in(partition).count(),
            out: unusable.take(NAMED_MAX).collect(),
        }
    })
}

/// A claim is always the reason. A plain reservation is the reason only if the ask wants nothing beyond it.
pub(super) fn reservation(view: View<'_>, request: Request<'_>) -> Option<Cause> {
    let state = view.state;
    let mut own = state.reservations.of(request.app.key).filter(|own| own.ask == request.key);
    let preempting_on =
        |node| state.containers.on(node).iter().filter(|container| container.is_preempting()).count();
    let claimed = own.clone().filter(|own| own.is_claim).map(|claim| claim.node);
    if let Some(node) = claimed.max_by_key(|&node| preempting_on(node)) {
        return Some(Cause::Preempting { node: view.node(node).id.clone(), containers: preempting_on(node) });
    }
    if request.ask.reserved < request.ask.count {
        return None;
    }
    let node = view.node(own.next()?.node);
    let short = (request.need() - &node.room(Room::Free)).at_least_zero();
    suspect_nodes(view, request).or(Some(Cause::Reserved { node: node.id.clone(), short }))
}

/// Suspect nodes are the reason if one of them has room, or if no other node is large enough.
pub(super) fn suspect_nodes(view: View<'_>, request: Request<'_>) -> Option<Cause> {
    let has_others = open_nodes(view, request.partition).any(|node| node.fits(request.need(), Room::Total));
    let room = if has_others { Room::Free } else { Room::Total };
    let suspects = view.nodes_in(request.partition).filter_map(|node| Some((node, node.suspicion.as_ref()?)));
    let would_do =
        |node: &Node| node.fits(request.need(), room) && placement::check_node(view, request, node).is_ok();
    let suspects = suspects.filter(|(node, _)| would_do(node));
    let named = suspects.clone().take(NAMED_MAX).map(|(node, reason)| (node.id.clone(), reason.clone()));
    let nodes = suspects.count();
    (nodes > 0).then(|| Cause::SuspectNodes { nodes, named: named.collect() })
}

/// Explains why none of the nodes with free room is used, or else why there are none.
pub(super) fn no_suitable_node(view: View<'_>, request: Request<'_>) -> Cause {
    let state = view.state;
    let locality::Allowance { level, widens_at } = locality::allowance(state, request.app, request.ask);
    let mut refusals = BTreeMap::<Refusal, Vec<NodeKey>>::new();
    for node in open_nodes(view, request.partition).filter(|node| node.fits(request.need(), Room::Free)) {
        if let Err(refusal) = placement::check_node(view, Request { level, ..request }, node) {
            refusals.entry(refusal).or_default().push(node.key);
        } else if let Some(oldest) = state.reservations.on(node.key).next() {
            return Cause::ReservedForOther { node: node.id.clone(), holder: state.apps[oldest.app].id };
        }
    }
    let Some((refusal, nodes)) = refusals.pop_first() else { return no_room(view, request) };
    match refusal {
        Refusal::TooFarYet => {
            let settings = &state.config.policy.locality;
            let setting =
                if level == LocalityLevel::Host { &settings.host_wait } else { &settings.rack_wait };
            let remaining = widens_at.unwrap_or(state.now).since(state.now);
            Cause::LocalityWait { nodes: nodes.len(), remaining, origin: setting.origin.clone() }
        }
        Refusal::NodeLimit(resource) => node_limit(view, request, resource, &nodes),
        Refusal::Blacklisted => Cause::Blacklisted { nodes: nodes.len() },
        Refusal::NotNamed => {
            let places = match request.increased_container(state) {
                Some(container) => vec![view.node(container.node).address.clone()],
                None => request.ask.places().acceptable().take(NAMED_MAX).cloned().collect(),
            };
            Cause::StrictLocality { places }
        }
    }
}

fn node_limit(view: View<'_>, request: Request<'_>, resource: Option<usize>, nodes: &[NodeKey]) -> Cause {
    let options = &request.app.options;
    let usage = nodes.iter().filter_map(|&node| view.node_usage(request.app).on(node));
    let limit = match resource {
        Some(resource) => options.node_limit.get(&resource).cloned(),
        None => options.node_containers_max.clone().map(|max| max.map(i64::from)),
    };
    let after_one_more = |(held, count): &(Resources, u32)| match resource {
        Some(resource) => (held + &request.ask.size.charge).get(resource),
        None => i64::from(*count) + 1,
    };
    Cause::NodeLimit {
        nodes: nodes.len(),
        resource,
        limit: limit.unwrap_or(Sourced::default_of("mohair.node-limit", 0)),
        needed: usage.map(after_one_more).min().unwrap_or(0),
    }
}

/// Tells apart nodes that are too small, nodes that are full, and free room that is fragmented.
fn no_room(view: View<'_>, request: Request<'_>) -> Cause {
    let calculator = &view.state.config.calculator;
    let totals = view.state.nodes.partition(request.partition);
    let label = totals.label.clone();
    let need = request.need();
    let nodes = open_nodes(view, request.partition);
    let short = |room: &Resources| (need - room).at_least_zero();
    let distance = |room: &Resources| calculator.dominant_share(&short(room), need).to_bits();

    let large_enough = nodes.clone().filter(|node| node.fits(need, Room::Total));
    let Some(closest) = large_enough.min_by_key(|node| distance(&node.room(Room::Free))) else {
        let largest =
            totals.capacities.keys().min_by_key(|capacity| distance(capacity)).cloned().unwrap_or_default();
        let resource = need.first_excess(&largest).unwrap_or(0);
        return Cause::TooLarge { label, resource, largest: largest.get(resource) };
    };
    let free = calculator.counted(&nodes.fold(Resources::ZERO, |sum, node| &sum + &node.room(Room::Free)));
    match need.first_excess(&free) {
        Some(resource) => {
            Cause::Full { label, resource, free: free.get(resource), total: totals.total.get(resource) }
        }
        None => {
            Cause::Fragmented { free, closest: closest.id.clone(), short: short(&closest.room(Room::Free)) }
        }
    }
}
