//! A running node, and the ways in which it stops.

mod start;

use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::Enforcement;
use mohair_model::{ExitCause, NodeId, Resources, exit_status};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use self::start::Grounds;
use crate::container::Runner;
use crate::deadline::timeout;
use crate::gpu::{GpuReport, Gpus};
use crate::ledger::{Ledger, Order, plain_exit};
use crate::tracker::Standing;
use crate::{Dismissal, blocking};

/// How long a shutdown waits for a stuck process, beyond the grace before SIGKILL, and for a slow disk.
const SHUTDOWN_STEP_MAX: Duration = Duration::from_secs(20);

/// How long a restart waits for deletions. The next node finds the rest.
const SUSPENSION_STEP_MAX: Duration = Duration::from_secs(1);

/// A running NodeManager. To drop it is to crash: its containers end with it only if it keeps no state.
#[derive(Debug)]
pub struct Node {
    id: NodeId,
    runner: Arc<Runner>,
    ledger: Arc<Ledger>,
    standing: watch::Sender<Standing>,
    /// Tells the tracker to say goodbye.
    leave: Option<oneshot::Sender<()>>,
    tracker: JoinSet<()>,
    tasks: JoinSet<()>,
    _grounds: Grounds,
}

impl Node {
    pub fn id(&self) -> &NodeId {
        &self.id
    }

    /// What it offered when it started.
    pub fn size(&self) -> &Resources {
        &self.runner.capacity.size
    }

    /// `None` without the GPU plugin.
    pub fn gpus(&self) -> Option<GpuReport> {
        self.runner.gpus.as_deref().map(Gpus::report)
    }

    pub fn enforcement(&self) -> &Enforcement {
        self.runner.launcher.enforcement()
    }

    /// One line on what this node cannot enforce, if there is anything.
    pub fn shortfall(&self) -> Option<String> {
        self.enforcement().summary()
    }

    /// Waits for the first registration.
    pub async fn registered(&self) -> Result<(), Dismissal> {
        self.until(|standing| standing.clone()).await
    }

    /// Waits until the node cannot go on.
    pub async fn dismissed(&self) -> Dismissal {
        self.until(|standing| standing.clone()?.err()).await
    }

    async fn until<T>(&self, reached: impl Fn(&Standing) -> Option<T>) -> T {
        let mut standing = self.standing.subscribe();
        loop {
            if let Some(result) = reached(&standing.borrow_and_update()) {
                return result;
            }
            let _ = standing.changed().await;
        }
    }

    /// Leaves the containers running for the next start to adopt, and tells the ResourceManager nothing.
    ///
    /// It shuts down instead if it has nothing to keep, or if the settings say that no start will follow.
    pub async fn suspend(self) {
        let will_return = self.runner.settings.recovery.as_ref().is_some_and(|it| it.is_supervised);
        if will_return && !self.ledger.is_idle() {
            self.leave_all_running().await
        } else {
            self.shutdown().await
        }
    }

    async fn leave_all_running(mut self) {
        let deletions = self.freeze();
        self.tasks.shutdown().await;
        self.tracker.shutdown().await;
        tracing::info!(
            "containers keep running until this node is started again; SIGINT would have stopped them"
        );
        let _ = timeout(SUSPENSION_STEP_MAX, deletions).await;
        let launcher = self.runner.launcher.clone();
        blocking(move || launcher.shutdown()).await;
    }

    /// Whatever is dropped from now on leaves its record and its files as they are.
    fn freeze(&self) -> oneshot::Receiver<()> {
        self.ledger.journal.seal();
        self.runner.janitor.finish()
    }

    /// Stops the containers, reports them, unregisters, and removes the cgroups and every folder but the logs.
    pub async fn shutdown(mut self) {
        // Without a launcher, they are out of its reach.
        if self.ledger.journal.is_sealed() {
            return self.leave_all_running().await;
        }
        self.stop_containers();
        let time_max = self.runner.settings.isolation.stop_grace.saturating_add(SHUTDOWN_STEP_MAX);
        if timeout(time_max, self.ledger.until_empty()).await.is_err() {
            tracing::warn!("some containers have not ended, although they were killed");
        }
        if let Some(aggregator) = &self.runner.aggregator {
            let _ = timeout(SHUTDOWN_STEP_MAX, aggregator.until_all_tried()).await;
        }
        self.leave = None;
        self.tracker.join_next().await;
        self.tasks.shutdown().await;
        self.runner.cache.clear();
        let _ = timeout(SHUTDOWN_STEP_MAX, self.runner.janitor.finish()).await;
        let launcher = self.runner.launcher.clone();
        blocking(move || launcher.shutdown()).await;
    }

    fn stop_containers(&self) {
        self.ledger.close(|id| Order::Stop(plain_exit(id, exit_status::ABORTED, ExitCause::NodeShutdown)));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.ledger.journal.is_kept() { drop(self.freeze()) } else { self.stop_containers() }
    }
}
