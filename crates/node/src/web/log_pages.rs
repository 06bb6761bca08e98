//! Containers' logs for people, at the addresses that Spark and the ResourceManager link to.

use std::os::unix::fs::FileExt;

use askama::Template;
use mohair_isolate::FileEntry;
use mohair_model::{ContainerId, NodeId};
use mohair_web::pages::{Frame, LogFile, LogView, Window};
use mohair_web::{Error, Request, Response, StatusCode, point_to, segment};

use super::Web;
use super::access::View;
use crate::ledger::{Report, State};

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

/// From `/node/containerlogs/CONTAINER/OWNER`. It gives no rights.
fn owner_in_link(request: &Request) -> Option<String> {
    request.segments().into_iter().nth(3).filter(|owner| owner != NO_OWNER)
}

impl Web {
    pub(super) fn front_page(&self, view: &View) -> Response {
        let types = &self.runner.settings.types;
        let row = |Report { id, grant, state }| {
            let (state, tone) = match state {
                State::Preparing => ("Starting", "warn"),
                State::Running(_) => ("Running", "busy"),
                State::Ended(_) => ("Ended", "idle"),
            };
            let (user, size) = grant.map(|it| (it.submitter, types.describe(&it.size))).unwrap_or_default();
            Row { id, state, tone, user, size }
        };
        let listed = self.ledger.containers().into_iter().filter(|it| view.lists(it.id.application()));
        let mut containers: Vec<_> = listed.map(row).collect();
        containers.sort_by_key(|row| row.id);
        let page = FrontPage { id: &self.id, size: types.describe(&self.runner.capacity.size), containers };
        frame(&format!("Node {}", self.id), true).around(page)
    }

    /// Without a `name`, it shows the log that is likeliest to be wanted.
    pub(super) fn log_page(
        &self,
        id: ContainerId,
        name: Option<&str>,
        request: &Request,
    ) -> Result<Response, Error> {
        let entries = self.logs_of(id);
        let is_wanted = |entry: &FileEntry| name.is_none_or(|name| entry.name == name);
        if !entries.iter().flatten().any(is_wanted)
            && let Some(url) = self.aggregated_page(id, name, request)
        {
            return point_to(StatusCode::FOUND, &url);
        }
        let (window, entries) = (Window::of(request)?, entries?.into_iter());
        let files: Vec<_> = entries
            .map(|it| LogFile { name: it.name.to_string_lossy().into_owned(), bytes: it.bytes })
            .collect();
        let owner = owner_in_link(request).unwrap_or_else(|| NO_OWNER.to_owned());
        // A container can put anything in its folder, and not all of that can be opened.
        let view = match name {
            Some(name) => Some(self.view(id, &owner, name, window, &files)?),
            None => {
                let likeliest = files.iter().min_by_key(|file| file.rank(false));
                likeliest.and_then(|file| self.view(id, &owner, &file.name, window, &files).ok())
            }
        };
        let is_running = self.ledger.report(id).is_ok_and(|it| !matches!(it.state, State::Ended(_)));
        let page = LogsPage { node: &self.id, container: id, view };
        Ok(frame(&format!("Logs of {id}"), is_running && window.is_tail()).around(page))
    }

    /// The same page on the server that shows aggregated logs. `None` if the container's cannot be there.
    fn aggregated_page(&self, id: ContainerId, name: Option<&str>, request: &Request) -> Option<String> {
        let aggregator = self.runner.aggregator.as_ref()?;
        if aggregator.is_pending(id.application()) && self.ledger.report(id).is_ok() {
            return None;
        }
        let page = aggregator.links().page_of(&self.id, id, owner_in_link(request).as_deref());
        let name = name.map(|name| format!("/{}", segment(name))).unwrap_or_default();
        let query = request.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(format!("{page}{name}{query}"))
    }

    fn view(
        &self,
        id: ContainerId,
        owner: &str,
        name: &str,
        window: Window,
        files: &[LogFile],
    ) -> Result<LogView, Error> {
        let log = self.open_log(id, name)?;
        let range = window.within(log.length);
        let mut contents = vec![0; (range.end - range.start) as usize];
        log.file.read_exact_at(&mut contents, range.start).map_err(|error| {
            Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("Cannot read {name:?} of {id}: {error}"))
        })?;
        Ok(LogView {
            folder: format!("/node/containerlogs/{id}/{}", segment(owner)),
            files: files.to_vec(),
            log: LogFile { name: name.to_owned(), bytes: log.length },
            window,
            contents,
            plain: Some(format!("/ws/v1/mohair/containers/{id}/logs/{}", segment(name))),
        })
    }
}
