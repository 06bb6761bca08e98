//! The node's side of `ResourceTracker`: it registers, sends heartbeats, and carries out the replies.

mod connection;
mod reachability;
mod utilization;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, NodeId, ResourceTypes, Resources, exit_status};
use mohair_wire::convert::WireId;
use mohair_wire::methods::{NODE_HEARTBEAT, REGISTER_NODE, UNREGISTER_NODE};
use mohair_wire::proto::{self, NodeAction, NodeHeartbeatRequest, NodeHeartbeatResponse};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::connection::ManagerConnection;
use self::reachability::Reachability;
use self::utilization::UtilizationMeter;
use crate::address::NodeAddress;
use crate::aggregation::Aggregator;
use crate::clock::{steady_now, timeout};
use crate::error::FatalError;
use crate::gpu::Gpus;
use crate::health::Health;
use crate::table::{ContainerReport, ContainerTable, plain_exit};
use crate::tokens::TokenVerifier;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(3);

/// What the node tells the ResourceManager of itself.
#[derive(Debug)]
pub(crate) struct NodeInfo {
    pub id: NodeId,
    pub address: NodeAddress,
    pub http_port: u16,
    pub size: Resources,
    pub gpus: Option<Arc<Gpus>>,
    pub types: ResourceTypes,
    pub enforcement: proto::MohairEnforcement,
}

/// How the node's registration with the ResourceManager stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Registration {
    /// The node has not registered yet in this run.
    #[default]
    Pending,
    /// The node has registered at least once.
    Done,
    /// The node cannot go on.
    Failed(FatalError),
}

/// Fails the node if the tracker panics. A node that no longer reports would otherwise only look alive, and
/// nobody would restart it.
struct PanicGuard<'a>(&'a watch::Sender<Registration>);

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.send_replace(Registration::Failed(FatalError::Bug));
        }
    }
}

/// The node's link to the ResourceManager, as Hadoop's `NodeStatusUpdater`. The node spawns [`Self::run`].
#[derive(Debug)]
pub(crate) struct Tracker {
    node: NodeInfo,
    connection: ManagerConnection,
    reachability: Arc<Reachability>,
    table: Arc<ContainerTable>,
    verifier: Arc<TokenVerifier>,
    health: Arc<Health>,
    aggregator: Option<Arc<Aggregator>>,
    meter: UtilizationMeter,
    is_registered: bool,
    response_id: i32,
    /// A heartbeat that has had no reply yet. It is repeated unchanged, because the ResourceManager answers a
    /// repeat with its stored reply and does not read it.
    unanswered: Option<NodeHeartbeatRequest>,
    interval: Duration,
}

impl Tracker {
    pub(crate) fn new(
        node: NodeInfo,
        connection: ManagerConnection,
        table: Arc<ContainerTable>,
        verifier: Arc<TokenVerifier>,
        health: Arc<Health>,
        aggregator: Option<Arc<Aggregator>>,
    ) -> Self {
        let reachability = Reachability::new(node.id.clone(), node.address.clone(), connection.channel());
        Self {
            node,
            connection,
            reachability: Arc::new(reachability),
            table,
            verifier,
            health,
            aggregator,
            meter: UtilizationMeter::default(),
            is_registered: false,
            response_id: 0,
            unanswered: None,
            interval: DEFAULT_INTERVAL,
        }
    }

    /// Keeps the node registered until `shutdown` completes, and then unregisters it.
    pub(crate) async fn run(mut self, registration: &watch::Sender<Registration>, shutdown: impl Future) {
        let _guard = PanicGuard(registration);
        let mut shutdown = std::pin::pin!(shutdown);
        let reachability = self.reachability.clone();
        tokio::select! {
            never = reachability.watch() => match never {},
            Err(error) = self.stay_registered(registration) => {
                // A decommissioned node still uploads its logs, and the ResourceManager waits to hear of
                // that.
                let will_upload = self.aggregator.is_some() && matches!(error, FatalError::Rejected { .. });
                registration.send_replace(Registration::Failed(error));
                if !will_upload {
                    return;
                }
                shutdown.await;
            }
            _ = &mut shutdown => {}
        }
        if self.is_registered && timeout(UNREGISTER_TIMEOUT, self.leave()).await.is_err() {
            tracing::warn!("the ResourceManager did not answer this node's goodbye");
        }
    }

    async fn stay_registered(
        &mut self,
        registration: &watch::Sender<Registration>,
    ) -> Result<Infallible, FatalError> {
        loop {
            self.register().await?;
            self.reachability.probe_now();
            registration.send_if_modified(|registration| {
                let is_first = *registration == Registration::Pending;
                if is_first {
                    *registration = Registration::Done;
                }
                is_first
            });
            let commands_waiting = Notify::new();
            let heartbeat_answered = Notify::new();
            let long_poll = self.connection.long_poll(&self.node.id, &commands_waiting, &heartbeat_answered);
            tokio::select! {
                never = long_poll => match never {},
                resync = self.heartbeat_until_resync(&commands_waiting, &heartbeat_answered) => resync?,
            }
        }
    }

    async fn register(&mut self) -> Result<(), FatalError> {
        let NodeInfo { id, http_port, size, types, enforcement, .. } = &self.node;
        let table = self.table.clone();
        let _no_starts = table.registration_lock.write().await;
        let reports = table.registration_reports();
        let request = proto::RegisterNodeManagerRequest {
            node_id: Some(id.into()),
            http_port: Some((*http_port).into()),
            resource: Some(proto::Resource::new(size, types)),
            nm_version: Some(mohair_wire::HADOOP_VERSION.to_owned()),
            container_statuses: reports.iter().map(|report| report.recovery_status(types)).collect(),
            running_applications: self.table.applications().into_iter().map(Into::into).collect(),
            node_labels: None,
            node_status: Some(self.node_status(&[])),
            enforcement: Some(enforcement.clone()),
        };
        let reply = self.connection.call(REGISTER_NODE, &request).await?;
        if reply.node_action() == NodeAction::Shutdown {
            return Err(FatalError::rejected(reply.diagnostics_message()));
        }
        if let Err(error) = self.connection.check_owner(reply.owner_uid) {
            // Otherwise the ResourceManager would go on granting containers here until the node expired.
            let _ = timeout(UNREGISTER_TIMEOUT, self.unregister()).await;
            return Err(error);
        }
        self.verifier.set_manager(reply.rm_identifier());
        self.verifier.set_manager_uptime(reply.uptime_ms);
        self.verifier.roll(reply.container_token_master_key.as_ref(), reply.nm_token_master_key.as_ref());
        self.is_registered = true;
        self.response_id = 0;
        tracing::info!(
            "node {id} has registered with {}, offering {}",
            self.connection.address(),
            types.describe(size)
        );
        Ok(())
    }

    /// Sends a heartbeat at once when there is something to report or to fetch, and otherwise at the
    /// interval. It returns when the node has to register again.
    async fn heartbeat_until_resync(
        &mut self,
        commands_waiting: &Notify,
        heartbeat_answered: &Notify,
    ) -> Result<(), FatalError> {
        let mut last_full = Instant::now();
        let mut last_sweep = Instant::now();
        loop {
            let is_full = last_full.elapsed() >= self.interval;
            if self.send_heartbeat(is_full).await? == NodeAction::Resync {
                tracing::info!("the ResourceManager no longer knows this node; registering again");
                self.is_registered = false;
                return Ok(());
            }
            // To register again is the only way in which Hadoop's protocol lets a node change its size.
            let size = self.node.gpus.as_ref().map(|gpus| gpus.added_to(&self.node.size));
            if let Some(size) = size.filter(|size| *size != self.node.size) {
                self.node.size = size;
                return Ok(());
            }
            if is_full {
                last_full = Instant::now();
            }
            if is_full && last_sweep.elapsed() >= SWEEP_INTERVAL {
                self.table.sweep(steady_now());
                last_sweep = Instant::now();
            }
            heartbeat_answered.notify_one();
            tokio::select! {
                () = self.table.exit_ready.notified() => {}
                () = self.health.changed.notified() => {}
                () = commands_waiting.notified() => {}
                () = sleep_until(last_full + self.interval) => {}
            }
        }
    }

    /// Sends one heartbeat, and carries out the reply. A full heartbeat also measures the machine.
    async fn send_heartbeat(&mut self, is_full: bool) -> Result<NodeAction, FatalError> {
        let request = match self.unanswered.take() {
            Some(request) => request,
            None => self.new_heartbeat(is_full),
        };
        let reply = self.connection.call(NODE_HEARTBEAT, self.unanswered.insert(request)).await?;
        let request = self.unanswered.take().unwrap_or_default();
        if let Some(aggregator) = &self.aggregator {
            let reports = &request.log_aggregation_reports_for_apps;
            match reply.node_action() {
                NodeAction::Resync => aggregator.requeue(reports),
                NodeAction::Normal | NodeAction::Shutdown => aggregator.acknowledge(reports),
            }
        }
        match reply.node_action() {
            NodeAction::Shutdown => return Err(FatalError::rejected(reply.diagnostics_message())),
            NodeAction::Resync => {}
            NodeAction::Normal => self.apply_reply(&reply),
        }
        Ok(reply.node_action())
    }

    fn new_heartbeat(&mut self, is_full: bool) -> NodeHeartbeatRequest {
        let reports = self.table.heartbeat_reports();
        if is_full {
            self.meter.sample(&reports);
        }
        let [container_key, node_key] = self.verifier.current();
        NodeHeartbeatRequest {
            node_status: Some(self.node_status(&reports)),
            last_known_container_token_master_key: container_key,
            last_known_nm_token_master_key: node_key,
            log_aggregation_reports_for_apps: self
                .aggregator
                .iter()
                .flat_map(|aggregator| aggregator.take_reports())
                .collect(),
            node_labels: None,
        }
    }

    fn node_status(&self, reports: &[ContainerReport]) -> proto::NodeStatus {
        let health = self.health.report();
        proto::NodeStatus {
            node_id: Some((&self.node.id).into()),
            response_id: Some(self.response_id),
            containers_statuses: reports.iter().map(|report| report.status(&self.node.types)).collect(),
            node_health_status: Some(proto::NodeHealthStatus {
                is_node_healthy: Some(health.is_healthy),
                health_report: Some(health.text),
                last_health_report_time: Some(health.checked.0),
                keeps_containers: health.keeps_containers.then_some(true),
            }),
            containers_utilization: Some(self.meter.containers),
            node_utilization: Some(self.meter.machine),
        }
    }

    fn apply_reply(&mut self, reply: &NodeHeartbeatResponse) {
        self.response_id = reply.response_id();
        self.verifier.set_manager_uptime(reply.uptime_ms);
        let interval_ms = u32::try_from(reply.next_heart_beat_interval()).ok().filter(|&ms| ms > 0);
        self.interval = interval_ms.map_or(DEFAULT_INTERVAL, |ms| Duration::from_millis(ms.into()));
        self.verifier.roll(reply.container_token_master_key.as_ref(), reply.nm_token_master_key.as_ref());

        let mut reasons: HashMap<_, _> = reply.stop_reasons.iter().filter_map(read_stop_reason).collect();
        for id in reply.containers_to_cleanup.iter().filter_map(WireId::read) {
            let unexplained = || plain_exit(id, exit_status::KILLED_BY_MANAGER, ExitCause::StoppedByManager);
            self.table.clean_up(id, reasons.remove(&id).unwrap_or_else(unexplained));
        }
        for id in reply.applications_to_cleanup.iter().filter_map(WireId::read) {
            if let Some(aggregator) = &self.aggregator {
                aggregator.application_ended(id);
            }
            self.table.end_application(id);
            self.verifier.release(id);
        }
        for id in reply.containers_to_be_removed_from_nm.iter().filter_map(WireId::read) {
            self.table.acknowledge(id);
        }
        for token in reply.containers_to_update.iter().filter_map(|update| update.container_token.as_ref()) {
            let resize = |token| self.table.resize(token, self.node.gpus.as_deref());
            if let Err(error) = self.verifier.verify_fresh(token).and_then(resize) {
                tracing::warn!("cannot resize a container for the ResourceManager: {error}");
            }
        }
        for request in &reply.containers_to_signal {
            let Some(id) = request.container_id.read() else { continue };
            if let Err(error) = self.table.signal(id, request.command(), ExitCause::StoppedByOperator) {
                tracing::warn!("cannot signal a container for the ResourceManager: {error}");
            }
        }
    }

    /// Reports the last exits, so that their causes are not lost with the node, and unregisters.
    async fn leave(&mut self) {
        self.connection.stop_retrying();
        while self.unanswered.is_some()
            || self.table.has_unsent_exits()
            || self.aggregator.iter().any(|aggregator| aggregator.has_reports())
        {
            if self.send_heartbeat(false).await != Ok(NodeAction::Normal) {
                return;
            }
        }
        self.unregister().await;
    }

    async fn unregister(&mut self) {
        let request = proto::UnRegisterNodeManagerRequest { node_id: Some((&self.node.id).into()) };
        let _ = self.connection.call(UNREGISTER_NODE, &request).await;
    }
}

fn read_stop_reason(reason: &proto::MohairStopReason) -> Option<(ContainerId, Exit)> {
    let status = reason.exit_status();
    let cause = ExitCause::from_number(reason.exit_cause()).unwrap_or_else(|| ExitCause::from_status(status));
    Some((reason.container_id?.read()?, Exit::new(status, cause, reason.diagnostics())))
}
