//! An application's attempts, and their containers.

use mohair_lifecycle::{Application, Attempt, Cluster};
use mohair_model::{Allocation, ApplicationId, AttemptId, ContainerId, NodeId, ResourceTypes, Timestamp};
use mohair_web::{Error, Fields, Value, fields};

use super::values::{entries, unprefixed};
use super::{Answer, Call};
use crate::core::{Reader, in_background};
use crate::links::logs_of;
use crate::reports::{self, vcores};

/// Where an attempt's master runs, or ran.
pub struct Master {
    pub container: ContainerId,
    pub node: NodeId,
    pub web_address: String,
    pub logs: String,
}

impl Master {
    pub fn of(attempt: &Attempt, app: &Application, cluster: &Cluster) -> Option<Self> {
        let (container, node) = attempt.master.clone()?;
        let port = cluster.node_view(&node).map_or(0, |view| view.details.http_port);
        let web_address = format!("{}:{port}", node.host);
        Some(Self { logs: logs_of(container, app.user(), &web_address), container, node, web_address })
    }
}

pub fn within(application: ApplicationId, attempt: AttemptId) -> Result<AttemptId, Error> {
    let foreign = || Error::bad_request(format!("{attempt} is not an attempt of {application}"));
    if attempt.application == application { Ok(attempt) } else { Err(foreign()) }
}

impl Call {
    pub(super) async fn attempts(&self, id: ApplicationId) -> Answer {
        let (links, rights) = (self.context.links.clone(), self.rights().await?);
        let describe = move |attempt: &Attempt, app: &Application, cluster: &Cluster| {
            let master = Master::of(attempt, app, cluster).filter(|_| rights.may_view(app, cluster));
            let text = |part: fn(&Master) -> String| master.as_ref().map(part).unwrap_or_default();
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
        let look = move |app: &Application, cluster: &Cluster| {
            app.attempts.iter().map(|attempt| describe(attempt, app, cluster)).collect::<Vec<_>>()
        };
        Ok(self.format.list("appAttempts", "appAttempt", self.look_at(id, look).await?))
    }

    pub(super) async fn attempt(&self, id: AttemptId) -> Answer {
        let links = self.context.links.clone();
        let look = move |app: &Application, cluster: &Cluster| {
            cluster
                .attempt(id)
                .map(|it| (reports::attempt(it, app, &links), it.master.as_ref().map(|it| it.0)))
        };
        let (report, container) = self.view(id.application, look).await?.ok_or_else(|| unknown(id))?;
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
        Ok(self.format.wrapped("appAttempt", attempt))
    }

    pub(super) async fn containers(&self, id: AttemptId) -> Answer {
        let look = move |_: &Application, cluster: &Cluster| {
            Some((reports::container_ids_of(cluster.attempt(id)?, cluster), cluster.now()))
        };
        let (ids, now) = self.view(id.application, look).await?.ok_or_else(|| unknown(id))?;
        let allocation = |cluster: &Cluster, id| Some(cluster.container(id)?.allocation.clone());
        let allocations = Reader::new(&self.context.core).each(ids, allocation).await?;
        let (format, types, count) = (self.format, self.context.types.clone(), allocations.len());
        let write = move || {
            let described = allocations.iter().map(|allocation| container(allocation, now, &types));
            format.bare("containers", fields! { "container": Value::list(described) })
        };
        Ok(in_background(count, write).await?)
    }

    pub(super) async fn container(&self, attempt: AttemptId, id: ContainerId) -> Answer {
        let look = move |app: &Application, cluster: &Cluster| {
            let is_listed = !cluster.attempt(attempt)?.has_ended() && id.application() == app.id();
            let live = cluster.container(id).filter(|container| is_listed && !container.is_stopping());
            Some((live.map(|container| container.allocation.clone()), cluster.now()))
        };
        let (allocation, now) =
            self.view(attempt.application, look).await?.ok_or_else(|| unknown(attempt))?;
        let allocation =
            allocation.ok_or_else(|| Error::not_found(format!("container with id: {id} not found")))?;
        Ok(self.format.wrapped("container", container(&allocation, now, &self.context.types)))
    }
}

fn unknown(id: AttemptId) -> Error {
    Error::not_found(format!("app attempt with id: {id} not found"))
}

fn container(allocation: &Allocation, now: Timestamp, types: &ResourceTypes) -> Fields {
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
