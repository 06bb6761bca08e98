//! The ResourceManager: Hadoop's RPC protocols, the state store and failover, around the core.
//!
//! # How a call is served
//!
//! One thread (`core`) owns the [`mohair_lifecycle::Cluster`]. Each port has a service (`services`), whose
//! handlers decode a call, send the core a closure, and encode what comes back. Reading protobuf, signing
//! tokens and looking up names therefore never hold up scheduling. Another thread writes the `store`, and a
//! reply that could reveal a change waits until that change is stored.
//!
//! The core, the store and the services make up one `term`: the time for which this process is the active
//! ResourceManager. A standalone ResourceManager has one term. With `failover` it may have many, and only the
//! admin port and the web port are served between them.
//!
//! # The interface to the web
//!
//! REST, the pages, the metrics and the stats are in `mohair-manager-web`, which implements [`Frontend`]. It uses:
//!
//! | Item | Purpose |
//! |---|---|
//! | [`Role`] | Says whether this ResourceManager is active or a standby |
//! | [`ClientService`] | Submits and changes applications, with the same checks as over RPC |
//! | [`Applications`] | Reads live and finished applications alike |
//! | [`Reader`] | Copies long lists from the core without delaying grants |
//! | [`in_background`] | Writes long replies away from the threads that serve calls |
//! | [`reports`] | Describes things as Hadoop's RPC does, where REST must agree with it |

mod access;
mod admin_port;
mod applications;
mod archiver;
mod core;
mod error;
mod failover;
mod frontend;
mod key_roller;
mod keys;
mod lease;
pub mod links;
mod log_retention;
mod manager;
mod master_launcher;
mod membership;
mod ports;
pub mod reports;
mod rpc_ports;
mod services;
mod settings;
mod start_error;
mod store;
mod term;
mod tokens;
mod zookeeper;

pub use self::access::ApplicationRights;
pub use self::applications::{Applications, Selection};
pub use self::core::{Activity, EndedCounts, Reader, client_runtime, in_background};
pub use self::error::{Error, Result};
pub use self::failover::Role;
pub use self::frontend::{ClientServer, Frontend};
pub use self::manager::Manager;
pub use self::ports::{Addresses, WebPort};
pub use self::rpc_ports::{RpcAddresses, TermPorts};
pub use self::services::admin::AdminService;
pub use self::services::client::{ClientService, filter};
pub use self::settings::Settings;
pub use self::start_error::{Crashed, StartError};
