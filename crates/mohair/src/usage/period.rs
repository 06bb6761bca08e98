//! The report on a period: resource-hours and waste, by user and queue.

use mohair_model::format_rounded;
use mohair_stats::{MEMORY_NAME, ResourceHours, UsageReport, UsageRow, is_measurable, show};

use super::csv::field;
use crate::table::text::escape;
use crate::table::{Cell, Column, ColumnKind, Table};
use crate::yarn::java_text::local_time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GroupBy {
    User,
    Queue,
    /// Each user in each queue
    Both,
}

impl GroupBy {
    fn rows(self, period: &UsageReport) -> &[UsageRow] {
        match self {
            Self::User => &period.users,
            Self::Queue => &period.queues,
            Self::Both => &period.pairs,
        }
    }

    fn titles(self) -> &'static [&'static str] {
        match self {
            Self::User => &["USER"],
            Self::Queue => &["QUEUE"],
            Self::Both => &["USER", "QUEUE"],
        }
    }
}

pub fn text(period: &UsageReport, by: Option<GroupBy>) -> String {
    let [from, to] = [period.from, period.to].map(|time| local_time(time, "%Y-%m-%d %H:%M:%S %Z"));
    if period.pairs.is_empty() {
        return format!("No application held a container from {from} to {to}.");
    }
    let tables =
        by.map_or(vec![GroupBy::User, GroupBy::Queue], |by| vec![by]).into_iter().map(|by| table(period, by));
    let is_partial =
        [&period.total.hours.memory, &period.total.hours.vcores].into_iter().any(is_partly_measured);
    let legend = format!(
        "Wasted is what was charged and not used. Memory counts as used up to each container's peak.{}",
        if is_partial {
            "\n? is not measured, and + is measured in part: Hadoop's nodes do not report use."
        } else {
            ""
        }
    );
    [format!("From {from} to {to}")]
        .into_iter()
        .chain(tables)
        .chain([legend])
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn table(period: &UsageReport, by: GroupBy) -> String {
    let mut columns: Vec<_> =
        by.titles().iter().map(|title| Column::new(title, ColumnKind::Text, 0)).collect();
    columns.push(Column::new("APPS", ColumnKind::Number, 0));
    for (resource, hours) in period.total.hours.iter() {
        let group = match resource {
            MEMORY_NAME => "Memory, GB-hours".to_owned(),
            other => format!("{}, hours", escape(show::title(other))),
        };
        let column =
            |(title, _)| Column { group: group.clone(), ..Column::new(title, ColumnKind::Number, 0) };
        columns.extend(amounts(resource, hours).into_iter().map(column));
        columns.extend(is_measurable(resource).then(|| column(("WASTE", None))));
    }
    let row = |spent: &UsageRow| {
        let mut names: Vec<_> = spent.user.iter().chain(&spent.queue).map(Cell::text).collect();
        names.resize(by.titles().len(), Cell::text("(all)"));
        let resources = spent.hours.iter().flat_map(|(resource, hours)| {
            // The first two columns are asked and charged, which are known for every container.
            let cell = |(at, (_, amount)): (usize, (_, Option<f64>))| match amount {
                Some(amount) => Cell::text(rounded(amount)).at_least(at >= 2 && is_partly_measured(hours)),
                None => Cell::text("?"),
            };
            let share =
                hours.wasted.map(|wasted| if wasted > 0.0 { 100.0 * wasted / hours.measured } else { 0.0 });
            let share = Cell::text(share.map_or("?".to_owned(), |share| format!("{share:.0}%")));
            let cells: Vec<_> = amounts(resource, hours).into_iter().enumerate().map(cell).collect();
            cells.into_iter().chain(is_measurable(resource).then_some(share))
        });
        names.into_iter().chain([Cell::count(spent.applications)]).chain(resources).collect()
    };
    let table = Table { columns, rows: by.rows(period).iter().chain([&period.total]).map(row).collect() };
    table.plain(0..table.rows.len())
}

pub fn records(period: &UsageReport, by: GroupBy) -> Vec<Vec<String>> {
    let with_measured = |resource: &str, hours: &ResourceHours| {
        let measured = is_measurable(resource).then(|| ("MEASURED", Some(hours.measured / unit(resource))));
        amounts(resource, hours).into_iter().chain(measured)
    };
    let of_resources = period.total.hours.iter().flat_map(|(resource, hours)| {
        let name = if resource == MEMORY_NAME { "memory_gb" } else { resource };
        with_measured(resource, hours).map(move |(title, _)| format!("{name}_hours_{}", title.to_lowercase()))
    });
    let header =
        by.titles().iter().chain(&["applications"]).map(|title| title.to_lowercase()).chain(of_resources);
    let record = |spent: &UsageRow| {
        let amounts = spent.hours.iter().flat_map(|(resource, hours)| with_measured(resource, hours));
        let names = spent.user.iter().chain(&spent.queue).cloned();
        names
            .chain([spent.applications.to_string()])
            .chain(amounts.map(|(_, amount)| field(amount)))
            .collect()
    };
    [header.collect()].into_iter().chain(by.rows(period).iter().map(record)).collect()
}

fn amounts(resource: &str, hours: &ResourceHours) -> Vec<(&'static str, Option<f64>)> {
    let all = [
        ("ASKED", Some(hours.asked)),
        ("CHARGED", Some(hours.charged)),
        ("USED", hours.used),
        ("WASTED", hours.wasted),
    ];
    let shown = all.into_iter().take(if is_measurable(resource) { 4 } else { 2 });
    shown.map(|(title, amount)| (title, amount.map(|amount| amount / unit(resource)))).collect()
}

fn unit(resource: &str) -> f64 {
    if resource == MEMORY_NAME { 1024.0 } else { 1.0 }
}

/// Whether a real share of the hours was not measured. A container that ends before its first sample leaves a
/// small gap on any node.
fn is_partly_measured(hours: &ResourceHours) -> bool {
    hours.measured < 0.99 * hours.charged
}

/// Prints hours with enough decimals that a job of a few seconds does not show as zero.
fn rounded(hours: f64) -> String {
    match hours {
        0.1.. | ..=0.0 => format_rounded(hours),
        0.0001.. => format!("{hours:.4}"),
        _ => "<0.0001".to_owned(),
    }
}
