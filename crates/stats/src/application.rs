//! An application and its containers.

use mohair_model::{ApplicationId, ApplicationState, ContainerId, FinalStatus};
use serde::{Deserialize, Serialize};

use crate::json::{ApplicationStateName, FinalStatusName, as_text};
use crate::{Amounts, Load, Note};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    #[serde(with = "as_text")]
    pub id: ApplicationId,
    pub name: String,
    pub user: String,
    pub queue: String,
    /// The application's type, such as `SPARK`.
    #[serde(rename = "type")]
    pub kind: String,
    pub tags: Vec<String>,
    pub priority: i32,
    #[serde(with = "ApplicationStateName")]
    pub state: ApplicationState,
    #[serde(with = "FinalStatusName")]
    pub final_status: FinalStatus,
    /// What the master reports, from 0 to 1.
    pub progress: f32,
    pub submitted: i64,
    pub launched: Option<i64>,
    pub ended: Option<i64>,
    pub containers: ContainerCounts,
    /// `None` for a caller who may not view the application.
    pub load: Option<Load>,
    pub waiting: Option<WaitReason>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerCounts {
    pub allocated: u64,
    pub pending: u64,
    pub reserved: u64,
}

/// Why an application waits for a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitReason {
    /// A fixed name such as `user_limit`, which is also the `reason` label of the metrics.
    pub kind: String,
    /// A sentence or two, ending with what would let the application run.
    pub text: String,
}

/// One application with its containers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationDetail {
    pub now: i64,
    pub application: Application,
    pub diagnostics: String,
    /// The live containers and the latest that ended, in the order of their ids.
    pub containers: Vec<Container>,
    /// All the containers that the application ever had, grouped by the size that it asked for.
    pub sizes: Vec<SizeGroup>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    #[serde(with = "as_text")]
    pub id: ContainerId,
    pub node: String,
    /// The web port of the container's node, as `host:port`.
    pub web_address: String,
    pub is_master: bool,
    pub started: i64,
    pub ended: Option<i64>,
    pub exit: Option<Exit>,
    /// Once the container has ended, `used` is its peak memory and its mean CPU.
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
pub struct SizeGroup {
    pub is_master: bool,
    pub containers: u64,
    /// What each container asked for.
    pub asked: Amounts,
    /// What each container was charged.
    pub charged: Amounts,
    /// The most memory that any of the containers used.
    pub peak_memory_mb: Option<f64>,
    /// The mean CPU use, over its life, of the busiest container.
    pub mean_vcores: Option<f64>,
    /// How many containers were killed for passing their memory limit.
    pub memory_kills: u64,
    /// `None` when nothing is known of the containers' use.
    pub advice: Option<SizeAdvice>,
}

/// A safe container size for the next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SizeAdvice {
    pub memory_mb: i64,
    pub vcores: f64,
    /// A phrase that says how `memory_mb` was chosen.
    pub reason: String,
}

impl WaitReason {
    /// The kind, with spaces for underscores.
    pub fn label(&self) -> String {
        self.kind.replace('_', " ")
    }

    /// The middle of the text, without what the application waits for and without the remedy.
    pub fn problem(&self) -> &str {
        let rest = self.text.split_once(": ").map_or(&*self.text, |(_, rest)| rest);
        rest.rsplit_once(". To let it run").map_or(rest, |(problem, _)| problem)
    }
}
