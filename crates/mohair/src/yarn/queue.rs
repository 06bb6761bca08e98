//! `yarn queue`: lists and shows queues.

use anyhow::Context;
use mohair_client::proto::*;
use mohair_wire::methods;
use serde_json::{Value, json};

use super::java_text::{hash_order, hundredths, or_null, unprefixed};
use super::output::{FieldList, cell, framed};
use super::session::{Outcome, Session};

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// List the children of a queue, or with "all", every queue
    #[arg(long, value_name = "QUEUE")]
    list: Option<String>,
    /// Show one queue
    #[arg(long, value_name = "QUEUE")]
    status: Option<String>,
}

pub async fn execute(args: Args, session: &Session) -> anyhow::Result<Outcome> {
    match args {
        Args { list: Some(parent), .. } => list(&parent, session).await,
        Args { status: Some(name), .. } => status(&name, session).await,
        _ => Ok(Outcome::NoAction),
    }
}

async fn fetch(name: &str, recursive: bool, session: &Session) -> anyhow::Result<Option<QueueInfo>> {
    let request = GetQueueInfoRequest {
        queue_name: Some(name.to_owned()),
        include_applications: Some(false),
        include_child_queues: Some(true),
        recursive: Some(recursive),
    };
    Ok(session.client.call(methods::GET_QUEUE_INFO, request).await?.queue_info)
}

async fn list(parent: &str, session: &Session) -> anyhow::Result<Outcome> {
    let is_all = parent.eq_ignore_ascii_case("all");
    let top = fetch(if is_all { "root" } else { parent }, is_all, session).await?;
    let top = top.with_context(|| format!("there is no queue {parent:?}; `queue -list all` names them"))?;
    let mut queues = Vec::new();
    let mut unvisited = top.child_queues.iter().rev().collect::<Vec<_>>();
    while let Some(queue) = unvisited.pop() {
        queues.push(queue);
        unvisited.extend(queue.child_queues.iter().rev());
    }

    let header = [
        "Queue Name",
        "Queue Path",
        "State",
        "Capacity",
        "Current Capacity",
        "Maximum Capacity",
        "Weight",
        "Maximum Parallel Apps",
    ];
    let mut rows = vec![header.map(str::to_owned)];
    rows.extend(queues.iter().map(|queue| {
        [
            cell(queue.queue_name()),
            cell(or_null(&queue.queue_path)),
            cell(state(queue)),
            percent(queue.capacity()),
            percent(queue.current_capacity()),
            percent(queue.maximum_capacity()),
            hundredths(queue.weight()),
            cell(queue.max_parallel_apps()),
        ]
    }));
    let table = framed(&format!("{} queues were found", queues.len()), &rows);
    session.out.show(&table, queues.into_iter().map(to_json).collect())?;
    Ok(Outcome::Done)
}

async fn status(name: &str, session: &Session) -> anyhow::Result<Outcome> {
    let Some(queue) = fetch(name, false, session).await? else {
        return session.refuse(format!("Cannot get queue from RM by queueName = {name}, please check."));
    };
    let mut heading = "Queue Information : ".to_owned();
    if let Some(scheduler) = &queue.scheduler_type {
        heading += &format!("\nScheduler Name : {}", cell(scheduler));
    }
    heading += &format!("\nQueue Name : {}", cell(queue.queue_name()));
    let report =
        if is_fair(&queue) { fair_report(&heading, &queue) } else { capacity_report(&heading, &queue) };
    session.out.show(&report.0, to_json(&queue))?;
    Ok(Outcome::Done)
}

fn capacity_report(heading: &str, queue: &QueueInfo) -> FieldList {
    let label = Some(queue.default_node_label_expression().trim()).filter(|label| !label.is_empty());
    let mut report = FieldList::new(&format!("{heading}\nQueue Path : {}", cell(or_null(&queue.queue_path))))
        .field("State", state(queue))
        .field("Capacity", percent(queue.capacity()))
        .field("Current Capacity", percent(queue.current_capacity()))
        .field("Maximum Capacity", percent(queue.maximum_capacity()))
        .field("Weight", hundredths(queue.weight()))
        .field("Maximum Parallel Apps", queue.max_parallel_apps())
        .field("Default Node Label expression", label.unwrap_or("<DEFAULT_PARTITION>"))
        .field("Accessible Node Labels", hash_order(&queue.accessible_node_labels).join(","));
    if let Some(is_disabled) = queue.preemption_disabled {
        report = report.field("Preemption", switch(!is_disabled));
    }
    if let Some(is_disabled) = queue.intra_queue_preemption_disabled {
        report = report.field("Intra-queue Preemption", switch(!is_disabled));
    }
    report
}

fn fair_report(heading: &str, queue: &QueueInfo) -> FieldList {
    let mut report = FieldList::new(heading)
        .field("Weight", format!("{:.2}", queue.weight()))
        .field("State", state(queue));
    let names = ["MinResource", "MaxResource", "ReservedResource", "SteadyFairShare"];
    for (name, (memory, vcores)) in names.into_iter().zip(fair_amounts(queue)) {
        report = report.field(name, format!("<memory : {memory}, vCores:{vcores}>"));
    }
    match is_preemptable(queue) {
        Some(is_on) => report.field("Queue Preemption", switch(is_on)),
        None => report,
    }
}

fn fair_amounts(queue: &QueueInfo) -> [(i64, i32); 4] {
    [
        (queue.min_resource_memory(), queue.min_resource_v_core()),
        (queue.max_resource_memory(), queue.max_resource_v_core()),
        (queue.reserved_resource_memory(), queue.reserved_resource_v_core()),
        (queue.steady_fair_share_memory(), queue.steady_fair_share_v_core()),
    ]
}

fn is_fair(queue: &QueueInfo) -> bool {
    queue.scheduler_type() == "FairScheduler"
}

/// Hadoop's `FSQueue` fills the field with the opposite of what its name says.
fn is_preemptable(queue: &QueueInfo) -> Option<bool> {
    queue.preemption_disabled.map(|flag| flag == is_fair(queue))
}

fn switch(is_on: bool) -> &'static str {
    if is_on { "enabled" } else { "disabled" }
}

fn state(queue: &QueueInfo) -> &'static str {
    unprefixed(queue.state().as_str_name())
}

fn percent(fraction: f32) -> String {
    hundredths(fraction * 100.0) + "%"
}

fn to_json(queue: &QueueInfo) -> Value {
    let stats = queue.queue_statistics.unwrap_or_default();
    let amounts = |memory: i64, vcores: i64| json!({ "memory-mb": memory, "vcores": vcores });
    let [minimum, maximum, _, steady] =
        fair_amounts(queue).map(|(memory, vcores)| is_fair(queue).then(|| amounts(memory, vcores.into())));
    json!({
        "name": queue.queue_name,
        "path": queue.queue_path,
        "scheduler": queue.scheduler_type,
        "state": state(queue),
        "capacity": queue.capacity() * 100.0,
        "usedCapacity": queue.current_capacity() * 100.0,
        "maxCapacity": queue.maximum_capacity() * 100.0,
        "weight": queue.weight.filter(|&weight| weight >= 0.0),
        "maxParallelApps": queue.max_parallel_apps,
        "nodeLabels": queue.accessible_node_labels,
        "preemptable": is_preemptable(queue),
        "runningApplications": stats.num_apps_running(),
        "pendingApplications": stats.num_apps_pending(),
        "allocated": amounts(stats.allocated_memory_mb(), stats.allocated_v_cores()),
        "pending": amounts(stats.pending_memory_mb(), stats.pending_v_cores()),
        "minResources": minimum,
        "maxResources": maximum,
        "steadyFairShare": steady,
    })
}
