//! What masters and the ResourceManager ask of containers. Each order is in the journal before it is obeyed.

use mohair_isolate::Outcome;
use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::proto::SignalContainerCommand;
use mohair_wire::{Exception, RemoteError};
use rustix::process::Signal;

use super::{Books, Ended, Ledger, Live, MEMORY_SPAN, unknown};
use crate::gpu::Gpus;
use crate::state::{ApplicationRecord, Interventions, Journal};
use crate::tokens::{Grant, steady_now};
use crate::{lock, now};

/// What a container's task is told.
#[derive(Debug)]
pub(crate) enum Order {
    /// With the exit to report.
    Stop(Exit),
    Resize(Grant),
    /// With the cause to report if the signal ends it.
    Signal(i32, ExitCause),
    /// From the launcher: it has ended, and nothing is left of it. `None` if the launcher has died and cannot be replaced.
    Reap(Option<Box<Outcome>>),
}

impl Ledger {
    /// Passes an order on. One for a container that has lately ended comes too late, but is no error.
    pub(crate) fn order(&self, id: ContainerId, order: Order) -> Result<(), RemoteError> {
        let Books { live, ended, .. } = &mut *lock(&self.books);
        self.check_open()?;
        match live.get_mut(&id) {
            Some(live) => live.tell(order, &self.journal),
            None if ended.contains_key(&id) => {}
            None => return Err(unknown(id)),
        }
        Ok(())
    }

    pub(crate) fn resize(&self, grant: Grant, gpus: Option<&Gpus>) -> Result<(), RemoteError> {
        let id = grant.id;
        let mut books = lock(&self.books);
        self.check_open()?;
        let live = books.live.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (offered, current) = (grant.version, live.grant.version);
        if offered < current {
            let message =
                format!("The token is for version {offered} of {id}, which is at version {current}");
            return Err(Exception::InvalidContainer.with(message));
        }
        let [held, wanted] = [&live.grant, &grant].map(|it| gpus.map_or(0, |gpus| gpus.count_in(&it.size)));
        if held != wanted {
            let message = format!(
                "{id} cannot go from {held} to {wanted} GPUs, since it keeps those it started with; ask for a new container"
            );
            return Err(Exception::InvalidContainer.with(message));
        }
        if offered > current {
            live.grant = grant.clone();
            live.tell(Order::Resize(grant), &self.journal);
        }
        Ok(())
    }

    /// Stops a container for the ResourceManager. One that never came is ended on the spot, and now cannot.
    pub(crate) fn write_off(&self, id: ContainerId, exit: Exit) {
        let mut books = lock(&self.books);
        if let Some(live) = books.live.get_mut(&id) {
            return live.tell(Order::Stop(exit), &self.journal);
        }
        if !books.ended.contains_key(&id) {
            books.end_unstarted(id, exit, &self.journal);
            self.news.notify_one();
        }
    }

    pub(crate) fn end_application(&self, id: ApplicationId) {
        let mut books = lock(&self.books);
        let at_ms = books.ended_applications.entry(id).or_insert_with(now).0;
        let _ = self.journal.put(id, || ApplicationRecord::Ended { at_ms });
        books.applications.remove(&id);
        for (container, live) in books.live.iter_mut().filter(|(container, _)| container.application() == id)
        {
            let status = exit_status::KILLED_AFTER_APPLICATION;
            live.tell(
                Order::Stop(plain_exit(*container, status, ExitCause::ApplicationEnded)),
                &self.journal,
            );
        }
    }

    /// Admits no more containers, and gives each one a last order.
    pub(crate) fn close(&self, last_order: impl Fn(ContainerId) -> Order) {
        let mut books = lock(&self.books);
        books.is_closed = true;
        self.journal
            .remove(books.applications.keys().filter(|id| !books.ended_applications.contains_key(id)));
        books.applications.clear();
        books.live.iter_mut().for_each(|(&id, live)| live.tell(last_order(id), &self.journal));
    }

    pub(crate) fn interventions(&self, id: ContainerId) -> Interventions {
        lock(&self.books).live.get(&id).map(|live| live.interventions.clone()).unwrap_or_default()
    }
}

impl Books {
    /// Ends a container that has not arrived, so that its start will be refused.
    pub(super) fn end_unstarted(&mut self, id: ContainerId, exit: Exit, journal: &Journal) {
        let remember_until = steady_now() + MEMORY_SPAN;
        self.end(
            id,
            None,
            Ended { exit, logs: None, was_started: false, remember_until, sweeps: 0, is_saved: true },
        );
        let _ = self.save_ended(id, journal);
    }
}

impl Live {
    fn tell(&mut self, order: Order, journal: &Journal) {
        let Interventions { stop, signals } = &mut self.interventions;
        match &order {
            // The first reason is the true one.
            Order::Stop(_) if stop.is_some() => return,
            Order::Stop(exit) => *stop = Some(exit.into()),
            Order::Signal(..) if self.launched.borrow().is_none() => return,
            Order::Signal(signal, cause) => drop(signals.insert(*signal, *cause as i32)),
            Order::Resize(_) | Order::Reap(_) => {}
        }
        if !matches!(order, Order::Reap(_)) {
            let _ = self.save(journal);
        }
        // A task that has stopped listening is about to finish anyway.
        let _ = self.orders.send(order);
    }
}

impl Order {
    pub(crate) fn signal(command: SignalContainerCommand, cause: ExitCause) -> Self {
        let signal = match command {
            SignalContainerCommand::OutputThreadDump => Signal::QUIT,
            SignalContainerCommand::GracefulShutdown => Signal::TERM,
            SignalContainerCommand::ForcefulShutdown => Signal::KILL,
        };
        Self::Signal(signal.as_raw(), cause)
    }
}

/// An exit whose cause says all there is to say.
pub(crate) fn plain_exit(id: ContainerId, status: i32, cause: ExitCause) -> Exit {
    Exit::new(status, cause, format!("Container {id} {cause}."))
}
