//! A cluster, and the little that its masters and nodes have to remember.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mohair_lifecycle::*;
use mohair_model::*;
use mohair_scheduler::policy::QueuePolicy;
use mohair_scheduler::{AskRow, MasterAsk, Policy, Submission};

use crate::common::stored;

pub const GIGABYTE: Resources = Resources::new(1024, MILLI);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub struct World {
    pub cluster: Cluster,
    limits: Limits,
    epoch: u32,
    saved: BTreeMap<ApplicationId, Application>,
    effects: Vec<Effect>,
    master_ids: BTreeMap<AttemptId, i32>,
    node_ids: BTreeMap<NodeId, i32>,
}

pub fn node(name: &str) -> NodeId {
    NodeId::new(name, 1)
}

pub fn exited(status: i32) -> ReportedState {
    ReportedState::Ended(Exit::new(status, ExitCause::Exited, ""))
}

impl World {
    /// Each node has 4 GB. Masters expire after 15 minutes, nodes after 60, and unstarted containers after 10.
    pub fn with_nodes(names: &[&str]) -> Self {
        Self::suspecting_after(Duration::ZERO, names)
    }

    /// As `with_nodes`, but a node is suspect after this `silence`. Heartbeats are due every second.
    pub fn suspecting_after(silence: Duration, names: &[&str]) -> Self {
        let mut leaf = QueuePolicy::capacity("root.default");
        let whole =
            mohair_scheduler::policy::Amounts::Uniform(mohair_scheduler::policy::Amount::Percent(100.0));
        leaf.shares.entry(String::new()).or_default().guarantee =
            Some(Sourced::default_of("capacity", whole));
        leaf.master_fraction = None;
        let mut policy =
            Policy::capacity(QueuePolicy { children: vec![leaf], ..QueuePolicy::capacity("root") });
        policy.sizing.shrink_to_nodes_after = Duration::ZERO;
        let limits = Limits {
            master_expiry: Sourced::default_of("master-expiry", 15 * MINUTE),
            node_expiry: Sourced::default_of("node-expiry", 60 * MINUTE),
            suspect_nodes: SuspectNodeLimits {
                heartbeat_interval: SECOND,
                silence: Sourced::default_of("silence", silence),
                failed_applications: Sourced::default_of("failed-applications", 3),
                set_aside_time: Sourced::default_of("set-aside", 5 * MINUTE),
            },
            start_expiry: Sourced::default_of("start-expiry", 10 * MINUTE),
            recovery_wait: Sourced::default_of("recovery-wait", MINUTE),
            attempts_default: 2,
            attempts_max: 3,
            ended_max: 2,
            diagnostics_bytes_max: 64 << 10,
            log_upload_time: None,
        };
        let mut world = Self {
            cluster: Cluster::new(policy, limits.clone(), 0, Timestamp(1_000)),
            limits,
            epoch: 0,
            saved: BTreeMap::new(),
            effects: Vec::new(),
            master_ids: BTreeMap::new(),
            node_ids: BTreeMap::new(),
        };
        names.iter().for_each(|name| world.register(name, &[]));
        world
    }

    /// Applies an event, checks the invariants, and saves what the core asks to have saved.
    #[track_caller]
    pub fn step<T>(&mut self, event: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = event(&mut self.cluster);
        self.cluster.check_invariants().unwrap();
        for effect in self.cluster.take_effects() {
            if let Effect::Save(id) | Effect::Checkpoint(id) = effect {
                self.saved.insert(id, stored(self.app(id), self.cluster.now()));
            }
            self.effects.push(effect);
        }
        result
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Crashes the ResourceManager, and starts a new one a second later.
    pub fn restart(&mut self) {
        let policy = self.cluster.scheduler().policy().clone();
        let now = self.cluster.now() + Duration::from_secs(1);
        let applications =
            self.saved.values().map(|app| stored(app, app.accumulated.counted_until)).collect();
        let nodes = self
            .cluster
            .nodes()
            .filter(|(_, node)| node.state.is_active())
            .map(|(id, _)| id.clone())
            .collect();
        self.epoch += 1;
        self.cluster = Cluster::new(policy, self.limits.clone(), self.epoch, now);
        self.master_ids.clear();
        self.effects.clear();
        self.step(|cluster| cluster.recover(applications, nodes));
    }

    pub fn wait(&mut self, time: Duration) {
        self.step(|cluster| cluster.advance(cluster.now() + time));
    }

    /// Pauses the ResourceManager for `time`.
    pub fn pause(&mut self, time: Duration) {
        self.step(|cluster| cluster.resume_at(cluster.now() + time));
        self.wait(Duration::ZERO);
    }

    pub fn state_of(&self, name: &str) -> NodeState {
        self.cluster.node(&node(name)).unwrap().state
    }

    pub fn register(&mut self, name: &str, running: &[ContainerId]) {
        let containers = running.iter().map(|&id| (id, ReportedState::Running(None))).collect();
        self.register_with(name, containers, &NodeInventory::default());
    }

    /// Registers with containers that the core may not know.
    pub fn come_back(&mut self, name: &str, containers: &[(&Allocation, ReportedState)]) {
        let inventory = NodeInventory {
            allocations: containers.iter().map(|&(allocation, _)| allocation.clone()).collect(),
            ..NodeInventory::default()
        };
        self.register_with(
            name,
            containers.iter().map(|(allocation, reported)| (allocation.id, reported.clone())).collect(),
            &inventory,
        );
    }

    fn register_with(
        &mut self,
        name: &str,
        containers: Vec<(ContainerId, ReportedState)>,
        inventory: &NodeInventory,
    ) {
        let details = NodeDetails {
            capacity: GIGABYTE.times(4),
            rack: "/r".into(),
            enforces: Some(String::new()),
            ..Default::default()
        };
        self.step(|cluster| {
            cluster.register_node(
                node(name),
                details,
                String::new(),
                Heartbeat { containers, ..Default::default() },
                inventory,
            )
        });
        self.node_ids.insert(node(name), 0);
    }

    pub fn try_heartbeat(
        &mut self,
        id: &NodeId,
        heartbeat: Heartbeat,
    ) -> Result<Arc<HeartbeatReply>, Refusal> {
        let response_id = self.node_ids[id];
        let orders = self.step(|cluster| cluster.heartbeat(id, Heartbeat { response_id, ..heartbeat }))?;
        self.node_ids.insert(id.clone(), orders.response_id);
        Ok(orders)
    }

    pub fn heartbeat(&mut self, name: &str) -> Arc<HeartbeatReply> {
        self.try_heartbeat(&node(name), Heartbeat::default()).unwrap()
    }

    pub fn report(&mut self, allocation: &Allocation, reported: ReportedState) -> Arc<HeartbeatReply> {
        self.try_heartbeat(
            &allocation.node,
            Heartbeat { containers: vec![(allocation.id, reported)], ..Default::default() },
        )
        .unwrap()
    }

    pub fn submit(&mut self, change: impl FnOnce(&mut ApplicationSpec)) -> Result<ApplicationId, Refusal> {
        let id = self.cluster.new_application_id();
        let mut spec = ApplicationSpec::new(Submission::new(id, "ann", "default"));
        change(&mut spec);
        self.step(|cluster| cluster.submit(spec)).map(|_| id)
    }

    pub fn submit_managed(&mut self, change: impl FnOnce(&mut ApplicationSpec)) -> ApplicationId {
        let managed = |spec: &mut ApplicationSpec| {
            spec.submission.master = Some(MasterAsk { size: GIGABYTE, label: None });
            change(spec);
        };
        self.submit(managed).unwrap()
    }

    /// Submits an application with an unmanaged master, and registers that master.
    pub fn master(&mut self) -> AttemptId {
        let attempt = self.submit(|_| {}).unwrap().attempt(1);
        self.register_master(attempt).unwrap();
        attempt
    }

    pub fn register_master(&mut self, attempt: AttemptId) -> Result<RegisterReply, Refusal> {
        self.step(|cluster| cluster.register_master(attempt, Registration::default(), 1))
    }

    /// Launches the master that the core last asked for.
    #[track_caller]
    pub fn launch(&mut self) -> Allocation {
        let launches = self.take_effects().into_iter().filter_map(|effect| match effect {
            Effect::LaunchMaster(allocation) => Some(allocation),
            _ => None,
        });
        let allocation = launches.last().expect("no master to launch");
        self.step(|cluster| cluster.master_launched(allocation.id.attempt));
        allocation
    }

    pub fn allocate(
        &mut self,
        attempt: AttemptId,
        call: AllocateCall,
    ) -> Result<Arc<AllocateReply>, Refusal> {
        let response_id = self.master_ids.get(&attempt).copied().unwrap_or(0);
        let reply = self.step(|cluster| cluster.allocate(attempt, AllocateCall { response_id, ..call }))?;
        self.master_ids.insert(attempt, reply.response_id);
        Ok(reply)
    }

    pub fn poll(&mut self, attempt: AttemptId) -> Arc<AllocateReply> {
        self.allocate(attempt, AllocateCall::default()).unwrap()
    }

    pub fn ask(&mut self, attempt: AttemptId, count: u32) -> Vec<Allocation> {
        self.allocate(attempt, asking(count)).unwrap().granted.clone()
    }

    pub fn app(&self, id: ApplicationId) -> &Application {
        self.cluster.application(id).unwrap()
    }
}

pub fn asking(count: u32) -> AllocateCall {
    AllocateCall { asks: vec![AskRow::anywhere(1, GIGABYTE, count)], ..Default::default() }
}

pub fn causes(exits: &[(ContainerId, Exit)]) -> Vec<(i32, ExitCause)> {
    exits.iter().map(|(_, exit)| (exit.status, exit.cause)).collect()
}
