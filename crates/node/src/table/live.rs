//! The table's entry for a container that has been admitted and has not ended.

use std::io;
use std::sync::Arc;

use mohair_model::{Allocation, Exit, ExitCause, Usage};
use mohair_wire::proto::ContainerLaunchContext;
use prost::Message;
use tokio::sync::{mpsc, watch};

use super::ended::{EndedContainer, RETENTION};
use super::event::{ContainerEvent, ContainerEvents};
use super::report::{ContainerReport, OutputSource, Phase};
use crate::clock::steady_now;
use crate::logs::ContainerLogs;
use crate::state::{Blob, ContainerRecord, Interventions, Journal, LaunchRecord, LiveRecord, Stage};
use crate::tokens::ContainerToken;

/// Writes each command to the journal before it passes it to the container's task, so that the next run can
/// carry out what this one did not live to.
#[derive(Debug)]
pub(super) struct LiveContainer {
    token: ContainerToken,
    /// The latest sample from the launcher.
    pub usage: Option<Usage>,
    events: mpsc::UnboundedSender<ContainerEvent>,
    /// This gets a value at the launch.
    logs: watch::Sender<Option<Arc<ContainerLogs>>>,
    /// This is `None` if the container is not in the journal.
    stage: Option<Stage>,
    interventions: Interventions,
}

impl LiveContainer {
    pub(super) fn new(token: ContainerToken) -> (Self, ContainerEvents) {
        let (sender, events) = ContainerEvents::channel();
        let container = Self {
            token,
            usage: None,
            events: sender,
            logs: watch::Sender::default(),
            stage: None,
            interventions: Interventions::default(),
        };
        (container, events)
    }

    /// The events begin with the commands that the previous run may not have lived to carry out.
    pub(super) fn recover(
        token: ContainerToken,
        stage: Stage,
        interventions: Interventions,
        logs: Option<Arc<ContainerLogs>>,
    ) -> (Self, ContainerEvents) {
        let (container, events) = Self::new(token);
        if container.allocation().version > 0 {
            container.send(ContainerEvent::Resize(container.allocation().clone()));
        }
        if let Some(exit) = interventions.stop.clone() {
            container.send(ContainerEvent::Stop(exit.into()));
        }
        container.logs.send_replace(logs);
        (Self { stage: Some(stage), interventions, ..container }, events)
    }

    pub(super) fn allocation(&self) -> &Allocation {
        &self.token.allocation
    }

    pub(super) fn interventions(&self) -> &Interventions {
        &self.interventions
    }

    /// Stores the container with its launch context, if the journal has space for one more.
    pub(super) fn record_admission(
        &mut self,
        context: &ContainerLaunchContext,
        journal: &Journal,
    ) -> io::Result<()> {
        journal.ensure_space()?;
        if journal.is_persistent() {
            self.stage = Some(Stage::Accepted(Blob(context.encode_to_vec().into())));
        }
        self.save(journal)
    }

    pub(super) fn record_launch(
        &mut self,
        record: &LaunchRecord,
        logs: Arc<ContainerLogs>,
        journal: &Journal,
    ) -> io::Result<()> {
        if let Some(stage) = &mut self.stage {
            *stage = Stage::Launched(record.clone());
        }
        self.save(journal)?;
        self.logs.send_replace(Some(logs));
        Ok(())
    }

    /// Only the first stop counts, because its reason is the true one.
    pub(super) fn stop(&mut self, exit: Exit, journal: &Journal) {
        if self.interventions.stop.is_none() {
            self.interventions.stop = Some((&exit).into());
            self.save_and_send(ContainerEvent::Stop(exit), journal);
        }
    }

    /// A signal is dropped if the container has not been launched. `cause` is reported if the signal ends it.
    pub(super) fn signal(&mut self, signal: i32, cause: ExitCause, journal: &Journal) {
        if self.has_logs() {
            self.interventions.signals.insert(signal, cause as i32);
            self.save_and_send(ContainerEvent::Signal(signal), journal);
        }
    }

    pub(super) fn resize(&mut self, token: ContainerToken, journal: &Journal) {
        self.token = token;
        self.save_and_send(ContainerEvent::Resize(self.allocation().clone()), journal);
    }

    pub(super) fn send(&self, event: ContainerEvent) {
        // A task that has stopped listening is about to finish anyway.
        let _ = self.events.send(event);
    }

    pub(super) fn report(&self) -> ContainerReport {
        let phase = if self.has_logs() { Phase::Running(self.usage) } else { Phase::Preparing };
        ContainerReport { id: self.token.id(), allocation: Some(self.allocation().clone()), phase }
    }

    pub(super) fn output(&self) -> OutputSource {
        OutputSource::Live(self.logs.subscribe())
    }

    /// Turns the entry into that of an ended container, and decides whether the container counts as started.
    pub(super) fn end(self, mut exit: Exit) -> (EndedContainer, ContainerToken) {
        let was_launched = self.has_logs() || matches!(self.stage, Some(Stage::Launched(_)));
        let is_unlaunched = !was_launched && exit.is_clusters_fault();
        let never_started = is_unlaunched || exit.cause == ExitCause::NeverStarted;
        // A node that is shutting down cannot be asked later, so the exit itself must tell.
        if is_unlaunched && exit.cause == ExitCause::NodeShutdown {
            exit.cause = ExitCause::NeverStarted;
        }
        let ended = EndedContainer {
            exit,
            logs: self.logs.borrow().as_deref().filter(|logs| !logs.is_silent()).cloned(),
            was_started: !never_started,
            remember_until: self.token.expires.max(steady_now() + RETENTION),
            sweeps: 0,
            is_saved: self.stage.is_some(),
        };
        (ended, self.token)
    }

    fn has_logs(&self) -> bool {
        self.logs.borrow().is_some()
    }

    /// A command is carried out even if the journal refuses it, which then tries it again with the next
    /// change.
    fn save_and_send(&self, command: ContainerEvent, journal: &Journal) {
        let _ = self.save(journal);
        self.send(command);
    }

    fn save(&self, journal: &Journal) -> io::Result<()> {
        let Some(stage) = &self.stage else { return Ok(()) };
        journal.put(self.token.id(), || {
            ContainerRecord::Live(LiveRecord {
                token: Blob(self.token.identifier.clone()),
                stage: stage.clone(),
                interventions: self.interventions.clone(),
            })
        })
    }
}
