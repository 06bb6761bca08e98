//! What masters and the ResourceManager ask of containers and applications.

use std::time::Duration;

use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::proto::SignalContainerCommand;
use rustix::process::Signal;

use super::container_table::{ContainerTable, Entries};
use super::ended::RETENTION;
use super::event::{ContainerEvent, plain_exit};
use super::live::LiveContainer;
use crate::application::Application;
use crate::clock::{now, time_after_boot};
use crate::gpu::Gpus;
use crate::refusal::Refusal;
use crate::state::ApplicationRecord;
use crate::sync::lock;
use crate::tokens::ContainerToken;

impl ContainerTable {
    /// Stops a container, which will be reported with `exit`.
    pub(crate) fn stop(&self, id: ContainerId, exit: Exit) -> Result<(), Refusal> {
        self.if_live(id, |container| container.stop(exit, &self.journal))
    }

    /// Signals a container. If the signal ends it, it is reported with `cause`.
    pub(crate) fn signal(
        &self,
        id: ContainerId,
        command: SignalContainerCommand,
        cause: ExitCause,
    ) -> Result<(), Refusal> {
        let signal = match command {
            SignalContainerCommand::OutputThreadDump => Signal::QUIT,
            SignalContainerCommand::GracefulShutdown => Signal::TERM,
            SignalContainerCommand::ForcefulShutdown => Signal::KILL,
        };
        self.if_live(id, |container| container.signal(signal.as_raw(), cause, &self.journal))
    }

    /// A command for a container that has lately ended comes too late, but is no error.
    fn if_live(&self, id: ContainerId, command: impl FnOnce(&mut LiveContainer)) -> Result<(), Refusal> {
        let Entries { live, ended, .. } = &mut *lock(&self.entries);
        self.check_not_sealed()?;
        match live.get_mut(&id) {
            Some(container) => command(container),
            None if ended.get(id).is_some() => {}
            None => return Err(Refusal::UnknownContainer(id)),
        }
        Ok(())
    }

    /// Gives a container the allocation in a newer token. The same token again changes nothing.
    pub(crate) fn resize(&self, token: ContainerToken, gpus: Option<&Gpus>) -> Result<(), Refusal> {
        let id = token.id();
        let mut entries = lock(&self.entries);
        self.check_not_sealed()?;
        let container = entries.live.get_mut(&id).ok_or(Refusal::UnknownContainer(id))?;
        let offered = token.allocation.version;
        let current = container.allocation().version;
        if offered < current {
            return Err(Refusal::StaleVersion { id, offered, current });
        }
        if let Some(gpus) = gpus {
            let held = gpus.count_in(&container.allocation().size.charged);
            let wanted = gpus.count_in(&token.allocation.size.charged);
            if held != wanted {
                return Err(Refusal::GpuCountChanged { id, held, wanted });
            }
        }
        if offered > current {
            container.resize(token, &self.journal);
        }
        Ok(())
    }

    /// Stops a container for the ResourceManager. One that has not arrived is ended on the spot, so that it
    /// can never start.
    pub(crate) fn clean_up(&self, id: ContainerId, exit: Exit) {
        let mut entries = lock(&self.entries);
        if let Some(container) = entries.live.get_mut(&id) {
            container.stop(exit, &self.journal);
        } else if entries.ended.get(id).is_none() {
            entries.ended.insert_unstarted(id, exit, &self.journal);
            self.exit_ready.notify_one();
        }
    }

    /// Returns whether a container whose start was sent at most `age` ago is sure never to run. A master runs
    /// the container's work elsewhere only on this answer. A container that has not arrived is ended on the
    /// spot, because its start may still be under way.
    pub(crate) fn check_start(&self, id: ContainerId, age: Duration) -> Result<bool, Refusal> {
        self.check_not_sealed()?;
        let mut entries = lock(&self.entries);
        let is_on_record = age <= time_after_boot().saturating_sub(entries.records_complete_since);
        if entries.live.contains_key(&id) || !is_on_record {
            return Ok(false);
        }
        match entries.ended.get(id) {
            Some(ended) if ended.was_started => return Ok(false),
            Some(_) => {}
            // The container may have run and been forgotten since.
            None if age >= RETENTION => return Ok(false),
            None => {
                let diagnostics =
                    format!("Container {id} was never started: its start did not reach the node.");
                let exit = Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics);
                entries.ended.insert_unstarted(id, exit, &self.journal);
                self.exit_ready.notify_one();
            }
        }
        // Unless the container's end is in the journal, this node would accept its start after a restart.
        entries.ended.save(id, &self.journal).map_err(Refusal::JournalFailed)?;
        Ok(true)
    }

    /// Records that the ResourceManager needs to hear no more of a container's exit.
    pub(crate) fn acknowledge(&self, id: ContainerId) {
        lock(&self.entries).ended.acknowledge(id, &self.journal);
    }

    /// Records that a master has read all the output of an ended container.
    pub(crate) fn mark_output_read(&self, id: ContainerId) {
        lock(&self.entries).ended.mark_output_read(id);
    }

    /// Ends an application for the ResourceManager, and stops its containers. It finishes once they have
    /// gone.
    pub(crate) fn end_application(&self, id: ApplicationId) {
        let mut entries = lock(&self.entries);
        let at_ms = entries.ended_applications.entry(id).or_insert_with(now).0;
        let _ = self.journal.put(id, || ApplicationRecord::Ended { at_ms });
        if let Some(application) = entries.applications.remove(&id) {
            self.retire(&application);
        }
        for (&container_id, container) in
            entries.live.iter_mut().filter(|(other, _)| other.application() == id)
        {
            let exit =
                plain_exit(container_id, exit_status::KILLED_AFTER_APPLICATION, ExitCause::ApplicationEnded);
            container.stop(exit, &self.journal);
        }
    }

    /// For a shutdown: admits no more containers, ends every application, and stops every container.
    pub(crate) fn close(&self) {
        self.close_with(|id, container| {
            container.stop(plain_exit(id, exit_status::ABORTED, ExitCause::NodeShutdown), &self.journal);
        });
    }

    /// Works like [`Self::close`], on a node whose containers were lost with its launcher.
    pub(crate) fn close_without_launcher(&self) {
        self.close_with(|_, container| container.send(ContainerEvent::LauncherLost));
    }

    fn close_with(&self, end_container: impl Fn(ContainerId, &mut LiveContainer)) {
        let Entries { live, applications, ended_applications, is_closed, .. } = &mut *lock(&self.entries);
        *is_closed = true;
        self.journal.remove(applications.keys().filter(|id| !ended_applications.contains_key(id)));
        applications.drain().for_each(|(_, application)| self.retire(&application));
        live.iter_mut().for_each(|(&id, container)| end_container(id, container));
    }

    /// Ends an application that has just been taken out of the table.
    fn retire(&self, application: &Application) {
        self.aux_services.stop_application(application.id);
        application.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::steady_now;
    use crate::table::ended::RETENTION_SWEEPS;

    fn refusal_of_start(table: &ContainerTable, token: &ContainerToken) -> String {
        table
            .admit(token, &Default::default(), Default::default(), || unreachable!())
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn what_has_ended_is_forgotten_only_after_its_token_would_have_expired() {
        let table = ContainerTable::default();
        let token = ContainerToken::example();
        let id = token.id();
        table.clean_up(id, plain_exit(id, exit_status::ABORTED, ExitCause::Released));
        table.end_application(id.application());
        assert_eq!(table.heartbeat_reports().len(), 1);
        assert_eq!(table.heartbeat_reports().len(), 0);
        assert_eq!(table.registration_reports().len(), 1);

        // The first sweep is as after a long pause of the node.
        table.sweep(steady_now() + RETENTION * 2);
        (0..RETENTION_SWEEPS).for_each(|_| table.sweep(steady_now() + RETENTION / 2));
        assert!(refusal_of_start(&table, &token).contains("was released"));

        table.sweep(steady_now() + RETENTION * 2);
        let entries = lock(&table.entries);
        assert!(entries.ended.is_empty() && entries.ended_applications.is_empty());
    }

    #[test]
    fn a_node_vouches_only_for_starts_that_it_would_have_on_record() {
        let table = ContainerTable::new(Default::default(), Default::default(), Duration::ZERO);
        let token = ContainerToken::example();
        let older_than_the_table = time_after_boot();
        assert!(!table.check_start(token.id(), older_than_the_table).unwrap());
        assert!(table.report(token.id()).is_err());

        assert!(table.check_start(token.id(), Duration::ZERO).unwrap());
        assert!(refusal_of_start(&table, &token).contains("was never started"));
        assert!(!table.check_start(token.id(), older_than_the_table).unwrap());
    }
}
