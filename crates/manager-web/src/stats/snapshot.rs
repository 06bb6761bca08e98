//! The stats of the whole cluster at about one moment.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use mohair_auth::{Operation, Rights};
use mohair_lifecycle::{Cluster, NodeView};
use mohair_manager::reports::lineage;
use mohair_manager::{ApplicationRights, ClientService, EndedCounts, Reader, Result, in_background};
use mohair_model::{ApplicationId, ApplicationState, NodeId, Resources, Timestamp};
use mohair_scheduler::QueueView;
use mohair_stats::{Amounts, Application, ApplicationCounts, ContainerCounts, Node, NodeCounts, Queue};

use super::application::ApplicationCopy;
use super::load::ExactLoad;
use super::sizing::SizingRules;
use super::wait::WaitReasons;

/// The stats of every queue, node and live application. Get one from the [`SnapshotCache`](super::SnapshotCache).
#[derive(Debug, Default)]
pub struct Snapshot {
    pub cluster: mohair_stats::Cluster,
    /// The queues, each before its subtree.
    pub queues: Vec<Queue>,
    /// The scheduler's views of the same queues, in the same order.
    pub queue_views: Vec<QueueView>,
    pub nodes: Vec<Node>,
    /// The applications that have not ended, oldest first.
    pub applications: Vec<Application>,
    /// The applications that have unmanaged masters.
    pub unmanaged: HashSet<ApplicationId>,
}

/// What a snapshot needs to know about the cluster as a whole.
struct ClusterCopy {
    rules: SizingRules,
    now: i64,
    capacity: Resources,
}

/// The sum over the applications of a queue and its subtree.
#[derive(Clone, Default)]
struct QueueSum {
    exact: ExactLoad,
    containers: ContainerCounts,
    running: u64,
    pending: u64,
}

/// Returns the applications in `snapshot` that the holder of `rights` may not view.
pub async fn hidden_from(
    service: &ClientService,
    snapshot: &Snapshot,
    rights: Rights,
) -> Result<HashSet<ApplicationId>> {
    let of_others =
        snapshot.applications.iter().filter(|app| !rights.is_administrator && app.user != *rights.user);
    let ids = of_others.map(|app| app.id).collect();
    let is_hidden = move |cluster: &Cluster, id| {
        (!cluster.application(id).is_ok_and(|app| rights.may(Operation::View, app, cluster))).then_some(id)
    };
    Ok(service.reader().each(ids, is_hidden).await?.into_iter().collect())
}

impl Snapshot {
    pub(super) async fn take(
        reader: &mut Reader<'_>,
        reasons: &mut WaitReasons,
        started: Timestamp,
    ) -> Result<Self> {
        let cluster = reader.once(ClusterCopy::of).await?;
        let ended = reader.activity().await?.ended;
        let copy = |app: &mohair_lifecycle::Application, cluster: &Cluster| {
            (!app.state.is_final() || app.load.containers > 0).then(|| ApplicationCopy::of(app, cluster))
        };
        let mut applications = reader.applications(copy).await?;
        let waiting = applications.iter().filter(|app| app.may_be_waiting).map(ApplicationCopy::id).collect();
        reasons.refresh(waiting, reader).await?;
        let nodes = reader.nodes(copy_node).await?;
        let queues = reader.queues("root").await?;

        let items = applications.len() + nodes.len() + queues.len();
        let known_reasons = std::mem::take(reasons);
        let complete = move || {
            for app in applications.iter_mut().filter(|app| app.may_be_waiting) {
                app.stats.waiting = known_reasons.of(app.id());
            }
            (cluster.complete(started, ended, applications, nodes, queues), known_reasons)
        };
        let (snapshot, known_reasons) = in_background(items, complete).await?;
        *reasons = known_reasons;
        Ok(snapshot)
    }

    /// The applications as one caller may see them. As in Hadoop, a `hidden` one still shows its name, owner,
    /// queue and state, unless the site `omits_hidden` ones from lists.
    pub fn applications_for(
        &self,
        hidden: &HashSet<ApplicationId>,
        omits_hidden: bool,
    ) -> Vec<Cow<'_, Application>> {
        let summary = |app: &Application| Application {
            containers: ContainerCounts::default(),
            load: None,
            waiting: None,
            notes: Vec::new(),
            ..app.clone()
        };
        let listed = self.applications.iter().filter(|app| !(omits_hidden && hidden.contains(&app.id)));
        listed
            .map(|app| if hidden.contains(&app.id) { Cow::Owned(summary(app)) } else { Cow::Borrowed(app) })
            .collect()
    }
}

fn copy_node(id: &NodeId, node: &mohair_lifecycle::Node, cluster: &Cluster) -> Option<(NodeView, ExactLoad)> {
    let reserved = cluster.scheduler().node(id).map(|view| view.reserved).unwrap_or_default();
    Some((cluster.node_view(id)?, ExactLoad { reserved, ..ExactLoad::from(&node.load) }))
}

impl ClusterCopy {
    fn of(cluster: &Cluster) -> Self {
        Self {
            rules: SizingRules::of(cluster.scheduler().policy()),
            now: cluster.now().0,
            capacity: total(cluster.scheduler().labels().iter().map(|label| &label.total)),
        }
    }

    fn complete(
        self,
        started: Timestamp,
        ended: EndedCounts,
        applications: Vec<ApplicationCopy>,
        nodes: Vec<(NodeView, ExactLoad)>,
        queue_views: Vec<QueueView>,
    ) -> Snapshot {
        let mut sums = HashMap::<&str, QueueSum>::new();
        for app in &applications {
            lineage(&app.stats.queue).for_each(|path| sums.entry(path).or_default().add(app));
        }
        let mut sum_of = |path: &str| sums.remove(path).unwrap_or_default();
        let all = sum_of("root");
        let types = &self.rules.types;
        let queue = |view: &QueueView| {
            self.queue(view, if view.depth == 0 { all.clone() } else { sum_of(&view.path) })
        };
        let queues = queue_views.iter().map(queue).collect();

        let load = all.exact.to_load(types);
        let available = (&(&self.capacity - &all.exact.charged) - &all.exact.reserved).at_least_zero();
        let cluster = mohair_stats::Cluster {
            now: self.now,
            started: started.0,
            nodes: NodeCounts::of(nodes.iter().map(|(node, _)| node.state)),
            applications: ApplicationCounts {
                running: all.running,
                pending: all.pending,
                finished: ended.finished as u64,
                failed: ended.failed as u64,
                killed: ended.killed as u64,
            },
            containers: all.containers,
            capacity: Amounts::of(&self.capacity, types),
            available: Amounts::of(&available, types),
            notes: self.rules.notes(&load, all.containers.allocated),
            load,
        };
        let unmanaged = applications.iter().filter(|app| app.is_unmanaged).map(ApplicationCopy::id).collect();
        let live = applications.into_iter().filter(|app| !app.stats.state.is_final());
        Snapshot {
            cluster,
            queues,
            queue_views,
            unmanaged,
            nodes: nodes.into_iter().map(|(view, exact)| self.node(view, &exact)).collect(),
            applications: live.map(|app| app.complete(&self.rules)).collect(),
        }
    }

    fn queue(&self, view: &QueueView, sum: QueueSum) -> Queue {
        let types = &self.rules.types;
        let shares = || view.shares.iter();
        let load = sum.exact.to_load(types);
        Queue {
            path: view.path.to_string(),
            depth: view.depth,
            is_leaf: view.is_leaf,
            running_applications: sum.running,
            pending_applications: sum.pending,
            containers: sum.containers,
            guarantee: Amounts::of(&total(shares().map(|share| &share.steady_share)), types),
            maximum: Amounts::of(
                &total(shares().map(|share| &share.maximum)).each_min(&self.capacity),
                types,
            ),
            notes: self.rules.notes(&load, sum.containers.allocated),
            load,
        }
    }

    fn node(
        &self,
        NodeView { id, state, details, health, label, containers, .. }: NodeView,
        exact: &ExactLoad,
    ) -> Node {
        let load = exact.to_load(&self.rules.types);
        let containers = containers as u64;
        Node {
            id: id.to_string(),
            web_address: format!("{}:{}", id.host, details.http_port),
            rack: details.rack.clone(),
            label,
            state,
            health: health.report,
            enforces: details.enforces.clone(),
            shortfall: details.shortfall.clone(),
            containers,
            capacity: Amounts::of(&details.capacity, &self.rules.types),
            notes: self.rules.notes(&load, containers),
            load,
        }
    }
}

impl QueueSum {
    /// As in Hadoop, an application counts as running once its master has a container.
    fn add(&mut self, ApplicationCopy { stats, exact, .. }: &ApplicationCopy) {
        self.exact.add(exact);
        self.containers.allocated += stats.containers.allocated;
        self.containers.pending += stats.containers.pending;
        self.containers.reserved += stats.containers.reserved;
        match stats.state {
            ApplicationState::Accepted if stats.containers.allocated == 0 => self.pending += 1,
            state if !state.is_final() => self.running += 1,
            _ => {}
        }
    }
}

fn total<'a>(amounts: impl Iterator<Item = &'a Resources>) -> Resources {
    amounts.fold(Resources::ZERO, |sum, more| &sum + more)
}
