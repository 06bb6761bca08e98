//! The errors that keep a ResourceManager from starting, or stop it.

use std::io;
use std::net::SocketAddr;

use mohair_conf::Finding;
use mohair_model::Origin;
use mohair_wire::BindError;

use crate::store;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    File(#[from] Finding),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot find the address of {host}: {cause}. Check {origin}")]
    Host { host: String, origin: Origin, cause: io::Error },
    #[error(
        "{origin} opens {address} to other machines, and anyone who reaches it could run containers as root. \
         Run the daemons as another user, or use LinuxContainerExecutor, or accept the risk with \
         mohair.security.allow-root-containers=true"
    )]
    RootBeyondLoopback { address: SocketAddr, origin: Origin },
    #[error(
        "{cause}, so no other host could reach this ResourceManager, while {peer} is on another host. Give it \
         an address that they can reach, there or in {origin}"
    )]
    OnlyLoopback { cause: String, peer: String, origin: Origin },
    #[error("{path} in ZooKeeper {fault}. See {origin}")]
    Tree { path: String, origin: Origin, fault: String },
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Why a running ResourceManager has stopped by itself.
#[derive(Debug, thiserror::Error)]
pub enum Crashed {
    #[error("the ResourceManager has stopped on an internal error, printed above")]
    Bug,
    /// With ZooKeeper, each term reads the store and opens the ports again, which can fail as start-up can.
    #[error(transparent)]
    Start(#[from] StartError),
}
