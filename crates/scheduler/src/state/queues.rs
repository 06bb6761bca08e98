//! The queue tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use mohair_model::Resources;
use smallvec::SmallVec;

use super::{AppKey, Books, Line, MasterKind, Part, QueueKey, Scheduler, UserKey};
use crate::engine::{ParkedUser, Timer};
use crate::index::{ClassSet, Slot, Tournament};
use crate::policy::{Order, QueuePolicy, Share};
use crate::rules::UserRule;
use crate::tables::{PerPart, per_part};

/// How long an undeclared Fair queue may stay empty.
const FAIR_IDLE_MAX: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub parent: Option<QueueKey>,
    /// A leaf's users who are asking for more: the sum of their weights, and their number.
    pub active_weight: f64,
    pub active_users: u32,
    /// A copy from `settings`, which an allocation then has no need to read.
    pub order: Order,
    /// The largest container that its settings and the cluster's allow.
    pub container_max: Resources,
    pub lanes: PerPart<Lane>,

    pub path: Arc<str>,
    pub children: Vec<QueueKey>,
    /// Breaks ties among siblings.
    pub position: u64,
    /// With everything inherited filled in, and without its children.
    pub settings: Box<QueuePolicy>,
    pub made_on_demand: bool,
    /// Applications in the subtree, counting those that only have containers left.
    pub residents: u32,
    /// Those of them that have not been removed.
    pub admitted: u32,
    /// Those of them that count against `running_max`.
    pub running: u32,
    /// Those of them that may be granted containers.
    pub active: u32,

    /// A leaf's residents, by arrival.
    pub apps: BTreeMap<u64, AppKey>,
    /// Those that have asked for something while active. Any that no longer ask are dropped when next seen.
    pub askers: BTreeSet<AppKey>,
    /// A leaf's applications that wait for the limit on masters, in their turn.
    pub awaiting_master: Line<MasterKind>,
    pub users: BTreeMap<Arc<str>, UserKey>,
}

/// One queue in one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lane {
    pub books: Books,
    pub slot: Slot,
    pub accessible: bool,
    /// Whether it or an ancestor has a `limit`, or is not `accessible`.
    pub is_restricted: bool,
    /// It is a leaf that has changed since its ancestors last heard.
    pub is_stale: bool,
    /// Whether all of its active users are among `parked_users`.
    pub all_users_parked: bool,
    /// The sum of its users' dominant shares, and the changes since it was last added up afresh.
    pub user_shares: f32,
    pub user_share_changes: u32,
    /// What a leaf's active users hold.
    pub active_use: Resources,
    /// Its users who are over their limit and have applications parked.
    pub parked_users: SmallVec<[ParkedUser; 2]>,
    /// What a leaf's applications ask for.
    pub pending: Resources,
    /// The sizes that may pass through it. Kept up only while something waits.
    pub admits: ClassSet,
    /// The children or applications that want something.
    pub waiting: Tournament<Member>,
    pub user_rule: Option<UserRule>,
    pub maximum: Resources,

    /// The maximum where it binds more tightly than the nodes or the parent do, and unbounded elsewhere.
    pub limit: Option<Resources>,
    /// Room below the maximum that is kept for a large ask, until anything changes in the subtree.
    pub held_for: Option<Box<(AppKey, Resources)>>,
    pub guarantee: Resources,
    /// The guarantee as a fraction of the partition: Hadoop's absolute capacity.
    pub fraction: f32,
    /// The same for the maximum, if only percentages lead to it.
    pub maximum_fraction: Option<f32>,
    /// Fair's instantaneous share, among the queues that run something.
    pub fair_share: Resources,
    /// Fair's steady share, among all queues.
    pub steady_share: Resources,
    /// Under Fair: memory used and wanted, within the maximum.
    pub demand_mb: i64,
    pub children_demand_mb: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Member {
    Queue(QueueKey),
    App(AppKey),
}

impl Queue {
    pub fn is_leaf(&self) -> bool {
        !self.settings.declared_parent
    }
}

impl Scheduler {
    /// A queue and then its ancestors.
    pub(crate) fn lineage(&self, queue: QueueKey) -> impl Iterator<Item = QueueKey> {
        std::iter::successors(Some(queue), |&queue| self.queues[queue].parent)
    }

    /// Changes a queue and each of its ancestors.
    pub(crate) fn update_lineage(&mut self, queue: QueueKey, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(queue);
        while let Some(key) = next {
            let queue = &mut self.queues[key];
            change(queue);
            next = queue.parent;
        }
    }

    /// Every queue, each before its subtree.
    pub(crate) fn tree_order(&self) -> Vec<QueueKey> {
        let (mut order, mut stack) = (Vec::with_capacity(self.queues.len()), vec![self.root]);
        while let Some(queue) = stack.pop() {
            order.push(queue);
            stack.extend(self.queues[queue].children.iter().rev());
        }
        order
    }

    /// The lanes of a queue and then of its ancestors.
    pub(crate) fn lanes_above(&self, queue: QueueKey, part: Part) -> impl Iterator<Item = &Lane> {
        let queues =
            std::iter::successors(Some(&self.queues[queue]), |queue| Some(&self.queues[queue.parent?]));
        queues.map(move |queue| &queue.lanes[part])
    }

    pub(crate) fn lane(&self, queue: QueueKey, part: Part) -> &Lane {
        &self.queues[queue].lanes[part]
    }

    pub(crate) fn share(&self, queue: QueueKey, part: Part) -> Option<&Share> {
        self.queues[queue].settings.shares.get(&*self.partitions[part].label)
    }

    /// Gives the queue `name` under `parent` these settings, and makes it if it is missing.
    pub(super) fn install_queue(
        &mut self,
        parent: Option<QueueKey>,
        name: &str,
        given: &QueuePolicy,
    ) -> QueueKey {
        let declared_parent = !given.is_leaf() || parent.is_none();
        let mut settings =
            QueuePolicy { name: name.to_owned(), children: Vec::new(), declared_parent, ..given.clone() };
        let mut path = Arc::from(name);
        if let Some(above) = parent.map(|parent| &self.queues[parent]) {
            path = format!("{}.{name}", above.path).into();
            settings.inherit(&above.settings);
            if self.is_fair() && above.settings.preemptable == Some(false) {
                settings.preemptable = Some(false);
            }
        }
        self.agenda.limits = true;
        let key = match self.queue_keys.get(&path) {
            Some(&key) => {
                (self.queues[key].order, *self.queues[key].settings) = (settings.order, settings);
                key
            }
            None => self.insert_queue(path, parent, settings),
        };
        self.queues[key].made_on_demand = false;
        self.queues[key].container_max = self.configured_container_max(Some(key));
        key
    }

    fn insert_queue(&mut self, path: Arc<str>, parent: Option<QueueKey>, settings: QueuePolicy) -> QueueKey {
        let key = self.queues.insert(Queue {
            path: path.clone(),
            parent,
            children: Vec::new(),
            position: 0,
            order: settings.order,
            settings: Box::new(settings),
            made_on_demand: false,
            container_max: Resources::ZERO,
            lanes: per_part(self.partitions.len()),
            residents: 0,
            admitted: 0,
            running: 0,
            active: 0,
            apps: BTreeMap::new(),
            askers: BTreeSet::new(),
            awaiting_master: Line::default(),
            users: BTreeMap::new(),
            active_users: 0,
            active_weight: 0.0,
        });
        self.queue_keys.insert(path, key);
        if let Some(parent) = parent {
            self.queues[parent].children.push(key);
        }
        key
    }

    /// Removes a queue that has no residents and no children.
    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get(key) else { return };
        self.queue_keys.remove(&queue.path);
        if let Some(parent) = queue.parent {
            self.queues[parent].children.retain(|&child| child != key);
        }
        self.queues.remove(key);
        self.agenda.limits = true;
    }

    /// Starts the countdown for a queue made on demand that has just become empty.
    pub(super) fn expire_later(&mut self, key: QueueKey) {
        let queue = &self.queues[key];
        let Some(parent) = queue.parent.filter(|_| queue.made_on_demand && queue.residents == 0) else {
            return;
        };
        let configured = self.queues[parent].settings.on_demand.as_ref().and_then(|rules| rules.idle_max);
        if let Some(idle_max) = configured.or(self.is_fair().then_some(FAIR_IDLE_MAX)) {
            self.agenda.start_timer(Timer::IdleQueue(key), idle_max);
        }
    }

    /// Removes a queue made on demand if it is empty, and then likewise its ancestors.
    pub(crate) fn remove_if_idle(&mut self, key: QueueKey) {
        let is_idle =
            |queue: &&Queue| queue.made_on_demand && queue.residents == 0 && queue.children.is_empty();
        let mut next = Some(key);
        while let Some((key, queue)) = next.and_then(|key| Some((key, self.queues.get(key).filter(is_idle)?)))
        {
            next = queue.parent;
            self.remove_queue(key);
        }
    }
}
