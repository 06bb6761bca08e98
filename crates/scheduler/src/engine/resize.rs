//! Working out every queue's amounts again, when the cluster's size or the tree has changed.

use std::time::Duration;

use mohair_model::Resources;

use super::Timer;
use crate::state::{Part, QueueKey, Scheduler};

/// That visits every queue and all that waits. So from either of these sizes on, nodes that change in quick
/// succession are counted together, as if they had come up to [`COUNT_PAUSE`] later.
const MANY_NODES: u32 = 100;
const MANY_ASKS: u64 = 1000;
const COUNT_PAUSE: Duration = Duration::from_millis(50);

impl Scheduler {
    pub(crate) fn refresh_limits(&mut self) {
        if std::mem::take(&mut self.agenda.limits) || self.is_count_due() {
            self.count_nodes();
            let queues = self.tree_order();
            queues.iter().for_each(|&queue| self.refresh_members(queue));
            (0..self.partitions.len()).for_each(|part| self.size_partition(&queues, part));
            for queue in queues {
                if !self.queues[queue].apps.is_empty() {
                    self.wake_askers(queue);
                    (0..self.partitions.len()).for_each(|part| self.mark_lane_stale(queue, part));
                }
            }
            self.rooms_held = 0;
            self.agenda.recheck_masters();
            self.agenda.fair_shares = self.is_fair();
        }
        if std::mem::take(&mut self.agenda.fair_shares) {
            self.refresh_fair_shares();
        }
    }

    /// Sets a timer for a count that is needed and not yet due.
    fn is_count_due(&mut self) -> bool {
        if self.agenda.uncounted_nodes.is_empty() {
            return false;
        }
        let due_at = self.agenda.counted_at + COUNT_PAUSE;
        let counted: u32 = self.partitions.iter().map(|partition| partition.node_count).sum();
        let is_due = (counted < MANY_NODES && self.open_asks < MANY_ASKS) || self.now >= due_at;
        if !is_due {
            self.agenda.keep_timer(Timer::NodeCount, due_at);
        }
        is_due
    }

    fn count_nodes(&mut self) {
        for key in std::mem::take(&mut self.agenda.uncounted_nodes) {
            self.agenda.counted_at = self.now;
            if let Some(node) = self.nodes.get_mut(key) {
                node.is_counted = true;
                self.agenda.nodes.push(key);
            }
        }
        for partition in &mut self.partitions {
            (partition.node_count, partition.total) = partition.add_up_nodes();
        }
    }

    /// Numbers a queue's children for breaking ties, and weighs its users.
    fn refresh_members(&mut self, key: QueueKey) {
        let mut children = self.queues[key].children.clone();
        if self.is_fair() {
            children.sort_by_key(|&child| &self.queues[child].path);
        }
        (0..).zip(children).for_each(|(position, child)| self.queues[child].position = position);
        let queue = &mut self.queues[key];
        queue.active_weight = 0.0;
        for (name, &user) in &queue.users {
            let (user, limits) = (&mut self.users[user], queue.settings.users.as_ref());
            user.weight = limits.and_then(|limits| limits.weights.get(&**name)).copied().unwrap_or(1.0);
            queue.active_weight += if user.is_active { user.weight.into() } else { 0.0 };
        }
    }

    fn size_partition(&mut self, queues: &[QueueKey], part: Part) {
        let partition = &self.partitions[part];
        for queue in self.queues.values_mut() {
            queue.lanes[part].accessible = queue.settings.may_use(&partition.label);
        }
        let (root, total) = (&mut self.queues[self.root].lanes[part], partition.total.clone());
        (root.guarantee, root.maximum, root.steady_share) = (total.clone(), total.clone(), total);
        (root.fraction, root.maximum_fraction) = (1.0, Some(1.0));
        for &queue in queues {
            if self.is_fair() {
                self.size_fair_queue(queue, part);
            } else {
                self.size_capacity_children(queue, part);
            }
            let limit = self.own_limit(queue, part);
            let users = self.queues[queue].settings.users.as_ref();
            let user_rule =
                users.map(|users| self.user_rule(queue, part, users.percent_min.value, users.factor.value));
            let is_restricted_above =
                self.queues[queue].parent.is_some_and(|key| self.lane(key, part).is_restricted);
            let lane = &mut self.queues[queue].lanes[part];
            lane.is_restricted = is_restricted_above || limit.is_some() || !lane.accessible;
            (lane.limit, lane.user_rule, lane.held_for) = (limit, user_rule, None);
            self.add_up_user_shares(queue, part);
        }
        for &queue in if self.is_fair() { queues } else { &[] } {
            let shares = self.fair_division(queue, part, &self.lane(queue, part).steady_share, true);
            for (child, share) in self.queues[queue].children.clone().into_iter().zip(shares) {
                self.queues[child].lanes[part].steady_share = share;
            }
        }
    }

    fn own_limit(&self, queue: QueueKey, part: Part) -> Option<Resources> {
        let maximum = &self.lane(queue, part).maximum;
        let above = self.queues[queue]
            .parent
            .map_or(&self.partitions[part].total, |key| &self.lane(key, part).maximum);
        let rounded = if self.is_fair() { maximum.clone() } else { self.math.round_down(maximum) };
        let binds = |resource| maximum.get(resource) < above.get(resource);
        let limit = |resource| if binds(resource) { rounded.get(resource) } else { i64::MAX };
        (0..self.math.width).any(binds).then(|| Resources::from_fn(self.math.width, limit))
    }

    fn refresh_fair_shares(&mut self) {
        let queues = self.tree_order();
        for part in 0..self.partitions.len() {
            self.queues[self.root].lanes[part].fair_share = self.partitions[part].total.clone();
            for &queue in &queues {
                let shares = self.fair_division(queue, part, &self.lane(queue, part).fair_share, false);
                for (child, share) in self.queues[queue].children.clone().into_iter().zip(shares) {
                    if std::mem::replace(&mut self.queues[child].lanes[part].fair_share, share.clone())
                        != share
                    {
                        self.mark_leaf_changed(child, true);
                    }
                }
            }
        }
    }
}
