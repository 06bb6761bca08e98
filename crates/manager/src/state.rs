//! What the core's thread owns, and how it carries out the cluster's effects.

use std::collections::{BTreeSet, HashMap, VecDeque};

use bytes::Bytes;
use mohair_lifecycle::{Cluster, Effect, Topic};
use mohair_model::{ApplicationId, ApplicationState, NodeId, printable};
use mohair_wire::proto::{self, ContainerLaunchContext};
use prost::Message;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::Settings;
use crate::launcher::Launch;
use crate::metrics::CoreTimes;
use crate::store::{self, Labels, Loaded, Name, Store, Stored, TaskRecords};

const LOGGED_CHARS_MAX: usize = 500;

/// The cluster, and beside it what is in protobuf or belongs to the runtime.
#[derive(Debug)]
pub struct State {
    pub cluster: Cluster,
    pub store: Store,
    /// How to start the master of each live application: a `ContainerLaunchContext`.
    pub master_specs: HashMap<ApplicationId, Bytes>,
    /// By `host:port`, or by `host:0` for all of a host's nodes, whether or not they have registered.
    pub node_labels: HashMap<NodeId, String>,
    pub tasks: TaskRecords,
    pub ended: Ended,
    pub times: CoreTimes,
    /// Held calls, each of which ends when its sender is dropped.
    pub waiting: HashMap<Topic, Vec<oneshot::Sender<()>>>,
    pub awaiting_retirement: Option<oneshot::Sender<()>>,
    stored_nodes: BTreeSet<NodeId>,
    /// Finished applications that stay in the store for another ResourceManager, oldest first.
    stored_results: VecDeque<ApplicationId>,
    launches: UnboundedSender<Launch>,
}

/// How many applications have ended since start-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ended {
    pub finished: usize,
    pub failed: usize,
    pub killed: usize,
}

impl State {
    pub fn recover(
        settings: &Settings,
        loaded: Loaded,
        store: Store,
        launches: UnboundedSender<Launch>,
    ) -> Self {
        let Loaded { epoch, started, labels, nodes, applications, tasks, .. } = loaded;
        let mut state = Self {
            cluster: Cluster::new(settings.policy.clone(), settings.limits.clone(), epoch, started),
            store,
            master_specs: HashMap::new(),
            node_labels: HashMap::new(),
            tasks,
            ended: Ended::default(),
            times: CoreTimes::default(),
            waiting: HashMap::new(),
            awaiting_retirement: None,
            stored_nodes: nodes.clone(),
            stored_results: VecDeque::new(),
            launches,
        };
        state.restore_labels(labels);
        if epoch > 0 {
            let live = applications.iter().filter(|it| !it.application.state.is_final()).count();
            tracing::info!(epoch, applications = live, nodes = nodes.len(), "recovered the stored state");
        }
        let take_apart = |Stored { application, launch }: Stored| {
            state.master_specs.extend(launch.map(|launch| (application.id(), launch)));
            application
        };
        let mut applications: Vec<_> = applications.into_iter().map(take_apart).collect();
        // They take their turns in the order in which they came.
        applications.sort_by_key(|app| (app.submitted, app.id()));
        state.cluster.recover(applications, nodes);
        state
    }

    fn restore_labels(&mut self, Labels { known, given }: Labels) {
        for (label, is_exclusive) in known {
            if let Err(error) = self.cluster.change_scheduler(|it| it.add_label(&label, is_exclusive)) {
                tracing::warn!("the stored node label {label} is not in effect: {error}");
            }
        }
        self.node_labels =
            given.into_iter().filter_map(|(node, label)| Some((node.parse().ok()?, label))).collect();
    }

    pub fn save_labels(&mut self) {
        let named = self.cluster.scheduler().labels().into_iter().filter(|it| !it.label.is_empty());
        let labels = Labels {
            known: named.map(|it| (it.label.to_string(), it.exclusive)).collect(),
            given: self.node_labels.iter().map(|(node, label)| (node.to_string(), label.clone())).collect(),
        };
        self.store.put(Name::Labels, Some(store::seal(&labels)));
        self.store.commit();
    }

    pub fn label_of(&self, node: &NodeId) -> String {
        let of_host = || self.node_labels.get(&NodeId { host: node.host.clone(), port: 0 });
        self.node_labels.get(node).or_else(of_host).cloned().unwrap_or_default()
    }

    pub fn master_spec(&self, id: ApplicationId) -> Option<ContainerLaunchContext> {
        Message::decode(self.master_specs.get(&id)?.clone()).ok()
    }

    /// The history has `record` now.
    pub fn forget(&mut self, id: ApplicationId, record: Bytes) {
        self.cluster.forget(id);
        self.tasks.delete(id, &self.store);
        self.store.put(Name::Application(id), Some(record));
        self.stored_results.push_back(id);
        let excess = self.stored_results.len().saturating_sub(self.store.results_kept());
        self.stored_results.drain(..excess).for_each(|id| self.store.put(Name::Application(id), None));
    }

    pub fn carry_out_effects(&mut self) {
        let (mut changed, mut is_awaited, mut launches) = (BTreeSet::new(), false, Vec::new());
        for effect in self.cluster.take_effects() {
            match effect {
                Effect::News(topic) => drop(self.waiting.remove(&topic)),
                Effect::Save(id) | Effect::Checkpoint(id) => {
                    is_awaited |= matches!(effect, Effect::Save(_));
                    changed.insert(id);
                }
                Effect::LaunchMaster(allocation) => launches.push(allocation),
                Effect::ApplicationEnded(id) => self.note_end(id),
                Effect::Retired => self.awaiting_retirement = None,
                Effect::NodeChanged(id) => is_awaited |= self.note_node(id),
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
            let record =
                store::encode_application(app, self.master_specs.get(&app.id()).cloned(), &self.cluster);
            self.store.put(Name::Application(app.id()), Some(record));
        }
        if is_awaited {
            self.store.commit();
        }
        for allocation in launches {
            let id = allocation.id.application();
            if let (Some(spec), Ok(app)) = (self.master_spec(id), self.cluster.application(id)) {
                let _ = self.launches.send(Launch {
                    allocation,
                    spec,
                    submitted: app.submitted,
                    after: self.store.mark(),
                });
            }
        }
    }

    fn note_end(&mut self, id: ApplicationId) {
        self.master_specs.remove(&id);
        let Ok(app) = self.cluster.application(id) else { return };
        match app.state {
            ApplicationState::Failed => self.ended.failed += 1,
            ApplicationState::Killed => self.ended.killed += 1,
            _ => self.ended.finished += 1,
        }
        let start: String =
            app.diagnostics.chars().take_while(|&c| c != '\n').take(LOGGED_CHARS_MAX).collect();
        let diagnostics = printable(&start);
        tracing::info!(state = ?app.state, result = ?app.final_status, "{id} has ended. {diagnostics}");
    }

    /// Returns whether the node is new to the store.
    fn note_node(&mut self, id: NodeId) -> bool {
        let node = self.cluster.node_view(&id);
        if let Some(node) = &node {
            tracing::info!("node {id} is {:?}. {}", node.state, printable(&node.health.report));
        }
        if !node.is_some_and(|node| node.state.is_active()) {
            self.stored_nodes.take(&id).into_iter().for_each(|id| self.store.put(Name::Node(id), None));
            return false;
        }
        let is_new = self.stored_nodes.insert(id.clone());
        if is_new {
            self.store.put(Name::Node(id.clone()), Some(store::seal(&proto::NodeId::from(&id))));
        }
        is_new
    }
}
