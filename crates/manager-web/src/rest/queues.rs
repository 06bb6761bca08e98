//! A copy of the queue tree, from which either scheduler's reply is written.

use std::collections::HashMap;
use std::sync::Arc;

use mohair_lifecycle::{Application, Cluster};
use mohair_manager::Result;
use mohair_model::{ResourceTypes, Resources, Timestamp};
use mohair_scheduler::QueueView;
use mohair_web::{Fields, Value, fields};

use super::values::resource;
use mohair_manager::Reader;
use mohair_manager::reports::lineage;

/// How many containers a queue and its subtree have.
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
    /// The size of the partition without a label.
    pub total: Resources,
    pub total_of_all_labels: Resources,
    pub preempts: bool,
    pub preempts_within: bool,
    by_path: HashMap<Arc<str>, (QueueView, Containers)>,
}

impl Queues {
    pub async fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let mut queues = reader.once(Self::without_queues).await?;
        for view in reader.queues("root").await? {
            queues.by_path.insert(view.path.clone(), (view, Containers::default()));
        }
        let copy = |app: &Application, cluster: &Cluster| {
            let view = cluster.scheduler().application(app.id()).filter(|_| !app.state.is_final())?;
            let allocated = view.containers;
            let reserved = view.reserved_containers;
            let pending = view.pending_containers;
            let is_idle = allocated + reserved == 0 && pending == 0;
            (!is_idle).then_some((view.queue, Containers { allocated, reserved, pending }))
        };
        for (queue, containers) in reader.applications(copy).await? {
            for path in lineage(&queue) {
                let Some((_, sum)) = queues.by_path.get_mut(path) else { continue };
                sum.allocated += containers.allocated;
                sum.reserved += containers.reserved;
                sum.pending += containers.pending;
            }
        }
        Ok(queues)
    }

    fn without_queues(cluster: &Cluster) -> Self {
        let policy = cluster.scheduler().policy();
        let labels = cluster.scheduler().labels();
        Self {
            types: policy.types.clone(),
            now: cluster.now(),
            total: labels[0].total.clone(),
            total_of_all_labels: labels.iter().fold(Resources::ZERO, |sum, label| &sum + &label.total),
            preempts: policy.preemption.is_some(),
            preempts_within: policy
                .preemption
                .as_ref()
                .is_some_and(|preemption| preemption.within_queue.is_some()),
            by_path: HashMap::new(),
        }
    }

    /// A measure of how much work the reply will take. A queue's description is about ten times as long as a
    /// user's.
    pub fn items(&self) -> usize {
        self.by_path.values().map(|(view, _)| 10 + view.shares[0].users.len()).sum()
    }

    pub fn root(&self) -> &QueueView {
        &self.by_path["root"].0
    }

    pub fn containers(&self, queue: &QueueView) -> Containers {
        self.by_path[&queue.path].1
    }

    /// Describes a queue's children as `{"queue": [...]}`. Returns `None` if it has none.
    pub fn children(&self, queue: &QueueView, describe: fn(&QueueView, &Self) -> Fields) -> Option<Fields> {
        // A queue may have gone while the tree was being read.
        let children =
            queue.children.iter().filter_map(|path| Some(describe(&self.by_path.get(path)?.0, self)));
        (!queue.children.is_empty()).then(|| fields! { "queue": Value::list(children) })
    }

    pub fn resource(&self, amounts: &Resources) -> Fields {
        resource(amounts, &self.types)
    }
}
