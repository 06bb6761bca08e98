//! Builds as much of the stats as Hadoop's ResourceManager can tell, from the calls that its own `top` makes.

use anyhow::{Context, bail};
use mohair_client::Client;
use mohair_client::proto::{
    self, ApplicationReport, GetContainersRequest, GetQueueInfoRequest, NodeReport, QueueInfo,
    QueueStatistics, Resource, YarnApplicationState,
};
use mohair_model::{ApplicationId, ApplicationState, MILLI, NodeState, ResourceTypes, Resources};
use mohair_stats::{
    Amounts, Application, ApplicationCounts, ApplicationDetail, Cluster, Container, ContainerCounts, Load,
    Node, NodeCounts, Queue, ResourceLoad, WaitReason,
};
use mohair_wire::convert::WireId;
use mohair_wire::methods;

use super::page::{Listing, Page};

pub async fn cluster(client: &Client) -> anyhow::Result<Cluster> {
    let types = client.resource_types().await?;
    let nodes = client.nodes().await?;
    let root = root(client, false).await?;
    let unsigned = |count: i64| count.max(0).cast_unsigned();
    let stats = root.queue_statistics.unwrap_or_default();
    let capacity = total(&nodes, &types, |node| &node.capability);
    let [_, pending, reserved] = usage(&stats);
    let charged = total(&nodes, &types, |node| &node.used);
    Ok(Cluster {
        now: jiff::Timestamp::now().as_millisecond(),
        started: 0,
        nodes: NodeCounts::of(nodes.iter().map(node_state)),
        applications: ApplicationCounts {
            running: unsigned(stats.num_apps_running()),
            pending: unsigned(stats.num_apps_pending()),
            finished: unsigned(stats.num_apps_completed()),
            failed: unsigned(stats.num_apps_failed()),
            killed: unsigned(stats.num_apps_killed()),
        },
        containers: containers(&stats),
        available: Amounts::of(&(&(&capacity - &charged) - &reserved).at_least_zero(), &types),
        capacity: Amounts::of(&capacity, &types),
        load: load(&[charged, pending, reserved], &types),
        notes: Vec::new(),
    })
}

pub async fn listing(client: &Client, page: &Page) -> anyhow::Result<Listing> {
    use YarnApplicationState::{Accepted, New, NewSaving, Running, Submitted};
    let types = client.resource_types().await?;
    Ok(match page {
        Page::Applications | Page::Queue(_) => {
            let application_states = [New, NewSaving, Submitted, Accepted, Running].map(Into::into).into();
            let reports = client
                .applications(proto::GetApplicationsRequest { application_states, ..Default::default() });
            let mut all: Vec<_> =
                reports.await?.iter().filter_map(|report| application(report, &types)).collect();
            all.sort_by_key(|app| app.id);
            Listing::Applications(all)
        }
        Page::Queues => {
            let whole = total(&client.nodes().await?, &types, |node| &node.capability);
            let mut queues = Vec::new();
            add_queue(&root(client, true).await?, 0, [&whole, &whole], &mut queues);
            Listing::Queues(queues)
        }
        Page::Nodes => {
            let mut nodes: Vec<_> =
                client.nodes().await?.iter().filter_map(|report| node(report, &types)).collect();
            nodes.sort_by(|one, other| one.id.cmp(&other.id));
            Listing::Nodes(nodes)
        }
        Page::Application(id) => Listing::Application(detail(client, *id, &types).await?.into()),
        Page::Node(_) => bail!("Hadoop's ResourceManager lists containers only by application"),
    })
}

async fn root(client: &Client, with_subtree: bool) -> anyhow::Result<QueueInfo> {
    let request = GetQueueInfoRequest {
        queue_name: Some("root".to_owned()),
        include_applications: Some(false),
        include_child_queues: Some(with_subtree),
        recursive: Some(with_subtree),
    };
    client
        .call(methods::GET_QUEUE_INFO, request)
        .await?
        .queue_info
        .context("the ResourceManager has no root queue")
}

fn amounts(resource: &Option<Resource>, types: &ResourceTypes) -> Resources {
    resource.as_ref().map(|size| size.known_amounts(types).at_least_zero()).unwrap_or_default()
}

fn total(nodes: &[NodeReport], types: &ResourceTypes, of: fn(&NodeReport) -> &Option<Resource>) -> Resources {
    let usable = nodes
        .iter()
        .filter(|node| matches!(node_state(node), NodeState::Running | NodeState::Decommissioning));
    usable.fold(Resources::ZERO, |sum, node| &sum + &amounts(of(node), types))
}

/// A queue's charged, pending and reserved resources.
fn usage(stats: &QueueStatistics) -> [Resources; 3] {
    [
        (stats.allocated_memory_mb(), stats.allocated_v_cores()),
        (stats.pending_memory_mb(), stats.pending_v_cores()),
        (stats.reserved_memory_mb(), stats.reserved_v_cores()),
    ]
    .map(|(memory_mb, vcores)| Resources::new(memory_mb, vcores.saturating_mul(MILLI)))
}

fn containers(stats: &QueueStatistics) -> ContainerCounts {
    let [allocated, pending, reserved] =
        [stats.allocated_containers(), stats.pending_containers(), stats.reserved_containers()]
            .map(|count| count.max(0).cast_unsigned());
    ContainerCounts { allocated, pending, reserved }
}

fn load(usage: &[Resources; 3], types: &ResourceTypes) -> Load {
    Load::from_fn(types, |index, scale| {
        let [charged, pending, reserved] = usage.each_ref().map(|amounts| amounts.get(index) as f64 / scale);
        ResourceLoad { charged, pending, reserved, ..ResourceLoad::default() }
    })
}

fn charged(resource: &Option<Resource>, types: &ResourceTypes) -> Load {
    load(&[amounts(resource, types), Resources::ZERO, Resources::ZERO], types)
}

/// Adds a queue and its subtree. Hadoop gives capacities as fractions of the parent's guarantee and maximum,
/// which `of_parent` holds.
fn add_queue(info: &QueueInfo, depth: usize, of_parent: [&Resources; 2], queues: &mut Vec<Queue>) {
    let part = |whole: &Resources, fraction: f32| {
        whole.map(|amount| (amount as f64 * f64::from(fraction)).round() as i64)
    };
    let is_fair = info.scheduler_type().contains("Fair");
    let (guarantee, maximum) = if is_fair {
        let whole = |memory_mb, vcores| Resources::new(memory_mb, i64::from(vcores) * MILLI);
        let most = whole(info.max_resource_memory(), info.max_resource_v_core()).each_min(of_parent[1]);
        (whole(info.steady_fair_share_memory(), info.steady_fair_share_v_core()), most)
    } else {
        (part(of_parent[0], info.capacity()), part(of_parent[1], info.maximum_capacity()))
    };
    let stats = info.queue_statistics.unwrap_or_default();
    queues.push(Queue {
        path: info.queue_path.as_deref().unwrap_or(info.queue_name()).to_owned(),
        depth,
        is_leaf: info.child_queues.is_empty(),
        running_applications: stats.num_apps_running().max(0).cast_unsigned(),
        pending_applications: stats.num_apps_pending().max(0).cast_unsigned(),
        containers: containers(&stats),
        guarantee: Amounts::of(&guarantee, &ResourceTypes::default()),
        maximum: Amounts::of(&maximum, &ResourceTypes::default()),
        // Hadoop's queue statistics cover only memory and vcores.
        load: load(&usage(&stats), &ResourceTypes::default()),
        notes: Vec::new(),
    });
    info.child_queues.iter().for_each(|child| add_queue(child, depth + 1, [&guarantee, &maximum], queues));
}

fn node_state(node: &NodeReport) -> NodeState {
    match node.node_state() {
        proto::NodeState::NsNew | proto::NodeState::NsRunning => NodeState::Running,
        proto::NodeState::NsUnhealthy => NodeState::Unhealthy,
        proto::NodeState::NsDecommissioning => NodeState::Decommissioning,
        proto::NodeState::NsDecommissioned => NodeState::Decommissioned,
        proto::NodeState::NsLost | proto::NodeState::NsRebooted => NodeState::Lost,
        proto::NodeState::NsShutdown => NodeState::Shutdown,
    }
}

fn node(report: &NodeReport, types: &ResourceTypes) -> Option<Node> {
    Some(Node {
        id: report.node_id.as_ref()?.read()?.to_string(),
        web_address: report.http_address().to_owned(),
        rack: report.rack_name().to_owned(),
        label: report.node_labels.join(","),
        state: node_state(report),
        health: report.health_report().to_owned(),
        enforces: None,
        shortfall: None,
        containers: report.num_containers().max(0).unsigned_abs().into(),
        capacity: Amounts::of(&amounts(&report.capability, types), types),
        load: charged(&report.used, types),
        notes: Vec::new(),
    })
}

fn application(report: &ApplicationReport, types: &ResourceTypes) -> Option<Application> {
    let state = match report.yarn_application_state() {
        YarnApplicationState::Running => ApplicationState::Running,
        YarnApplicationState::Finished => ApplicationState::Finished,
        YarnApplicationState::Failed => ApplicationState::Failed,
        YarnApplicationState::Killed => ApplicationState::Killed,
        _ => ApplicationState::Accepted,
    };
    let usage = report.app_resource_usage.clone().unwrap_or_default();
    let if_set = |time| Some(time).filter(|&time| time > 0);
    let [allocated, reserved] = [usage.num_used_containers(), usage.num_reserved_containers()]
        .map(|count| count.max(0).unsigned_abs().into());
    let diagnostics = report.diagnostics.as_deref().unwrap_or_default();
    // Hadoop's diagnostics start with a time in brackets, which is left out.
    let text =
        format!("Hadoop says: {}", diagnostics.split_once("] ").map_or(diagnostics, |(_, rest)| rest).trim());
    Some(Application {
        id: report.application_id?.read()?,
        name: report.name().to_owned(),
        user: report.user().to_owned(),
        queue: report.queue().to_owned(),
        kind: report.application_type().to_owned(),
        tags: report.application_tags.clone(),
        priority: report.priority.unwrap_or_default().priority(),
        state,
        final_status: report.final_application_status().into(),
        progress: report.progress(),
        submitted: report.start_time(),
        launched: if_set(report.launch_time()),
        ended: if_set(report.finish_time()),
        containers: ContainerCounts { allocated, pending: 0, reserved },
        load: Some(charged(&usage.used_resources, types)),
        waiting: (state == ApplicationState::Accepted && !diagnostics.is_empty())
            .then(|| WaitReason { kind: "accepted".to_owned(), text }),
        notes: Vec::new(),
    })
}

async fn detail(
    client: &Client,
    id: ApplicationId,
    types: &ResourceTypes,
) -> anyhow::Result<ApplicationDetail> {
    let report = client.report(id).await?;
    let application = application(&report, types).context("the ResourceManager's report has no id")?;
    let request = GetContainersRequest { application_attempt_id: report.current_application_attempt_id };
    let has_containers = application.containers.allocated > 0;
    let live = if has_containers {
        client.call(methods::GET_CONTAINERS, request).await?.containers
    } else {
        Vec::new()
    };
    let read_container = |container: &proto::ContainerReport| {
        let id = container.container_id?.read()?;
        Some(Container {
            id,
            node: container.node_id.as_ref()?.read()?.to_string(),
            web_address: container.node_http_address().trim_start_matches("http://").to_owned(),
            is_master: id.sequence() == 1 && !report.unmanaged_application(),
            started: container.creation_time(),
            ended: None,
            exit: None,
            load: charged(&container.resource, types),
            peak_memory_mb: None,
        })
    };
    let mut containers: Vec<_> = live.iter().filter_map(read_container).collect();
    containers.sort_by_key(|container| container.id);
    let diagnostics = if application.waiting.is_some() { None } else { report.diagnostics.clone() };
    let now = jiff::Timestamp::now().as_millisecond();
    Ok(ApplicationDetail {
        now,
        application,
        diagnostics: diagnostics.unwrap_or_default(),
        containers,
        sizes: Vec::new(),
    })
}
