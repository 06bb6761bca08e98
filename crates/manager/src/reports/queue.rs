//! Reports of queues.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use mohair_auth::{Operation, Rights};
use mohair_lifecycle::{Application, Cluster};
use mohair_model::{ApplicationState, ResourceTypes, Resources, VCORES};
use mohair_scheduler::policy::{Amount, Amounts, DEFAULT_PARTITION, Mode, Order, Preemption};
use mohair_scheduler::{AppView, LabelView, QueueView};

use mohair_wire::proto::{
    ApplicationReport, GetQueueInfoRequest, QueueInfo, QueueState, QueueStatistics, Resource,
};

use super::count;
use crate::access::ApplicationRights;
use crate::core::Reader;
use crate::error::Result;
use crate::links::Links;

/// A queue with its subtree and their applications, to be described away from the core's thread.
pub struct QueueTree {
    cluster: ClusterFacts,
    /// The path of the requested queue, or `None` if there is no such queue.
    top: Option<Arc<str>>,
    by_path: HashMap<Arc<str>, QueueView>,
    members: Vec<Member>,
}

struct ClusterFacts {
    types: ResourceTypes,
    is_fair: bool,
    preemption: Option<Preemption>,
    unlabelled: LabelView,
}

/// An application in the subtree.
struct Member {
    queue: Arc<str>,
    user: String,
    state: ApplicationState,
    view: Option<AppView>,
    /// The application's report, if the reply is to list it.
    report: Option<Box<ApplicationReport>>,
}

impl QueueTree {
    pub async fn read(
        reader: &mut Reader<'_>,
        wanted: &GetQueueInfoRequest,
        links: Links,
        rights: Rights,
    ) -> Result<Self> {
        let cluster = reader.once(ClusterFacts::of).await?;
        let queues = reader.queues(wanted.queue_name()).await?;
        let top = queues.first().map(|queue| queue.path.clone());
        let within = top.clone();
        let lists_applications = wanted.include_applications();
        let copy = move |app: &Application, cluster: &Cluster| {
            is_within(&app.queue, within.as_ref()?).then(|| Member {
                queue: app.queue.clone(),
                user: app.user().to_owned(),
                state: app.state,
                view: cluster.scheduler().application(app.id()),
                report: (lists_applications
                    && !app.state.is_final()
                    && rights.may(Operation::View, app, cluster))
                .then(|| super::application(app, cluster, &links).into()),
            })
        };
        let members = reader.applications(copy).await?;
        let by_path = queues.into_iter().map(|queue| (queue.path.clone(), queue)).collect();
        Ok(Self { cluster, top, by_path, members })
    }

    /// A measure of how much work the report will take.
    pub fn items(&self) -> usize {
        self.by_path.len() + self.members.len()
    }

    pub fn into_report(mut self, wanted: &GetQueueInfoRequest) -> Option<QueueInfo> {
        let applications = self.members.iter_mut().filter_map(|app| Some(*app.report.take()?)).collect();
        let top = &self.by_path[self.top.as_ref()?];
        let members = Vec::from_iter(&self.members);
        Some(QueueInfo { applications, ..describe(top, &self, wanted, &members) })
    }
}

impl ClusterFacts {
    fn of(cluster: &Cluster) -> Self {
        let scheduler = cluster.scheduler();
        Self {
            types: scheduler.policy().types.clone(),
            is_fair: matches!(scheduler.policy().mode, Mode::Fair(_)),
            preemption: scheduler.policy().preemption.clone(),
            unlabelled: scheduler.labels().swap_remove(0),
        }
    }
}

/// `candidates` holds at least every application in the queue's subtree.
fn describe(
    view: &QueueView,
    tree: &QueueTree,
    wanted: &GetQueueInfoRequest,
    candidates: &[&Member],
) -> QueueInfo {
    let members: Vec<_> =
        candidates.iter().copied().filter(|app| is_within(&app.queue, &view.path)).collect();
    let cluster = &tree.cluster;
    let share = &view.shares[0];
    let settings = &view.settings;
    let is_fair = cluster.is_fair;
    let preemption = cluster.preemption.as_ref().filter(|_| settings.preemptable != Some(false));
    let preempts_within = preemption.is_some_and(|preemption| preemption.within_queue.is_some())
        && settings.preemptable_within != Some(false);

    let deeper = GetQueueInfoRequest { include_child_queues: wanted.recursive, ..wanted.clone() };
    let children = view
        .children
        .iter()
        .filter(|_| wanted.include_child_queues())
        .filter_map(|path| tree.by_path.get(path));
    QueueInfo {
        // Hadoop's FairScheduler names a queue by its whole path.
        queue_name: Some(
            if is_fair { &view.path } else { view.path.rsplit('.').next().unwrap_or_default() }.to_owned(),
        ),
        queue_path: Some(view.path.to_string()),
        scheduler_type: Some(if is_fair { "FairScheduler" } else { "CapacityScheduler" }.to_owned()),
        capacity: Some(share.capacity),
        maximum_capacity: Some(share.maximum_capacity),
        current_capacity: Some(share.used_capacity),
        weight: Some(if is_fair { settings.weight } else { capacity_weight(view).unwrap_or(-1.0) }),
        state: Some(
            if settings.stopped.is_some() { QueueState::QStopped } else { QueueState::QRunning }.into(),
        ),
        max_parallel_apps: Some(running_max(view)),
        accessible_node_labels: settings
            .labels
            .as_ref()
            .map_or(vec!["*".to_owned()], |labels| labels.value.iter().cloned().collect()),
        default_node_label_expression: settings.label_default.as_ref().map(|label| label.value.clone()),
        // Hadoop's `FSQueue` sends the opposite of what the name says, and its readers expect that.
        preemption_disabled: Some(if is_fair {
            settings.preemptable != Some(false)
        } else {
            preemption.is_none()
        }),
        intra_queue_preemption_disabled: Some(!preempts_within),
        child_queues: children.map(|child| describe(child, tree, &deeper, &members)).collect(),
        queue_statistics: Some(statistics(view, cluster, &members)),
        ..if is_fair { fair_fields(view, cluster) } else { QueueInfo::default() }
    }
}

fn fair_fields(view: &QueueView, cluster: &ClusterFacts) -> QueueInfo {
    let share = &view.shares[0];
    let maximum = share.maximum.each_min(&cluster.unlabelled.total);
    let [minimum, maximum, reserved, steady] =
        [&share.guarantee, &maximum, &share.reserved, &share.steady_share]
            .map(|amounts| Resource::new(amounts, &cluster.types));
    QueueInfo {
        min_resource_memory: minimum.memory,
        min_resource_v_core: minimum.virtual_cores,
        max_resource_memory: maximum.memory,
        max_resource_v_core: maximum.virtual_cores,
        reserved_resource_memory: reserved.memory,
        reserved_resource_v_core: reserved.virtual_cores,
        steady_fair_share_memory: steady.memory,
        steady_fair_share_v_core: steady.virtual_cores,
        max_running_app: Some(running_max(view)),
        ..QueueInfo::default()
    }
}

/// The paths from the root down to a queue: `root`, `root.a`, `root.a.b`.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(|(end, _)| &path[..end]).chain([path])
}

/// Whether the queue at `path` is `top` or lies below it.
pub fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The FairScheduler's word for the queue's order.
pub fn policy_name(view: &QueueView) -> &'static str {
    match view.settings.order {
        Order::Drf => "DRF",
        Order::Fifo => "FIFO",
        // Only Capacity's parents have the last two orders, and this word is shown only under Fair.
        Order::Fair | Order::Utilization | Order::PriorityUtilization => "fair",
    }
}

/// The queue's `max-parallel-apps` or `maxRunningApps`.
pub fn running_max(view: &QueueView) -> i32 {
    view.settings.running_max.as_ref().map_or(i32::MAX, |most| count(most.value as usize))
}

fn capacity_weight(view: &QueueView) -> Option<f32> {
    match view.settings.shares.get(DEFAULT_PARTITION)?.guarantee.as_ref()?.value {
        Amounts::Uniform(Amount::Weight(weight)) => Some(weight),
        _ => None,
    }
}

fn statistics(view: &QueueView, cluster: &ClusterFacts, members: &[&Member]) -> QueueStatistics {
    let share = &view.shares[0];
    let in_state = |state| Some(members.iter().filter(|app| app.state == state).count() as i64);
    let views: Vec<_> = members.iter().filter_map(|app| Some((&*app.user, app.view.as_ref()?))).collect();
    let active_users: BTreeSet<&str> =
        views.iter().filter(|(_, view)| view.pending_containers > 0).map(|&(user, _)| user).collect();
    let total =
        |of: fn(&AppView) -> u64| Some(views.iter().map(|(_, view)| of(view)).sum::<u64>().cast_signed());
    let vcores = |amounts: &Resources| Some(cluster.types[VCORES].whole(amounts.vcores_milli()));

    let everything = &cluster.unlabelled;
    let available =
        (&share.maximum - &share.used).each_min(&(&everything.total - &everything.used)).at_least_zero();
    QueueStatistics {
        num_apps_submitted: Some(members.len() as i64),
        num_apps_pending: in_state(ApplicationState::Accepted),
        num_apps_running: in_state(ApplicationState::Running),
        num_apps_completed: in_state(ApplicationState::Finished),
        num_apps_killed: in_state(ApplicationState::Killed),
        num_apps_failed: in_state(ApplicationState::Failed),
        num_active_users: Some(active_users.len() as i64),
        available_memory_mb: Some(available.memory_mb()),
        allocated_memory_mb: Some(share.used.memory_mb()),
        pending_memory_mb: Some(share.pending.memory_mb()),
        reserved_memory_mb: Some(share.reserved.memory_mb()),
        available_v_cores: vcores(&available),
        allocated_v_cores: vcores(&share.used),
        pending_v_cores: vcores(&share.pending),
        reserved_v_cores: vcores(&share.reserved),
        allocated_containers: total(|app| app.containers as u64),
        pending_containers: total(|app| app.pending_containers),
        reserved_containers: total(|app| app.reserved_containers as u64),
    }
}
