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
    /// The program was killed by a signal that Mohair did not send.
    Signal = 2,
    MemoryLimit = 3,
    VirtualMemoryLimit = 4,
    /// The machine or the node as a whole ran out of memory, while this container was within its limit.
    HostOutOfMemory = 5,
    Preempted = 6,
    StoppedByMaster = 7,
    /// The container's master gave it back through the ResourceManager.
    Released = 8,
    /// Somebody killed the container's application.
    StoppedByOperator = 9,
    /// The ResourceManager stopped the container, for example because its attempt had failed or it was unknown.
    StoppedByManager = 10,
    ApplicationEnded = 11,
    /// The container's files, user or program could not be set up.
    LaunchFailed = 12,
    /// None of the container's code has run, and none will.
    NeverStarted = 13,
    NodeLost = 14,
    NodeShutdown = 15,
    NodeUnhealthy = 16,
    DisksFailed = 17,
    LogLimit = 18,
    /// The program ended by itself, but its node could not store all of its output.
    OutputLost = 19,
    /// The container's logs or its working directory were using up one of its node's disks.
    FilledDisk = 20,
    /// The ResourceManager took the container back, because it heard of no start in time. Only the node knows
    /// whether the container ran.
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

    /// Guesses the cause from the status alone, because Hadoop's nodes send no cause.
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

/// Prints a few words that complete "the container ...".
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
    /// The time for which a CPU cap held the container back.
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
    /// The full explanation, written by whichever daemon knew the details. It is empty after a clean exit.
    pub diagnostics: String,
    pub usage: Option<Usage>,
}

/// The state of one container, as its node reports it in a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReportedState {
    Running(Option<Usage>),
    Ended(Exit),
}

impl Exit {
    pub fn new(status: i32, cause: ExitCause, diagnostics: impl Into<String>) -> Self {
        Self { status, cause, diagnostics: diagnostics.into(), usage: None }
    }

    /// Whether the cluster is to blame. A master that ends in this way does not use up an attempt.
    pub fn is_clusters_fault(&self) -> bool {
        use ExitCause::{NodeLost, NodeShutdown, NodeUnhealthy, Preempted};
        use exit_status::{ABORTED, DISKS_FAILED, KILLED_BY_MANAGER, PREEMPTED};
        matches!(self.status, ABORTED | DISKS_FAILED | PREEMPTED | KILLED_BY_MANAGER)
            || matches!(self.cause, NodeLost | NodeShutdown | NodeUnhealthy | Preempted)
    }
}
