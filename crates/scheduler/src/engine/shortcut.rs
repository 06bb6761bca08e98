//! Finding the next ask without a climb to the root, when only one leaf has anything that could be served.
//!
//! A pass ends with everybody served who can be. So the next pass usually has one candidate, the application
//! that has just changed. If that gets all it wants, publishing its rank up to the root is wasted work.
//!
//! This is only an optimization: the descent from the root gives the same answer, and the property tests compare
//! both with a plain scan. It shows only in the scheduler's own benchmark, where publishing ranks took about a
//! fifth of the time without it.

use super::refresh;
use crate::apps::App;
use crate::index::{ClassSet, ClassSets};
use crate::keys::{AppKey, UNLABELLED};
use crate::ordering;
use crate::queues::{Queue, QueueTree};
use crate::state::SchedulerState;

/// With more stale applications or queues than this, it is cheaper to publish them than to go through them.
const STALE_MAX: usize = 16;

/// The application whose turn it is among the nodes without a label, and the classes that it could be given.
/// `None` means that only the descent from the root can tell.
pub(super) fn next_app(state: &mut SchedulerState) -> Option<(AppKey, ClassSet)> {
    let SchedulerState { nodes, queues, apps, .. } = &*state;
    let offer = nodes.index().offer(UNLABELLED);
    // Under a maximum, a change in one leaf can make room for others.
    if apps.stale().len().max(queues.stale().len()) > STALE_MAX
        || could_be_served(&queues[queues.root()], offer)
        || stale_queues(queues).any(|queue| queue.partitions[UNLABELLED].is_restricted)
    {
        return None;
    }
    // Whoever could be served does not show at the root, so they are stale or wait in a stale queue.
    let (app, wants) = if stale_queues(queues).any(|queue| could_be_served(queue, offer)) {
        refresh::publish_apps(state);
        best_in_only_leaf(state, offer)?
    } else {
        best_stale_app(state, offer)?
    };
    Some((app.key, wants.shared(offer)))
}

fn stale_queues(queues: &QueueTree) -> impl Iterator<Item = &Queue> {
    let stale = queues.stale().iter().filter(|&&(_, partition)| partition == UNLABELLED);
    stale.filter_map(|&(key, _)| queues.get(key))
}

fn could_be_served(queue: &Queue, offer: ClassSets) -> bool {
    let own = &queue.partitions[UNLABELLED];
    !own.all_users_parked && own.waiting_classes().meets(offer)
}

/// The best-ranked stale application that could be served, and what it wants, if all such share one leaf.
fn best_stale_app(state: &SchedulerState, offer: ClassSets) -> Option<(&App, ClassSets)> {
    let SchedulerState { queues, apps, .. } = state;
    let rank = |app| ordering::app_rank(queues, app, UNLABELLED);
    let stale = apps.stale().iter().filter(|&&(_, partition)| partition == UNLABELLED);
    let mut best: Option<(&App, ClassSets)> = None;
    for app in stale.filter_map(|&(key, _)| apps.get(key)) {
        let wants = refresh::wants(state, app, UNLABELLED);
        match best {
            _ if !wants.meets(offer) || queues[(app.leaf, UNLABELLED)].all_users_parked => {}
            Some((other, _)) if other.leaf != app.leaf => return None,
            Some((other, _)) if rank(other) < rank(app) => {}
            _ => best = Some((app, wants)),
        }
    }
    best
}

/// The best-ranked application of the stale leaf that could be served, and what it wants, if there is only one.
fn best_in_only_leaf(state: &SchedulerState, offer: ClassSets) -> Option<(&App, ClassSets)> {
    let queues = &state.queues;
    let mut leaves = stale_queues(queues).filter(|queue| could_be_served(queue, offer));
    let leaf = leaves.next().filter(|_| leaves.next().is_none())?;
    let app = &state.apps[queues.best_in_leaf(leaf.key, UNLABELLED, offer)?];
    Some((app, queues.published_for_app(leaf.key, UNLABELLED, app.partitions[UNLABELLED].slot)))
}
