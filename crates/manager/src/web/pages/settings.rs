//! `/cluster/settings`: the settings in force, and the findings of `check`.

use askama::Template;
use mohair_conf::keys::Status;
use mohair_conf::{Finding, Overview, Setting, Severity};
use mohair_model::Source;
use mohair_web::pages::Count;

use super::badge::Badge;
use super::query::{Pager, Query};
use super::{Answer, Sheet, Visit};

const ROWS: usize = 500;
const FINDINGS_MAX: usize = 200;

#[derive(Template)]
#[template(path = "settings.html")]
struct Page<'a> {
    query: &'a Query,
    findings: Vec<&'a Finding>,
    /// The name of each, its `show`, and how many it has of those that were searched for.
    choices: [(&'a str, &'a str, usize); 3],
    pager: &'a Pager,
    settings: &'a [&'a Setting],
}

impl Visit {
    pub(super) async fn settings(&self) -> Answer {
        let query = Query::of(&self.request, "/cluster/settings", &["q", "show"])?;
        let (in_force, check) = (self.context.pages.in_force().clone(), self.context.settings.check);
        let draw = move |sheet: Sheet| {
            // The search runs on what may be shown, so it cannot be used to guess a secret.
            let Overview { settings, findings } = in_force.overview(check);
            let is_found = |it: &&Setting| query.finds([&*it.key, it.value.as_deref().unwrap_or_default()]);
            let (defaults, set): (Vec<_>, Vec<_>) =
                settings.iter().filter(is_found).partition(|it| it.source == Source::Default);
            let choices = [
                ("All", "", set.len() + defaults.len()),
                ("Set", "set", set.len()),
                ("Defaults", "default", defaults.len()),
            ];
            let shown = match query.get("show") {
                "set" => set,
                "default" => defaults,
                _ => [set, defaults].concat(),
            };
            let findings = findings.iter().filter(|it| query.finds([&*it.to_string()])).collect();
            let pager = &query.pager(shown.len(), ROWS);
            sheet.show(
                "Settings",
                false,
                Page { query: &query, findings, choices, pager, settings: pager.of(&shown) },
            )
        };
        self.render(draw).await
    }
}

fn severity(finding: &Finding) -> Badge {
    match finding.severity {
        Severity::Error => Badge::new("Error", "bad"),
        Severity::Warning => Badge::new("Warning", "warn"),
        Severity::Note => Badge::new("Note", "idle"),
    }
}

/// `None` for one that does what it says.
fn standing(setting: &Setting) -> Option<Badge> {
    match setting.row.map(|row| row.status) {
        _ if setting.is_outdated => Some(Badge::new("Changed in its file since", "warn")),
        Some(Status::InEffect) => None,
        Some(Status::Others) => Some(Badge::new("For other programs", "idle")),
        Some(_) => Some(Badge::new("No effect", "idle")),
        None => None,
    }
}

fn meaning(setting: &Setting) -> &'static str {
    let row = setting.row.filter(|row| row.status == Status::InEffect);
    row.map_or("", |row| row.sentence)
}

/// Without the folder, which is the same for all.
fn short_source(setting: &Setting) -> String {
    setting.source.to_string().rsplit('/').next().unwrap_or_default().to_owned()
}
