//! Describes an application as Hadoop's `AppInfo` does.

use mohair_lifecycle::{AccumulatedUsage, Application, Attempt, Cluster, Load};
use mohair_model::{ApplicationId, ApplicationState, ContainerId, NodeId, ResourceTypes, Resources};
use mohair_scheduler::AppView;
use mohair_web::{Fields, Value, fields};
use mohair_wire::proto::{ApplicationReport, StringLongMap};

use super::values::{Usage, entries, unprefixed, usages};
use mohair_auth::{Operation, Rights};
use mohair_manager::ApplicationRights;
use mohair_manager::links::{Links, logs_of};
use mohair_manager::reports::{self, vcores};

/// Where an attempt's master runs, or ran.
pub struct MasterLocation {
    pub container: ContainerId,
    pub node: NodeId,
    pub web_address: String,
    pub logs: String,
}

impl MasterLocation {
    pub fn of(attempt: &Attempt, app: &Application, cluster: &Cluster) -> Option<Self> {
        let (container, node) = attempt.master.clone()?;
        let port = cluster.node_view(&node).map_or(0, |view| view.details.http_port);
        let web_address = format!("{}:{port}", node.host);
        Some(Self { logs: logs_of(container, app.user(), &web_address), container, node, web_address })
    }
}

/// An application at one moment, to be described away from the core's thread.
pub struct AppInfo {
    id: ApplicationId,
    pub report: ApplicationReport,
    master: Option<MasterLocation>,
    state: ApplicationState,
    elapsed_ms: i64,
    load: Load,
    /// Only the fields about preemption are filled in.
    accumulated: AccumulatedUsage,
    /// The scheduler's view, which only a live application has.
    view: Option<AppView>,
    master_size: Resources,
}

impl AppInfo {
    pub fn of(
        app: &Application,
        cluster: &Cluster,
        links: &Links,
        rights: &Rights,
        is_explained: bool,
    ) -> Self {
        let id = app.id();
        let scheduler = cluster.scheduler();
        let mut report = reports::application(app, cluster, links);
        let state = app.state;
        let elapsed_ms = app.ended.unwrap_or(cluster.now()).0 - app.submitted.0;
        if !rights.may(Operation::View, app, cluster) {
            let report = ApplicationReport { diagnostics: None, ..reports::concealed(report) };
            return Self {
                id,
                report,
                state,
                elapsed_ms,
                master: None,
                load: Load::default(),
                accumulated: AccumulatedUsage::default(),
                view: None,
                master_size: Resources::ZERO,
            };
        }
        if let Some(why) = is_explained.then(|| scheduler.why(id)).flatten() {
            report.diagnostics = Some(why.to_string());
        }
        let master = app.attempt().and_then(|attempt| MasterLocation::of(attempt, app, cluster));
        let container = master.as_ref().and_then(|master| cluster.container(master.container));
        let AccumulatedUsage { ref preempted, preempted_containers, preempted_masters, .. } = app.accumulated;
        Self {
            id,
            report,
            state,
            elapsed_ms,
            load: app.load.clone(),
            accumulated: AccumulatedUsage {
                preempted: preempted.clone(),
                preempted_containers,
                preempted_masters,
                ..AccumulatedUsage::default()
            },
            view: scheduler.application(id).filter(|_| !app.state.is_final()),
            master_size: container
                .map(|container| container.allocation.size.charged.clone())
                .unwrap_or_default(),
            master,
        }
    }

    pub fn state(&self) -> &'static str {
        self.report.yarn_application_state().as_str_name()
    }

    fn final_status(&self) -> &'static str {
        unprefixed(self.report.final_application_status().as_str_name())
    }

    pub fn describe(&self, types: &ResourceTypes, omitted: &[String]) -> Fields {
        let report = &self.report;
        let master = self.master.as_ref();
        let is_tracked = self.state != ApplicationState::Accepted && report.tracking_url() != reports::ABSENT;
        let tracker = match self.state.is_final() {
            _ if !is_tracked => "UNASSIGNED",
            true => "History",
            false => "ApplicationMaster",
        };
        let label = |label: &str| if label.starts_with('<') { String::new() } else { label.to_owned() };
        let identity = fields! {
            "id": self.id,
            "user": report.user(),
            "name": report.name(),
            "queue": report.queue(),
            "state": self.state(),
            "finalStatus": self.final_status(),
            "progress": 100.0 * report.progress(),
            "trackingUI": tracker,
            "trackingUrl": is_tracked.then(|| report.tracking_url()),
            "diagnostics": report.diagnostics(),
            "clusterId": self.id.cluster_timestamp,
            "applicationType": report.application_type(),
            "applicationTags": report.application_tags.join(","),
            "priority": self.priority(),
            "startedTime": report.start_time(),
            "launchTime": report.launch_time(),
            "finishedTime": report.finish_time(),
            "elapsedTime": self.elapsed_ms,
            "amContainerLogs": master.map(|master| &master.logs),
            "amHostHttpAddress": master.map(|master| &master.web_address),
            "amRPCAddress": (report.rpc_port() > 0).then(|| format!("{}:{}", report.host(), report.rpc_port())),
            "masterNodeId": master.map(|master| master.node.to_string()).unwrap_or_default(),
        };
        let settings = fields! {
            "logAggregationStatus": report.log_aggregation_status.map(|_| unprefixed(report.log_aggregation_status().as_str_name())),
            "unmanagedApplication": report.unmanaged_application(),
            "appNodeLabelExpression": label(report.app_node_label_expression()),
            "amNodeLabelExpression": label(report.am_node_label_expression()),
            "resourceInfo": self.view.as_ref().map(|view| self.usage(view, types)),
            "timeouts": self.timeouts(),
        };
        let mut all = identity.and(self.resources(types)).and(settings);
        all.0.retain(|(name, _)| !omitted.iter().any(|omitted| omitted == name));
        all
    }

    fn resources(&self, types: &ResourceTypes) -> Fields {
        let usage = self.report.app_resource_usage.clone().unwrap_or_default();
        let accumulated = &self.accumulated;
        // Hadoop reports -1 for an application that has ended.
        let live = |amount: &dyn Fn(&AppView) -> i64| self.view.as_ref().map_or(-1, amount);
        let seconds = |map: &[StringLongMap]| entries(map.iter().map(|entry| (&*entry.key, entry.value)));
        fields! {
            "allocatedMB": live(&|_| self.load.charged.memory_mb()),
            "allocatedVCores": live(&|_| vcores(&self.load.charged, types)),
            "reservedMB": live(&|view| view.reserved.memory_mb()),
            "reservedVCores": live(&|view| vcores(&view.reserved, types)),
            "runningContainers": live(&|_| self.load.containers.into()),
            "memorySeconds": usage.memory_seconds(),
            "vcoreSeconds": usage.vcore_seconds(),
            "queueUsagePercentage": usage.queue_usage_percentage(),
            "clusterUsagePercentage": usage.cluster_usage_percentage(),
            "resourceSecondsMap": seconds(&usage.application_resource_usage_map),
            "preemptedResourceMB": accumulated.preempted.memory_mb(),
            "preemptedResourceVCores": vcores(&accumulated.preempted, types),
            "numNonAMContainerPreempted": accumulated.preempted_containers - accumulated.preempted_masters,
            "numAMContainerPreempted": accumulated.preempted_masters,
            "preemptedMemorySeconds": usage.preempted_memory_seconds(),
            "preemptedVcoreSeconds": usage.preempted_vcore_seconds(),
            "preemptedResourceSecondsMap":
                (accumulated.preempted_containers > 0).then(|| seconds(&usage.application_preempted_resource_usage_map)),
        }
    }

    /// Reports all partitions together, as the default one.
    fn usage(&self, AppView { used, reserved, pending, .. }: &AppView, types: &ResourceTypes) -> Fields {
        let masters = Some([&self.master_size, &Resources::ZERO, &Resources::ZERO]);
        usages([Usage { label: "", used, reserved, pending, masters }], types)
    }

    fn priority(&self) -> i32 {
        self.report.priority.unwrap_or_default().priority()
    }

    pub fn timeouts(&self) -> Fields {
        let timeouts = self.report.app_timeouts.iter().filter_map(|entry| entry.application_timeout.as_ref());
        let timeouts = timeouts.map(|timeout| {
            fields! {
                "type": "LIFETIME",
                "expiryTime": timeout.expire_time(),
                "remainingTimeInSeconds": timeout.remaining_time(),
            }
        });
        fields! { "timeout": Value::list(timeouts) }
    }
}
