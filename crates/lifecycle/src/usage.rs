//! What containers ask for, are charged and use: at this moment, and added up over time.

use std::collections::VecDeque;

use mohair_model::{Allocation, ContainerId, Exit, ExitCause, NodeId, Resources, Timestamp, Usage};

use crate::container::{Container, Phase, cpu_rate, mebibytes};

const RECENTLY_ENDED_KEPT: usize = 100;
const SIZES_KEPT: usize = 32;

/// The totals over the containers that an application or a node has at this moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub containers: u32,
    pub asked: Resources,
    pub charged: Resources,
    /// The part of `charged` whose use is known. Hadoop's nodes do not report use.
    pub measured: Resources,
    /// The memory and CPU in use, as the kernel measured them.
    pub used: Resources,
}

/// What an application has held over its life. It is stored with the application.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccumulatedUsage {
    /// The resources charged, multiplied by milliseconds, up to `counted_until`.
    pub charged_ms: Resources,
    pub counted_until: Timestamp,
    /// The resources of preempted containers, multiplied by the milliseconds that they had been held.
    pub preempted_ms: Resources,
    pub preempted: Resources,
    /// The number of preempted containers, including masters.
    pub preempted_containers: u64,
    pub preempted_masters: u64,
    /// The latest containers that have ended, oldest first.
    pub recently_ended: VecDeque<EndedContainer>,
    /// All containers that have ended, by size. `Cluster::sizes_of` adds those that still run.
    pub sizes: Vec<UsageBySize>,
}

/// The record of a container that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndedContainer {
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

/// How much of their size an application's containers of one size used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsageBySize {
    pub is_master: bool,
    pub asked: Resources,
    pub charged: Resources,
    pub containers: u64,
    pub held_ms: u64,
    pub memory_kills: u64,
    pub throttled_ms: u64,
    /// The highest peak of memory, and the highest mean of CPU, of any one container.
    pub peak: Resources,
    /// The charge of the containers that were measured, multiplied by milliseconds.
    pub measured_ms: Resources,
    /// The peak memory and the mean CPU of those containers, multiplied by milliseconds.
    pub used_ms: Resources,
}

impl Load {
    pub(crate) fn of<'a>(containers: impl IntoIterator<Item = &'a Container>) -> Self {
        let mut load = Self::default();
        containers.into_iter().for_each(|container| load.add(container));
        load
    }

    pub(crate) fn add(&mut self, container: &Container) {
        self.count(container, 1);
    }

    pub(crate) fn remove(&mut self, container: &Container) {
        self.count(container, -1);
    }

    /// A wrong number of containers is a bug in the core, and panics. The amounts come from peers, and may be
    /// absurd, so they wrap: unlike saturating, that is undone exactly, and the audit can compare them.
    fn count(&mut self, container: &Container, sign: i32) {
        self.containers =
            self.containers.checked_add_signed(sign).expect("only a counted container is removed");
        let signed = |amounts: &Resources| amounts.map(|amount| amount.wrapping_mul(sign.into()));
        let size = &container.allocation.size;
        self.asked.wrapping_add_assign(&signed(&size.asked));
        self.charged.wrapping_add_assign(&signed(&size.charged));
        if let Some(used) = container.used() {
            self.measured.wrapping_add_assign(&signed(&size.charged));
            self.used.wrapping_add_assign(&signed(&used));
        }
    }
}

impl AccumulatedUsage {
    pub(crate) fn record_ended(&mut self, container: EndedContainer) {
        let size = entry_for(&mut self.sizes, container.is_master, &container.asked, &container.charged);
        size.count(
            &container.charged,
            container.ended.0.saturating_sub(container.created.0),
            container.usage,
        );
        size.memory_kills += u64::from(container.cause == ExitCause::MemoryLimit);
        if self.recently_ended.len() >= RECENTLY_ENDED_KEPT {
            // The list grows no further, so its spare capacity can go.
            self.recently_ended.shrink_to_fit();
            self.recently_ended.pop_front();
        }
        self.recently_ended.push_back(container);
    }

    pub(crate) fn record_preemption(&mut self, allocation: &Allocation, now: Timestamp) {
        self.preempted_ms += &allocation.size.charged.times(now.0 - allocation.created.0);
        self.preempted += &allocation.size.charged;
        self.preempted_containers += 1;
        self.preempted_masters += u64::from(allocation.is_master);
    }

    /// The usage by size, as it would be if the `running` containers ended now.
    pub(crate) fn sizes_with<'a>(
        &self,
        running: impl Iterator<Item = &'a Container>,
        now: Timestamp,
    ) -> Vec<UsageBySize> {
        let mut sizes = self.sizes.clone();
        for container in running {
            let Allocation { is_master, size, created, .. } = &container.allocation;
            let entry = entry_for(&mut sizes, *is_master, &size.asked, &size.charged);
            entry.count(&size.charged, now.0.saturating_sub(created.0), container.usage());
        }
        sizes
    }
}

impl EndedContainer {
    /// The record of a container that has just ended, or `None` if it was taken back unused.
    pub(crate) fn of(container: Container, exit: &Exit, ended: Timestamp) -> Option<Self> {
        use ExitCause::{Exited, NeverStarted, Released, StartExpired};
        let usage = exit.usage.or(container.usage());
        let was_taken_back =
            matches!(container.phase(), Phase::Stopping(Released | NeverStarted | StartExpired));
        if was_taken_back && usage.is_none() && exit.cause != Exited {
            return None;
        }
        let (status, cause) = container.status_and_cause(exit);
        let Allocation { id, node, size, is_master, created, .. } = container.allocation;
        let asked = size.asked.clone();
        let charged = size.charged.clone();
        Some(Self { id, node, is_master, asked, charged, created, ended, status, cause, usage })
    }
}

impl UsageBySize {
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

/// Finds or makes the entry for a size. Once the list is full, its last entry takes in every further size, and
/// shows the largest of them.
fn entry_for<'a>(
    sizes: &'a mut Vec<UsageBySize>,
    is_master: bool,
    asked: &Resources,
    charged: &Resources,
) -> &'a mut UsageBySize {
    let known = sizes.iter().position(|size| size.is_master == is_master && size.asked == *asked);
    if known.is_none() && sizes.len() < SIZES_KEPT {
        sizes.push(UsageBySize { is_master, ..UsageBySize::default() });
    }
    let index = known.unwrap_or(sizes.len() - 1);
    let size = &mut sizes[index];
    size.asked = size.asked.each_max(asked);
    size.charged = size.charged.each_max(charged);
    size
}
