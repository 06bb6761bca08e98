//! Records what a node's heartbeat says about its uploads of logs.

use mohair_lifecycle::{Cluster, LogUpload};
use mohair_model::{ApplicationId, NodeId};
use mohair_wire::convert::WireId;
use mohair_wire::proto::LogAggregationReport;

use crate::applications::Applications;
use crate::core::{Core, CoreState, WaitFor};
use crate::error::Result;
use crate::reports::logs::upload_of;

struct UploadReport {
    node: NodeId,
    application: ApplicationId,
    upload: LogUpload,
    complaint: String,
}

/// Returns whether any report is of an outcome, which must be stored before the node gets its reply.
pub async fn record(
    core: &Core,
    applications: &Applications,
    node: &NodeId,
    reports: Vec<LogAggregationReport>,
) -> Result<bool> {
    let mut reports =
        Vec::from_iter(reports.into_iter().filter_map(|report| UploadReport::read(node, report)));
    if reports.is_empty() {
        return Ok(false);
    }
    let has_outcome = reports.iter().any(|report| report.upload.is_final());
    let apply = move |CoreState { cluster, .. }: &mut CoreState| {
        reports.iter().for_each(|report| report.apply(cluster));
        reports.retain(|report| report.upload.is_final() && cluster.application(report.application).is_err());
        Ok(reports)
    };
    let late = core.run(WaitFor::Nothing, apply).await?;
    if !late.is_empty()
        && let Err(error) = record_in_history(core, applications, late).await
    {
        tracing::warn!("the outcomes of some uploads of logs from {node} are lost: {error}");
    }
    Ok(has_outcome)
}

/// An upload that is slow, or keeps failing, can end after its application has gone to the history.
async fn record_in_history(
    core: &Core,
    applications: &Applications,
    reports: Vec<UploadReport>,
) -> Result<()> {
    let finished = applications.finished(reports.iter().map(|report| report.application).collect()).await?;
    let apply = move |CoreState { cluster, .. }: &mut CoreState| {
        finished.into_iter().for_each(|app| cluster.recall_for_change(app));
        reports.iter().for_each(|report| report.apply(cluster));
        Ok(())
    };
    core.run(WaitFor::Nothing, apply).await
}

impl UploadReport {
    fn read(node: &NodeId, report: LogAggregationReport) -> Option<Self> {
        Some(Self {
            node: node.clone(),
            application: report.application_id?.read()?,
            upload: upload_of(report.log_aggregation_status()),
            complaint: report.diagnostics.unwrap_or_default(),
        })
    }

    fn apply(&self, cluster: &mut Cluster) {
        cluster.report_log_upload(&self.node, self.application, self.upload, &self.complaint);
    }
}
