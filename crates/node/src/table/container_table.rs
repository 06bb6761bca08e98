//! The table itself, and a container's way through it: admitted or recovered, launched, and finished.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mohair_isolate::Termination;
use mohair_model::{ApplicationId, ContainerId, Exit, Timestamp, Usage};
use mohair_wire::proto::ContainerLaunchContext;
use tokio::sync::{Notify, RwLock};

use super::ended::{EndedContainers, RETENTION};
use super::event::{ContainerEvent, ContainerEvents};
use super::live::LiveContainer;
use super::stats::ContainerStats;
use crate::application::Application;
use crate::aux_services::{AuxServices, ServiceData};
use crate::clock::time_after_boot;
use crate::logs::ContainerLogs;
use crate::refusal::Refusal;
use crate::state::{EndedRecord, Interventions, Journal, LaunchRecord, RunningRecord, Stage};
use crate::sync::lock;
use crate::tokens::ContainerToken;

/// The longest that an application's end is remembered, however long its logs are kept.
const APPLICATION_RETENTION_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// Every container and application that this node knows of, under one lock.
///
/// The RPC service [admits](Self::admit) a container and starts a task for it. The task
/// [records the launch](Self::record_launch), acts on the container's [events](ContainerEvent), and calls
/// [`Self::finish`] with the exit. Masters and the ResourceManager act on containers through the methods in
/// `commands`, and learn of them through those in `queries`.
#[derive(Debug, Default)]
pub(crate) struct ContainerTable {
    pub(super) entries: Mutex<Entries>,
    pub journal: Arc<Journal>,
    pub aux_services: AuxServices,
    /// Notified when there is an exit that the ResourceManager should hear of at once.
    pub exit_ready: Notify,
    /// A registration holds this exclusively from its list of containers to its reply, and starts and resizes
    /// share it. So each start is either in the list, or is checked against the ResourceManager that has
    /// replied.
    pub registration_lock: RwLock<()>,
    pub stats: Mutex<ContainerStats>,
    /// Notified when the last live container ends.
    emptied: Notify,
    /// An application's end is remembered for this long, so that a restart does not shorten the life of its
    /// logs.
    log_retention: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Entries {
    pub live: HashMap<ContainerId, LiveContainer>,
    pub ended: EndedContainers,
    /// The applications that have not ended.
    pub applications: HashMap<ApplicationId, Arc<Application>>,
    /// When each of the others ended.
    pub ended_applications: HashMap<ApplicationId, Timestamp>,
    /// Whether the node is shutting down, and admits no more containers.
    pub is_closed: bool,
    /// Every start since this time after boot is on record. Earlier ones may have been lost with a journal.
    pub records_complete_since: Duration,
    /// Containers from before a restart whose logs this node cannot open, since it cannot act as their user.
    pub unreadable_logs: HashSet<ContainerId>,
}

/// What the task of an admitted container starts with.
#[derive(Debug)]
pub(crate) struct Admission {
    /// The application has been acquired for the container, and the task releases it.
    pub application: Arc<Application>,
    pub events: ContainerEvents,
    /// An error means that the journal could not take the container, which must then not be launched.
    pub saved: io::Result<()>,
}

impl ContainerTable {
    pub(crate) fn new(journal: Arc<Journal>, aux_services: AuxServices, log_retention: Duration) -> Self {
        let entries = Entries { records_complete_since: time_after_boot(), ..Entries::default() };
        Self { entries: entries.into(), journal, aux_services, log_retention, ..Self::default() }
    }

    /// Enters a container, and starts its application if that is new here. The result is `None` if the
    /// container is here already, which makes a repeated start harmless.
    pub(crate) fn admit(
        &self,
        token: &ContainerToken,
        context: &ContainerLaunchContext,
        service_data: ServiceData,
        start_application: impl FnOnce() -> Application,
    ) -> Result<Option<Admission>, Refusal> {
        let id = token.id();
        let mut entries = lock(&self.entries);
        self.check_not_sealed()?;
        match entries.ended.get(id) {
            Some(ended) if ended.was_started => return Ok(None),
            Some(ended) => return Err(Refusal::EndedBeforeStart { id, cause: ended.exit.cause }),
            None if entries.live.contains_key(&id) => return Ok(None),
            None if entries.is_closed => return Err(Refusal::ShuttingDown(id)),
            None if entries.ended_applications.contains_key(&id.application()) => {
                return Err(Refusal::ApplicationEnded(id));
            }
            None => {}
        }
        let application = entries
            .applications
            .entry(id.application())
            .or_insert_with(|| start_application().into())
            .clone();
        application.acquire();
        service_data.hand_to_services(&application);
        application.save_if_changed(&self.journal);

        let (mut container, events) = LiveContainer::new(token.clone());
        let saved = container.record_admission(context, &self.journal);
        entries.live.insert(id, container);
        Ok(Some(Admission { application, events, saved }))
    }

    /// Refuses a change once the journal is sealed, because the next run would not know of it.
    pub(super) fn check_not_sealed(&self) -> Result<(), Refusal> {
        if self.journal.is_sealed() { Err(Refusal::Restarting) } else { Ok(()) }
    }

    /// Call this just before the launch. If it fails the container must not be launched, because the next run
    /// could not take it over.
    pub(crate) fn record_launch(
        &self,
        id: ContainerId,
        record: &LaunchRecord,
        logs: Arc<ContainerLogs>,
    ) -> io::Result<()> {
        match lock(&self.entries).live.get_mut(&id) {
            Some(container) => container.record_launch(record, logs, &self.journal),
            None => Ok(()),
        }
    }

    pub(crate) fn record_usage(&self, id: ContainerId, usage: Usage) {
        if let Some(container) = lock(&self.entries).live.get_mut(&id) {
            let before = container.usage.replace(usage);
            lock(&self.stats).count_usage(container.allocation(), before, usage);
        }
    }

    /// Passes what the launcher saw of a container's end to the container's task, which explains it and then
    /// calls [`Self::finish`]. Once the journal is sealed, that is left to the next run.
    pub(crate) fn deliver_termination(&self, id: ContainerId, termination: Termination) {
        if let Some(container) = lock(&self.entries).live.get(&id).filter(|_| !self.journal.is_sealed()) {
            container.send(ContainerEvent::Exited(Box::new(termination)));
        }
    }

    /// Enters a container's exit. No process of it may be left, because the ResourceManager will give its
    /// resources away. An error means that the exit is not in the journal yet.
    pub(crate) fn finish(&self, id: ContainerId, exit: Exit) -> io::Result<()> {
        let mut entries = lock(&self.entries);
        // A node that is stopping may itself have caused the failure, so the next run finds out for itself.
        self.check_not_sealed().map_err(io::Error::other)?;
        let Some(container) = entries.live.remove(&id) else { return Ok(()) };
        let last_usage = container.usage;
        let (ended, token) = container.end(exit);
        lock(&self.stats).count_exit(&token.allocation, last_usage, &ended.exit);
        // Whoever is woken waits for the lock, and so sees the exit.
        self.exit_ready.notify_one();
        if entries.live.is_empty() {
            self.emptied.notify_one();
        }
        entries.ended.insert(ended, token, &self.journal)
    }

    /// Waits until no container is live.
    pub(crate) async fn until_empty(&self) {
        while !lock(&self.entries).live.is_empty() {
            self.emptied.notified().await;
        }
    }

    /// Forgets what ended long ago. Call it once a minute, just after a heartbeat.
    pub(crate) fn sweep(&self, now: Timestamp) {
        let Entries { ended, applications, ended_applications, unreadable_logs, .. } =
            &mut *lock(&self.entries);
        unreadable_logs.retain(|id| applications.contains_key(&id.application()));
        ended.sweep(now, |id| applications.contains_key(&id), &self.journal);
        let retention = self.log_retention.clamp(RETENTION, APPLICATION_RETENTION_MAX);
        let old: Vec<_> =
            ended_applications.extract_if(|_, at| *at + retention <= now).map(|(id, _)| id).collect();
        self.journal.remove(old);
    }
}

/// These methods fill the table from the journal, before the node serves anybody.
impl ContainerTable {
    /// The `record` is missing if only the application's containers or logs are left.
    pub(crate) fn recover_application(&self, application: Arc<Application>, record: Option<&RunningRecord>) {
        if let Some(record) = record {
            self.aux_services.recover(&application, record);
        }
        lock(&self.entries).applications.insert(application.id, application);
    }

    pub(crate) fn recover_ended_application(&self, id: ApplicationId, at: Timestamp) {
        lock(&self.entries).ended_applications.insert(id, at);
    }

    pub(crate) fn recover_live(
        &self,
        token: ContainerToken,
        stage: Stage,
        interventions: Interventions,
        logs: Option<Arc<ContainerLogs>>,
    ) -> ContainerEvents {
        let id = token.id();
        let (container, events) = LiveContainer::recover(token, stage, interventions, logs);
        lock(&self.entries).live.insert(id, container);
        events
    }

    pub(crate) fn recover_ended(
        &self,
        id: ContainerId,
        record: EndedRecord,
        token: Option<ContainerToken>,
        logs: Option<ContainerLogs>,
    ) {
        lock(&self.entries).ended.recover(id, record, token, logs);
    }

    pub(crate) fn mark_logs_unreadable(&self, id: ContainerId) {
        lock(&self.entries).unreadable_logs.insert(id);
    }

    /// Call this if the node has found the whole journal of a previous run in this boot.
    pub(crate) fn extend_records_back_to(&self, time_after_boot: Duration) {
        lock(&self.entries).records_complete_since = time_after_boot;
    }
}
