//! What the ResourceManager, masters and web pages learn from the table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ApplicationId, ContainerId};

use super::container_table::{ContainerTable, Entries};
use super::live::LiveContainer;
use super::report::{ContainerReport, OutputSource};
use crate::application::Application;
use crate::refusal::Refusal;
use crate::state::Interventions;
use crate::sync::lock;

impl ContainerTable {
    pub(crate) fn report(&self, id: ContainerId) -> Result<ContainerReport, Refusal> {
        let entries = lock(&self.entries);
        let live = entries.live.get(&id).map(LiveContainer::report);
        live.or_else(|| entries.ended.report(id)).ok_or(Refusal::UnknownContainer(id))
    }

    /// Every live container, and the exits that have not been sent yet, which then count as sent.
    pub(crate) fn heartbeat_reports(&self) -> Vec<ContainerReport> {
        let mut entries = lock(&self.entries);
        let unsent = entries.ended.take_unsent();
        entries.reports(unsent)
    }

    /// Every live container, and every exit that has not been acknowledged. All of these then count as sent.
    pub(crate) fn registration_reports(&self) -> Vec<ContainerReport> {
        let mut entries = lock(&self.entries);
        entries.ended.take_unsent();
        entries.reports(entries.ended.unacknowledged())
    }

    pub(crate) fn has_unsent_exits(&self) -> bool {
        lock(&self.entries).ended.has_unsent()
    }

    /// The live containers and the unacknowledged exits, ordered by id. Each has its allocation.
    pub(crate) fn containers(&self) -> Vec<ContainerReport> {
        let entries = lock(&self.entries);
        let mut reports = entries.reports(entries.ended.unacknowledged());
        reports.retain(|report| report.allocation.is_some());
        reports.sort_by_key(|report| report.id);
        reports
    }

    pub(crate) fn has_started(&self, id: ContainerId) -> bool {
        let entries = lock(&self.entries);
        entries.live.contains_key(&id) || entries.ended.get(id).is_some_and(|ended| ended.was_started)
    }

    pub(crate) fn interventions(&self, id: ContainerId) -> Interventions {
        lock(&self.entries).live.get(&id).map(LiveContainer::interventions).cloned().unwrap_or_default()
    }

    pub(crate) fn output(&self, id: ContainerId) -> Result<OutputSource, Refusal> {
        let entries = lock(&self.entries);
        if let Some(container) = entries.live.get(&id) {
            return Ok(container.output());
        }
        let ended = entries.ended.get(id).ok_or(Refusal::UnknownContainer(id))?;
        Ok(OutputSource::Ended(ended.exit.clone(), ended.logs.clone()))
    }

    pub(crate) fn has_unreadable_logs(&self, id: ContainerId) -> bool {
        lock(&self.entries).unreadable_logs.contains(&id)
    }

    pub(crate) fn application(&self, id: ApplicationId) -> Option<Arc<Application>> {
        lock(&self.entries).applications.get(&id).cloned()
    }

    pub(crate) fn applications(&self) -> Vec<ApplicationId> {
        lock(&self.entries).applications.keys().copied().collect()
    }

    pub(crate) fn submitters(&self) -> BTreeMap<ApplicationId, String> {
        let entries = lock(&self.entries);
        entries
            .applications
            .iter()
            .map(|(&id, application)| (id, application.submitter().to_owned()))
            .collect()
    }

    /// Whether the node has nothing that its next run would need to take over.
    pub(crate) fn is_idle(&self) -> bool {
        let entries = lock(&self.entries);
        entries.live.is_empty() && entries.applications.is_empty()
    }

    /// The time after boot from which every start is on record.
    pub(crate) fn records_complete_since(&self) -> Duration {
        lock(&self.entries).records_complete_since
    }
}

impl Entries {
    /// Reports every live container, and then the `ended` ones.
    fn reports(&self, ended: impl IntoIterator<Item = ContainerId>) -> Vec<ContainerReport> {
        let ended = ended.into_iter().filter_map(|id| self.ended.report(id));
        self.live.values().map(LiveContainer::report).chain(ended).collect()
    }
}
