//! How far each application's upload is, and what the ResourceManager has yet to hear of that.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use mohair_model::ApplicationId;
use mohair_web::{Labels, Metrics};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{LogAggregationReport, LogAggregationStatus as Status};

/// The state of logs that are still only on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The application is running, or the first try of its upload is.
    Pending,
    Failing,
    /// The upload has been failing for so long that a full disk may cost the logs.
    Overdue,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    stages: HashMap<ApplicationId, Stage>,
    unsent: BTreeMap<ApplicationId, (Status, Option<String>)>,
    /// The markers from which a restarted node would report an outcome again.
    markers_until_acknowledged: HashMap<ApplicationId, Vec<PathBuf>>,
    /// How many applications have lost their logs.
    lost: u64,
}

impl Progress {
    pub(super) fn begin(&mut self, id: ApplicationId) {
        self.stages.insert(id, Stage::Pending);
        self.unsent.remove(&id);
        self.markers_until_acknowledged.remove(&id);
    }

    pub(super) fn is_only_on_node(&self, id: ApplicationId) -> bool {
        self.stages.contains_key(&id)
    }

    /// Reports a failed try, and returns the stage before it.
    pub(super) fn fail(&mut self, id: ApplicationId, stage: Stage, diagnostics: String) -> Option<Stage> {
        self.unsent.insert(id, (Status::LogRunningWithFailure, Some(diagnostics)));
        self.stages.insert(id, stage)
    }

    pub(super) fn succeed(&mut self, id: ApplicationId, markers: Vec<PathBuf>) {
        self.stages.remove(&id);
        self.unsent.insert(id, (Status::LogSucceeded, None));
        self.markers_until_acknowledged.insert(id, markers);
    }

    pub(super) fn mark_lost(&mut self, id: ApplicationId, diagnostics: String, markers: Vec<PathBuf>) {
        self.lost += u64::from(self.stages.remove(&id).is_some());
        self.unsent.insert(id, (Status::LogFailed, Some(diagnostics)));
        self.markers_until_acknowledged.insert(id, markers);
    }

    /// Reports success for an application of which this node has no logs, and no other outcome to report.
    pub(super) fn succeed_if_unknown(&mut self, id: ApplicationId) {
        if !self.is_only_on_node(id) && !self.markers_until_acknowledged.contains_key(&id) {
            self.succeed(id, Vec::new());
        }
    }

    pub(super) fn has_reports(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn take_reports(&mut self) -> Vec<LogAggregationReport> {
        let report = |(id, (status, diagnostics)): (ApplicationId, (Status, _))| LogAggregationReport {
            application_id: Some(id.into()),
            log_aggregation_status: Some(status.into()),
            diagnostics,
        };
        std::mem::take(&mut self.unsent).into_iter().map(report).collect()
    }

    /// Queues a report again, unless a newer one is waiting.
    pub(super) fn requeue(&mut self, report: &LogAggregationReport) {
        if let Some(id) = report.application_id.and_then(|id| id.read()) {
            self.unsent.entry(id).or_insert((report.log_aggregation_status(), report.diagnostics.clone()));
        }
    }

    /// Returns the markers that are no longer needed, now that the ResourceManager has read `report`.
    pub(super) fn acknowledge(&mut self, report: &LogAggregationReport) -> Vec<PathBuf> {
        let id = report.application_id.and_then(|id| id.read()).filter(|id| !self.unsent.contains_key(id));
        id.and_then(|id| self.markers_until_acknowledged.remove(&id)).unwrap_or_default()
    }

    pub(super) fn write_metrics(&self, metrics: &mut Metrics) {
        let stages = [("pending", Stage::Pending), ("failing", Stage::Failing), ("overdue", Stage::Overdue)];
        let counts = stages.map(|(name, stage)| {
            (Labels::of("state", name), self.stages.values().filter(|other| **other == stage).count())
        });
        metrics.gauges("mohair_node_log_uploads", "Applications whose logs are only on this node.", counts);
        metrics.counter(
            "mohair_node_lost_logs_total",
            "Applications whose logs were deleted from a full disk without an upload.",
            self.lost,
        );
    }
}
