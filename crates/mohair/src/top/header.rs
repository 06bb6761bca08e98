//! The stats of the whole cluster, which are shown above every view.

use mohair_stats::{Amounts, Cluster, ResourceLoad, show};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::page::Overview;
use crate::table::{Cell, Column, ColumnKind, Table};

pub const HADOOP_LACKS: &str = "This ResourceManager is Hadoop's. It knows what is charged, but not what was asked, \
                                what is used, what nodes enforce, or why a running application waits";

/// Draws the counts of nodes, applications and containers. With `is_narrow`, a rarer state is shown only if
/// something is in it.
pub fn counts(cluster: &Cluster, is_narrow: bool) -> [Line<'static>; 3] {
    let nodes = cluster.nodes;
    let apps = cluster.applications;
    let containers = cluster.containers;
    let usual = Style::new().bold();
    let warning = Style::new().bold().yellow();
    let bad = Style::new().bold().red();
    let line = |title: &str, always: usize, counts: &[(u64, &str, Style)]| {
        let shown = counts
            .iter()
            .enumerate()
            .filter(|&(index, &(count, ..))| index < always || count > 0 || !is_narrow);
        let spans = shown.flat_map(|(index, &(count, word, style))| {
            let (style, of_word) =
                if count > 0 { (style, Style::new()) } else { (Style::new().dim(), Style::new().dim()) };
            let comma = Span::raw(if index == 0 { "" } else { ", " }).dim();
            [comma, Span::styled(count.to_string(), style), Span::styled(format!(" {word}"), of_word)]
        });
        [format!("{title:14}").bold()].into_iter().chain(spans).collect()
    };
    let of_nodes = [
        (nodes.running, "running", usual),
        (nodes.unhealthy, "unhealthy", bad),
        (nodes.lost, "lost", bad),
        (nodes.decommissioning, "decommissioning", warning),
        (nodes.decommissioned, "decommissioned", usual),
        (nodes.shutdown, "shut down", usual),
    ];
    let submitted = [apps.running, apps.pending, apps.finished, apps.failed, apps.killed]
        .into_iter()
        .fold(0, u64::saturating_add);
    let of_applications = [
        (apps.running, "running", usual),
        (apps.pending, "pending", warning),
        (apps.finished, "completed", usual),
        (apps.failed, "failed", bad),
        (apps.killed, "killed", usual),
        (submitted, "submitted", usual),
    ];
    let of_containers = [
        (containers.allocated, "allocated", usual),
        (containers.pending, "pending", warning),
        (containers.reserved, "reserved", usual),
    ];
    [
        line("Nodes", 3, &of_nodes),
        line("Applications", 2, &of_applications),
        line("Containers", 3, &of_containers),
    ]
}

/// Builds the table that has a row for each resource.
pub fn resources(Overview { cluster, is_hadoop }: &Overview) -> Table {
    let titles = [
        ("TOTAL", 5),
        ("ASKED", 7),
        ("CHARGED", 8),
        ("USED", 6),
        ("AVAILABLE", 4),
        ("PENDING", 3),
        ("RESERVED", 2),
    ];
    let numbers = titles.map(|(title, importance)| Column::new(title, ColumnKind::Number, importance));
    let row = |(resource, usage): (&str, &ResourceLoad)| {
        let amount = |amount| Cell::amount(resource, amount);
        let of_cluster = |all: &Amounts| all.get(resource).copied();
        vec![
            Cell::text(format!("{:12}", show::title(resource))).styled(Style::new().bold()),
            amount(of_cluster(&cluster.capacity)),
            if *is_hadoop { amount(None) } else { super::contents::asked(resource, usage) },
            amount(Some(usage.charged)),
            amount(usage.used).at_least(usage.is_partly_measured()),
            amount(of_cluster(&cluster.available)),
            amount(Some(usage.pending)),
            amount(Some(usage.reserved)),
        ]
    };
    Table {
        columns: [Column::new("", ColumnKind::Word, 9)].into_iter().chain(numbers).collect(),
        rows: cluster.load.iter().map(row).collect(),
    }
}

/// Draws a bar of what is used, then the rest of what is charged, then what is free. The three can be told
/// apart without colour too.
pub fn gauge(usage: &ResourceLoad, total: f64, width: usize) -> [Span<'static>; 3] {
    let cells = |amount: f64| {
        if total > 0.0 { ((amount / total * width as f64).ceil() as usize).min(width) } else { 0 }
    };
    let used = cells(usage.used.unwrap_or(0.0));
    let charged = cells(usage.charged).saturating_sub(used);
    ["█".repeat(used).green(), "▒".repeat(charged).cyan(), "·".repeat(width - used - charged).dim()]
}

pub fn gauge_legend() -> [Span<'static>; 4] {
    ["█".green(), " used  ".dim(), "▒".cyan(), " charged".dim()]
}

pub fn notes(overview: &Overview) -> impl Iterator<Item = &str> {
    let notes = overview.cluster.notes.iter().map(|note| note.text.as_str());
    overview.is_hadoop.then_some(HADOOP_LACKS).into_iter().chain(notes)
}
