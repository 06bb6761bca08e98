//! The queue engine: who gets which container on which node, and why the rest wait.
//!
//! A [`Scheduler`] is a value. Tell it what happened (a node joined, a master asked, a container ended),
//! then call [`Scheduler::schedule`] and carry out the [`Decision`]s. Call it again at
//! [`Scheduler::next_deadline`]. Views and reasons describe the cluster as of the last call.
//!
//! # How it avoids scanning
//!
//! Every size that is asked for gets one bit. Each node publishes the sizes it has room for, and each
//! application the sizes it wants; a queue publishes what its members want and its maximum admits. All of
//! them sit in tournaments, which find the best-ranked member that has a given bit. So one descent from the
//! root reaches the ask whose turn it is, and an idle call is one comparison of two words.
//! What bits cannot express (a user limit, a
//! blacklist, a locality wait) parks the ask until that obstacle moves.
//!
//! Only a change to the tree or to the cluster's size visits every queue. From 100 nodes or 1,000 waiting asks
//! on, nodes bring that about at most once in 50 ms, and one that has joined or changed takes nothing until then.
//!
//! | Module | Job |
//! |---|---|
//! | [`policy`] | The site's rules, as plain data |
//! | `state` | Nodes, queues and applications, their books, and the events that change them |
//! | `rules` | Hadoop's arithmetic: sizes, shares, orders and limits |
//! | `index` | Size classes, ranks and tournaments |
//! | `tables` | Compact collections for what every allocation reads |
//! | `engine` | The decisions: activation, grants, reservations, gangs, preemption |
//! | `report` | Views, reasons and the check of invariants |

#![warn(clippy::iter_over_hash_type)]

mod api;
mod engine;
mod error;
mod index;
pub mod policy;
#[cfg(test)]
mod properties;
mod report;
mod rules;
mod state;
mod tables;

pub use api::{ANY, Admission, AskRow, AttemptSpec, Decision, Hold, MasterAsk, NodeSpec, Submission, Terms};
pub use error::{AskError, LabelError, Rejection, ReloadError};
pub use policy::{Acl, Policy};
pub use report::{AppView, Cause, Change, LabelView, NodeView, QueueView, ShareView, UserView, Why};
pub use state::Scheduler;
