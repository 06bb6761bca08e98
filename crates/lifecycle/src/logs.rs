//! Where an application's logs are: on its nodes, or uploaded by them.

use std::time::Duration;

use mohair_model::truncate_start;

const COMPLAINT_BYTES_MAX: usize = 1 << 10;

/// How far log aggregation has got, on one node or on all. Where nodes differ, the variant that is listed first
/// stands for the application. Hadoop's `LogAggregationStatus`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogUpload {
    Disabled,
    /// The upload has failed, and is being tried again.
    Failing,
    Running,
    #[default]
    NotStarted,
    TimedOut,
    Failed,
    Succeeded,
}

/// What is known of an application's logs on one node.
#[derive(Clone, Debug, Default)]
pub struct NodeLogs {
    pub http_port: u16,
    /// The state that the node last reported. `Cluster::log_upload_from` also allows for a silent node.
    pub upload: LogUpload,
    /// Why the last try failed.
    pub complaint: String,
}

impl LogUpload {
    /// Whether this is an outcome, which a node reports only once.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    pub(crate) fn is_under_way(self) -> bool {
        matches!(self, Self::Running | Self::Failing)
    }

    /// The state to show for this report of a node. `since_end` is `None` while the application runs, and
    /// `timeout` is `None` if aggregation is off.
    pub(crate) fn as_shown(self, since_end: Option<Duration>, timeout: Option<Duration>) -> Self {
        let Some(timeout) = timeout else { return Self::Disabled };
        match (self, since_end) {
            // A node that shuts down uploads what it has, but the application may write more.
            (Self::Succeeded, None) => Self::Running,
            (Self::NotStarted | Self::Running, Some(waited)) if waited > timeout => Self::TimedOut,
            (Self::NotStarted | Self::Running, Some(_)) => Self::Running,
            (reported, _) => reported,
        }
    }
}

impl NodeLogs {
    pub(crate) fn record(&mut self, upload: LogUpload, complaint: &str) {
        self.upload = upload;
        self.complaint = complaint.to_owned();
        truncate_start(&mut self.complaint, COMPLAINT_BYTES_MAX);
    }
}
