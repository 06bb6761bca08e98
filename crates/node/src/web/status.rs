//! The node, its applications and its containers, in Hadoop's fields.

use mohair_model::{ApplicationId, ContainerId, ResourceType, VCORES, exit_status};
use mohair_web::{Error, Fields, Format, Request, Response, Value, build_version, fields, segment};
use mohair_wire::HADOOP_VERSION;

use super::Web;
use super::access::View;
use crate::ledger::{Report, State};

/// Hadoop's. An application here is in the third for as long as it is here at all.
const APPLICATION_STATES: [&str; 6] = [
    "NEW",
    "INITING",
    "RUNNING",
    "FINISHING_CONTAINERS_WAIT",
    "APPLICATION_RESOURCES_CLEANINGUP",
    "FINISHED",
];
const RUNNING: &str = "RUNNING";

impl Web {
    pub(super) fn info(&self, format: Format) -> Response {
        let (settings, size, health) =
            (&self.runner.settings, &self.runner.capacity.size, self.runner.health.report());
        let virtual_ratio = settings.isolation.virtual_memory_ratio;
        let describe = |(_, kind): (_, &ResourceType)| match kind.unit().symbol() {
            "" => kind.name().to_owned(),
            unit => format!("{} (unit={unit})", kind.name()),
        };
        let info = fields! {
            "healthReport": health.text,
            "totalVmemAllocatedContainersMB": (size.memory_mb() as f64 * virtual_ratio.unwrap_or(1.0)) as i64,
            "totalPmemAllocatedContainersMB": size.memory_mb(),
            "totalVCoresAllocatedContainers": settings.types[VCORES].whole(size.vcores_milli()),
            "vmemCheckEnabled": virtual_ratio.is_some(),
            "pmemCheckEnabled": settings.isolation.limit_memory,
            "lastNodeUpdateTime": health.checked.0,
            "resourceTypes": settings.types.iter().map(describe).collect::<Vec<_>>().join(", "),
            "nodeHealthy": health.is_healthy,
            "nodeManagerVersion": HADOOP_VERSION,
            "nodeManagerBuildVersion": build_version(),
            "nodeManagerVersionBuiltOn": "",
            "hadoopVersion": HADOOP_VERSION,
            "hadoopBuildVersion": build_version(),
            "hadoopVersionBuiltOn": "",
            "id": &self.id,
            "nodeHostName": &self.id.host,
            "nmStartupTime": self.started.0,
        };
        format.wrapped("nodeInfo", info)
    }

    pub(super) fn applications(&self, request: &Request, view: &View) -> Result<Response, Error> {
        let (state, user) =
            (request.param("state").unwrap_or_else(|| RUNNING.to_owned()), request.param("user"));
        if !APPLICATION_STATES.contains(&&*state) {
            let known = APPLICATION_STATES.join(", ");
            return Err(Error::bad_request(format!("{state:?} is not a state; write one of {known}")));
        }
        let containers = self.ledger.containers();
        let mut applications = self.ledger.submitters();
        applications
            .retain(|_, submitter| state == RUNNING && user.as_ref().is_none_or(|it| it == submitter));
        applications.retain(|&id, _| view.lists(id));
        let described = applications.iter().map(|(&id, user)| application(id, user, &containers));
        Ok(request.format().list("apps", "app", described))
    }

    pub(super) fn application(&self, id: ApplicationId, format: Format) -> Result<Response, Error> {
        let user = self.ledger.submitters().remove(&id);
        let user = user.ok_or_else(|| Error::not_found(format!("app with id {id} not found")))?;
        Ok(format.wrapped("app", application(id, &user, &self.ledger.containers())))
    }

    pub(super) fn containers(&self, request: &Request, view: &View) -> Response {
        let containers = self.ledger.containers();
        let listed = containers.iter().filter(|report| view.lists(report.id.application()));
        let described = listed.map(|report| self.describe(report, request, view));
        request.format().list("containers", "container", described)
    }

    pub(super) fn container(
        &self,
        id: ContainerId,
        request: &Request,
        view: &View,
    ) -> Result<Response, Error> {
        let found = self.ledger.containers().into_iter().find(|report| report.id == id);
        let report = found.ok_or_else(|| Error::not_found(format!("container with id, {id}, not found")))?;
        Ok(request.format().wrapped("container", self.describe(&report, request, view)))
    }

    fn describe(&self, Report { id, grant, state }: &Report, request: &Request, view: &View) -> Fields {
        let (state, status, diagnostics) = match state {
            State::Preparing => ("LOCALIZING", exit_status::UNKNOWN, ""),
            State::Running(_) => (RUNNING, exit_status::UNKNOWN, ""),
            State::Ended(exit) => ("DONE", exit.status, &*exit.diagnostics),
        };
        let (size, user) =
            grant.as_ref().map(|grant| (grant.size.clone(), &*grant.submitter)).unwrap_or_default();
        let site = request.host().map(|host| format!("http://{host}")).unwrap_or_default();
        // Diagnostics end with the last lines of stderr.
        let (diagnostics, logs) = match view.shows(id.application()) {
            true => (diagnostics, self.logs_of(*id).unwrap_or_default()),
            false => ("", Vec::new()),
        };
        fields! {
            "id": *id,
            "state": state,
            "exitCode": status,
            "diagnostics": diagnostics,
            "user": user,
            "totalMemoryNeededMB": size.memory_mb(),
            "totalVCoresNeeded": self.runner.settings.types[VCORES].whole(size.vcores_milli()),
            "executionType": "GUARANTEED",
            "containerLogsLink": format!("{site}/node/containerlogs/{id}/{}", segment(user)),
            "nodeId": &self.id,
            "containerLogFiles": Value::list(logs.iter().map(|log| log.name.to_string_lossy().into_owned())),
        }
    }
}

fn application(id: ApplicationId, user: &str, containers: &[Report]) -> Fields {
    let own = containers.iter().map(|report| report.id).filter(|it| it.application() == id);
    fields! { "id": id, "state": RUNNING, "user": user, "containerids": Value::list(own) }
}
