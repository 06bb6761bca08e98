//! One round of preemption: choosing the asks to make room for, and the containers to take.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mohair_model::{Resources, Timestamp};

use super::warnings::{self, Shortage};
use crate::apps::AskKey;
use crate::containers::{Container, ContainerState};
use crate::engine::{charges, refresh, reserve};
use crate::keys::{AppKey, NodeKey, PartitionIndex, QueueKey};
use crate::mode::{self, preempts_within};
use crate::nodes::Room;
use crate::placement::{self, Goal, Request};
use crate::policy::Preemption;
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::view::View;
use crate::{limits, ordering};

/// How many containers one round may look at.
const ROUND_WORK_MAX: usize = 500_000;
/// How many containers one search for a node may look at.
const SEARCH_WORK_MAX: usize = 20_000;
/// How many of an application's asks are tried, when there is no room to be had for the first.
const ASKS_TRIED_MAX: usize = 4;

/// Runs a round in each partition that is busy enough.
pub(crate) fn run(state: &mut SchedulerState) {
    let config = state.config.clone();
    let Some(rules) = config.policy.preemption.as_ref().filter(|rules| !rules.observe_only) else { return };
    warnings::review_claims(state);
    let shortfalls = mode::of(&config.policy).shortfalls(state);
    state.starvation.update(shortfalls, state.now);
    for partition in 0..state.nodes.partitions().len() {
        let totals = state.nodes.partition(partition);
        let is_busy = config.calculator.ratio(&totals.used, &totals.total) > rules.utilization_min;
        let preemptors = if is_busy { preemptors(state, partition) } else { Vec::new() };
        if preemptors.is_empty() {
            continue;
        }
        let mut round = Round::new(state, rules, partition);
        for app in preemptors {
            while round.allowance > 0.0 && round.claim_next(state, app) {}
        }
    }
}

/// The applications that may have a right to more, with the worst off first.
fn preemptors(state: &SchedulerState, partition: PartitionIndex) -> Vec<AppKey> {
    let queues = &state.queues;
    let mode = mode::of(&state.config.policy);
    let asking = state.apps.iter().filter(|app| app.is_asking(partition));
    let entitled = asking.filter(|app| {
        mode.is_starved(state, app, partition, &Resources::ZERO)
            || preempts_within(queues, app.leaf, partition)
    });
    let mut ranked = Vec::from_iter(entitled.map(|app| {
        let utilization = queues.utilization(app.leaf, partition);
        (utilization.to_bits(), app.leaf, ordering::app_rank(queues, app, partition), app.key)
    }));
    ranked.sort_unstable();
    ranked.into_iter().map(|(.., app)| app).collect()
}

/// Whether a container is taken for another queue, or for an application of its own leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    AcrossQueues,
    WithinQueue,
}

impl Scope {
    fn between(preemptor: QueueKey, victim: QueueKey) -> Self {
        if preemptor == victim { Self::WithinQueue } else { Self::AcrossQueues }
    }
}

/// Which containers a search may take. Masters are taken only if workers cannot make the room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Candidates {
    Workers,
    WorkersAndMasters,
}

/// One round in one partition. Its allowances are shares of the partition.
struct Round {
    partition: PartitionIndex,
    kill_at: Timestamp,
    /// What the round may still take in all.
    allowance: f64,
    /// What each leaf may still lose. A leaf without an entry loses nothing.
    leaf_allowances: BTreeMap<(QueueKey, Scope), f64>,
    /// The nodes on which to look for room, starting with the most promising.
    nodes: VecDeque<NodeKey>,
    /// How many containers the round has looked at.
    work: usize,
}

impl Round {
    fn new(state: &SchedulerState, rules: &Preemption, partition: PartitionIndex) -> Self {
        let mode = mode::of(&state.config.policy);
        let scopes = [Scope::AcrossQueues, Scope::WithinQueue];
        let mut leaf_allowances = BTreeMap::new();
        for leaf in state.queues.iter().filter(|queue| queue.is_leaf()) {
            let allowances = mode.round_allowances(&state.queues, rules, leaf.key, partition);
            for (scope, allowance) in scopes.into_iter().zip(allowances) {
                leaf_allowances.extend(allowance.map(|allowance| ((leaf.key, scope), allowance)));
            }
        }

        let can_lose = |leaf| scopes.iter().any(|&scope| leaf_allowances.contains_key(&(leaf, scope)));
        let victims =
            state.apps.iter().filter(|app| can_lose(app.leaf) && !mode.is_protected(state, app, partition));
        let mut victims = Vec::from_iter(victims);
        victims.sort_by_key(|app| (app.priority, Reverse(app.arrival)));
        let newest_first = victims.iter().flat_map(|app| state.containers.of(app.key).into_iter().rev());
        // Reserved nodes come first, because each already has part of the room, and perhaps all of it.
        let reserved = state.reservations.iter().map(|reservation| reservation.node);
        let nodes = reserved.chain(newest_first.map(|container| container.node).take(ROUND_WORK_MAX));
        let mut seen = BTreeSet::new();
        let nodes =
            nodes.filter(|&node| state.nodes[node].partition == partition && seen.insert(node)).collect();

        let kill_at = state.now + rules.wait_before_kill;
        Self { partition, kill_at, allowance: rules.round_max.into(), leaf_allowances, nodes, work: 0 }
    }

    /// Clears room for an application's next container, or for its whole gang. Returns whether it could.
    fn claim_next(&mut self, state: &mut SchedulerState, app: AppKey) -> bool {
        let mut victims = Vec::new();
        let is_claimed = match state.apps[app].forming_gang().map(|gang| gang.size) {
            Some(size) => self.claim_for_gang(state, app, size, &mut victims),
            None => {
                let mut asks = self.unclaimed_asks(state, app).into_iter();
                asks.any(|key| self.claim(state, app, key, &mut victims))
            }
        };
        for victim in &victims {
            if is_claimed {
                self.deduct(state, app, victim);
                warnings::warn(state, victim, self.kill_at);
            } else {
                charges::set_state(state, victim, ContainerState::Unmarked);
            }
        }
        is_claimed
    }

    /// The first few of an application's asks that want more containers than they have claims.
    fn unclaimed_asks(&self, state: &SchedulerState, app: AppKey) -> Vec<AskKey> {
        let claims = |key| state.reservations.of(app).filter(|own| own.is_claim && own.ask == key).count();
        let here = state.apps[app].asks.iter().filter(|(_, ask)| ask.partition == self.partition);
        let unclaimed = here.filter(|&(&key, ask)| ask.count as usize > claims(key));
        unclaimed.map(|(&key, _)| key).take(ASKS_TRIED_MAX).collect()
    }

    fn claim_for_gang(
        &mut self,
        state: &mut SchedulerState,
        key: AppKey,
        size: u32,
        victims: &mut Vec<Container>,
    ) -> bool {
        let app = &state.apps[key];
        if state.reservations.of(key).len() > 0 || app.workers_wanted() < size.into() {
            return false;
        }
        let members =
            app.worker_asks().flat_map(|(ask_key, ask)| std::iter::repeat_n(ask_key, ask.count as usize));
        let members = Vec::from_iter(members.take(ROUND_WORK_MAX.min(size as usize)));
        let fits = members.into_iter().all(|ask| self.claim(state, key, ask, victims));
        if !fits {
            reserve::cancel_all_of(state, key);
        }
        fits
    }

    /// Takes a victim off the allowances.
    fn deduct(&mut self, state: &SchedulerState, preemptor: AppKey, victim: &Container) {
        let share = state.config.calculator.dominant_share(&victim.size, state.queues.total(self.partition));
        let leaf = state.apps[victim.app].leaf;
        let scope = Scope::between(state.apps[preemptor].leaf, leaf);
        self.allowance -= share;
        self.leaf_allowances.entry((leaf, scope)).and_modify(|left| *left -= share);
    }

    /// Claims a node for one container, and adds the containers that have to leave it to `victims`.
    fn claim(
        &mut self,
        state: &mut SchedulerState,
        app_key: AppKey,
        key: AskKey,
        victims: &mut Vec<Container>,
    ) -> bool {
        refresh::node_index(state);
        let partition = self.partition;
        let view = View::of(state);
        let request @ Request { app, ask, .. } = Request::new(&state.apps[app_key], key);
        let is_starved = mode::of(&state.config.policy).is_starved(state, app, partition, &Resources::ZERO);
        let held_by_user = state.queues[app.user].partitions[partition].usage.after_preemption();
        let is_allowed = ask.partition == partition
            && state.queues[(app.leaf, partition)].accessible
            && !limits::exceeds_user_limit(view, app, partition, &held_by_user)
            && !limits::holds_back_master(state, app, key);
        if !is_allowed || !(is_starved || preempts_within(&state.queues, app.leaf, partition)) {
            return false;
        }
        // Some members of a gang may fit in free room. A lone ask that did would already have been granted.
        let free_node = app.forming_gang().and_then(|_| placement::find_node(view, request, Goal::Run));

        // The search compares usage with limits as it will be, so the container counts as claimed meanwhile.
        let charge = ask.size.charge.clone();
        state.apps.charge(&mut state.queues, app_key, partition, UsageKind::Claimed, &charge);
        let found = free_node
            .and_then(|node| Some((node, self.clear_room(state, app_key, key, node, Candidates::Workers)?)))
            .or_else(|| self.search(state, app_key, key, Candidates::Workers))
            .or_else(|| self.search(state, app_key, key, Candidates::WorkersAndMasters));
        state.apps.charge(&mut state.queues, app_key, partition, UsageKind::Claimed, &charge.times(-1));

        // An application that is not starved may not use a claim to jump the queue for free room.
        let Some((node, cleared)) = found.filter(|(_, cleared)| is_starved || !cleared.is_empty()) else {
            return false;
        };
        victims.extend(cleared);
        if state.reservations.on(node).any(|other| !other.is_claim) {
            reserve::cancel_all_on(state, node);
        }
        reserve::add_claim(state, app_key, key, node);
        reserve::cancel_needless(state, app_key);
        state.nodes.settle_later(node);
        true
    }

    /// Looks for a node to clear. It starts at the node that served last, which may have more to give.
    fn search(
        &mut self,
        state: &mut SchedulerState,
        app: AppKey,
        key: AskKey,
        candidates: Candidates,
    ) -> Option<(NodeKey, Vec<Container>)> {
        let work_max = ROUND_WORK_MAX.min(self.work + SEARCH_WORK_MAX);
        for _ in 0..self.nodes.len() {
            let node = *self.nodes.front().filter(|_| self.work < work_max)?;
            self.work += 1 + state.containers.count_on(node);
            if let Some(cleared) = self.clear_room(state, app, key, node, candidates) {
                return Some((node, cleared));
            }
            self.nodes.rotate_left(1);
        }
        None
    }

    /// Marks containers on one node as warned until the ask fits, and returns them. If it never fits, all stay.
    fn clear_room(
        &self,
        state: &mut SchedulerState,
        app: AppKey,
        key: AskKey,
        node: NodeKey,
        candidates: Candidates,
    ) -> Option<Vec<Container>> {
        let request = Request::new(&state.apps[app], key);
        if !could_claim(state, request, node) {
            return None;
        }
        let leaf = request.app.leaf;
        let need = request.need().clone();
        let warned = ContainerState::Warned { kill_at: state.now };
        let mut candidates = self.candidates_on(state, node, leaf, candidates);
        let mut marked = Vec::new();
        while let Some(Shortage { resource, under }) = warnings::shortage(state, node, &need, leaf) {
            let helps = |container: &Container| {
                container.size.get(resource) > 0
                    && state.queues.is_under(state.apps[container.app].leaf, under)
                    && warnings::may_preempt(state, app, key, container)
            };
            let Some(index) = candidates.iter().rposition(helps) else {
                marked.iter().for_each(|victim| charges::set_state(state, victim, ContainerState::Unmarked));
                return None;
            };
            charges::set_state(state, &candidates[index], warned);
            marked.push(candidates.remove(index));
        }
        // A large victim that was chosen late can make the small ones before it needless.
        marked.retain(|victim| {
            charges::set_state(state, victim, ContainerState::Unmarked);
            let is_needed = warnings::shortage(state, node, &need, leaf).is_some();
            if is_needed {
                charges::set_state(state, victim, warned);
            }
            is_needed
        });
        Some(marked)
    }

    /// The containers on a node that the allowances leave to a preemptor in `leaf`. The last is the first to go:
    /// workers before masters, then the lowest priority, and then the newest.
    fn candidates_on(
        &self,
        state: &SchedulerState,
        node: NodeKey,
        leaf: QueueKey,
        candidates: Candidates,
    ) -> Vec<Container> {
        let may_lose = |victim: QueueKey| {
            self.leaf_allowances.get(&(victim, Scope::between(leaf, victim))).is_some_and(|&left| left > 0.0)
        };
        let mut containers = state.containers.on(node);
        containers.retain(|container| {
            !container.is_preempting()
                && may_lose(state.apps[container.app].leaf)
                && (candidates == Candidates::WorkersAndMasters || !container.is_master)
        });
        containers.sort_by_key(|container| {
            (!container.is_master, Reverse(state.apps[container.app].priority), container.id)
        });
        containers
    }
}

/// Whether a node would suit a request once it had been cleared.
fn could_claim(state: &SchedulerState, request: Request<'_>, key: NodeKey) -> bool {
    let node = &state.nodes[key];
    // A node limit counts only running containers, so two claims on one node could pass it together.
    let could_pass_node_limit = request.app.options.limits_nodes()
        && state.reservations.claims_on(key).any(|claim| claim.app == request.app.key);
    node.takes_containers()
        && node.fits(request.need(), Room::Total)
        && placement::check_node(View::of(state), request, node).is_ok()
        && !could_pass_node_limit
}
