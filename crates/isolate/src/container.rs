//! What to run, and what became of it.

use std::ffi::OsString;
use std::path::PathBuf;

use mohair_model::{ContainerId, Usage};
use serde::{Deserialize, Serialize};

use crate::protocol::{UsageFields, id_text};
use crate::text::{variables, words};
use crate::{Docker, DockerError, FileError, LaunchError, User};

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
    /// Created as the user and appended to. `None` is `/dev/null`.
    pub stdout: Option<PathBuf>,
    pub stderr: Option<PathBuf>,
    /// Whether the container gets pipes that lead to those files. With the files themselves,
    /// `echo >/dev/stderr` would open one again and erase it.
    pub piped: bool,
    pub limits: Limits,
    /// The minor numbers of the GPUs that it may open.
    pub gpus: Vec<u32>,
    /// `None` is a plain process.
    pub docker: Option<Docker>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// A path, or a name to look for in the container's own `PATH`.
    Named(OsString),
    /// The running binary, even if it lies in a folder that the user cannot read.
    Mohair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Includes swap.
    pub memory_bytes: Option<u64>,
    /// Address space, summed over the processes. Always polled.
    pub virtual_memory_bytes: Option<u64>,
    /// The container's weight when the CPUs are contended.
    pub vcores_milli: u64,
    /// A hard cap on CPU time: 500 is half a core.
    pub cpu_cap_millicores: Option<u64>,
    /// Threads count too.
    pub processes: Option<u64>,
}

/// What a new cgroup has: the weight of one vcore, and no limit.
impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: None,
            virtual_memory_bytes: None,
            vcores_milli: 1000,
            cpu_cap_millicores: None,
            processes: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The program is running.
    Started {
        #[serde(with = "id_text")]
        id: ContainerId,
        pid: u32,
    },
    /// Sent every [`sample_interval`](crate::Settings::sample_interval).
    Usage {
        #[serde(with = "id_text")]
        id: ContainerId,
        #[serde(with = "UsageFields")]
        usage: Usage,
    },
    /// No process of the container is left, nor any cgroup of its name. Every launch ends in one of these.
    Exited {
        #[serde(with = "id_text")]
        id: ContainerId,
        outcome: Outcome,
    },
    /// Something for the operator's log.
    Warning(String),
    /// The answer to [`Launcher::check`](crate::Launcher::check).
    Checked(Result<(), LaunchError>),
    /// The launcher was killed. No more events follow until it is [restarted](crate::Launcher::restart).
    LauncherLost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    #[serde(with = "UsageFields")]
    pub usage: Usage,
    /// How often a limit on processes refused a new process or thread.
    pub forks_refused: u64,
    /// Why piped output could not be stored. The container's next write to that pipe raised SIGPIPE.
    pub lost_output: Option<FileError>,
    /// Its output was piped, and both logs are empty.
    #[serde(default)]
    pub is_silent: bool,
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        Self { ending, usage: Usage::default(), forks_refused: 0, lost_output: None, is_silent: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It ended unasked, so a signal here came from itself or from outside.
    Exited(Status),
    /// It ended after [`Launcher::stop`](crate::Launcher::stop), or because the daemon had gone.
    Stopped(Status),
    MemoryLimit(MemoryKill),
    VirtualMemoryLimit(MemoryKill),
    /// It was within its limit when the machine, or the node as a whole, ran out of memory.
    HostOutOfMemory(MemoryKill),
    LaunchFailed(LaunchError),
    /// Its supervisor was killed, so the launcher killed what remained.
    SupervisorLost,
    /// It has neither a supervisor nor a record. A supervisor writes the record before it starts anything,
    /// so the container never ran, unless somebody deleted the record.
    Unrecorded,
    /// The machine was restarted while it ran.
    MachineRestarted,
    /// It ended while there was no launcher, and its record, now at this path, is damaged.
    RecordDamaged(PathBuf),
    /// The Docker daemon went away while it ran. What remained was killed, if we had the right to.
    DockerLost(DockerError),
}

/// How a container's first process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
}

impl Status {
    /// The number that a shell would report.
    pub fn shell_code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// `9` as `SIGKILL`.
pub fn signal_name(signal: i32) -> String {
    nix::sys::signal::Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.as_str().to_owned())
}

/// The facts of a kill for memory. For [`Ending::VirtualMemoryLimit`] the amounts are address space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryKill {
    pub limit_bytes: Option<u64>,
    pub peak_bytes: u64,
    /// Whether polling found the excess. If not, the kernel stopped it at the limit.
    pub polled: bool,
    /// Up to five, largest first.
    pub largest: Vec<ProcessMemory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessMemory {
    pub pid: u32,
    /// The start of its command line, as the user wrote it.
    pub command: String,
    pub bytes: u64,
}
