//! The NodeManager.
//!
//! # The life of a container
//!
//! 1. A master calls `startContainers`. `service` has `tokens` verify the container token, which holds the
//!    container's [`Allocation`](mohair_model::Allocation).
//! 2. `table` admits the container, starts its `application` if it is the first one here, and records both in
//!    the journal (`state`).
//! 3. `container` runs one task for it. The task makes its directories, fetches its files (`localization`),
//!    derives its limits from the allocation, and has the launcher of `mohair-isolate` start it in a cgroup.
//! 4. The launcher reports the exit. The task explains it and enters it in the table, and `tracker` sends it
//!    to the ResourceManager in a heartbeat.
//! 5. When the ResourceManager ends the application, its directories are deleted and its logs are uploaded
//!    (`aggregation`).
//!
//! Containers outlive this process. After a restart, `recovery` reads what the *previous run* left in the
//! journal, and takes them over.
//!
//! # Layers
//!
//! A module imports only from its own row and the rows above it, and never in a circle.
//!
//! | Layer | Modules |
//! |---|---|
//! | Tools | `blocking`, `clock`, `sync`, `error`, `helper`, `process_group`, `deletion`, `log_links` |
//! | The machine | `settings`, `machine`, `address`, `dirs` |
//! | Resources | `logs`, `localization`, `health`, `gpu`, `state` |
//! | Applications | `refusal`, `tokens`, `aggregation`, `application`, `aux_services` |
//! | Containers | `table`, `disk_guard`, `container` |
//! | Ports | `service` (for masters), `tracker` (to the ResourceManager), `metrics`, `web` |
//! | Assembly | `recovery`, `node` |
//!
//! A new auxiliary service, such as Spark's shuffle, goes in `aux_services`.
//!
//! Several nodes can share a process. They share only pools of threads, and install no signal handlers.

mod address;
mod aggregation;
mod application;
mod aux_services;
mod blocking;
mod clock;
mod container;
mod deletion;
mod dirs;
mod disk_guard;
mod error;
mod gpu;
mod health;
mod helper;
mod localization;
mod log_links;
mod logs;
mod machine;
mod metrics;
mod node;
mod process_group;
mod recovery;
mod refusal;
mod service;
mod settings;
mod state;
mod sync;
mod table;
mod tokens;
mod tracker;
mod web;

pub use error::{FatalError, StartError};
pub use gpu::{BusAddress, Card, GpuReport, find_nvidia_smi, may_have_gpus};
pub use node::Node;
pub use settings::{RecoverySettings, Settings};

/// Call this first in `main`, because a node starts its own binary again to launch containers and to act as
/// other users. It returns only if this process is not such a helper process.
pub fn run_if_launcher_or_helper() {
    // rustix reads such constants once. Before Linux 6.4 it cannot after a change of user, and panics.
    let _ = rustix::param::clock_ticks_per_second();
    mohair_isolate::run_if_launcher();
    gpu::run_if_nvml_process();
    helper::run_if_requested::<localization::FetchTask>();
    helper::run_if_requested::<aggregation::UploadTask>();
    helper::run_if_requested::<mohair_storage::Relay>();
}
