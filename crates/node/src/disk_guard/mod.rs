//! Stops a container that is filling a disk, and gives its space back, before the node is unhealthy.
//!
//! While the disks have room, only their own figures are read. Containers' folders are measured when one runs short.

mod blame;
mod disk;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::{FileOp, Files, Launcher, TreeSize};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};

use self::disk::{Disk, Resource};
use crate::cache::Cache;
use crate::folders::Roots;
use crate::health::{Health, Space, Stock};
use crate::ledger::{Ledger, Order};
use crate::output::{SCRIPT_STDERR, SCRIPT_STDOUT, STDERR, STDOUT};
use crate::settings::DiskSettings;
use crate::state::Placement;
use crate::{blocking, blocking_at_once, lock};

const INTERVAL_MIN: Duration = Duration::from_millis(100);
const INTERVAL_MAX: Duration = Duration::from_secs(1);
/// The disks are read before a writer of this speed could use up what is free.
const FAST_WRITER_BYTES_PER_SECOND: f64 = 20e9;
/// Folders are measured again once the disk's use has changed by this share of its size.
const CHANGE_MIN: f64 = 0.005;
/// How much of each log is left to a container that was stopped.
const KEPT_LOG_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) struct DiskGuard {
    roots: Roots,
    settings: DiskSettings,
    launcher: Arc<Launcher>,
    health: Arc<Health>,
    containers: Mutex<BTreeMap<ContainerId, Container>>,
    /// What was in use at the last measurement of each disk that is short, by device. Locked for a whole check.
    measured: Mutex<HashMap<(u64, Resource), Stock>>,
}

#[derive(Clone, Debug)]
struct Container {
    /// Its log folders, and its working folder.
    folders: Vec<PathBuf>,
    /// Set once it has been found to be filling a disk.
    verdict: Option<Exit>,
}

/// What one container holds of one disk.
struct Holding {
    id: ContainerId,
    is_condemned: bool,
    folders: Vec<(PathBuf, TreeSize)>,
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
        Self { roots, settings, launcher, health, containers: Mutex::default(), measured: Mutex::default() }
    }

    pub(crate) fn register(
        self: &Arc<Self>,
        id: ContainerId,
        placement: &Placement,
        files: &Files,
    ) -> Guarded {
        let (work_dir, log_dirs) = (placement.work_dir.clone(), placement.log_dirs.clone());
        let folders = log_dirs.iter().chain([&work_dir]).cloned().collect();
        lock(&self.containers).insert(id, Container { folders, verdict: None });
        Guarded { guard: self.clone(), id, files: files.clone(), work_dir, log_dirs }
    }

    pub(crate) async fn watch(self: Arc<Self>, ledger: Arc<Ledger>, cache: Arc<Cache>) {
        loop {
            let (guard, ledger, cache) = (self.clone(), ledger.clone(), cache.clone());
            tokio::time::sleep(blocking_at_once(move || guard.look(&ledger, &cache)).await).await;
        }
    }

    /// Returns the time until the next look. Blocks.
    fn look(&self, ledger: &Ledger, cache: &Cache) -> Duration {
        let disks = Disk::survey(&self.roots, &self.settings);
        if disks.iter().any(|disk| disk.space.check(self.settings.to_stay).is_err()) {
            self.health.suspect_disks();
        }
        // Unused files of the cache go before any container does, and their deletion takes a moment.
        let short = disks.iter().filter(|disk| Resource::ALL.iter().any(|&resource| disk.lacks(resource)));
        if short.flat_map(|disk| &disk.roots).map(|root| cache.vacate(root)).sum::<u64>() > 0 {
            return INTERVAL_MAX;
        }
        stop(self.find_culprits(), ledger);
        match disks.iter().map(|disk| disk.space.bytes.free).min() {
            Some(free_bytes) if !lock(&self.containers).is_empty() => {
                Duration::from_secs_f64(free_bytes as f64 / FAST_WRITER_BYTES_PER_SECOND)
                    .clamp(INTERVAL_MIN, INTERVAL_MAX)
            }
            _ => INTERVAL_MAX,
        }
    }

    /// Returns the containers to stop. Blocks.
    fn find_culprits(&self) -> Vec<(ContainerId, Exit)> {
        let mut measured = lock(&self.measured);
        let mut culprits = Vec::new();
        for disk in &Disk::survey(&self.roots, &self.settings) {
            for resource in Resource::ALL {
                let (key, stock) = ((disk.device, resource), disk.stock(resource));
                let has_changed = |before: &Stock| {
                    before.used.abs_diff(stock.used) as f64 >= stock.size() as f64 * CHANGE_MIN
                        || stock.free < before.free / 2
                };
                if !disk.lacks(resource) {
                    measured.remove(&key);
                } else if measured.get(&key).is_none_or(has_changed)
                    && let Some(holdings) = self.measure(disk)
                {
                    measured.insert(key, stock);
                    culprits.extend(self.condemn(disk, resource, &holdings));
                }
            }
        }
        culprits
    }

    /// `None` if there is no container, or the launcher gives no answer.
    fn measure(&self, disk: &Disk) -> Option<Vec<Holding>> {
        let mut containers = lock(&self.containers).clone();
        containers.values_mut().for_each(|container| container.folders.retain(|folder| disk.holds(folder)));
        let folders: Vec<_> = containers.values().flat_map(|container| container.folders.clone()).collect();
        if folders.is_empty() {
            return None;
        }
        let mut sizes = self.launcher.measure(folders).ok()?.into_iter();
        let holding = |(id, container): (_, Container)| Holding {
            id,
            is_condemned: container.verdict.is_some(),
            folders: container.folders.into_iter().zip(&mut sizes).collect(),
        };
        Some(containers.into_iter().map(holding).collect())
    }

    fn condemn(&self, disk: &Disk, resource: Resource, holdings: &[Holding]) -> Vec<(ContainerId, Exit)> {
        let (condemned, others): (Vec<_>, Vec<_>) = holdings.iter().partition(|holding| holding.is_condemned);
        let returning: u64 = condemned.iter().map(|holding| resource.in_tree(&holding.size()).total).sum();
        let Stock { used, free } = disk.stock(resource);
        let stock = Stock { used: used.saturating_sub(returning), free: free.saturating_add(returning) };
        if returning > 0 && !disk.is_short(resource, stock) {
            return Vec::new();
        }
        let amounts: Vec<_> = others.iter().map(|holding| resource.in_tree(&holding.size())).collect();
        let culprits = blame::culprits(stock, returning == 0 && disk.is_out_of(resource), &amounts);
        let mut containers = lock(&self.containers);
        let mut condemn = |holding: &Holding| {
            let exit = holding.explain(disk, resource)?;
            containers.get_mut(&holding.id)?.verdict = Some(exit.clone());
            Some((holding.id, exit))
        };
        culprits.into_iter().filter_map(|index| condemn(others[index])).collect()
    }
}

fn stop(culprits: Vec<(ContainerId, Exit)>, ledger: &Ledger) {
    for (id, exit) in culprits {
        let _ = ledger.order(id, Order::Stop(exit));
    }
}

impl Holding {
    fn size(&self) -> TreeSize {
        let mut sum = TreeSize::default();
        self.folders.iter().for_each(|(_, size)| sum += *size);
        sum
    }

    fn explain(&self, disk: &Disk, resource: Resource) -> Option<Exit> {
        let (folder, size) = self.folders.iter().max_by_key(|(_, size)| resource.in_tree(size).total)?;
        let diagnostics = format!(
            "Container {} was stopped for filling a disk: it had written {} in {}, and the disk had room for {} more.\n\
             Its files were deleted, but for the first {} KB of its logs. Make it write less, or use a larger disk.",
            self.id,
            resource.describe(resource.in_tree(size).total),
            folder.display(),
            resource.describe(disk.stock(resource).free),
            KEPT_LOG_BYTES >> 10,
        );
        Some(Exit::new(exit_status::EXCESS_LOGS, ExitCause::FilledDisk, diagnostics))
    }
}

impl Guarded {
    /// For a container that has ended with `exit`. If it has filled a disk, gives the space back and returns
    /// the exit to report instead.
    pub(crate) async fn conclude(self, exit: &Exit, ledger: &Ledger) -> Option<Exit> {
        // A fast writer can fill a small disk, and end, between two checks.
        let limit = self.guard.settings.to_stay;
        let is_tight = |folder: &PathBuf| Space::of(folder).is_ok_and(|space| space.check(limit).is_err());
        if self.log_dirs.iter().chain([&self.work_dir]).any(is_tight) {
            if exit.status == exit_status::SUCCESS {
                // Its working folder is about to be deleted, and is no reason to fail it.
                lock(&self.guard.containers)
                    .entry(self.id)
                    .and_modify(|it| it.folders.clone_from(&self.log_dirs));
            }
            let guard = self.guard.clone();
            stop(blocking(move || guard.find_culprits()).await, ledger);
        }
        let verdict = lock(&self.guard.containers).get(&self.id).and_then(|it| it.verdict.clone());
        // An earlier node may have passed the verdict.
        let verdict = verdict.or_else(|| (exit.cause == ExitCause::FilledDisk).then(|| exit.clone()))?;
        blocking(move || self.reclaim()).await;
        Some(verdict)
    }

    /// Blocks.
    fn reclaim(&self) {
        // A search for culprits must see the disk and this container's share of it at one and the same time.
        let mut measured = lock(&self.guard.measured);
        measured.clear();
        let kept = [STDOUT, STDERR, SCRIPT_STDOUT, SCRIPT_STDERR].map(str::to_owned);
        let trim = |path: &PathBuf| {
            let trim = FileOp::Trim { path: path.clone(), kept: kept.to_vec(), bytes_max: KEPT_LOG_BYTES };
            self.files.apply(vec![trim]).or_else(|_| self.files.remove(path))
        };
        let results = self.log_dirs.iter().map(trim).chain([self.files.remove(&self.work_dir)]);
        results.filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        lock(&self.guard.containers).remove(&self.id);
    }
}
