//! Stops a container that is filling a disk, and gives its space back, before the node is unhealthy.
//!
//! The disks' own figures are read often. Containers' folders are measured only when those have changed by much.

mod blame;
mod disk;
mod history;
mod holding;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::{FileOp, Files, Launcher, Tree};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};

use self::disk::{Disk, Resource};
use self::history::{Baseline, History};
use self::holding::{Holding, Verdict};
use crate::blocking::LongWork;
use crate::cache::Cache;
use crate::folders::Roots;
use crate::health::{Health, Space};
use crate::ledger::{Ledger, Order};
use crate::output::{SCRIPT_STDERR, SCRIPT_STDOUT, STDERR, STDOUT};
use crate::settings::DiskSettings;
use crate::state::Placement;
use crate::{blocking_at_once, lock};

const INTERVAL_MIN: Duration = Duration::from_millis(100);
const INTERVAL_MAX: Duration = Duration::from_secs(1);
/// The disks are read before a writer of this speed could use up what is free.
const FAST_WRITER_BYTES_PER_SECOND: f64 = 20e9;
/// How much of each log is left to a container that was stopped.
const KEPT_LOG_BYTES: u64 = 64 << 10;

/// The searches and deletions for containers that have ended. More threads would only wait for each other's lock.
static CONCLUSIONS: LongWork = LongWork::new(1);

#[derive(Debug)]
pub(crate) struct DiskGuard {
    roots: Roots,
    settings: DiskSettings,
    launcher: Arc<Launcher>,
    health: Arc<Health>,
    containers: Mutex<BTreeMap<ContainerId, Container>>,
    /// By device. Locked for a whole search.
    histories: Mutex<HashMap<(u64, Resource), History>>,
    /// The next search measures every disk, even one whose figures are as they were.
    is_outdated: AtomicBool,
}

#[derive(Clone, Debug)]
struct Container {
    /// Its log folders, and its working folder.
    folders: Vec<PathBuf>,
    is_adopted: bool,
    verdict: Option<Verdict>,
}

/// Unused files of the cache go before any container does, and their deletion takes a moment.
#[derive(Default)]
struct CacheWait {
    has_just_waited: bool,
}

/// Keeps a running container under guard until it is dropped.
pub(crate) struct Guarded {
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
        placement: &Placement,
        files: &Files,
        is_adopted: bool,
    ) -> Guarded {
        let (work_dir, log_dirs) = (placement.work_dir.clone(), placement.log_dirs.clone());
        let folders = log_dirs.iter().chain([&work_dir]).cloned().collect();
        lock(&self.containers).insert(id, Container { folders, is_adopted, verdict: None });
        self.is_outdated.fetch_or(is_adopted, Ordering::SeqCst);
        Guarded { guard: self.clone(), id, files: files.clone(), work_dir, log_dirs }
    }

    pub(crate) async fn watch(self: Arc<Self>, ledger: Arc<Ledger>, cache: Arc<Cache>) {
        let mut cache_wait = CacheWait::default();
        loop {
            let (guard, ledger, cache) = (self.clone(), ledger.clone(), cache.clone());
            let interval;
            (interval, cache_wait) =
                blocking_at_once(move || (guard.look(&ledger, &cache, &mut cache_wait), cache_wait)).await;
            tokio::time::sleep(interval).await;
        }
    }

    /// Returns the time until the next look. Blocks.
    fn look(&self, ledger: &Ledger, cache: &Cache, cache_wait: &mut CacheWait) -> Duration {
        let disks = Disk::survey(&self.roots, &self.settings);
        if disks.iter().any(|disk| disk.space.check(self.settings.to_stay).is_err()) {
            self.health.suspect_disks();
        }
        let short = disks.iter().filter(|disk| Resource::ALL.iter().any(|&resource| disk.lacks(resource)));
        if cache_wait.is_needed(short.flat_map(|disk| &disk.roots).map(|root| cache.vacate(root)).sum()) {
            return INTERVAL_MAX;
        }
        self.stop_culprits(ledger);
        match disks.iter().map(|disk| disk.space.bytes.free).min() {
            Some(free_bytes) if !lock(&self.containers).is_empty() => {
                Duration::from_secs_f64(free_bytes as f64 / FAST_WRITER_BYTES_PER_SECOND)
                    .clamp(INTERVAL_MIN, INTERVAL_MAX)
            }
            _ => INTERVAL_MAX,
        }
    }

    /// Blocks.
    fn stop_culprits(&self, ledger: &Ledger) {
        let mut histories = lock(&self.histories);
        if self.is_outdated.swap(false, Ordering::SeqCst) {
            histories.values_mut().for_each(History::make_due);
        }
        for disk in &Disk::survey(&self.roots, &self.settings) {
            for resource in Resource::ALL {
                let history = histories.entry((disk.device, resource)).or_default();
                if history.is_due(disk, resource)
                    && let Some(holdings) = self.measure(disk, resource, ledger)
                    && let Some(after) = disk.read_again()
                {
                    if disk.lacks(resource) {
                        let baseline = history.baseline(disk.is_out_of(resource));
                        self.stop(self.judge(disk, resource, &holdings, baseline), ledger);
                    }
                    let sizes = holdings.into_iter().flat_map(|holding| holding.trees).collect();
                    history.record(disk, &after, resource, sizes);
                }
            }
        }
    }

    /// `None` if the launcher gives no answer.
    fn measure(&self, disk: &Disk, resource: Resource, ledger: &Ledger) -> Option<Vec<Holding>> {
        let mut holdings = self.holdings(disk, ledger);
        let trees = holdings.iter().flat_map(|holding| &holding.trees);
        let trees: Vec<_> = trees.map(|(tree, _)| tree.clone()).collect();
        let sizes = if trees.is_empty() { Vec::new() } else { self.launcher.measure(trees).ok()? };
        for ((_, amount), size) in holdings.iter_mut().flat_map(|holding| &mut holding.trees).zip(sizes) {
            *amount = resource.in_tree(&size);
        }
        Some(holdings)
    }

    /// Those on `disk`, with every size still zero.
    fn holdings(&self, disk: &Disk, ledger: &Ledger) -> Vec<Holding> {
        let containers = lock(&self.containers).clone();
        let mut holdings = Vec::new();
        for (&id, container) in &containers {
            let folders = container.folders.iter().filter(|folder| disk.holds(folder));
            holdings.push(Holding {
                containers: vec![id],
                trees: folders.map(|folder| (Tree::Whole(folder.clone()), 0)).collect(),
                is_adopted: container.is_adopted,
                is_condemned: container.verdict.is_some(),
            });
        }
        // An application with no container here is measured too, or its files would seem new to its next one.
        for application in ledger.applications().into_iter().filter_map(|id| ledger.application(id)) {
            let own = || containers.iter().filter(|(id, _)| id.application() == application.id);
            let is_condemned = own().flat_map(|(_, it)| &it.verdict).any(|it| !it.deletions.is_empty());
            let folders = application.local_folders().into_iter().flat_map(|(_, folders)| folders);
            holdings.extend(folders.filter(|folder| disk.holds(folder)).map(|folder| Holding {
                containers: own().map(|(&id, _)| id).collect(),
                trees: vec![(Tree::Shared(folder), 0)],
                is_adopted: false,
                is_condemned,
            }));
        }
        holdings
    }

    fn judge(
        &self,
        disk: &Disk,
        resource: Resource,
        holdings: &[Holding],
        baseline: Option<&Baseline>,
    ) -> Vec<(ContainerId, Verdict)> {
        let in_use = holdings.iter().filter(|holding| !holding.containers.is_empty());
        let (condemned, others): (Vec<_>, Vec<_>) = in_use.partition(|holding| holding.is_condemned);
        let returning: u64 = condemned.iter().map(|holding| holding.total()).sum();
        let stock = disk.stock(resource).after_freeing(returning);
        if returning > 0 && !disk.is_short(resource, stock) {
            return Vec::new();
        }
        let amounts: Vec<_> = others.iter().map(|holding| holding.amount(baseline)).collect();
        let disk_growth = baseline.map_or(0, |baseline| baseline.disk_growth(disk.stock(resource)));
        let culprits =
            blame::culprits(stock, disk_growth, returning == 0 && disk.is_out_of(resource), &amounts);
        let verdicts = |index: usize| others[index].verdicts(amounts[index], disk, resource, &self.launcher);
        culprits.into_iter().flat_map(verdicts).collect()
    }

    fn stop(&self, verdicts: Vec<(ContainerId, Verdict)>, ledger: &Ledger) {
        for (id, Verdict { exit, deletions }) in verdicts {
            if let Some(container) = lock(&self.containers).get_mut(&id) {
                let first = || Verdict { exit: exit.clone(), deletions: Vec::new() };
                container.verdict.get_or_insert_with(first).deletions.extend(deletions);
            }
            let _ = ledger.order(id, Order::Stop(exit));
        }
    }
}

impl CacheWait {
    /// Never twice in a row, since a stream of short jobs leaves something to delete at every look.
    fn is_needed(&mut self, freed_bytes: u64) -> bool {
        self.has_just_waited = freed_bytes > 0 && !self.has_just_waited;
        self.has_just_waited
    }
}

impl Guarded {
    /// For a container that has ended with `exit`. If it has filled a disk, gives the space back and returns
    /// the exit to report instead.
    pub(crate) async fn conclude(self, exit: &Exit, ledger: &Arc<Ledger>) -> Option<Exit> {
        // A fast writer can fill a small disk, and end, between two checks.
        let limit = self.guard.settings.to_stay;
        let is_tight = |folder: &PathBuf| Space::of(folder).is_ok_and(|space| space.check(limit).is_err());
        let good = self.guard.health.good_folders();
        // Its application has a shared folder on each good disk.
        if self.log_dirs.iter().chain([&self.work_dir]).chain(&good.local).any(is_tight) {
            if exit.status == exit_status::SUCCESS {
                // Its working folder is about to be deleted, and is no reason to fail it.
                lock(&self.guard.containers)
                    .entry(self.id)
                    .and_modify(|it| it.folders.clone_from(&self.log_dirs));
            }
            let (guard, ledger) = (self.guard.clone(), ledger.clone());
            CONCLUSIONS.run(move || guard.stop_culprits(&ledger)).await;
        }
        let verdict = lock(&self.guard.containers).get(&self.id).and_then(|it| it.verdict.clone());
        // An earlier node may have passed the verdict.
        let earlier = || Verdict { exit: exit.clone(), deletions: Vec::new() };
        let verdict = verdict.or_else(|| (exit.cause == ExitCause::FilledDisk).then(earlier))?;
        CONCLUSIONS.run(move || self.reclaim(verdict.deletions)).await;
        Some(verdict.exit)
    }

    /// Blocks.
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

impl Drop for Guarded {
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
