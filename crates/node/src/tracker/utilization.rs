//! How much memory and CPU are in use, by the containers together and on the whole machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mohair_model::ContainerId;
use mohair_wire::proto::ResourceUtilization;

use crate::machine::Load;
use crate::table::{ContainerReport, Phase};

/// CPU is averaged over at least this long, since containers' counters are read only now and then.
const WINDOW: Duration = Duration::from_secs(6);

/// Holds the latest utilization for heartbeats. The tracker calls [`Self::sample`] once in each interval.
#[derive(Debug, Default)]
pub(super) struct UtilizationMeter {
    pub containers: ResourceUtilization,
    pub machine: ResourceUtilization,
    window_start: Option<Counters>,
}

#[derive(Debug)]
struct Counters {
    at: Instant,
    busy_ms: u64,
    cpu_ms: HashMap<ContainerId, u64>,
}

impl UtilizationMeter {
    pub(super) fn sample(&mut self, reports: &[ContainerReport]) {
        let usages = || {
            reports.iter().filter_map(|report| match report.phase {
                Phase::Running(usage) => Some((report.id, usage?)),
                Phase::Preparing | Phase::Ended(_) => None,
            })
        };
        let load = Load::read().unwrap_or_default();
        self.containers.pmem =
            (usages().map(|(_, usage)| usage.memory_bytes).sum::<u64>() >> 20).try_into().ok();
        self.machine.pmem = load.used_memory_mb.try_into().ok();
        if self.window_start.as_ref().is_some_and(|start| start.at.elapsed() < WINDOW) {
            return;
        }

        let cpu_ms = usages().map(|(id, usage)| (id, usage.cpu_ms)).collect();
        let end = Counters { at: Instant::now(), busy_ms: load.busy_ms, cpu_ms };
        if let Some(start) = &self.window_start {
            let cores = |busy_ms: u64| Some(busy_ms as f32 / (end.at - start.at).as_millis() as f32);
            let spent =
                |(id, cpu_ms): (_, &u64)| cpu_ms.saturating_sub(start.cpu_ms.get(id).copied().unwrap_or(0));
            self.containers.cpu = cores(end.cpu_ms.iter().map(spent).sum());
            self.machine.cpu = cores(end.busy_ms.saturating_sub(start.busy_ms));
        }
        self.window_start = Some(end);
    }
}
