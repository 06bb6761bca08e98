//! `/cluster/app/<id>`: why an application waits or failed, what it holds, and what it is writing.

use askama::Template;
use mohair_lifecycle::{Application, Attempt, Cluster};
use mohair_model::{ApplicationId, AttemptState, ContainerId, Exit, NodeId};
use mohair_web::pages::{Count, LogView};
use mohair_web::{Error, segment};

use super::badge::Badge;
use super::query::{Pager, Query};
use super::widgets::{self, Meter, Span, Time, counted, percent};
use super::{Answer, Sheet, Visit};
use crate::access::Rights;
use crate::figures::{self, Container, Detail, MEMORY_NAME, Size, VCORES_NAME, show};
use crate::reports;

const ROWS: usize = 50;
/// Exits and uploads follow an application's end by a little.
const AFTERMATH_MS: i64 = 30_000;

#[derive(Template)]
#[template(path = "application.html")]
struct Page<'a> {
    app: &'a figures::Application,
    detail: &'a Detail,
    story: &'a Story,
    pager: &'a Pager,
    containers: &'a [Container],
    glimpse: Option<(ContainerId, Result<Option<LogView>, Error>)>,
}

/// What the page needs beyond the figures.
struct Story {
    /// The latest first, like the failures.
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
    /// Only the first line.
    diagnostics: String,
}

impl Visit {
    pub(super) async fn application(&self, id: ApplicationId) -> Answer {
        let mut story = self.view(id, Story::of).await?;
        story.may_kill &= self.offers_kills();
        let query = Query::of(&self.request, format!("/cluster/app/{id}"), &[])?;
        let detail = self.context.detail(id, self.rights.clone()).await?;
        let glimpse = match most_telling(&detail, &story) {
            Some(container) => Some((container.id, self.glimpse(container).await)),
            None => None,
        };
        let draw = move |sheet: Sheet| {
            let (app, pager) = (&detail.application, &query.pager(detail.containers.len(), ROWS));
            let is_live = app.ended.is_none_or(|ended| detail.now - ended < AFTERMATH_MS);
            let containers = pager.of(&detail.containers);
            let page = Page { app, detail: &detail, story: &story, pager, containers, glimpse };
            sheet.show(&id.to_string(), is_live, page)
        };
        self.render(draw).await
    }
}

/// The container whose log is shown: what failed, else the first of those that run, else the first.
/// The master of `mohair run` only speaks of the others.
fn most_telling<'a>(detail: &'a Detail, story: &Story) -> Option<&'a Container> {
    let has_failed = Badge::of_application(&detail.application).tone == "bad";
    let culprit = story.failures.first().map(|(id, _)| *id).filter(|_| has_failed);
    let is_ours = detail.application.kind.eq_ignore_ascii_case("mohair");
    let rank = |it: &&Container| (Some(it.id) != culprit, it.is_master && is_ours, it.ended.is_some());
    detail.containers.iter().min_by_key(rank)
}

impl Story {
    fn of(app: &Application, cluster: &Cluster, rights: &Rights) -> Self {
        Self {
            attempts: app.attempts.iter().rev().map(AttemptRow::of).collect(),
            failures: app.failures.iter().rev().cloned().collect(),
            failure_count: app.failure_count,
            is_unmanaged: app.is_unmanaged(),
            has_own_pages: reports::own_url(app).is_some(),
            may_kill: !app.state.is_final() && rights.require_control_of(app.id(), cluster).is_ok(),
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
            ended: attempt.ended.map(|it| it.0),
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

    /// From the submission to the end of the last container.
    fn lifetime(&self) -> i64 {
        let ends = self.detail.containers.iter().map(|it| it.ended).chain([self.app.ended]);
        ends.map(|end| end.unwrap_or(self.detail.now)).max().unwrap_or(0) - self.app.submitted
    }

    fn time_held(&self, container: &Container) -> i64 {
        container.ended.unwrap_or(self.detail.now) - container.started
    }

    /// Where its bar in the timeline starts, and its length, which is never too short to see.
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
        let is_alone = self.story.attempts.len() <= 1;
        if is_alone { id.sequence().to_string() } else { format!("{}.{}", id.attempt.number, id.sequence()) }
    }
}

/// One container of this size at its highest, against what it asked for and was charged.
fn meters_of(size: &Size) -> [Meter<'static>; 2] {
    let meter = |resource, asked, charged, used| Meter {
        resource,
        figure: figures::Figure { asked, charged, used, ..Default::default() },
        whole: None,
        peak: None,
    };
    [
        meter(MEMORY_NAME, size.asked.memory, size.charged.memory, size.peak_memory_mb),
        meter(VCORES_NAME, size.asked.vcores, size.charged.vcores, size.mean_vcores),
    ]
}
