//! Takes in what a node's heartbeat says of its uploads of logs.

use mohair_lifecycle::{Cluster, LogUpload};
use mohair_model::{ApplicationId, NodeId};
use mohair_wire::convert::WireId;
use mohair_wire::proto::LogAggregationReport;

use super::{Context, Reply};
use crate::core::State;
use crate::reports::logs::upload_of;

struct Report {
    node: NodeId,
    application: ApplicationId,
    upload: LogUpload,
    complaint: String,
}

/// Returns whether any report is of an outcome, which must be stored before the node gets its reply.
pub async fn record(context: &Context, node: &NodeId, reports: Vec<LogAggregationReport>) -> Reply<bool> {
    let mut reports = Vec::from_iter(reports.into_iter().filter_map(|report| Report::read(node, report)));
    if reports.is_empty() {
        return Ok(false);
    }
    let has_outcome = reports.iter().any(|report| report.upload.is_final());
    let apply = move |State { cluster, .. }: &mut State| {
        reports.iter().for_each(|report| report.apply(cluster));
        reports.retain(|report| report.upload.is_final() && cluster.application(report.application).is_err());
        Ok(reports)
    };
    let late = context.core.at_once(apply).await?;
    if !late.is_empty()
        && let Err(error) = record_in_history(context, late).await
    {
        tracing::warn!("the outcomes of some uploads of logs from {node} are lost: {}", error.message);
    }
    Ok(has_outcome)
}

/// An upload that is slow, or keeps failing, can end after its application has gone to the history.
async fn record_in_history(context: &Context, reports: Vec<Report>) -> Reply<()> {
    let past = context.past_applications(reports.iter().map(|report| report.application).collect()).await?;
    let apply = move |State { cluster, .. }: &mut State| {
        past.into_iter().for_each(|app| cluster.recall_for_change(app));
        reports.iter().for_each(|report| report.apply(cluster));
        Ok(())
    };
    context.core.at_once(apply).await
}

impl Report {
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
