//! `/cluster/apps`: the live applications, the newest first, and after them the history.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::{ApplicationState, Count, FinalStatus, Timestamp};
use mohair_web::{Error, segment};

use super::badge::Badge;
use super::layout::{Layout, as_renderer, render};
use super::list::{ListQuery, Pager};
use super::widgets::{self, Time};
use crate::access::{Answer, Call};
use crate::stats::{self, Snapshot};
use mohair_manager::reports::is_within;
use mohair_stats::{Application, Cluster, Load, show};

const ROWS: usize = 50;
/// Paging further would hold ever more in memory. A search reaches the rest.
const LISTED_MAX: usize = 20_000;
const CHOICES: [(&str, &str); 7] = [
    ("All", "/cluster/apps"),
    ("Waiting", "/cluster/apps/WAITING"),
    ("Accepted", "/cluster/apps/ACCEPTED"),
    ("Running", "/cluster/apps/RUNNING"),
    ("Finished", "/cluster/apps/FINISHED"),
    ("Failed", "/cluster/apps/FAILED"),
    ("Killed", "/cluster/apps/KILLED"),
];
/// Hadoop's states, and `WAITING`, which is our own. No application is ever seen in the first three.
const STATES: [&str; 9] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED", "WAITING"];

#[derive(Template)]
#[template(path = "applications.html")]
struct Page<'a> {
    query: &'a ListQuery,
    pager: &'a Pager,
    table: Table<'a>,
}

#[derive(Template)]
#[template(path = "parts/applications.html")]
pub struct Table<'a> {
    pub applications: &'a [Application],
    columns: &'a [&'a str],
    now: i64,
    /// With a query, the headings are links that sort the table.
    query: Option<&'a ListQuery>,
}

impl HtmlSafe for Table<'_> {}

#[derive(Clone, Default)]
struct Filter {
    query: ListQuery,
    /// If there are none, applications in any state pass.
    states: Vec<&'static str>,
}

/// The path may end in Hadoop's names of states, separated by commas.
pub async fn page(call: Call) -> Answer {
    let states = call.request.path_param("states");
    let known = |name: &str| {
        let unknown =
            || Error::not_found(format!("{name:?} is not a state; write one of {}", STATES.join(", ")));
        STATES.into_iter().find(|state| state.eq_ignore_ascii_case(name)).ok_or_else(unknown)
    };
    let mut states: Vec<_> = states.split_terminator(',').map(known).collect::<Result<_, _>>()?;
    states.dedup();
    let path = format!("/cluster/apps/{}", states.join(","));
    let query = ListQuery::of(&call.request, path.trim_end_matches('/'), &["q", "user", "queue", "sort"])?;
    let snapshot = call.snapshot().await?;
    let count = query.rows_needed(ROWS).min(LISTED_MAX);
    let found = find(&call, &snapshot, Filter { query: query.clone(), states }, count).await?;
    let draw = move |layout: Layout| {
        let pager = &query.pager(found.len(), ROWS).with_more_if(found.len() == count);
        let table = Table::new(pager.of(&found), &snapshot.cluster, Some(&query));
        // Only the first page refreshes itself. On later pages, rows would slide away while they are read.
        layout.show("Applications", pager.page == 1, Page { query: &query, pager, table })
    };
    render(&call, draw).await
}

pub async fn latest_applications(
    call: &Call,
    snapshot: &Arc<Snapshot>,
    count: usize,
) -> Result<Vec<Application>, Error> {
    find(call, snapshot, Filter::default(), count).await
}

/// Returns the first `count` applications that pass `filter`: the live ones, and then the finished ones.
async fn find(
    call: &Call,
    snapshot: &Arc<Snapshot>,
    filter: Filter,
    count: usize,
) -> Result<Vec<Application>, Error> {
    let is_listed = Arc::new(call.site.service.list_filter(&call.rights).await?);
    let for_core = is_listed.clone();
    let is_filtered = call.rights.filters_lists;
    let mut ended = stats::just_ended(&call.site.service, move |app| for_core(app)).await?;
    let hidden = stats::hidden_from(&call.site.service, snapshot, call.rights.clone()).await?;
    let snapshot = snapshot.clone();
    let in_memory = move || {
        // The snapshot may be older than an application's end.
        let has_ended: HashSet<_> = ended.iter().map(|app| app.id).collect();
        let mut live = snapshot.applications_for(&hidden, is_filtered);
        live.retain(|app| !has_ended.contains(&app.id) && filter.passes(app));

        let charge = |app: &Application| Some(app.load.as_ref()?.get(filter.query.get("sort"))?.charged);
        live.sort_by_cached_key(|app| {
            Reverse((charge(app).map(|charged| (1000.0 * charged) as i64), app.id))
        });
        ended.retain(|app| filter.passes(app));
        ended.sort_by_key(|app| Reverse(app.ended));
        let found: Vec<_> = live.into_iter().map(|app| app.into_owned()).chain(ended).take(count).collect();
        (found, filter)
    };
    let (found, filter) = as_renderer(call, in_memory).await?;
    if found.len() == count || !filter.reaches_history() {
        return Ok(found);
    }
    let seen: HashSet<_> = found.iter().map(|app| app.id).collect();
    let gather = move |found: &mut Vec<Application>, app: mohair_lifecycle::Application| {
        found.extend(
            is_listed(&app)
                .then(|| stats::summary(&app))
                .filter(|app| filter.passes(app) && !seen.contains(&app.id)),
        );
        if found.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    Ok(call.site.service.applications.fold_history(Timestamp(0)..=Timestamp(i64::MAX), found, gather).await?)
}

impl Filter {
    fn passes(&self, app: &Application) -> bool {
        let query = &self.query;
        let queue = self.query.get("queue");
        let is_found = || {
            let id = app.id.to_string();
            query.finds(
                [&id, &app.name, &app.user, &app.queue, &app.kind]
                    .into_iter()
                    .chain(&app.tags)
                    .map(|text| &**text),
            )
        };
        (self.states.is_empty() || self.states.iter().any(|state| is_in(app, state)))
            && [&*app.user, ""].contains(&query.get("user"))
            && (queue.is_empty() || is_within(&app.queue, queue))
            && (query.get("q").is_empty() || is_found())
    }

    fn reaches_history(&self) -> bool {
        self.states.is_empty()
            || self.states.iter().any(|state| matches!(*state, "FINISHED" | "FAILED" | "KILLED"))
    }
}

/// An application that finished and reported its own failure is both finished, as in Hadoop, and failed, as
/// people say.
fn is_in(app: &Application, state: &str) -> bool {
    match state {
        "WAITING" => app.waiting.is_some(),
        "ACCEPTED" => app.state == ApplicationState::Accepted,
        "RUNNING" => app.state == ApplicationState::Running,
        "FINISHED" => app.state == ApplicationState::Finished,
        "FAILED" => app.state == ApplicationState::Failed || app.final_status == FinalStatus::Failed,
        "KILLED" => app.state == ApplicationState::Killed || app.final_status == FinalStatus::Killed,
        _ => false,
    }
}

impl<'a> Table<'a> {
    pub fn new(applications: &'a [Application], cluster: &Cluster, query: Option<&'a ListQuery>) -> Self {
        Self { applications, columns: widgets::columns(&cluster.capacity), now: cluster.now, query }
    }
}

fn holds(load: &Load, resource: &str) -> bool {
    load.get(resource).is_some_and(|amounts| amounts.asked + amounts.charged > 0.0)
}

/// Says why an application waits, or else why its numbers are far apart.
fn remark(app: &Application) -> Option<&str> {
    app.waiting.as_ref().map(|wait| &*wait.text).or(app.notes.first().map(|note| &*note.text))
}
