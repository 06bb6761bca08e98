//! Making the queue tree match a policy, under running applications.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::queue::Queue;
use super::routing;
use super::tree::QueueTree;
use crate::ReloadError;
use crate::config::Config;
use crate::keys::QueueKey;
use crate::policy::QueuePolicy;

/// Checks that every queue with applications would still be there, and of the same kind, under a new `root`.
pub(crate) fn check(tree: &QueueTree, root: &QueuePolicy) -> Result<(), ReloadError> {
    let bottom_up = tree.top_down().into_iter().rev().map(|key| &tree[key]);
    let mut in_use = bottom_up.filter(|queue| queue.app_counts.all > 0 && queue.parent.is_some());
    in_use.try_for_each(|queue| check_survives(&tree.config, queue, root))
}

fn check_survives(config: &Config, queue: &Queue, root: &QueuePolicy) -> Result<(), ReloadError> {
    let mut nearest = root;
    for name in queue.path.split('.').skip(1) {
        let Some(child) = nearest.children.iter().find(|child| child.name == name) else {
            // A queue that is no longer declared stays if it could have been made on demand.
            let stays = if config.conventions.undeclared_queue.is_some() {
                !nearest.is_leaf() || std::ptr::eq(nearest, root)
            } else {
                queue.made_on_demand && nearest.on_demand.is_some()
            };
            return if stays { Ok(()) } else { Err(ReloadError::QueueInUse(queue.path.clone())) };
        };
        nearest = child;
    }
    if nearest.is_leaf() == queue.is_leaf() {
        Ok(())
    } else {
        Err(ReloadError::KindChanged(queue.path.clone()))
    }
}

/// Makes the tree match the policy in `config`. An undeclared queue stays only if it has applications.
pub(crate) fn install(tree: &mut QueueTree, config: &Arc<Config>) {
    tree.config = config.clone();
    let mut declared = BTreeSet::new();
    tree.root = install_subtree(tree, None, &config.policy.root, &mut declared);
    let undeclared: Vec<_> = tree.top_down().into_iter().filter(|key| !declared.contains(key)).collect();
    for &key in undeclared.iter().rev() {
        if tree[key].app_counts.all == 0 {
            tree.remove(key);
        }
    }
    for key in undeclared {
        let Some(queue @ &Queue { parent: Some(parent), .. }) = tree.get(key) else { continue };
        let template = routing::template(tree, parent, queue.is_leaf());
        let settings = template.unwrap_or_else(|| QueuePolicy::clone(&queue.settings));
        let name = queue.settings.name.clone();
        tree.install(Some(parent), &name, &settings);
        tree.queues[key].made_on_demand = true;
    }
}

fn install_subtree(
    tree: &mut QueueTree,
    parent: Option<QueueKey>,
    given: &QueuePolicy,
    declared: &mut BTreeSet<QueueKey>,
) -> QueueKey {
    let key = tree.install(parent, if parent.is_some() { &given.name } else { "root" }, given);
    declared.insert(key);
    for (position, child) in (0..).zip(&given.children) {
        let child = install_subtree(tree, Some(key), child, declared);
        tree.queues[child].position = position;
    }
    // Declared children come first, in the order of the file.
    let mut children = std::mem::take(&mut tree.queues[key].children);
    children.sort_by_key(|&child| if declared.contains(&child) { tree[child].position } else { u64::MAX });
    tree.queues[key].children = children;
    key
}
