//! What a container runs, and how it ended.

use std::ffi::OsString;
use std::path::PathBuf;

use mohair_model::{ContainerId, Usage};
use serde::{Deserialize, Serialize};

use crate::docker::Docker;
use crate::encoding::{UsageFields, id_text, variables, words};
use crate::error::{DockerError, FileError, LaunchError};
use crate::users::User;

/// Everything needed to start one container. The node passes it to
/// [`Launcher::launch`](crate::Launcher::launch).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    #[serde(with = "id_text")]
    pub id: ContainerId,
    pub user: User,
    pub program: Program,
    /// The arguments after the program's name.
    #[serde(with = "words")]
    pub args: Vec<OsString>,
    /// The whole environment. Nothing is inherited.
    #[serde(with = "variables")]
    pub env: Vec<(OsString, OsString)>,
    pub work_dir: PathBuf,
    /// The log files, which are created as the user and appended to. `None` is `/dev/null`.
    pub stdout: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
    /// Whether the container gets pipes that lead to the log files. Given the files themselves,
    /// `echo >/dev/stderr` would open one again and truncate it.
    pub piped: bool,
    pub limits: Limits,
    /// The minor numbers of the GPUs that the container may open.
    pub gpus: Vec<u32>,
    /// The Docker options, or `None` for a plain process.
    pub docker: Option<Docker>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// A path, or a name to look for in the container's own `PATH`.
    Named(OsString),
    /// The running binary, even if it lies in a directory that the user cannot read.
    Mohair,
}

/// The resource limits of one container. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The limit on memory and swap together.
    pub memory_bytes: Option<u64>,
    /// The limit on address space, summed over the processes. Only polling enforces it.
    pub virtual_memory_bytes: Option<u64>,
    /// The container's share of contended CPUs, in thousandths of a vcore.
    #[serde(rename = "vcores_milli")]
    pub cpu_weight_milli: u64,
    /// A hard cap on CPU time: 500 is half a core.
    pub cpu_cap_millicores: Option<u64>,
    /// The limit on processes and threads together.
    pub processes: Option<u64>,
}

/// The default is what a new cgroup has: the weight of one vcore, and no limit.
impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: None,
            virtual_memory_bytes: None,
            cpu_weight_milli: 1000,
            cpu_cap_millicores: None,
            processes: None,
        }
    }
}

/// What the launcher reports to the callback of [`Launcher::start`](crate::Launcher::start).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The program is running.
    Started {
        #[serde(with = "id_text")]
        id: ContainerId,
        pid: u32,
    },
    /// The usage so far. It is sent every [`sample_interval`](crate::Settings::sample_interval).
    Usage {
        #[serde(with = "id_text")]
        id: ContainerId,
        #[serde(with = "UsageFields")]
        usage: Usage,
    },
    /// The container's processes and its cgroup are gone. Every launch ends in exactly one such event.
    Exited {
        #[serde(with = "id_text")]
        id: ContainerId,
        #[serde(rename = "outcome")]
        termination: Termination,
    },
    /// A message for the operator's log.
    Warning(String),
    /// The answer to [`Launcher::check`](crate::Launcher::check).
    Checked(Result<(), LaunchError>),
    /// The launcher was killed. No more events follow until it is [restarted](crate::Launcher::restart).
    LauncherLost,
}

/// How a container ended, and what it used. The supervisor stores it in the container's record and sends it
/// in [`Event::Exited`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Termination {
    #[serde(rename = "ending")]
    pub reason: TerminationReason,
    #[serde(with = "UsageFields")]
    pub usage: Usage,
    /// How often a limit on processes refused a new process or thread.
    pub forks_refused: u64,
    /// Why piped output could not be stored. The container's next write to that pipe raised SIGPIPE.
    pub lost_output: Option<FileError>,
    /// Whether the output was piped and both logs are empty.
    #[serde(default)]
    pub is_silent: bool,
}

impl From<TerminationReason> for Termination {
    fn from(reason: TerminationReason) -> Self {
        Self { reason, usage: Usage::default(), forks_refused: 0, lost_output: None, is_silent: false }
    }
}

/// Why a container ended. The node turns this into YARN's exit status and diagnostics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TerminationReason {
    /// The container ended without a stop request, so any signal came from itself or from outside Mohair.
    Exited(WaitStatus),
    /// The container ended after [`Launcher::stop`](crate::Launcher::stop), or because the daemon had gone.
    Stopped(WaitStatus),
    MemoryLimit(MemoryKill),
    VirtualMemoryLimit(MemoryKill),
    /// The container was within its limit when the machine, or the node as a whole, ran out of memory.
    HostOutOfMemory(MemoryKill),
    LaunchFailed(LaunchError),
    /// The supervisor was killed, so the launcher killed the processes that remained.
    SupervisorLost,
    /// The container has neither a supervisor nor a record. A supervisor writes the record before it starts
    /// anything, so the container never ran, unless somebody deleted the record.
    Unrecorded,
    /// The machine was restarted while the container ran.
    MachineRestarted,
    /// The container ended while there was no launcher, and its record is damaged. The record was moved to
    /// this path.
    RecordDamaged(PathBuf),
    /// The Docker daemon stopped while the container ran. The remaining processes were killed where that was
    /// permitted.
    DockerLost(DockerError),
}

/// How a container's first process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitStatus {
    Code(i32),
    Signal(i32),
}

impl WaitStatus {
    /// The number that a shell would report.
    pub fn shell_code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// The name of a signal, such as `SIGKILL` for 9.
pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.as_str().to_owned())
}

/// The details of a kill for memory. For [`TerminationReason::VirtualMemoryLimit`] the amounts are address
/// space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryKill {
    pub limit_bytes: Option<u64>,
    pub peak_bytes: u64,
    /// Whether polling found the excess. If not, the kernel stopped the container at its limit.
    pub polled: bool,
    /// Up to five of the container's processes, largest first.
    pub largest: Vec<ProcessMemory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessMemory {
    pub pid: u32,
    /// The start of the process's command line.
    pub command: String,
    pub bytes: u64,
}
