//! What containers ask for, are charged and use: at this moment, and added up over time.

use std::collections::VecDeque;

use mohair_model::{Allocation, ContainerId, ExitCause, MILLI, NodeId, Resources, Timestamp, Usage};

use crate::{Application, Cluster, Container, Node};

const RUNS_KEPT: usize = 100;
const SIZES_KEPT: usize = 32;

/// The containers of an application or a node, at this moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub containers: u32,
    pub asked: Resources,
    pub charged: Resources,
    /// The part of `charged` whose use is known. Hadoop's nodes do not report it.
    pub measured: Resources,
    /// Memory and CPU, as the kernel measured them.
    pub used: Resources,
}

/// What an application has held over its life.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spending {
    /// Resources charged, multiplied by milliseconds, up to `counted_until`.
    pub charged_ms: Resources,
    pub counted_until: Timestamp,
    pub preempted_ms: Resources,
    pub preempted: Resources,
    /// Masters included.
    pub preempted_containers: u64,
    pub preempted_masters: u64,
    /// The latest containers that have ended, oldest first.
    pub runs: VecDeque<Run>,
    /// Every container that has ended. [`Cluster::sizes_of`] adds those that have not.
    pub sizes: Vec<SizeUse>,
}

/// A container, from its grant to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub id: ContainerId,
    pub node: NodeId,
    pub is_master: bool,
    pub asked: Resources,
    pub charged: Resources,
    pub created: Timestamp,
    pub ended: Timestamp,
    pub status: i32,
    pub cause: ExitCause,
    pub usage: Option<Usage>,
}

/// What an application's containers of one size made of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SizeUse {
    pub is_master: bool,
    pub asked: Resources,
    pub charged: Resources,
    pub containers: u64,
    pub held_ms: u64,
    pub memory_kills: u64,
    pub throttled_ms: u64,
    /// The highest peak of memory, and the highest mean of CPU, of any one of them.
    pub peak: Resources,
    /// The charge of those that were measured, multiplied by milliseconds.
    pub measured_ms: Resources,
    /// Their peak memory and their mean CPU, likewise.
    pub used_ms: Resources,
}

pub(crate) fn mebibytes(bytes: u64) -> i64 {
    bytes.div_ceil(1 << 20).cast_signed()
}

/// Thousandths of a core.
pub(crate) fn cpu_rate(cpu_ms: u64, elapsed_ms: i64) -> i64 {
    i64::try_from(cpu_ms).unwrap_or(i64::MAX).saturating_mul(MILLI) / elapsed_ms.max(1)
}

impl Load {
    /// Counts a container in, or with a `sign` of -1 out.
    pub(crate) fn post(&mut self, container: &Container, sign: i32) {
        let (size, times) = (&container.allocation.size, i64::from(sign));
        self.containers = self.containers.saturating_add_signed(sign);
        self.asked += &size.asked.times(times);
        self.charged += &size.charged.times(times);
        if let Some(used) = container.used() {
            self.measured += &size.charged.times(times);
            self.used += &used.times(times);
        }
    }
}

impl Spending {
    pub(crate) fn note_run(&mut self, run: Run) {
        let size = size_in(&mut self.sizes, run.is_master, &run.asked, &run.charged);
        size.count(&run.charged, run.ended.0.saturating_sub(run.created.0), run.usage);
        size.memory_kills += u64::from(run.cause == ExitCause::MemoryLimit);
        if self.runs.len() >= RUNS_KEPT {
            // With no room to spare, the new one is written where the old one was just read.
            self.runs.shrink_to_fit();
            self.runs.pop_front();
        }
        self.runs.push_back(run);
    }
}

impl SizeUse {
    fn count(&mut self, charged: &Resources, held_ms: i64, usage: Option<Usage>) {
        let held_ms = held_ms.max(0);
        self.containers += 1;
        self.held_ms = self.held_ms.saturating_add(held_ms.cast_unsigned());
        let Some(usage) = usage else { return };
        let peak_bytes = usage.peak_memory_bytes.max(usage.memory_bytes);
        let used = Resources::new(mebibytes(peak_bytes), cpu_rate(usage.cpu_ms, held_ms));
        self.throttled_ms = self.throttled_ms.saturating_add(usage.throttled_ms);
        self.peak = self.peak.each_max(&used);
        self.measured_ms += &charged.times(held_ms);
        self.used_ms += &used.times(held_ms);
    }
}

/// Past the limit, the last entry takes in every further size and shows the largest.
fn size_in<'a>(
    sizes: &'a mut Vec<SizeUse>,
    is_master: bool,
    asked: &Resources,
    charged: &Resources,
) -> &'a mut SizeUse {
    let known = sizes.iter().position(|size| size.is_master == is_master && size.asked == *asked);
    if known.is_none() && sizes.len() < SIZES_KEPT {
        sizes.push(SizeUse { is_master, ..SizeUse::default() });
    }
    let index = known.unwrap_or(sizes.len() - 1);
    let size = &mut sizes[index];
    (size.asked, size.charged) = (size.asked.each_max(asked), size.charged.each_max(charged));
    size
}

impl Application {
    /// Resources charged, multiplied by the milliseconds that they were held.
    pub fn spent_ms(&self, now: Timestamp) -> Resources {
        let since = now.0.saturating_sub(self.spending.counted_until.0).max(0);
        &self.spending.charged_ms + &self.load.charged.times(since)
    }

    /// Its load is about to change.
    fn count_until(&mut self, now: Timestamp) {
        if self.spending.counted_until != now {
            (self.spending.charged_ms, self.spending.counted_until) = (self.spent_ms(now), now);
        }
    }
}

impl Cluster {
    /// Its containers by size, those that still run included.
    pub fn sizes_of(&self, app: &Application) -> Vec<SizeUse> {
        let mut sizes = app.spending.sizes.clone();
        for container in self.containers_of(app.id()).filter(|it| it.has_started()) {
            let Allocation { is_master, size, created, .. } = &container.allocation;
            let entry = size_in(&mut sizes, *is_master, &size.asked, &size.charged);
            entry.count(&size.charged, self.now.0.saturating_sub(created.0), container.usage());
        }
        sizes
    }

    /// Changes a container's size or use, and the loads with it.
    pub(crate) fn repost(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        let Some(app) = self.applications.get_mut(&id.application()) else { return };
        app.count_until(self.now);
        let Some(container) = app.containers.get_mut(id) else { return };
        let node = self.nodes.get_mut(&container.allocation.node).expect("a node outlives its containers");
        let mut loads = [&mut app.load, &mut node.load];
        loads.iter_mut().for_each(|load| load.post(container, -1));
        change(container);
        loads.iter_mut().for_each(|load| load.post(container, 1));
    }
}

/// Counts a container into the loads of its application and its node, or with a `sign` of -1 out.
pub(crate) fn post(container: &Container, sign: i32, app: &mut Application, node: &mut Node, now: Timestamp) {
    app.count_until(now);
    app.load.post(container, sign);
    node.load.post(container, sign);
}
