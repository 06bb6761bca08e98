//! The table of applications: their queues, their phases and their usage.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerId, ContainerSize, Resources};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::app::{App, Gang, NodeUsage, Phase};
use super::ask::{AskKey, LocalityLevel};
use super::pending::PendingApps;
use super::small_map::SmallMap;
use crate::counters::{adjust_entry, signed};
use crate::index::{Class, ClassCounts, ClassTable, Slot, Tournament};
use crate::keys::{AppKey, NodeKey, PartitionIndex, QueueKey, per_partition};
use crate::policy::JobOptions;
use crate::queues::QueueTree;
use crate::usage::UsageKind;
use crate::{AttemptSpec, Submission};

/// Every application, with its asks and its usage.
///
/// Read an application with `apps[key]`. Whatever an application has also counts for its user and its queues,
/// so the methods that change one take the [`QueueTree`] and keep its totals right. This file keeps queues,
/// phases and usage, `asks` keeps the asks, and `parking` keeps what cannot be served for now.
#[derive(Clone, Debug)]
pub(crate) struct Applications {
    pub(super) apps: SlotMap<AppKey, App>,
    by_id: FxHashMap<ApplicationId, AppKey>,
    /// How many applications each user has. They all share the key's copy of the name, which every grant clones.
    all_by_user: BTreeMap<Arc<str>, u32>,
    running_by_user: BTreeMap<Arc<str>, u32>,
    pending: PendingApps,
    arrivals: u64,
    /// The options of an application without tags or defaults, which most applications share.
    no_options: Arc<JobOptions>,
    pub(super) partition_count: usize,

    /// How many asks want at least one container.
    pub(super) open_asks: u32,
    pub(super) classes: ClassTable,
    /// The applications whose entry in their leaf's tournament is out of date. Some may have been removed since.
    pub(super) stale: Vec<(AppKey, PartitionIndex)>,
    /// The applications that would use idle nodes of the partitions that lend.
    pub(super) borrowers: Tournament<AppKey>,

    /// For each leaf, the applications that have asked for something while active. An application that no longer
    /// asks is dropped when the list is next read.
    pub(super) askers: BTreeMap<QueueKey, BTreeSet<AppKey>>,
    /// The asks that found room only on nodes that they cannot use.
    pub(super) parked_asks: BTreeMap<(AppKey, AskKey), ParkedAsk>,
    /// The applications that no index can wake, and that try again whenever room is freed.
    pub(super) retry_on_release: BTreeSet<AppKey>,
}

/// What a parked ask waits for. It rules out most nodes without a look at the ask itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct ParkedAsk {
    pub class: Class,
    pub level: LocalityLevel,
    /// A Bloom filter of the places that the ask would take.
    pub places: u128,
}

/// What admission has decided about a submission.
#[derive(Debug)]
pub(crate) struct Vetted {
    pub leaf: QueueKey,
    pub priority: i32,
    pub tagged: JobOptions,
    pub master_size: Option<ContainerSize>,
    pub master_partition: PartitionIndex,
}

impl Index<AppKey> for Applications {
    type Output = App;

    fn index(&self, key: AppKey) -> &App {
        &self.apps[key]
    }
}

/// Look-ups.
impl Applications {
    pub fn new() -> Self {
        Self {
            apps: SlotMap::default(),
            by_id: FxHashMap::default(),
            all_by_user: BTreeMap::new(),
            running_by_user: BTreeMap::new(),
            pending: PendingApps::default(),
            arrivals: 0,
            no_options: Arc::default(),
            partition_count: 1,
            open_asks: 0,
            classes: ClassTable::default(),
            stale: Vec::new(),
            borrowers: Tournament::default(),
            askers: BTreeMap::new(),
            parked_asks: BTreeMap::new(),
            retry_on_release: BTreeSet::new(),
        }
    }

    pub fn get(&self, key: AppKey) -> Option<&App> {
        self.apps.get(key)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &App> + Clone {
        self.apps.values()
    }

    /// Finds an application, even a removed one whose containers have yet to be released.
    pub fn find(&self, id: ApplicationId) -> Option<AppKey> {
        self.by_id.get(&id).copied()
    }

    /// Finds an application that has not been removed.
    pub fn find_live(&self, id: ApplicationId) -> Option<AppKey> {
        self.find(id).filter(|&key| !self.apps[key].is_removed())
    }

    /// Finds the application whose current attempt this is.
    pub fn find_attempt(&self, attempt: AttemptId) -> Option<AppKey> {
        self.find(attempt.application)
            .filter(|&key| self.apps[key].has_attempt() && self.apps[key].attempt == attempt)
    }

    /// How many applications each user runs, in all queues together.
    pub fn running_by_user(&self) -> &BTreeMap<Arc<str>, u32> {
        &self.running_by_user
    }

    pub fn pending(&self) -> &PendingApps {
        &self.pending
    }

    /// Gives access to the notes of what has changed. Only a change of phase alters who waits.
    pub fn pending_mut(&mut self) -> &mut PendingApps {
        &mut self.pending
    }
}

/// Entering and leaving queues.
impl Applications {
    pub fn add(&mut self, queues: &mut QueueTree, submission: &Submission, vetted: Vetted) {
        self.arrivals += 1;
        let tagged =
            if vetted.tagged == *self.no_options { self.no_options.clone() } else { Arc::new(vetted.tagged) };
        let known_name =
            self.all_by_user.get_key_value(submission.user.as_str()).map(|(name, _)| name.clone());
        let user_name = known_name.unwrap_or_else(|| submission.user.as_str().into());
        adjust_entry(&mut self.all_by_user, &user_name, 1);
        let key = self.apps.insert_with_key(|key| App {
            key,
            user: queues.add_app(vetted.leaf, key, self.arrivals, &user_name),
            leaf: vetted.leaf,
            phase: Phase::Idle,
            priority: vetted.priority,
            options: tagged.clone(),
            gang: None,
            asks: SmallMap::new(),
            open_asks: 0,
            increases: 0,
            partitions: per_partition(self.partition_count),
            attempt: submission.id.attempt(0),
            blacklist: BTreeSet::new(),
            id: submission.id,
            arrival: self.arrivals,
            master_partition: vetted.master_partition,
            master_size: vetted.master_size.map(Arc::new),
            label: submission.label.clone(),
            user_name,
            groups: submission.groups.clone(),
            node_usage: NodeUsage::default(),
            tagged,
            last_sequence: 0,
            places_max: 0,
            is_asker: false,
            borrowing: ClassCounts::default(),
            borrowing_slot: Slot::default(),
        });
        self.by_id.insert(submission.id, key);
        self.count_in_queue(queues, key, 1);
        self.adopt_queue_defaults(queues, key, std::iter::empty());
        self.reconsider(queues, key);
    }

    /// Forgets an application that has no asks and no containers.
    pub fn remove(&mut self, queues: &mut QueueTree, key: AppKey) {
        self.leave_queue(queues, key);
        self.by_id.remove(&self.apps[key].id);
        adjust_entry(&mut self.all_by_user, &self.apps[key].user_name, -1);
        self.apps.remove(key);
    }

    /// Moves an application that has no reservations, with all its usage and asks.
    pub fn move_to(&mut self, queues: &mut QueueTree, key: AppKey, leaf: QueueKey) {
        self.leave_queue(queues, key);
        let app = &mut self.apps[key];
        app.leaf = leaf;
        app.user = queues.add_app(leaf, key, app.arrival, &app.user_name);
        self.count_in_queue(queues, key, 1);
        self.reconsider(queues, key);
    }

    fn leave_queue(&mut self, queues: &mut QueueTree, key: AppKey) {
        self.count_in_queue(queues, key, -1);
        self.remove_asker(key);
        let app = &mut self.apps[key];
        self.borrowers.leave(&mut app.borrowing_slot);
        for (partition, own) in app.partitions.iter_mut().enumerate() {
            own.is_over_user_limit = false;
            queues.publish_app(app.leaf, partition, key, &mut own.slot, None);
        }
        queues.remove_app(app.leaf, key, app.arrival, &app.user_name);
    }

    /// Adds all that an application has to the totals of its user and its queues, or takes it away.
    fn count_in_queue(&mut self, queues: &mut QueueTree, key: AppKey, sign: i32) {
        self.count_phase(queues, key, sign);
        let app = &self.apps[key];
        queues.count_open_asks(app.user, app.open_asks as i32 * sign);
        for (partition, own) in app.partitions.iter().enumerate() {
            for kind in UsageKind::ALL {
                queues.charge(app.user, partition, kind, &signed(&own.usage[kind], sign));
            }
            queues.add_pending(app.leaf, partition, &signed(&app.pending(partition), sign));
        }
        if app.is_running() {
            self.note_running_changed(queues, app.leaf, sign < 0);
        }
        self.update_activity(queues, key);
    }

    /// Works out an application's options again, after its queue or that queue's settings have changed.
    /// `workers` gives the node and the size of each of its workers, and is read only under a node limit.
    pub fn adopt_queue_defaults<'a>(
        &mut self,
        queues: &QueueTree,
        key: AppKey,
        workers: impl Iterator<Item = (NodeKey, &'a Resources)>,
    ) {
        let app = &mut self.apps[key];
        let defaults = &queues[app.leaf].settings.job_options;
        app.options = app.tagged.clone();
        if *defaults != *self.no_options {
            Arc::make_mut(&mut app.options).inherit(defaults);
        }
        app.node_usage = NodeUsage::default();
        if app.options.limits_nodes() {
            workers.for_each(|(node, size)| app.node_usage.count(node, size, 1));
        }
    }

    /// Has every queued attempt tried again, after a reload.
    pub fn reconsider_queued(&mut self) {
        self.pending.note_running_limit_eased();
    }

    /// Notes a change to an application that could let any of its asks go ahead, or change its turn.
    pub fn reconsider(&mut self, queues: &mut QueueTree, key: AppKey) {
        let app = &self.apps[key];
        (0..self.partition_count).for_each(|partition| queues.unblock_headroom(app.leaf, partition));
        queues.note_limit_eased();
        self.pending.note_leaf_changed(app.leaf, app.has_attempt());
        self.pending.note_queued(key);
        self.unpark(queues, key);
        self.mark_all_stale(key);
    }

    pub fn set_priority(&mut self, queues: &mut QueueTree, key: AppKey, priority: i32) {
        self.count_phase(queues, key, -1);
        self.apps[key].priority = priority;
        self.count_phase(queues, key, 1);
        self.reconsider(queues, key);
    }
}

/// Attempts and phases.
impl Applications {
    /// Makes `spec` the current attempt of an idle application. The `workers` that still run count toward its
    /// gang, if the attempt takes them over.
    pub fn begin_attempt(&mut self, key: AppKey, spec: &AttemptSpec, workers: u32) {
        let app = &mut self.apps[key];
        app.attempt = spec.id;
        // Container number 1 means the master, even in a new epoch, so a resumed attempt must not use it again.
        app.last_sequence = i64::from(spec.resumed);
        let kept = if spec.keeps_containers || spec.resumed { workers } else { 0 };
        let missing = app.options.gang.as_ref().map_or(0, |gang| gang.value.saturating_sub(kept));
        app.gang = (missing > 0).then(|| Box::new(Gang { size: missing, parked: false, last_try: None }));
    }

    /// Ends the attempt of an application whose asks have been closed, and leaves it in `phase`.
    pub fn end_attempt(&mut self, queues: &mut QueueTree, key: AppKey, phase: Phase) {
        self.set_phase(queues, key, phase);
        self.apps[key].blacklist.clear();
        self.apps[key].gang = None;
    }

    pub fn set_phase(&mut self, queues: &mut QueueTree, key: AppKey, phase: Phase) {
        let was_running = self.apps[key].is_running();
        self.count_phase(queues, key, -1);
        self.apps[key].phase = phase;
        self.count_phase(queues, key, 1);
        self.update_master_charge(queues, key);
        self.update_activity(queues, key);
        self.mark_all_stale(key);
        if was_running != self.apps[key].is_running() {
            self.note_running_changed(queues, self.apps[key].leaf, was_running);
        }
        if phase == Phase::Queued {
            self.pending.note_queued(key);
        }
    }

    /// Counts an application in or out of everything that depends on its phase.
    fn count_phase(&mut self, queues: &mut QueueTree, key: AppKey, sign: i32) {
        let app = &self.apps[key];
        queues.count_apps(app.user, app.counts(), sign);
        self.pending.count(app, sign);
        if app.is_running() {
            adjust_entry(&mut self.running_by_user, &app.user_name, sign);
        }
    }

    fn note_running_changed(&mut self, queues: &mut QueueTree, leaf: QueueKey, has_stopped: bool) {
        queues.note_running_changed(leaf, has_stopped);
        self.pending.note_leaf_changed(leaf, has_stopped);
        if has_stopped {
            self.pending.note_running_limit_eased();
        }
    }

    /// Notes that the master has its container, so that the application's other asks and its gang may go ahead.
    pub fn note_master_granted(&mut self, queues: &mut QueueTree, key: AppKey) {
        // Until now the blacklist held the nodes that the master was to avoid.
        self.apps[key].blacklist.clear();
        self.update_master_charge(queues, key);
        self.unpark(queues, key);
        self.mark_all_stale(key);
    }

    fn update_master_charge(&mut self, queues: &mut QueueTree, key: AppKey) {
        let app = &self.apps[key];
        let config = queues.config();
        let has_container = app.master_size.is_some() && !app.asks.contains_key(&AskKey::Master);
        let is_charged =
            app.phase == Phase::Active && (has_container || !config.conventions.charges_master_at_grant);
        let due = if is_charged { app.master_charge(config) } else { &Resources::ZERO };
        let change = due - &app.usage(app.master_partition)[UsageKind::Masters];
        if !change.is_zero() {
            self.pending.note_leaf_changed(app.leaf, !is_charged);
            self.charge(queues, key, app.master_partition, UsageKind::Masters, &change);
        }
    }
}

/// Usage.
impl Applications {
    /// Adds `amount`, which may be negative, to an application, its user and its queues.
    pub fn charge(
        &mut self,
        queues: &mut QueueTree,
        key: AppKey,
        partition: PartitionIndex,
        kind: UsageKind,
        amount: &Resources,
    ) {
        let app = &mut self.apps[key];
        app.partitions[partition].usage.add(kind, amount);
        queues.charge(app.user, partition, kind, amount);
        // An application without an open ask has no rank to update, but its queues may have one.
        if app.open_asks > 0 {
            self.mark_stale(key, partition)
        } else {
            queues.mark_stale(app.leaf, partition)
        }
    }

    /// Counts a worker in or out of what its application holds on a node.
    pub fn count_worker(&mut self, key: AppKey, node: NodeKey, size: &Resources, sign: i32) {
        let app = &mut self.apps[key];
        if app.options.limits_nodes() {
            app.node_usage.count(node, size, sign);
        }
    }

    pub fn next_container_id(&mut self, key: AppKey, epoch: u32) -> ContainerId {
        let app = &mut self.apps[key];
        app.last_sequence += 1;
        app.attempt.container(epoch, app.last_sequence)
    }

    /// Makes sure that the id of a restored container is not issued again.
    pub fn skip_container_id(&mut self, key: AppKey, epoch: u32, id: ContainerId) {
        let app = &mut self.apps[key];
        if id.attempt == app.attempt && id.epoch() == i64::from(epoch) {
            app.last_sequence = app.last_sequence.max(id.sequence());
        }
    }
}
