//! Whether the node is fit to run containers, and which of its folders are.

mod disks;
mod script;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::Timestamp;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::disks::{Disks, Verdict};
pub(crate) use self::script::Running;
use crate::cache::Cache;
use crate::folders::Roots;
use crate::settings::{HealthScript, Settings};
use crate::{blocking, lock, now};

/// The time between two looks at disks that are bad or suspected.
const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Health {
    state: Mutex<State>,
    /// The report has changed.
    pub news: Notify,
    suspicion: Notify,
}

#[derive(Debug)]
struct State {
    disks: Verdict,
    /// The complaint of each script.
    scripts: Vec<Option<String>>,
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
            scripts: vec![None; scripts.len()],
            gpus: None,
            checked: now(),
        };
        let health = Arc::new(Self { state: state.into(), news: Notify::new(), suspicion: Notify::new() });
        if let Some(interval) = disk_settings.interval {
            let mut disks = Disks::new(roots, files, disk_settings.clone());
            let verdict = disks.check();
            health.update(|state| state.disks = verdict);
            tasks.spawn(health.clone().watch_disks(disks, cache, interval));
        }
        for (index, script) in scripts.iter().enumerate() {
            tasks.spawn(health.clone().watch_script(index, script.clone()));
        }
        health
    }

    pub(crate) fn report(&self) -> Report {
        lock(&self.state).report()
    }

    /// At least one local folder and one log folder, or else what is wrong with them.
    pub(crate) fn good_roots(&self) -> Result<Arc<Roots>, String> {
        let Verdict { good, complaint, .. } = &lock(&self.state).disks;
        if good.local.is_empty() || good.logs.is_empty() { Err(complaint.clone()) } else { Ok(good.clone()) }
    }

    pub(crate) fn good_folders(&self) -> Arc<Roots> {
        lock(&self.state).disks.good.clone()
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

    /// An unhealthy node loses all its containers. So a disk counts as bad only when it still is at a second
    /// look, after the cache has given up what it can and failed fetches have been cleared away.
    async fn watch_disks(self: Arc<Self>, mut disks: Disks, cache: Arc<Cache>, interval: Duration) {
        let mut bad_before = disks.bad();
        loop {
            sleep(SECOND_LOOK.min(interval)).await;
            if bad_before.is_empty() {
                let _ = timeout(interval.saturating_sub(SECOND_LOOK), self.suspicion.notified()).await;
            }
            let verdict;
            (verdict, disks) = blocking(move || (disks.check(), disks)).await;
            let bad = disks.bad();
            bad.iter().for_each(|root| cache.vacate(root));
            if bad.is_subset(&bad_before) {
                self.update(|state| state.disks = verdict);
            }
            bad_before = bad;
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
        let (before, good_before) = (state.report(), state.disks.good.clone());
        change(&mut state);
        state.checked = now();
        let after = state.report();
        if after.is_healthy != before.is_healthy || state.disks.good != good_before {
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
        let complaints =
            scripts().chain([&self.disks.complaint]).chain(&self.gpus).filter(|text| !text.is_empty());
        Report {
            is_healthy: self.disks.is_enough && scripts().next().is_none(),
            keeps_containers: !self.disks.is_enough && scripts().next().is_none(),
            text: complaints.map(String::as_str).collect::<Vec<_>>().join("; "),
            checked: self.checked,
        }
    }
}
