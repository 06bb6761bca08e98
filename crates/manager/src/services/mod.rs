//! One module for each port. A handler decodes its call, asks the core, and encodes the answer.

pub mod admin;
mod check_start;
pub mod client;
mod lengths;
mod log_uploads;
pub mod master;
mod membership;
mod probe;
pub mod queries;
mod refresh;
mod submission;
mod tasks;
pub mod tracker;

type Context = std::sync::Arc<crate::Context>;
type Reply<T> = Result<T, mohair_wire::RemoteError>;
