//! The launcher process, and the supervisors and workers that it forks. None of them starts a thread.
//!
//! One container passes through these modules in order:
//!
//! 1. `launcher` receives the launch, and hands it unchecked to an idle or a new supervisor.
//! 2. `supervisor` writes the container's record (`records`), and picks `process` or `docker` to run it.
//!    Either one first checks that the user is permitted.
//! 3. `process` creates the cgroup, has `monitor` write its limits, and starts the program (`exec`). It then
//!    copies the program's `output`, and has `monitor` check its memory until no process is left.
//! 4. `supervisor` removes the cgroup, records the exit, and reports it over its `connection` to the launcher.

mod connection;
mod context;
mod docker;
mod exec;
mod kill;
mod launcher;
mod monitor;
mod output;
mod process;
mod records;
mod start;
mod supervisor;
mod supervisors;
mod worker;

pub use records::boot_id;
pub use start::run_if_launcher;
