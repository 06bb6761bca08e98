//! Whether the node is fit to run containers, and which of its folders are.

mod disks;
mod launcher;
mod script;
mod space;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::Timestamp;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::disks::{Disks, Verdict};
pub(crate) use self::launcher::{LauncherNews, keep_launcher_running};
use self::script::Complaint;
pub(crate) use self::script::Running;
pub(crate) use self::space::{Space, Stock};
use crate::cache::Cache;
use crate::folders::Roots;
use crate::settings::{HealthScript, Settings};
use crate::{blocking_at_once, lock, now};

/// The time between two looks at disks that are bad or suspected.
const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Health {
    state: Mutex<State>,
    /// `None` if disks are not checked.
    disks: Option<Mutex<Disks>>,
    /// The report has changed.
    pub news: Notify,
    suspicion: Notify,
}

/// A part of the node, other than a disk, without which no container can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// The launcher, and all that its check covers. A launch that fails is held against it until the next check.
    Launcher,
    Journal,
}

#[derive(Debug)]
struct State {
    disks: Verdict,
    /// What is wrong with each part that does not work.
    faults: BTreeMap<Part, String>,
    /// The complaint of each script.
    scripts: Vec<Option<Complaint>>,
    /// A node is healthy without its GPUs, but says where they are.
    gpus: Option<String>,
    checked: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub is_healthy: bool,
    /// It is unhealthy only in that it cannot start containers, so those that run should be left alone.
    pub keeps_containers: bool,
    /// Also names bad disks that the node can do without.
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
            disks: Verdict::trusting(&roots),
            faults: BTreeMap::new(),
            scripts: vec![None; scripts.len()],
            gpus: None,
            checked: now(),
        };
        let disks = disk_settings.interval.map(|_| Disks::new(roots, files, disk_settings.clone()).into());
        let health =
            Arc::new(Self { state: state.into(), disks, news: Notify::new(), suspicion: Notify::new() });
        if let Some(interval) = disk_settings.interval {
            let bad = health.check_disks(|_| true);
            tasks.spawn(health.clone().watch_disks(bad, cache, interval));
        }
        for (index, script) in scripts.iter().enumerate() {
            tasks.spawn(health.clone().watch_script(index, script.clone()));
        }
        health
    }

    pub(crate) fn report(&self) -> Report {
        lock(&self.state).report()
    }

    /// At least one local folder and one log folder that have room now, or else what is wrong with them. Blocks.
    pub(crate) fn good_roots(&self) -> Result<Arc<Roots>, String> {
        let is_unfit = |root: &PathBuf| !Space::of(root).is_ok_and(|space| !space.is_exhausted());
        if self.disks.is_some() && self.good_folders().all().any(is_unfit) {
            self.check_disks(|_| true);
            self.suspect_disks();
        }
        let Verdict { good, complaint, .. } = &lock(&self.state).disks;
        if good.local.is_empty() || good.logs.is_empty() { Err(complaint.clone()) } else { Ok(good.clone()) }
    }

    pub(crate) fn good_folders(&self) -> Arc<Roots> {
        lock(&self.state).disks.good.clone()
    }

    /// Why no container can start now, disks aside.
    pub(crate) fn fault(&self) -> Option<String> {
        lock(&self.state).faults.values().next().cloned()
    }

    /// `None` says that the part works.
    pub(crate) fn note_fault(&self, part: Part, fault: Option<String>) {
        if lock(&self.state).faults.get(&part) != fault.as_ref() {
            self.update(|state| match fault {
                Some(fault) => drop(state.faults.insert(part, fault)),
                None => drop(state.faults.remove(&part)),
            });
        }
    }

    /// Keeps further containers from the fate of one that the node could not start. If it failed on a `file`
    /// whose disk proves bad, only that disk is left out. Blocks.
    pub(crate) fn note_failed_launch(&self, why: String, file: Option<&Path>) {
        self.suspect_disks();
        if !file.is_some_and(|file| self.check_disks(|_| true).iter().any(|bad| file.starts_with(bad))) {
            self.note_fault(Part::Launcher, Some(why));
        }
    }

    pub(crate) fn note_gpus(&self, complaint: Option<String>) {
        if std::mem::replace(&mut lock(&self.state).gpus, complaint.clone()) != complaint {
            match complaint {
                Some(complaint) => tracing::warn!("{complaint}"),
                None => tracing::info!("every GPU is in service"),
            }
            self.news.notify_one();
        }
    }

    /// Has the disks checked now, so that a full one does not fail container after container.
    pub(crate) fn suspect_disks(&self) {
        self.suspicion.notify_one();
    }

    /// Returns the folders that are bad. The health report changes only if `should_report` accepts them. Blocks.
    fn check_disks(&self, should_report: impl FnOnce(&HashSet<PathBuf>) -> bool) -> HashSet<PathBuf> {
        let Some(mut disks) = self.disks.as_ref().map(lock) else { return HashSet::new() };
        let verdict = disks.check();
        let bad = disks.bad();
        if should_report(&bad) {
            self.update(|state| state.disks = verdict);
        }
        bad
    }

    /// Hadoop's ResourceManager kills all the containers of an unhealthy node. So a disk counts as bad only when
    /// it still is at a second look, after the cache has given up what it can and failed fetches have been
    /// cleared away.
    async fn watch_disks(self: Arc<Self>, mut bad: HashSet<PathBuf>, cache: Arc<Cache>, interval: Duration) {
        loop {
            sleep(SECOND_LOOK.min(interval)).await;
            if bad.is_empty() {
                let _ = timeout(interval.saturating_sub(SECOND_LOOK), self.suspicion.notified()).await;
            }
            let (health, bad_before) = (self.clone(), bad);
            bad = blocking_at_once(move || health.check_disks(|bad| bad.is_subset(&bad_before))).await;
            for root in &bad {
                cache.vacate(root);
            }
        }
    }

    async fn watch_script(self: Arc<Self>, index: usize, script: HealthScript) {
        loop {
            let complaint = script::run(&script).await;
            self.update(|state| state.scripts[index] = complaint);
            sleep(script.interval).await;
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        let before = state.standing();
        change(&mut state);
        state.checked = now();
        if state.standing() != before {
            let after = state.report();
            match (after.is_healthy, after.text.is_empty()) {
                (true, true) => tracing::info!("the node is healthy again"),
                (true, false) => tracing::warn!("the node carries on, but {}", after.text),
                (false, _) => tracing::warn!("the node is unhealthy: {}", after.text),
            }
            self.news.notify_one();
        }
    }
}

impl State {
    fn report(&self) -> Report {
        let scripts = || self.scripts.iter().flatten();
        let is_evicted = scripts().any(|complaint| matches!(complaint, Complaint::Unhealthy(_)));
        let can_launch = self.disks.is_enough && self.faults.is_empty();
        let others = self.faults.values().chain([&self.disks.complaint]).chain(&self.gpus);
        let complaints = scripts().map(Complaint::text).chain(others).filter(|text| !text.is_empty());
        Report {
            is_healthy: can_launch && !is_evicted,
            keeps_containers: !can_launch && !is_evicted,
            text: complaints.map(String::as_str).collect::<Vec<_>>().join("; "),
            checked: self.checked,
        }
    }

    /// What is worth a line in the log, and a heartbeat at once, when it changes. A disk's figures are not.
    fn standing(&self) -> impl PartialEq + use<> {
        (self.disks.good.clone(), self.faults.clone(), self.scripts.clone())
    }
}
