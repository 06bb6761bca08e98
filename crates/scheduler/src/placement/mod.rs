//! Placement: which node a container goes to.
//!
//! A node *suits* a request if it [`has_room`] and passes every filter in [`check_node`]. Among the nodes that
//! suit, [`find_node`] takes the nearest, and then the one with the lowest [`node_rank`]. A new constraint is a
//! filter and a [`Refusal`], and a new way to score nodes is an arm of `node_rank`.

pub(crate) mod locality;

use mohair_model::Resources;

use crate::apps::{App, Ask, AskKey, LocalityLevel};
use crate::config::Config;
use crate::containers::Container;
use crate::index::{Class, ClassSet, ClassSets, NodeRank};
use crate::keys::{NodeKey, PartitionIndex};
use crate::nodes::{Node, Room};
use crate::policy::Placement;
use crate::state::SchedulerState;
use crate::view::View;

/// The best of an ask's hosts is chosen among this many with room.
const HOSTS_COMPARED_MAX: usize = 32;
/// Racks with more nodes than this are searched through the index.
const RACK_SCAN_MAX: usize = 128;

/// An ask that is looking for a node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request<'a> {
    pub app: &'a App,
    pub key: AskKey,
    pub ask: &'a Ask,
    /// Where to look. It differs from the ask's own partition when the ask borrows.
    pub partition: PartitionIndex,
    /// The farthest that the node may be.
    pub level: LocalityLevel,
}

/// What a node is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Run,
    Reserve,
}

/// Why a request will not use a node, whatever room it has. An explanation names the first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    /// The ask is still waiting for a nearer node.
    TooFarYet,
    /// The application has reached its node limit there, of one resource or with `None` of containers.
    NodeLimit(Option<usize>),
    Blacklisted,
    /// The ask takes only the places that it names.
    NotNamed,
}

impl<'a> Request<'a> {
    /// A request for one of an application's asks, in its own partition and at any distance.
    pub fn new(app: &'a App, key: AskKey) -> Self {
        Self::for_ask(app, key, &app.asks[&key])
    }

    /// A request for an ask that need not be among the application's own.
    pub fn for_ask(app: &'a App, key: AskKey, ask: &'a Ask) -> Self {
        Self { app, key, ask, partition: ask.partition, level: LocalityLevel::Anywhere }
    }

    pub fn need(&self) -> &'a Resources {
        &self.ask.size.need
    }

    /// The container that the request would enlarge, if it is an increase.
    pub fn increased_container(&self, state: &SchedulerState) -> Option<Container> {
        state.containers.get(self.app.key, self.key.increased_container(self.app.id)?)
    }

    /// What a node has to offer.
    fn classes(&self, goal: Goal) -> ClassSets {
        match goal {
            Goal::Run => ClassSets::to_run(ClassSet::of(self.ask.class)),
            Goal::Reserve => ClassSets { run: ClassSet::NONE, reserve: ClassSet::of(self.ask.class) },
        }
    }
}

/// The rank of a node among those that suit. The index keeps the nodes in this order, for all asks alike.
///
/// Nodes with GPUs come last, which costs nothing to the asks that fit only there.
pub(crate) fn node_rank(config: &Config, node: &Node) -> NodeRank {
    let has_gpus = config.calculator.gpu.is_some_and(|gpu| node.capacity.get(gpu) > 0);
    let load = config.calculator.dominant_share(&node.used, &node.capacity);
    let measure = match config.policy.placement {
        Placement::Spread => load,
        Placement::Pack => 1.0 - load,
    };
    NodeRank::of_node(has_gpus, measure, node.arrival)
}

/// The nearest node that suits a request, and the best-ranked among equally near ones.
pub(crate) fn find_node(view: View<'_>, request: Request<'_>, goal: Goal) -> Option<NodeKey> {
    if index_decides(view.state, request) {
        return view.node_index().best(request.partition, request.classes(goal));
    }
    let suits = |key| suits(view, request, view.node(key), goal);
    if let Some(container) = request.increased_container(view.state) {
        return Some(container.node).filter(|&node| suits(node));
    }
    if request.ask.names_places()
        && let Some(named) = find_named_node(view, request, goal)
    {
        return Some(named);
    }
    let goes_anywhere = request.ask.relaxed && request.level == LocalityLevel::Anywhere;
    goes_anywhere.then(|| view.node_index().best_among(request.partition, request.classes(goal), suits))?
}

/// Whether every node that the index offers suits the request. No filter of [`check_node`] may then apply.
fn index_decides(state: &SchedulerState, Request { app, key, ask, .. }: Request<'_>) -> bool {
    let is_indexed = ask.class != Class::OTHER && state.nodes.is_index_current(state.apps.classes());
    let names_nodes = !ask.relaxed || ask.names_places() || key.is_increase();
    is_indexed && !names_nodes && app.blacklist.is_empty() && !app.options.limits_nodes()
}

/// The best node among an ask's hosts, or else among its racks.
fn find_named_node(view: View<'_>, request: Request<'_>, goal: Goal) -> Option<NodeKey> {
    let SchedulerState { nodes, config, .. } = view.state;
    let places = request.ask.places();
    let suits = |&key: &NodeKey| suits(view, request, view.node(key), goal);
    let rank = |&key: &NodeKey| node_rank(config, view.node(key));
    let on_hosts = places.hosts.keys().flat_map(|host| nodes.at_place(host)).copied();
    if let Some(node) = on_hosts.filter(suits).take(HOSTS_COMPARED_MAX).min_by_key(rank) {
        return Some(node);
    }
    let racks = places.racks.iter().filter(|(_, row)| row.relaxed && request.level >= LocalityLevel::Rack);
    let racks = racks.map(|(rack, _)| nodes.at_place(rack));
    if racks.clone().map(<[_]>::len).sum::<usize>() <= RACK_SCAN_MAX {
        return racks.flatten().copied().filter(suits).min_by_key(rank);
    }
    let accepts = |key| places.racks.contains_key(&nodes[key].rack) && suits(&key);
    view.node_index().best_among(request.partition, request.classes(goal), accepts)
}

fn suits(view: View<'_>, request: Request<'_>, node: &Node, goal: Goal) -> bool {
    has_room(&view.state.config, request, node, goal) && check_node(view, request, node).is_ok()
}

pub(crate) fn has_room(config: &Config, request: Request<'_>, node: &Node, goal: Goal) -> bool {
    node.partition == request.partition
        && node.takes_containers()
        && match goal {
            Goal::Run => node.fits(request.need(), Room::Unreserved),
            Goal::Reserve => {
                node.is_reservable(&config.calculator) && node.fits(request.need(), Room::Attainable)
            }
        }
}

/// Applies the filters that do not concern room, and returns how near the node is.
pub(crate) fn check_node(
    view: View<'_>,
    request: Request<'_>,
    node: &Node,
) -> Result<LocalityLevel, Refusal> {
    let increased = request.increased_container(view.state);
    let level = match &increased {
        Some(container) if container.node == node.key => LocalityLevel::Host,
        Some(_) => return Err(Refusal::NotNamed),
        None if node.places().iter().any(|&place| request.app.blacklist.contains(place)) => {
            return Err(Refusal::Blacklisted);
        }
        None => locality::level_of(request.ask, node).ok_or(Refusal::NotNamed)?,
    };
    if !increased.is_some_and(|container| container.is_master) {
        check_node_limit(view, request, node.key)?;
    }
    if level <= request.level { Ok(level) } else { Err(Refusal::TooFarYet) }
}

/// One container is always allowed, so that a queue's default limit does not shut out a rare large one.
fn check_node_limit(view: View<'_>, request: Request<'_>, node: NodeKey) -> Result<(), Refusal> {
    let options = &request.app.options;
    let Some((held, count)) = view.node_usage(request.app).on(node) else { return Ok(()) };
    match request.key {
        AskKey::Master => return Ok(()),
        AskKey::Increase { .. } if *count == 1 => return Ok(()),
        AskKey::Worker { .. }
            if options.node_containers_max.as_ref().is_some_and(|max| *count >= max.value) =>
        {
            return Err(Refusal::NodeLimit(None));
        }
        AskKey::Increase { .. } | AskKey::Worker { .. } => {}
    }
    let after = held + &request.ask.size.charge;
    let passed = options.node_limit.iter().find(|&(&resource, limit)| after.get(resource) > limit.value);
    passed.map_or(Ok(()), |(&resource, _)| Err(Refusal::NodeLimit(Some(resource))))
}
