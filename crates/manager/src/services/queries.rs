//! The calls of `ApplicationClientProtocol` that only read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use mohair_lifecycle::{Application, Cluster, Node, NodeView, Refusal};
use mohair_model::{ApplicationId, AttemptId, AttemptState, NodeState, Timestamp};
use mohair_wire::convert::{required, write_resource_types};
use mohair_wire::proto::{self, *};
use mohair_wire::{Exception, Parts, methods};

use super::{Context, Reply};
use crate::access::Caller;
use crate::core::{Reader, State, Wait, in_background};
use crate::history::Wanted;
use crate::refusal::remote;
use crate::reports;

/// Reads one application, which may be in the history. The caller must be allowed to view it.
async fn view<T: Send + 'static>(
    context: &Context,
    caller: &Caller,
    id: ApplicationId,
    look: impl FnOnce(&Cluster) -> Result<T, Refusal> + Send + 'static,
) -> Reply<T> {
    let rights = context.rights(caller).await;
    let checked = move |State { cluster, .. }: &mut State| {
        rights.require_view(cluster.application(id).map_err(remote)?, cluster)?;
        look(cluster).map_err(remote)
    };
    context.with_application(id, Wait::ToTell, checked).await
}

pub async fn application(
    context: Context,
    caller: Caller,
    request: GetApplicationReportRequest,
) -> Reply<GetApplicationReportResponse> {
    let (id, links) = (required(&request.application_id)?, context.links.clone());
    let rights = context.rights(&caller).await;
    let look = move |State { cluster, .. }: &mut State| {
        let app = cluster.application(id).map_err(remote)?;
        let mut report = reports::application(app, cluster, &links);
        if !rights.may_view(app, cluster) {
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
    let (mut report, launched) = context.with_application(id, Wait::ToTell, look).await?;
    report.am_rm_token = launched.map(|attempt| context.tokens.for_master(attempt));
    Ok(GetApplicationReportResponse { application_report: Some(report) })
}

pub async fn applications(
    context: Context,
    caller: Caller,
    filter: GetApplicationsRequest,
) -> Reply<Parts<GetApplicationsResponse>> {
    let links = context.links.clone();
    let limit = filter.limit.map(|limit| limit.try_into().unwrap_or(0));
    let (rights, ended) = (context.rights(&caller).await, ends(&filter));
    let is_listed = context.listable(&rights, filter.scope() == ApplicationsRequestScope::Viewable).await?;
    let passes = move |app: &_| passes(app, &filter, &caller.user) && is_listed(app);
    let describe = move |app: &Application, cluster: &Cluster| {
        let report = reports::application(app, cluster, &links);
        if rights.may_view(app, cluster) { report } else { reports::concealed(report) }
    };
    let applications = context.list(Wanted { ended, limit, passes }, describe).await?;
    let count = applications.len();
    let write = move || methods::GET_APPLICATIONS.begin_reply(&GetApplicationsResponse { applications }, 0);
    in_background(count, write).await
}

/// When a finished application that passes the filter ended. `None` if none can pass.
pub fn ends(filter: &GetApplicationsRequest) -> Option<RangeInclusive<Timestamp>> {
    use YarnApplicationState::{Failed, Finished, Killed};
    let is_final = |state| matches!(state, Finished | Failed | Killed);
    let first = filter.finish_begin.max(filter.start_begin).unwrap_or(0);
    (filter.application_states.is_empty() || filter.application_states().any(is_final))
        .then(|| Timestamp(first)..=Timestamp(filter.finish_end.unwrap_or(i64::MAX)))
}

pub fn passes(app: &Application, filter: &GetApplicationsRequest, caller: &str) -> bool {
    fn any_or_all<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
        wanted.is_empty() || wanted.iter().any(matches)
    }
    let within = |time: i64, from: Option<i64>, to: Option<i64>| {
        (from.unwrap_or(0)..=to.unwrap_or(i64::MAX)).contains(&time)
    };
    let is_in = |queue: &String| {
        *app.queue == **queue || app.queue.strip_suffix(queue).is_some_and(|it| it.ends_with('.'))
    };
    let submission = &app.spec.submission;
    any_or_all(&filter.application_types, |kind| kind.eq_ignore_ascii_case(&app.spec.kind))
        && any_or_all(&filter.application_states, |&state| state == reports::state_of(app) as i32)
        && any_or_all(&filter.users, |user| user == app.user())
        && any_or_all(&filter.queues, is_in)
        && any_or_all(&filter.application_tags, |tag| submission.tags.contains(&tag.to_lowercase()))
        && within(app.submitted.0, filter.start_begin, filter.start_end)
        && within(app.ended.unwrap_or_default().0, filter.finish_begin, filter.finish_end)
        && filter.name.as_ref().is_none_or(|name| *name == submission.name)
        && (filter.scope() != ApplicationsRequestScope::Own || app.user() == caller)
}

pub async fn explain(
    context: Context,
    caller: Caller,
    request: MohairExplainRequest,
) -> Reply<MohairExplainResponse> {
    let id = required(&request.application_id)?;
    let look = move |cluster: &Cluster| {
        let app = cluster.application(id)?;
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
    view(&context, &caller, id, look).await
}

/// Clients such as Livy ask about the attempt -1 of a rejected application, and tolerate only this exception.
fn attempt_id(id: &Option<ApplicationAttemptId>) -> Reply<AttemptId> {
    required(id).map_err(|error| Exception::AttemptNotFound.with(error.message))
}

pub async fn attempt(
    context: Context,
    caller: Caller,
    request: GetApplicationAttemptReportRequest,
) -> Reply<GetApplicationAttemptReportResponse> {
    let (id, links) = (attempt_id(&request.application_attempt_id)?, context.links.clone());
    let look = move |cluster: &Cluster| {
        let app = cluster.application(id.application)?;
        cluster.attempt(id).map(|it| reports::attempt(it, app, &links)).ok_or(Refusal::UnknownAttempt(id))
    };
    Ok(GetApplicationAttemptReportResponse {
        application_attempt_report: Some(view(&context, &caller, id.application, look).await?),
    })
}

pub async fn attempts(
    context: Context,
    caller: Caller,
    request: GetApplicationAttemptsRequest,
) -> Reply<GetApplicationAttemptsResponse> {
    let (id, links) = (required(&request.application_id)?, context.links.clone());
    let look = move |cluster: &Cluster| {
        let app = cluster.application(id)?;
        Ok(app.attempts.iter().map(|it| reports::attempt(it, app, &links)).collect())
    };
    Ok(GetApplicationAttemptsResponse { application_attempts: view(&context, &caller, id, look).await? })
}

pub async fn container(
    context: Context,
    caller: Caller,
    request: GetContainerReportRequest,
) -> Reply<GetContainerReportResponse> {
    let (id, types) = (required(&request.container_id)?, context.types.clone());
    let look = move |cluster: &Cluster| {
        cluster.application(id.application())?;
        cluster
            .container(id)
            .map(|container| reports::container(container, &types))
            .ok_or(Refusal::UnknownContainer(id))
    };
    Ok(GetContainerReportResponse {
        container_report: Some(view(&context, &caller, id.application(), look).await?),
    })
}

pub async fn containers(
    context: Context,
    caller: Caller,
    request: GetContainersRequest,
) -> Reply<Parts<GetContainersResponse>> {
    let (id, types) = (attempt_id(&request.application_attempt_id)?, context.types.clone());
    let look = move |cluster: &Cluster| {
        cluster.application(id.application)?;
        Ok(reports::container_ids_of(cluster.attempt(id).ok_or(Refusal::UnknownAttempt(id))?, cluster))
    };
    let ids = view(&context, &caller, id.application, look).await?;
    let report = move |cluster: &Cluster, id| Some(reports::container(cluster.container(id)?, &types));
    let containers = Reader::new(&context.core).each(ids, report).await?;
    let count = containers.len();
    in_background(count, move || {
        methods::GET_CONTAINERS.begin_reply(&GetContainersResponse { containers }, 0)
    })
    .await
}

pub async fn metrics(
    context: Context,
    _: Caller,
    _: GetClusterMetricsRequest,
) -> Reply<GetClusterMetricsResponse> {
    let states = Reader::new(&context.core).nodes(|_, node, _| Some(node.state)).await?;
    let in_state = |state| reports::count(states.iter().filter(|&&other| other == state).count());
    let (running, unhealthy) = (in_state(NodeState::Running), in_state(NodeState::Unhealthy));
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

/// No states at all mean every state.
pub async fn node_views(context: &Context, states: Vec<proto::NodeState>) -> Reply<Vec<NodeView>> {
    let look = move |id: &mohair_model::NodeId, node: &Node, cluster: &Cluster| {
        let is_wanted = states.is_empty() || states.contains(&reports::node_state(node.state));
        is_wanted.then(|| cluster.node_view(id)).flatten()
    };
    let mut reader = Reader::new(&context.core);
    let views = reader.nodes(look).await?;
    reader.until_stored().await.map(|()| views)
}

pub async fn nodes(
    context: Context,
    _: Caller,
    request: GetClusterNodesRequest,
) -> Reply<Parts<GetClusterNodesResponse>> {
    let views = node_views(&context, request.node_states().collect()).await?;
    let (types, count) = (context.types.clone(), views.len());
    let write = move || {
        let node_reports = views.iter().map(|node| reports::node(node, &types)).collect();
        methods::GET_CLUSTER_NODES.begin_reply(&GetClusterNodesResponse { node_reports }, 0)
    };
    in_background(count, write).await
}

/// The nodes that have a label, each with it.
async fn labels_by_node(context: &Context) -> Reply<Vec<(NodeId, String)>> {
    let look = |id: &mohair_model::NodeId, _: &Node, cluster: &Cluster| {
        let label = cluster.scheduler().node(id)?.label;
        (!label.is_empty()).then(|| (id.into(), label.to_string()))
    };
    let mut reader = Reader::new(&context.core);
    let labelled = reader.nodes(look).await?;
    reader.until_stored().await.map(|()| labelled)
}

pub async fn node_labels(
    context: Context,
    _: Caller,
    _: GetNodesToLabelsRequest,
) -> Reply<GetNodesToLabelsResponse> {
    let entry = |(node, label)| NodeIdToLabels { node_id: Some(node), node_labels: vec![label] };
    Ok(GetNodesToLabelsResponse {
        node_to_labels: labels_by_node(&context).await?.into_iter().map(entry).collect(),
    })
}

/// No labels at all mean every label.
pub async fn labelled_nodes(
    context: Context,
    _: Caller,
    GetLabelsToNodesRequest { node_labels: wanted }: GetLabelsToNodesRequest,
) -> Reply<GetLabelsToNodesResponse> {
    let mut by_label = BTreeMap::<String, Vec<NodeId>>::new();
    for (node, label) in labels_by_node(&context).await? {
        if wanted.is_empty() || wanted.contains(&label) {
            by_label.entry(label).or_default().push(node);
        }
    }
    let entry = |(label, node_id)| LabelsToNodeIds { node_labels: Some(label), node_id };
    Ok(GetLabelsToNodesResponse { labels_to_nodes: by_label.into_iter().map(entry).collect() })
}

/// Nothing can give a node an attribute.
pub async fn attributes(
    _: Context,
    _: Caller,
    _: GetClusterNodeAttributesRequest,
) -> Reply<GetClusterNodeAttributesResponse> {
    Ok(GetClusterNodeAttributesResponse::default())
}

pub async fn labels(
    context: Context,
    _: Caller,
    _: GetClusterNodeLabelsRequest,
) -> Reply<GetClusterNodeLabelsResponse> {
    let named = context
        .core
        .with(|state| Ok(state.cluster.scheduler().labels()))
        .await?
        .into_iter()
        .filter(|it| !it.label.is_empty());
    let node_labels =
        named.map(|it| NodeLabel { name: Some(it.label.to_string()), is_exclusive: Some(it.exclusive) });
    Ok(GetClusterNodeLabelsResponse { node_labels: node_labels.collect() })
}

/// An unknown queue is an empty reply, as in Hadoop.
pub async fn queue(
    context: Context,
    caller: Caller,
    request: GetQueueInfoRequest,
) -> Reply<Parts<GetQueueInfoResponse>> {
    let (links, rights) = (context.links.clone(), context.rights(&caller).await);
    let mut reader = Reader::new(&context.core);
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
    context: Context,
    caller: Caller,
    _: GetQueueUserAclsInfoRequest,
) -> Reply<GetQueueUserAclsInfoResponse> {
    let groups = context.groups.of(&caller.user).await;
    let entry = move |cluster: &Cluster, path: Arc<str>| {
        let (submit, administer) = cluster.scheduler().queue_rights(&caller.user, &groups, &path)?;
        let rights = [
            submit.then_some(QueueAcl::QaclSubmitApplications),
            administer.then_some(QueueAcl::QaclAdministerQueue),
        ];
        let user_acls = rights.into_iter().flatten().map(i32::from).collect();
        Some(proto::QueueUserAclInfo { queue_name: Some(path.to_string()), user_acls })
    };
    let mut reader = Reader::new(&context.core);
    let paths = reader.queues("root").await?.into_iter().map(|queue| queue.path).collect();
    Ok(GetQueueUserAclsInfoResponse { queue_user_acls: reader.each(paths, entry).await? })
}

pub async fn resource_types(
    context: Context,
    _: Caller,
    _: GetAllResourceTypeInfoRequest,
) -> Reply<GetAllResourceTypeInfoResponse> {
    Ok(GetAllResourceTypeInfoResponse { resource_type_info: write_resource_types(&context.types) })
}

/// DistributedShell asks, and carries on only after this very exception.
pub async fn resource_profiles(
    _: Context,
    _: Caller,
    _: GetAllResourceProfilesRequest,
) -> Reply<GetAllResourceProfilesResponse> {
    Err(Exception::FeatureNotEnabled.with("Mohair has no resource profiles; ask for amounts instead"))
}
