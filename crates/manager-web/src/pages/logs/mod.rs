//! Shows containers' logs a page at a time, from their node or from where the node has uploaded them.

mod aggregated;
mod on_node;

use std::collections::BTreeSet;
use std::time::Duration;

use askama::Template;
use mohair_lifecycle::{Application, Cluster, LogUpload};
use mohair_model::{ApplicationId, ContainerId, NodeId};
use mohair_web::pages::{LogFile, LogView, Window};
use mohair_web::{Error, StatusCode, segment};
use tokio::time::timeout;

use self::aggregated::AggregatedLogs;
pub use self::on_node::NodeClient;
use super::badge::Badge;
use super::layout::{Layout, render, view};
use super::list::{ListQuery, Pager};
use super::redirects::go_to;
use super::widgets::{self, Time};
use crate::access::{Answer, Call};
use crate::stats;
use mohair_manager::links;
use mohair_stats::{Container, show};

const ROWS: usize = 200;
/// The most log files that are listed for one container.
const FILES_MAX: usize = 1000;
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an application's page waits for its preview of a log.
const PREVIEW_TIMEOUT: Duration = Duration::from_millis(1500);

/// Where an application's logs from one node may be.
struct LogLocation {
    node: NodeId,
    client: NodeClient,
    owner: String,
    upload: LogUpload,
    has_ended: bool,
}

#[derive(Clone)]
struct LogRequest {
    container: ContainerId,
    /// The log to show. Without a name, the one most likely to be of interest is shown.
    name: Option<String>,
    has_failed: bool,
    window: Window,
}

/// A container's logs, and a part of one of them.
struct Excerpt {
    files: Vec<LogFile>,
    shown: Option<(LogFile, Vec<u8>)>,
}

#[derive(Template)]
#[template(path = "container.html")]
struct ContainerPage<'a> {
    id: ContainerId,
    node: &'a NodeId,
    /// `None` for an old container, since only the latest are remembered.
    container: Option<&'a Container>,
    application_name: &'a str,
    now: i64,
    view: Result<Option<LogView>, Error>,
    on_its_node: Option<String>,
}

#[derive(Template)]
#[template(path = "logs.html")]
struct IndexPage<'a> {
    id: ApplicationId,
    /// `None` while the page lists the nodes to choose from.
    node: Option<&'a NodeId>,
    pager: &'a Pager,
    /// The text and the address of each link.
    links: &'a [(String, String)],
}

impl LogRequest {
    /// Whether to show `file` rather than the best so far.
    fn prefers(&self, file: &LogFile, best: Option<&LogFile>) -> bool {
        match &self.name {
            Some(name) => file.name == *name && best.is_none(),
            None => best.is_none_or(|best| file.rank(self.has_failed) < best.rank(self.has_failed)),
        }
    }
}

impl LogLocation {
    fn may_be_uploaded(&self) -> bool {
        self.upload != LogUpload::Disabled && (self.has_ended || self.upload != LogUpload::NotStarted)
    }
}

fn logs_path(node: &NodeId, id: ContainerId) -> String {
    format!("/cluster/logs/{}/{id}", segment(&node.to_string()))
}

fn has_failed(container: &Container) -> bool {
    Badge::of_container(container).tone == "bad"
}

pub async fn container_page(call: Call) -> Answer {
    let id: ContainerId = call.request.path_param("container").parse()?;
    let find = move |app: &Application, cluster: &Cluster| {
        let live = cluster.container(id).map(|container| &container.allocation.node);
        let ended = || app.accumulated.recently_ended.iter().find(|run| run.id == id).map(|run| &run.node);
        let masters = || app.attempts.iter().filter_map(|attempt| attempt.master.as_ref());
        let master = || masters().find(|(own, _)| *own == id).map(|(_, node)| node);
        let only = || app.logs.keys().next().filter(|_| app.logs.len() == 1);
        live.or_else(ended).or_else(master).or_else(only).cloned()
    };
    match view(&call, id.application(), find).await? {
        Some(node) => show_log(&call, node, id, None).await,
        None => go_to(&format!("/cluster/app/{}/logs", id.application())),
    }
}

pub async fn log_page(call: Call) -> Answer {
    // The page waits for a node, which may be slow.
    call.request.release_permit();
    let node = call.request.path_param("node").parse()?;
    let id = call.request.path_param("container").parse()?;
    let name = Some(call.request.path_param("log")).filter(|name| !name.is_empty());
    show_log(&call, node, id, name).await
}

async fn show_log(call: &Call, node: NodeId, id: ContainerId, name: Option<&str>) -> Answer {
    let location = locate(call, id.application(), node).await?;
    if let Some(name) = name.filter(|_| call.request.param("plain").is_some()) {
        return location.client.relay(id, name).await;
    }
    let detail = stats::detail(&call.site.service, id.application(), call.rights.clone()).await?;
    let container = detail.containers.iter().find(|container| container.id == id).cloned();
    let name = name.map(str::to_owned);
    let window = Window::of(&call.request)?;
    let wanted =
        LogRequest { container: id, name, has_failed: container.as_ref().is_some_and(has_failed), window };
    let view = match log_view(call, &location, &wanted).await {
        Err(error) if error.status == StatusCode::NOT_FOUND && container.is_none() => return Err(error),
        view => view,
    };
    let on_its_node = (location.upload != LogUpload::Succeeded)
        .then(|| links::logs_of(id, &location.owner, &location.client.address.to_string()));
    let draw = move |layout: Layout| {
        let container = container.as_ref();
        let application_name = &*detail.application.name;
        let is_live = container.is_some_and(|container| container.ended.is_none()) && window.is_tail();
        let node = &location.node;
        let now = detail.now;
        let page = ContainerPage { id, node, container, application_name, now, view, on_its_node };
        layout.show(&id.to_string(), is_live, page)
    };
    render(call, draw).await
}

pub async fn preview(call: &Call, container: &Container) -> Result<Option<LogView>, Error> {
    let location = locate(call, container.id.application(), container.node.parse()?).await?;
    let has_failed = has_failed(container);
    let window = Window::GLIMPSE;
    let wanted = LogRequest { container: container.id, name: None, has_failed, window };
    let slow =
        |_| Error::new(StatusCode::GATEWAY_TIMEOUT, "This log takes longer to fetch; open its container");
    timeout(PREVIEW_TIMEOUT, log_view(call, &location, &wanted)).await.map_err(slow)?
}

/// Lists an application's nodes, or with `?node=` its containers on one node. That also finds the containers
/// that the ResourceManager no longer remembers.
pub async fn index_page(call: Call) -> Answer {
    // The page waits for a node, which may be slow.
    call.request.release_permit();
    let id: ApplicationId = call.request.path_param("app").parse()?;
    let query = ListQuery::of(&call.request, format!("/cluster/app/{id}/logs"), &["node"])?;
    let nodes: Vec<_> = view(&call, id, |app, _| app.logs.keys().cloned().collect()).await?;
    let node = match (query.get("node"), &nodes[..]) {
        ("", [only]) => Some(only.clone()),
        ("", _) => None,
        (named, _) => Some(named.parse()?),
    };
    let containers = match &node {
        Some(node) => logged_containers(&call, id, node.clone()).await?,
        None => BTreeSet::new(),
    };
    let draw = move |layout: Layout| {
        let links: Vec<_> = match &node {
            Some(node) => containers
                .iter()
                .map(|&container| (container.to_string(), logs_path(node, container)))
                .collect(),
            None => nodes.iter().map(|node| (node.to_string(), query.with("node", node))).collect(),
        };
        let pager = &query.pager(links.len(), ROWS);
        let page = IndexPage { id, node: node.as_ref(), pager, links: pager.of(&links) };
        layout.show(&format!("Logs of {id}"), false, page)
    };
    render(&call, draw).await
}

/// Finds where an application's logs from `node` may be. Only a node that the application has run on is ever
/// called, whatever the address names.
async fn locate(call: &Call, id: ApplicationId, node: NodeId) -> Result<LogLocation, Error> {
    let look = move |app: &Application, cluster: &Cluster| {
        // A node that was restarted on another port sends its old links here under its new id.
        let on_same_host = || {
            cluster.node(&node)?;
            app.logs.iter().find(|(other, _)| other.host == node.host)
        };
        let found = app.logs.get_key_value(&node).or_else(on_same_host);
        let (node, logs) = found.ok_or_else(|| Error::not_found(format!("{id} has not run on {node}")))?;
        let address = NodeId { host: node.host.clone(), port: logs.http_port };
        // The caller's rights have been checked here, so the request names the owner, whom the node need not
        // check.
        let client = NodeClient::new(address, app.user(), NODE_TIMEOUT);
        let owner = app.user().to_owned();
        let upload = cluster.log_upload_from(app, logs);
        Ok(LogLocation { node: node.clone(), client, owner, upload, has_ended: app.state.is_final() })
    };
    view(call, id, look).await?
}

async fn logged_containers(
    call: &Call,
    id: ApplicationId,
    node: NodeId,
) -> Result<BTreeSet<ContainerId>, Error> {
    let location = locate(call, id, node).await?;
    let on_node = match location.upload {
        LogUpload::Succeeded => Ok(BTreeSet::new()),
        _ => location.client.containers(id).await,
    };
    if location.may_be_uploaded() && !on_node.as_ref().is_ok_and(|containers| !containers.is_empty()) {
        return AggregatedLogs::new(&call.site, id, &location)?.containers().await;
    }
    on_node
}

/// Reads a log from its node, or else from the aggregated logs. Returns `None` if the container has no logs.
async fn log_view(
    call: &Call,
    location: &LogLocation,
    wanted: &LogRequest,
) -> Result<Option<LogView>, Error> {
    let id = wanted.container;
    let on_node =
        if location.upload == LogUpload::Succeeded { None } else { Some(location.client.read(wanted).await) };
    let (Excerpt { files, shown }, is_on_node) = match on_node {
        Some(Ok(excerpt)) if !excerpt.files.is_empty() || !location.may_be_uploaded() => (excerpt, true),
        Some(Err(error)) if !location.may_be_uploaded() => return Err(error),
        on_node => {
            match (AggregatedLogs::new(&call.site, id.application(), location)?.read(wanted).await?, on_node)
            {
                (excerpt, Some(Err(error))) if excerpt.files.is_empty() => return Err(error),
                (excerpt, _) => (excerpt, false),
            }
        }
    };
    let Some((log, contents)) = shown else {
        let missing = |name| Err(Error::not_found(format!("{id} has no log {name:?}")));
        return wanted.name.as_ref().map_or(Ok(None), missing);
    };
    let base_path = logs_path(&location.node, id);
    let plain = is_on_node.then(|| format!("{base_path}/{}?plain=1", segment(&log.name)));
    Ok(Some(LogView { base_path, files, log, window: wanted.window, contents, plain }))
}
