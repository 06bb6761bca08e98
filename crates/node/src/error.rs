//! Why a node cannot start, or cannot go on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use mohair_model::{Origin, printable};

/// The remedy for each refusal to run containers as root.
const ROOT_FIX: &str = "Set mohair.node.user to an ordinary user, or configure LinuxContainerExecutor; or \
                        accept the risk with mohair.security.allow-root-containers=true";

/// Why a node cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot find a way to {host}: {cause}. Correct {origin}")]
    Address { host: String, origin: Origin, cause: io::Error },
    #[error(transparent)]
    Bind(#[from] mohair_wire::BindError),
    #[error(
        "containers would run as root, and {origin} puts {host} beyond loopback, where nobody can tell \
         who is calling. {ROOT_FIX}"
    )]
    RootBeyondLoopback { host: String, origin: Origin },
    #[error("cannot use the folder {path}: {cause}. Make it this user's to write, or change {origin}")]
    Dir { path: PathBuf, origin: Origin, cause: io::Error },
    #[error("another NodeManager is using {path}. Stop it, or give this one a folder of its own in {origin}")]
    InUse { path: PathBuf, origin: Origin },
    #[error(
        "{path} has format {version}, and this Mohair reads up to {known}. Start the newer version again, or \
         delete the folder, which ends its containers"
    )]
    NewerState { path: PathBuf, version: u32, known: u32 },
    #[error(
        "cannot listen on {address} again: {cause}. This node's containers keep running, and their masters \
         look for them there. Free the port and start again, or give them up by setting another in {origin}"
    )]
    PreviousPort { address: SocketAddr, origin: Origin, cause: io::Error },
    #[error(
        "nothing is left of this machine's {total_mb} MB for containers. Lower {origin}, or set \
         yarn.nodemanager.resource.memory-mb"
    )]
    NoMemory { total_mb: u64, origin: Origin },
    #[error(transparent)]
    Launcher(#[from] mohair_isolate::StartError),
    #[error("{origin} asks for a protection that this node cannot give: {gap}")]
    Unprotected { origin: Origin, gap: String },
    #[error("cannot act as the user in mohair.node.user: {0}")]
    User(#[from] mohair_isolate::UserError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// Why a running node has to stop. Whoever started the node should then suspend it or shut it down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FatalError {
    #[error("the ResourceManager turned this node away: {diagnostics}")]
    Rejected { diagnostics: String },
    #[error(
        "gave up on the ResourceManager after {} s: {cause}. Start it, or correct {origin}; \
         yarn.resourcemanager.connect.max-wait.ms=-1 waits for ever",
        waited.as_secs()
    )]
    Unreachable { waited: Duration, cause: String, origin: Origin },
    #[error("containers would run as root, and the ResourceManager at {address} {fault}. {ROOT_FIX}")]
    UntrustedManager { address: String, fault: &'static str },
    #[error("the process that launches containers has died; start the node again")]
    LauncherLost,
    #[error("an internal error, printed above, has ended its reports to the ResourceManager")]
    Bug,
}

impl FatalError {
    pub(crate) fn rejected(diagnostics: &str) -> Self {
        Self::Rejected { diagnostics: printable(diagnostics).into_owned() }
    }

    /// Whether a restart may be all that it takes, in which case the containers are worth keeping.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::LauncherLost | Self::Bug)
    }
}
