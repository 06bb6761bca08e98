//! The NodeManager.
//!
//! A [`Node`] serves the container protocol to ApplicationMasters (`service`), and reports to the
//! ResourceManager (`tracker`). Both go through the `ledger`, the table of containers. Each container is
//! one task (`container`), which fetches its files, has `mohair-isolate` run it, and explains its end.
//! The ledger's changes go to a journal (`state`), from which the next node carries on (`recovery`).
//!
//! Several nodes can share a process: there are no globals here, and no signal handlers.

mod address;
mod aggregation;
mod application;
mod blocking;
mod cache;
mod container;
mod deadline;
mod disk_guard;
mod docker;
mod errand;
mod error;
mod fetch;
mod folders;
mod gpu;
mod health;
mod janitor;
mod ledger;
mod machine;
mod metrics;
mod node;
mod output;
mod recovery;
mod service;
mod settings;
mod shuffle;
mod state;
mod tokens;
mod tracker;
mod watcher;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use mohair_model::Timestamp;

use blocking::{blocking, blocking_at_once};
pub use error::{Dismissal, StartError};
pub use gpu::{BusAddress, Card, GpuReport, find_nvidia_smi, may_have_gpus};
pub use node::Node;
pub use settings::{RecoverySettings, Settings};

/// Must come first in `main`: a node starts its own binary again to launch containers and to fetch
/// files as other users. Returns only if this process is no such helper.
pub fn run_if_helper() {
    // rustix reads such constants once. Before Linux 6.4 it cannot after a change of user, and panics.
    let _ = rustix::param::clock_ticks_per_second();
    mohair_isolate::run_if_helper();
    gpu::run_if_nvml_process();
    errand::run_if_sent::<fetch::Fetching>();
    errand::run_if_sent::<aggregation::Delivery>();
    errand::run_if_sent::<mohair_storage::Relay>();
}

fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// A panic while serving one container must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
