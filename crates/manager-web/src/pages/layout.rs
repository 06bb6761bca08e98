//! Puts a page's content, or its error, in the frame that all the pages share.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;

use mohair_lifecycle::{Application, Cluster};
use mohair_manager::in_background;
use mohair_model::ApplicationId;
use mohair_web::pages::Frame;
use mohair_web::{Error, Method, StatusCode};

use crate::access::{Answer, Call};

const TABS: [(&str, &str); 5] = [
    ("Overview", "/cluster"),
    ("Applications", "/cluster/apps"),
    ("Queues", "/cluster/scheduler"),
    ("Nodes", "/cluster/nodes"),
    ("Settings", "/cluster/settings"),
];

/// The parts of the frame that depend on the request.
pub struct Layout {
    tab: &'static str,
    /// The caller's name, which is shown only if ACLs are on.
    viewer: Option<Arc<str>>,
}

impl Layout {
    fn of(call: &Call) -> Self {
        let tab = match call.request.segments().get(1).map(String::as_str) {
            None => "Overview",
            Some("apps" | "app" | "appattempt" | "container" | "logs") => "Applications",
            Some("scheduler" | "queue") => "Queues",
            Some("nodes" | "node") => "Nodes",
            Some("settings") => "Settings",
            Some(_) => "",
        };
        Self { tab, viewer: call.site.service.settings.acls.are_enabled.then(|| call.caller.user.clone()) }
    }

    /// A page that `is_live` refreshes itself in the browser.
    pub fn show(&self, title: &str, is_live: bool, content: impl Display) -> Answer {
        Ok(self.frame(title, is_live).around(content))
    }

    fn frame<'a>(&'a self, title: &'a str, is_live: bool) -> Frame<'a> {
        let viewer = self.viewer.as_deref();
        Frame { title, tabs: &TABS, tab: self.tab, search: Some("/cluster/search"), viewer, is_live }
    }
}

/// Makes a handler show its errors inside the frame, with the tabs.
pub fn framed<Page: Future<Output = Answer> + Send + 'static>(
    handler: impl Fn(Call) -> Page,
) -> impl Fn(Call) -> Pin<Box<dyn Future<Output = Answer> + Send>> {
    move |call| {
        let layout = Layout::of(&call);
        let can_give_name = layout.viewer.is_some() && call.request.method() == Method::GET;
        let page = handler(call);
        Box::pin(async move {
            page.await.or_else(|mut error| {
                if error.status == StatusCode::FORBIDDEN && can_give_name {
                    error.message += ". To say who you are, add ?user.name=NAME to the address";
                }
                Ok(layout.frame("", false).refusal(&error))
            })
        })
    }
}

pub async fn not_found(call: Call) -> Answer {
    Err(call.request.unknown())
}

/// Runs `draw` on a background thread. Sorting and searching belong in it too, since they can take long.
pub async fn render(call: &Call, draw: impl FnOnce(Layout) -> Answer + Send + 'static) -> Answer {
    let layout = Layout::of(call);
    as_renderer(call, move || draw(layout)).await?
}

/// Runs `work` on a background thread, once one of the site's renderers is free.
pub async fn as_renderer<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let permit = call.site.renderers.clone().acquire_owned().await;
    let work = move || {
        // The thread holds the permit, because the work goes on even if the caller leaves.
        let _permit = permit;
        work()
    };
    Ok(in_background(call.site.snapshots.items(), work).await?)
}

/// As [`Call::view`], but says in a person's words that an application is unknown.
pub async fn view<T: Send + 'static>(
    call: &Call,
    id: ApplicationId,
    read: impl FnOnce(&Application, &Cluster) -> T + Send + 'static,
) -> Result<T, Error> {
    call.view(id, read).await.map_err(|error| match error.status {
        StatusCode::NOT_FOUND => Error::not_found(format!(
            "There is no {id}. It was never submitted here, or it ended longer ago than the history reaches"
        )),
        _ => error,
    })
}
