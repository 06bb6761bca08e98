//! The values that several replies have in common.

use std::collections::HashMap;
use std::sync::Arc;

use mohair_lifecycle::Cluster;
use mohair_model::{ResourceTypes, Resources, Timestamp};
use mohair_scheduler::QueueView;
use mohair_web::{Error, Fields, Value, fields};

use crate::reports::vcores;

pub fn resource(amounts: &Resources, types: &ResourceTypes) -> Fields {
    let each = types.iter().map(|(index, kind)| {
        fields! {
            "maximumAllocation": i64::MAX,
            "minimumAllocation": 0,
            "name": kind.name(),
            "resourceType": "COUNTABLE",
            "units": kind.unit().symbol(),
            "value": kind.whole(amounts.get(index)),
        }
    });
    fields! {
        "memory": amounts.memory_mb(),
        "vCores": vcores(amounts, types),
        "resourceInformations": fields! { "resourceInformation": Value::list(each) },
    }
}

/// What a queue, a user or an application has in one partition.
pub struct Usage<'a> {
    pub label: &'a str,
    pub used: &'a Resources,
    pub reserved: &'a Resources,
    pub pending: &'a Resources,
    /// What masters use, their limit, and one user's.
    pub masters: Option<[&'a Resources; 3]>,
}

pub fn usages<'a>(partitions: impl IntoIterator<Item = Usage<'a>>, types: &ResourceTypes) -> Fields {
    let each = partitions.into_iter().map(|Usage { label, used, reserved, pending, masters }| {
        let of_masters = |index: usize| masters.map(|amounts| resource(amounts[index], types));
        fields! {
            "partitionName": label,
            "used": resource(used, types),
            "reserved": resource(reserved, types),
            "pending": resource(pending, types),
            "amUsed": of_masters(0),
            "amLimit": of_masters(1),
            "userAmLimit": of_masters(2),
        }
    });
    fields! { "resourceUsagesByPartition": Value::list(each) }
}

/// A Java map.
pub fn entries<'a>(pairs: impl IntoIterator<Item = (&'a str, i64)>) -> Fields {
    fields! { "entry": Value::list(pairs.into_iter().map(|(key, value)| fields! { "key": key, "value": value })) }
}

pub fn percent(part: f32, whole: i64) -> f32 {
    if whole > 0 { 100.0 * part / whole as f32 } else { 0.0 }
}

/// Hadoop's name for a value of an enum, from its name on the wire: `NS_RUNNING` is `RUNNING`.
pub fn unprefixed(wire_name: &'static str) -> &'static str {
    ["NS_", "APP_ATTEMPT_", "APP_", "LOG_"]
        .iter()
        .find_map(|it| wire_name.strip_prefix(it))
        .unwrap_or(wire_name)
}

/// The value that `text` names, in any case.
pub fn named<T: TryFrom<i32> + Copy>(text: &str, wire_name: fn(&T) -> &'static str) -> Result<T, Error> {
    let name = |value: &T| unprefixed(wire_name(value));
    every().find(|value| name(value).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let known: Vec<_> = every().map(|value| name(&value)).collect();
        Error::bad_request(format!("{text:?} is not a state; write one of {}", known.join(", ")))
    })
}

/// The values of an enum on the wire. Hadoop numbers them from 0 or 1, without gaps.
pub fn every<T: TryFrom<i32>>() -> impl Iterator<Item = T> {
    T::try_from(0).into_iter().chain((1..).map_while(|number| T::try_from(number).ok()))
}

/// Containers in a queue and its subtree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Containers {
    pub allocated: usize,
    pub reserved: usize,
    pub pending: u64,
}

/// The queue tree at one moment, to be described away from the core's thread.
pub struct Queues {
    pub types: ResourceTypes,
    pub now: Timestamp,
    /// Of the unlabelled partition.
    pub total: Resources,
    pub preempts: bool,
    pub preempts_within: bool,
    by_path: HashMap<Arc<str>, (QueueView, Containers)>,
}

impl Queues {
    pub fn of(cluster: &Cluster) -> Self {
        let (scheduler, mut by_path) = (cluster.scheduler(), HashMap::<_, (_, Containers)>::new());
        // Backwards, so that children come before their parents.
        for queue in scheduler.queues().into_iter().rev() {
            let of_apps = queue.applications.iter().filter_map(|&id| scheduler.application(id));
            let of_apps = of_apps.map(|app| Containers {
                allocated: app.containers,
                reserved: app.reserved_containers,
                pending: app.pending_containers,
            });
            let of_children = queue.children.iter().filter_map(|path| Some(by_path.get(path)?.1));
            let containers = of_apps.chain(of_children).fold(Containers::default(), |sum, more| Containers {
                allocated: sum.allocated + more.allocated,
                reserved: sum.reserved + more.reserved,
                pending: sum.pending + more.pending,
            });
            by_path.insert(queue.path.clone(), (queue, containers));
        }
        let policy = scheduler.policy();
        Self {
            types: policy.types.clone(),
            now: cluster.now(),
            total: scheduler.labels().swap_remove(0).total,
            preempts: policy.preemption.is_some(),
            preempts_within: policy.preemption.as_ref().is_some_and(|it| it.within_queue.is_some()),
            by_path,
        }
    }

    pub fn root(&self) -> &QueueView {
        &self.by_path["root"].0
    }

    pub fn containers(&self, queue: &QueueView) -> Containers {
        self.by_path[&queue.path].1
    }

    /// `{"queue": [...]}`, unless there are no children.
    pub fn children(&self, queue: &QueueView, describe: fn(&QueueView, &Self) -> Fields) -> Option<Fields> {
        let children = queue.children.iter().map(|path| describe(&self.by_path[path].0, self));
        (!queue.children.is_empty()).then(|| fields! { "queue": Value::list(children) })
    }

    pub fn resource(&self, amounts: &Resources) -> Fields {
        resource(amounts, &self.types)
    }
}
