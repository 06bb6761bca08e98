//! Adding a container to every total that counts it, and taking it away.

use std::sync::Arc;

use mohair_model::{ContainerId, ContainerSize};

use super::{asks, reserve};
use crate::containers::{Container, ContainerState};
use crate::counters::signed;
use crate::keys::{AppKey, NodeKey, PartitionIndex};
use crate::state::SchedulerState;
use crate::usage::UsageKind;
use crate::{Decision, prefetch};

pub(crate) fn add(state: &mut SchedulerState, container: &Container) {
    state.containers.insert(container);
    state.nodes.take(container.node, &container.size, container.is_master);
    count(state, container, 1);
}

/// Returns the container, or `None` if the application has no such container.
pub(crate) fn remove(state: &mut SchedulerState, app: AppKey, id: ContainerId) -> Option<Container> {
    prefetch::release(state, app, id);
    asks::close_increase(state, app, id);
    let container = state.containers.remove(app, id)?;
    state.nodes.release(container.node, &container.size, container.is_master);
    count(state, &container, -1);
    Some(container)
}

/// Charges a container a new size, and tells the caller of the scheduler.
pub(crate) fn set_size(state: &mut SchedulerState, app: AppKey, id: ContainerId, size: Arc<ContainerSize>) {
    if let Some(before) = remove(state, app, id) {
        add(state, &Container { size: size.charged.clone(), ..before });
        state.decisions.push(Decision::Resized { container: id, size });
    }
}

/// Records how far preemption has gone with a container. Only the `app` and the `id` of `container` are read.
pub(super) fn set_state(state: &mut SchedulerState, container: &Container, new_state: ContainerState) {
    let Some(before) = state.containers.remove(container.app, container.id) else { return };
    let was_preempting = before.is_preempting();
    let after = Container { state: new_state, ..before };
    state.containers.insert(&after);
    count_preempting(state, &after, i32::from(after.is_preempting()) - i32::from(was_preempting));
}

/// Moves a node to another partition, along with the charges for its containers.
pub(crate) fn move_node(state: &mut SchedulerState, node: NodeKey, partition: PartitionIndex) {
    if state.nodes[node].partition == partition {
        return;
    }
    reserve::cancel_all_on(state, node);
    let containers = state.containers.on(node);
    for container in &containers {
        asks::close_increase(state, container.app, container.id);
        count(state, container, -1);
    }
    state.nodes.set_partition(node, partition);
    containers.iter().for_each(|container| count(state, container, 1));
}

/// Counts a container in or out of the totals of its application, its user and its queues.
fn count(state: &mut SchedulerState, container: &Container, sign: i32) {
    let &Container { app, node, ref size, is_master, .. } = container;
    if !is_master {
        state.apps.count_worker(app, node, size, sign);
    }
    if container.is_preempting() {
        count_preempting(state, container, sign);
    }
    let amount = &signed(size, sign);
    state.apps.charge(&mut state.queues, app, state.nodes[node].partition, UsageKind::Charged, amount);
}

fn count_preempting(state: &mut SchedulerState, container: &Container, sign: i32) {
    let amount = container.size.times(sign.into());
    let partition = state.nodes[container.node].partition;
    state.nodes.add_preempting(container.node, &amount);
    state.apps.charge(&mut state.queues, container.app, partition, UsageKind::Preempting, &amount);
}
