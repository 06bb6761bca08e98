//! The figures of the whole cluster, above every view.

use mohair_stats::{Amounts, Cluster, ResourceLoad, show};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::source::Overview;
use crate::table::{Cell, Column, Kind, Table};

pub const HADOOP_LACKS: &str = "This ResourceManager is Hadoop's. It knows what is charged, but not what was asked, \
                                what is used, what nodes enforce, or why a running application waits";

/// Nodes, applications and containers. With `is_narrow`, the rarer states show only when something is in them.
pub fn counts(cluster: &Cluster, is_narrow: bool) -> [Line<'static>; 3] {
    let (nodes, apps, containers) = (cluster.nodes, cluster.applications, cluster.containers);
    let (usual, warning, bad) =
        (Style::new().bold(), Style::new().bold().yellow(), Style::new().bold().red());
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

/// A row for each resource.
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
    let numbers = titles.map(|(title, importance)| Column::new(title, Kind::Number, importance));
    let row = |(resource, figure): (&str, &ResourceLoad)| {
        let (amount, of_cluster) =
            (|amount| Cell::amount(resource, amount), |all: &Amounts| all.get(resource).copied());
        vec![
            Cell::text(format!("{:12}", show::title(resource))).styled(Style::new().bold()),
            amount(of_cluster(&cluster.capacity)),
            if *is_hadoop { amount(None) } else { super::sheet::asked(resource, figure) },
            amount(Some(figure.charged)),
            amount(figure.used).at_least(figure.is_partly_measured()),
            amount(of_cluster(&cluster.available)),
            amount(Some(figure.pending)),
            amount(Some(figure.reserved)),
        ]
    };
    Table {
        columns: [Column::new("", Kind::Word, 9)].into_iter().chain(numbers).collect(),
        rows: cluster.load.iter().map(row).collect(),
    }
}

/// Used, then the rest of what is charged, then what is free. The three differ without colour too.
pub fn gauge(figure: &ResourceLoad, total: f64, width: usize) -> [Span<'static>; 3] {
    let cells = |amount: f64| {
        if total > 0.0 { ((amount / total * width as f64).ceil() as usize).min(width) } else { 0 }
    };
    let used = cells(figure.used.unwrap_or(0.0));
    let charged = cells(figure.charged).saturating_sub(used);
    ["█".repeat(used).green(), "▒".repeat(charged).cyan(), "·".repeat(width - used - charged).dim()]
}

pub fn gauge_legend() -> [Span<'static>; 4] {
    ["█".green(), " used  ".dim(), "▒".cyan(), " charged".dim()]
}

pub fn notes(overview: &Overview) -> impl Iterator<Item = &str> {
    let notes = overview.cluster.notes.iter().map(|note| note.text.as_str());
    overview.is_hadoop.then_some(HADOOP_LACKS).into_iter().chain(notes)
}
