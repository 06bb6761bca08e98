//! One application: what it asked for against its peaks, and a size for the next run.

use mohair_stats::{ApplicationDetail, MEMORY_NAME, SizeGroup, VCORES_NAME, show};
use serde_json::{Value, json};

use super::field;
use super::next_run::settings;
use crate::table::text::inert;
use crate::table::{Cell, Column, Kind, Table, span_of_time};
use crate::top::sheet::summary;

pub fn text(detail: &ApplicationDetail) -> String {
    let app = &detail.application;
    let lasted =
        span_of_time(app.ended.unwrap_or(detail.now).saturating_sub(app.launched.unwrap_or(app.submitted)));
    let mut paragraphs = vec![inert(summary(app))];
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
            .map(|note| format!("! {}", inert(&note.text))),
    );
    paragraphs.join("\n\n")
}

fn role(size: &SizeGroup) -> &'static str {
    if size.is_master { "master" } else { "worker" }
}

/// For each resource: asked and charged, and for memory and vcores also the peak and the next size.
fn amounts(size: &SizeGroup) -> impl Iterator<Item = (&str, &'static str, Option<f64>)> {
    size.asked.iter().flat_map(|(resource, &asked)| {
        let advice = size.advice.as_ref();
        let measured = match resource {
            MEMORY_NAME => {
                vec![("PEAK", size.peak_memory_mb), ("NEXT", advice.map(|it| it.memory_mb as f64))]
            }
            VCORES_NAME => vec![("USED", size.mean_vcores), ("NEXT", advice.map(|it| it.vcores))],
            _ => Vec::new(),
        };
        let all = [("ASKED", Some(asked)), ("CHARGED", size.charged.get(resource).copied())]
            .into_iter()
            .chain(measured);
        all.map(move |(title, amount)| (resource, title, amount))
    })
}

fn table(ApplicationDetail { sizes, .. }: &ApplicationDetail) -> String {
    let first = [("ROLE", Kind::Word), ("CONTAINERS", Kind::Number), ("MEMORY KILLS", Kind::Number)];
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
    let columns =
        first.into_iter().map(|(title, kind)| Column::new(title, kind, 0)).chain(of_resources).collect();
    Table { columns, rows: sizes.iter().map(row).collect() }.plain(0..sizes.len())
}

fn advice(size: &SizeGroup, kind: &str) -> String {
    let whom = format!(
        "For the {}{} of {}",
        role(size),
        if size.containers == 1 { "" } else { "s" },
        inert(show::amounts(&size.asked))
    );
    let Some(advice) = &size.advice else {
        return format!("{whom}, there is no advice: no use has been reported. Hadoop's nodes report none.");
    };
    let (memory, vcores) =
        (mohair_model::format_memory_mb(advice.memory_mb), show::amount(VCORES_NAME, advice.vcores));
    let settings: String = settings(kind, size, advice).iter().map(|line| format!("\n    {line}")).collect();
    format!("{whom}, ask for {memory} and {vcores}.\nThat is {}.{settings}", inert(&advice.reason))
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
    let (first, none) = (
        ["application", "name", "user", "queue", "role", "containers", "memory_kills"],
        SizeGroup::default(),
    );
    let of_resources = amounts(sizes.first().unwrap_or(&none)).map(|(resource, title, _)| {
        format!("{}_{}", resource.replace(MEMORY_NAME, "memory_mb"), title.to_lowercase())
    });
    let record = |size: &SizeGroup| {
        let first: [&dyn ToString; 7] =
            [&app.id, &app.name, &app.user, &app.queue, &role(size), &size.containers, &size.memory_kills];
        first
            .map(|it| it.to_string())
            .into_iter()
            .chain(amounts(size).map(|(.., amount)| field(amount)))
            .collect()
    };
    [first.map(str::to_owned).into_iter().chain(of_resources).collect()]
        .into_iter()
        .chain(sizes.iter().map(record))
        .collect()
}
