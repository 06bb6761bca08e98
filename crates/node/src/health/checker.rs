//! Combines the disk checks, the health scripts and the faults of the node's components into one report.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::Timestamp;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::disks::{DiskReport, Disks};
use super::script::{self, ScriptProblem};
use super::space::Space;
use crate::blocking::blocking_unqueued;
use crate::clock::now;
use crate::dirs::Roots;
use crate::localization::Cache;
use crate::settings::{HealthScript, Settings};
use crate::sync::lock;

/// The time between two checks of disks that are bad or suspected.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The node's health, as Hadoop's `NodeHealthCheckerService`.
///
/// It checks the disks and runs the operator's scripts by itself, and the rest of the node tells it of other
/// faults. The tracker sends its [report](Self::report) in every heartbeat, and each container asks it where
/// to put its files.
#[derive(Debug)]
pub(crate) struct Health {
    state: Mutex<State>,
    /// This is `None` if disks are not checked.
    disks: Option<Mutex<Disks>>,
    /// Notified when something has changed that the ResourceManager should hear of at once.
    pub changed: Notify,
    check_requested: Notify,
}

/// The node cannot start containers, as its health report already says.
#[derive(Debug, thiserror::Error)]
#[error("{report}")]
pub(crate) struct Unhealthy {
    /// The part of the health report that says why.
    report: String,
}

/// A part of the node, other than a disk, without which no container can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    /// The launcher, and all that its check covers. A failed launch counts against it until its next check.
    Launcher,
    Journal,
}

#[derive(Debug)]
struct State {
    disks: DiskReport,
    /// What is wrong with each component that does not work.
    faults: BTreeMap<Component, String>,
    /// The result of each script's last run.
    scripts: Vec<Option<ScriptProblem>>,
    /// Why GPUs are missing. A node is healthy without them, but says so in its report.
    gpus: Option<String>,
    checked: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct HealthReport {
    pub is_healthy: bool,
    /// Whether the node is unhealthy only in that it cannot start containers, so that running ones should
    /// stay.
    pub keeps_containers: bool,
    /// The text also names bad disks that the node can do without.
    pub text: String,
    pub checked: Timestamp,
}

impl Health {
    /// Checks the disks once, and leaves the further checks to `tasks`.
    pub(crate) fn start(
        roots: Roots,
        files: Files,
        cache: Arc<Cache>,
        Settings { disks: disk_settings, health_scripts: scripts, .. }: &Settings,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        let state = State {
            disks: DiskReport::all_good(&roots),
            faults: BTreeMap::new(),
            scripts: vec![None; scripts.len()],
            gpus: None,
            checked: now(),
        };
        let disks = disk_settings.interval.map(|_| Disks::new(roots, files, disk_settings.clone()).into());
        let health = Arc::new(Self {
            state: state.into(),
            disks,
            changed: Notify::new(),
            check_requested: Notify::new(),
        });
        if let Some(interval) = disk_settings.interval {
            let bad = health.check_disks(|_| true);
            tasks.spawn(health.clone().watch_disks(bad, cache, interval));
        }
        for (index, script) in scripts.iter().enumerate() {
            tasks.spawn(health.clone().watch_script(index, script.clone()));
        }
        health
    }

    pub(crate) fn report(&self) -> HealthReport {
        lock(&self.state).report()
    }

    /// The good roots, checked again if one has run out of space. It fails unless there is at least one local
    /// root and one log root. This blocks.
    pub(crate) fn roots_with_space(&self) -> Result<Arc<Roots>, Unhealthy> {
        let is_unfit = |root: &PathBuf| !Space::of(root).is_ok_and(|space| !space.is_exhausted());
        if self.disks.is_some() && self.good_roots().all().any(is_unfit) {
            self.check_disks(|_| true);
            self.request_disk_check();
        }
        let DiskReport { good, problem, .. } = &lock(&self.state).disks;
        if good.local.is_empty() || good.logs.is_empty() {
            return Err(Unhealthy { report: problem.clone() });
        }
        Ok(good.clone())
    }

    /// The roots that were good at the last check.
    pub(crate) fn good_roots(&self) -> Arc<Roots> {
        lock(&self.state).disks.good.clone()
    }

    /// Fails if a component keeps containers from starting. It does not look at the disks.
    pub(crate) fn check_components(&self) -> Result<(), Unhealthy> {
        match lock(&self.state).faults.values().next() {
            Some(fault) => Err(Unhealthy { report: fault.clone() }),
            None => Ok(()),
        }
    }

    /// Sets what the health report says of a component. `None` means that the component works.
    pub(crate) fn set_fault(&self, component: Component, fault: Option<String>) {
        if lock(&self.state).faults.get(&component) != fault.as_ref() {
            self.update(|state| match fault {
                Some(fault) => drop(state.faults.insert(component, fault)),
                None => drop(state.faults.remove(&component)),
            });
        }
    }

    /// Keeps further containers from failing like one that the node could not start. If that one failed on a
    /// `file` whose disk proves bad, only that disk is taken out of service. This blocks.
    pub(crate) fn record_failed_launch(&self, fault: String, file: Option<&Path>) {
        self.request_disk_check();
        if !file.is_some_and(|file| self.check_disks(|_| true).iter().any(|bad| file.starts_with(bad))) {
            self.set_fault(Component::Launcher, Some(fault));
        }
    }

    pub(crate) fn set_gpu_problem(&self, problem: Option<String>) {
        if std::mem::replace(&mut lock(&self.state).gpus, problem.clone()) != problem {
            match problem {
                Some(problem) => tracing::warn!("{problem}"),
                None => tracing::info!("every GPU is in service"),
            }
            self.changed.notify_one();
        }
    }

    /// Has the disks checked now, so that a full one does not fail container after container.
    pub(crate) fn request_disk_check(&self) {
        self.check_requested.notify_one();
    }

    /// Returns the roots that are bad. The health report changes only if `should_report` accepts them. This
    /// blocks.
    fn check_disks(&self, should_report: impl FnOnce(&HashSet<PathBuf>) -> bool) -> HashSet<PathBuf> {
        let Some(mut disks) = self.disks.as_ref().map(lock) else { return HashSet::new() };
        let report = disks.check();
        let bad = disks.bad();
        if should_report(&bad) {
            self.update(|state| state.disks = report);
        }
        bad
    }

    /// Hadoop's ResourceManager kills all the containers of an unhealthy node. So a disk counts as bad only
    /// when it still is at a second check, after the cache has given up what it can and failed fetches have
    /// been cleared away.
    async fn watch_disks(self: Arc<Self>, mut bad: HashSet<PathBuf>, cache: Arc<Cache>, interval: Duration) {
        loop {
            sleep(RECHECK_INTERVAL.min(interval)).await;
            if bad.is_empty() {
                let _ =
                    timeout(interval.saturating_sub(RECHECK_INTERVAL), self.check_requested.notified()).await;
            }
            let health = self.clone();
            let bad_before = bad;
            bad = blocking_unqueued(move || health.check_disks(|bad| bad.is_subset(&bad_before))).await;
            for root in &bad {
                cache.evict_under(root);
            }
        }
    }

    async fn watch_script(self: Arc<Self>, index: usize, script: HealthScript) {
        loop {
            let problem = script::run(&script).await;
            self.update(|state| state.scripts[index] = problem);
            sleep(script.interval).await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        let before = state.significant_facts();
        change(&mut state);
        state.checked = now();
        if state.significant_facts() != before {
            let after = state.report();
            match (after.is_healthy, after.text.is_empty()) {
                (true, true) => tracing::info!("the node is healthy again"),
                (true, false) => tracing::warn!("the node carries on, but {}", after.text),
                (false, _) => tracing::warn!("the node is unhealthy: {}", after.text),
            }
            self.changed.notify_one();
        }
    }
}

impl State {
    fn report(&self) -> HealthReport {
        let scripts = || self.scripts.iter().flatten();
        let script_failed = scripts().any(|problem| matches!(problem, ScriptProblem::Unhealthy(_)));
        let can_launch = self.disks.is_enough && self.faults.is_empty();
        let others = self.faults.values().chain([&self.disks.problem]).chain(&self.gpus);
        let problems = scripts().map(ScriptProblem::text).chain(others).filter(|text| !text.is_empty());
        HealthReport {
            is_healthy: can_launch && !script_failed,
            keeps_containers: !can_launch && !script_failed,
            text: problems.map(String::as_str).collect::<Vec<_>>().join("; "),
            checked: self.checked,
        }
    }

    /// The facts whose change is worth a line in the log and a heartbeat at once. How full a disk is does not
    /// count.
    fn significant_facts(&self) -> impl PartialEq + use<> {
        (self.disks.good.clone(), self.faults.clone(), self.scripts.clone())
    }
}
