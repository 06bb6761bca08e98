//! Finding the reason that binds, from the same judgements that the engine makes.

use std::collections::BTreeMap;

use mohair_model::{ApplicationId, Origin, Resources, Sourced};

use super::{Cause, Change, Why};
use crate::Hold;
use crate::engine::{Nearness, Obstacle, Refusal, Verdict};
use crate::policy::{Amount, Amounts};
use crate::state::{
    App, Ask, AskKey, Column, Fate, Node, NodeKey, Part, Phase, Purpose, QueueKey, Scheduler,
};

/// How many nodes or places a sentence names.
const NAMED_MAX: usize = 5;

impl Scheduler {
    /// Why an application is waiting, or `None` if it is not. It looks at every node, so ask only on demand.
    pub fn why(&self, id: ApplicationId) -> Option<Why> {
        let app = &self.apps[self.live_app(id)?];
        let (cause, size, is_master) = match app.phase {
            Phase::Idle | Phase::Removed => return None,
            phase if let Some(Hold { nodes, until, origin }) = self.hold.clone() => {
                let cause = Cause::Recovering { nodes, remaining: until.since(self.now), origin };
                match app.asks.iter().find(|(_, ask)| ask.count > 0) {
                    Some((&key, ask)) => (cause, ask.shape.charge.clone(), key == AskKey::MASTER),
                    None if phase == Phase::Active => return None,
                    None => (cause, Resources::ZERO, true),
                }
            }
            Phase::Queued => (self.explain_running_limit(app)?, self.master_charge(app), true),
            Phase::AwaitingMaster => {
                let cause = self.explain_no_nodes(app.home).or_else(|| self.explain_master_limit(app))?;
                (cause, self.master_charge(app), true)
            }
            Phase::Active => {
                let mut asks = app.asks.iter().filter(|(_, ask)| ask.count > 0);
                asks.find_map(|(&key, ask)| {
                    let is_gang = app.forming_gang().is_some() && key.purpose == Purpose::Worker;
                    let cause =
                        if is_gang { self.explain_gang(app, key) } else { self.explain_ask(app, key) };
                    Some((cause?, ask.shape.charge.clone(), key == AskKey::MASTER))
                })?
            }
        };
        let (lane, total) = (self.lane(app.leaf, app.home), &self.partitions[app.home].total);
        let is_owed = self.math.compare(&(&lane.books[Column::Used] + &size), &lane.guarantee, total).is_le();
        let could_preempt =
            is_owed && !self.is_fair() && self.policy.preemption.is_none() && lane.fraction < 1.0;
        Some(Why { cause, size, is_master, could_preempt, types: self.policy.types.clone() })
    }

    fn explain_gang(&self, app: &App, first: AskKey) -> Option<Cause> {
        let (gang, asked) = (app.gang.as_ref()?, app.workers_wanted());
        let origin =
            app.options.gang.as_ref().map_or(Origin::default_of("mohair.gang"), |gang| gang.origin.clone());
        if asked < gang.size.into() {
            return Some(Cause::GangIncomplete { size: gang.size, asked, origin });
        }
        let (placeable, then) = match self.explain_ask(app, first) {
            Some(cause @ Cause::Preempting { .. }) => return Some(cause),
            Some(cause) => (0, cause),
            None => gang.last_try.clone()?,
        };
        Some(Cause::GangDoesNotFit { size: gang.size, placeable, origin, then: Box::new(then) })
    }

    pub(crate) fn explain_ask(&self, app: &App, key: AskKey) -> Option<Cause> {
        let ask = &app.asks[&key];
        let part = ask.partition;
        if let Err(crate::LabelError::Forbidden { queue, origin, .. }) = self.check_access(app.leaf, part) {
            return Some(Cause::LabelForbidden { queue, label: self.partitions[part].label.clone(), origin });
        }
        self.explain_no_nodes(part).or_else(|| self.explain_reservation(app, key)).or_else(|| {
            match (self.assess(app, key), self.full_queue(app.leaf, part, &ask.shape.need)) {
                (Verdict::Grant(_), _) => None,
                (Verdict::Wait(Obstacle::MasterLimit), _) => self.explain_master_limit(app),
                (_, Some(queue)) => self.explain_maximum(app, ask, queue),
                (Verdict::Wait(Obstacle::UserLimit), _) if self.user_limit_binds(app, ask) => {
                    self.explain_user_limit(app, part)
                }
                _ => self.explain_suspects(app, key).or_else(|| Some(self.explain_nodes(app, key))),
            }
        })
    }

    fn usable_nodes(&self, part: Part) -> impl Iterator<Item = (NodeKey, &Node)> {
        self.nodes.iter().filter(move |(_, node)| node.partition == part && node.takes_containers())
    }

    /// When only reservations put a user over their limit, the lack of room is the better reason.
    fn user_limit_binds(&self, app: &App, ask: &Ask) -> bool {
        let used = &self.users[app.user].seats[ask.partition].books[Column::Used];
        self.passes_user_limit(app.leaf, ask.partition, app.user, used)
            || self.usable_nodes(ask.partition).any(|(_, node)| ask.shape.need.fits_in(&node.free()))
    }

    fn explain_no_nodes(&self, part: Part) -> Option<Cause> {
        (self.partitions[part].node_count == 0).then(|| {
            let nodes = || self.nodes.values().filter(|node| node.partition == part);
            let out = nodes().filter_map(|node| Some((node.id.clone(), node.details().unusable.clone()?)));
            Cause::NoUsableNode {
                label: self.partitions[part].label.clone(),
                nodes: nodes().count(),
                out: out.take(NAMED_MAX).collect(),
            }
        })
    }

    fn explain_running_limit(&self, app: &App) -> Option<Cause> {
        let excess = self.running_excess(app)?;
        let queue = excess.queue.map(|queue| self.queues[queue].path.clone());
        Some(Cause::RunningLimit {
            queue,
            user: app.user_name.clone(),
            running: excess.running,
            limit: excess.limit.clone(),
        })
    }

    fn explain_master_limit(&self, app: &App) -> Option<Cause> {
        let (excess, fraction) =
            (self.master_excess(app)?, self.master_fraction(app.leaf, app.home)?.clone());
        let enough = (1..=100)
            .map(|percent| percent as f32 / 100.0)
            .find(|&to| self.master_excess_under(app, to).is_none());
        let to =
            enough.map(|to| to.to_string()).or(self.is_fair().then(|| "-1, which is no limit".to_owned()));
        Some(Cause::MasterLimit {
            queue: self.queues[app.leaf].path.clone(),
            user: excess.is_users.then(|| app.user_name.clone()),
            resource: excess.resource,
            used: excess.used,
            limit: excess.limit,
            change: to.map(|to| Change { origin: fraction.origin.clone(), to }),
            fraction,
        })
    }

    fn explain_user_limit(&self, app: &App, part: Part) -> Option<Cause> {
        let (limits, total) = (self.queues[app.leaf].settings.users.as_ref()?, &self.partitions[part].total);
        let (used, limit) = (
            self.users[app.user].seats[part].books.taken().clone(),
            self.user_limit(app.leaf, part, app.user)?,
        );
        let serves = |percent, factor| {
            let rule = self.user_rule(app.leaf, part, percent, factor);
            self.math.compare(&used, &self.user_limit_under(&rule, app.leaf, part, app.user), total).is_le()
        };
        // Each setting is tried with the other out of the way, which shows whether it binds at all.
        let (percent, factor) = (&limits.percent_min, &limits.factor);
        let least = |setting: &Sourced<f32>, steps: u32, per_unit: f32, serves: &dyn Fn(f32) -> bool| {
            let mut values = (1..=steps).map(|step| step as f32 / per_unit);
            let to = if serves(setting.value) {
                None
            } else {
                values.find(|&to| to > setting.value && serves(to))
            };
            to.map(|to| Change { origin: setting.origin.clone(), to: to.to_string() })
        };
        let is_capped = factor.value >= 0.0;
        let of_factor = least(factor, 1000, 10.0, &|factor| serves(100.0, factor)).filter(|_| is_capped);
        let of_percent = least(percent, 100, 1.0, &|percent| serves(percent, f32::MAX));
        let blames_percent = !is_capped || of_factor.is_none() && of_percent.is_some();
        let resource = self.math.dominant(&used, total);
        let passed = (0..self.math.width).find(|&resource| used.get(resource) > limit.get(resource));
        let resource = if used.get(resource) > limit.get(resource) { resource } else { passed? };
        Some(Cause::UserLimit {
            queue: self.queues[app.leaf].path.clone(),
            user: app.user_name.clone(),
            resource,
            used: used.get(resource),
            limit: limit.get(resource),
            setting: if blames_percent { percent } else { factor }.clone(),
            changes: of_factor.into_iter().chain(of_percent).collect(),
        })
    }

    fn explain_maximum(&self, app: &App, ask: &Ask, key: QueueKey) -> Option<Cause> {
        let (queue, lane) = (self.queues[key].path.clone(), self.lane(key, ask.partition));
        let setting = self.share(key, ask.partition)?.maximum.as_ref()?;
        let (origin, used, limit) =
            (setting.origin.clone(), lane.books.taken().clone(), lane.limit.as_ref()?);
        let Some(resource) = ask.shape.need.first_excess(&(limit - &used).at_least_zero()) else {
            let holder =
                lane.held_for.as_deref().and_then(|&(holder, _)| self.apps.get(holder)).unwrap_or(app).id;
            return Some(Cause::QueueRoomHeld { queue, holder, origin });
        };
        let needed = if self.is_fair() {
            &used + &ask.shape.need
        } else {
            self.math.round_up(&(&used + &ask.shape.need))
        };
        let whole = match self.queues[key].parent.filter(|_| !self.is_fair()) {
            Some(parent) => &self.lane(parent, ask.partition).maximum,
            None => &self.partitions[ask.partition].total,
        };
        let to = match setting.value {
            Amounts::Uniform(Amount::Percent(_)) => {
                let gives = |percent: &u8| self.math.scale_down(whole, f32::from(*percent) / 100.0);
                let suffices = |percent: &u8| {
                    self.math
                        .counted(&needed)
                        .zip(&ask.shape.need, |all, own| if own > 0 { all } else { 0 })
                        .fits_in(&gives(percent))
                };
                (1..=100)
                    .find(suffices)
                    .map(|percent| format!("{percent}{}", if self.is_fair() { "%" } else { "" }))
            }
            _ => Some(self.policy.types[resource].describe(needed.get(resource))),
        };
        let change = to.map(|to| Change { origin: origin.clone(), to });
        Some(Cause::QueueMaximum {
            queue,
            resource,
            used: used.get(resource),
            limit: limit.get(resource),
            origin,
            change,
        })
    }

    /// A claim is the news even when there are more containers to come. A plain reservation only when there are none.
    fn explain_reservation(&self, app: &App, key: AskKey) -> Option<Cause> {
        let own = || app.reservations.iter().map(|&own| &self.reservations[own]).filter(|own| own.key == key);
        let leaving = |node| {
            let fates = self.containers_on(node).into_iter().map(|(app, id)| self.container(app, id).fate);
            fates.filter(|&fate| fate != Fate::Running).count()
        };
        let claims = own().filter(|own| own.is_claim).map(|claim| claim.node);
        if let Some(node) = claims.max_by_key(|&node| leaving(node)) {
            return Some(Cause::Preempting { node: self.nodes[node].id.clone(), containers: leaving(node) });
        }
        let ask = Some(&app.asks[&key]).filter(|ask| ask.reserved >= ask.count)?;
        let node = &self.nodes[own().next()?.node];
        let short = (&ask.shape.need - &node.free()).at_least_zero();
        self.explain_suspects(app, key).or(Some(Cause::Reserved { node: node.id.clone(), short }))
    }

    /// Suspect nodes are the reason if one of them would do, or if there are no others.
    fn explain_suspects(&self, app: &App, key: AskKey) -> Option<Cause> {
        let ask = &app.asks[&key];
        let has_others =
            self.usable_nodes(ask.partition).any(|(_, node)| ask.shape.need.fits_in(&node.capacity));
        let would_do = |&(at, node): &(NodeKey, &Node)| {
            node.partition == ask.partition
                && ask.shape.need.fits_in(&if has_others { node.free() } else { node.capacity.clone() })
                && self.nearness(app, key, at, Nearness::Anywhere).is_ok()
        };
        let suspects = self.nodes.iter().filter(would_do);
        let mut named: Vec<_> = suspects
            .filter_map(|(_, node)| Some((node.id.clone(), node.details().suspicion.clone()?)))
            .collect();
        let nodes = named.len();
        named.truncate(NAMED_MAX);
        (nodes > 0).then_some(Cause::SuspectNodes { nodes, named })
    }

    fn explain_nodes(&self, app: &App, key: AskKey) -> Cause {
        let (ask, mut refusals) = (&app.asks[&key], BTreeMap::<Refusal, Vec<NodeKey>>::new());
        let (reach, widens_at) =
            if app.forming_gang().is_some() { (Nearness::Anywhere, None) } else { self.reach(ask) };
        for (at, node) in
            self.usable_nodes(ask.partition).filter(|(_, node)| ask.shape.need.fits_in(&node.free()))
        {
            match (self.nearness(app, key, at, reach), node.details().reservations.first()) {
                (Err(refusal), _) => refusals.entry(refusal).or_default().push(at),
                (Ok(_), Some(&first)) => {
                    return Cause::ReservedForOther {
                        node: node.id.clone(),
                        holder: self.apps[self.reservations[first].app].id,
                    };
                }
                (Ok(_), None) => {}
            }
        }
        let locality = &self.policy.locality;
        match (refusals.pop_first(), self.growing(app, key)) {
            (Some((Refusal::TooFarYet, nodes)), _) => Cause::LocalityWait {
                nodes: nodes.len(),
                remaining: widens_at.unwrap_or(self.now).since(self.now),
                origin: if reach == Nearness::Host { &locality.host_wait } else { &locality.rack_wait }
                    .origin
                    .clone(),
            },
            (Some((Refusal::NodeLimit(resource), nodes)), _) => {
                explain_node_limit(app, ask, resource, &nodes)
            }
            (Some((Refusal::Blacklisted, nodes)), _) => Cause::Blacklisted { nodes: nodes.len() },
            (Some(_), Some(container)) => {
                Cause::StrictLocality { places: vec![self.nodes[container.node].details().address.clone()] }
            }
            (Some(_), _) => {
                Cause::StrictLocality { places: ask.places().acceptable().take(NAMED_MAX).cloned().collect() }
            }
            (None, _) => self.explain_no_room(ask),
        }
    }

    fn explain_no_room(&self, ask: &Ask) -> Cause {
        let (partition, need) = (&self.partitions[ask.partition], &ask.shape.need);
        let (label, nodes) =
            (partition.label.clone(), || self.usable_nodes(ask.partition).map(|(_, node)| node));
        let short = |room: &Resources| (need - room).at_least_zero();
        let distance = |room: &Resources| self.math.dominant_share(&short(room), need).to_bits();
        let closest =
            nodes().filter(|node| need.fits_in(&node.capacity)).min_by_key(|node| distance(&node.free()));
        let Some(closest) = closest else {
            let largest =
                partition.node_sizes.keys().min_by_key(|size| distance(size)).cloned().unwrap_or_default();
            let resource = need.first_excess(&largest).unwrap_or(0);
            return Cause::TooLarge { label, resource, largest: largest.get(resource) };
        };
        let free = self.math.counted(&nodes().fold(Resources::ZERO, |sum, node| &sum + &node.free()));
        match need.first_excess(&free) {
            Some(resource) => Cause::Full {
                label,
                resource,
                free: free.get(resource),
                total: partition.total.get(resource),
            },
            None => Cause::Fragmented { free, closest: closest.id.clone(), short: short(&closest.free()) },
        }
    }
}

fn explain_node_limit(app: &App, ask: &Ask, resource: Option<usize>, nodes: &[NodeKey]) -> Cause {
    let held = nodes.iter().filter_map(|node| app.per_node.get(node));
    let (limit, needed) = match resource {
        Some(resource) => (
            app.options.node_limit.get(&resource).cloned(),
            held.map(|(held, _)| (held + &ask.shape.charge).get(resource)).min(),
        ),
        None => (
            app.options.node_containers_max.clone().map(|max| max.map(i64::from)),
            held.map(|&(_, count)| i64::from(count) + 1).min(),
        ),
    };
    let limit = limit.unwrap_or(Sourced::default_of("mohair.node-limit", 0));
    Cause::NodeLimit { nodes: nodes.len(), resource, limit, needed: needed.unwrap_or(0) }
}
