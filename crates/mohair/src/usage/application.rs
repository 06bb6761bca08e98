//! The report on one application: what it asked for beside its peaks, and a size for the next run.

use mohair_model::{format_elapsed_ms_compact, format_memory_mb};
use mohair_stats::{ApplicationDetail, MEMORY_NAME, SizeGroup, VCORES_NAME, show};
use serde_json::{Value, json};

use super::csv::field;
use super::next_run::settings;
use crate::table::text::escape;
use crate::table::{Cell, Column, ColumnKind, Table};
use crate::top::contents::summary;

pub fn text(detail: &ApplicationDetail) -> String {
    let app = &detail.application;
    let lasted = format_elapsed_ms_compact(
        app.ended.unwrap_or(detail.now).saturating_sub(app.launched.unwrap_or(app.submitted)),
    );
    let mut paragraphs = vec![escape(summary(app))];
    if detail.sizes.is_empty() {
        paragraphs.push(format!("No container of it has started. `mohair why {}` says why.", app.id));
        return paragraphs.join("\n\n");
    }
    paragraphs[0] += &match app.ended {
        Some(_) => format!("\nIt ran for {lasted}."),
        None => format!("\nIt has run for {lasted}, and its peaks may be still to come."),
    };
    paragraphs.push(table(detail));
    paragraphs.extend(detail.sizes.iter().map(|size| advice(size, &app.kind)));
    paragraphs.extend(
        app.notes
            .iter()
            .filter(|note| !note.text.contains("mohair usage"))
            .map(|note| format!("! {}", escape(&note.text))),
    );
    paragraphs.join("\n\n")
}

fn role(size: &SizeGroup) -> &'static str {
    if size.is_master { "master" } else { "worker" }
}

/// Lists a size's columns. Each resource has asked and charged, and memory and vcores also have the measured
/// use and the next size.
fn amounts(size: &SizeGroup) -> impl Iterator<Item = (&str, &'static str, Option<f64>)> {
    size.asked.iter().flat_map(|(resource, &asked)| {
        let advice = size.advice.as_ref();
        let measured = match resource {
            MEMORY_NAME => {
                vec![("PEAK", size.peak_memory_mb), ("NEXT", advice.map(|advice| advice.memory_mb as f64))]
            }
            VCORES_NAME => vec![("USED", size.mean_vcores), ("NEXT", advice.map(|advice| advice.vcores))],
            _ => Vec::new(),
        };
        let all = [("ASKED", Some(asked)), ("CHARGED", size.charged.get(resource).copied())]
            .into_iter()
            .chain(measured);
        all.map(move |(title, amount)| (resource, title, amount))
    })
}

fn table(ApplicationDetail { sizes, .. }: &ApplicationDetail) -> String {
    let first = [
        ("ROLE", ColumnKind::Word),
        ("CONTAINERS", ColumnKind::Number),
        ("MEMORY KILLS", ColumnKind::Number),
    ];
    let of_resources = sizes
        .iter()
        .take(1)
        .flat_map(amounts)
        .map(|(resource, title, _)| Column::of_resource(resource, title, 0));
    let row = |size: &SizeGroup| {
        let first = [Cell::text(role(size)), Cell::count(size.containers), Cell::count(size.memory_kills)];
        first
            .into_iter()
            .chain(amounts(size).map(|(resource, _, amount)| Cell::amount(resource, amount)))
            .collect()
    };
    let columns = first
        .into_iter()
        .map(|(title, application_type)| Column::new(title, application_type, 0))
        .chain(of_resources)
        .collect();
    Table { columns, rows: sizes.iter().map(row).collect() }.plain(0..sizes.len())
}

fn advice(size: &SizeGroup, application_type: &str) -> String {
    let subject = format!(
        "For the {}{} of {}",
        role(size),
        if size.containers == 1 { "" } else { "s" },
        escape(show::amounts(&size.asked))
    );
    let Some(advice) = &size.advice else {
        return format!(
            "{subject}, there is no advice: no use has been reported. Hadoop's nodes report none."
        );
    };
    let memory = format_memory_mb(advice.memory_mb);
    let vcores = show::amount(VCORES_NAME, advice.vcores);
    let settings: String =
        settings(application_type, size, advice).iter().map(|line| format!("\n    {line}")).collect();
    format!("{subject}, ask for {memory} and {vcores}.\nThat is {}.{settings}", escape(&advice.reason))
}

pub fn json(ApplicationDetail { application, sizes, .. }: &ApplicationDetail) -> serde_json::Result<Value> {
    let with_settings = |size: &SizeGroup| {
        let mut value = serde_json::to_value(size)?;
        if let Some(advice) = &size.advice {
            value["advice"]["settings"] = settings(&application.kind, size, advice).into();
        }
        Ok(value)
    };
    let sizes: Vec<_> = sizes.iter().map(with_settings).collect::<serde_json::Result<_>>()?;
    Ok(json!({ "application": serde_json::to_value(application)?, "sizes": sizes }))
}

pub fn records(ApplicationDetail { application: app, sizes, .. }: &ApplicationDetail) -> Vec<Vec<String>> {
    let first = ["application", "name", "user", "queue", "role", "containers", "memory_kills"];
    let none = SizeGroup::default();
    let of_resources = amounts(sizes.first().unwrap_or(&none)).map(|(resource, title, _)| {
        format!("{}_{}", resource.replace(MEMORY_NAME, "memory_mb"), title.to_lowercase())
    });
    let record = |size: &SizeGroup| {
        let first: [&dyn ToString; 7] =
            [&app.id, &app.name, &app.user, &app.queue, &role(size), &size.containers, &size.memory_kills];
        first
            .map(|value| value.to_string())
            .into_iter()
            .chain(amounts(size).map(|(.., amount)| field(amount)))
            .collect()
    };
    [first.map(str::to_owned).into_iter().chain(of_resources).collect()]
        .into_iter()
        .chain(sizes.iter().map(record))
        .collect()
}
