//! The node, its applications and its containers, in Hadoop's fields.

use mohair_model::{ApplicationId, ContainerId, ResourceType, VCORES, exit_status};
use mohair_web::{Error, Fields, Value, build_version, fields, segment};
use mohair_wire::HADOOP_VERSION;

use super::access::Call;
use super::context::Answer;
use crate::table::{ContainerReport, Phase};

/// The states that a query may filter by, which are Hadoop's. Our applications are always `RUNNING`.
const APPLICATION_STATES: [&str; 6] = [
    "NEW",
    "INITING",
    "RUNNING",
    "FINISHING_CONTAINERS_WAIT",
    "APPLICATION_RESOURCES_CLEANINGUP",
    "FINISHED",
];
const RUNNING: &str = "RUNNING";

pub(super) fn info(Call { web, request, .. }: &Call) -> Answer {
    let settings = &web.runner.settings;
    let size = &web.runner.capacity.size;
    let health = web.runner.health.report();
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
        "id": &web.id,
        "nodeHostName": &web.id.host,
        "nmStartupTime": web.started.0,
    };
    Ok(request.format().wrapped("nodeInfo", info))
}

pub(super) fn applications(Call { web, request, visible }: &Call) -> Answer {
    let state = request.param("state").unwrap_or_else(|| RUNNING.to_owned());
    let user = request.param("user");
    if !APPLICATION_STATES.contains(&&*state) {
        let known = APPLICATION_STATES.join(", ");
        return Err(Error::bad_request(format!("{state:?} is not a state; write one of {known}")));
    }
    let containers = web.table.containers();
    let mut applications = web.table.submitters();
    applications
        .retain(|_, submitter| state == RUNNING && user.as_ref().is_none_or(|user| user == submitter));
    applications.retain(|&id, _| visible.lists(id));
    let described = applications.iter().map(|(&id, user)| describe_application(id, user, &containers));
    Ok(request.format().list("apps", "app", described))
}

pub(super) fn application(Call { web, request, .. }: &Call) -> Answer {
    let id: ApplicationId = request.path_param("app").parse()?;
    let user = web.table.submitters().remove(&id);
    let user = user.ok_or_else(|| Error::not_found(format!("app with id {id} not found")))?;
    Ok(request.format().wrapped("app", describe_application(id, &user, &web.table.containers())))
}

pub(super) fn containers(call: &Call) -> Answer {
    let Call { web, request, visible } = call;
    let containers = web.table.containers();
    let listed = containers.iter().filter(|report| visible.lists(report.id.application()));
    let described = listed.map(|report| describe_container(call, report));
    Ok(request.format().list("containers", "container", described))
}

pub(super) fn container(call: &Call) -> Answer {
    let Call { web, request, .. } = call;
    let id: ContainerId = request.path_param("container").parse()?;
    let found = web.table.containers().into_iter().find(|report| report.id == id);
    let report = found.ok_or_else(|| Error::not_found(format!("container with id, {id}, not found")))?;
    Ok(request.format().wrapped("container", describe_container(call, &report)))
}

fn describe_container(
    Call { web, request, visible }: &Call,
    ContainerReport { id, allocation, phase }: &ContainerReport,
) -> Fields {
    let (state, status, diagnostics) = match phase {
        Phase::Preparing => ("LOCALIZING", exit_status::UNKNOWN, ""),
        Phase::Running(_) => (RUNNING, exit_status::UNKNOWN, ""),
        Phase::Ended(exit) => ("DONE", exit.status, &*exit.diagnostics),
    };
    let (size, user) =
        allocation.as_ref().map(|held| (held.size.charged.clone(), &*held.user)).unwrap_or_default();
    let site = request.host().map(|host| format!("http://{host}")).unwrap_or_default();
    // Diagnostics are as private as logs, because they end with the last lines of stderr.
    let (diagnostics, logs) = match visible.shows(id.application()) {
        true => (diagnostics, web.logs_of(*id).unwrap_or_default()),
        false => ("", Vec::new()),
    };
    fields! {
        "id": *id,
        "state": state,
        "exitCode": status,
        "diagnostics": diagnostics,
        "user": user,
        "totalMemoryNeededMB": size.memory_mb(),
        "totalVCoresNeeded": web.runner.settings.types[VCORES].whole(size.vcores_milli()),
        "executionType": "GUARANTEED",
        "containerLogsLink": format!("{site}/node/containerlogs/{id}/{}", segment(user)),
        "nodeId": &web.id,
        "containerLogFiles": Value::list(logs.iter().map(|log| log.name.to_string_lossy().into_owned())),
    }
}

fn describe_application(id: ApplicationId, user: &str, containers: &[ContainerReport]) -> Fields {
    let own = containers.iter().map(|report| report.id).filter(|container| container.application() == id);
    fields! { "id": id, "state": RUNNING, "user": user, "containerids": Value::list(own) }
}
