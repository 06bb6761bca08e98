//! The stored form of an application. Field numbers never change, and are never reused.
//!
//! Ids, exits and usage are in their form on the wire. Times are milliseconds.

use std::collections::BTreeMap;

use bytes::Bytes;
use mohair_lifecycle::LogUpload;
use mohair_model::{ApplicationState, AttemptState};
use mohair_wire::proto::{ApplicationId, ContainerId, ContainerStatus, MohairUsage, NodeId};
use prost::Message;

// A state is stored as its index in one of these lists, so the lists may only grow at the end.
pub const APPLICATION_STATES: [ApplicationState; 5] = {
    use ApplicationState::*;
    [Accepted, Running, Finished, Failed, Killed]
};
pub const ATTEMPT_STATES: [AttemptState; 8] = {
    use AttemptState::*;
    [Scheduled, Allocated, Launched, Running, Finishing, Finished, Failed, Killed]
};
pub const LOG_UPLOADS: [LogUpload; 7] = {
    use LogUpload::*;
    [NotStarted, Disabled, Running, Failing, TimedOut, Failed, Succeeded]
};

#[derive(Message)]
pub struct Application {
    #[prost(message, required, tag = "1")]
    pub spec: Spec,
    #[prost(string, tag = "2")]
    pub queue: String,
    #[prost(int32, tag = "3")]
    pub priority: i32,
    #[prost(uint32, tag = "4")]
    pub state: u32,
    /// The number of a `FinalApplicationStatus`.
    #[prost(int32, tag = "5")]
    pub final_status: i32,
    #[prost(string, tag = "6")]
    pub diagnostics: String,
    #[prost(int64, tag = "7")]
    pub submitted: i64,
    #[prost(int64, optional, tag = "8")]
    pub launched: Option<i64>,
    #[prost(int64, optional, tag = "9")]
    pub ended: Option<i64>,
    #[prost(int64, optional, tag = "10")]
    pub deadline: Option<i64>,
    #[prost(message, repeated, tag = "11")]
    pub attempts: Vec<Attempt>,
    #[prost(message, required, tag = "12")]
    pub accumulated: AccumulatedUsage,
    #[prost(uint64, tag = "13")]
    pub failure_count: u64,
    #[prost(message, repeated, tag = "14")]
    pub logs: Vec<NodeLogs>,
    /// The encoded [`Containers`], which a listing need not decode.
    #[prost(bytes = "bytes", tag = "15")]
    pub containers: Bytes,
    /// The `ContainerLaunchContext` of the master. It holds secrets, and is removed when the application
    /// ends.
    #[prost(bytes = "bytes", optional, tag = "16")]
    pub master_spec: Option<Bytes>,
}

#[derive(Message)]
pub struct Spec {
    #[prost(message, required, tag = "1")]
    pub id: ApplicationId,
    #[prost(string, tag = "2")]
    pub user: String,
    #[prost(string, repeated, tag = "3")]
    pub groups: Vec<String>,
    #[prost(string, tag = "4")]
    pub queue: String,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, optional, tag = "6")]
    pub priority: Option<i32>,
    #[prost(string, repeated, tag = "7")]
    pub tags: Vec<String>,
    #[prost(uint64, optional, tag = "8")]
    pub lifetime: Option<u64>,
    #[prost(message, optional, tag = "9")]
    pub master_size: Option<Amounts>,
    #[prost(string, optional, tag = "10")]
    pub master_label: Option<String>,
    #[prost(string, optional, tag = "11")]
    pub label: Option<String>,
    #[prost(string, tag = "12")]
    pub kind: String,
    #[prost(uint32, optional, tag = "13")]
    pub attempts: Option<u32>,
    #[prost(uint64, optional, tag = "14")]
    pub failure_window: Option<u64>,
    #[prost(bool, tag = "15")]
    pub keeps_containers: bool,
    #[prost(uint64, optional, tag = "16")]
    pub master_expiry: Option<u64>,
    #[prost(message, optional, tag = "17")]
    pub container_size: Option<Amounts>,
    #[prost(string, tag = "18")]
    pub modifiers: String,
    #[prost(string, tag = "19")]
    pub viewers: String,
}

/// Types other than memory and vcores are stored by name, because their order may differ after a restart.
#[derive(Message)]
pub struct Amounts {
    #[prost(int64, tag = "1")]
    pub memory_mb: i64,
    #[prost(int64, tag = "2")]
    pub vcores_milli: i64,
    #[prost(btree_map = "string, int64", tag = "3")]
    pub others: BTreeMap<String, i64>,
}

#[derive(Message)]
pub struct Attempt {
    #[prost(int32, tag = "1")]
    pub number: i32,
    #[prost(uint32, tag = "2")]
    pub state: u32,
    #[prost(int64, tag = "3")]
    pub started: i64,
    #[prost(int64, optional, tag = "4")]
    pub ended: Option<i64>,
    /// The number of the master's container.
    #[prost(int64, tag = "5")]
    pub master: i64,
    #[prost(message, optional, tag = "6")]
    pub master_node: Option<NodeId>,
    #[prost(message, optional, tag = "7")]
    pub registration: Option<Registration>,
    #[prost(float, tag = "8")]
    pub progress: f32,
    #[prost(string, tag = "9")]
    pub diagnostics: String,
    #[prost(bool, tag = "10")]
    pub is_at_fault: bool,
}

#[derive(Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(int32, tag = "2")]
    pub port: i32,
    #[prost(string, tag = "3")]
    pub tracking_url: String,
}

#[derive(Message)]
pub struct AccumulatedUsage {
    #[prost(message, required, tag = "1")]
    pub charged_ms: Amounts,
    #[prost(int64, tag = "2")]
    pub counted_until: i64,
    #[prost(message, required, tag = "3")]
    pub preempted_ms: Amounts,
    #[prost(message, required, tag = "4")]
    pub preempted: Amounts,
    #[prost(uint64, tag = "5")]
    pub preempted_containers: u64,
    #[prost(uint64, tag = "6")]
    pub preempted_masters: u64,
    #[prost(message, repeated, tag = "7")]
    pub sizes: Vec<UsageBySize>,
}

#[derive(Message)]
pub struct UsageBySize {
    #[prost(bool, tag = "1")]
    pub is_master: bool,
    #[prost(message, required, tag = "2")]
    pub asked: Amounts,
    #[prost(message, required, tag = "3")]
    pub charged: Amounts,
    #[prost(uint64, tag = "4")]
    pub containers: u64,
    #[prost(uint64, tag = "5")]
    pub held_ms: u64,
    #[prost(uint64, tag = "6")]
    pub memory_kills: u64,
    #[prost(uint64, tag = "7")]
    pub throttled_ms: u64,
    #[prost(message, required, tag = "8")]
    pub peak: Amounts,
    #[prost(message, required, tag = "9")]
    pub measured_ms: Amounts,
    #[prost(message, required, tag = "10")]
    pub used_ms: Amounts,
}

#[derive(Message)]
pub struct NodeLogs {
    #[prost(message, required, tag = "1")]
    pub node: NodeId,
    #[prost(uint32, tag = "2")]
    pub http_port: u32,
    #[prost(uint32, tag = "3")]
    pub upload: u32,
    #[prost(string, tag = "4")]
    pub complaint: String,
}

#[derive(Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub failures: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "2")]
    pub runs: Vec<EndedContainer>,
}

#[derive(Message)]
pub struct EndedContainer {
    #[prost(message, required, tag = "1")]
    pub id: ContainerId,
    #[prost(message, required, tag = "2")]
    pub node: NodeId,
    #[prost(bool, tag = "3")]
    pub is_master: bool,
    #[prost(message, required, tag = "4")]
    pub asked: Amounts,
    #[prost(message, required, tag = "5")]
    pub charged: Amounts,
    #[prost(int64, tag = "6")]
    pub created: i64,
    #[prost(int64, tag = "7")]
    pub ended: i64,
    #[prost(sint32, tag = "8")]
    pub status: i32,
    #[prost(int32, tag = "9")]
    pub cause: i32,
    #[prost(message, optional, tag = "10")]
    pub usage: Option<MohairUsage>,
}
