//! `/cluster/settings`: the settings in force, and the findings of `check`.

use askama::Template;
use mohair_conf::keys::Status;
use mohair_conf::{Finding, Overview, Setting, Severity};
use mohair_model::{Count, Source};

use super::badge::Badge;
use super::layout::{Layout, render};
use super::list::{ListQuery, Pager};
use crate::access::{Answer, Call};

const ROWS: usize = 500;
const FINDINGS_MAX: usize = 200;

#[derive(Template)]
#[template(path = "settings.html")]
struct Page<'a> {
    query: &'a ListQuery,
    findings: Vec<&'a Finding>,
    /// The label of each choice, its value of `show`, and how many of the found settings it covers.
    choices: [(&'a str, &'a str, usize); 3],
    pager: &'a Pager,
    settings: &'a [&'a Setting],
}

pub async fn page(call: Call) -> Answer {
    let query = ListQuery::of(&call.request, "/cluster/settings", &["q", "show"])?;
    let in_force = call.site.admin.settings_in_force();
    let check = call.site.check;
    let draw = move |layout: Layout| {
        // The search runs on what may be shown, so it cannot be used to guess a secret.
        let Overview { settings, findings } = in_force.overview(check);
        let is_found =
            |setting: &&Setting| query.finds([&*setting.key, setting.value.as_deref().unwrap_or_default()]);
        let (defaults, set): (Vec<_>, Vec<_>) =
            settings.iter().filter(is_found).partition(|setting| setting.source == Source::Default);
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
        let findings = findings.iter().filter(|finding| query.finds([&*finding.to_string()])).collect();
        let pager = &query.pager(shown.len(), ROWS);
        layout.show(
            "Settings",
            false,
            Page { query: &query, findings, choices, pager, settings: pager.of(&shown) },
        )
    };
    render(&call, draw).await
}

fn severity(finding: &Finding) -> Badge {
    match finding.severity {
        Severity::Error => Badge::new("Error", "bad"),
        Severity::Warning => Badge::new("Warning", "warn"),
        Severity::Note => Badge::new("Note", "idle"),
    }
}

/// The badge of a setting that does not do what it says.
fn status_badge(setting: &Setting) -> Option<Badge> {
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

/// A setting's file and line, without the directory, which is the same for all.
fn short_source(setting: &Setting) -> String {
    setting.source.to_string().rsplit('/').next().unwrap_or_default().to_owned()
}
