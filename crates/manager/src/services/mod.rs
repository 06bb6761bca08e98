//! The RPC services, one for each port. A handler decodes its call, runs a closure on the core, and encodes the reply.
//!
//! | Module | Hadoop's protocol | Hadoop's class |
//! |---|---|---|
//! | `client` | `ApplicationClientProtocol` | `ClientRMService` |
//! | `master` | `ApplicationMasterProtocol` | `ApplicationMasterService` |
//! | `tracker` | `ResourceTracker` | `ResourceTrackerService` |
//! | `admin` | `ResourceManagerAdministrationProtocol` | `AdminService` |
//!
//! `tasks` and `check_start` are Mohair's own calls on the masters' port. `probe` and `log_uploads` serve nodes.

pub mod admin;
mod check_start;
pub mod client;
mod lengths;
mod log_uploads;
pub mod master;
mod probe;
mod tasks;
pub mod tracker;
