//! The ResourceManager's core: applications, attempts, containers and nodes, around the scheduler.
//!
//! A [`Cluster`] is a value. Give it the time with [`Cluster::advance`], call the method for what happened, and
//! carry out its [`Effect`]s. Every method schedules before it returns, so an ask that fits is granted in the
//! reply to the call that brought it.
//!
//! Masters and nodes can only be answered, never called. Each therefore has a session with an inbox, which its
//! next call empties, and a numbered last reply, which a repeated call gets again.
//!
//! Saving is an effect too. After a crash, [`Cluster::recover`] takes the applications as they were last saved.
//!
//! # Layout
//!
//! Each layer uses only those below it.
//!
//! | Layer | Job |
//! |---|---|
//! | `cluster` | The public calls. Each checks its arguments, applies transitions and schedules |
//! | `transitions`, `audit` | Functions over the whole `ClusterState`, for what concerns several of its parts at once |
//! | `state` | The parts side by side: `Applications`, `Nodes`, `Timers`, `Clock`, `Counters` and the scheduler |
//! | The other modules | One type each, which owns its data and keeps its own indexes and totals right |
//!
//! `tables` and `prefetch` are tuning. Each says what it gains.
//!
//! # One container
//!
//! [`Cluster::allocate`] passes a master's asks to the scheduler, which decides on an
//! [`Allocation`](mohair_model::Allocation). `transitions::containers::add` makes a [`Container`] of it and notes
//! it in the master's inbox, and `transitions::masters::reply` hands it out. When the node reports the exit in
//! [`Cluster::heartbeat`], `transitions::containers::end` frees the resources and notes the exit in the inbox.

mod application;
mod applications;
mod ask_times;
mod attempt;
mod audit;
mod clock;
mod cluster;
mod container;
mod counters;
mod drain;
mod effect;
mod error;
mod limits;
mod logs;
mod master_session;
mod node;
mod node_monitor;
mod node_session;
mod nodes;
mod prefetch;
mod protocol;
mod state;
mod tables;
mod timers;
mod transitions;
mod usage;

pub use application::{Application, ApplicationSpec};
pub use attempt::Attempt;
pub use audit::Drift;
pub use cluster::Cluster;
pub use container::Container;
pub use counters::{COUNTED_QUEUES_MAX, Counters, OutcomeCounts, QueueCounters};
pub use effect::{Effect, PollTopic};
pub use error::Refusal;
pub use limits::{Limits, SuspectNodeLimits};
pub use logs::{LogUpload, NodeLogs};
pub use node::Node;
pub use node_monitor::{SET_ASIDE, SUSPECT};
pub use protocol::master::{
    AllocateCall, AllocateReply, RegisterReply, Registration, Resize, ResizeFault, ResizeRefusal,
};
pub use protocol::node::{
    Health, Heartbeat, HeartbeatReply, NodeDetails, NodeInventory, NodeView, Signal, Utilization,
};
pub use usage::{AccumulatedUsage, EndedContainer, Load, UsageBySize};
