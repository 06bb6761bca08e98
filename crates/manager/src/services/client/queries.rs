//! The handlers of the calls of `ApplicationClientProtocol` that only read.

use std::collections::BTreeMap;

use std::sync::Arc;

use mohair_auth::{Caller, Operation};
use mohair_lifecycle::{Application, Cluster, Node, Refusal};
use mohair_model::{ApplicationId, AttemptId, AttemptState, NodeState};
use mohair_wire::convert::{required, write_resource_types};
use mohair_wire::proto::{self, *};
use mohair_wire::{Parts, methods};

use super::{ClientService, filter};
use crate::access::{self, ApplicationRights};
use crate::applications::Selection;
use crate::core::in_background;
use crate::error::{Error, Result};
use crate::reports;

/// Reads one application, if the caller may view it.
async fn view<T: Send + 'static>(
    service: &ClientService,
    caller: &Caller,
    id: ApplicationId,
    read: impl FnOnce(&Application, &Cluster) -> Result<T, Refusal> + Send + 'static,
) -> Result<T> {
    let rights = service.rights(caller).await;
    let checked = move |app: &Application, cluster: &Cluster| {
        rights.require(Operation::View, app, cluster)?;
        Ok(read(app, cluster)?)
    };
    service.applications.read(id, checked).await
}

pub async fn application(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetApplicationReportRequest,
) -> Result<GetApplicationReportResponse> {
    let id = required(&request.application_id)?;
    let links = service.links.clone();
    let rights = service.rights(&caller).await;
    let read = move |app: &Application, cluster: &Cluster| {
        let mut report = reports::application(app, cluster, &links);
        if !rights.may(Operation::View, app, cluster) {
            return Ok((reports::concealed(report), None));
        }
        if let Some(why) = cluster.scheduler().why(id) {
            report.diagnostics = Some(why.to_string());
        }
        // An unmanaged master has no credentials file, so its owner fetches its token from here.
        let is_owners = app.is_unmanaged() && app.user() == &*caller.user;
        let launched = app.attempt().filter(|attempt| is_owners && attempt.state == AttemptState::Launched);
        Ok((report, launched.map(|attempt| attempt.id)))
    };
    let (mut report, launched) = service.applications.read(id, read).await?;
    report.am_rm_token = launched.map(|attempt| service.tokens.for_master(attempt));
    Ok(GetApplicationReportResponse { application_report: Some(report) })
}

pub async fn applications(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetApplicationsRequest,
) -> Result<Parts<GetApplicationsResponse>> {
    let links = service.links.clone();
    let limit = request.limit.map(|limit| limit.try_into().unwrap_or(0));
    let ended = filter::end_times(&request);
    let rights = service.rights(&caller).await;
    let only_viewable = request.scope() == ApplicationsRequestScope::Viewable;
    let is_listed = access::list_filter(&service.core, &rights, only_viewable).await?;
    let matches = move |app: &_| filter::matches(app, &request, &caller.user) && is_listed(app);
    let describe = move |app: &Application, cluster: &Cluster| {
        let report = reports::application(app, cluster, &links);
        if rights.may(Operation::View, app, cluster) { report } else { reports::concealed(report) }
    };
    let applications = service.applications.list(Selection { matches, ended, limit }, describe).await?;
    let count = applications.len();
    let write = move || methods::GET_APPLICATIONS.begin_reply(&GetApplicationsResponse { applications }, 0);
    in_background(count, write).await
}

pub async fn explain(
    service: Arc<ClientService>,
    caller: Caller,
    request: MohairExplainRequest,
) -> Result<MohairExplainResponse> {
    let id = required(&request.application_id)?;
    let read = move |app: &Application, cluster: &Cluster| {
        Ok(MohairExplainResponse {
            waiting: cluster
                .absent_master(id)
                .or_else(|| cluster.scheduler().why(id).map(|why| why.to_string())),
            failures: app
                .failures
                .iter()
                .map(|(container, exit)| ContainerStatus::complete(*container, exit))
                .collect(),
            failure_count: Some(app.failure_count),
            logs: reports::logs::by_node(app, cluster),
        })
    };
    view(&service, &caller, id, read).await
}

fn attempt_id(id: &Option<ApplicationAttemptId>) -> Result<AttemptId> {
    required(id).map_err(Error::InvalidAttemptId)
}

pub async fn attempt(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetApplicationAttemptReportRequest,
) -> Result<GetApplicationAttemptReportResponse> {
    let id = attempt_id(&request.application_attempt_id)?;
    let links = service.links.clone();
    let read = move |app: &Application, _: &Cluster| {
        let attempt = reports::find_attempt(app, id).ok_or(Refusal::UnknownAttempt(id))?;
        Ok(reports::attempt(attempt, app, &links))
    };
    Ok(GetApplicationAttemptReportResponse {
        application_attempt_report: Some(view(&service, &caller, id.application, read).await?),
    })
}

pub async fn attempts(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetApplicationAttemptsRequest,
) -> Result<GetApplicationAttemptsResponse> {
    let id = required(&request.application_id)?;
    let links = service.links.clone();
    let read = move |app: &Application, _: &Cluster| {
        Ok(app.attempts.iter().map(|attempt| reports::attempt(attempt, app, &links)).collect())
    };
    Ok(GetApplicationAttemptsResponse { application_attempts: view(&service, &caller, id, read).await? })
}

pub async fn container(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetContainerReportRequest,
) -> Result<GetContainerReportResponse> {
    let id = required(&request.container_id)?;
    let types = service.settings.types().clone();
    let read = move |_: &Application, cluster: &Cluster| {
        cluster
            .container(id)
            .map(|container| reports::container(container, &types))
            .ok_or(Refusal::UnknownContainer(id))
    };
    Ok(GetContainerReportResponse {
        container_report: Some(view(&service, &caller, id.application(), read).await?),
    })
}

pub async fn containers(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetContainersRequest,
) -> Result<Parts<GetContainersResponse>> {
    let id = attempt_id(&request.application_attempt_id)?;
    let types = service.settings.types().clone();
    let read = move |app: &Application, cluster: &Cluster| {
        let attempt = reports::find_attempt(app, id).ok_or(Refusal::UnknownAttempt(id))?;
        Ok(reports::container_ids_of(attempt, cluster))
    };
    let ids = view(&service, &caller, id.application, read).await?;
    let report = move |cluster: &Cluster, id| Some(reports::container(cluster.container(id)?, &types));
    let containers = service.reader().each(ids, report).await?;
    let count = containers.len();
    in_background(count, move || {
        methods::GET_CONTAINERS.begin_reply(&GetContainersResponse { containers }, 0)
    })
    .await
}

pub async fn metrics(
    service: Arc<ClientService>,
    _: Caller,
    _: GetClusterMetricsRequest,
) -> Result<GetClusterMetricsResponse> {
    let states = service.reader().nodes(|_, node, _| Some(node.state)).await?;
    let in_state = |state| reports::count(states.iter().filter(|&&other| other == state).count());
    let running = in_state(NodeState::Running);
    let unhealthy = in_state(NodeState::Unhealthy);
    let metrics = YarnClusterMetrics {
        num_node_managers: Some(running + unhealthy + in_state(NodeState::Decommissioning)),
        num_decommissioning_nms: Some(in_state(NodeState::Decommissioning)),
        num_decommissioned_nms: Some(in_state(NodeState::Decommissioned)),
        num_active_nms: Some(running),
        num_unhealthy_nms: Some(unhealthy),
        num_lost_nms: Some(in_state(NodeState::Lost)),
        num_shutdown_nms: Some(in_state(NodeState::Shutdown)),
        num_rebooted_nms: Some(0),
    };
    Ok(GetClusterMetricsResponse { cluster_metrics: Some(metrics) })
}

pub async fn nodes(
    service: Arc<ClientService>,
    _: Caller,
    request: GetClusterNodesRequest,
) -> Result<Parts<GetClusterNodesResponse>> {
    let views = service.nodes(request.node_states().collect()).await?;
    let types = service.settings.types().clone();
    let count = views.len();
    let write = move || {
        let node_reports = views.iter().map(|node| reports::node(node, &types)).collect();
        methods::GET_CLUSTER_NODES.begin_reply(&GetClusterNodesResponse { node_reports }, 0)
    };
    in_background(count, write).await
}

/// Returns each node that has a label, with that label.
async fn labels_by_node(service: &ClientService) -> Result<Vec<(NodeId, String)>> {
    let read = |id: &mohair_model::NodeId, _: &Node, cluster: &Cluster| {
        let label = cluster.scheduler().node(id)?.label;
        (!label.is_empty()).then(|| (id.into(), label.to_string()))
    };
    let mut reader = service.reader();
    let labelled = reader.nodes(read).await?;
    reader.until_stored().await.map(|()| labelled)
}

pub async fn node_labels(
    service: Arc<ClientService>,
    _: Caller,
    _: GetNodesToLabelsRequest,
) -> Result<GetNodesToLabelsResponse> {
    let entry = |(node, label)| NodeIdToLabels { node_id: Some(node), node_labels: vec![label] };
    Ok(GetNodesToLabelsResponse {
        node_to_labels: labels_by_node(&service).await?.into_iter().map(entry).collect(),
    })
}

/// A request that names no label asks for every label.
pub async fn labelled_nodes(
    service: Arc<ClientService>,
    _: Caller,
    GetLabelsToNodesRequest { node_labels: wanted }: GetLabelsToNodesRequest,
) -> Result<GetLabelsToNodesResponse> {
    let mut by_label = BTreeMap::<String, Vec<NodeId>>::new();
    for (node, label) in labels_by_node(&service).await? {
        if wanted.is_empty() || wanted.contains(&label) {
            by_label.entry(label).or_default().push(node);
        }
    }
    let entry = |(label, node_id)| LabelsToNodeIds { node_labels: Some(label), node_id };
    Ok(GetLabelsToNodesResponse { labels_to_nodes: by_label.into_iter().map(entry).collect() })
}

/// The reply is always empty, because Mohair has no node attributes.
pub async fn attributes(
    _: Arc<ClientService>,
    _: Caller,
    _: GetClusterNodeAttributesRequest,
) -> Result<GetClusterNodeAttributesResponse> {
    Ok(GetClusterNodeAttributesResponse::default())
}

pub async fn labels(
    service: Arc<ClientService>,
    _: Caller,
    _: GetClusterNodeLabelsRequest,
) -> Result<GetClusterNodeLabelsResponse> {
    let labels = service.read(|cluster| cluster.scheduler().labels()).await?;
    let named = labels.into_iter().filter(|view| !view.label.is_empty());
    let node_labels = named
        .map(|view| NodeLabel { name: Some(view.label.to_string()), is_exclusive: Some(view.exclusive) });
    Ok(GetClusterNodeLabelsResponse { node_labels: node_labels.collect() })
}

/// An unknown queue gets an empty reply, as in Hadoop.
pub async fn queue(
    service: Arc<ClientService>,
    caller: Caller,
    request: GetQueueInfoRequest,
) -> Result<Parts<GetQueueInfoResponse>> {
    let links = service.links.clone();
    let rights = service.rights(&caller).await;
    let mut reader = service.reader();
    let tree = reports::QueueTree::read(&mut reader, &request, links, rights).await?;
    reader.until_stored().await?;
    let items = tree.items();
    let write = move || {
        methods::GET_QUEUE_INFO
            .begin_reply(&GetQueueInfoResponse { queue_info: tree.into_report(&request) }, 0)
    };
    in_background(items, write).await
}

pub async fn queue_rights(
    service: Arc<ClientService>,
    caller: Caller,
    _: GetQueueUserAclsInfoRequest,
) -> Result<GetQueueUserAclsInfoResponse> {
    let groups = service.authorizer.groups_of(&caller.user).await;
    let entry = move |cluster: &Cluster, path: Arc<str>| {
        let (submit, administer) = cluster.scheduler().queue_rights(&caller.user, &groups, &path)?;
        let rights = [
            submit.then_some(QueueAcl::QaclSubmitApplications),
            administer.then_some(QueueAcl::QaclAdministerQueue),
        ];
        let user_acls = rights.into_iter().flatten().map(i32::from).collect();
        Some(proto::QueueUserAclInfo { queue_name: Some(path.to_string()), user_acls })
    };
    let mut reader = service.reader();
    let paths = reader.queues("root").await?.into_iter().map(|queue| queue.path).collect();
    Ok(GetQueueUserAclsInfoResponse { queue_user_acls: reader.each(paths, entry).await? })
}

pub async fn resource_types(
    service: Arc<ClientService>,
    _: Caller,
    _: GetAllResourceTypeInfoRequest,
) -> Result<GetAllResourceTypeInfoResponse> {
    Ok(GetAllResourceTypeInfoResponse { resource_type_info: write_resource_types(service.settings.types()) })
}

pub async fn resource_profiles(
    _: Arc<ClientService>,
    _: Caller,
    _: GetAllResourceProfilesRequest,
) -> Result<GetAllResourceProfilesResponse> {
    Err(Error::NoResourceProfiles)
}
