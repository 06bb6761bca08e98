//! How far each application's upload is, and what the ResourceManager has yet to hear of that.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use mohair_model::ApplicationId;
use mohair_web::{Labels, Metrics};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{LogAggregationReport, LogAggregationStatus as Status};

/// Of logs that are still only on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The application runs, or its first upload does.
    Pending,
    Failing,
    /// It has been failing for longer than the patience.
    Overdue,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    stages: HashMap<ApplicationId, Stage>,
    unsent: BTreeMap<ApplicationId, (Status, Option<String>)>,
    /// The files from which a restarted node would report the outcome again.
    notes_until_heard: HashMap<ApplicationId, Vec<PathBuf>>,
    lost: u64,
}

impl Progress {
    pub(super) fn begin(&mut self, id: ApplicationId) {
        self.stages.insert(id, Stage::Pending);
        self.unsent.remove(&id);
        self.notes_until_heard.remove(&id);
    }

    pub(super) fn is_only_on_node(&self, id: ApplicationId) -> bool {
        self.stages.contains_key(&id)
    }

    /// Returns the stage before.
    pub(super) fn fail(&mut self, id: ApplicationId, stage: Stage, why: String) -> Option<Stage> {
        self.unsent.insert(id, (Status::LogRunningWithFailure, Some(why)));
        self.stages.insert(id, stage)
    }

    /// An error says why the logs are lost.
    pub(super) fn conclude(&mut self, id: ApplicationId, outcome: Result<(), String>, notes: Vec<PathBuf>) {
        let was_local = self.stages.remove(&id).is_some();
        self.lost += u64::from(was_local && outcome.is_err());
        let status = if outcome.is_ok() { Status::LogSucceeded } else { Status::LogFailed };
        self.unsent.insert(id, (status, outcome.err()));
        self.notes_until_heard.insert(id, notes);
    }

    /// Reports success for an application of which this node has no logs, and no other outcome to report.
    pub(super) fn conclude_if_unknown(&mut self, id: ApplicationId) {
        if !self.is_only_on_node(id) && !self.notes_until_heard.contains_key(&id) {
            self.conclude(id, Ok(()), Vec::new());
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

    pub(super) fn take_back(&mut self, report: &LogAggregationReport) {
        if let Some(id) = report.application_id.and_then(|id| id.read()) {
            self.unsent.entry(id).or_insert((report.log_aggregation_status(), report.diagnostics.clone()));
        }
    }

    /// Returns the notes that are no longer needed.
    pub(super) fn acknowledge(&mut self, report: &LogAggregationReport) -> Vec<PathBuf> {
        let id = report.application_id.and_then(|id| id.read()).filter(|id| !self.unsent.contains_key(id));
        id.and_then(|id| self.notes_until_heard.remove(&id)).unwrap_or_default()
    }

    pub(super) fn write_metrics(&self, metrics: &mut Metrics) {
        let stages = [("pending", Stage::Pending), ("failing", Stage::Failing), ("overdue", Stage::Overdue)];
        let counts = stages.map(|(name, stage)| {
            (Labels::of("state", name), self.stages.values().filter(|it| **it == stage).count())
        });
        metrics.gauges("mohair_node_log_uploads", "Applications whose logs are only on this node.", counts);
        metrics.counter(
            "mohair_node_lost_logs_total",
            "Applications whose logs were deleted from a full disk without an upload.",
            self.lost,
        );
    }
}
