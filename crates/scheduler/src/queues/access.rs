//! What a queue's ACLs allow a user: to submit, to administer, and to use a priority or a label.

use mohair_model::Sourced;

use super::queue::Queue;
use super::tree::QueueTree;
use crate::keys::{PartitionIndex, QueueKey};
use crate::policy::Acl;
use crate::{LabelError, Rejection};

pub(crate) fn may_submit(tree: &QueueTree, key: QueueKey, user: &str, groups: &[String]) -> bool {
    is_allowed(tree, key, user, groups, |queue| queue.settings.submit_acl.as_ref())
}

pub(crate) fn is_administrator(tree: &QueueTree, key: QueueKey, user: &str, groups: &[String]) -> bool {
    is_allowed(tree, key, user, groups, |queue| queue.settings.administer_acl.as_ref())
}

fn is_allowed(
    tree: &QueueTree,
    key: QueueKey,
    user: &str,
    groups: &[String],
    acl: fn(&Queue) -> Option<&Sourced<Acl>>,
) -> bool {
    let acls = tree.lineage(key).map(|queue| acl(queue).map(|acl| &acl.value));
    !tree.config.policy.acls_enabled || mohair_auth::queue_allows(acls, user, groups)
}

/// An administrator of a queue may submit to it too.
pub(crate) fn check_submit(
    tree: &QueueTree,
    leaf: QueueKey,
    user: &str,
    groups: &[String],
) -> Result<(), Rejection> {
    if may_submit(tree, leaf, user, groups) || is_administrator(tree, leaf, user, groups) {
        return Ok(());
    }
    let nearest = tree.lineage(leaf).find_map(|queue| queue.settings.submit_acl.as_ref());
    let origin = nearest.map_or(&tree[leaf].settings.origin, |acl| &acl.origin).clone();
    Err(Rejection::Forbidden { user: user.to_owned(), queue: tree[leaf].path.clone(), origin })
}

/// The priority that a user gets in a leaf, when they ask for one or leave it to the default.
pub(crate) fn priority(
    tree: &QueueTree,
    leaf: QueueKey,
    user: &str,
    groups: &[String],
    asked: Option<i32>,
) -> Result<i32, Rejection> {
    let queue = &tree[leaf];
    let policy = &tree.config.policy;
    let acls = if policy.acls_enabled { &queue.settings.priority_acls[..] } else { &[] };
    let best =
        acls.iter().filter(|entry| entry.acl.allows(user, groups)).max_by_key(|entry| entry.priority_max);
    let default = best.and_then(|entry| entry.priority_default).unwrap_or(queue.settings.priority_default);
    let priority = asked.unwrap_or(default).min(policy.priority_max);
    if !acls.is_empty() && best.is_none_or(|entry| priority > entry.priority_max) {
        return Err(Rejection::PriorityForbidden {
            user: user.to_owned(),
            queue: queue.path.clone(),
            priority,
        });
    }
    Ok(priority)
}

pub(crate) fn check_label(
    tree: &QueueTree,
    leaf: QueueKey,
    partition: PartitionIndex,
) -> Result<(), LabelError> {
    let queue = &tree[leaf];
    let (label, _) = &tree.partitions[partition];
    match &queue.settings.labels {
        Some(labels) if !queue.settings.may_use(label) => Err(LabelError::Forbidden {
            queue: queue.path.clone(),
            label: label.to_string(),
            origin: labels.origin.clone(),
        }),
        _ => Ok(()),
    }
}
