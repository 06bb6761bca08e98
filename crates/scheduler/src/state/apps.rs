//! Applications and their attempts, from admission until their last container is released.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerSize, Resources, Timestamp};
use smallvec::SmallVec;

use super::{
    AppKey, Ask, AskKey, Books, Column, Fate, Holdings, Node, NodeKey, Part, QueueKey, ReservationKey,
    Scheduler, Turn, UNLABELLED, UserKey, count,
};
use crate::index::{Slot, Tally};
use crate::policy::JobOptions;
use crate::tables::{PerPart, per_part};
use crate::{AttemptSpec, Cause, Submission};

#[derive(Clone, Debug)]
pub(crate) struct App {
    pub containers: Holdings,
    pub user: UserKey,
    pub leaf: QueueKey,
    /// The options in force: `tagged`, with its queue's defaults added.
    pub options: Arc<JobOptions>,
    /// Set until the gang has been granted.
    pub gang: Option<Box<Gang>>,
    /// How many of its asks want at least one container.
    pub open_asks: u32,
    /// How many of them would enlarge a container.
    pub growths: u32,
    pub seats: PerPart<Seat>,
    pub phase: Phase,

    /// Whether it is among its leaf's `askers`.
    pub is_asker: bool,
    pub priority: i32,
    pub asks: BTreeMap<AskKey, Ask>,
    /// No fewer than the hosts and racks that they name.
    pub places_max: usize,
    pub attempt: AttemptId,
    pub containers_issued: i64,
    pub reservations: Vec<ReservationKey>,
    pub blacklist: BTreeSet<Arc<str>>,
    pub id: ApplicationId,
    pub arrival: u64,
    /// The partition that its master is charged to.
    pub home: Part,
    pub label: Option<String>,

    pub user_name: Arc<str>,
    pub groups: Vec<String>,
    pub tagged: Arc<JobOptions>,
    /// `None` for an unmanaged master.
    pub master_size: Option<Box<ContainerSize>>,
    /// What its workers hold on each node, and how many they are. Kept only under a node limit.
    pub per_node: BTreeMap<NodeKey, (Resources, u32)>,
    /// The sizes it would run on borrowed nodes. Kept only once there are labels.
    pub borrowing: Tally,
    pub borrowing_slot: Slot,
    /// Under Fair: since when it has been below its share, and its queue below its minimum.
    pub below_share_since: Option<Timestamp>,
    pub below_minimum_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Admitted, with no attempt.
    Idle,
    /// Behind a limit on running applications.
    Queued,
    /// Behind the limit on masters.
    AwaitingMaster,
    Active,
    /// Gone, except for containers that have yet to be released.
    Removed,
}

#[derive(Clone, Debug)]
pub(crate) struct Gang {
    /// How many containers must start together.
    pub size: u32,
    /// It did not fit when last tried, and nothing has been freed since.
    pub parked: bool,
    /// How many members fitted then, and what stopped the next.
    pub last_try: Option<(u32, Cause)>,
}

/// One application in one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    pub books: Books,
    /// The memory that its asks want, which Fair's orders look at.
    pub pending_mb: i64,
    /// The sizes of its asks that are neither parked nor wholly reserved.
    pub wanted: Tally,
    pub over_user_limit: bool,
    pub is_stale: bool,
    pub slot: Slot,
}

/// One user in one leaf.
#[derive(Clone, Debug)]
pub(crate) struct User {
    pub weight: f32,
    pub residents: u32,
    pub admitted: u32,
    pub active_apps: u32,
    pub open_asks: u32,
    /// Asking for more, with an application that may be served.
    pub is_active: bool,
    pub seats: PerPart<UserSeat>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct UserSeat {
    pub books: Books,
    /// Their dominant share of the partition.
    pub share: f32,
    pub parked: SmallVec<[AppKey; 2]>,
}

impl App {
    pub fn new(submission: &Submission, tagged: Arc<JobOptions>, arrival: u64, partitions: usize) -> Self {
        Self {
            id: submission.id,
            arrival,
            user_name: submission.user.as_str().into(),
            groups: submission.groups.clone(),
            user: UserKey::default(),
            leaf: QueueKey::default(),
            priority: submission.priority.unwrap_or(0),
            label: submission.label.clone(),
            options: tagged.clone(),
            tagged,
            master_size: None,
            home: UNLABELLED,
            phase: Phase::Idle,
            attempt: submission.id.attempt(0),
            containers_issued: 0,
            asks: BTreeMap::new(),
            open_asks: 0,
            places_max: 0,
            growths: 0,
            is_asker: false,
            blacklist: BTreeSet::new(),
            gang: None,
            containers: Holdings::default(),
            per_node: BTreeMap::new(),
            reservations: Vec::new(),
            seats: per_part(partitions),
            borrowing: Tally::default(),
            borrowing_slot: Slot::default(),
            below_share_since: None,
            below_minimum_since: None,
        }
    }

    pub fn is_removed(&self) -> bool {
        self.phase == Phase::Removed
    }

    pub fn has_attempt(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Removed)
    }

    /// Whether it counts against the limits on running applications.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::AwaitingMaster | Phase::Active)
    }

    /// The partitions that it asks for, with repeats.
    pub fn partitions(&self) -> impl Iterator<Item = Part> {
        self.asks.values().map(|ask| ask.partition).chain((!self.is_removed()).then_some(self.home))
    }

    /// What its asks want of a partition.
    pub fn pending(&self, part: Part) -> Resources {
        let asks = self.asks.values().filter(|ask| ask.partition == part);
        asks.fold(Resources::ZERO, |sum, ask| &sum + &ask.pending_beyond(0))
    }

    /// Whether it may be served, and wants something of a partition.
    pub fn is_asking(&self, part: Part) -> bool {
        let wants = |ask: &Ask| ask.partition == part && ask.count > 0 && !ask.shape.charge.is_zero();
        self.phase == Phase::Active && self.asks.values().any(wants)
    }

    pub fn count_borrowing(&mut self) {
        self.borrowing = Tally::default();
        for (_, ask) in self.asks.iter().filter(|&(&key, ask)| ask.would_borrow(key)) {
            self.borrowing.change(ask.class, 1);
        }
    }

    /// The gang, once the master is out of its way.
    pub fn forming_gang(&self) -> Option<&Gang> {
        self.gang.as_deref().filter(|_| !self.asks.contains_key(&AskKey::MASTER))
    }
}

impl Scheduler {
    /// Starts an attempt, ending the one before. Its master's container is the first that it is granted.
    pub fn start_attempt(&mut self, spec: &AttemptSpec) {
        let Some(key) = self.live_app(spec.id.application) else { return };
        self.stop_attempt(key, Phase::Idle);
        let containers = self.containers_of(&self.apps[key]);
        let workers =
            containers.iter().filter(|(_, it)| !it.is_master && it.fate == Fate::Running).count() as u32;
        let app = &mut self.apps[key];
        app.attempt = spec.id;
        // Number 1 means the master, even in a new epoch.
        app.containers_issued = i64::from(spec.resumed);
        let kept = if spec.keeps_containers || spec.resumed { workers } else { 0 };
        let missing = app.options.gang.as_ref().map_or(0, |gang| gang.value.saturating_sub(kept));
        app.gang = (missing > 0).then(|| Box::new(Gang { size: missing, parked: false, last_try: None }));
        if spec.resumed {
            return self.set_phase(key, Phase::Active);
        }
        if let Some(size) = app.master_size.as_deref().cloned() {
            let (home, need) = (app.home, self.math.counted(&size.charged));
            let could_hold = |node: &Node| {
                let is_other = node.takes_containers() && !spec.avoid.contains(&node.id);
                is_other && node.partition == home && need.fits_in(&node.capacity)
            };
            if !spec.avoid.is_empty() && self.nodes.values().any(could_hold) {
                self.apps[key].blacklist = spec.avoid.iter().map(|node| node.to_string().into()).collect();
            }
            self.open_ask(key, AskKey::MASTER, size, home);
            self.edit_ask(key, AskKey::MASTER, |ask| ask.count = 1);
        }
        self.set_phase(key, Phase::Queued);
        self.agenda.newly_queued.push(key);
    }

    /// Drops an attempt's asks. Its containers stay charged until they are released.
    pub fn end_attempt(&mut self, attempt: AttemptId) {
        if let Some(key) = self.live_app(attempt.application).filter(|&key| self.apps[key].attempt == attempt)
        {
            self.stop_attempt(key, Phase::Idle);
        }
    }

    /// Takes an application out of its queue. Its containers stay charged until they are released.
    pub fn remove_application(&mut self, id: ApplicationId) {
        if let Some(key) = self.live_app(id) {
            self.stop_attempt(key, Phase::Removed);
            self.forget_if_done(key);
        }
    }

    fn stop_attempt(&mut self, key: AppKey, phase: Phase) {
        self.cancel_reservations_of(key);
        while let Some((&ask, _)) = self.apps[key].asks.first_key_value() {
            self.close_ask(key, ask);
        }
        self.set_phase(key, phase);
        let app = &mut self.apps[key];
        app.blacklist.clear();
        (app.gang, app.below_share_since, app.below_minimum_since) = (None, None, None);
    }

    pub(super) fn forget_if_done(&mut self, key: AppKey) {
        if self.apps[key].is_removed() && self.apps[key].containers.is_empty() {
            self.leave_queue(key);
            self.app_keys.remove(&self.apps[key].id);
            self.apps.remove(key);
        }
    }

    pub(crate) fn set_phase(&mut self, key: AppKey, phase: Phase) {
        let app = &self.apps[key];
        let (leaf, was_running) = (app.leaf, app.is_running());
        self.enlist(key, -1);
        self.apps[key].phase = phase;
        self.enlist(key, 1);
        self.charge_master(key);
        self.update_activity(key);
        self.mark_seats_stale(key);
        if was_running != self.apps[key].is_running() {
            self.running_changed(leaf, was_running);
        }
    }

    /// Capacity charges a master from activation, even an unmanaged one. Fair does so once it has its container.
    pub(crate) fn charge_master(&mut self, key: AppKey) {
        let app = &self.apps[key];
        let is_charged = app.phase == Phase::Active
            && !(self.is_fair() && (app.master_size.is_none() || app.asks.contains_key(&AskKey::MASTER)));
        let due = if is_charged { self.master_charge(app) } else { Resources::ZERO };
        let (home, change) = (app.home, &due - &app.seats[app.home].books[Column::Masters]);
        if !change.is_zero() {
            self.post(key, home, Column::Masters, &change);
            self.mark_leaf_changed(self.apps[key].leaf, !is_charged);
        }
    }

    pub(crate) fn master_charge(&self, app: &App) -> Resources {
        app.master_size.as_ref().map_or(&self.policy.sizing.minimum, |size| &size.charged).clone()
    }

    /// Counts an application in or out of everything that depends on its phase.
    pub(super) fn enlist(&mut self, key: AppKey, sign: i32) {
        let app = &self.apps[key];
        let add =
            |count: &mut u32, applies: bool| *count = count.saturating_add_signed(i32::from(applies) * sign);
        let (phase, is_running, leaf) = (app.phase, app.is_running(), app.leaf);
        let user = &mut self.users[app.user];
        add(&mut user.admitted, phase != Phase::Removed);
        add(&mut user.active_apps, phase == Phase::Active);
        if is_running {
            count(&mut self.running_by_user, &app.user_name, sign);
        }
        match phase {
            Phase::Queued => self.agenda.queued.count(leaf, Turn::of(key, app), sign),
            Phase::AwaitingMaster => {
                let kind = (app.home, app.master_size.as_ref().map(|size| size.charged.clone()));
                self.queues[leaf].awaiting_master.count(kind, Turn::of(key, app), sign);
            }
            Phase::Idle | Phase::Active | Phase::Removed => {}
        }
        self.update_lineage(leaf, |queue| {
            add(&mut queue.admitted, phase != Phase::Removed);
            add(&mut queue.running, is_running);
            add(&mut queue.active, phase == Phase::Active);
        });
    }

    pub(super) fn enter_queue(&mut self, key: AppKey, leaf: QueueKey) {
        let (app, queue) = (&mut self.apps[key], &mut self.queues[leaf]);
        app.leaf = leaf;
        app.user = *queue.users.entry(app.user_name.clone()).or_insert_with(|| {
            let weights = queue.settings.users.as_ref().map(|users| &users.weights);
            let weight = weights.and_then(|weights| weights.get(&*app.user_name)).copied().unwrap_or(1.0);
            self.users.insert(User {
                weight,
                residents: 0,
                admitted: 0,
                active_apps: 0,
                open_asks: 0,
                is_active: false,
                seats: per_part(self.partitions.len()),
            })
        });
        queue.apps.insert(app.arrival, key);
        self.reside(key, 1);
        self.adopt_queue_defaults(key);
        self.reconsider(key);
    }

    pub(super) fn leave_queue(&mut self, key: AppKey) {
        self.reside(key, -1);
        let app = &mut self.apps[key];
        let (leaf, user) = (app.leaf, app.user);
        let queue = &mut self.queues[leaf];
        queue.apps.remove(&app.arrival);
        queue.askers.remove(&key);
        app.is_asker = false;
        self.borrowers.leave(&mut app.borrowing_slot);
        for (part, seat) in app.seats.iter_mut().enumerate() {
            let (lane, parked) = (&mut queue.lanes[part], &mut self.users[user].seats[part].parked);
            lane.waiting.leave(&mut seat.slot);
            seat.over_user_limit = false;
            parked.retain(|other| *other != key);
            if parked.is_empty() {
                lane.forget_parked(user);
            }
        }
        if self.users[user].residents == 0 {
            queue.users.remove(&app.user_name);
            self.users.remove(user);
        }
        // The leaf may be removed before the next call.
        for part in 0..self.partitions.len() {
            self.wake_users(leaf, part);
            self.publish_lineage(leaf, part);
        }
        self.expire_later(leaf);
    }

    /// Adds all that an application has to its user's and its queues' totals, or takes it away.
    fn reside(&mut self, key: AppKey, sign: i32) {
        let app = &self.apps[key];
        let (leaf, is_running, user) = (app.leaf, app.is_running(), &mut self.users[app.user]);
        user.residents = user.residents.saturating_add_signed(sign);
        user.open_asks = user.open_asks.saturating_add_signed(app.open_asks as i32 * sign);
        self.update_lineage(leaf, |queue| queue.residents = queue.residents.saturating_add_signed(sign));
        self.enlist(key, sign);
        for part in 0..self.partitions.len() {
            for column in Column::ALL {
                let amount = self.apps[key].seats[part].books[column].times(sign.into());
                self.post_above(leaf, self.apps[key].user, part, column, &amount);
            }
            self.post_pending_above(leaf, part, &self.apps[key].pending(part).times(sign.into()));
        }
        self.update_activity(key);
        if is_running {
            self.running_changed(leaf, sign < 0);
        }
    }

    fn running_changed(&mut self, leaf: QueueKey, fell: bool) {
        self.mark_leaf_changed(leaf, fell);
        self.agenda.queued_may_run |= fell;
        self.agenda.fair_shares |= self.is_fair() && self.queues[leaf].running == u32::from(!fell);
    }

    pub(super) fn adopt_queue_defaults(&mut self, key: AppKey) {
        let app = &mut self.apps[key];
        let defaults = &self.queues[app.leaf].settings.job_options;
        app.options = app.tagged.clone();
        if *defaults != *self.no_options {
            Arc::make_mut(&mut app.options).inherit(defaults);
        }
        app.per_node.clear();
        if !app.options.limits_nodes() {
            return;
        }
        for (_, container) in self.containers_of(&self.apps[key]).iter().filter(|(_, it)| !it.is_master) {
            let (held, count) = self.apps[key].per_node.entry(container.node).or_default();
            *held += &container.size;
            *count += 1;
        }
    }

    /// Something about an application changed that could let any of its asks go ahead, or change its turn.
    pub(super) fn reconsider(&mut self, key: AppKey) {
        let leaf = self.apps[key].leaf;
        (0..self.partitions.len()).for_each(|part| self.stop_holding_room(leaf, part));
        self.mark_leaf_changed(leaf, self.apps[key].has_attempt());
        self.agenda.newly_queued.push(key);
        self.agenda.has_freed = true;
        self.unpark(key);
        self.mark_seats_stale(key);
    }
}
