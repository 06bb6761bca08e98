//! The pages for people. They are made from the shared figures, on threads that neither schedule nor take calls.

mod application;
mod applications;
mod badge;
mod chart;
mod kill;
mod logs;
mod map;
mod node;
mod nodes;
mod overview;
mod query;
mod queues;
mod samples;
mod settings;
mod widgets;

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mohair_conf::{Conf, InForce};
use mohair_lifecycle::{Application, Cluster};
use mohair_model::{ApplicationId, ContainerId};
use mohair_web::pages::Frame;
use mohair_web::{Error, Method, Response, StatusCode, point_to, segment};
use tokio::sync::Semaphore;

use self::samples::Samples;
pub use self::samples::keep_sampling;
use super::{Answer, Call};
use crate::access::{Caller, Rights};
use crate::core::in_background;
use crate::figures;

const TABS: [(&str, &str); 5] = [
    ("Overview", "/cluster"),
    ("Applications", "/cluster/apps"),
    ("Queues", "/cluster/scheduler"),
    ("Nodes", "/cluster/nodes"),
    ("Settings", "/cluster/settings"),
];
/// However many people are reading, they leave the other cores to the cluster.
const RENDERERS: usize = 1;
const LOG_SCANNERS: usize = 2;

/// What the pages keep between requests.
#[derive(Debug)]
pub struct Pages {
    in_force: Mutex<InForce>,
    samples: Mutex<Samples>,
    renderers: Arc<Semaphore>,
    log_scanners: Arc<Semaphore>,
}

/// One request for a page.
struct Visit {
    call: Call,
    caller: Caller,
    rights: Rights,
    tab: &'static str,
    /// Whether it matters who is reading.
    has_acls: bool,
}

impl Pages {
    pub fn new(conf: &Conf) -> Self {
        Self {
            in_force: InForce::new(conf).into(),
            samples: Mutex::default(),
            renderers: Semaphore::new(RENDERERS).into(),
            log_scanners: Semaphore::new(LOG_SCANNERS).into(),
        }
    }

    /// Whoever reads a setting again notes it here.
    pub fn in_force(&self) -> MutexGuard<'_, InForce> {
        self.in_force.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn samples(&self) -> MutexGuard<'_, Samples> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Call {
    /// `path` is below `/cluster`.
    pub(super) async fn page(self, path: &[&str]) -> Answer {
        let caller = self.caller()?;
        let tab = match path.first().copied() {
            None => "Overview",
            Some("apps" | "app" | "appattempt" | "container" | "logs") => "Applications",
            Some("scheduler" | "queue") => "Queues",
            Some("nodes" | "node") => "Nodes",
            Some("settings") => "Settings",
            Some(_) => "",
        };
        let has_acls = self.context.settings.acls.are_enabled;
        let visit = Visit { rights: self.context.rights(&caller).await, caller, call: self, tab, has_acls };
        Ok(visit.route(path).await.unwrap_or_else(|error| visit.refusal(error)))
    }
}

impl Visit {
    async fn route(&self, path: &[&str]) -> Answer {
        let request = &self.request;
        if path.first() == Some(&"logs") || path.last() == Some(&"logs") {
            // They wait for nodes.
            request.give_up_turn();
        }
        match (request.method(), path) {
            (Method::POST, ["app", id, "kill"]) => self.kill(id.parse()?).await,
            (Method::GET, path) => match *path {
                [] => self.overview().await,
                ["apps"] => self.applications("").await,
                ["apps", states] => self.applications(states).await,
                ["app", id] => self.application(id.parse()?).await,
                ["app", id, "logs"] => self.logs_of_application(id.parse()?).await,
                ["container", id] => self.container(id.parse()?).await,
                ["logs", node, id] => self.logs(node.parse()?, id.parse()?, None).await,
                ["logs", node, id, name] => self.logs(node.parse()?, id.parse()?, Some(name)).await,
                ["scheduler"] => self.queues().await,
                ["queue", path] => self.queue(path).await,
                ["nodes"] => self.nodes("").await,
                ["nodes", state] => self.nodes(state).await,
                ["node", id] => self.node(id.parse()?).await,
                ["settings"] => self.settings().await,
                ["search"] => self.search().await,
                // Hadoop has pages here, whose content is on ours.
                ["appattempt", id] => {
                    go_to(&format!("/cluster/app/{}", id.parse::<mohair_model::AttemptId>()?.application))
                }
                ["cluster"] => go_to("/cluster"),
                ["nodelabels"] => go_to("/cluster/nodes"),
                _ => Err(request.unknown()),
            },
            _ => Err(request.unknown()),
        }
    }

    /// An id leads to its page, part of a node's name to the nodes, and the rest to the applications.
    async fn search(&self) -> Answer {
        let text = self.request.param("q").unwrap_or_default();
        let text = text.trim();
        if let Ok(id) = text.parse::<ApplicationId>() {
            return go_to(&format!("/cluster/app/{id}"));
        }
        if let Ok(id) = text.parse::<ContainerId>() {
            return go_to(&format!("/cluster/container/{id}"));
        }
        let snapshot = self.context.snapshot().await?;
        let is_meant = |node: &figures::Node| {
            node.id.strip_prefix(text).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '.']))
        };
        let list = if snapshot.nodes.iter().any(is_meant) { "nodes" } else { "apps" };
        go_to(&format!("/cluster/{list}?q={}", segment(text)))
    }

    /// Reads an application on the core's thread, if the reader may view it.
    async fn view<T: Send + 'static>(
        &self,
        id: ApplicationId,
        look: impl FnOnce(&Application, &Cluster, &Rights) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let rights = self.rights.clone();
        let checked = move |app: &Application, cluster: &Cluster| {
            rights.require_view(app, cluster).map(|()| look(app, cluster, &rights))
        };
        let found = self.look_at(id, checked).await.map_err(|error| match error.status {
            StatusCode::NOT_FOUND => Error::not_found(format!(
                "There is no {id}. It was never submitted here, or it ended longer ago than the history reaches"
            )),
            _ => error,
        });
        Ok(found??)
    }

    /// `draw` hands the page's content to the sheet. Sorting and searching belong in it too.
    async fn render(&self, draw: impl FnOnce(Sheet) -> Answer + Send + 'static) -> Answer {
        let sheet = self.sheet();
        self.in_turn_to_render(move || draw(sheet)).await?
    }

    /// The permit goes with the work, which outlives a reader who has left.
    async fn in_turn_to_render<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.context.pages.renderers.clone().acquire_owned().await;
        Ok(in_background(self.context.figures.items(), move || (work(), permit).0).await?)
    }

    fn sheet(&self) -> Sheet {
        Sheet { tab: self.tab, viewer: self.has_acls.then(|| self.caller.user.clone()) }
    }

    fn refusal(&self, mut error: Error) -> Response {
        if error.status == StatusCode::FORBIDDEN && self.has_acls && self.request.method() == Method::GET {
            error.message += ". To say who you are, add ?user.name=NAME to the address";
        }
        self.sheet().frame("", false).refusal(&error)
    }
}

impl std::ops::Deref for Visit {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

/// What a visit puts in the frame.
struct Sheet {
    tab: &'static str,
    viewer: Option<Arc<str>>,
}

impl Sheet {
    fn frame<'a>(&'a self, title: &'a str, is_live: bool) -> Frame<'a> {
        let (search, viewer) = (Some("/cluster/search"), self.viewer.as_deref());
        Frame { title, tabs: &TABS, tab: self.tab, search, viewer, is_live }
    }

    fn show(&self, title: &str, is_live: bool, content: impl Display) -> Answer {
        Ok(self.frame(title, is_live).around(content))
    }
}

fn go_to(address: &str) -> Answer {
    point_to(StatusCode::SEE_OTHER, address)
}

/// The permit goes with the work, which outlives a reader who has left.
async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let permit = turns.clone().acquire_owned().await;
    let done = tokio::task::spawn_blocking(move || (work(), permit).0).await;
    done.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}
