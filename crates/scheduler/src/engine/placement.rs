//! Choosing the node for an ask.

use std::time::Duration;

use mohair_model::Timestamp;

use crate::index::{Class, ClassSet, Sizes};
use crate::policy::Wait;
use crate::state::{App, Ask, AskKey, Container, Node, NodeKey, Part, Purpose, Scheduler};

/// The best of an ask's hosts is chosen among this many with room.
const HOSTS_COMPARED_MAX: usize = 32;
/// Racks with more nodes than this are searched through the index.
const RACK_SCAN_MAX: usize = 128;

/// How close a node is to what an ask names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Nearness {
    Host,
    Rack,
    Anywhere,
}

/// Why an ask will not use a node, whatever room it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    /// It still hopes for a nearer one.
    TooFarYet,
    /// The application has its limit there, of one resource or of containers.
    NodeLimit(Option<usize>),
    Blacklisted,
    NotNamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Run,
    Reserve,
}

/// An ask that is looking for a node in one partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Search<'a> {
    pub app: &'a App,
    pub key: AskKey,
    pub ask: &'a Ask,
    pub part: Part,
    pub reach: Nearness,
}

impl Goal {
    /// What a node has to offer.
    fn sizes(self, ask: &Ask) -> Sizes {
        match self {
            Self::Run => Sizes::to_run(ClassSet::of(ask.class)),
            Self::Reserve => Sizes { run: ClassSet::NONE, reserve: ClassSet::of(ask.class) },
        }
    }
}

impl Scheduler {
    /// The nearest node that has room or can be reserved, and the best-ranked among equally near ones.
    pub(crate) fn find_node(&self, search: Search<'_>, goal: Goal) -> Option<NodeKey> {
        if self.takes_any_node(search) {
            self.offers.best(search.part, goal.sizes(search.ask))
        } else {
            self.find_acceptable_node(search, goal)
        }
    }

    fn find_acceptable_node(&self, search: Search<'_>, goal: Goal) -> Option<NodeKey> {
        let Search { app, key, ask, reach, .. } = search;
        let suits = |node| self.suits(node, search, goal);
        if let Some(container) = self.growing(app, key) {
            return Some(container.node).filter(|&node| suits(node));
        }
        let named = if ask.names_places() { self.find_named_node(search, goal) } else { None };
        named.or_else(|| {
            let goes_anywhere = ask.relaxed && reach == Nearness::Anywhere;
            goes_anywhere.then(|| self.best_offer(search, goal, suits))?
        })
    }

    /// Whether the index alone can tell that a node suits.
    fn takes_any_node(&self, Search { app, key, ask, .. }: Search<'_>) -> bool {
        let is_choosy = !ask.relaxed || ask.names_places() || key.purpose == Purpose::Growth;
        let is_indexed = ask.class != Class::OTHER && self.agenda.nodes.is_empty() && !self.agenda.all_nodes;
        is_indexed && !is_choosy && app.blacklist.is_empty() && !app.options.limits_nodes()
    }

    /// The container that an ask would enlarge.
    pub(crate) fn growing(&self, app: &App, key: AskKey) -> Option<Container> {
        self.find_container(app, key.growing(app.id)?)
    }

    /// The best among an ask's hosts, and then its racks.
    fn find_named_node(&self, search: Search<'_>, goal: Goal) -> Option<NodeKey> {
        let Search { ask, reach, .. } = search;
        let suits = |node| self.suits(node, search, goal);
        let rank = |&node: &NodeKey| self.node_rank(&self.nodes[node]);
        let on_hosts = ask.places().hosts.keys().filter_map(|host| self.places.get(host)).flatten().copied();
        if let Some(node) = on_hosts.filter(|&node| suits(node)).take(HOSTS_COMPARED_MAX).min_by_key(rank) {
            return Some(node);
        }
        let racks = ask.places().racks.iter().filter(|(_, row)| row.relaxed && reach >= Nearness::Rack);
        let racks = racks.filter_map(|(rack, _)| self.places.get(rack));
        if racks.clone().map(Vec::len).sum::<usize>() <= RACK_SCAN_MAX {
            return racks.flatten().copied().filter(|&node| suits(node)).min_by_key(rank);
        }
        let is_on_rack = |node| ask.places().racks.contains_key(&self.nodes[node].details().rack);
        self.best_offer(search, goal, |node| is_on_rack(node) && suits(node))
    }

    fn best_offer(
        &self,
        search: Search<'_>,
        goal: Goal,
        accepts: impl Fn(NodeKey) -> bool,
    ) -> Option<NodeKey> {
        self.offers.best_among(search.part, goal.sizes(search.ask), accepts)
    }

    fn suits(&self, node: NodeKey, search: Search<'_>, goal: Goal) -> bool {
        self.has_room(&self.nodes[node], search, goal) && self.nearness_for(search, node).is_ok()
    }

    pub(crate) fn has_room(&self, node: &Node, search: Search<'_>, goal: Goal) -> bool {
        node.partition == search.part
            && node.takes_containers()
            && match goal {
                Goal::Run => search.ask.shape.need.fits_in(&node.open()),
                Goal::Reserve => {
                    self.is_reservable(node) && search.ask.shape.need.fits_in(&node.attainable())
                }
            }
    }

    /// How near a node is for an ask that will go as far as `reach`.
    pub(crate) fn nearness(
        &self,
        app: &App,
        key: AskKey,
        at: NodeKey,
        reach: Nearness,
    ) -> Result<Nearness, Refusal> {
        let ask = &app.asks[&key];
        self.nearness_for(Search { app, key, ask, part: ask.partition, reach }, at)
    }

    fn nearness_for(&self, search: Search<'_>, at: NodeKey) -> Result<Nearness, Refusal> {
        let (Search { app, key, ask, reach, .. }, node) = (search, &self.nodes[at]);
        let growing = self.growing(app, key);
        let nearness = match (&growing, ask.places().racks.get(&node.details().rack)) {
            (Some(container), _) if container.node == at => Nearness::Host,
            (Some(_), _) => return Err(Refusal::NotNamed),
            _ if node.places().iter().any(|&place| app.blacklist.contains(place)) => {
                return Err(Refusal::Blacklisted);
            }
            _ if ask.places().hosts.contains_key(&node.id.host)
                || ask.places().hosts.contains_key(&node.details().address) =>
            {
                Nearness::Host
            }
            (_, Some(row)) if row.relaxed => Nearness::Rack,
            (_, None) if ask.relaxed => Nearness::Anywhere,
            _ => return Err(Refusal::NotNamed),
        };
        if !growing.is_some_and(|container| container.is_master) {
            check_node_limit(app, key, ask, at)?;
        }
        if nearness <= reach { Ok(nearness) } else { Err(Refusal::TooFarYet) }
    }

    /// How far an ask will go by now, and when it will next go farther.
    pub(crate) fn reach(&self, ask: &Ask) -> (Nearness, Option<Timestamp>) {
        if ask.names_places() { self.reach_from_places(ask) } else { (Nearness::Anywhere, None) }
    }

    fn reach_from_places(&self, ask: &Ask) -> (Nearness, Option<Timestamp>) {
        let (locality, since) = (&self.policy.locality, ask.places().passing_since.unwrap_or(self.now));
        // There is no point in waiting for places that are not in the cluster.
        let knows_host = ask.places().hosts.keys().any(|host| self.places.contains_key(host));
        let knows_any = knows_host || ask.places().racks.keys().any(|rack| self.places.contains_key(rack));
        let for_host = if knows_host { self.wait(locality.host_wait.value, ask) } else { Duration::ZERO };
        let for_any = match locality.rack_wait.value {
            _ if !knows_any => Duration::ZERO,
            // Capacity's `node-locality-delay` at 0 switches off both waits.
            Wait::ByAskSize if locality.host_wait.value == Wait::Offers(0) => Duration::ZERO,
            Wait::ByAskSize => self.wait(Wait::ByAskSize, ask),
            further => for_host.saturating_add(self.wait(further, ask)),
        };
        let (rack_at, any_at) = (since + for_host.min(for_any), since + for_any);
        if self.now < rack_at {
            (Nearness::Host, Some(rack_at))
        } else if self.now < any_at {
            (Nearness::Rack, Some(any_at))
        } else {
            (Nearness::Anywhere, None)
        }
    }

    fn wait(&self, wait: Wait, ask: &Ask) -> Duration {
        let nodes = f64::from(self.partitions[ask.partition].node_count.max(1));
        let heartbeats = match wait {
            Wait::Time(time) => return time,
            Wait::Offers(offers) => (f64::from(offers) / nodes).min(1.0),
            Wait::FractionOfNodes(fraction) => f64::from(fraction).clamp(0.0, 1.0),
            Wait::ByAskSize => {
                let spread = (ask.places().len() as f64 / nodes).min(1.0);
                (f64::from(ask.count) * spread / nodes).min(1.0)
            }
        };
        Duration::try_from_secs_f64(self.policy.locality.heartbeat.as_secs_f64() * heartbeats)
            .unwrap_or_default()
    }
}

/// One container is always allowed, so that a queue's default does not shut out a rare large one.
fn check_node_limit(app: &App, key: AskKey, ask: &Ask, node: NodeKey) -> Result<(), Refusal> {
    let Some((held, count)) = app.per_node.get(&node) else { return Ok(()) };
    match key.purpose {
        Purpose::Master => return Ok(()),
        Purpose::Growth if *count == 1 => return Ok(()),
        Purpose::Worker
            if app.options.node_containers_max.as_ref().is_some_and(|max| *count >= max.value) =>
        {
            return Err(Refusal::NodeLimit(None));
        }
        Purpose::Growth | Purpose::Worker => {}
    }
    let after = held + &ask.shape.charge;
    let passed = app.options.node_limit.iter().find(|&(&resource, limit)| after.get(resource) > limit.value);
    passed.map_or(Ok(()), |(&resource, _)| Err(Refusal::NodeLimit(Some(resource))))
}
