//! Runs containers under the kernel's limits.
//!
//! A node holds a [`Launcher`], its handle on a small single-threaded process that keeps whatever
//! privilege the node was started with and checks every request against the [`Settings`]:
//!
//! ```text
//! node ── socket ── launcher ─┬─ supervisor ── container, in its own cgroup and as its own user
//!                             ├─ supervisor ── container
//!                             └─ worker: one file operation or task, as a user
//! ```
//!
//! Supervisors can outlive their launcher, and the next one adopts them, even if it is a later build.
//!
//! The launcher is the current program run again, so `main` must begin with [`run_if_helper`].

mod cgroup;
mod channel;
mod connection;
mod container;
mod countdown;
mod docker;
mod enforcement;
mod error;
mod files;
mod handle;
mod privileged;
mod processes;
mod protocol;
#[expect(unsafe_code, reason = "the system calls that have no safe wrapper")]
mod resident;
mod settings;
#[expect(unsafe_code, reason = "the system calls that have no safe wrapper")]
mod sys;
mod text;
mod users;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cgroup::{GPU_MINOR_MAX, own_limits};
pub use container::{
    Ending, Event, Launch, Limits, MemoryKill, Outcome, ProcessMemory, Program, Status, signal_name,
};
pub use countdown::Countdown;
pub use docker::{Docker, DockerError, DockerSettings, Mount, MountSource, Pattern, Port};
pub use enforcement::{Enforcement, Finding, Gap, Protection};
pub use error::{Cause, FileError, LaunchError, StartError, UserError};
pub use files::{FILE_CACHE, FileEntry, FileOp, Files, OpenFile, Tree, TreeSize, open_private_folder};
pub use handle::Launcher;
pub use privileged::{boot_id, lock_within, run_if_helper};
pub use resident::{keep_heap_small, trim_heap};
pub use settings::{CgroupSettings, NodeCaps, Settings};
pub use users::{Account, User, UserPolicy, drop_privileges};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
