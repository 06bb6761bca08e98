//! From the warning to the kill, or to its withdrawal.

use std::collections::BTreeMap;

use mohair_model::{ContainerId, Resources, Timestamp};

use super::Timer;
use crate::Decision;
use crate::state::{AppKey, AskKey, Column, Container, Fate, NodeKey, QueueKey, Scheduler};

pub(super) type Victim = (AppKey, ContainerId);

impl Scheduler {
    /// What would still be lacking for a node's claims and `extra`, once everything that is leaving has left:
    /// a resource, and the queue under which it has to be found.
    pub(super) fn shortage(
        &self,
        at: NodeKey,
        extra: &Resources,
        leaf: QueueKey,
    ) -> Option<(usize, QueueKey)> {
        let node = &self.nodes[at];
        let has_claims =
            node.details().reservations.first().is_some_and(|&first| self.reservations[first].is_claim);
        let need = if has_claims { extra + &node.details().reserved } else { extra.clone() };
        let in_queue = self.lineage(leaf).find_map(|queue| {
            let lane = self.lane(queue, node.partition);
            let (settled, limit) = (lane.books.settled(), lane.limit.as_ref()?);
            (0..self.math.width)
                .find(|&resource| need.get(resource) > 0 && settled.get(resource) > limit.get(resource))
                .map(|resource| (resource, queue))
        });
        let room = (&(&node.capacity - &node.used) + &node.details().leaving).at_least_zero();
        in_queue.or(need.first_excess(&room).map(|resource| (resource, self.root)))
    }

    pub(super) fn warn(&mut self, (app, container): Victim, kill_at: Timestamp) {
        self.set_fate((app, container), Fate::Warned { kill_at });
        self.agenda.keep_timer(Timer::Kill(self.container(app, container).node), kill_at);
        self.decisions.push(Decision::PreemptionWarned { container, kill_at });
    }

    pub(super) fn set_fate(&mut self, (app, id): Victim, fate: Fate) {
        let Some(container) = self.unstore(app, id) else { return };
        let leaves = i64::from(fate != Fate::Running) - i64::from(container.fate != Fate::Running);
        let (node, change) = (container.node, container.size.times(leaves));
        self.store(app, id, &Container { fate, ..container });
        self.nodes[node].edit(|it| it.leaving += &change);
        self.post(app, self.nodes[node].partition, Column::Leaving, &change);
    }

    pub(crate) fn takers_on(&self, node: NodeKey) -> impl Iterator<Item = (AppKey, AskKey)> {
        let claims = self.nodes[node].details().reservations.iter().map(|&key| &self.reservations[key]);
        claims.filter(|claim| claim.is_claim).map(|claim| (claim.app, claim.key))
    }

    pub(crate) fn claims_fit(&self, node: NodeKey) -> bool {
        self.takers_on(node)
            .all(|(app, _)| self.shortage(node, &Resources::ZERO, self.apps[app].leaf).is_none())
    }

    fn warned_on(&self, node: NodeKey) -> Vec<(Victim, Fate)> {
        let fate = |(app, id)| ((app, id), self.container(app, id).fate);
        let fates = self.containers_on(node).into_iter().map(fate);
        fates.filter(|(_, fate)| matches!(fate, Fate::Warned { .. })).collect()
    }

    /// Cancels the claims that can no longer be met, newest first, and spares whatever the rest do not need.
    pub(super) fn withdraw_needless_warnings(&mut self, node: NodeKey) {
        while let Some(&newest) =
            self.nodes[node].details().reservations.last().filter(|_| !self.claims_fit(node))
        {
            self.cancel_reservation(newest);
        }
        if !self.nodes[node].is_being_cleared() {
            return;
        }
        for (victim, warning) in self.warned_on(node) {
            self.set_fate(victim, Fate::Running);
            if self.claims_fit(node) {
                self.decisions.push(Decision::PreemptionWithdrawn(victim.1));
            } else {
                self.set_fate(victim, warning);
            }
        }
    }

    /// A claim can also be waiting for room in its queue, which comes from other nodes.
    pub(crate) fn review_claims(&mut self) {
        let claims = self.reservations.values().filter(|reservation| reservation.is_claim);
        self.agenda.reserved_nodes.extend(claims.map(|claim| claim.node));
    }

    /// Kills the containers on a node whose time is up, if the reasons for their warning still hold.
    pub(super) fn kill_due(&mut self, node: NodeKey) {
        if !self.nodes.contains_key(node) {
            return;
        }
        let mut takers = BTreeMap::new();
        for (victim, warning) in self.warned_on(node) {
            self.set_fate(victim, Fate::Running);
            let (app, size) = (&self.apps[victim.0], &self.container(victim.0, victim.1).size);
            let taker =
                self.takers_on(node).find(|&(taker, key)| self.may_take(&self.taker(taker, key), app, size));
            match taker {
                Some(taker) => {
                    self.set_fate(victim, warning);
                    takers.insert(victim, self.diagnostics(taker, victim.0));
                }
                None => self.decisions.push(Decision::PreemptionWithdrawn(victim.1)),
            }
        }
        self.withdraw_needless_warnings(node);
        let mut later = Vec::new();
        for (victim, warning) in self.warned_on(node) {
            match warning {
                Fate::Warned { kill_at } if kill_at > self.now => later.push(kill_at),
                _ => {
                    self.set_fate(victim, Fate::Killed);
                    let diagnostics = takers.remove(&victim).unwrap_or_default();
                    self.decisions.push(Decision::Preempted { container: victim.1, diagnostics });
                }
            }
        }
        if let Some(next) = later.into_iter().min() {
            self.agenda.set_timer(Timer::Kill(node), next);
        }
    }

    fn diagnostics(&self, (taker, key): (AppKey, AskKey), victim: AppKey) -> String {
        let (app, victim) = (&self.apps[taker], &self.apps[victim]);
        let (queue, victims_queue) = (&self.queues[app.leaf].path, &self.queues[victim.leaf].path);
        let right = match (self.is_fair(), app.leaf == victim.leaf) {
            (true, _) => {
                format!("is below its share of queue {queue}, while this application was above its own")
            }
            (false, true) => format!("comes first in queue {queue}, by priority or by the user limit"),
            (false, false) => format!(
                "runs in queue {queue}, which is below its guarantee while {victims_queue} was above its own"
            ),
        };
        let size = self.policy.types.describe(&app.asks[&key].shape.charge);
        format!("Container preempted by the scheduler to make room for {size} for {}, which {right}.", app.id)
    }
}
