//! Who may take what from whom. Amounts are as they will be once the preemptions under way are done.

use std::time::Duration;

use mohair_model::{Resources, Timestamp};

use crate::policy::Order;
use crate::state::{App, AppKey, AskKey, Column, Part, QueueKey, Scheduler};

/// An application's wish for one more container, which is already in the books as claimed.
#[derive(Clone, Debug)]
pub(super) struct Taker {
    pub app: AppKey,
    pub key: AskKey,
    pub part: Part,
    pub charge: Resources,
    pub need: Resources,
}

impl Scheduler {
    pub(super) fn taker(&self, app: AppKey, key: AskKey) -> Taker {
        let ask = &self.apps[app].asks[&key];
        Taker {
            app,
            key,
            part: ask.partition,
            charge: ask.shape.charge.clone(),
            need: ask.shape.need.clone(),
        }
    }

    /// Notes since when each Fair application has had less than it is owed.
    pub(super) fn note_starvation(&mut self) {
        for key in Vec::from_iter(self.apps.keys()) {
            let (app, now) = (&self.apps[key], self.now);
            let asking = || (0..self.partitions.len()).filter(|&part| app.is_asking(part));
            let below_share =
                asking().any(|part| self.is_below_share(app, part, &app.seats[part].books[Column::Used]));
            let below_minimum = asking().any(|part| {
                self.is_below_minimum(app.leaf, part, &self.lane(app.leaf, part).books[Column::Used])
            });
            let app = &mut self.apps[key];
            app.below_share_since = below_share.then(|| app.below_share_since.unwrap_or(now));
            app.below_minimum_since = below_minimum.then(|| app.below_minimum_since.unwrap_or(now));
        }
    }

    fn is_below_share(&self, app: &App, part: Part, held: &Resources) -> bool {
        let threshold = self.queues[app.leaf].settings.fair_preemption.share_threshold.unwrap_or(0.5);
        self.is_below(app.leaf, part, held, &self.math.scale_down(&self.app_share(app, part), threshold))
    }

    fn is_below_minimum(&self, leaf: QueueKey, part: Part, held: &Resources) -> bool {
        self.is_below(leaf, part, held, &self.lane(leaf, part).guarantee)
    }

    /// Whether an application is owed more, not counting `claimed`, which is already in its books.
    pub(super) fn is_starved(&self, app: &App, part: Part, claimed: &Resources) -> bool {
        let in_leaf = &self.lane(app.leaf, part).books.settled() - claimed;
        if !self.is_fair() {
            return self
                .math
                .compare(&in_leaf, &self.lane(app.leaf, part).guarantee, &self.partitions[part].total)
                .is_lt();
        }
        let timeouts = self.queues[app.leaf].settings.fair_preemption;
        let has_waited = |since: Option<Timestamp>, timeout: Option<Duration>| {
            since.zip(timeout).is_some_and(|(since, timeout)| self.now >= since + timeout)
        };
        (has_waited(app.below_minimum_since, timeouts.below_minimum_for)
            && self.is_below_minimum(app.leaf, part, &in_leaf))
            || (has_waited(app.below_share_since, timeouts.below_share_for)
                && self.is_below_share(app, part, &(&app.seats[part].books.settled() - claimed)))
    }

    /// Whether applications of one Capacity leaf may take from each other just now.
    pub(super) fn preempts_within(&self, leaf: QueueKey, part: Part) -> bool {
        let rules = self.policy.preemption.as_ref().and_then(|rules| rules.within_queue.as_ref());
        let used = self.utilization(self.lane(leaf, part), &self.partitions[part].total);
        self.queues[leaf].settings.preemptable_within != Some(false)
            && rules.is_some_and(|rules| used >= rules.utilization_min)
    }

    pub(super) fn may_take(&self, taker: &Taker, victim: &App, size: &Resources) -> bool {
        let (app, part) = (&self.apps[taker.app], taker.part);
        if victim.id == app.id
            || !victim.has_attempt()
            || self.queues[victim.leaf].settings.preemptable == Some(false)
        {
            return false;
        }
        if self.is_fair() {
            let left = &victim.seats[part].books.settled() - size;
            self.is_starved(app, part, &taker.charge)
                && !self.is_below(victim.leaf, part, &left, &self.app_share(victim, part))
        } else if victim.leaf == app.leaf {
            self.preempts_within(app.leaf, part) && self.outranks_within(taker, victim, size)
        } else {
            self.is_starved(app, part, &taker.charge) && self.has_borrowed(taker, victim.leaf, size)
        }
    }

    /// The victim's side of the tree is above its guarantees. It may end up just below them only if the taker
    /// stays within its own, so that a container is never taken back and forth.
    fn has_borrowed(&self, taker: &Taker, victim: QueueKey, size: &Resources) -> bool {
        let (leaf, part) = (self.apps[taker.app].leaf, taker.part);
        let against_guarantee = |queue, less: &Resources| {
            let lane = self.lane(queue, part);
            self.math.compare(&(&lane.books.settled() - less), &lane.guarantee, &self.partitions[part].total)
        };
        let stays_within = against_guarantee(leaf, &Resources::ZERO).is_le();
        let mut victims_side =
            self.lineage(victim).take_while(|&queue| self.lineage(leaf).all(|own| own != queue));
        victims_side.all(|queue| {
            against_guarantee(queue, &Resources::ZERO).is_gt()
                && (stays_within || against_guarantee(queue, size).is_ge())
        })
    }

    fn outranks_within(&self, taker: &Taker, victim: &App, size: &Resources) -> bool {
        let (app, part) = (&self.apps[taker.app], taker.part);
        let by_priority = self.queues[app.leaf].order == Order::Fifo;
        let rules = self.policy.preemption.as_ref().and_then(|rules| rules.within_queue.as_ref());
        let priority_first = by_priority && rules.is_some_and(|rules| rules.priority_first);
        if victim.user == app.user || (priority_first && victim.priority != app.priority) {
            return by_priority && victim.priority < app.priority;
        }
        let against_limit = |app: &App, less: &Resources| {
            let held = &self.users[app.user].seats[part].books.settled() - less;
            Some(self.math.compare(
                &held,
                &self.user_limit(app.leaf, part, app.user)?,
                &self.partitions[part].total,
            ))
        };
        against_limit(app, &taker.charge).is_some_and(|order| order.is_lt())
            && against_limit(victim, size).is_some_and(|order| order.is_ge())
    }
}
