//! A copy of the queue tree, from which either scheduler's reply is written.

use std::collections::HashMap;
use std::sync::Arc;

use mohair_lifecycle::Cluster;
use mohair_model::{ResourceTypes, Resources, Timestamp};
use mohair_scheduler::QueueView;
use mohair_web::{Fields, Value, fields};

use super::values::resource;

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
