//! What the core's thread owns, and how it carries out the cluster's effects.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use mohair_lifecycle::{ApplicationSpec, Cluster, Effect, PollTopic, Refusal};
use mohair_model::{
    Allocation, ApplicationId, ApplicationState, Histogram, NodeId, NodeState, Timestamp, printable,
};
use mohair_wire::proto::{ApplicationAclMap, ContainerLaunchContext};
use prost::Message;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::settings::Settings;
use crate::store::{
    self, CommitId, CommitStats, RecordName, Store, StoredApplication, StoredDrain, StoredLabels, StoredNode,
    StoredState, TaskRecords,
};

/// How much of an application's diagnostics goes in the log.
const LOGGED_CHARS_MAX: usize = 500;

/// Wakes a waiting call by being dropped, so that the call also wakes if the core stops.
type Waker = oneshot::Sender<()>;

/// The cluster, with what cannot be in that pure value: protobuf, the store and the waiting calls.
///
/// A call changes the cluster, which only records effects. The core's thread then calls
/// [`carry_out_effects`](Self::carry_out_effects), which saves records, wakes long polls and launches masters.
#[derive(Debug)]
pub struct CoreState {
    pub cluster: Cluster,
    pub store: Store,
    /// The labels that nodes were given, whether or not they have registered. Port 0 stands for a whole host.
    pub node_labels: HashMap<NodeId, String>,
    pub tasks: TaskRecords,
    master_specs: HashMap<ApplicationId, MasterSpec>,
    activity: Activity,
    long_polls: HashMap<PollTopic, Vec<Waker>>,
    archiver: Option<Waker>,
    /// The nodes that have a record in the store, each with the drain in that record.
    stored_nodes: BTreeMap<NodeId, Option<StoredDrain>>,
    /// Finished applications that stay in the store for another ResourceManager, oldest first.
    stored_finished: VecDeque<ApplicationId>,
    launches: UnboundedSender<MasterLaunch>,
}

/// How to start a live application's master.
#[derive(Debug)]
pub struct MasterSpec {
    /// A `ContainerLaunchContext`, which is smaller encoded and is stored that way.
    encoded: Bytes,
    acls: Vec<ApplicationAclMap>,
}

/// An order to start a master.
#[derive(Clone, Debug)]
pub struct MasterLaunch {
    pub allocation: Allocation,
    pub spec: ContainerLaunchContext,
    pub submitted: Timestamp,
    /// The launch waits for this commit. If the attempt were lost in a crash, a second master would be started.
    pub after: CommitId,
}

/// What the core and the store have done during this term, for the metrics.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub ended: EndedCounts,
    /// How long calls have waited for the core's thread.
    pub core_waits: Histogram,
    /// How long the core's thread has spent on calls.
    pub core_busy: Duration,
    pub commits: CommitStats,
}

/// How many applications have ended in each way.
#[derive(Clone, Copy, Debug, Default)]
pub struct EndedCounts {
    pub finished: usize,
    pub failed: usize,
    pub killed: usize,
}

impl MasterSpec {
    pub fn new(spec: ContainerLaunchContext) -> Self {
        Self { encoded: spec.encode_to_vec().into(), acls: spec.application_ac_ls }
    }

    fn from_stored(encoded: Bytes) -> Self {
        let spec = ContainerLaunchContext::decode(encoded.clone()).unwrap_or_default();
        Self { encoded, acls: spec.application_ac_ls }
    }
}

impl CoreState {
    pub fn recover(
        settings: &Settings,
        stored: StoredState,
        store: Store,
        launches: UnboundedSender<MasterLaunch>,
    ) -> Self {
        let StoredState { epoch, started, labels, nodes, applications, tasks, .. } = stored;
        let mut state = Self {
            cluster: Cluster::new(settings.policy.clone(), settings.limits.clone(), epoch, started),
            store,
            master_specs: HashMap::new(),
            node_labels: HashMap::new(),
            tasks,
            activity: Activity::default(),
            long_polls: HashMap::new(),
            archiver: None,
            stored_nodes: nodes.clone(),
            stored_finished: VecDeque::new(),
            launches,
        };
        state.restore_labels(labels);
        if epoch > 0 {
            let live = applications.iter().filter(|stored| !stored.application.state.is_final()).count();
            tracing::info!(epoch, applications = live, nodes = nodes.len(), "recovered the stored state");
        }
        let take_apart = |StoredApplication { application, master_spec }: StoredApplication| {
            state
                .master_specs
                .extend(master_spec.map(|spec| (application.id(), MasterSpec::from_stored(spec))));
            application
        };
        let mut applications: Vec<_> = applications.into_iter().map(take_apart).collect();
        // Applications are admitted again in the order of submission, so that each keeps its place in its
        // queue.
        applications.sort_by_key(|app| (app.submitted, app.id()));
        state.cluster.recover(applications, nodes.into_keys().collect::<BTreeSet<_>>());
        state
    }

    fn restore_labels(&mut self, StoredLabels { known, given }: StoredLabels) {
        for (label, is_exclusive) in known {
            if let Err(error) =
                self.cluster.change_scheduler(|scheduler| scheduler.add_label(&label, is_exclusive))
            {
                tracing::warn!("the stored node label {label} is not in effect: {error}");
            }
        }
        self.node_labels =
            given.into_iter().filter_map(|(node, label)| Some((node.parse().ok()?, label))).collect();
    }

    pub fn save_labels(&mut self) {
        let named = self.cluster.scheduler().labels().into_iter().filter(|view| !view.label.is_empty());
        let labels = StoredLabels {
            known: named.map(|view| (view.label.to_string(), view.exclusive)).collect(),
            given: self.node_labels.iter().map(|(node, label)| (node.to_string(), label.clone())).collect(),
        };
        self.store.put(RecordName::Labels, Some(store::seal(&labels)));
        self.store.commit();
    }

    pub fn label_of(&self, node: &NodeId) -> String {
        let of_host = || self.node_labels.get(&NodeId { host: node.host.clone(), port: 0 });
        self.node_labels.get(node).or_else(of_host).cloned().unwrap_or_default()
    }

    /// Decommissions a node gracefully, and stores the timeout so that a restart cannot shorten it. A node that
    /// has not returned since a restart only has the timeout stored.
    pub fn drain(&mut self, id: &NodeId, reason: &str, timeout: Option<Duration>) {
        self.cluster.drain(id, reason, timeout);
        if self.stored_nodes.contains_key(id) && self.store_node(id, Some(StoredDrain::new(timeout))) {
            self.store.commit();
        }
    }

    /// The drain that a node was last given, in this term or an earlier one.
    pub fn stored_drain(&self, id: &NodeId) -> Option<StoredDrain> {
        self.stored_nodes.get(id).copied().flatten()
    }

    /// Submits an application and starts to store it. Returns false if it had been submitted before.
    pub fn submit(&mut self, spec: ApplicationSpec, master: MasterSpec) -> Result<bool, Refusal> {
        let id = spec.submission.id;
        let is_new = self.cluster.submit(spec)?;
        if is_new {
            self.master_specs.insert(id, master);
        }
        self.carry_out_effects();
        Ok(is_new)
    }

    /// The ACLs that a live application was submitted with, which its master is told when it registers.
    pub fn submitted_acls(&self, id: ApplicationId) -> Vec<ApplicationAclMap> {
        self.master_specs.get(&id).map(|spec| spec.acls.clone()).unwrap_or_default()
    }

    pub(super) fn activity(&self) -> Activity {
        Activity { commits: self.store.watcher().stats(), ..self.activity.clone() }
    }

    /// Counts a call that has just ended.
    pub(super) fn record_call(&mut self, queued: Instant, began: Instant) {
        self.activity.core_waits.observe(began - queued);
        self.activity.core_busy += began.elapsed();
    }

    /// Drops `waker` as soon as the cluster has something new to say on `topic`.
    pub(super) fn wake_on(&mut self, topic: PollTopic, waker: Waker) {
        if !self.cluster.has_updates(&topic) {
            let wakers = self.long_polls.entry(topic).or_default();
            wakers.retain(|earlier| !earlier.is_closed());
            wakers.push(waker);
        }
    }

    /// Drops `waker` as soon as the cluster holds a retired application.
    pub(super) fn wake_on_retirement(&mut self, waker: Waker) {
        self.archiver = Some(waker).filter(|_| !self.cluster.has_retired());
    }

    /// Removes an application from the core, once its `record` is in the history.
    pub fn forget(&mut self, id: ApplicationId, record: Bytes) {
        self.cluster.forget(id);
        self.tasks.delete(id, &self.store);
        self.store.put(RecordName::Application(id), Some(record));
        self.stored_finished.push_back(id);
        let excess = self.stored_finished.len().saturating_sub(self.store.finished_kept());
        self.stored_finished.drain(..excess).for_each(|id| self.store.put(RecordName::Application(id), None));
    }

    pub fn carry_out_effects(&mut self) {
        let mut changed = BTreeSet::new();
        let mut needs_commit = false;
        let mut launches = Vec::new();
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::WakeLongPolls(topic) => drop(self.long_polls.remove(&topic)),
                Effect::Save(id) | Effect::Checkpoint(id) => {
                    needs_commit |= matches!(effect, Effect::Save(_));
                    changed.insert(id);
                }
                Effect::LaunchMaster(allocation) => launches.push(allocation),
                Effect::ApplicationEnded(id) => self.record_end(id),
                Effect::Retired => self.archiver = None,
                Effect::NodeChanged(id) => needs_commit |= self.record_node_change(id),
                Effect::NodeSuspected(id, Some(reason)) => {
                    tracing::warn!(
                        "node {id} is suspect, and gets no new containers: {}",
                        printable(&reason)
                    );
                }
                Effect::NodeSuspected(id, None) => tracing::info!("node {id} is no longer suspect"),
            }
        }
        for app in changed.into_iter().filter_map(|id| self.cluster.application(id).ok()) {
            let master_spec = self.master_specs.get(&app.id()).map(|spec| spec.encoded.clone());
            let record = store::encode_application(app, master_spec, &self.cluster);
            self.store.put(RecordName::Application(app.id()), Some(record));
        }
        if needs_commit {
            self.store.commit();
        }
        for allocation in launches {
            self.launch_master(allocation);
        }
    }

    fn launch_master(&self, allocation: Allocation) {
        let id = allocation.id.application();
        let spec = self.master_specs.get(&id).and_then(|spec| Message::decode(spec.encoded.clone()).ok());
        if let (Some(spec), Ok(app)) = (spec, self.cluster.application(id)) {
            let after = self.store.latest_commit();
            let _ = self.launches.send(MasterLaunch { allocation, spec, submitted: app.submitted, after });
        }
    }

    fn record_end(&mut self, id: ApplicationId) {
        self.master_specs.remove(&id);
        let Ok(app) = self.cluster.application(id) else { return };
        match app.state {
            ApplicationState::Failed => self.activity.ended.failed += 1,
            ApplicationState::Killed => self.activity.ended.killed += 1,
            _ => self.activity.ended.finished += 1,
        }
        let start: String =
            app.diagnostics.chars().take_while(|&c| c != '\n').take(LOGGED_CHARS_MAX).collect();
        let diagnostics = printable(&start);
        tracing::info!(state = ?app.state, result = ?app.final_status, "{id} has ended. {diagnostics}");
    }

    /// Logs the node's new state, and updates its record. Returns whether the record was written.
    fn record_node_change(&mut self, id: NodeId) -> bool {
        let node = self.cluster.node_view(&id);
        if let Some(node) = &node {
            tracing::info!("node {id} is {:?}. {}", node.state, printable(&node.health.report));
        }
        match node.map(|node| node.state) {
            // A node that takes new containers is not draining.
            Some(NodeState::Running) => self.store_node(&id, None),
            Some(state) if state.is_active() => self.store_node(&id, self.stored_drain(&id)),
            _ => {
                if self.stored_nodes.remove(&id).is_some() {
                    self.store.put(RecordName::Node(id), None);
                }
                false
            }
        }
    }

    /// Writes a node's record unless it would be unchanged, and returns whether it did.
    fn store_node(&mut self, id: &NodeId, drain: Option<StoredDrain>) -> bool {
        let has_changed = self.stored_nodes.insert(id.clone(), drain) != Some(drain);
        if has_changed {
            self.store.put(RecordName::Node(id.clone()), Some(store::seal(&StoredNode::new(id, drain))));
        }
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use mohair_conf::Conf;
    use mohair_lifecycle::NodeDetails;
    use mohair_model::Resources;

    use super::*;
    use crate::store::{Backend, Changes};

    /// Clones share their records, so that a second term finds what the first one stored.
    #[derive(Clone, Default)]
    struct MemoryBackend(Arc<Mutex<Changes>>);

    impl Backend for MemoryBackend {
        fn load(&mut self) -> Result<Vec<(String, Bytes)>, store::Error> {
            let records = self.0.lock().unwrap().clone();
            Ok(records.into_iter().filter_map(|(name, contents)| Some((name, contents?))).collect())
        }

        fn commit(&mut self, changes: &Changes) -> Result<(), store::Error> {
            self.0.lock().unwrap().extend(changes.clone());
            Ok(())
        }
    }

    /// Starts a term from what `earlier` has committed.
    async fn restart(earlier: Option<CoreState>, mut backend: MemoryBackend) -> CoreState {
        if let Some(mut state) = earlier {
            state.carry_out_effects();
            assert!(state.store.watcher().until_stored(state.store.latest_commit()).await);
        }
        let settings = Settings::from_conf(&Conf::from_pairs([("hadoop.tmp.dir", "/nowhere")])).unwrap();
        let stored = store::load(&mut backend, settings.types(), Timestamp(1)).unwrap();
        let store = Store::start(Box::new(backend)).unwrap();
        CoreState::recover(&settings, stored, store, tokio::sync::mpsc::unbounded_channel().0)
    }

    fn register(state: &mut CoreState, id: &NodeId) {
        let details =
            NodeDetails { capacity: Resources::new(8192, 8000), rack: "/rack".into(), ..Default::default() };
        state.cluster.register_node(
            id.clone(),
            details,
            String::new(),
            Default::default(),
            &Default::default(),
        );
    }

    #[tokio::test]
    async fn the_timeout_of_a_drain_survives_restarts_until_the_drain_is_called_off() {
        let id = NodeId::new("worker", 8041);
        let backend = MemoryBackend::default();
        let mut state = restart(None, backend.clone()).await;
        register(&mut state, &id);
        state.carry_out_effects();
        assert_eq!(state.stored_drain(&id), None);

        for timeout in [Some(Duration::from_secs(86_400)), None] {
            register(&mut state, &id);
            state.drain(&id, "excluded", timeout);
            state = restart(Some(state), backend.clone()).await;
            assert_eq!(state.stored_drain(&id).map(StoredDrain::timeout), Some(timeout));
        }

        register(&mut state, &id);
        assert_eq!(restart(Some(state), backend).await.stored_drain(&id), None);
    }
}
