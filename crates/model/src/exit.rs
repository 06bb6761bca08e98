//! How and why a container ended.

use std::fmt;

/// Hadoop's exit statuses. Positive values are the process's own.
pub mod exit_status {
    pub const SUCCESS: i32 = 0;
    pub const UNKNOWN: i32 = -1000;
    pub const ABORTED: i32 = -100;
    pub const DISKS_FAILED: i32 = -101;
    pub const PREEMPTED: i32 = -102;
    pub const EXCEEDED_VIRTUAL_MEMORY: i32 = -103;
    pub const EXCEEDED_PHYSICAL_MEMORY: i32 = -104;
    pub const KILLED_BY_MASTER: i32 = -105;
    pub const KILLED_BY_MANAGER: i32 = -106;
    pub const KILLED_AFTER_APPLICATION: i32 = -107;
    pub const EXCESS_LOGS: i32 = -109;
}

/// Why a container ended. The numbers travel on the wire and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ExitCause {
    /// The program ended by itself, with any code.
    Exited = 1,
    /// A signal that Mohair did not send.
    Signal = 2,
    MemoryLimit = 3,
    VirtualMemoryLimit = 4,
    /// The machine or the node as a whole ran out of memory, while this container was within its limit.
    HostOutOfMemory = 5,
    Preempted = 6,
    StoppedByMaster = 7,
    /// Its master gave it back through the ResourceManager.
    Released = 8,
    /// Somebody killed its application.
    StoppedByOperator = 9,
    /// The ResourceManager has written it off.
    StoppedByManager = 10,
    ApplicationEnded = 11,
    /// Its files, its user or its program could not be set up.
    LaunchFailed = 12,
    /// None of its code has run, and none will.
    NeverStarted = 13,
    NodeLost = 14,
    NodeShutdown = 15,
    NodeUnhealthy = 16,
    DisksFailed = 17,
    LogLimit = 18,
    /// The program ended by itself, but its node could not store all of its output.
    OutputLost = 19,
    /// Its logs or its working folder were using up one of its node's disks.
    FilledDisk = 20,
    /// The ResourceManager took it back, having heard of no start in time. Only its node knows whether it ran.
    StartExpired = 21,
}

impl ExitCause {
    pub(crate) const ALL: [Self; 21] = [
        Self::Exited,
        Self::Signal,
        Self::MemoryLimit,
        Self::VirtualMemoryLimit,
        Self::HostOutOfMemory,
        Self::Preempted,
        Self::StoppedByMaster,
        Self::Released,
        Self::StoppedByOperator,
        Self::StoppedByManager,
        Self::ApplicationEnded,
        Self::LaunchFailed,
        Self::NeverStarted,
        Self::NodeLost,
        Self::NodeShutdown,
        Self::NodeUnhealthy,
        Self::DisksFailed,
        Self::LogLimit,
        Self::OutputLost,
        Self::FilledDisk,
        Self::StartExpired,
    ];

    pub fn from_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|&cause| cause as i32 == number)
    }

    /// The best guess from a status alone, for Hadoop's nodes, which send no cause.
    pub fn from_status(status: i32) -> Self {
        match status {
            exit_status::UNKNOWN => Self::LaunchFailed,
            exit_status::ABORTED | exit_status::KILLED_BY_MANAGER => Self::StoppedByManager,
            exit_status::DISKS_FAILED => Self::DisksFailed,
            exit_status::PREEMPTED => Self::Preempted,
            exit_status::EXCEEDED_VIRTUAL_MEMORY => Self::VirtualMemoryLimit,
            exit_status::EXCEEDED_PHYSICAL_MEMORY => Self::MemoryLimit,
            exit_status::KILLED_BY_MASTER => Self::StoppedByMaster,
            exit_status::KILLED_AFTER_APPLICATION => Self::ApplicationEnded,
            exit_status::EXCESS_LOGS => Self::LogLimit,
            _ => Self::Exited,
        }
    }
}

/// A few words that complete "the container ...".
impl fmt::Display for ExitCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exited => "exited",
            Self::Signal => "was killed by a signal",
            Self::MemoryLimit => "passed its memory limit",
            Self::VirtualMemoryLimit => "passed its virtual memory limit",
            Self::HostOutOfMemory => "was killed when its host ran out of memory",
            Self::LogLimit => "passed its log size limit",
            Self::Preempted => "was preempted",
            Self::StoppedByMaster => "was stopped by its ApplicationMaster",
            Self::Released => "was released by its ApplicationMaster",
            Self::StoppedByOperator => "was stopped by an operator",
            Self::StoppedByManager => "was stopped by the ResourceManager",
            Self::ApplicationEnded => "was stopped when its application ended",
            Self::LaunchFailed => "could not be launched",
            Self::NeverStarted => "was never started",
            Self::StartExpired => "was not started in time",
            Self::NodeLost => "was lost with its node",
            Self::NodeShutdown => "was stopped when its node shut down",
            Self::NodeUnhealthy => "was stopped when its node became unhealthy",
            Self::DisksFailed => "had no working disk",
            Self::OutputLost => "lost some of its output",
            Self::FilledDisk => "was stopped for filling a disk",
        })
    }
}

/// What the kernel measured for one container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_ms: u64,
    /// Time spent held back by a CPU cap.
    pub throttled_ms: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
}

/// The end of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// One of [`exit_status`], or the process's own code.
    pub status: i32,
    pub cause: ExitCause,
    /// The story in full, written by whoever knew the details. Empty after a clean exit.
    pub diagnostics: String,
    pub usage: Option<Usage>,
}

/// What a node says of one of its containers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReportedState {
    Running(Option<Usage>),
    Ended(Exit),
}

impl Exit {
    pub fn new(status: i32, cause: ExitCause, diagnostics: impl Into<String>) -> Self {
        Self { status, cause, diagnostics: diagnostics.into(), usage: None }
    }

    /// Whether the cluster is to blame. A master that ends so does not use up an attempt.
    pub fn is_clusters_fault(&self) -> bool {
        use ExitCause::{NodeLost, NodeShutdown, NodeUnhealthy, Preempted};
        use exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_MANAGER, PREEMPTED};
        matches!(self.status, ABORTED | DISKS_FAILED | PREEMPTED | KILLED_BY_MANAGER)
            || matches!(self.cause, NodeLost | NodeShutdown | NodeUnhealthy | Preempted)
    }
}
