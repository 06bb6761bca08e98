//! Who is calling, and what they may do. Every rule about users is in this crate.
//!
//! A call passes up to three checks, in this order:
//!
//! 1. **The owner rule.** A personal cluster serves only one user's processes: [`check_owner`].
//! 2. **Authentication** finds out who calls, and yields a [`Caller`]. The exchange belongs to its protocol,
//!    so it is in `wire/src/rpc/authentication.rs` for RPC, and in `web/src/authentication.rs` for HTTP.
//!    A new way to authenticate goes in those files, with a new [`AuthMethod`] here.
//! 3. **Authorization.** The daemon's `Authorizer` looks up the caller's groups, and yields their [`Rights`].
//!    Those decide about applications, and [`queue_allows`] decides about queues.
//!
//! A check that fails says why, as a [`Denied`].
//!
//! Masters and reducers are not users. They prove a token or a job's key, and no ACL applies to them.

mod acl;
#[cfg(feature = "daemon")]
mod authorizer;
mod caller;
mod denied;
#[cfg(feature = "daemon")]
mod groups;
mod rights;

pub use acl::{Acl, AclSettings, StaticGroups, queue_allows};
#[cfg(feature = "daemon")]
pub use authorizer::Authorizer;
pub use caller::{AuthMethod, Caller, check_owner, check_user_name};
pub use denied::Denied;
pub use rights::{Operation, Rights};
