//! Describes the queues as Hadoop's FairScheduler does.

use mohair_scheduler::QueueView;
use mohair_web::{Fields, Value, fields};

use super::queues::Queues;
use mohair_manager::reports::{policy_name, running_max};

pub fn describe(queues: &Queues) -> Fields {
    fields! { "type": Value::Subclass("fairScheduler"), "rootQueue": queue(queues.root(), queues) }
}

fn queue(view: &QueueView, queues: &Queues) -> Fields {
    let share = &view.shares[0];
    let containers = queues.containers(view);
    let demand = (&share.used + &share.pending).each_min(&share.maximum);
    fields! {
        "type": view.is_leaf.then_some(Value::Subclass("fairSchedulerLeafQueueInfo")),
        "maxApps": running_max(view),
        "minResources": queues.resource(&share.guarantee),
        "maxResources": queues.resource(&share.maximum.each_min(&queues.total)),
        "usedResources": queues.resource(&share.used),
        "amUsedResources": queues.resource(&share.masters_used),
        "amMaxResources": queues.resource(&share.masters_max.clone().unwrap_or_default()),
        "demandResources": queues.resource(&demand),
        "steadyFairResources": queues.resource(&share.steady_share),
        "fairResources": queues.resource(&share.fair_share),
        "clusterResources": queues.resource(&queues.total),
        "reservedResources": queues.resource(&share.reserved),
        "maxContainerAllocation": queues.resource(&view.container_max),
        "pendingContainers": containers.pending,
        "allocatedContainers": containers.allocated,
        "reservedContainers": containers.reserved,
        "queueName": &view.path,
        "schedulingPolicy": policy_name(view),
        "preemptable": view.settings.preemptable != Some(false),
        "childQueues": queues.children(view, queue),
        "numPendingApps": view.is_leaf.then_some(view.pending_applications),
        "numActiveApps": view.is_leaf.then_some(view.active_applications),
    }
}
