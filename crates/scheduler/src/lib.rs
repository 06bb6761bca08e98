//! The scheduler: who gets which container on which node, and why the rest wait.
//!
//! A [`Scheduler`] is a value, with no clock, socket or thread. Tell it what has happened, call
//! [`Scheduler::schedule`], and carry out the [`Decision`]s. Call it again at [`Scheduler::next_deadline`].
//!
//! # An example
//!
//! An application asks for three containers, on a cluster that has room for two.
//!
//! ```
//! use mohair_model::{ApplicationId, MILLI, NodeId, Resources, Timestamp};
//! use mohair_scheduler::policy::QueuePolicy;
//! use mohair_scheduler::{AskRow, AttemptSpec, Cause, Decision, NodeSpec, Policy, Scheduler, Submission};
//!
//! // The FairScheduler's defaults give each user a queue of their own.
//! let now = Timestamp(0);
//! let mut scheduler = Scheduler::new(Policy::fair(QueuePolicy::fair("root")), 0, now);
//! scheduler.add_node(NodeSpec {
//!     id: NodeId::new("node1", 8041),
//!     rack: "/rack1".to_owned(),
//!     capacity: Resources::new(4096, 4 * MILLI),
//!     label: String::new(),
//! });
//!
//! // The application has an unmanaged master, so its attempt needs no container in order to start.
//! let app = ApplicationId { cluster_timestamp: 1, sequence: 1 };
//! let attempt = app.attempt(1);
//! assert_eq!(&*scheduler.admit(&Submission::new(app, "ann", "default"))?.queue, "root.ann");
//! scheduler.start_attempt(&AttemptSpec::new(attempt));
//! let mut decisions = Vec::new();
//! scheduler.schedule(now, &mut decisions);
//! assert_eq!(decisions, [Decision::Activated(attempt)]);
//!
//! // Its master asks for three containers of 2 GB. Two are granted, and `why` says what the third waits for.
//! scheduler.ask(attempt, &[AskRow::anywhere(1, Resources::new(2048, MILLI), 3)])?;
//! let mut decisions = Vec::new();
//! scheduler.schedule(now, &mut decisions);
//! let [Decision::Granted(first, _), Decision::Granted(..)] = &decisions[..] else { panic!("{decisions:?}") };
//! assert!(matches!(scheduler.why(app).unwrap().cause, Cause::Full { .. }));
//!
//! // When a container ends, the next pass grants its room.
//! scheduler.release(first.id);
//! let mut decisions = Vec::new();
//! scheduler.schedule(now, &mut decisions);
//! assert!(matches!(decisions[..], [Decision::Granted(..)]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The path of one grant
//!
//! 1. `engine::asks` checks and rounds the ask, and stores it with its application.
//! 2. `engine::pass` goes down the queue tree, in the order that `ordering` gives, to the ask whose turn it is.
//! 3. `verdict` checks the ask against the `limits`, and has `placement` choose its node.
//! 4. `engine::grant` charges the container to its node, application, user and queues, and adds the decision.
//!
//! # The modules
//!
//! Each row uses only the rows above it.
//!
//! | Modules | Job |
//! |---|---|
//! | [`policy`], `config`, `calculator` | The site's rules as plain data, and Hadoop's arithmetic |
//! | `index` | Size classes, ranks and tournaments |
//! | `nodes`, `queues`, `apps`, `containers`, `reservations`, `starvation`, `timers` | The parts. Each owns its records and keeps its own indexes right |
//! | `state`, `view` | The parts side by side, as they are or as they would be |
//! | `mode` | All that differs between the CapacityScheduler and the FairScheduler |
//! | `ordering`, `placement` | Whose turn it is, and which node they get. **New policies go here** |
//! | `sizing`, `admission`, `limits`, `verdict` | The judgements, which change nothing |
//! | `explain`, `what_if`, `snapshots` | Reasons for waits, [`WhatIf`], and views for readers |
//! | `prefetch` | Reads that only warm the cache |
//! | `engine` | The decisions: activation, grants, reservations, gangs and preemption |
//! | `audit`, `scheduler` | The check of the running totals, and the public methods |
//!
//! # How it avoids scanning
//!
//! Every size that is asked for gets a *class*, which is one bit. Each node publishes the classes that it has
//! room for, and each application the classes that it wants. A queue publishes what its members want and its
//! maximum admits. All of them sit in tournaments, which find the best-ranked member that has a given bit. So
//! one descent from the root reaches the ask whose turn it is. What bits cannot express, such as a user limit,
//! a blacklist or a wait for locality, *parks* the ask until that obstacle moves.
//!
//! Only a change to the tree or to the cluster's size visits every queue. From 100 nodes or 1,000 open asks on,
//! nodes cause that at most once in 50 ms, and a node that has joined or changed takes nothing until then.

#![warn(clippy::iter_over_hash_type)]

mod admission;
mod api;
mod apps;
mod audit;
mod calculator;
mod cause;
mod config;
mod containers;
mod counters;
mod engine;
mod error;
mod explain;
mod index;
mod keys;
mod limits;
mod mode;
mod nodes;
mod ordering;
mod placement;
pub mod policy;
mod prefetch;
#[cfg(test)]
mod properties;
mod queues;
mod reservations;
mod scheduler;
mod sizing;
mod snapshots;
mod starvation;
mod state;
mod timers;
mod usage;
mod verdict;
mod view;
mod what_if;

pub use api::{ANY, Admission, AskRow, AttemptSpec, Decision, Hold, MasterAsk, NodeSpec, Submission, Terms};
pub use cause::{Cause, Change, Why};
pub use error::{AskError, LabelError, Rejection, ReloadError};
pub use policy::{Acl, Policy};
pub use scheduler::Scheduler;
pub use snapshots::{AppView, LabelView, NodeView, QueueView, ShareView, UserView};
pub use what_if::{Fit, WhatIf};
