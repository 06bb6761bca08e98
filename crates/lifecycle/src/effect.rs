//! What the core asks its caller to do, since it does no input or output itself.

use mohair_model::{Allocation, ApplicationId, AttemptId, NodeId};

/// A task for the core's caller, who collects these with `Cluster::take_effects` after every call.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Store the application. Until that is done, tell nobody of its state, and launch no master.
    Save(ApplicationId),
    /// Store the application soon. A crash before then loses only some of its recorded usage.
    Checkpoint(ApplicationId),
    /// Start a master, then call `Cluster::master_launched` or `Cluster::master_launch_failed`.
    LaunchMaster(Allocation),
    /// Answer the long polls on this topic, because their callers have something to fetch.
    WakeLongPolls(PollTopic),
    /// The application has its final state.
    ApplicationEnded(ApplicationId),
    /// An application has retired, so `Cluster::ready_for_history` will list it, now or soon.
    Retired,
    /// The node has registered, or its state has changed.
    NodeChanged(NodeId),
    /// The node is suspect for this reason, or with `None` is no longer suspect.
    NodeSuspected(NodeId, Option<String>),
}

/// What a long poll waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PollTopic {
    /// The node's inbox has something in it, or the node has left.
    Node(NodeId),
    /// The master's inbox has something in it, or its attempt has ended.
    Master(AttemptId),
    /// The application's master may register, or its attempt has ended.
    Launch(ApplicationId),
}
