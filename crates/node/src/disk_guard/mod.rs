//! Stops a container that is filling a disk, and gives its space back, before the node is unhealthy.
//!
//! The guard often reads how full each disk is. It measures containers' directories only when that has
//! changed by much, and blames those that grew.

mod blame;
mod consumer;
mod disk;
mod history;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::{FileOp, Files, Launcher, Tree};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};

use self::consumer::{Consumer, Eviction, KEPT_LOG_BYTES};
use self::disk::{Disk, Resource};
use self::history::{Baseline, History};
use crate::blocking::{LongWorkPool, blocking_unqueued};
use crate::dirs::Roots;
use crate::health::{Health, Space};
use crate::localization::Cache;
use crate::logs::{SCRIPT_STDERR, SCRIPT_STDOUT, STDERR, STDOUT};
use crate::settings::DiskSettings;
use crate::state::LaunchRecord;
use crate::sync::lock;
use crate::table::ContainerTable;

const INTERVAL_MIN: Duration = Duration::from_millis(100);
const INTERVAL_MAX: Duration = Duration::from_secs(1);
/// The disks are read before a writer of this speed could use up what is free.
const FAST_WRITER_BYTES_PER_SECOND: f64 = 20e9;

/// Runs the searches and deletions for containers that have ended. More threads would only wait for the same
/// lock.
static CLEANUPS: LongWorkPool = LongWorkPool::new(1);

/// Finds and stops the containers that are filling a disk.
///
/// The node runs [`Self::watch`] in a task. Each container's task [registers](Self::register) its directories
/// at the launch, and calls [`GuardedContainer::finish`] with the exit.
#[derive(Debug)]
pub(crate) struct DiskGuard {
    roots: Roots,
    settings: DiskSettings,
    launcher: Arc<Launcher>,
    health: Arc<Health>,
    containers: Mutex<BTreeMap<ContainerId, Container>>,
    /// The earlier measurements, by device. This is locked for the whole of a search for culprits.
    histories: Mutex<HashMap<(u64, Resource), History>>,
    /// Whether the next search must measure every disk, even one that is as full as it was.
    is_outdated: AtomicBool,
}

#[derive(Clone, Debug)]
struct Container {
    /// The container's log directories and its working directory.
    dirs: Vec<PathBuf>,
    is_recovered: bool,
    eviction: Option<Eviction>,
}

/// Puts off a search for culprits while files of the cache are being deleted, because unused files go before
/// any container does.
#[derive(Default)]
struct CacheWait {
    has_just_waited: bool,
}

/// Keeps a running container under guard until it is dropped.
pub(crate) struct GuardedContainer {
    guard: Arc<DiskGuard>,
    id: ContainerId,
    files: Files,
    work_dir: PathBuf,
    log_dirs: Vec<PathBuf>,
}

impl DiskGuard {
    pub(crate) fn new(
        roots: Roots,
        settings: DiskSettings,
        launcher: Arc<Launcher>,
        health: Arc<Health>,
    ) -> Self {
        Self {
            roots,
            settings,
            launcher,
            health,
            containers: Mutex::default(),
            histories: Mutex::default(),
            is_outdated: AtomicBool::default(),
        }
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        id: ContainerId,
        record: &LaunchRecord,
        files: &Files,
        is_recovered: bool,
    ) -> GuardedContainer {
        let work_dir = record.work_dir.clone();
        let log_dirs = record.log_dirs.clone();
        let dirs = log_dirs.iter().chain([&work_dir]).cloned().collect();
        lock(&self.containers).insert(id, Container { dirs, is_recovered, eviction: None });
        self.is_outdated.fetch_or(is_recovered, Ordering::SeqCst);
        GuardedContainer { guard: self.clone(), id, files: files.clone(), work_dir, log_dirs }
    }

    pub(crate) async fn watch(self: Arc<Self>, table: Arc<ContainerTable>, cache: Arc<Cache>) {
        let mut cache_wait = CacheWait::default();
        loop {
            let guard = self.clone();
            let table = table.clone();
            let cache = cache.clone();
            let interval;
            (interval, cache_wait) =
                blocking_unqueued(move || (guard.check(&table, &cache, &mut cache_wait), cache_wait)).await;
            tokio::time::sleep(interval).await;
        }
    }

    /// Checks the disks once, and returns the time until the next check. This blocks.
    fn check(&self, table: &ContainerTable, cache: &Cache, cache_wait: &mut CacheWait) -> Duration {
        let disks = Disk::read_all(&self.roots, &self.settings);
        if disks.iter().any(|disk| disk.space.check(self.settings.limit).is_err()) {
            self.health.request_disk_check();
        }
        let short =
            disks.iter().filter(|disk| Resource::ALL.iter().any(|&resource| disk.is_low_on(resource)));
        if cache_wait.is_needed(short.flat_map(|disk| &disk.roots).map(|root| cache.evict_under(root)).sum())
        {
            return INTERVAL_MAX;
        }
        self.stop_culprits(table);
        match disks.iter().map(|disk| disk.space.bytes.free).min() {
            Some(free_bytes) if !lock(&self.containers).is_empty() => {
                Duration::from_secs_f64(free_bytes as f64 / FAST_WRITER_BYTES_PER_SECOND)
                    .clamp(INTERVAL_MIN, INTERVAL_MAX)
            }
            _ => INTERVAL_MAX,
        }
    }

    /// Measures the disks that are due, and stops the containers that are filling one. This blocks.
    fn stop_culprits(&self, table: &ContainerTable) {
        let mut histories = lock(&self.histories);
        if self.is_outdated.swap(false, Ordering::SeqCst) {
            histories.values_mut().for_each(History::make_due);
        }
        for disk in &Disk::read_all(&self.roots, &self.settings) {
            for resource in Resource::ALL {
                let history = histories.entry((disk.device, resource)).or_default();
                if history.is_due(disk, resource)
                    && let Some(consumers) = self.measure(disk, resource, table)
                    && let Some(after) = disk.read_again()
                {
                    if disk.is_low_on(resource) {
                        let baseline = history.baseline(disk.is_out_of(resource));
                        self.stop(self.choose_evictions(disk, resource, &consumers, baseline), table);
                    }
                    let sizes = consumers.into_iter().flat_map(|consumer| consumer.trees).collect();
                    history.record(disk, &after, resource, sizes);
                }
            }
        }
    }

    /// The consumers of `disk` with their sizes, or `None` if the launcher gives no answer.
    fn measure(&self, disk: &Disk, resource: Resource, table: &ContainerTable) -> Option<Vec<Consumer>> {
        let mut consumers = self.consumers(disk, table);
        let trees = consumers.iter().flat_map(|consumer| &consumer.trees);
        let trees: Vec<_> = trees.map(|(tree, _)| tree.clone()).collect();
        let sizes = if trees.is_empty() { Vec::new() } else { self.launcher.measure(trees).ok()? };
        for ((_, amount), size) in consumers.iter_mut().flat_map(|consumer| &mut consumer.trees).zip(sizes) {
            *amount = resource.in_tree(&size);
        }
        Some(consumers)
    }

    /// The consumers of `disk`, with every size still zero.
    fn consumers(&self, disk: &Disk, table: &ContainerTable) -> Vec<Consumer> {
        let containers = lock(&self.containers).clone();
        let mut consumers = Vec::new();
        for (&id, container) in &containers {
            let dirs = container.dirs.iter().filter(|dir| disk.holds(dir));
            consumers.push(Consumer {
                containers: vec![id],
                trees: dirs.map(|dir| (Tree::Whole(dir.clone()), 0)).collect(),
                is_recovered: container.is_recovered,
                is_evicted: container.eviction.is_some(),
            });
        }
        // An application with no container here is measured too, or its files would seem new to its next one.
        for application in table.applications().into_iter().filter_map(|id| table.application(id)) {
            let own = || containers.iter().filter(|(id, _)| id.application() == application.id);
            let evictions = || own().flat_map(|(_, container)| &container.eviction);
            let is_evicted = evictions().any(|eviction| !eviction.deletions.is_empty());
            let dirs = application.local_dirs().into_iter().flat_map(|(_, dirs)| dirs);
            consumers.extend(dirs.filter(|dir| disk.holds(dir)).map(|dir| Consumer {
                containers: own().map(|(&id, _)| id).collect(),
                trees: vec![(Tree::Shared(dir), 0)],
                is_recovered: false,
                is_evicted,
            }));
        }
        consumers
    }

    fn choose_evictions(
        &self,
        disk: &Disk,
        resource: Resource,
        consumers: &[Consumer],
        baseline: Option<&Baseline>,
    ) -> Vec<(ContainerId, Eviction)> {
        let in_use = consumers.iter().filter(|consumer| !consumer.containers.is_empty());
        let (evicted, others): (Vec<_>, Vec<_>) = in_use.partition(|consumer| consumer.is_evicted);
        let returning: u64 = evicted.iter().map(|consumer| consumer.total()).sum();
        let occupancy = disk.occupancy(resource).after_freeing(returning);
        if returning > 0 && !disk.is_short(resource, occupancy) {
            return Vec::new();
        }
        let amounts: Vec<_> = others.iter().map(|consumer| consumer.amount(baseline)).collect();
        let disk_growth = baseline.map_or(0, |baseline| baseline.disk_growth(disk.occupancy(resource)));
        let culprits =
            blame::culprits(occupancy, disk_growth, returning == 0 && disk.is_out_of(resource), &amounts);
        let evictions =
            |index: usize| others[index].evictions(amounts[index], disk, resource, &self.launcher);
        culprits.into_iter().flat_map(evictions).collect()
    }

    fn stop(&self, evictions: Vec<(ContainerId, Eviction)>, table: &ContainerTable) {
        for (id, Eviction { exit, deletions }) in evictions {
            if let Some(container) = lock(&self.containers).get_mut(&id) {
                let first = || Eviction { exit: exit.clone(), deletions: Vec::new() };
                container.eviction.get_or_insert_with(first).deletions.extend(deletions);
            }
            let _ = table.stop(id, exit);
        }
    }
}

impl CacheWait {
    /// It never waits twice in a row, because a stream of short jobs leaves something to delete at every
    /// check.
    fn is_needed(&mut self, freed_bytes: u64) -> bool {
        self.has_just_waited = freed_bytes > 0 && !self.has_just_waited;
        self.has_just_waited
    }
}

impl GuardedContainer {
    /// Call this when the container has ended with `exit`. If it has filled a disk, this gives the space back
    /// and returns the exit to report instead.
    pub(crate) async fn finish(self, exit: &Exit, table: &Arc<ContainerTable>) -> Option<Exit> {
        // A fast writer can fill a small disk, and end, between two checks.
        let limit = self.guard.settings.limit;
        let is_tight = |dir: &PathBuf| Space::of(dir).is_ok_and(|space| space.check(limit).is_err());
        let good = self.guard.health.good_roots();
        // The container's application has a shared directory on each good disk.
        if self.log_dirs.iter().chain([&self.work_dir]).chain(&good.local).any(is_tight) {
            if exit.status == exit_status::SUCCESS {
                // The working directory is about to be deleted, and is no reason to fail a container that has
                // succeeded.
                lock(&self.guard.containers)
                    .entry(self.id)
                    .and_modify(|container| container.dirs.clone_from(&self.log_dirs));
            }
            let guard = self.guard.clone();
            let table = table.clone();
            CLEANUPS.run(move || guard.stop_culprits(&table)).await;
        }
        let eviction =
            lock(&self.guard.containers).get(&self.id).and_then(|container| container.eviction.clone());
        // The previous run may have decided on the eviction.
        let earlier = || Eviction { exit: exit.clone(), deletions: Vec::new() };
        let eviction = eviction.or_else(|| (exit.cause == ExitCause::FilledDisk).then(earlier))?;
        CLEANUPS.run(move || self.reclaim(eviction.deletions)).await;
        Some(eviction.exit)
    }

    /// Trims the container's logs, and deletes its working directory and the `shared` files. This blocks.
    fn reclaim(&self, shared: Vec<FileOp>) {
        // A search for culprits must see the disk and this container's share of it at one and the same time.
        let _search = lock(&self.guard.histories);
        self.guard.is_outdated.store(true, Ordering::SeqCst);
        let kept = [STDOUT, STDERR, SCRIPT_STDOUT, SCRIPT_STDERR].map(str::to_owned);
        let trim = |path: &PathBuf| {
            let trim = FileOp::Trim { path: path.clone(), kept: kept.to_vec(), bytes_max: KEPT_LOG_BYTES };
            self.files.apply(vec![trim]).or_else(|_| self.files.remove(path))
        };
        let shared = shared.into_iter().map(|deletion| self.files.apply(vec![deletion]));
        let results = self.log_dirs.iter().map(trim).chain(shared).chain([self.files.remove(&self.work_dir)]);
        results.filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
    }
}

impl Drop for GuardedContainer {
    fn drop(&mut self) {
        lock(&self.guard.containers).remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_always_has_something_to_free_puts_off_only_every_other_search() {
        let mut wait = CacheWait::default();
        assert_eq!(
            [0, 9, 9, 9, 9, 0].map(|freed| wait.is_needed(freed)),
            [false, true, false, true, false, false]
        );
    }
}
