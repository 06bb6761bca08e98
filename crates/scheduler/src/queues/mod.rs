//! The queue tree: its shape, what each queue and user holds, and who waits in it.

pub(crate) mod access;
mod accounting;
mod load;
mod queue;
pub(crate) mod reload;
pub(crate) mod routing;
mod tree;
mod user_limit;
mod waiting;

pub(crate) use load::{AppCounts, QueueLoad, User};
pub(crate) use queue::{Entitlement, Queue};
pub(crate) use tree::QueueTree;
pub(crate) use user_limit::UserLimit;
