//! Replacing the policy under running applications.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::{Queue, QueueKey, Scheduler};
use crate::ReloadError;
use crate::policy::{Policy, QueuePolicy};
use crate::rules::Arithmetic;

impl Scheduler {
    /// Puts a new policy in force. Containers keep running, even where they pass the new limits.
    pub fn reconfigure(&mut self, policy: Policy) -> Result<(), ReloadError> {
        let math = Arithmetic::of(&policy);
        if discriminant(&policy.mode) != discriminant(&self.policy.mode) {
            return Err(ReloadError::NeedsRestart("the scheduler"));
        } else if policy.types != self.policy.types {
            return Err(ReloadError::NeedsRestart("the resource types"));
        } else if math.calculator != self.math.calculator {
            return Err(ReloadError::NeedsRestart("the resource calculator"));
        }
        for key in self.tree_order().into_iter().rev() {
            self.check_survives(&self.queues[key], &policy.root)?;
        }
        // They were made under the old limits. The next round makes again those that still hold.
        for reservation in Vec::from_iter(self.reservations.keys()) {
            self.cancel_reservation(reservation);
        }
        self.started_up = self.started + policy.sizing.shrink_to_nodes_after;
        (self.policy, self.math) = (policy, math);
        self.shapes.clear();
        self.install_tree();
        for app in Vec::from_iter(self.apps.keys()) {
            self.adopt_queue_defaults(app);
        }
        self.agenda.all_nodes = true;
        self.agenda.queued_may_run = true;
        self.refresh_limits();
        Ok(())
    }

    fn check_survives(&self, queue: &Queue, root: &QueuePolicy) -> Result<(), ReloadError> {
        if queue.residents == 0 || queue.parent.is_none() {
            return Ok(());
        }
        let mut nearest = root;
        for name in queue.path.split('.').skip(1) {
            let Some(child) = nearest.children.iter().find(|child| child.name == name) else {
                // Fair keeps a queue that has left the file, as if it had been made on demand.
                let is_parent = !nearest.is_leaf() || std::ptr::eq(nearest, root);
                let stays = if self.is_fair() {
                    is_parent
                } else {
                    queue.made_on_demand && nearest.on_demand.is_some()
                };
                return if stays { Ok(()) } else { Err(ReloadError::QueueInUse(queue.path.clone())) };
            };
            nearest = child;
        }
        let loses_children = nearest.is_leaf() && !queue.is_leaf();
        let gains_children = !nearest.is_leaf() && queue.is_leaf();
        if loses_children || gains_children {
            Err(ReloadError::KindChanged(queue.path.clone()))
        } else {
            Ok(())
        }
    }

    /// Makes the tree match the policy. Undeclared queues stay only while they have residents.
    pub(super) fn install_tree(&mut self) {
        let mut declared = BTreeSet::new();
        self.root = self.install_subtree(None, &self.policy.root.clone(), &mut declared);
        let undeclared: Vec<_> =
            self.tree_order().into_iter().filter(|key| !declared.contains(key)).collect();
        for &key in undeclared.iter().rev() {
            if self.queues[key].residents == 0 {
                self.remove_queue(key);
            }
        }
        for key in undeclared {
            let Some(queue @ &Queue { parent: Some(parent), .. }) = self.queues.get(key) else { continue };
            let template =
                self.template(parent, queue.is_leaf()).unwrap_or_else(|| QueuePolicy::clone(&queue.settings));
            let name = queue.settings.name.clone();
            self.install_queue(Some(parent), &name, &template);
            self.queues[key].made_on_demand = true;
        }
    }

    fn install_subtree(
        &mut self,
        parent: Option<QueueKey>,
        given: &QueuePolicy,
        declared: &mut BTreeSet<QueueKey>,
    ) -> QueueKey {
        let key = self.install_queue(parent, if parent.is_some() { &given.name } else { "root" }, given);
        declared.insert(key);
        for (position, child) in (0..).zip(&given.children) {
            let child = self.install_subtree(Some(key), child, declared);
            self.queues[child].position = position;
        }
        // Declared children come first, in the file's order.
        let mut children = std::mem::take(&mut self.queues[key].children);
        children.sort_by_key(
            |&child| if declared.contains(&child) { self.queues[child].position } else { u64::MAX },
        );
        self.queues[key].children = children;
        key
    }
}
