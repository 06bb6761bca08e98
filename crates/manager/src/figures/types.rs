//! The figures themselves. As JSON they are what `/ws/v1/mohair/` promises, so fields are only ever added.
//!
//! Times are milliseconds since the Unix epoch. Names, tags and diagnostics are users' text, unescaped.

use mohair_model::{ApplicationId, ApplicationState, ContainerId, FinalStatus, NodeState};
use serde::{Deserialize, Serialize};

use super::{Amounts, ByResource, Load, Note, Wait};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// When the figures were taken.
    pub now: i64,
    /// When the ResourceManager started.
    pub started: i64,
    pub nodes: NodeCounts,
    pub applications: ApplicationCounts,
    pub containers: ContainerCounts,
    /// Of the usable nodes, whatever their labels.
    pub capacity: Amounts,
    /// Neither charged nor reserved.
    pub available: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts {
    pub running: u64,
    pub unhealthy: u64,
    pub decommissioning: u64,
    pub decommissioned: u64,
    pub lost: u64,
    pub shutdown: u64,
}

/// Those that have ended are counted since start-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplicationCounts {
    pub running: u64,
    /// Admitted, with no master yet.
    pub pending: u64,
    pub finished: u64,
    pub failed: u64,
    pub killed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerCounts {
    pub allocated: u64,
    pub pending: u64,
    pub reserved: u64,
}

/// A queue with its subtree, over all the labels that it may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub path: String,
    /// Zero at the root.
    pub depth: usize,
    pub is_leaf: bool,
    pub running_applications: u64,
    pub pending_applications: u64,
    pub containers: ContainerCounts,
    /// Capacity's guarantee, or Fair's steady share.
    pub guarantee: Amounts,
    pub maximum: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// `host:port`
    pub id: String,
    /// `host:port`
    pub web_address: String,
    pub rack: String,
    pub label: String,
    #[serde(with = "NodeStateName")]
    pub state: NodeState,
    /// Why it is unhealthy, is draining or has gone.
    pub health: String,
    /// What it holds containers to. Hadoop's nodes do not say.
    pub enforces: Option<String>,
    /// What it cannot enforce, and why.
    pub shortfall: Option<String>,
    pub containers: u64,
    pub capacity: Amounts,
    pub load: Load,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    #[serde(with = "as_text")]
    pub id: ApplicationId,
    pub name: String,
    pub user: String,
    pub queue: String,
    /// Such as `SPARK`.
    #[serde(rename = "type")]
    pub kind: String,
    pub tags: Vec<String>,
    pub priority: i32,
    #[serde(with = "ApplicationStateName")]
    pub state: ApplicationState,
    #[serde(with = "FinalStatusName")]
    pub final_status: FinalStatus,
    /// From 0 to 1.
    pub progress: f32,
    pub submitted: i64,
    pub launched: Option<i64>,
    pub ended: Option<i64>,
    pub containers: ContainerCounts,
    /// `None` for a reader who may not view it.
    pub load: Option<Load>,
    pub waiting: Option<Wait>,
    pub notes: Vec<Note>,
}

/// One application, in full.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    pub now: i64,
    pub application: Application,
    pub diagnostics: String,
    /// The live ones and the latest that ended, in the order of their ids.
    pub containers: Vec<Container>,
    /// All that it ever had, by the size that it asked for.
    pub sizes: Vec<Size>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    #[serde(with = "as_text")]
    pub id: ContainerId,
    pub node: String,
    /// Its node's, as `host:port`.
    pub web_address: String,
    pub is_master: bool,
    pub started: i64,
    pub ended: Option<i64>,
    pub exit: Option<Exit>,
    /// Once it has ended, `used` is its peak memory and its mean CPU.
    pub load: Load,
    pub peak_memory_mb: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub status: i32,
    /// A few words that complete "the container ...".
    pub cause: String,
}

/// An application's containers of one size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub is_master: bool,
    pub containers: u64,
    /// For each container.
    pub asked: Amounts,
    pub charged: Amounts,
    /// The most that any of them used.
    pub peak_memory_mb: Option<f64>,
    /// The highest that any of them used, as a mean over its life.
    pub mean_vcores: Option<f64>,
    /// How many were killed for passing their memory limit.
    pub memory_kills: u64,
    /// `None` when nothing is known of their use.
    pub advice: Option<Advice>,
}

/// A safe size for the next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    pub memory_mb: i64,
    pub vcores: f64,
    /// What the memory follows from, as a phrase.
    pub reason: String,
}

/// What was held between two times. Of an application that crosses either, only the part between them counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    pub from: i64,
    pub to: i64,
    pub total: Spent,
    pub users: Vec<Spent>,
    pub queues: Vec<Spent>,
    /// Each user in each queue.
    pub pairs: Vec<Spent>,
    /// Applications that are left out, because the reader may not view them.
    pub hidden: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    pub applications: u64,
    pub hours: ByResource<Hours>,
}

/// A resource multiplied by the hours that it was held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hours {
    pub asked: f64,
    pub charged: f64,
    /// Memory counts at each container's peak. `None` when nothing was measured.
    pub used: Option<f64>,
    /// Charged and not used, of what was measured. One application's excess does not offset another's waste.
    pub wasted: Option<f64>,
    /// The part of `charged` that `used` and `wasted` cover.
    pub measured: f64,
}

/// Ids travel as Hadoop writes them.
mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(id: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeState", rename_all = "UPPERCASE")]
enum NodeStateName {
    New,
    Running,
    Unhealthy,
    Decommissioning,
    Decommissioned,
    Lost,
    Shutdown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ApplicationState", rename_all = "UPPERCASE")]
enum ApplicationStateName {
    Accepted,
    Running,
    Finished,
    Failed,
    Killed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FinalStatus", rename_all = "UPPERCASE")]
enum FinalStatusName {
    Undefined,
    Succeeded,
    Failed,
    Killed,
    Ended,
}
