//! The node's `/metrics`.

use std::iter::once;

use mohair_model::Resources;
use mohair_web::{Labels, Metrics, Response};

use crate::container::Runner;
use crate::gpu::{Card, GpuReport};
use crate::sync::lock;
use crate::table::{ContainerReport, ContainerStats, ContainerTable, Phase};

pub(crate) fn scrape(table: &ContainerTable, runner: &Runner) -> Response {
    let stats = lock(&table.stats).clone();
    let mut metrics = Metrics::of_process();
    write_load(&mut metrics, &table.containers(), runner);
    write_stats(&mut metrics, &stats);
    write_health(&mut metrics, runner);
    if let Some(aggregator) = &runner.aggregator {
        aggregator.write_metrics(&mut metrics);
    }
    write_gpus(&mut metrics, &runner.gpus.as_ref().map(|gpus| gpus.report()).unwrap_or_default());
    metrics.into_response()
}

fn write_load(metrics: &mut Metrics, containers: &[ContainerReport], runner: &Runner) {
    let mut asked = Resources::ZERO;
    let mut charged = Resources::ZERO;
    let mut preparing = 0;
    let mut running = 0;
    let mut used_bytes = 0;
    for ContainerReport { allocation, phase, .. } in containers {
        match phase {
            Phase::Preparing => preparing += 1,
            Phase::Running(usage) => {
                running += 1;
                used_bytes += usage.map_or(0, |usage| usage.memory_bytes);
            }
            Phase::Ended(_) => continue,
        }
        if let Some(allocation) = allocation {
            asked += &allocation.size.asked;
            charged += &allocation.size.charged;
        }
    }
    let size = &runner.capacity.size;
    let unlabelled = Labels::NONE;
    let offered = runner.gpus.as_ref().map_or_else(|| size.clone(), |gpus| gpus.added_to(size));
    for (stem, what, amounts) in [
        ("mohair_node_capacity", "that the node offers", &offered),
        ("mohair_node_asked", "that its containers asked for", &asked),
        ("mohair_node_charged", "that its containers are charged", &charged),
    ] {
        let kinds = runner.settings.types.iter();
        let samples = kinds
            .map(|(index, kind)| (&unlabelled, kind.name(), amounts.get(index) as f64 / kind.scale() as f64));
        metrics.amounts(stem, what, samples);
    }
    metrics.gauge(
        "mohair_node_used_memory_bytes",
        "Memory that its containers hold, as measured.",
        used_bytes,
    );
    let states = [("preparing", preparing), ("running", running)];
    let states = states.map(|(state, count)| (Labels::of("state", state), count));
    metrics.gauges("mohair_node_containers", "Its containers.", states);
}

fn write_stats(metrics: &mut Metrics, stats: &ContainerStats) {
    for (name, help, ms) in [
        ("mohair_node_used_cpu_seconds_total", "CPU time of its containers, as measured.", stats.cpu_ms),
        (
            "mohair_node_throttled_seconds_total",
            "Time that CPU caps have held them back.",
            stats.throttled_ms,
        ),
    ] {
        metrics.counter(name, help, ms as f64 / 1000.0);
    }
    metrics.histograms(
        "mohair_node_launch_seconds",
        "From the request to start a container until its folders and files are ready.",
        once((Labels::NONE, &stats.launches)),
    );
    let exits = stats.exits.by_name().map(|(cause, count)| (Labels::of("cause", cause), count));
    metrics.counters("mohair_node_container_exits_total", "Containers that have ended here.", exits);
}

fn write_health(metrics: &mut Metrics, runner: &Runner) {
    let is_healthy = runner.health.report().is_healthy;
    metrics.gauge("mohair_node_healthy", "1 if its disks and health scripts pass.", u8::from(is_healthy));
    let dirs = &runner.settings.dirs;
    let good = runner.health.good_roots();
    let bad = [("local", &dirs.local, &good.local), ("log", &dirs.logs, &good.logs)]
        .map(|(kind, all, good)| (Labels::of("kind", kind), all.value.len().saturating_sub(good.len())));
    metrics.gauges("mohair_node_bad_folders", "Configured folders that are full or broken.", bad);
    let protections = runner.launcher.enforcement().findings.iter().map(|finding| {
        let name = finding.protection.to_string().to_lowercase().replace(' ', "_");
        (Labels::of("protection", name), u8::from(finding.state.is_ok()))
    });
    metrics.gauges(
        "mohair_node_enforces",
        "1 for each protection that the kernel can give here.",
        protections,
    );
}

fn write_gpus(metrics: &mut Metrics, report: &GpuReport) {
    let labels =
        |card: &Card| Labels::of("gpu", card.index).and("uuid", card.uuid.as_deref().unwrap_or_default());
    let cards = || report.cards.iter().map(|(card, holder)| (labels(card), card, holder));
    let usable = cards().map(|(labels, card, _)| (labels, u8::from(card.fault.is_none())));
    metrics.gauges("mohair_node_gpu_usable", "1 if the GPU is in service.", usable);
    let held = cards().map(|(labels, _, holder)| (labels, u8::from(holder.is_some())));
    metrics.gauges("mohair_node_gpu_held", "1 if a container holds the GPU.", held);
    let load = cards().filter_map(|(labels, card, _)| Some((labels, card.load_percent? / 100.0)));
    metrics.gauges("mohair_node_gpu_load_ratio", "How busy it was at the driver's last answer.", load);
    let memory =
        cards().filter_map(|(labels, card, _)| Some((labels, card.memory_used_mib?.saturating_mul(1 << 20))));
    metrics.gauges("mohair_node_gpu_used_memory_bytes", "Its memory in use at that time.", memory);
}
