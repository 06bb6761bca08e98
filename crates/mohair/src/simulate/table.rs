//! Prints the outcome of a scenario as tables.

use mohair_scheduler::QueueView;

use super::play::Outcome;
use crate::table::text::aligned;

const COLUMN_WIDTH_MAX: usize = 80;

pub fn render(name: &str, outcome: &Outcome) -> String {
    let describe = |amounts| outcome.types.describe(amounts);
    let apps = (1..).zip(&outcome.apps).map(|(number, app)| {
        let granted = format!("{} of {}", app.containers, app.wanted);
        [number.to_string(), app.user.clone(), app.queue.clone(), granted, describe(&app.used)]
    });
    let in_use = |queue: &&QueueView| queue.active_applications + queue.pending_applications > 0;
    let queues = outcome.queues.iter().filter(in_use).flat_map(|queue| {
        queue.shares.iter().map(|share| {
            let label = if share.label.is_empty() { String::new() } else { format!(" [{}]", share.label) };
            let name = format!("{}{}{label}", "  ".repeat(queue.depth), queue.settings.name);
            [name, describe(&share.used), describe(&share.fair_share), describe(&share.maximum)]
        })
    });
    let remarks = (1..)
        .zip(&outcome.apps)
        .flat_map(|(number, app)| app.remarks.iter().map(move |remark| format!("App {number}: {remark}\n")));
    let sections = [
        format!("Scenario {name}\n"),
        table(["APP", "USER", "QUEUE", "CONTAINERS", "HOLDS"], apps),
        table(["QUEUE", "HOLDS", "SHARE", "MAXIMUM"], queues),
        remarks.collect(),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    aligned(&rows, COLUMN_WIDTH_MAX) + "\n"
}
