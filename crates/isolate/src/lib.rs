//! Runs containers under the kernel's limits.
//!
//! A node holds a [`Launcher`], its handle on a small single-threaded process that keeps whatever
//! privilege the node was started with and checks every request against the [`Settings`]:
//!
//! ```text
//! node ── socket ── launcher ─┬─ supervisor ── container, in its own cgroup and as its own user
//!                             ├─ supervisor ── container
//!                             └─ worker: one file operation or helper process, as a user
//! ```
//!
//! Supervisors can outlive their launcher, and the next one adopts them, even if it is a later build.
//!
//! `client` is the node's side and `privileged` is the launcher's. `protocol` has the messages between them.
//!
//! The launcher is the current program run again, so `main` must begin with [`run_if_launcher`].

mod cgroup;
mod channel;
mod client;
mod container;
mod countdown;
mod docker;
mod encoding;
mod enforcement;
mod error;
mod files;
mod poll;
mod privileged;
mod processes;
mod protocol;
mod settings;
mod sync;
#[expect(unsafe_code, reason = "the system calls that have no safe wrapper")]
mod sys;
mod users;

pub use cgroup::{GPU_MINOR_MAX, own_limits};
pub use client::{Files, Launcher};
pub use container::{
    Event, Launch, Limits, MemoryKill, ProcessMemory, Program, Termination, TerminationReason, WaitStatus,
    signal_name,
};
pub use countdown::Countdown;
pub use docker::{Docker, DockerSettings, Mount, MountSource, Pattern, Port};
pub use enforcement::{Enforcement, Gap, Protection, ProtectionStatus};
pub use error::{DockerError, FileError, IoError, LaunchError, StartError, UserError};
pub use files::{FILE_CACHE, FileEntry, FileOp, OpenFile, Tree, TreeSize, lock_within, open_private_dir};
pub use privileged::{boot_id, run_if_launcher};
pub use settings::{CgroupSettings, NodeCaps, Settings};
pub use sys::{keep_heap_small, trim_heap};
pub use users::{Account, User, UserPolicy, drop_privileges};
