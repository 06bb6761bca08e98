//! An application's attempts, and their containers.

use mohair_lifecycle::{Application, Attempt, Cluster};
use mohair_model::{Allocation, ApplicationId, AttemptId, ContainerId, ResourceTypes, Timestamp};
use mohair_web::{Error, Fields, Request, Value, fields};

use super::app_info::MasterLocation;
use super::values::{entries, unprefixed};
use crate::access::{Answer, Call, read_application};
use mohair_auth::Operation;
use mohair_manager::links::logs_of;
use mohair_manager::reports::{self, vcores};
use mohair_manager::{ApplicationRights, in_background};

/// Reads the attempt's id from the path, which must also name its application.
fn attempt_in_path(request: &Request) -> Result<AttemptId, Error> {
    let application: ApplicationId = request.path_param("app").parse()?;
    let attempt: AttemptId = request.path_param("attempt").parse()?;
    let foreign = || Error::bad_request(format!("{attempt} is not an attempt of {application}"));
    if attempt.application == application { Ok(attempt) } else { Err(foreign()) }
}

pub async fn list(call: Call) -> Answer {
    let id = call.request.path_param("app").parse()?;
    let links = call.site.service.links.clone();
    let rights = call.rights.clone();
    let describe = move |attempt: &Attempt, app: &Application, cluster: &Cluster| {
        let master =
            MasterLocation::of(attempt, app, cluster).filter(|_| rights.may(Operation::View, app, cluster));
        let text = |part: fn(&MasterLocation) -> String| master.as_ref().map(part).unwrap_or_default();
        let state = reports::attempt(attempt, app, &links).yarn_application_attempt_state();
        fields! {
            "id": attempt.id.number,
            "startTime": attempt.started.0,
            "finishedTime": attempt.ended.unwrap_or_default().0,
            "containerId": text(|master| master.container.to_string()),
            "nodeHttpAddress": text(|master| master.web_address.clone()),
            "nodeId": text(|master| master.node.to_string()),
            "logsLink": text(|master| master.logs.clone()),
            "blacklistedNodes": "",
            "nodesBlacklistedBySystem": "",
            "appAttemptId": attempt.id,
            "exportPorts": "",
            "appAttemptState": unprefixed(state.as_str_name()),
        }
    };
    let read = move |app: &Application, cluster: &Cluster| {
        app.attempts.iter().map(|attempt| describe(attempt, app, cluster)).collect::<Vec<_>>()
    };
    let attempts = read_application(&call.site, id, read).await?;
    Ok(call.request.format().list("appAttempts", "appAttempt", attempts))
}

pub async fn attempt(call: Call) -> Answer {
    let id = attempt_in_path(&call.request)?;
    let links = call.site.service.links.clone();
    let read = move |app: &Application, _: &Cluster| {
        let attempt = reports::find_attempt(app, id)?;
        Some((
            reports::attempt(attempt, app, &links),
            attempt.master.as_ref().map(|&(container, _)| container),
        ))
    };
    let (report, container) = call.view(id.application, read).await?.ok_or_else(|| unknown(id))?;
    let attempt = fields! {
        "appAttemptId": id,
        "host": report.host(),
        "rpcPort": report.rpc_port(),
        "trackingUrl": report.tracking_url(),
        "originalTrackingUrl": report.original_tracking_url(),
        "diagnosticsInfo": report.diagnostics(),
        "appAttemptState": unprefixed(report.yarn_application_attempt_state().as_str_name()),
        "amContainerId": container,
        "startedTime": report.start_time(),
        "finishedTime": report.finish_time(),
    };
    Ok(call.request.format().wrapped("appAttempt", attempt))
}

pub async fn containers(call: Call) -> Answer {
    let id = attempt_in_path(&call.request)?;
    let read = move |app: &Application, cluster: &Cluster| {
        Some((reports::container_ids_of(reports::find_attempt(app, id)?, cluster), cluster.now()))
    };
    let (ids, now) = call.view(id.application, read).await?.ok_or_else(|| unknown(id))?;
    let allocation = |cluster: &Cluster, id| Some(cluster.container(id)?.allocation.clone());
    let allocations = call.site.service.reader().each(ids, allocation).await?;
    let format = call.request.format();
    let types = call.site.service.settings.types().clone();
    let count = allocations.len();
    let write = move || {
        let described = allocations.iter().map(|allocation| describe_container(allocation, now, &types));
        format.bare("containers", fields! { "container": Value::list(described) })
    };
    Ok(in_background(count, write).await?)
}

pub async fn container(call: Call) -> Answer {
    let attempt = attempt_in_path(&call.request)?;
    let id: ContainerId = call.request.path_param("container").parse()?;
    let read = move |app: &Application, cluster: &Cluster| {
        let is_listed = !reports::find_attempt(app, attempt)?.has_ended() && id.application() == app.id();
        let live = cluster.container(id).filter(|container| is_listed && !container.is_stopping());
        Some((live.map(|container| container.allocation.clone()), cluster.now()))
    };
    let (allocation, now) = call.view(attempt.application, read).await?.ok_or_else(|| unknown(attempt))?;
    let allocation =
        allocation.ok_or_else(|| Error::not_found(format!("container with id: {id} not found")))?;
    Ok(call
        .request
        .format()
        .wrapped("container", describe_container(&allocation, now, call.site.service.settings.types())))
}

fn unknown(id: AttemptId) -> Error {
    Error::not_found(format!("app attempt with id: {id} not found"))
}

fn describe_container(allocation: &Allocation, now: Timestamp, types: &ResourceTypes) -> Fields {
    let web_address = format!("{}:{}", allocation.node.host, allocation.http_port);
    let amounts =
        types.iter().map(|(index, kind)| (kind.name(), kind.whole(allocation.size.charged.get(index))));
    fields! {
        "containerId": allocation.id,
        "allocatedMB": allocation.size.charged.memory_mb(),
        "allocatedVCores": vcores(&allocation.size.charged, types),
        "assignedNodeId": &allocation.node,
        "priority": allocation.priority,
        "startedTime": allocation.created.0,
        "finishedTime": 0,
        "elapsedTime": now.0 - allocation.created.0,
        "logUrl": logs_of(allocation.id, &allocation.user, &web_address),
        "containerExitStatus": 0,
        "containerState": "RUNNING",
        "nodeHttpAddress": format!("http://{web_address}"),
        "nodeId": &allocation.node,
        "allocatedResources": entries(amounts),
        "exposedPorts": "",
    }
}
