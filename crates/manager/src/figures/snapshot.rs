//! The whole cluster at about one moment, shared by all who read it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mohair_lifecycle::{Cluster as Books, NodeView};
use mohair_model::{ApplicationId, ApplicationState, NodeId, NodeState, Resources};
use mohair_scheduler::QueueView;
use mohair_wire::RemoteError;
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

use super::amounts::Tally;
use super::application::Copied;
use super::rules::Rules;
use super::{
    Amounts, Application, ApplicationCounts, Cluster, ContainerCounts, Node, NodeCounts, Queue, Wait,
};
use crate::Context;
use crate::access::Rights;
use crate::core::{Reader, State, in_background};
use crate::reports::lineage;

/// A snapshot is kept for this many times what it cost the core. A small cluster's is thus always fresh.
const KEPT_PER_COST: u32 = 20;
const KEPT_MAX: Duration = Duration::from_secs(5);
/// After waiting this long for a snapshot that another reader is taking, a reader makes do with the latest one.
const WAIT_MAX: Duration = Duration::from_secs(1);
/// That one must have expired less than this long ago.
const STALE_MAX: Duration = Duration::from_secs(60);
/// Finding one reason can take a look at every node. Those that this leaves no time for go first next time.
const REASONS_TIME_MAX: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Snapshot {
    pub cluster: Cluster,
    /// Each before its subtree.
    pub queues: Vec<Queue>,
    /// The scheduler's own account of the same queues, in the same order.
    pub queue_views: Vec<QueueView>,
    pub nodes: Vec<Node>,
    /// Those that have not ended, oldest first.
    pub applications: Vec<Application>,
    /// The applications that have unmanaged masters.
    pub unmanaged: HashSet<ApplicationId>,
}

#[derive(Debug, Default)]
pub struct Cache {
    /// Locked while a snapshot is taken, so that many readers cost no more than one.
    kept: Mutex<Kept>,
    /// With the time until which it serves.
    latest: watch::Sender<Option<(Arc<Snapshot>, Instant)>>,
    items: AtomicUsize,
}

#[derive(Debug, Default)]
struct Kept {
    reasons: HashMap<ApplicationId, (Instant, Option<Wait>)>,
}

/// All that is read in one go.
struct Outline {
    rules: Rules,
    now: i64,
    capacity: Resources,
    ended: ApplicationCounts,
}

/// The applications of a queue and its subtree.
#[derive(Clone, Default)]
struct Sum {
    tally: Tally,
    containers: ContainerCounts,
    running: u64,
    pending: u64,
}

impl Context {
    pub(crate) async fn snapshot(&self) -> Result<Arc<Snapshot>, RemoteError> {
        let mut kept = match self.figures.lock_or_reuse().await {
            ControlFlow::Continue(kept) => kept,
            ControlFlow::Break(snapshot) => return Ok(snapshot),
        };
        let mut reader = Reader::new(&self.core);
        let outline = reader.once(Outline::of).await?;
        let copy = |app: &mohair_lifecycle::Application, books: &Books| {
            (!app.state.is_final() || app.load.containers > 0).then(|| Copied::of(app, books))
        };
        let applications = reader.applications(copy).await?;
        let applications = kept.explain(applications, &mut reader).await?;
        let nodes = reader.nodes(copy_node).await?;
        let queues = reader.queues("root").await?;

        let started = self.tokens.manager_id;
        let items = applications.len() + nodes.len() + queues.len();
        self.figures.items.store(items, Relaxed);
        let complete = move || outline.complete(started, applications, nodes, queues);
        let snapshot = Arc::new(in_background(items, complete).await?);
        let until = Instant::now() + (reader.spent * KEPT_PER_COST).min(KEPT_MAX);
        let previous = self.figures.latest.send_replace(Some((snapshot.clone(), until)));
        // Freeing a large one takes long too.
        tokio::spawn(in_background(items, move || drop(previous)));
        Ok(snapshot)
    }

    /// The applications in `snapshot` whose use and reasons the reader may not see.
    pub(crate) async fn hidden_from(
        &self,
        snapshot: &Snapshot,
        rights: Rights,
    ) -> Result<HashSet<ApplicationId>, RemoteError> {
        let of_others =
            snapshot.applications.iter().filter(|app| !rights.is_administrator && app.user != *rights.user);
        let (ids, mut reader) = (of_others.map(|app| app.id).collect(), Reader::new(&self.core));
        let is_hidden = move |cluster: &Books, id| {
            (!cluster.application(id).is_ok_and(|app| rights.may_view(app, cluster))).then_some(id)
        };
        Ok(reader.each(ids, is_hidden).await?.into_iter().collect())
    }
}

impl Snapshot {
    /// As in Hadoop, a hidden application still shows its name, owner, queue and state.
    pub(crate) fn applications_but(&self, hidden: &HashSet<ApplicationId>) -> Vec<Cow<'_, Application>> {
        let bare = |app: &Application| Application {
            containers: ContainerCounts::default(),
            load: None,
            waiting: None,
            notes: Vec::new(),
            ..app.clone()
        };
        let each = self.applications.iter();
        each.map(|app| if hidden.contains(&app.id) { Cow::Owned(bare(app)) } else { Cow::Borrowed(app) })
            .collect()
    }
}

impl Cache {
    /// How many applications, nodes and queues the latest snapshot has.
    pub(crate) fn items(&self) -> usize {
        self.items.load(Relaxed)
    }

    /// The lock for taking a new snapshot, or else a snapshot that will do.
    async fn lock_or_reuse(&self) -> ControlFlow<Arc<Snapshot>, MutexGuard<'_, Kept>> {
        let asked = Instant::now();
        let latest = |grace: Duration| {
            let latest = self.latest.borrow().clone().filter(|(_, until)| asked < *until + grace);
            latest.map_or(ControlFlow::Continue(()), |(snapshot, _)| ControlFlow::Break(snapshot))
        };
        let kept = match timeout(WAIT_MAX, self.kept.lock()).await {
            Ok(kept) => kept,
            Err(_) => {
                latest(STALE_MAX)?;
                self.kept.lock().await
            }
        };
        latest(Duration::ZERO)?;
        ControlFlow::Continue(kept)
    }
}

impl Kept {
    /// Gives those that wait their reasons.
    async fn explain(
        &mut self,
        mut applications: Vec<Copied>,
        reader: &mut Reader<'_>,
    ) -> Result<Vec<Copied>, RemoteError> {
        let mut ids: Vec<_> = applications.iter().filter(|app| app.may_be_waiting).map(Copied::id).collect();
        if ids.is_empty() {
            self.reasons.clear();
            return Ok(applications);
        }
        let (count, mut reasons) = (ids.len(), std::mem::take(&mut self.reasons));
        let stalest_first = move || {
            reasons.retain(|id, _| ids.binary_search(id).is_ok());
            ids.sort_by_cached_key(|id| reasons.get(id).map(|&(found, _)| found));
            (ids, reasons)
        };
        let (ids, mut reasons) = in_background(count, stalest_first).await?;
        let why = |cluster: &Books, id, _: &mut _| Some((id, cluster.scheduler().why(id)));
        let (found, now) = (reader.walk(ids, REASONS_TIME_MAX, why).await?, Instant::now());
        let put_in_words = move || {
            reasons.extend(found.into_iter().map(|(id, why)| (id, (now, why.as_ref().map(Wait::of)))));
            for app in applications.iter_mut().filter(|app| app.may_be_waiting) {
                app.figures.waiting =
                    reasons.get(&app.id()).map_or_else(|| Some(Wait::unknown()), |(_, wait)| wait.clone());
            }
            (applications, reasons)
        };
        (applications, self.reasons) = in_background(count, put_in_words).await?;
        Ok(applications)
    }
}

fn copy_node(id: &NodeId, node: &mohair_lifecycle::Node, cluster: &Books) -> Option<(NodeView, Tally)> {
    let reserved = cluster.scheduler().node(id).map(|books| books.reserved).unwrap_or_default();
    Some((cluster.node_view(id)?, Tally { reserved, ..Tally::from(&node.load) }))
}

impl Outline {
    fn of(State { cluster, ended, .. }: &State) -> Self {
        Self {
            rules: Rules::of(cluster.scheduler().policy()),
            now: cluster.now().0,
            capacity: total(cluster.scheduler().labels().iter().map(|label| &label.total)),
            ended: ApplicationCounts {
                finished: ended.finished as u64,
                failed: ended.failed as u64,
                killed: ended.killed as u64,
                ..ApplicationCounts::default()
            },
        }
    }

    fn complete(
        self,
        started: i64,
        applications: Vec<Copied>,
        nodes: Vec<(NodeView, Tally)>,
        queue_views: Vec<QueueView>,
    ) -> Snapshot {
        let mut sums = HashMap::<&str, Sum>::new();
        for app in &applications {
            lineage(&app.figures.queue).for_each(|path| sums.entry(path).or_default().add(app));
        }
        let mut sum_of = |path: &str| sums.remove(path).unwrap_or_default();
        let (all, types) = (sum_of("root"), &self.rules.types);
        let queue = |view: &QueueView| {
            self.queue(view, if view.depth == 0 { all.clone() } else { sum_of(&view.path) })
        };
        let queues = queue_views.iter().map(queue).collect();

        let load = all.tally.to_load(types);
        let available = (&(&self.capacity - &all.tally.charged) - &all.tally.reserved).at_least_zero();
        let cluster = Cluster {
            now: self.now,
            started,
            nodes: NodeCounts::of(nodes.iter().map(|(node, _)| node.state)),
            applications: ApplicationCounts { running: all.running, pending: all.pending, ..self.ended },
            containers: all.containers,
            capacity: Amounts::of(&self.capacity, types),
            available: Amounts::of(&available, types),
            notes: self.rules.notes(&load, all.containers.allocated),
            load,
        };
        let unmanaged = applications.iter().filter(|app| app.is_unmanaged).map(Copied::id).collect();
        let live = applications.into_iter().filter(|app| !app.figures.state.is_final());
        Snapshot {
            cluster,
            queues,
            queue_views,
            unmanaged,
            nodes: nodes.into_iter().map(|(view, tally)| self.node(view, &tally)).collect(),
            applications: live.map(|app| app.complete(&self.rules)).collect(),
        }
    }

    fn queue(&self, view: &QueueView, sum: Sum) -> Queue {
        let (types, shares) = (&self.rules.types, || view.shares.iter());
        let load = sum.tally.to_load(types);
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
        tally: &Tally,
    ) -> Node {
        let (load, containers) = (tally.to_load(&self.rules.types), containers as u64);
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

impl Sum {
    /// As in Hadoop, an application counts as running once its master has a container.
    fn add(&mut self, Copied { figures, tally, .. }: &Copied) {
        self.tally.add(tally);
        self.containers.allocated += figures.containers.allocated;
        self.containers.pending += figures.containers.pending;
        self.containers.reserved += figures.containers.reserved;
        match figures.state {
            ApplicationState::Accepted if figures.containers.allocated == 0 => self.pending += 1,
            state if !state.is_final() => self.running += 1,
            _ => {}
        }
    }
}

impl NodeCounts {
    pub fn of(states: impl IntoIterator<Item = NodeState>) -> Self {
        let mut counts = Self::default();
        for state in states {
            *match state {
                NodeState::New => continue,
                NodeState::Running => &mut counts.running,
                NodeState::Unhealthy => &mut counts.unhealthy,
                NodeState::Decommissioning => &mut counts.decommissioning,
                NodeState::Decommissioned => &mut counts.decommissioned,
                NodeState::Lost => &mut counts.lost,
                NodeState::Shutdown => &mut counts.shutdown,
            } += 1;
        }
        counts
    }
}

fn total<'a>(amounts: impl Iterator<Item = &'a Resources>) -> Resources {
    amounts.fold(Resources::ZERO, |sum, more| &sum + more)
}

#[cfg(test)]
mod tests {
    use mohair_conf::Conf;

    use super::*;
    use crate::Settings;
    use crate::store::{Forgetful, Loaded, Store};

    #[tokio::test]
    async fn a_reader_gets_the_latest_snapshot_while_the_next_one_is_slow_to_come() {
        let settings = Settings::from_conf(&Conf::from_pairs([("hadoop.tmp.dir", "/nowhere")])).unwrap();
        let store = Store::start(Box::new(Forgetful)).unwrap();
        let state =
            State::recover(&settings, Loaded::default(), store, tokio::sync::mpsc::unbounded_channel().0);
        let expired = Outline::of(&state).complete(0, Vec::new(), Vec::new(), Vec::new());
        let cache = Cache::default();
        cache.latest.send_replace(Some((Arc::new(expired), Instant::now())));

        let first_reader = cache.lock_or_reuse().await;
        assert!(first_reader.is_continue());
        assert!(cache.lock_or_reuse().await.is_break());
    }
}
