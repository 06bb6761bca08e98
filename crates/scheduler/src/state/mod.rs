//! Nodes, queues and applications, their books, and the events that change them.

mod admission;
mod apps;
mod ask;
mod asks;
mod books;
mod containers;
mod holdings;
mod labels;
mod line;
mod node_sizes;
mod nodes;
mod queues;
mod reload;
mod routing;
mod suspects;

use std::collections::BTreeMap;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, NodeId, Resources, Timestamp};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use apps::{App, Phase, User};
pub(crate) use ask::{Ask, AskKey, Purpose, Shape};
pub(crate) use books::{Books, Column};
pub(crate) use holdings::{Container, Fate, Holdings, Kind, Tenants};
pub(crate) use labels::{Partition, UNLABELLED};
pub(crate) use line::{Line, MasterKind, Turn};
pub(crate) use node_sizes::NodeSizes;
pub(crate) use nodes::Node;
pub(crate) use queues::{Lane, Member, Queue};

use crate::engine::{Agenda, Reservation, Watch};
use crate::index::{ClassTable, Offers, Tournament};
use crate::policy::{CapacityRules, DEFAULT_PARTITION, FairRules, JobOptions, Mode, Policy};
use crate::rules::{Arithmetic, ShapeKey};
use crate::tables::Interned;
use crate::{Decision, Hold};

slotmap::new_key_type! {
    pub(crate) struct NodeKey;
    pub(crate) struct QueueKey;
    pub(crate) struct AppKey;
    pub(crate) struct UserKey;
    pub(crate) struct ReservationKey;
}

/// An index into [`Scheduler::partitions`], and into everything that is kept per partition.
pub(crate) type Part = usize;

/// One cluster's queues, nodes and applications. See the [crate documentation](crate).
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(crate) policy: Policy,
    pub(crate) math: Arithmetic,
    pub(crate) epoch: u32,
    pub(crate) started: Timestamp,
    /// From then on, asks are measured against the nodes that have registered.
    pub(crate) started_up: Timestamp,
    pub(crate) now: Timestamp,
    pub(crate) hold: Option<Hold>,
    /// Numbers nodes, applications and reservations in their order of arrival.
    pub(crate) arrivals: u64,
    pub(crate) audits: u64,

    pub(crate) partitions: Vec<Partition>,
    pub(crate) nodes: SlotMap<NodeKey, Node>,
    pub(crate) node_keys: FxHashMap<NodeId, NodeKey>,
    /// The nodes behind each host, `host:port` and rack.
    pub(crate) places: FxHashMap<Arc<str>, Vec<NodeKey>>,
    /// Of all nodes, usable or not.
    pub(crate) node_sizes: NodeSizes,

    pub(crate) root: QueueKey,
    pub(crate) queues: SlotMap<QueueKey, Queue>,
    pub(crate) queue_keys: BTreeMap<Arc<str>, QueueKey>,
    /// How many lanes keep room for a large ask.
    pub(crate) rooms_held: u32,
    pub(crate) users: SlotMap<UserKey, User>,
    pub(crate) running_by_user: BTreeMap<Arc<str>, u32>,

    pub(crate) apps: SlotMap<AppKey, App>,
    pub(crate) app_keys: FxHashMap<ApplicationId, AppKey>,
    /// How many asks want at least one container.
    pub(crate) open_asks: u64,
    /// Restored containers of unknown applications, which take room on their node and in no queue.
    pub(crate) strays: BTreeMap<ContainerId, (NodeKey, Resources)>,
    pub(crate) reservations: SlotMap<ReservationKey, Reservation>,
    pub(crate) kinds: Interned<Kind>,
    /// What sizes were rounded to, under each maximum, since the nodes or the policy last changed.
    pub(crate) shapes: FxHashMap<ShapeKey, Arc<Shape>>,
    /// What most applications have for options, and share.
    pub(crate) no_options: Arc<JobOptions>,

    pub(crate) classes: ClassTable,
    pub(crate) offers: Offers<NodeKey>,
    /// Applications that would use idle nodes of a non-exclusive partition.
    pub(crate) borrowers: Tournament<AppKey>,
    /// Asks that found room only on nodes they cannot use.
    pub(crate) picky: BTreeMap<(AppKey, AskKey), Watch>,
    pub(crate) agenda: Agenda,
    pub(crate) decisions: Vec<Decision>,
}

impl Scheduler {
    /// `epoch` counts restarts of the ResourceManager, and goes into every container id.
    pub fn new(policy: Policy, epoch: u32, now: Timestamp) -> Self {
        let mut scheduler = Self {
            math: Arithmetic::of(&policy),
            started_up: now + policy.sizing.shrink_to_nodes_after,
            policy,
            epoch,
            started: now,
            now,
            hold: None,
            arrivals: 0,
            audits: 0,
            partitions: vec![Partition::new(DEFAULT_PARTITION, true)],
            nodes: SlotMap::default(),
            node_keys: FxHashMap::default(),
            places: FxHashMap::default(),
            node_sizes: NodeSizes::default(),
            root: QueueKey::default(),
            queues: SlotMap::default(),
            queue_keys: BTreeMap::new(),
            rooms_held: 0,
            users: SlotMap::default(),
            running_by_user: BTreeMap::new(),
            apps: SlotMap::default(),
            app_keys: FxHashMap::default(),
            open_asks: 0,
            strays: BTreeMap::new(),
            reservations: SlotMap::default(),
            kinds: Interned::default(),
            shapes: FxHashMap::default(),
            no_options: Arc::default(),
            classes: ClassTable::default(),
            offers: Offers::default(),
            borrowers: Tournament::default(),
            picky: BTreeMap::new(),
            agenda: Agenda::default(),
            decisions: Vec::new(),
        };
        scheduler.offers.add_partition();
        scheduler.install_tree();
        scheduler.refresh_limits();
        scheduler
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Nothing is granted or preempted until the hold is lifted with `None`.
    pub fn hold(&mut self, hold: Option<Hold>) {
        self.hold = hold;
    }

    pub fn held(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    pub(crate) fn capacity_rules(&self) -> Option<&CapacityRules> {
        match &self.policy.mode {
            Mode::Capacity(rules) => Some(rules),
            Mode::Fair(_) => None,
        }
    }

    pub(crate) fn fair_rules(&self) -> Option<&FairRules> {
        match &self.policy.mode {
            Mode::Capacity(_) => None,
            Mode::Fair(rules) => Some(rules),
        }
    }

    pub(crate) fn is_fair(&self) -> bool {
        self.fair_rules().is_some()
    }

    pub(crate) fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }
}

/// Counts `key` once more or once less, and forgets it at zero.
pub(crate) fn count<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K, by: i32) {
    let count = counts.entry(key.clone()).or_default();
    *count = count.saturating_add_signed(by);
    if *count == 0 {
        counts.remove(key);
    }
}
