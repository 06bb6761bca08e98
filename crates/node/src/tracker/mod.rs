//! The node's side of `ResourceTracker`: registers, reports, and carries out the replies.

mod link;
mod reachability;
mod utilization;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, NodeId, ResourceTypes, Resources, exit_status, printable};
use mohair_wire::convert::WireId;
use mohair_wire::methods::{NODE_HEARTBEAT, REGISTER_NODE, UNREGISTER_NODE};
use mohair_wire::proto::{self, NodeAction, NodeHeartbeatRequest, NodeHeartbeatResponse};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::link::Link;
use self::reachability::Reachability;
use self::utilization::Meter;
use crate::Dismissal;
use crate::address::OwnAddress;
use crate::aggregation::Aggregator;
use crate::deadline::timeout;
use crate::gpu::Gpus;
use crate::health::Health;
use crate::ledger::{Ledger, Order, Report, plain_exit};
use crate::service::container_status;
use crate::tokens::{Verifier, steady_now};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(3);

/// What the node tells of itself.
#[derive(Debug)]
pub(crate) struct Introduction {
    pub id: NodeId,
    pub address: OwnAddress,
    pub http_port: u16,
    pub size: Resources,
    pub gpus: Option<Arc<Gpus>>,
    pub types: ResourceTypes,
    pub enforcement: proto::MohairEnforcement,
}

/// Where the node stands with the ResourceManager. `None` until it first registers or is dismissed.
pub(crate) type Standing = Option<Result<(), Dismissal>>;

/// A node that no longer reports must stop, so that it can be restarted. Otherwise it would only look alive.
struct PanicAlarm<'a>(&'a watch::Sender<Standing>);

impl Drop for PanicAlarm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.send_replace(Some(Err(Dismissal::Bug)));
        }
    }
}

#[derive(Debug)]
pub(crate) struct Tracker {
    node: Introduction,
    link: Link,
    reachability: Arc<Reachability>,
    ledger: Arc<Ledger>,
    verifier: Arc<Verifier>,
    health: Arc<Health>,
    aggregator: Option<Arc<Aggregator>>,
    meter: Meter,
    is_registered: bool,
    response_id: i32,
    /// A heartbeat with no reply yet. A repeat gets the stored reply and is not read, so it must hold no news.
    unanswered: Option<NodeHeartbeatRequest>,
    interval: Duration,
}

impl Tracker {
    pub(crate) fn new(
        node: Introduction,
        link: Link,
        ledger: Arc<Ledger>,
        verifier: Arc<Verifier>,
        health: Arc<Health>,
        aggregator: Option<Arc<Aggregator>>,
    ) -> Self {
        let reachability = Reachability::new(node.id.clone(), node.address.clone(), link.channel());
        Self {
            node,
            link,
            reachability: Arc::new(reachability),
            ledger,
            verifier,
            health,
            aggregator,
            meter: Meter::default(),
            is_registered: false,
            response_id: 0,
            unanswered: None,
            interval: DEFAULT_INTERVAL,
        }
    }

    /// Reports until `leave` completes, and then says goodbye.
    pub(crate) async fn run(mut self, standing: &watch::Sender<Standing>, leave: impl Future) {
        let _alarm = PanicAlarm(standing);
        let mut leave = std::pin::pin!(leave);
        let reachability = self.reachability.clone();
        tokio::select! {
            never = reachability.watch() => match never {},
            Err(dismissal) = self.stay(standing) => {
                // A decommissioned node still uploads its logs, and the ResourceManager waits to hear of that.
                let will_upload = self.aggregator.is_some() && matches!(dismissal, Dismissal::TurnedAway(_));
                standing.send_replace(Some(Err(dismissal)));
                if !will_upload {
                    return;
                }
                leave.await;
            }
            _ = &mut leave => {}
        }
        if self.is_registered && timeout(FAREWELL_TIME_MAX, self.say_goodbye()).await.is_err() {
            tracing::warn!("the ResourceManager did not answer this node's goodbye");
        }
    }

    async fn stay(&mut self, standing: &watch::Sender<Standing>) -> Result<Infallible, Dismissal> {
        loop {
            self.register().await?;
            self.reachability.probe_now();
            standing.send_if_modified(|standing| standing.is_none() && standing.replace(Ok(())).is_none());
            let (orders_waiting, heard) = (Notify::new(), Notify::new());
            tokio::select! {
                never = self.link.listen_for_orders(&self.node.id, &orders_waiting, &heard) => match never {},
                resync = self.beat_until_resync(&orders_waiting, &heard) => resync?,
            }
        }
    }

    async fn register(&mut self) -> Result<(), Dismissal> {
        let Introduction { id, http_port, size, types, enforcement, .. } = &self.node;
        let ledger = self.ledger.clone();
        let _shut = ledger.door.write().await;
        let reports = ledger.take_reports(true);
        let request = proto::RegisterNodeManagerRequest {
            node_id: Some(id.into()),
            http_port: Some((*http_port).into()),
            resource: Some(proto::Resource::new(size, types)),
            nm_version: Some(mohair_wire::HADOOP_VERSION.to_owned()),
            container_statuses: reports.iter().map(|report| recovery_status(report, types)).collect(),
            running_applications: self.ledger.applications().into_iter().map(Into::into).collect(),
            node_labels: None,
            node_status: Some(self.node_status(&[])),
            enforcement: Some(enforcement.clone()),
        };
        let reply = self.link.call(REGISTER_NODE, &request).await?;
        if reply.node_action() == NodeAction::Shutdown {
            return Err(turned_away(reply.diagnostics_message()));
        }
        if let Err(dismissal) = self.link.check_audience(reply.owner_uid) {
            // Or it would go on granting containers here until the node expired.
            let _ = timeout(FAREWELL_TIME_MAX, self.unregister()).await;
            return Err(dismissal);
        }
        self.verifier.set_manager(reply.rm_identifier());
        self.verifier.set_manager_uptime(reply.uptime_ms);
        self.verifier.roll(reply.container_token_master_key.as_ref(), reply.nm_token_master_key.as_ref());
        (self.is_registered, self.response_id) = (true, 0);
        tracing::info!(
            "node {id} has registered with {}, offering {}",
            self.link.address(),
            types.describe(size)
        );
        Ok(())
    }

    /// Beats at once for any news, and otherwise at the interval. News that comes during a beat shares the next.
    async fn beat_until_resync(&mut self, orders_waiting: &Notify, heard: &Notify) -> Result<(), Dismissal> {
        let (mut last_full, mut last_sweep) = (Instant::now(), Instant::now());
        loop {
            let is_full = last_full.elapsed() >= self.interval;
            if self.beat(is_full).await? == NodeAction::Resync {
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
                self.ledger.forget_old(steady_now());
                last_sweep = Instant::now();
            }
            heard.notify_one();
            tokio::select! {
                () = self.ledger.news.notified() => {}
                () = self.health.news.notified() => {}
                () = orders_waiting.notified() => {}
                () = sleep_until(last_full + self.interval) => {}
            }
        }
    }

    /// A full heartbeat also measures the machine.
    async fn beat(&mut self, is_full: bool) -> Result<NodeAction, Dismissal> {
        let request = match self.unanswered.take() {
            Some(request) => request,
            None => self.heartbeat(is_full),
        };
        let reply = self.link.call(NODE_HEARTBEAT, self.unanswered.insert(request)).await?;
        let request = self.unanswered.take().unwrap_or_default();
        if reply.node_action() != NodeAction::Resync {
            self.aggregator.iter().for_each(|it| it.acknowledge(&request.log_aggregation_reports_for_apps));
        }
        match reply.node_action() {
            NodeAction::Shutdown => return Err(turned_away(reply.diagnostics_message())),
            NodeAction::Resync => {
                self.aggregator.iter().for_each(|it| it.take_back(&request.log_aggregation_reports_for_apps));
            }
            NodeAction::Normal => self.obey(&reply),
        }
        Ok(reply.node_action())
    }

    fn heartbeat(&mut self, is_full: bool) -> NodeHeartbeatRequest {
        let reports = self.ledger.take_reports(false);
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
                .flat_map(|it| it.take_reports())
                .collect(),
            node_labels: None,
        }
    }

    fn node_status(&self, reports: &[Report]) -> proto::NodeStatus {
        let health = self.health.report();
        proto::NodeStatus {
            node_id: Some((&self.node.id).into()),
            response_id: Some(self.response_id),
            containers_statuses: reports.iter().map(|it| container_status(it, &self.node.types)).collect(),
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

    fn obey(&mut self, reply: &NodeHeartbeatResponse) {
        self.response_id = reply.response_id();
        self.verifier.set_manager_uptime(reply.uptime_ms);
        let interval_ms = u32::try_from(reply.next_heart_beat_interval()).ok().filter(|&ms| ms > 0);
        self.interval = interval_ms.map_or(DEFAULT_INTERVAL, |ms| Duration::from_millis(ms.into()));
        self.verifier.roll(reply.container_token_master_key.as_ref(), reply.nm_token_master_key.as_ref());

        let mut reasons: HashMap<_, _> = reply.stop_reasons.iter().filter_map(read_stop_reason).collect();
        for id in reply.containers_to_cleanup.iter().filter_map(WireId::read) {
            let unexplained = || plain_exit(id, exit_status::KILLED_BY_MANAGER, ExitCause::StoppedByManager);
            self.ledger.write_off(id, reasons.remove(&id).unwrap_or_else(unexplained));
        }
        for id in reply.applications_to_cleanup.iter().filter_map(WireId::read) {
            self.aggregator.iter().for_each(|aggregator| aggregator.application_ended(id));
            self.ledger.end_application(id);
            self.verifier.release(id);
        }
        for id in reply.containers_to_be_removed_from_nm.iter().filter_map(WireId::read) {
            self.ledger.settle(id);
        }
        for token in reply.containers_to_update.iter().filter_map(|it| it.container_token.as_ref()) {
            let resize = |grant| self.ledger.resize(grant, self.node.gpus.as_deref());
            if let Err(error) = self.verifier.grant(token).and_then(resize) {
                tracing::warn!("cannot resize a container for the ResourceManager: {error}");
            }
        }
        for request in &reply.containers_to_signal {
            let order = Order::signal(request.command(), ExitCause::StoppedByOperator);
            if let Some(Err(error)) = request.container_id.read().map(|id| self.ledger.order(id, order)) {
                tracing::warn!("cannot signal a container for the ResourceManager: {error}");
            }
        }
    }

    /// Reports the last exits, so that their causes are not lost with the node.
    async fn say_goodbye(&mut self) {
        self.link.lose_patience();
        while self.unanswered.is_some()
            || self.ledger.has_unsent_exits()
            || self.aggregator.iter().any(|it| it.has_reports())
        {
            if self.beat(false).await != Ok(NodeAction::Normal) {
                return;
            }
        }
        self.unregister().await;
    }

    async fn unregister(&mut self) {
        let request = proto::UnRegisterNodeManagerRequest { node_id: Some((&self.node.id).into()) };
        let _ = self.link.call(UNREGISTER_NODE, &request).await;
    }
}

fn turned_away(message: &str) -> Dismissal {
    Dismissal::TurnedAway(printable(message).into_owned())
}

fn read_stop_reason(reason: &proto::MohairStopReason) -> Option<(ContainerId, Exit)> {
    let status = reason.exit_status();
    let cause = ExitCause::from_number(reason.exit_cause()).unwrap_or_else(|| ExitCause::from_status(status));
    Some((reason.container_id?.read()?, Exit::new(status, cause, reason.diagnostics())))
}

/// What a restarted ResourceManager needs to take a container back onto its books.
fn recovery_status(report: &Report, types: &ResourceTypes) -> proto::NmContainerStatus {
    let status = container_status(report, types);
    let grant = report.grant.as_ref();
    proto::NmContainerStatus {
        container_id: status.container_id,
        container_state: status.state,
        container_exit_status: Some(status.exit_status()),
        // Hadoop reads the size and the priority even of a container that never started.
        resource: Some(status.capability.unwrap_or_default()),
        priority: Some(grant.map_or(0, |grant| grant.priority).into()),
        diagnostics: status.diagnostics,
        creation_time: grant.map(|grant| grant.created.0),
        version: grant.map(|grant| grant.version),
        allocation_request_id: grant.map(|grant| grant.request_id),
        exit_cause: status.exit_cause,
        usage: status.usage,
        asked: grant.and_then(|grant| Some(proto::Resource::new(grant.asked.as_ref()?, types))),
        cpu_weight_milli: grant.map(|grant| grant.weight_vcores_milli),
    }
}
