//! The ResourceManager's core: applications, attempts, containers and nodes, around the scheduler.
//!
//! A [`Cluster`] is a value. Give it the time with [`Cluster::advance`], call the method for what
//! happened, and carry out its [`Effect`]s. Every method schedules before it returns, so an ask that
//! fits is granted in the reply to the call that brought it.
//!
//! Masters and nodes can only be answered, never called. Each has an inbox, which its next call
//! empties, and a numbered last reply, which a repeated call gets again.
//!
//! Saving is an effect too. After a crash, [`Cluster::recover`] takes the applications as last saved.

mod absent;
mod accounts;
mod application;
mod attempt;
mod clock;
mod cluster;
mod container;
mod counters;
mod decommission;
mod error;
mod heartbeat;
mod inheritance;
mod invariants;
mod logs;
mod master;
mod node;
mod recovery;
mod resize;
mod retirement;
mod suspicion;
mod tables;
mod unheard;

pub use accounts::{Load, Run, SizeUse, Spending};
pub use application::{Application, ApplicationSpec};
pub use attempt::{Attempt, Registration};
pub use cluster::{Cluster, Effect, Limits, Topic};
pub use container::Container;
pub use counters::{COUNTED_QUEUES_MAX, Counters, Ends, QueueCounters};
pub use error::Refusal;
pub use logs::{LogUpload, NodeLogs};
pub use master::{AllocateCall, AllocateReply, Welcome};
pub use mohair_model::ContainerNews;
pub use node::{Health, Heartbeat, Node, NodeDetails, NodeView, Orders, Signal, Utilization};
pub use recovery::Holdings;
pub use resize::{Resize, ResizeFault, ResizeRefusal};
pub use suspicion::{SET_ASIDE, SUSPECT, SuspicionLimits};

/// Response ids count up and wrap to zero, as Hadoop's do.
fn next_response_id(id: i32) -> i32 {
    id.wrapping_add(1) & i32::MAX
}
