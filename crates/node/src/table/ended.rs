//! The containers that have ended, and which of their exits the ResourceManager has yet to hear of.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use indexmap::IndexMap;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, Timestamp, exit_status};

use super::report::{ContainerReport, Phase};
use crate::clock::steady_now;
use crate::logs::ContainerLogs;
use crate::state::{Blob, ContainerRecord, EndedRecord, Journal};
use crate::tokens::ContainerToken;

/// How long an ended container or application is remembered at least. It is also a token's usual life.
pub(super) const RETENTION: Duration = Duration::from_secs(600);
/// The same time in sweeps, one a minute, which a pause of the node cannot shorten.
pub(super) const RETENTION_SWEEPS: u8 = 10;

/// An exit is first unsent, then sent in a heartbeat, and then acknowledged, once its master has heard of it.
/// The container is remembered beyond that, so that its token cannot start it again.
#[derive(Debug, Default)]
pub(super) struct EndedContainers {
    /// The entries are in one block of memory. A busy node remembers thousands, and a heap block for each
    /// would keep the free memory around it from being given back.
    by_id: IndexMap<ContainerId, EndedContainer>,
    /// Each has its token, unless the container never arrived.
    unacknowledged: HashMap<ContainerId, Option<ContainerToken>>,
    unsent: Vec<ContainerId>,
}

#[derive(Debug)]
pub(super) struct EndedContainer {
    pub exit: Exit,
    pub logs: Option<ContainerLogs>,
    /// This is false if the cluster ended the container before any of its code ran, so that its work can run
    /// elsewhere.
    pub was_started: bool,
    /// The entry stays at least until the container's token expires.
    pub remember_until: Timestamp,
    /// How many sweeps the entry has been through.
    pub sweeps: u8,
    /// Whether the container is in the journal. One that was refused for lack of space there is not.
    pub is_saved: bool,
}

impl EndedContainers {
    pub(super) fn get(&self, id: ContainerId) -> Option<&EndedContainer> {
        self.by_id.get(&id)
    }

    /// Enters an exit, and stores it. The exit is entered even if storing it fails.
    pub(super) fn insert(
        &mut self,
        ended: EndedContainer,
        token: ContainerToken,
        journal: &Journal,
    ) -> io::Result<()> {
        let id = token.id();
        self.add_unsent(id, ended, Some(token));
        let saved = self.save(id, journal);
        if let (Err(error), Some(ended)) = (&saved, self.by_id.get_mut(&id))
            && !ended.was_started
        {
            // The journal may still have the container as waiting, so nobody must be told that it will never
            // run.
            ended.was_started = true;
            if ended.exit.cause == ExitCause::NeverStarted {
                ended.exit.status = exit_status::DISKS_FAILED;
                ended.exit.cause = ExitCause::DisksFailed;
            }
            ended.exit.diagnostics += &format!("\nA restart of the node may yet start it: {error}.");
        }
        saved
    }

    /// Ends a container that has not arrived, so that its start will be refused.
    pub(super) fn insert_unstarted(&mut self, id: ContainerId, exit: Exit, journal: &Journal) {
        let remember_until = steady_now() + RETENTION;
        let ended = EndedContainer {
            exit,
            logs: None,
            was_started: false,
            remember_until,
            sweeps: 0,
            is_saved: true,
        };
        self.add_unsent(id, ended, None);
        let _ = self.save(id, journal);
    }

    /// Enters an exit from before a restart. If it is unacknowledged, the registration reports it.
    pub(super) fn recover(
        &mut self,
        id: ContainerId,
        record: EndedRecord,
        token: Option<ContainerToken>,
        logs: Option<ContainerLogs>,
    ) {
        let ended = EndedContainer {
            exit: record.exit.into(),
            logs,
            was_started: record.was_started,
            remember_until: Timestamp(record.remember_until_ms),
            sweeps: 0,
            is_saved: true,
        };
        self.by_id.insert(id, ended);
        if !record.is_acknowledged {
            self.unacknowledged.insert(id, token);
        }
    }

    fn add_unsent(&mut self, id: ContainerId, ended: EndedContainer, token: Option<ContainerToken>) {
        self.by_id.insert(id, ended);
        self.unacknowledged.insert(id, token);
        self.unsent.push(id);
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn take_unsent(&mut self) -> Vec<ContainerId> {
        std::mem::take(&mut self.unsent)
    }

    pub(super) fn unacknowledged(&self) -> impl Iterator<Item = ContainerId> {
        self.unacknowledged.keys().copied()
    }

    pub(super) fn acknowledge(&mut self, id: ContainerId, journal: &Journal) {
        if self.unacknowledged.remove(&id).is_some() {
            let _ = self.save(id, journal);
        }
    }

    pub(super) fn mark_output_read(&mut self, id: ContainerId) {
        if let Some(logs) = self.by_id.get_mut(&id).and_then(|ended| ended.logs.as_mut()) {
            logs.is_awaited = false;
        }
    }

    pub(super) fn report(&self, id: ContainerId) -> Option<ContainerReport> {
        let phase = Phase::Ended(self.by_id.get(&id)?.exit.clone());
        let token = self.unacknowledged.get(&id).and_then(Option::as_ref);
        Some(ContainerReport { id, allocation: token.map(|token| token.allocation.clone()), phase })
    }

    /// Forgets the containers that ended long ago. While its application `is_running`, an exit waits for a
    /// slow master, and output for a slow reader.
    pub(super) fn sweep(
        &mut self,
        now: Timestamp,
        is_running: impl Fn(ApplicationId) -> bool,
        journal: &Journal,
    ) {
        let old = self.by_id.extract_if(.., |id, ended| {
            let is_awaited = self.unacknowledged.contains_key(id)
                || ended.logs.as_ref().is_some_and(|logs| logs.is_awaited);
            ended.sweeps = ended.sweeps.saturating_add(1);
            let is_old = ended.sweeps >= RETENTION_SWEEPS && ended.remember_until <= now;
            is_old && !(is_awaited && is_running(id.application()))
        });
        let saved: Vec<_> = old.filter(|(_, ended)| ended.is_saved).map(|(id, _)| id).collect();
        journal.remove(saved);
        self.by_id.shrink_to_fit();
        self.unacknowledged.retain(|id, _| self.by_id.contains_key(id));
    }

    pub(super) fn save(&self, id: ContainerId, journal: &Journal) -> io::Result<()> {
        let Some(ended) = self.get(id).filter(|ended| ended.is_saved) else { return Ok(()) };
        let unacknowledged = self.unacknowledged.get(&id);
        journal.put(id, || {
            ContainerRecord::Ended(EndedRecord {
                exit: (&ended.exit).into(),
                is_acknowledged: unacknowledged.is_none(),
                token: unacknowledged.and_then(Option::as_ref).map(|token| Blob(token.identifier.clone())),
                was_started: ended.was_started,
                log_dir: ended.logs.as_ref().map(ContainerLogs::dir),
                is_output_awaited: ended.logs.as_ref().is_some_and(|logs| logs.is_awaited),
                remember_until_ms: ended.remember_until.0,
            })
        })
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty() && self.unacknowledged.is_empty()
    }
}
