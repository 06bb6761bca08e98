//! Hadoop's wire formats, for clients and servers alike.
//!
//! A [`Method`] names a call and its two messages. A [`Server`] routes methods to async functions,
//! and a [`Channel`] calls them. [`proto`] holds the messages, and [`convert`] turns them into the
//! types of `mohair-model`.

pub mod convert;
pub mod credentials;
pub mod fast_path;
pub mod methods;
pub mod port;
pub mod token;

mod codec;
mod exception;
mod metered;
mod rpc;

pub use codec::Parts;
pub use exception::{Exception, RemoteError};
pub use methods::Method;
pub use port::{BindError, Listener, listen, loopback_peer_uid};
pub use rpc::authentication::{Authenticator, Peer};
pub use rpc::channel::{CallError, Channel, Endpoints, Login};
#[doc(hidden)]
pub use rpc::in_memory;
pub use rpc::server::{Server, long_poll_time};

/// The release of Hadoop whose protocols are spoken here. Hadoop's daemons can demand a minimum of a peer.
pub const HADOOP_VERSION: &str = "3.5.0";
/// The subcommand by which a launch context asks a node to run the master of a detached `mohair run`.
pub const DETACHED_MASTER_COMMAND: &str = "detached-master";

mod generated {
    pub mod common {
        include!(concat!(env!("OUT_DIR"), "/hadoop.common.rs"));
    }
    pub mod yarn {
        include!(concat!(env!("OUT_DIR"), "/hadoop.yarn.rs"));
    }
}

/// The messages of `proto/*.proto`, without the `Proto` that ends their names there.
pub mod proto {
    pub use crate::generated::common::*;
    pub use crate::generated::yarn::*;
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel supplies random bytes");
    bytes
}
