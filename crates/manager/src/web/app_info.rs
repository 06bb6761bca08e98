//! An application, as Hadoop's `AppInfo` describes it.

use mohair_lifecycle::{Application, Cluster, Load, Spending};
use mohair_model::{ApplicationId, ApplicationState, ResourceTypes, Resources};
use mohair_scheduler::AppView;
use mohair_web::{Fields, Value, fields};
use mohair_wire::proto::{ApplicationReport, StringLongMap};

use super::attempts::Master;
use super::values::{Usage, entries, unprefixed, usages};
use crate::access::Rights;
use crate::links::Links;
use crate::reports::{self, vcores};

/// An application at one moment, to be described away from the core's thread.
pub struct AppInfo {
    id: ApplicationId,
    pub report: ApplicationReport,
    master: Option<Master>,
    state: ApplicationState,
    elapsed_ms: i64,
    load: Load,
    /// Only what was preempted.
    spending: Spending,
    /// While it lives.
    books: Option<AppView>,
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
        let (id, scheduler) = (app.id(), cluster.scheduler());
        let mut report = reports::application(app, cluster, links);
        let (state, elapsed_ms) = (app.state, app.ended.unwrap_or(cluster.now()).0 - app.submitted.0);
        if !rights.may_view(app, cluster) {
            let report = ApplicationReport { diagnostics: None, ..reports::concealed(report) };
            let (master, load, spending, books, master_size) = Default::default();
            return Self { id, report, master, state, elapsed_ms, load, spending, books, master_size };
        }
        if let Some(why) = is_explained.then(|| scheduler.why(id)).flatten() {
            report.diagnostics = Some(why.to_string());
        }
        let master = app.attempt().and_then(|attempt| Master::of(attempt, app, cluster));
        let container = master.as_ref().and_then(|master| cluster.container(master.container));
        let Spending { ref preempted, preempted_containers, preempted_masters, .. } = app.spending;
        Self {
            id,
            report,
            state,
            elapsed_ms,
            load: app.load.clone(),
            spending: Spending {
                preempted: preempted.clone(),
                preempted_containers,
                preempted_masters,
                ..Spending::default()
            },
            books: scheduler.application(id).filter(|_| !app.state.is_final()),
            master_size: container.map(|it| it.allocation.size.charged.clone()).unwrap_or_default(),
            master,
        }
    }

    pub fn state(&self) -> &'static str {
        self.report.yarn_application_state().as_str_name()
    }

    fn final_status(&self) -> &'static str {
        unprefixed(self.report.final_application_status().as_str_name())
    }

    pub fn describe(&self, types: &ResourceTypes, left_out: &[String]) -> Fields {
        let (report, master) = (&self.report, self.master.as_ref());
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
            "resourceInfo": self.books.as_ref().map(|books| self.usage(books, types)),
            "timeouts": self.timeouts(),
        };
        let mut all = identity.and(self.resources(types)).and(settings);
        all.0.retain(|(name, _)| !left_out.iter().any(|it| it == name));
        all
    }

    fn resources(&self, types: &ResourceTypes) -> Fields {
        let (usage, spending) = (self.report.app_resource_usage.clone().unwrap_or_default(), &self.spending);
        // Hadoop's word for an application that has ended.
        let live = |amount: &dyn Fn(&AppView) -> i64| self.books.as_ref().map_or(-1, amount);
        let seconds = |map: &[StringLongMap]| entries(map.iter().map(|entry| (&*entry.key, entry.value)));
        fields! {
            "allocatedMB": live(&|_| self.load.charged.memory_mb()),
            "allocatedVCores": live(&|_| vcores(&self.load.charged, types)),
            "reservedMB": live(&|books| books.reserved.memory_mb()),
            "reservedVCores": live(&|books| vcores(&books.reserved, types)),
            "runningContainers": live(&|_| self.load.containers.into()),
            "memorySeconds": usage.memory_seconds(),
            "vcoreSeconds": usage.vcore_seconds(),
            "queueUsagePercentage": usage.queue_usage_percentage(),
            "clusterUsagePercentage": usage.cluster_usage_percentage(),
            "resourceSecondsMap": seconds(&usage.application_resource_usage_map),
            "preemptedResourceMB": spending.preempted.memory_mb(),
            "preemptedResourceVCores": vcores(&spending.preempted, types),
            "numNonAMContainerPreempted": spending.preempted_containers - spending.preempted_masters,
            "numAMContainerPreempted": spending.preempted_masters,
            "preemptedMemorySeconds": usage.preempted_memory_seconds(),
            "preemptedVcoreSeconds": usage.preempted_vcore_seconds(),
            "preemptedResourceSecondsMap":
                (spending.preempted_containers > 0).then(|| seconds(&usage.application_preempted_resource_usage_map)),
        }
    }

    /// All partitions together, as one.
    fn usage(&self, AppView { used, reserved, pending, .. }: &AppView, types: &ResourceTypes) -> Fields {
        let masters = Some([&self.master_size, &Resources::ZERO, &Resources::ZERO]);
        usages([Usage { label: "", used, reserved, pending, masters }], types)
    }

    fn priority(&self) -> i32 {
        self.report.priority.unwrap_or_default().priority()
    }

    pub fn timeouts(&self) -> Fields {
        let timeouts = self.report.app_timeouts.iter().filter_map(|it| it.application_timeout.as_ref()).map(|it| {
            fields! { "type": "LIFETIME", "expiryTime": it.expire_time(), "remainingTimeInSeconds": it.remaining_time() }
        });
        fields! { "timeout": Value::list(timeouts) }
    }
}
