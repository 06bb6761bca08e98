//! A running node, and the ways in which it stops.

use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::Enforcement;
use mohair_model::{NodeId, Resources};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::locked_dirs::LockedDirs;
use crate::blocking::blocking;
use crate::clock::timeout;
use crate::container::Runner;
use crate::error::FatalError;
use crate::gpu::{GpuReport, Gpus};
use crate::table::ContainerTable;
use crate::tracker::Registration;

/// How long a shutdown waits for a stuck process, beyond the grace before SIGKILL, and for a slow disk.
const SHUTDOWN_STEP_MAX: Duration = Duration::from_secs(20);

/// How long a restart waits for deletions. The next run finds the rest.
const SUSPENSION_STEP_MAX: Duration = Duration::from_secs(1);

/// A running NodeManager.
///
/// [Start](Self::start) it, wait for a signal or until it has [failed](Self::failed), and then either
/// [suspend](Self::suspend) it or [shut it down](Self::shutdown). Dropping it is like a crash: its containers
/// end with it only if it keeps no state.
#[derive(Debug)]
pub struct Node {
    pub(super) id: NodeId,
    pub(super) runner: Arc<Runner>,
    pub(super) table: Arc<ContainerTable>,
    pub(super) registration: watch::Sender<Registration>,
    /// Dropping this tells the tracker to unregister.
    pub(super) unregister: Option<oneshot::Sender<()>>,
    pub(super) tracker: JoinSet<()>,
    /// The servers and the periodic checks.
    pub(super) tasks: JoinSet<()>,
    pub(super) _dirs: LockedDirs,
}

impl Node {
    pub fn id(&self) -> &NodeId {
        &self.id
    }

    /// What the node offered when it started.
    pub fn size(&self) -> &Resources {
        &self.runner.capacity.size
    }

    /// The node's GPUs, or `None` without the GPU plugin.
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
    pub async fn registered(&self) -> Result<(), FatalError> {
        self.until(|registration| match registration {
            Registration::Pending => None,
            Registration::Done => Some(Ok(())),
            Registration::Failed(error) => Some(Err(error.clone())),
        })
        .await
    }

    /// Waits until the node cannot go on.
    pub async fn failed(&self) -> FatalError {
        self.until(|registration| match registration {
            Registration::Pending | Registration::Done => None,
            Registration::Failed(error) => Some(error.clone()),
        })
        .await
    }

    async fn until<T>(&self, reached: impl Fn(&Registration) -> Option<T>) -> T {
        let mut registration = self.registration.subscribe();
        loop {
            if let Some(result) = reached(&registration.borrow_and_update()) {
                return result;
            }
            let _ = registration.changed().await;
        }
    }

    /// Leaves the containers running for the next start to adopt, and tells the ResourceManager nothing.
    ///
    /// It shuts down instead if it has nothing to keep, or if the settings say that no start will follow.
    pub async fn suspend(self) {
        let will_return =
            self.runner.settings.recovery.as_ref().is_some_and(|recovery| recovery.is_supervised);
        if will_return && !self.table.is_idle() {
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

    /// Seals the journal and stops deletions, so that records and files stay as they are whatever happens
    /// from now on.
    fn freeze(&self) -> oneshot::Receiver<()> {
        self.table.journal.seal();
        self.runner.deletions.finish()
    }

    /// Stops the containers, reports them, unregisters, and removes the cgroups and every directory but the
    /// logs.
    pub async fn shutdown(mut self) {
        // The journal is sealed if the launcher was lost, and the containers are then out of the node's
        // reach.
        if self.table.journal.is_sealed() {
            return self.leave_all_running().await;
        }
        self.table.close();
        let time_max = self.runner.settings.isolation.stop_grace.saturating_add(SHUTDOWN_STEP_MAX);
        if timeout(time_max, self.table.until_empty()).await.is_err() {
            tracing::warn!("some containers have not ended, although they were killed");
        }
        if let Some(aggregator) = &self.runner.aggregator {
            let _ = timeout(SHUTDOWN_STEP_MAX, aggregator.until_all_tried()).await;
        }
        self.unregister = None;
        self.tracker.join_next().await;
        self.tasks.shutdown().await;
        self.runner.localizer.cache.clear();
        let _ = timeout(SHUTDOWN_STEP_MAX, self.runner.deletions.finish()).await;
        let launcher = self.runner.launcher.clone();
        blocking(move || launcher.shutdown()).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.table.journal.is_persistent() { drop(self.freeze()) } else { self.table.close() }
    }
}
