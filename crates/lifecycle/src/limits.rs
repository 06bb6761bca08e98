//! The settings that the core follows, apart from the scheduler's policy.

use std::time::Duration;

use mohair_model::Sourced;

/// Timeouts and bounds, fixed for one run of the ResourceManager. A limit that diagnostics quote is [`Sourced`].
#[derive(Clone, Debug)]
pub struct Limits {
    /// How long a master may stay silent before its attempt fails.
    pub master_expiry: Sourced<Duration>,
    /// How long a node may stay silent before it is lost.
    pub node_expiry: Sourced<Duration>,
    pub suspect_nodes: SuspectNodeLimits,
    /// How long a master may hold a container without starting it.
    pub start_expiry: Sourced<Duration>,
    /// The number of attempts for an application that gives no number.
    pub attempts_default: u32,
    pub attempts_max: u32,
    /// How long after a restart nothing is granted, while known nodes have not registered again.
    pub recovery_wait: Sourced<Duration>,
    /// How many applications may stay in the core after their end, waiting for the upload of their logs.
    pub ended_max: usize,
    /// How much of the end of any diagnostics, or of a health report, is kept.
    pub diagnostics_bytes_max: usize,
    /// How long after an application's end its nodes may say nothing of its logs. `None` turns aggregation off.
    pub log_upload_time: Option<Duration>,
}

/// When a node becomes suspect, and so gets no new containers.
#[derive(Clone, Debug)]
pub struct SuspectNodeLimits {
    pub heartbeat_interval: Duration,
    /// How long a node may be silent before it is suspect. Zero means no limit.
    pub silence: Sourced<Duration>,
    /// How many applications must fail to launch on a node, with no success between. Zero means no limit.
    pub failed_applications: Sourced<usize>,
    /// How long such a node is set aside, and how long a failed launch counts against a node.
    pub set_aside_time: Sourced<Duration>,
}
