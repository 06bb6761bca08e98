//! Resource-hours over a period, by user and by queue.

use serde::{Deserialize, Serialize};

use crate::ByResource;

/// What was held between two times. If an application ran beyond either, only the part between them counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    pub from: i64,
    pub to: i64,
    pub total: UsageRow,
    pub users: Vec<UsageRow>,
    pub queues: Vec<UsageRow>,
    /// A row for each user in each queue.
    pub pairs: Vec<UsageRow>,
    /// How many applications are left out because the caller may not view them.
    pub hidden: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    pub applications: u64,
    pub hours: ByResource<ResourceHours>,
}

/// Amounts of one resource type, multiplied by the hours for which they were held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceHours {
    pub asked: f64,
    pub charged: f64,
    /// Memory counts at each container's peak. `None` when nothing was measured.
    pub used: Option<f64>,
    /// What was measured, charged and not used. One application's excess does not offset another's waste.
    pub wasted: Option<f64>,
    /// The part of `charged` that `used` and `wasted` cover.
    pub measured: f64,
}
