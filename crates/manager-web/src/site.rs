//! What the web port keeps for the length of one term.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mohair_conf::{Conf, Report};
use mohair_manager::{AdminService, ClientService};
use tokio::sync::Semaphore;

use crate::samples::{self, Samples};
use crate::stats::SnapshotCache;

/// Only one page is drawn at a time, so that any number of readers leave the other cores to the cluster.
const RENDERERS: usize = 1;
const LOG_SCANNERS: usize = 2;

/// The active ResourceManager, as a handler sees it.
#[derive(Debug)]
pub struct Site {
    pub service: Arc<ClientService>,
    pub admin: Arc<AdminService>,
    pub check: fn(&Conf) -> Report,
    pub snapshots: SnapshotCache,
    pub renderers: Arc<Semaphore>,
    pub log_scanners: Arc<Semaphore>,
    samples: Mutex<Samples>,
}

impl Site {
    pub fn new(service: Arc<ClientService>, admin: Arc<AdminService>, check: fn(&Conf) -> Report) -> Self {
        Self {
            service,
            admin,
            check,
            snapshots: SnapshotCache::default(),
            renderers: Semaphore::new(RENDERERS).into(),
            log_scanners: Semaphore::new(LOG_SCANNERS).into(),
            samples: Mutex::default(),
        }
    }

    pub fn samples(&self) -> MutexGuard<'_, Samples> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Samples the cluster's totals for the charts. Never returns.
    pub async fn keep_sampling(self: Arc<Self>) {
        loop {
            if let Ok(snapshot) = self.snapshots.get(&self.service).await {
                self.samples().add(&snapshot.cluster);
            }
            tokio::time::sleep(samples::INTERVAL).await;
        }
    }
}
