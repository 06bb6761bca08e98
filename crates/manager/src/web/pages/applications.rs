//! `/cluster/apps`: the live applications, the newest first, and after them the history.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::{ApplicationState, FinalStatus, Timestamp};
use mohair_web::pages::Count;
use mohair_web::{Error, segment};

use super::badge::Badge;
use super::query::{Pager, Query};
use super::widgets::{self, Span, Time};
use super::{Answer, Sheet, Visit};
use crate::figures::{Application, Cluster, Load, Snapshot, show};
use crate::reports::is_within;

const ROWS: usize = 50;
/// Paging further would hold ever more in memory; a search reaches the rest.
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
/// Hadoop's, of which the first three pass too quickly to be seen here, and one of our own.
const STATES: [&str; 9] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED", "WAITING"];

#[derive(Template)]
#[template(path = "applications.html")]
struct Page<'a> {
    query: &'a Query,
    pager: &'a Pager,
    table: Table<'a>,
}

#[derive(Template)]
#[template(path = "parts/applications.html")]
pub struct Table<'a> {
    pub applications: &'a [Application],
    columns: &'a [&'a str],
    now: i64,
    /// With one, the headings sort.
    query: Option<&'a Query>,
}

impl HtmlSafe for Table<'_> {}

#[derive(Clone, Default)]
struct Filter {
    query: Query,
    /// Without any, all pass.
    states: Vec<&'static str>,
}

impl Visit {
    /// `states` are Hadoop's names, with commas between.
    pub(super) async fn applications(&self, states: &str) -> Answer {
        let known = |name: &str| {
            let unknown =
                || Error::not_found(format!("{name:?} is not a state; write one of {}", STATES.join(", ")));
            STATES.into_iter().find(|it| it.eq_ignore_ascii_case(name)).ok_or_else(unknown)
        };
        let mut states: Vec<_> = states.split_terminator(',').map(known).collect::<Result<_, _>>()?;
        states.dedup();
        let path = format!("/cluster/apps/{}", states.join(","));
        let query = Query::of(&self.request, path.trim_end_matches('/'), &["q", "user", "queue", "sort"])?;
        let snapshot = self.context.snapshot().await?;
        let count = query.rows_needed(ROWS).min(LISTED_MAX);
        let found = self.find(&snapshot, Filter { query: query.clone(), states }, count).await?;
        let draw = move |sheet: Sheet| {
            let pager = &query.pager(found.len(), ROWS).with_more_if(found.len() == count);
            let table = Table::new(pager.of(&found), &snapshot.cluster, Some(&query));
            // Further back, rows would only slide away under the reader.
            sheet.show("Applications", pager.page == 1, Page { query: &query, pager, table })
        };
        self.render(draw).await
    }

    pub(super) async fn latest_applications(
        &self,
        snapshot: &Arc<Snapshot>,
        count: usize,
    ) -> Result<Vec<Application>, Error> {
        self.find(snapshot, Filter::default(), count).await
    }

    /// The first `count` that pass.
    async fn find(
        &self,
        snapshot: &Arc<Snapshot>,
        filter: Filter,
        count: usize,
    ) -> Result<Vec<Application>, Error> {
        let is_listed = Arc::new(self.context.listable(&self.rights, false).await?);
        let (for_core, is_filtered) = (is_listed.clone(), self.rights.filters_lists);
        let mut ended = self.context.just_ended(move |app| for_core(app)).await?;
        let hidden = self.context.hidden_from(snapshot, self.rights.clone()).await?;
        let snapshot = snapshot.clone();
        let in_memory = move || {
            // The snapshot may be older than an application's end.
            let has_ended: HashSet<_> = ended.iter().map(|app| app.id).collect();
            let mut live = snapshot.applications_but(&hidden);
            live.retain(|app| !has_ended.contains(&app.id) && filter.passes(app));
            live.retain(|app| !is_filtered || !hidden.contains(&app.id));
            let charge = |app: &Application| Some(app.load.as_ref()?.get(filter.query.get("sort"))?.charged);
            live.sort_by_cached_key(|app| Reverse((charge(app).map(|it| (1000.0 * it) as i64), app.id)));
            ended.retain(|app| filter.passes(app));
            ended.sort_by_key(|app| Reverse(app.ended));
            let found: Vec<_> =
                live.into_iter().map(|app| app.into_owned()).chain(ended).take(count).collect();
            (found, filter)
        };
        let (found, filter) = self.in_turn_to_render(in_memory).await?;
        if found.len() == count || !filter.reaches_history() {
            return Ok(found);
        }
        let seen: HashSet<_> = found.iter().map(|app| app.id).collect();
        let gather = move |found: &mut Vec<Application>, app: mohair_lifecycle::Application| {
            found.extend(
                is_listed(&app)
                    .then(|| Application::bare(&app))
                    .filter(|app| filter.passes(app) && !seen.contains(&app.id)),
            );
            if found.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        Ok(self.context.fold_history(Timestamp(0)..=Timestamp(i64::MAX), found, gather).await?)
    }
}

impl Filter {
    fn passes(&self, app: &Application) -> bool {
        let (query, queue) = (&self.query, self.query.get("queue"));
        let is_found = || {
            let id = app.id.to_string();
            query.finds(
                [&id, &app.name, &app.user, &app.queue, &app.kind]
                    .into_iter()
                    .chain(&app.tags)
                    .map(|it| &**it),
            )
        };
        (self.states.is_empty() || self.states.iter().any(|state| is_in(app, state)))
            && [&*app.user, ""].contains(&query.get("user"))
            && (queue.is_empty() || is_within(&app.queue, queue))
            && (query.get("q").is_empty() || is_found())
    }

    fn reaches_history(&self) -> bool {
        self.states.is_empty() || self.states.iter().any(|it| matches!(*it, "FINISHED" | "FAILED" | "KILLED"))
    }
}

/// One that finished and reported its own failure is both finished, as in Hadoop, and failed, as people say.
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
    pub fn new(applications: &'a [Application], cluster: &Cluster, query: Option<&'a Query>) -> Self {
        Self { applications, columns: widgets::columns(&cluster.capacity), now: cluster.now, query }
    }
}

fn holds(load: &Load, resource: &str) -> bool {
    load.get(resource).is_some_and(|figure| figure.asked + figure.charged > 0.0)
}

/// Why it waits, or else why its numbers disagree.
fn remark(app: &Application) -> Option<&str> {
    app.waiting.as_ref().map(|wait| &*wait.text).or(app.notes.first().map(|note| &*note.text))
}
