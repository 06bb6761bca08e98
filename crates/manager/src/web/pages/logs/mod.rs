//! Containers' logs, a page at a time, from their node or from where it has uploaded them.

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

use self::aggregated::Uploaded;
pub use self::on_node::NodePort;
use super::badge::Badge;
use super::query::{Pager, Query};
use super::widgets::{self, Span, Time};
use super::{Answer, Sheet, Visit};
use crate::figures::{Container, show};
use crate::links;

const ROWS: usize = 200;
/// Of one container.
const FILES_MAX: usize = 1000;
const NODE_PATIENCE: Duration = Duration::from_secs(5);
/// An application's page does not wait longer for its log.
const GLIMPSE_PATIENCE: Duration = Duration::from_millis(1500);

/// Where an application's logs from one node may be.
struct Whereabouts {
    node: NodeId,
    port: NodePort,
    owner: String,
    upload: LogUpload,
    has_ended: bool,
}

#[derive(Clone)]
struct Wanted {
    container: ContainerId,
    /// Without one, the likeliest log.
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
    /// Only the latest containers are remembered.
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
    /// `None` while one is to be chosen.
    node: Option<&'a NodeId>,
    pager: &'a Pager,
    /// The text and the address of each.
    links: &'a [(String, String)],
}

impl Wanted {
    /// Whether to show `file` rather than the best so far.
    fn prefers(&self, file: &LogFile, best: Option<&LogFile>) -> bool {
        match &self.name {
            Some(name) => file.name == *name && best.is_none(),
            None => best.is_none_or(|best| file.rank(self.has_failed) < best.rank(self.has_failed)),
        }
    }
}

impl Whereabouts {
    fn may_be_uploaded(&self) -> bool {
        self.upload != LogUpload::Disabled && (self.has_ended || self.upload != LogUpload::NotStarted)
    }
}

fn folder_of(node: &NodeId, id: ContainerId) -> String {
    format!("/cluster/logs/{}/{id}", segment(&node.to_string()))
}

fn has_failed(container: &Container) -> bool {
    Badge::of_container(container).tone == "bad"
}

impl Visit {
    pub(super) async fn container(&self, id: ContainerId) -> Answer {
        let find = move |app: &Application, cluster: &Cluster, _: &_| {
            let live = cluster.container(id).map(|it| &it.allocation.node);
            let ended = || app.spending.runs.iter().find(|run| run.id == id).map(|run| &run.node);
            let masters = || app.attempts.iter().filter_map(|attempt| attempt.master.as_ref());
            let master = || masters().find(|(own, _)| *own == id).map(|(_, node)| node);
            let only = || app.logs.keys().next().filter(|_| app.logs.len() == 1);
            live.or_else(ended).or_else(master).or_else(only).cloned()
        };
        match self.view(id.application(), find).await? {
            Some(node) => self.logs(node, id, None).await,
            None => super::go_to(&format!("/cluster/app/{}/logs", id.application())),
        }
    }

    pub(super) async fn logs(&self, node: NodeId, id: ContainerId, name: Option<&str>) -> Answer {
        let place = self.whereabouts(id.application(), node).await?;
        if let Some(name) = name.filter(|_| self.request.param("plain").is_some()) {
            return place.port.relay(id, name).await;
        }
        let detail = self.context.detail(id.application(), self.rights.clone()).await?;
        let container = detail.containers.iter().find(|it| it.id == id).cloned();
        let (name, window) = (name.map(str::to_owned), Window::of(&self.request)?);
        let wanted =
            Wanted { container: id, name, has_failed: container.as_ref().is_some_and(has_failed), window };
        let view = match self.log_view(&place, &wanted).await {
            Err(error) if error.status == StatusCode::NOT_FOUND && container.is_none() => return Err(error),
            view => view,
        };
        let on_its_node = (place.upload != LogUpload::Succeeded)
            .then(|| links::logs_of(id, &place.owner, &place.port.address.to_string()));
        let draw = move |sheet: Sheet| {
            let (container, application_name) = (container.as_ref(), &*detail.application.name);
            let is_live = container.is_some_and(|it| it.ended.is_none()) && window.is_tail();
            let (node, now) = (&place.node, detail.now);
            let page = ContainerPage { id, node, container, application_name, now, view, on_its_node };
            sheet.show(&id.to_string(), is_live, page)
        };
        self.render(draw).await
    }

    pub(super) async fn glimpse(&self, container: &Container) -> Result<Option<LogView>, Error> {
        let place = self.whereabouts(container.id.application(), container.node.parse()?).await?;
        let (has_failed, window) = (has_failed(container), Window::GLIMPSE);
        let wanted = Wanted { container: container.id, name: None, has_failed, window };
        let slow =
            |_| Error::new(StatusCode::GATEWAY_TIMEOUT, "This log takes longer to fetch; open its container");
        timeout(GLIMPSE_PATIENCE, self.log_view(&place, &wanted)).await.map_err(slow)?
    }

    /// Its nodes, or with `?node=` its containers there. This also finds those that are not remembered.
    pub(super) async fn logs_of_application(&self, id: ApplicationId) -> Answer {
        let query = Query::of(&self.request, format!("/cluster/app/{id}/logs"), &["node"])?;
        let nodes: Vec<_> = self.view(id, |app, _, _| app.logs.keys().cloned().collect()).await?;
        let node = match (query.get("node"), &nodes[..]) {
            ("", [only]) => Some(only.clone()),
            ("", _) => None,
            (named, _) => Some(named.parse()?),
        };
        let containers = match &node {
            Some(node) => self.logged_containers(id, node.clone()).await?,
            None => BTreeSet::new(),
        };
        let draw = move |sheet: Sheet| {
            let links: Vec<_> = match &node {
                Some(node) => containers.iter().map(|&it| (it.to_string(), folder_of(node, it))).collect(),
                None => nodes.iter().map(|it| (it.to_string(), query.with("node", it))).collect(),
            };
            let pager = &query.pager(links.len(), ROWS);
            let page = IndexPage { id, node: node.as_ref(), pager, links: pager.of(&links) };
            sheet.show(&format!("Logs of {id}"), false, page)
        };
        self.render(draw).await
    }

    /// Only a node that the application has run on is ever called, whatever the address names.
    async fn whereabouts(&self, id: ApplicationId, node: NodeId) -> Result<Whereabouts, Error> {
        let look = move |app: &Application, cluster: &Cluster, _: &_| {
            // A node that was restarted on another port sends its old links here under its new id.
            let on_same_host = || {
                cluster.node(&node)?;
                app.logs.iter().find(|(other, _)| other.host == node.host)
            };
            let found = app.logs.get_key_value(&node).or_else(on_same_host);
            let (node, logs) =
                found.ok_or_else(|| Error::not_found(format!("{id} has not run on {node}")))?;
            let address = NodeId { host: node.host.clone(), port: logs.http_port };
            // The reader's rights have been checked here, so the node is spared asking for them.
            let port = NodePort::new(address, app.user(), NODE_PATIENCE);
            let (owner, upload) = (app.user().to_owned(), cluster.log_upload_from(app, logs));
            Ok(Whereabouts { node: node.clone(), port, owner, upload, has_ended: app.state.is_final() })
        };
        self.view(id, look).await?
    }

    async fn logged_containers(
        &self,
        id: ApplicationId,
        node: NodeId,
    ) -> Result<BTreeSet<ContainerId>, Error> {
        let place = self.whereabouts(id, node).await?;
        let on_node = match place.upload {
            LogUpload::Succeeded => Ok(BTreeSet::new()),
            _ => place.port.containers(id).await,
        };
        if place.may_be_uploaded() && !on_node.as_ref().is_ok_and(|it| !it.is_empty()) {
            return Uploaded::new(&self.context, id, &place)?.containers().await;
        }
        on_node
    }

    /// `None` if the container has no logs.
    async fn log_view(&self, place: &Whereabouts, wanted: &Wanted) -> Result<Option<LogView>, Error> {
        let id = wanted.container;
        let on_node =
            if place.upload == LogUpload::Succeeded { None } else { Some(place.port.read(wanted).await) };
        let (Excerpt { files, shown }, is_on_node) = match on_node {
            Some(Ok(excerpt)) if !excerpt.files.is_empty() || !place.may_be_uploaded() => (excerpt, true),
            Some(Err(error)) if !place.may_be_uploaded() => return Err(error),
            on_node => {
                match (Uploaded::new(&self.context, id.application(), place)?.read(wanted).await?, on_node) {
                    (excerpt, Some(Err(error))) if excerpt.files.is_empty() => return Err(error),
                    (excerpt, _) => (excerpt, false),
                }
            }
        };
        let Some((log, contents)) = shown else {
            let missing = |name| Err(Error::not_found(format!("{id} has no log {name:?}")));
            return wanted.name.as_ref().map_or(Ok(None), missing);
        };
        let folder = folder_of(&place.node, id);
        let plain = is_on_node.then(|| format!("{folder}/{}?plain=1", segment(&log.name)));
        Ok(Some(LogView { folder, files, log, window: wanted.window, contents, plain }))
    }
}
