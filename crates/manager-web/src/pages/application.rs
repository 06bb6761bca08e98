//! `/cluster/app/<id>`: why an application waits or failed, what it holds, and what it is writing.

use askama::Template;
use mohair_lifecycle::{Application, Attempt, Cluster};
use mohair_model::{ApplicationId, AttemptState, ContainerId, Count, Exit, NodeId};
use mohair_web::pages::LogView;
use mohair_web::{Error, segment};

use super::badge::Badge;
use super::layout::{Layout, render, view};
use super::list::{ListQuery, Pager};
use super::widgets::{self, Meter, Time, percent};
use super::{kill, logs};
use crate::access::{Answer, Call};
use crate::stats;
use mohair_auth::{Operation, Rights};
use mohair_manager::ApplicationRights;
use mohair_manager::reports;
use mohair_stats::{ApplicationDetail, Container, MEMORY_NAME, SizeGroup, VCORES_NAME, show};

const ROWS: usize = 50;
/// The page keeps refreshing this long after the application's end, because exits and uploads still follow.
const REFRESH_AFTER_END_MS: i64 = 30_000;

#[derive(Template)]
#[template(path = "application.html")]
struct Page<'a> {
    app: &'a mohair_stats::Application,
    detail: &'a ApplicationDetail,
    facts: &'a Facts,
    pager: &'a Pager,
    containers: &'a [Container],
    preview: Option<(ContainerId, Result<Option<LogView>, Error>)>,
}

/// What the page needs besides the stats.
struct Facts {
    /// The attempts and the failures are both listed latest first.
    attempts: Vec<AttemptRow>,
    failures: Vec<(ContainerId, Exit)>,
    failure_count: u64,
    is_unmanaged: bool,
    has_own_pages: bool,
    may_kill: bool,
}

struct AttemptRow {
    number: i32,
    badge: Badge,
    started: i64,
    ended: Option<i64>,
    master: Option<(ContainerId, NodeId)>,
    /// The first line of the diagnostics.
    diagnostics: String,
}

pub async fn page(call: Call) -> Answer {
    let id: ApplicationId = call.request.path_param("app").parse()?;
    let rights = call.rights.clone();
    let mut facts = view(&call, id, move |app, cluster| Facts::of(app, cluster, &rights)).await?;
    facts.may_kill &= kill::is_offered(&call);
    let query = ListQuery::of(&call.request, format!("/cluster/app/{id}"), &[])?;
    let detail = stats::detail(&call.site.service, id, call.rights.clone()).await?;
    let preview = match container_to_preview(&detail, &facts) {
        Some(container) => Some((container.id, logs::preview(&call, container).await)),
        None => None,
    };
    let draw = move |layout: Layout| {
        let app = &detail.application;
        let pager = &query.pager(detail.containers.len(), ROWS);
        let is_live = app.ended.is_none_or(|ended| detail.now - ended < REFRESH_AFTER_END_MS);
        let containers = pager.of(&detail.containers);
        let page = Page { app, detail: &detail, facts: &facts, pager, containers, preview };
        layout.show(&id.to_string(), is_live, page)
    };
    render(&call, draw).await
}

/// Chooses the container whose log is shown: the one that failed, else the first that runs, else the first.
/// The master of `mohair run` comes last, because its log only reports on the others.
fn container_to_preview<'a>(detail: &'a ApplicationDetail, facts: &Facts) -> Option<&'a Container> {
    let has_failed = Badge::of_application(&detail.application).tone == "bad";
    let failed = facts.failures.first().map(|(id, _)| *id).filter(|_| has_failed);
    let is_ours = detail.application.kind.eq_ignore_ascii_case("mohair");
    let rank = |container: &&Container| {
        (Some(container.id) != failed, container.is_master && is_ours, container.ended.is_some())
    };
    detail.containers.iter().min_by_key(rank)
}

impl Facts {
    fn of(app: &Application, cluster: &Cluster, rights: &Rights) -> Self {
        Self {
            attempts: app.attempts.iter().rev().map(AttemptRow::of).collect(),
            failures: app.failures.iter().rev().cloned().collect(),
            failure_count: app.failure_count,
            is_unmanaged: app.is_unmanaged(),
            has_own_pages: reports::own_url(app).is_some(),
            may_kill: !app.state.is_final() && rights.may(Operation::Modify, app, cluster),
        }
    }
}

impl AttemptRow {
    fn of(attempt: &Attempt) -> Self {
        let badge = match attempt.state {
            AttemptState::Scheduled => Badge::new("Waiting", "warn"),
            AttemptState::Allocated | AttemptState::Launched => Badge::new("Starting", "busy"),
            AttemptState::Running => Badge::new("Running", "busy"),
            AttemptState::Finishing | AttemptState::Finished => Badge::new("Finished", "idle"),
            AttemptState::Failed => Badge::new("Failed", "bad"),
            AttemptState::Killed => Badge::new("Killed", "idle"),
        };
        Self {
            number: attempt.id.number,
            badge,
            started: attempt.started.0,
            ended: attempt.ended.map(|time| time.0),
            master: attempt.master.clone(),
            diagnostics: attempt.diagnostics.lines().next().unwrap_or_default().to_owned(),
        }
    }
}

impl Page<'_> {
    /// The heading and the class of the diagnostics.
    fn verdict(&self) -> (&'static str, &'static str) {
        match Badge::of_application(self.app).word {
            "Failed" => ("Why it failed", "bad"),
            "Killed" => ("Why it was killed", "idle"),
            _ => ("Diagnostics", "idle"),
        }
    }

    /// The time from the submission to the end of the last container.
    fn lifetime(&self) -> i64 {
        let ends = self.detail.containers.iter().map(|container| container.ended).chain([self.app.ended]);
        ends.map(|end| end.unwrap_or(self.detail.now)).max().unwrap_or(0) - self.app.submitted
    }

    fn time_held(&self, container: &Container) -> i64 {
        container.ended.unwrap_or(self.detail.now) - container.started
    }

    /// Where a container's bar starts in the timeline, and its length, which is never too short to see.
    fn bar(&self, container: &Container) -> (String, String) {
        let whole = self.lifetime() as f64;
        let length = (self.time_held(container) as f64).max(whole / 150.0);
        let start = ((container.started - self.app.submitted) as f64).min(whole - length);
        (percent(start, whole), percent(length, whole))
    }

    fn forgotten(&self) -> u64 {
        let all: u64 = self.detail.sizes.iter().map(|size| size.containers).sum();
        all.saturating_sub(self.detail.containers.len() as u64)
    }

    fn number_of(&self, id: &ContainerId) -> String {
        let is_alone = self.facts.attempts.len() <= 1;
        if is_alone { id.sequence().to_string() } else { format!("{}.{}", id.attempt.number, id.sequence()) }
    }
}

/// Compares the highest use by a container of this size with what it asked for and was charged.
fn meters_of(size: &SizeGroup) -> [Meter<'static>; 2] {
    let meter = |resource, asked, charged, used| Meter {
        resource,
        load: mohair_stats::ResourceLoad { asked, charged, used, ..Default::default() },
        whole: None,
        peak: None,
    };
    [
        meter(MEMORY_NAME, size.asked.memory, size.charged.memory, size.peak_memory_mb),
        meter(VCORES_NAME, size.asked.vcores, size.charged.vcores, size.mean_vcores),
    ]
}
