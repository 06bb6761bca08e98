//! Adding everything up again from the containers, asks and reservations, to compare it with the running totals.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;

use mohair_model::Resources;

use crate::apps::{App, Phase};
use crate::containers::{Container, ContainerState};
use crate::engine::refresh;
use crate::index::ClassSets;
use crate::keys::{AppKey, NodeKey, PartitionIndex, QueueKey};
use crate::nodes::Node;
use crate::placement::Request;
use crate::queues::{AppCounts, Queue};
use crate::state::SchedulerState;
use crate::usage::{Usage, UsageKind};

/// Checks the running totals a few records at a time, so that a daemon can afford it. Its checks hold between
/// any two calls of the scheduler, and for any amounts: they add up as the running totals do, with wrapping.
#[derive(Clone, Debug, Default)]
pub(crate) struct Audit {
    /// What this cycle has yet to check. A record that has been removed since is skipped.
    remaining: VecDeque<Subject>,
}

#[derive(Clone, Copy, Debug)]
enum Subject {
    Cluster,
    Node(NodeKey),
    App(AppKey),
    Queue(QueueKey),
}

impl Audit {
    /// Checks records until it has read about `budget` containers and other entries, or until the cycle ends.
    pub fn advance(&mut self, state: &SchedulerState, budget: usize) -> Result<(), String> {
        if self.remaining.is_empty() {
            self.remaining.push_back(Subject::Cluster);
            self.remaining.extend(state.nodes.iter().map(|node| Subject::Node(node.key)));
            self.remaining.extend(state.apps.iter().map(|app| Subject::App(app.key)));
            self.remaining.extend(state.queues.iter().map(|queue| Subject::Queue(queue.key)));
        }
        let mut work = 0;
        while work < budget
            && let Some(subject) = self.remaining.pop_front()
        {
            work += 1;
            match subject {
                Subject::Cluster => {
                    work += state.nodes.iter().len() + state.apps.iter().len();
                    check_cluster(state)?;
                }
                Subject::Node(key) if let Some(node) = state.nodes.get(key) => {
                    work += state.containers.count_on(key);
                    check_node(state, node)?;
                }
                Subject::App(key) if let Some(app) = state.apps.get(key) => {
                    work += state.containers.count_of(key) + app.asks.len();
                    check_app(state, app)?;
                }
                Subject::Queue(key) if let Some(queue) = state.queues.get(key) => {
                    work += queue.apps.len() + queue.children.len();
                    check_queue(state, queue)?;
                }
                Subject::Node(_) | Subject::App(_) | Subject::Queue(_) => {}
            }
        }
        Ok(())
    }
}

fn same<T: PartialEq + Debug>(what: impl Debug, kept: T, recounted: T) -> Result<(), String> {
    if kept == recounted {
        Ok(())
    } else {
        Err(format!("{what:?}: {kept:?} is kept, but a recount gives {recounted:?}"))
    }
}

fn same_usage(what: impl Debug, kept: &Usage, recounted: &Usage) -> Result<(), String> {
    UsageKind::ALL.into_iter().try_for_each(|kind| same((&what, kind), &kept[kind], &recounted[kind]))
}

fn sum<'a>(amounts: impl IntoIterator<Item = &'a Resources>) -> Resources {
    let mut sum = Resources::ZERO;
    amounts.into_iter().for_each(|amount| sum.wrapping_add_assign(amount));
    sum
}

fn sum_usage<'a>(usages: impl Iterator<Item = &'a Usage>) -> Usage {
    let mut sum = Usage::default();
    usages.for_each(|usage| UsageKind::ALL.into_iter().for_each(|kind| sum.add(kind, &usage[kind])));
    sum
}

fn sum_counts(counts: impl Iterator<Item = AppCounts>) -> AppCounts {
    let mut sum = AppCounts::default();
    counts.for_each(|counts| sum.add(counts, 1));
    sum
}

fn check_cluster(state: &SchedulerState) -> Result<(), String> {
    let mut used = vec![Resources::ZERO; state.nodes.partitions().len()];
    for node in state.nodes.iter().filter(|node| node.is_usable()) {
        used[node.partition].wrapping_add_assign(&node.used);
    }
    for (partition, used) in state.nodes.partitions().iter().zip(&used) {
        same((&partition.label, "used"), &partition.used, used)?;
    }
    let containers = state.apps.iter().map(|app| state.containers.count_of(app.key));
    same("containers", state.containers.count(), containers.sum())?;
    same("open asks", state.apps.open_asks(), state.apps.iter().map(|app| app.open_asks).sum())?;
    let mut running = BTreeMap::new();
    for app in state.apps.iter().filter(|app| app.is_running()) {
        *running.entry(app.user_name.clone()).or_insert(0) += 1;
    }
    same("running applications by user", state.apps.running_by_user(), &running)
}

fn check_node(state: &SchedulerState, node: &Node) -> Result<(), String> {
    let containers = state.containers.on(node.key);
    let sizes = |counts: fn(&Container) -> bool| {
        containers.iter().filter(move |container| counts(container)).map(|container| &container.size)
    };
    let orphans = state.containers.orphans_on(node.key).map(|id| &state.containers.orphans()[&id].size);
    let needs = state.reservations.on(node.key).map(|held| &state.apps[held.app].asks[&held.ask].size.need);
    same((&node.id, "containers"), state.containers.count_on(node.key), containers.len())?;
    same((&node.id, "used"), &node.used, &sum(sizes(|_| true).chain(orphans)))?;
    same((&node.id, "masters"), &node.masters, &sum(sizes(|container| container.is_master)))?;
    same((&node.id, "preempting"), &node.preempting, &sum(sizes(Container::is_preempting)))?;
    same(
        (&node.id, "reservations"),
        node.reservation_count as usize,
        state.reservations.on(node.key).count(),
    )?;
    same((&node.id, "reserved"), &node.reserved, &sum(needs))
}

fn check_app(state: &SchedulerState, app: &App) -> Result<(), String> {
    let mut recounted = vec![Usage::default(); app.partitions.len()];
    for container in state.containers.unordered_of(app.key) {
        let usage = &mut recounted[state.nodes[container.node].partition];
        usage.add(UsageKind::Charged, &container.size);
        if container.is_preempting() {
            usage.add(UsageKind::Preempting, &container.size);
        }
    }
    for reservation in state.reservations.of(app.key) {
        let ask = &app.asks[&reservation.ask];
        recounted[ask.partition].add(UsageKind::Reserved, &ask.size.charge);
        if reservation.is_claim {
            recounted[ask.partition].add(UsageKind::Claimed, &ask.size.charge);
        }
    }
    if app.phase == Phase::Active {
        let masters = &app.usage(app.master_partition)[UsageKind::Masters];
        recounted[app.master_partition].add(UsageKind::Masters, masters);
    }
    for (partition, (own, recounted)) in app.partitions.iter().zip(&recounted).enumerate() {
        same_usage(app.id, &own.usage, recounted)?;
        same((app.id, "pending memory"), own.pending_mb, app.pending(partition).memory_mb())?;
        let wanted = app.asks.values().filter(|ask| ask.partition == partition && ask.is_wanted());
        same((app.id, "wanted"), own.wanted.set(), wanted.map(|ask| ask.class).collect())?;
    }
    same(
        (app.id, "open asks"),
        app.open_asks as usize,
        app.asks.values().filter(|ask| ask.count > 0).count(),
    )?;
    same(
        (app.id, "increases"),
        app.increases as usize,
        app.asks.iter().filter(|(key, _)| key.is_increase()).count(),
    )
}

/// Checks a queue against its children and its own applications, and each of its users against theirs.
fn check_queue(state: &SchedulerState, queue: &Queue) -> Result<(), String> {
    let apps = queue.apps.values().map(|&key| &state.apps[key]);
    let children = queue.children.iter().map(|&key| &state.queues[key]);
    let counts = apps.clone().map(App::counts).chain(children.clone().map(|child| child.app_counts));
    same((&queue.path, "applications"), queue.app_counts, sum_counts(counts))?;

    let mut apps_by_user = BTreeMap::<_, Vec<&App>>::new();
    apps.clone().for_each(|app| apps_by_user.entry(app.user).or_default().push(app));
    for (name, key) in &queue.users {
        let user = &state.queues[*key];
        let own_apps = apps_by_user.get(key).into_iter().flatten();
        same((name, "applications"), user.apps, sum_counts(own_apps.clone().map(|app| app.counts())))?;
        let is_asking = own_apps.clone().any(|app| app.open_asks > 0);
        same((name, "active"), user.is_active, is_asking && user.apps.active > 0)?;
        for (partition, own) in user.partitions.iter().enumerate() {
            same_usage(name, &own.usage, &sum_usage(own_apps.clone().map(|app| app.usage(partition))))?;
        }
    }

    for (partition, own) in queue.partitions.iter().enumerate() {
        let of_children = children.clone().map(|child| &child.partitions[partition].load.usage);
        let usage = sum_usage(apps.clone().map(|app| app.usage(partition)).chain(of_children));
        same_usage(&queue.path, &own.load.usage, &usage)?;
        let pending = Vec::from_iter(apps.clone().map(|app| app.pending(partition)));
        same((&queue.path, "pending"), &own.pending, &sum(&pending))?;
        let active = queue.users.values().map(|&key| &state.queues[key]).filter(|user| user.is_active);
        same((&queue.path, "active users"), own.load.active_users as usize, active.clone().count())?;
        let active_usage = sum(active.map(|user| user.partitions[partition].usage.taken()));
        same((&queue.path, "usage of active users"), &own.load.active_usage, &active_usage)?;
    }
    Ok(())
}

/// Checks every total, and also the listings and indexes, which are up to date only after a pass. It is slow.
pub(crate) fn check_everything(state: &SchedulerState) -> Result<(), String> {
    Audit::default().advance(state, usize::MAX)?;
    state.nodes.iter().try_for_each(|node| check_node_listings(state, node))?;
    state.apps.iter().try_for_each(|app| check_app_listings(state, app))?;
    let loads = state.queues.iter().flat_map(|queue| &queue.partitions).map(|own| &own.load);
    let blocked = loads.filter(|load| load.blocked_headroom.is_some());
    same("blocked headroom", state.queues.blocked_count() as usize, blocked.count())?;
    (0..state.nodes.partitions().len()).try_for_each(|partition| check_partition(state, partition))
}

fn check_node_listings(state: &SchedulerState, node: &Node) -> Result<(), String> {
    let all = state.apps.iter().flat_map(|app| state.containers.unordered_of(app.key));
    let mut here = Vec::from_iter(all.filter(|container| container.node == node.key));
    here.sort_by_key(|container| container.id);
    let ids = |containers: &[Container]| Vec::from_iter(containers.iter().map(|container| container.id));
    same((&node.id, "listed containers"), ids(&state.containers.on(node.key)), ids(&here))?;
    let orphans = state.containers.orphans().values().filter(|orphan| orphan.node == node.key);
    same((&node.id, "listed orphans"), state.containers.orphans_on(node.key).count(), orphans.count())?;
    let reservations = state.reservations.iter().filter(|reservation| reservation.node == node.key);
    same((&node.id, "listed reservations"), state.reservations.on(node.key).count(), reservations.count())?;

    let offer = state.nodes.expected_offer(node.key, &state.config, state.apps.classes());
    same((&node.id, "offer"), state.nodes.published_offer(node.key), offer)?;
    let is_warned = here.iter().any(|container| matches!(container.state, ContainerState::Warned { .. }));
    let has_claim = state.reservations.claims_on(node.key).next().is_some();
    same((&node.id, "warnings without a claim"), is_warned && !has_claim, false)
}

fn check_app_listings(state: &SchedulerState, app: &App) -> Result<(), String> {
    same((app.id, "listed in its leaf"), state.queues[app.leaf].apps.get(&app.arrival), Some(&app.key))?;
    same((app.id, "listed rightly among the askers"), state.apps.is_asker_listed_rightly(app.key), true)?;
    for (&key, ask) in app.asks.iter() {
        let reservations = state.reservations.iter().filter(|own| own.app == app.key && own.ask == key);
        same((app.id, key, "reserved"), ask.reserved as usize, reservations.count())?;
        same((app.id, key, "more reserved than wanted"), ask.reserved > ask.count, false)?;
        let lacks_container =
            key.is_increase() && Request::new(app, key).increased_container(state).is_none();
        same((app.id, key, "increase without a container"), lacks_container, false)?;
        let is_lost = (ask.parked || ask.parked_borrowing) && !state.apps.is_ask_parked(app.key, key);
        same((app.id, key, "parked and not listed"), is_lost, false)?;
    }
    app.partitions.iter().enumerate().try_for_each(|(partition, own)| {
        let published = state.queues.published_for_app(app.leaf, partition, own.slot);
        same((app.id, "published"), published, refresh::wants(state, app, partition))
    })
}

fn check_partition(state: &SchedulerState, partition: PartitionIndex) -> Result<(), String> {
    let totals = state.nodes.partition(partition);
    let (_, total) = totals.add_up_nodes();
    if state.nodes.uncounted_since().is_none() {
        same((&totals.label, "counted"), &totals.total, &total)?;
    }
    let usable = state.nodes.iter().filter(|node| node.partition == partition && node.is_usable());
    same((&totals.label, "total"), total, usable.fold(Resources::ZERO, |sum, node| &sum + &node.capacity))?;

    for queue in state.queues.iter() {
        let wants = state.queues.wants(queue.key, partition, state.apps.classes());
        if let Some(published) = state.queues.published_for_queue(queue.key, partition) {
            same((&queue.path, "published"), published, wants)?;
        } else if state.hold.is_none() && wants.meets(state.nodes.index().offer(partition)) {
            same((&queue.path, "left unserved"), wants, ClassSets::NONE)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use mohair_model::{ApplicationId, MILLI, NodeId, Timestamp};

    use super::*;
    use crate::policy::QueuePolicy;
    use crate::{NodeSpec, Policy, Scheduler, Submission};

    #[test]
    fn small_steps_find_a_total_that_has_drifted() {
        let size = Resources::new(1024, MILLI);
        let drifts: [fn(&mut SchedulerState, &Resources); 3] = [
            |state, size| state.nodes.take(state.nodes.iter().last().unwrap().key, size, false),
            |state, size| {
                let app = state.apps.iter().last().unwrap().key;
                state.apps.charge(&mut state.queues, app, 0, UsageKind::Charged, size);
            },
            |state, size| {
                state.queues.charge(state.apps.iter().last().unwrap().user, 0, UsageKind::Charged, size)
            },
        ];
        for drift in drifts {
            let mut scheduler = Scheduler::new(Policy::fair(QueuePolicy::fair("root")), 0, Timestamp(0));
            for number in 1..=5 {
                let id = NodeId::new(&format!("n{number}"), 1);
                scheduler.add_node(NodeSpec {
                    id,
                    rack: "/".into(),
                    capacity: size.clone(),
                    label: String::new(),
                });
                let app = ApplicationId { cluster_timestamp: 1, sequence: number };
                scheduler.admit(&Submission::new(app, "ann", "")).unwrap();
            }
            assert!((0..30).all(|_| scheduler.audit(1).is_ok()));
            drift(scheduler.state_mut(), &size);
            assert!((0..30).any(|_| scheduler.audit(1).is_err()));
        }
    }
}
