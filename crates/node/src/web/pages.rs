//! The node's pages for people: its containers, and their logs at the addresses that Spark and the
//! ResourceManager link to.

use std::os::unix::fs::FileExt;

use askama::Template;
use mohair_isolate::FileEntry;
use mohair_model::{ContainerId, NodeId};
use mohair_web::pages::{Frame, LogFile, LogView, Window};
use mohair_web::{Error, Request, StatusCode, point_to, segment};

use super::access::Call;
use super::context::{Answer, Web};
use crate::table::{ContainerReport, Phase};

/// Stands for the application's owner in a link whose writer did not know it.
const NO_OWNER: &str = "-";

#[derive(Template)]
#[template(path = "node.html")]
struct FrontPage<'a> {
    id: &'a NodeId,
    size: String,
    containers: Vec<Row>,
}

struct Row {
    id: ContainerId,
    state: &'static str,
    tone: &'static str,
    user: String,
    size: String,
}

#[derive(Template)]
#[template(path = "logs.html")]
struct LogsPage<'a> {
    node: &'a NodeId,
    container: ContainerId,
    view: Option<LogView>,
}

fn frame(title: &str, is_live: bool) -> Frame<'_> {
    Frame { title, tabs: &[("Containers", "/node")], tab: "Containers", is_live, ..Frame::default() }
}

fn owner_in_link(request: &Request) -> Option<&str> {
    Some(request.path_param("owner")).filter(|owner| !matches!(*owner, "" | NO_OWNER))
}

pub(super) fn front(Call { web, visible, .. }: &Call) -> Answer {
    let types = &web.runner.settings.types;
    let row = |ContainerReport { id, allocation, phase }| {
        let (state, tone) = match phase {
            Phase::Preparing => ("Starting", "warn"),
            Phase::Running(_) => ("Running", "busy"),
            Phase::Ended(_) => ("Ended", "idle"),
        };
        let (user, size) = allocation
            .map(|held| (held.user.to_string(), types.describe(&held.size.charged)))
            .unwrap_or_default();
        Row { id, state, tone, user, size }
    };
    let listed = web.table.containers().into_iter().filter(|report| visible.lists(report.id.application()));
    let mut containers: Vec<_> = listed.map(row).collect();
    containers.sort_by_key(|row| row.id);
    let page = FrontPage { id: &web.id, size: types.describe(&web.runner.capacity.size), containers };
    Ok(frame(&format!("Node {}", web.id), true).around(page))
}

/// Shows the log that the path names, or else the container's log that is likeliest to be wanted.
pub(super) fn log(Call { web, request, .. }: &Call) -> Answer {
    let id = request.path_param("container").parse()?;
    let name = Some(request.path_param("name")).filter(|name| !name.is_empty());
    let entries = web.logs_of(id);
    let is_wanted = |entry: &FileEntry| name.is_none_or(|name| entry.name == name);
    if !entries.iter().flatten().any(is_wanted)
        && let Some(url) = aggregated_page(web, id, name, request)
    {
        return point_to(StatusCode::FOUND, &url);
    }
    let window = Window::of(request)?;
    let files: Vec<_> = entries?
        .into_iter()
        .map(|entry| LogFile { name: entry.name.to_string_lossy().into_owned(), bytes: entry.bytes })
        .collect();
    let owner = owner_in_link(request).unwrap_or(NO_OWNER);
    // A container can put anything in its log directory, and not all of that can be opened.
    let view = match name {
        Some(name) => Some(read_view(web, id, owner, name, window, &files)?),
        None => {
            let likeliest = files.iter().min_by_key(|file| file.rank(false));
            likeliest.and_then(|file| read_view(web, id, owner, &file.name, window, &files).ok())
        }
    };
    let is_running = web.table.report(id).is_ok_and(|report| !matches!(report.phase, Phase::Ended(_)));
    let page = LogsPage { node: &web.id, container: id, view };
    Ok(frame(&format!("Logs of {id}"), is_running && window.is_tail()).around(page))
}

/// The address of the same page on the server that shows aggregated logs, if the logs may be there by now.
fn aggregated_page(web: &Web, id: ContainerId, name: Option<&str>, request: &Request) -> Option<String> {
    let aggregator = web.runner.aggregator.as_ref()?;
    if aggregator.is_pending(id.application()) && web.table.report(id).is_ok() {
        return None;
    }
    let page = aggregator.links().page_of(&web.id, id, owner_in_link(request));
    let name = name.map(|name| format!("/{}", segment(name))).unwrap_or_default();
    let query = request.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some(format!("{page}{name}{query}"))
}

fn read_view(
    web: &Web,
    id: ContainerId,
    owner: &str,
    name: &str,
    window: Window,
    files: &[LogFile],
) -> Result<LogView, Error> {
    let log = web.open_log(id, name)?;
    let range = window.within(log.length);
    let mut contents = vec![0; (range.end - range.start) as usize];
    log.file.read_exact_at(&mut contents, range.start).map_err(|error| {
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("Cannot read {name:?} of {id}: {error}"))
    })?;
    Ok(LogView {
        base_path: format!("/node/containerlogs/{id}/{}", segment(owner)),
        files: files.to_vec(),
        log: LogFile { name: name.to_owned(), bytes: log.length },
        window,
        contents,
        plain: Some(format!("/ws/v1/mohair/containers/{id}/logs/{}", segment(name))),
    })
}
