//! Describes the queues as Hadoop's CapacityScheduler does.

use std::time::Duration;

use mohair_model::{MEMORY, Resources, Sourced};
use mohair_scheduler::policy::{Amount, Amounts, Order};
use mohair_scheduler::{Acl, QueueView, ShareView, UserView};
use mohair_web::{Fields, Value, fields};

use super::queues::Queues;
use super::values::{Usage, usages};
use mohair_manager::reports::running_max;

const NONE: &Resources = &Resources::ZERO;

pub fn describe(queues: &Queues) -> Fields {
    let root = queues.root();
    let own = fields! {
        "queueCapacityVectorInfo": vector(root, &root.shares[0], queues),
        "health": health(queues),
    };
    fields! { "type": Value::Subclass("capacityScheduler") }.and(any_queue(root, queues)).and(own)
}

/// The fields that the root has in common with the other queues.
fn any_queue(view: &QueueView, queues: &Queues) -> Fields {
    let share = &view.shares[0];
    let settings = &view.settings;
    let mode = match configured(view, share, MEMORY) {
        Amount::Absolute(_) => "absolute",
        Amount::Percent(_) => "percentage",
        Amount::Weight(_) => "weight",
    };
    let order = match settings.order {
        Order::Utilization => "utilization",
        Order::PriorityUtilization => "priority-utilization",
        Order::Fifo => "fifo",
        Order::Fair | Order::Drf => "fair",
    };
    let partitions = view.shares.iter().map(|share| partition(view, share, queues));
    fields! {
        "queuePath": &view.path,
        "queueName": view.path.rsplit('.').next(),
        "capacity": 100.0 * share.capacity,
        "usedCapacity": 100.0 * share.used_capacity,
        "maxCapacity": 100.0 * share.maximum_capacity,
        "maxParallelApps": running_max(view),
        "isAbsoluteResource": mode == "absolute",
        "queues": queues.children(view, child),
        "capacities": fields! { "queueCapacitiesByPartition": Value::list(partitions) },
        "maximumAllocation": queues.resource(&view.container_max),
        "queueAcls": acls(view),
        "queuePriority": settings.priority,
        "orderingPolicyInfo": order,
        "mode": mode,
        "queueType": if view.is_leaf { "leaf" } else { "parent" },
        "creationMethod": if view.made_on_demand { "dynamicFlexible" } else { "static" },
        "autoCreationEligibility": if settings.on_demand.is_some() { "flexible" } else { "off" },
        "autoQueueTemplateProperties": Fields::default(),
        "autoQueueParentTemplateProperties": Fields::default(),
        "autoQueueLeafTemplateProperties": Fields::default(),
    }
    .and(weights(view, share))
}

fn child(view: &QueueView, queues: &Queues) -> Fields {
    let share = &view.shares[0];
    let settings = &view.settings;
    let containers = queues.containers(view);
    let by_partition = view.shares.iter().map(|share| {
        let limit = share.masters_max.as_ref().unwrap_or(NONE);
        let masters = view.is_leaf.then_some([&share.masters_used, limit, limit]);
        Usage {
            label: &share.label,
            used: &share.used,
            reserved: &share.reserved,
            pending: &share.pending,
            masters,
        }
    });
    let labels = settings.labels.as_ref().map_or(Value::list(["*"]), |labels| Value::list(&labels.value));
    let own = fields! {
        "absoluteCapacity": 100.0 * share.absolute_capacity,
        "absoluteMaxCapacity": 100.0 * share.absolute_maximum_capacity,
        "absoluteUsedCapacity": 100.0 * share.absolute_used_capacity,
        "numApplications": view.active_applications + view.pending_applications,
        "state": if settings.stopped.is_some() { "STOPPED" } else { "RUNNING" },
        "resourcesUsed": queues.resource(&share.used),
        "hideReservationQueues": false,
        "nodeLabels": labels,
        "allocatedContainers": containers.allocated,
        "reservedContainers": containers.reserved,
        "pendingContainers": containers.pending,
        "resources": usages(by_partition, &queues.types),
        "minEffectiveCapacity": queues.resource(&share.guarantee),
        "maxEffectiveCapacity": queues.resource(&share.maximum),
        "autoCreateChildQueueEnabled": settings.on_demand.is_some(),
        "leafQueueTemplate": Fields::default(),
    };
    let class = view.is_leaf.then_some(Value::Subclass("capacitySchedulerLeafQueueInfo"));
    let all = fields! { "type": class }.and(any_queue(view, queues)).and(own);
    if view.is_leaf { all.and(leaf(view, queues)) } else { all }
}

fn leaf(view: &QueueView, queues: &Queues) -> Fields {
    let share = &view.shares[0];
    let settings = &view.settings;
    let limits = settings.users.as_ref();
    let masters_max = share.masters_max.as_ref().unwrap_or(NONE);
    let preempts = queues.preempts && settings.preemptable != Some(false);
    let preempts_within = preempts && queues.preempts_within && settings.preemptable_within != Some(false);
    let seconds =
        |time: Option<Option<Duration>>| time.flatten().map_or(-1, |time| time.as_secs().cast_signed());
    let unlimited = i32::MAX.cast_unsigned();
    fields! {
        "numActiveApplications": view.active_applications,
        "numPendingApplications": view.pending_applications,
        "numContainers": queues.containers(view).allocated,
        "maxApplications": view.applications_max.unwrap_or(unlimited),
        "maxApplicationsPerUser": view.applications_max_per_user.unwrap_or(unlimited),
        "userLimit": limits.map_or(100.0, |limits| limits.percent_min.value),
        "users": fields! { "user": Value::list(share.users.iter().map(|view_of_user| user(view_of_user, view, queues))) },
        "userLimitFactor": limits.map_or(-1.0, |limits| limits.factor.value),
        "configuredMaxAMResourceLimit": master_fraction(view, share),
        "AMResourceLimit": queues.resource(masters_max),
        "usedAMResource": queues.resource(&share.masters_used),
        "userAMResourceLimit": queues.resource(masters_max),
        "preemptionDisabled": !preempts,
        "intraQueuePreemptionDisabled": !preempts_within,
        "defaultNodeLabelExpression": settings.label_default.as_ref().map(|label| &label.value),
        "defaultPriority": settings.priority_default,
        "isAutoCreatedLeafQueue": view.made_on_demand,
        "maxApplicationLifetime": seconds(settings.lifetime_max),
        "defaultApplicationLifetime": seconds(settings.lifetime_default),
    }
}

fn user(user: &UserView, view: &QueueView, queues: &Queues) -> Fields {
    let by_partition = view.shares.iter().filter_map(|share| {
        let own = share.users.iter().find(|other| other.name == user.name)?;
        let masters = Some([&own.masters_used, share.masters_max.as_ref().unwrap_or(NONE), NONE]);
        Some(Usage { label: &share.label, used: &own.used, reserved: NONE, pending: NONE, masters })
    });
    let weight = view.settings.users.as_ref().and_then(|limits| limits.weights.get(&*user.name));
    fields! {
        "username": &user.name,
        "resourcesUsed": queues.resource(&user.used),
        "numPendingApplications": user.pending_applications,
        "numActiveApplications": user.active_applications,
        "AMResourceUsed": queues.resource(&user.masters_used),
        "userResourceLimit": queues.resource(user.limit.as_ref().unwrap_or(&view.shares[0].maximum)),
        "resources": usages(by_partition, &queues.types),
        "userWeight": weight.copied().unwrap_or(1.0),
        "isActive": user.active_applications > 0,
    }
}

fn partition(view: &QueueView, share: &ShareView, queues: &Queues) -> Fields {
    let written = view.settings.shares.get(&*share.label);
    let absolute = |amounts: Option<&Sourced<Amounts>>| {
        let amount =
            |index| if let Some(Amount::Absolute(amount)) = amount_in(amounts, index) { amount } else { 0 };
        queues.resource(&Resources::from_fn(queues.types.count(), amount))
    };
    fields! {
        "partitionName": &share.label,
        "queueCapacityVectorInfo": vector(view, share, queues),
        "capacity": 100.0 * share.capacity,
        "usedCapacity": 100.0 * share.used_capacity,
        "maxCapacity": 100.0 * share.maximum_capacity,
        "absoluteCapacity": 100.0 * share.absolute_capacity,
        "absoluteUsedCapacity": 100.0 * share.absolute_used_capacity,
        "absoluteMaxCapacity": 100.0 * share.absolute_maximum_capacity,
        "maxAMLimitPercentage": if view.is_leaf { 100.0 * master_fraction(view, share) } else { 0.0 },
        "configuredMinResource": absolute(written.and_then(|share| share.guarantee.as_ref())),
        "configuredMaxResource": absolute(written.and_then(|share| share.maximum.as_ref())),
        "effectiveMinResource": queues.resource(&share.guarantee),
        "effectiveMaxResource": queues.resource(&share.maximum),
    }
    .and(weights(view, share))
}

fn amount_in(amounts: Option<&Sourced<Amounts>>, index: usize) -> Option<Amount> {
    match &amounts?.value {
        Amounts::Uniform(amount) => Some(*amount),
        Amounts::Each(amounts) => amounts.get(&index).copied(),
    }
}

/// A queue's guarantee of one resource type, as the queue file gives it.
fn configured(view: &QueueView, share: &ShareView, index: usize) -> Amount {
    let written = view.settings.shares.get(&*share.label).and_then(|share| share.guarantee.as_ref());
    amount_in(written, index).unwrap_or(Amount::Percent(if view.depth == 0 { 100.0 } else { 0.0 }))
}

fn weights(view: &QueueView, share: &ShareView) -> Fields {
    let (weight, normalized) = match configured(view, share, MEMORY) {
        Amount::Weight(weight) => (weight, share.capacity),
        _ => (-1.0, 0.0),
    };
    fields! { "weight": weight, "normalizedWeight": normalized }
}

fn vector(view: &QueueView, share: &ShareView, queues: &Queues) -> Fields {
    let amounts = queues.types.iter().map(|(index, kind)| match configured(view, share, index) {
        Amount::Absolute(amount) => (kind.name(), format!("{}.0", kind.whole(amount))),
        Amount::Percent(percent) => (kind.name(), format!("{percent:?}%")),
        Amount::Weight(weight) => (kind.name(), format!("{weight:?}w")),
    });
    let amounts: Vec<_> = amounts.collect();
    let pairs: Vec<_> = amounts.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
    let entries =
        amounts.into_iter().map(|(name, amount)| fields! { "resourceName": name, "resourceValue": amount });
    fields! {
        "configuredCapacityVector": format!("[{}]", pairs.join(",")),
        "capacityVectorEntries": Value::list(entries),
    }
}

fn master_fraction(view: &QueueView, share: &ShareView) -> f32 {
    let in_partition =
        view.settings.shares.get(&*share.label).and_then(|share| share.master_fraction.as_ref());
    in_partition.or(view.settings.master_fraction.as_ref()).map_or(1.0, |fraction| fraction.value)
}

fn acls(view: &QueueView) -> Fields {
    let settings = &view.settings;
    let unset = if view.depth == 0 { Acl::everyone() } else { Acl::default() };
    let entry = |kind, acl: &Option<Sourced<Acl>>| {
        let acl = acl.as_ref().map_or(&unset, |acl| &acl.value);
        fields! { "accessType": kind, "accessControlList": acl.to_string() }
    };
    let acls =
        [entry("ADMINISTER_QUEUE", &settings.administer_acl), entry("SUBMIT_APP", &settings.submit_acl)];
    fields! { "queueAcl": Value::list(acls) }
}

/// Hadoop describes its last scheduling pass here. Mohair has no such passes, and reports what Hadoop does
/// after an idle one.
fn health(queues: &Queues) -> Fields {
    let operations = ["last-allocation", "last-release", "last-preemption", "last-reservation"]
        .map(|name| fields! { "operation": name, "nodeId": "N/A", "containerId": "N/A", "queue": "N/A" });
    let details = ["releases", "allocations", "reservations"]
        .map(|name| fields! { "operation": name, "count": 0, "resources": queues.resource(NONE) });
    fields! {
        "lastrun": queues.now.0,
        "operationsInfo": Value::list(operations),
        "lastRunDetails": Value::list(details),
    }
}
