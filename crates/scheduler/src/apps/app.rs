//! One application, from its admission until its last container is released.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerSize, Resources};

use super::ask::{Ask, AskKey};
use super::small_map::SmallMap;
use crate::Cause;
use crate::config::Config;
use crate::counters::adjust;
use crate::index::{ClassCounts, Slot};
use crate::keys::{AppKey, NodeKey, PartitionIndex, PerPartition, QueueKey, UserKey};
use crate::policy::JobOptions;
use crate::queues::AppCounts;
use crate::usage::Usage;

/// An application together with its current attempt. Hadoop's `SchedulerApplicationAttempt`.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct App {
    pub priority: i32,
    pub id: ApplicationId,
    /// Numbers the applications in the order of their admission, to break ties.
    pub arrival: u64,
    /// The partition that the master is charged to.
    pub master_partition: PartitionIndex,
    /// The size of the master's container, or `None` for an unmanaged master.
    pub master_size: Option<Arc<ContainerSize>>,
    pub groups: Vec<String>,
    /// What the application's workers hold on each node. It is kept only under a node limit.
    pub node_usage: NodeUsage,
    /// The options that the application's tags set.
    pub(super) tagged: Arc<JobOptions>,
    /// The classes that the application would run on borrowed nodes. They are kept only once there are labels.
    pub(super) borrowing: ClassCounts,
    pub(super) borrowing_slot: Slot,

    // Every allocation reads the fields from here on: see `prefetch`.
    /// The hosts, `host:port`s and racks that the attempt keeps off.
    pub blacklist: BTreeSet<Arc<str>>,
    /// The label of the asks that name none.
    pub label: Option<String>,
    pub attempt: AttemptId,
    /// The sequence number of the attempt's latest container.
    pub(super) last_sequence: i64,
    /// An upper bound on the number of hosts and racks that the asks name.
    pub(super) places_max: usize,
    pub user_name: Arc<str>,
    pub asks: SmallMap<AskKey, Ask>,
    pub partitions: PerPartition<AppPartition>,
    /// The options in force: `tagged`, with the defaults of the application's queue added.
    pub options: Arc<JobOptions>,
    /// The gang that the attempt has yet to be granted.
    pub gang: Option<Box<Gang>>,
    pub key: AppKey,
    pub user: UserKey,
    pub leaf: QueueKey,
    /// How many asks want at least one container.
    pub open_asks: u32,
    /// How many asks would enlarge a container.
    pub increases: u32,
    pub phase: Phase,
    /// Whether the application is listed among the askers of its leaf.
    pub(super) is_asker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The application is admitted, and has no attempt.
    Idle,
    /// The attempt waits behind a limit on running applications.
    Queued,
    /// The attempt waits behind the limit on masters.
    AwaitingMaster,
    /// The attempt may be granted containers.
    Active,
    /// The application has gone, except for containers that have yet to be released.
    Removed,
}

#[derive(Clone, Debug)]
pub(crate) struct Gang {
    /// How many containers must start together.
    pub size: u32,
    /// Whether the gang did not fit when it was last tried, and nothing has been freed since.
    pub parked: bool,
    pub last_try: Option<Box<FailedTry>>,
}

/// How far the placement of a gang got.
#[derive(Clone, Debug)]
pub(crate) struct FailedTry {
    /// How many members fitted.
    pub placeable: u32,
    /// What stopped the next member.
    pub cause: Cause,
}

/// One application in one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct AppPartition {
    pub usage: Usage,
    /// The memory that the asks want, which the fair orders look at.
    pub pending_mb: i64,
    /// The classes of the asks that are neither parked nor wholly reserved.
    pub wanted: ClassCounts,
    /// Whether the application is parked because its user is over the user limit.
    pub is_over_user_limit: bool,
    /// The application's place in the tournament of its leaf.
    pub slot: Slot,
    /// Whether the application has changed since it was last published there.
    pub(super) is_stale: bool,
}

/// What an application's workers hold on each node, and how many they are.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeUsage(BTreeMap<NodeKey, (Resources, u32)>);

impl NodeUsage {
    pub fn on(&self, node: NodeKey) -> Option<&(Resources, u32)> {
        self.0.get(&node)
    }

    /// Counts one worker in or out.
    pub fn count(&mut self, node: NodeKey, size: &Resources, sign: i32) {
        let (held, count) = self.0.entry(node).or_default();
        *held += &size.times(sign.into());
        adjust(count, sign);
        if *count == 0 {
            self.0.remove(&node);
        }
    }
}

impl App {
    pub fn is_removed(&self) -> bool {
        self.phase == Phase::Removed
    }

    pub fn has_attempt(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Removed)
    }

    /// Whether the application counts against the limits on running applications.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::AwaitingMaster | Phase::Active)
    }

    /// What the application adds to the counts of its user and its queues.
    pub fn counts(&self) -> AppCounts {
        AppCounts {
            all: 1,
            admitted: (!self.is_removed()).into(),
            running: self.is_running().into(),
            active: (self.phase == Phase::Active).into(),
        }
    }

    pub fn usage(&self, partition: PartitionIndex) -> &Usage {
        &self.partitions[partition].usage
    }

    /// The partitions that the application asks for, with repeats.
    pub fn asked_partitions(&self) -> impl Iterator<Item = PartitionIndex> {
        let of_master = (!self.is_removed()).then_some(self.master_partition);
        self.asks.values().map(|ask| ask.partition).chain(of_master)
    }

    /// What the asks want of a partition. The sum wraps, as the leaf's running total does.
    pub fn pending(&self, partition: PartitionIndex) -> Resources {
        let mut sum = Resources::ZERO;
        for ask in self.asks.values().filter(|ask| ask.partition == partition) {
            sum.wrapping_add_assign(&ask.pending_beyond(0));
        }
        sum
    }

    /// Whether the application may be served, and wants something of a partition.
    pub fn is_asking(&self, partition: PartitionIndex) -> bool {
        let wants = |ask: &Ask| ask.partition == partition && ask.count > 0 && !ask.size.charge.is_zero();
        self.phase == Phase::Active && self.asks.values().any(wants)
    }

    /// What the master counts for against the limit on masters. An unmanaged one counts as a minimum allocation.
    pub fn master_charge<'a>(&'a self, config: &'a Config) -> &'a Resources {
        self.master_size.as_ref().map_or(&config.policy.sizing.minimum, |size| &size.charged)
    }

    /// The gang that the attempt waits for, once its master has a container.
    pub fn forming_gang(&self) -> Option<&Gang> {
        self.gang.as_deref().filter(|_| !self.asks.contains_key(&AskKey::Master))
    }

    /// The asks for workers, in the order in which they are served.
    pub fn worker_asks(&self) -> impl Iterator<Item = (AskKey, &Ask)> {
        self.asks.iter().filter(|(key, _)| key.is_worker()).map(|(&key, ask)| (key, ask))
    }

    pub fn workers_wanted(&self) -> u64 {
        self.worker_asks().map(|(_, ask)| u64::from(ask.count)).sum()
    }
}
