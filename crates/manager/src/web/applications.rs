//! Applications, alone and in lists.

use std::sync::atomic::{AtomicUsize, Ordering};

use mohair_lifecycle::{Application, Cluster, Load, Spending};
use mohair_model::{ApplicationId, ApplicationState, ResourceTypes, Resources};
use mohair_scheduler::AppView;
use mohair_web::{Error, Fields, Value, fields};
use mohair_wire::Exception;
use mohair_wire::proto::{
    ApplicationReport, FinalApplicationStatus, GetApplicationsRequest, StringLongMap, YarnApplicationState,
};

use super::attempts::Master;
use super::values::{Usage, entries, every, named, unprefixed, usages};
use super::{Answer, Call};
use crate::access::Rights;
use crate::core::{State, Wait};
use crate::history::Wanted;
use crate::links::Links;
use crate::refusal::remote;
use crate::reports::{self, vcores};
use crate::services::queries::{ends, passes};

/// Finding why an application waits takes the core's time, so a list says it only for the first ones.
const EXPLAINED_MAX: usize = 100;

/// An application at one moment, to be described away from the core's thread.
pub struct Snapshot {
    pub id: ApplicationId,
    pub report: ApplicationReport,
    pub master: Option<Master>,
    state: ApplicationState,
    elapsed_ms: i64,
    load: Load,
    /// Only what was preempted.
    spending: Spending,
    /// While it lives.
    books: Option<AppView>,
    master_size: Resources,
}

impl Snapshot {
    fn of(app: &Application, cluster: &Cluster, links: &Links, rights: &Rights, is_explained: bool) -> Self {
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
            master_size: container.map(|it| it.lease.size.clone()).unwrap_or_default(),
            master,
        }
    }

    pub fn state(&self) -> &'static str {
        self.report.yarn_application_state().as_str_name()
    }

    pub fn final_status(&self) -> &'static str {
        unprefixed(self.report.final_application_status().as_str_name())
    }

    fn describe(&self, types: &ResourceTypes, left_out: &[String]) -> Fields {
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

    fn timeouts(&self) -> Fields {
        let timeouts = self.report.app_timeouts.iter().filter_map(|it| it.application_timeout.as_ref()).map(|it| {
            fields! { "type": "LIFETIME", "expiryTime": it.expire_time(), "remainingTimeInSeconds": it.remaining_time() }
        });
        fields! { "timeout": Value::list(timeouts) }
    }
}

impl Call {
    /// Reads one application on the core's thread.
    pub(super) async fn look_at<T: Send + 'static>(
        &self,
        id: ApplicationId,
        look: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let look = move |State { cluster, .. }: &mut State| {
            Ok(look(cluster.application(id).map_err(remote)?, cluster))
        };
        self.context.with_application(id, Wait::ToTell, look).await.map_err(|error| match error.exception {
            Exception::ApplicationNotFound => Error::not_found(format!("app with id: {id} not found")),
            _ => error.into(),
        })
    }

    /// The same, for what only those may see who may view it.
    pub(super) async fn view<T: Send + 'static>(
        &self,
        id: ApplicationId,
        look: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let rights = self.rights().await?;
        Ok(self
            .look_at(id, move |app, cluster| rights.require_view(app, cluster).map(|()| look(app, cluster)))
            .await??)
    }

    pub(super) async fn snapshot(&self, id: ApplicationId) -> Result<Snapshot, Error> {
        let (links, rights) = (self.context.links.clone(), self.rights().await?);
        self.look_at(id, move |app, cluster| Snapshot::of(app, cluster, &links, &rights, true)).await
    }

    pub(super) async fn application(&self, id: ApplicationId) -> Answer {
        let described =
            self.snapshot(id).await?.describe(&self.context.types, &self.request.params("deSelects"));
        Ok(self.format.wrapped("app", described))
    }

    pub(super) async fn state(&self, id: ApplicationId) -> Answer {
        let state = self.look_at(id, |app, _| reports::state_of(app)).await?;
        Ok(self.format.bare("appstate", fields! { "state": state.as_str_name() }))
    }

    pub(super) async fn queue(&self, id: ApplicationId) -> Answer {
        let queue = self.look_at(id, |app, _| app.queue.clone()).await?;
        Ok(self.format.bare("appqueue", fields! { "queue": &queue }))
    }

    pub(super) async fn priority(&self, id: ApplicationId) -> Answer {
        let priority = self.look_at(id, |app, _| app.priority).await?;
        Ok(self.format.bare("applicationpriority", fields! { "priority": priority }))
    }

    pub(super) async fn timeouts(&self, id: ApplicationId) -> Answer {
        Ok(self.format.wrapped("timeouts", self.snapshot(id).await?.timeouts()))
    }

    pub(super) async fn applications(&self) -> Answer {
        let (filter, links) = (self.filter()?, self.context.links.clone());
        let limit = match self.request.number::<usize>("limit")? {
            Some(0) => return Err(Error::bad_request("limit must be above 0")),
            limit => limit,
        };
        let status = self.request.param("finalStatus");
        let status = status.map(|text| named(&text, FinalApplicationStatus::as_str_name)).transpose()?;
        let (queue, ended) = (filter.queues.first().cloned(), ends(&filter));
        let rights = self.rights().await?;
        let is_listed = self.context.listable(&rights, false).await?;
        let passes = move |app: &Application| {
            passes(app, &filter, "")
                && is_listed(app)
                && status.is_none_or(|status| status == app.final_status.into())
        };
        let waiting = AtomicUsize::new(0);
        let snapshot = move |app: &Application, cluster: &Cluster| {
            let is_waiting = app.state == ApplicationState::Accepted;
            Snapshot::of(
                app,
                cluster,
                &links,
                &rights,
                is_waiting && waiting.fetch_add(1, Ordering::Relaxed) < EXPLAINED_MAX,
            )
        };
        let found = self.context.list(Wanted { passes, ended, limit }, snapshot).await?;
        // A queue made on demand may have gone, and left its applications.
        if let Some(queue) = queue.filter(|_| found.is_empty()) {
            let unknown = Error::bad_request(format!("Unknown queue: {queue}"));
            self.context
                .core
                .with(move |state| Ok(state.cluster.scheduler().queue(&queue)))
                .await?
                .ok_or(unknown)?;
        }
        let left_out = self.request.params("deSelects");
        Ok(self.format.list(
            "apps",
            "app",
            found.iter().map(|app| app.describe(&self.context.types, &left_out)),
        ))
    }

    fn filter(&self) -> Result<GetApplicationsRequest, Error> {
        let request = &self.request;
        let span = |name: &str| {
            let [begin, end] = ["Begin", "End"].map(|edge| request.number::<i64>(&format!("{name}{edge}")));
            let (begin, end) = (begin?, end?);
            if (0..=end.unwrap_or(i64::MAX)).contains(&begin.unwrap_or(0)) {
                return Ok((begin, end));
            }
            Err(Error::bad_request(format!("{name}Begin must lie between 0 and {name}End")))
        };
        let ((start_begin, start_end), (finish_begin, finish_end)) =
            (span("startedTime")?, span("finishedTime")?);
        Ok(GetApplicationsRequest {
            application_types: request.params("applicationTypes"),
            application_states: self.states()?.into_iter().map(i32::from).collect(),
            users: request.param("user").into_iter().collect(),
            queues: request.param("queue").into_iter().collect(),
            application_tags: request.params("applicationTags"),
            name: request.param("name"),
            start_begin,
            start_end,
            finish_begin,
            finish_end,
            ..Default::default()
        })
    }

    fn states(&self) -> Result<Vec<YarnApplicationState>, Error> {
        let names = [self.request.params("states"), self.request.params("state")].concat();
        names.iter().map(|text| named(text, YarnApplicationState::as_str_name)).collect()
    }

    pub(super) async fn statistics(&self) -> Answer {
        let (wanted, kinds) = (self.states()?, self.request.params("applicationTypes"));
        let kind = match &kinds[..] {
            [] => "*".to_owned(),
            [kind] => kind.to_lowercase(),
            _ => return Err(Error::bad_request("applicationTypes may name only one type here")),
        };
        let of_kind = kind.clone();
        let passes = move |app: &Application| of_kind == "*" || app.spec.kind.eq_ignore_ascii_case(&of_kind);
        let all = Wanted { passes, ended: ends(&GetApplicationsRequest::default()), limit: None };
        let states = self.context.list(all, |app, _| reports::state_of(app)).await?;
        let item = |state: YarnApplicationState| {
            let count = states.iter().filter(|&&other| other == state).count();
            fields! { "state": state.as_str_name(), "type": &kind, "count": count }
        };
        let items = every().filter(|state| wanted.is_empty() || wanted.contains(state)).map(item);
        Ok(self.format.list("appStatInfo", "statItem", items))
    }
}
