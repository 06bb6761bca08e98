//! Where an application's logs are: on its nodes, or uploaded by them.

use mohair_model::{ApplicationId, NodeId, truncate_start};

use crate::{Application, Cluster, Effect};

const COMPLAINT_BYTES_MAX: usize = 1 << 10;

/// Of one node, or of them all. Where nodes differ, the first in this order stands for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogUpload {
    Disabled,
    /// It has failed, and is being tried again.
    Failing,
    Running,
    #[default]
    NotStarted,
    TimedOut,
    Failed,
    Succeeded,
}

impl LogUpload {
    /// Whether it is an outcome, which a node reports only once.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// What is known of an application's logs on one node.
#[derive(Clone, Debug, Default)]
pub struct NodeLogs {
    pub http_port: u16,
    /// As last reported. [`Cluster::log_upload_from`] also allows for silence.
    pub upload: LogUpload,
    /// Why the last try failed.
    pub complaint: String,
}

impl NodeLogs {
    pub(crate) fn at(http_port: u16) -> Self {
        Self { http_port, ..Self::default() }
    }
}

impl Cluster {
    /// An outcome is saved. The node must get no reply until it is stored, since the node then forgets it.
    pub fn report_log_upload(
        &mut self,
        node: &NodeId,
        id: ApplicationId,
        upload: LogUpload,
        complaint: &str,
    ) {
        let Some(app) = self.applications.get_mut(&id) else { return };
        // A node that was restarted on another port uploads what it left under the old one.
        let is_heir = !app.logs.contains_key(node);
        let is_meant = |other: &NodeId| other == node || is_heir && other.host == node.host;
        let open = app.logs.iter_mut().filter(|(_, logs)| !logs.upload.is_final());
        for (_, logs) in open.filter(|(other, _)| is_meant(other)) {
            (logs.upload, logs.complaint) = (upload, complaint.to_owned());
            truncate_start(&mut logs.complaint, COMPLAINT_BYTES_MAX);
            self.effects.extend(upload.is_final().then_some(Effect::Save(id)));
        }
    }

    /// Whether the node has yet to upload the logs of an application that has ended.
    pub(crate) fn awaits_logs_from(&self, node: &NodeId) -> bool {
        let mut uploads = self.applications().filter_map(|app| {
            app.ended?;
            Some(self.log_upload_from(app, app.logs.get(node)?))
        });
        uploads.any(|upload| matches!(upload, LogUpload::Running | LogUpload::Failing))
    }

    pub fn log_upload(&self, app: &Application) -> LogUpload {
        let nowhere = NodeLogs { upload: LogUpload::Succeeded, ..NodeLogs::default() };
        let uploads = app.logs.values().map(|logs| self.log_upload_from(app, logs)).min();
        match (uploads, app.ended) {
            (Some(upload), _) => upload,
            (None, Some(_)) => self.log_upload_from(app, &nowhere),
            (None, None) => self.log_upload_from(app, &NodeLogs::default()),
        }
    }

    pub fn log_upload_from(&self, app: &Application, logs: &NodeLogs) -> LogUpload {
        let Some(time_max) = self.limits.log_upload_time else { return LogUpload::Disabled };
        match (logs.upload, self.time_since_end(app)) {
            // A node that shuts down uploads what it has.
            (LogUpload::Succeeded, None) => LogUpload::Running,
            (LogUpload::NotStarted | LogUpload::Running, Some(waited)) => {
                if waited > time_max {
                    LogUpload::TimedOut
                } else {
                    LogUpload::Running
                }
            }
            (upload, _) => upload,
        }
    }
}
