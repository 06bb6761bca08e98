//! The ResourceManager's metrics. Their names and labels are a public interface, listed in
//! docs/monitoring.md.

use std::collections::BTreeMap;
use std::iter::once;

use mohair_lifecycle::{COUNTED_QUEUES_MAX, Counters, OutcomeCounts};
use mohair_model::ExitCounts;
use mohair_web::{Labels, Metrics, Response};

use super::Scrape;
use crate::stats::{Snapshot, WAIT_KINDS};
use mohair_stats::{Amounts, ContainerCounts, Load, NodeCounts, ResourceLoad};

/// One amount of a load: its name, the words for it in the help text, and its value if that is known.
type LoadColumn = (&'static str, &'static str, fn(&ResourceLoad) -> Option<f64>);

const HELD: [LoadColumn; 3] = [
    ("asked", "that jobs asked for, for the containers that they hold", |load| Some(load.asked)),
    ("charged", "that the scheduler counts for those containers", |load| Some(load.charged)),
    ("used", "that the kernel measured in them", |load| load.used),
];
const OF_QUEUES: [LoadColumn; 3] = [
    ("measured", "charged to the containers whose use is known", |load| load.used.and(Some(load.measured))),
    ("pending", "wanted and not yet granted", |load| Some(load.pending)),
    ("reserved", "kept for containers that do not fit yet", |load| Some(load.reserved)),
];

pub fn of_role(is_active: bool) -> Metrics {
    let mut metrics = Metrics::of_process();
    metrics.gauge(
        "mohair_manager_active",
        "1 if it is the active one, and 0 on a standby.",
        u8::from(is_active),
    );
    metrics
}

pub fn of_active(scrape: &Scrape) -> Response {
    let mut metrics = of_role(true);
    write_manager(&mut metrics, scrape);
    write_queues(&mut metrics, &scrape.snapshot);
    write_waits(&mut metrics, &scrape.snapshot);
    write_applications(&mut metrics, &scrape.counters);
    write_containers(&mut metrics, &scrape.counters);
    write_nodes(&mut metrics, &scrape.snapshot);
    metrics.into_response()
}

fn write_manager(metrics: &mut Metrics, Scrape { activity, .. }: &Scrape) {
    let commits = &activity.commits;
    for (name, help, times) in [
        (
            "mohair_manager_core_wait_seconds",
            "How long calls wait for the scheduler's thread.",
            &activity.core_waits,
        ),
        (
            "mohair_manager_store_commit_seconds",
            "How long the store takes to make changes durable.",
            &commits.times,
        ),
    ] {
        metrics.histograms(name, help, once((Labels::NONE, times)));
    }
    let busy = activity.core_busy.as_secs_f64();
    metrics.counter("mohair_manager_core_busy_seconds_total", "Time that thread has spent on calls.", busy);
    metrics.counter("mohair_manager_store_failures_total", "Commits that have failed.", commits.failures);
}

fn write_queues(metrics: &mut Metrics, snapshot: &Snapshot) {
    let mut queues: Vec<_> = snapshot.queues.iter().collect();
    queues.sort_by_key(|queue| queue.depth);
    let omitted = queues.len().saturating_sub(COUNTED_QUEUES_MAX);
    metrics.gauge(
        "mohair_cluster_omitted_queues",
        "The deepest queues, left out to bound the series.",
        omitted,
    );
    let labelled =
        queues.into_iter().map(|queue| (Labels::of("queue", &queue.path).and("leaf", queue.is_leaf), queue));
    let queues: Vec<_> = labelled.take(COUNTED_QUEUES_MAX).collect();

    let loads: Vec<_> = queues.iter().map(|(labels, queue)| (labels, &queue.load)).collect();
    write_loads(metrics, "mohair_queue", HELD.iter().chain(&OF_QUEUES), &loads);
    let guarantees = queues.iter().flat_map(|(labels, queue)| samples(labels, &queue.guarantee));
    metrics.amounts("mohair_queue_guaranteed", "guaranteed to the queue, or its steady share", guarantees);
    let maxima = queues.iter().flat_map(|(labels, queue)| samples(labels, &queue.maximum));
    metrics.amounts("mohair_queue_maximum", "that the queue may hold at most", maxima);

    let applications = queues.iter().flat_map(|(labels, queue)| {
        by(
            "state",
            labels,
            [("running", queue.running_applications), ("pending", queue.pending_applications)],
        )
    });
    metrics.gauges(
        "mohair_queue_applications",
        "Live applications. A pending one has no master.",
        applications,
    );
    let containers = queues.iter().flat_map(|(labels, queue)| {
        let ContainerCounts { allocated, pending, reserved } = queue.containers;
        by("state", labels, [("allocated", allocated), ("pending", pending), ("reserved", reserved)])
    });
    metrics.gauges("mohair_queue_containers", "Containers that are held, wanted and reserved.", containers);
}

fn write_waits(metrics: &mut Metrics, snapshot: &Snapshot) {
    let mut in_all: BTreeMap<&str, u64> = WAIT_KINDS.iter().map(|&kind| (kind, 0)).collect();
    let mut by_queue = BTreeMap::<(&str, &str), u64>::new();
    for (app, wait) in snapshot.applications.iter().filter_map(|app| Some((app, app.waiting.as_ref()?))) {
        *in_all.entry(&wait.kind).or_default() += 1;
        *by_queue.entry((&app.queue, &wait.kind)).or_default() += 1;
    }
    let help = "Applications that wait for a container, by what holds them back.";
    metrics.gauges("mohair_cluster_waiting_applications", help, by("reason", &Labels::NONE, in_all));
    let labelled = |((queue, reason), count)| (Labels::of("queue", queue).and("reason", reason), count);
    let by_queue = by_queue.into_iter().take(COUNTED_QUEUES_MAX).map(labelled);
    metrics.gauges("mohair_queue_waiting_applications", help, by_queue);
}

fn write_applications(metrics: &mut Metrics, counters: &Counters) {
    let queues = || counters.queues.iter().map(|(path, queue)| (Labels::of("queue", path), queue));
    let admitted = queues().map(|(labels, queue)| (labels, queue.admitted));
    metrics.counters(
        "mohair_queue_admitted_applications_total",
        "Applications that the queue took.",
        admitted,
    );
    let rejected = counters.rejected;
    metrics.counter("mohair_cluster_rejected_applications_total", "Those that no queue took.", rejected);
    let ended = queues().flat_map(|(labels, queue)| {
        let OutcomeCounts { succeeded, gave_up, failed, killed } = queue.outcomes;
        by("result", &labels, [("succeeded", succeeded), ("failed", gave_up + failed), ("killed", killed)])
    });
    metrics.counters("mohair_queue_ended_applications_total", "Applications that have ended.", ended);
}

fn write_containers(metrics: &mut Metrics, counters: &Counters) {
    let queues = || counters.queues.iter().map(|(path, queue)| (Labels::of("queue", path), queue));
    let waits = queues().flat_map(|(labels, queue)| {
        by("kind", &labels, [("master", &queue.master_waits), ("worker", &queue.worker_waits)])
    });
    metrics.histograms("mohair_queue_grant_wait_seconds", "From a container's ask to its grant.", waits);

    let help = "Containers that have ended, by cause.";
    let mut in_all = ExitCounts::default();
    counters.queues.values().for_each(|queue| in_all.add(&queue.exits));
    metrics.counters(
        "mohair_cluster_container_exits_total",
        help,
        by("cause", &Labels::NONE, in_all.by_name()),
    );
    let by_queue = queues().flat_map(|(labels, queue)| {
        by("cause", &labels, queue.exits.by_name().filter(|&(_, count)| count > 0))
    });
    metrics.counters("mohair_queue_container_exits_total", help, by_queue);
}

fn write_nodes(metrics: &mut Metrics, Snapshot { cluster, nodes, .. }: &Snapshot) {
    let NodeCounts { running, unhealthy, decommissioning, decommissioned, lost, shutdown, .. } =
        cluster.nodes;
    let counts = [
        ("running", running),
        ("unhealthy", unhealthy),
        ("decommissioning", decommissioning),
        ("decommissioned", decommissioned),
        ("lost", lost),
        ("shutdown", shutdown),
    ];
    metrics.gauges("mohair_cluster_nodes", "Nodes, by state.", by("state", &Labels::NONE, counts));
    metrics.amounts(
        "mohair_cluster_capacity",
        "of the usable nodes",
        samples(&Labels::NONE, &cluster.capacity),
    );

    let nodes: Vec<_> = nodes.iter().map(|node| (Labels::of("node", &node.id), node)).collect();
    let states = nodes
        .iter()
        .map(|(labels, node)| (labels.and("state", format!("{:?}", node.state).to_lowercase()), 1));
    metrics.gauges("mohair_cluster_node_state", "Each node's state, as a label.", states);
    let active = || nodes.iter().filter(|(_, node)| node.state.is_active());
    let containers = active().map(|(labels, node)| (labels.clone(), node.containers));
    metrics.gauges("mohair_cluster_node_containers", "Containers granted on the node.", containers);
    let capacities = active().flat_map(|(labels, node)| samples(labels, &node.capacity));
    metrics.amounts("mohair_cluster_node_capacity", "that the node offers", capacities);
    let loads: Vec<_> = active().map(|(labels, node)| (labels, &node.load)).collect();
    write_loads(metrics, "mohair_cluster_node", &HELD, &loads);
}

fn write_loads<'a>(
    metrics: &mut Metrics,
    stem: &str,
    columns: impl IntoIterator<Item = &'a LoadColumn>,
    loads: &[(&Labels, &Load)],
) {
    for (name, what, amount) in columns {
        let entries = loads.iter().flat_map(|&(labels, load)| load.iter().map(move |load| (labels, load)));
        let known = entries.filter_map(|(labels, (resource, load))| Some((labels, resource, amount(load)?)));
        metrics.amounts(&format!("{stem}_{name}"), what, known);
    }
}

fn samples<'a>(labels: &'a Labels, amounts: &'a Amounts) -> impl Iterator<Item = (&'a Labels, &'a str, f64)> {
    amounts.iter().map(move |(resource, &amount)| (labels, resource, amount))
}

/// Labels each value with `labels`, and with its name as the value of `label`.
fn by<'a, T>(
    label: &str,
    labels: &Labels,
    values: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<(Labels, T)> {
    values.into_iter().map(|(name, value)| (labels.and(label, name), value)).collect()
}
