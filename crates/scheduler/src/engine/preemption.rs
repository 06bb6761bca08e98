//! Taking containers back.
//!
//! Nothing is taken in general. A round picks a starved ask and one node, warns just enough containers
//! there for the ask to fit, and reserves the node for it: a *claim*. The kill follows only if the claim
//! still stands, and a warning is withdrawn as soon as its room is not needed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mohair_model::Resources;

use super::Nearness;
use super::entitlement::Taker;
use super::placement::{Goal, Search};
use super::warnings::Victim;
use crate::policy::Preemption;
use crate::state::{App, AppKey, AskKey, Column, Fate, NodeKey, Part, QueueKey, Scheduler};

/// How many containers one round may look at, and one search for a node within it.
const ROUND_WORK_MAX: usize = 500_000;
const SEARCH_WORK_MAX: usize = 20_000;
/// How many of an application's asks are tried, when there is no room to be had for the first.
const ASKS_TRIED_MAX: usize = 4;

/// One round in one partition. Allowances are fractions of the partition.
struct Round {
    part: Part,
    allowance: f64,
    /// What each leaf may still lose, to other queues (`false`) and among its own applications (`true`).
    leaf_allowances: BTreeMap<(QueueKey, bool), f64>,
    /// Where to look: reserved nodes, then those with the newest containers that might be taken.
    nodes: VecDeque<NodeKey>,
    work: usize,
}

impl Scheduler {
    pub(super) fn preempt(&mut self) {
        let Some(rules) = self.policy.preemption.clone().filter(|rules| !rules.observe_only) else { return };
        self.review_claims();
        if self.is_fair() {
            self.note_starvation();
        }
        for part in 0..self.partitions.len() {
            let partition = &self.partitions[part];
            let is_busy = self.math.ratio(&partition.used, &partition.total) > rules.utilization_min;
            let takers = if is_busy { self.takers(part) } else { Vec::new() };
            if takers.is_empty() {
                continue;
            }
            let mut round = self.begin_round(&rules, part);
            for app in takers {
                while round.allowance > 0.0 && self.claim_next(&rules, &mut round, app) {}
            }
        }
    }

    /// The applications that may have a right to more, the worst off first.
    fn takers(&self, part: Part) -> Vec<AppKey> {
        let asking = self.apps.iter().filter(|(_, app)| app.is_asking(part));
        let mut takers: Vec<_> = asking
            .filter(|(_, app)| {
                self.is_starved(app, part, &Resources::ZERO) || self.preempts_within(app.leaf, part)
            })
            .map(|(key, app)| {
                let used = self.utilization(self.lane(app.leaf, part), &self.partitions[part].total);
                (used.to_bits(), app.leaf, self.app_rank(app, part), key)
            })
            .collect();
        takers.sort_unstable();
        takers.into_iter().map(|(.., app)| app).collect()
    }

    fn begin_round(&self, rules: &Preemption, part: Part) -> Round {
        let share = |amounts: &Resources| self.math.dominant_share(amounts, &self.partitions[part].total);
        let mut leaf_allowances = BTreeMap::new();
        for (key, queue) in self.queues.iter().filter(|(_, queue)| queue.is_leaf()) {
            let (held, guarantee) =
                (share(&queue.lanes[part].books.settled()), share(&queue.lanes[part].guarantee));
            if self.is_fair() {
                leaf_allowances.extend([((key, false), held), ((key, true), held)]);
            } else if held > guarantee * (1.0 + f64::from(rules.ignored_excess)) {
                leaf_allowances.insert((key, false), (held - guarantee) * f64::from(rules.excess_per_round));
            }
            if let Some(within) = rules.within_queue.as_ref().filter(|_| self.preempts_within(key, part)) {
                leaf_allowances.insert((key, true), guarantee * f64::from(within.round_max));
            }
        }
        let can_lose =
            |leaf| [false, true].iter().any(|&within| leaf_allowances.contains_key(&(leaf, within)));
        let is_within_share = |app: &App| {
            let held = app.seats[part].books.settled();
            self.is_fair() && !self.is_below(app.leaf, part, &self.app_share(app, part), &held)
        };
        let mut victims: Vec<_> =
            self.apps.values().filter(|app| can_lose(app.leaf) && !is_within_share(app)).collect();
        victims.sort_by_key(|app| (app.priority, Reverse(app.arrival)));
        let mut seen = BTreeSet::new();
        let nodes =
            victims.iter().flat_map(|app| self.containers_of(app).into_iter().rev()).map(|(_, it)| it.node);
        // A reserved node already has part of the room, and perhaps all of it.
        let nodes =
            self.reservations.values().map(|reservation| reservation.node).chain(nodes.take(ROUND_WORK_MAX));
        let nodes = nodes.filter(|&node| self.nodes[node].partition == part && seen.insert(node)).collect();
        Round { part, allowance: rules.round_max.into(), leaf_allowances, nodes, work: 0 }
    }

    /// Clears room for an application's next container, or for its whole gang.
    fn claim_next(&mut self, rules: &Preemption, round: &mut Round, app_key: AppKey) -> bool {
        let app = &self.apps[app_key];
        let mut victims = Vec::new();
        let is_claimed = if let Some(size) = app.forming_gang().map(|gang| gang.size) {
            let is_ready = app.reservations.is_empty() && app.workers_wanted() >= size.into();
            let members: Vec<_> = app.first_workers(size).take(ROUND_WORK_MAX).collect();
            let fits =
                is_ready && members.into_iter().all(|key| self.claim(round, app_key, key, &mut victims));
            if is_ready && !fits {
                self.cancel_reservations_of(app_key);
            }
            fits
        } else {
            let claims =
                app.reservations.iter().map(|&key| &self.reservations[key]).filter(|found| found.is_claim);
            let unclaimed = app.asks.iter().filter(|&(key, ask)| {
                ask.count as usize > claims.clone().filter(|claim| claim.key == *key).count()
            });
            let here = unclaimed.filter(|(_, ask)| ask.partition == round.part).map(|(&key, _)| key);
            Vec::from_iter(here.take(ASKS_TRIED_MAX))
                .into_iter()
                .any(|key| self.claim(round, app_key, key, &mut victims))
        };
        for victim in victims {
            if is_claimed {
                self.charge_round(round, app_key, victim);
                self.warn(victim, self.now + rules.wait_before_kill);
            } else {
                self.set_fate(victim, Fate::Running);
            }
        }
        is_claimed
    }

    fn charge_round(&self, round: &mut Round, taker: AppKey, (victim, container): Victim) {
        let (leaf, size) = (self.apps[victim].leaf, &self.container(victim, container).size);
        let share = self.math.dominant_share(size, &self.partitions[round.part].total);
        round.allowance -= share;
        let is_within = leaf == self.apps[taker].leaf;
        round.leaf_allowances.entry((leaf, is_within)).and_modify(|left| *left -= share);
    }

    /// Claims a node for one container, and adds those that have to leave it to `victims`.
    fn claim(&mut self, round: &mut Round, app_key: AppKey, key: AskKey, victims: &mut Vec<Victim>) -> bool {
        self.refresh_nodes();
        let (app, ask, part) = (&self.apps[app_key], &self.apps[app_key].asks[&key], round.part);
        let is_starved = self.is_starved(app, part, &Resources::ZERO);
        let held = self.users[app.user].seats[part].books.settled();
        let is_allowed = ask.partition == part
            && self.lane(app.leaf, part).accessible
            && !self.passes_user_limit(app.leaf, part, app.user, &held)
            && !(key == AskKey::MASTER && self.is_fair() && self.master_excess(app).is_some());
        if !is_allowed || !(is_starved || self.preempts_within(app.leaf, part)) {
            return false;
        }
        let with_room = self.find_node(Search { app, key, ask, part, reach: Nearness::Anywhere }, Goal::Run);
        let with_room = with_room.filter(|_| app.forming_gang().is_some());
        let taker = self.taker(app_key, key);
        self.post(app_key, part, Column::Claimed, &taker.charge);
        let in_free_room =
            with_room.and_then(|node| Some((node, self.clear_room(round, &taker, node, false)?)));
        let found = in_free_room
            .or_else(|| self.search_room(round, &taker, false))
            .or_else(|| self.search_room(round, &taker, true));
        self.post(app_key, part, Column::Claimed, &taker.charge.times(-1));
        // Without a right to anybody's containers, there is no right to jump the line for free room either.
        let Some((node, cleared)) = found.filter(|(_, cleared)| is_starved || !cleared.is_empty()) else {
            return false;
        };
        victims.extend(cleared);
        if self.nodes[node].details().reservations.iter().any(|&other| !self.reservations[other].is_claim) {
            self.cancel_reservations_on(node);
        }
        self.reserve(app_key, key, node, true);
        self.cancel_needless_reservations(app_key);
        self.agenda.reserved_nodes.insert(node);
        true
    }

    /// Goes on from the node that served last, which may have more to give.
    fn search_room(
        &mut self,
        round: &mut Round,
        taker: &Taker,
        masters: bool,
    ) -> Option<(NodeKey, Vec<Victim>)> {
        let work_max = ROUND_WORK_MAX.min(round.work + SEARCH_WORK_MAX);
        for _ in 0..round.nodes.len() {
            let node = *round.nodes.front().filter(|_| round.work < work_max)?;
            round.work += 1 + self.nodes[node].tenants.len();
            if let Some(cleared) = self.clear_room(round, taker, node, masters) {
                return Some((node, cleared));
            }
            round.nodes.rotate_left(1);
        }
        None
    }

    /// Marks containers on one node as leaving until the taker fits. If it never does, they all stay.
    fn clear_room(
        &mut self,
        round: &Round,
        taker: &Taker,
        at: NodeKey,
        masters: bool,
    ) -> Option<Vec<Victim>> {
        let (app, node, key, need) = (&self.apps[taker.app], &self.nodes[at], taker.key, &taker.need);
        let claims_here = node
            .details()
            .reservations
            .iter()
            .any(|&other| self.reservations[other].app == taker.app && self.reservations[other].is_claim);
        if !node.takes_containers()
            || !need.fits_in(&node.capacity)
            || self.nearness(app, key, at, Nearness::Anywhere).is_err()
            || (claims_here && app.options.limits_nodes())
        {
            return None;
        }
        let (leaf, mut candidates, mut marked) = (app.leaf, self.containers_on(at), Vec::new());
        let may_lose = |victim: QueueKey| {
            round.leaf_allowances.get(&(victim, victim == leaf)).is_some_and(|&left| left > 0.0)
        };
        candidates.retain(|&(app, id)| {
            may_lose(self.apps[app].leaf) && (masters || !self.container(app, id).is_master)
        });
        candidates.sort_by_key(|&(app, id)| {
            (!self.container(app, id).is_master, Reverse(self.apps[app].priority), id)
        });
        while let Some((resource, under)) = self.shortage(at, need, leaf) {
            let helps = |&(app, id): &Victim| {
                let (app, container) = (&self.apps[app], self.container(app, id));
                container.fate == Fate::Running
                    && container.size.get(resource) > 0
                    && self.lineage(app.leaf).any(|queue| queue == under)
                    && self.may_take(taker, app, &container.size)
            };
            let Some(index) = candidates.iter().rposition(helps) else {
                marked.into_iter().for_each(|victim| self.set_fate(victim, Fate::Running));
                return None;
            };
            self.set_fate(candidates[index], Fate::Warned { kill_at: self.now });
            marked.push(candidates.remove(index));
        }
        // A large victim chosen late can make the small ones before it needless.
        marked.retain(|&victim| {
            self.set_fate(victim, Fate::Running);
            let is_needed = self.shortage(at, need, leaf).is_some();
            if is_needed {
                self.set_fate(victim, Fate::Warned { kill_at: self.now });
            }
            is_needed
        });
        Some(marked)
    }
}
