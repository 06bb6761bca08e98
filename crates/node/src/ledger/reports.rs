//! What the ResourceManager, masters and web pages are told of containers.

use std::sync::Arc;

use mohair_model::{ContainerId, Exit, Usage};
use mohair_wire::RemoteError;
use tokio::sync::watch;

use super::{Books, Ledger, unknown};
use crate::lock;
use crate::output::Logs;
use crate::tokens::Grant;

/// A container as others are told of it.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub id: ContainerId,
    pub grant: Option<Grant>,
    pub state: State,
}

#[derive(Clone, Debug)]
pub(crate) enum State {
    Preparing,
    Running(Option<Usage>),
    Ended(Exit),
}

/// Where to find a container's output.
#[derive(Debug)]
pub(crate) enum Output {
    /// Gets a value at the launch, and is closed at the end.
    Live(watch::Receiver<Option<Arc<Logs>>>),
    Ended(Exit, Option<Logs>),
}

impl Ledger {
    pub(crate) fn report(&self, id: ContainerId) -> Result<Report, RemoteError> {
        lock(&self.books).report(id).ok_or_else(|| unknown(id))
    }

    /// Every live container, and the exits not sent yet. With `repeat`, also those sent and not yet settled.
    pub(crate) fn take_reports(&self, repeat: bool) -> Vec<Report> {
        let mut books = lock(&self.books);
        let unsent = std::mem::take(&mut books.unsent);
        let ended = if repeat { books.unsettled.keys().copied().collect() } else { unsent };
        books.live.keys().chain(&ended).filter_map(|&id| books.report(id)).collect()
    }

    pub(crate) fn has_unsent_exits(&self) -> bool {
        !lock(&self.books).unsent.is_empty()
    }

    /// The ResourceManager needs to hear no more of this exit.
    pub(crate) fn settle(&self, id: ContainerId) {
        let mut books = lock(&self.books);
        if books.unsettled.remove(&id).is_some() {
            let _ = books.save_ended(id, &self.journal);
        }
    }

    /// The live containers, and the ended ones that are not settled, in order. Each has its grant.
    pub(crate) fn containers(&self) -> Vec<Report> {
        let books = lock(&self.books);
        let reports = books.live.keys().chain(books.unsettled.keys()).filter_map(|&id| books.report(id));
        let mut started: Vec<_> = reports.filter(|report| report.grant.is_some()).collect();
        started.sort_by_key(|report| report.id);
        started
    }

    /// Its master has all the output of an ended container.
    pub(crate) fn note_output_read(&self, id: ContainerId) {
        if let Some(logs) = lock(&self.books).ended.get_mut(&id).and_then(|ended| ended.logs.as_mut()) {
            logs.is_awaited = false;
        }
    }

    pub(crate) fn note_unreadable_logs(&self, id: ContainerId) {
        lock(&self.books).unreadable_logs.insert(id);
    }

    pub(crate) fn has_unreadable_logs(&self, id: ContainerId) -> bool {
        lock(&self.books).unreadable_logs.contains(&id)
    }

    pub(crate) fn output(&self, id: ContainerId) -> Result<Output, RemoteError> {
        let books = lock(&self.books);
        let live = books.live.get(&id).map(|live| Output::Live(live.launched.subscribe()));
        let ended =
            || books.ended.get(&id).map(|ended| Output::Ended(ended.exit.clone(), ended.logs.clone()));
        live.or_else(ended).ok_or_else(|| unknown(id))
    }
}

impl Books {
    fn report(&self, id: ContainerId) -> Option<Report> {
        if let Some(live) = self.live.get(&id) {
            let state =
                if live.launched.borrow().is_some() { State::Running(live.usage) } else { State::Preparing };
            return Some(Report { id, grant: Some(live.grant.clone()), state });
        }
        let state = State::Ended(self.ended.get(&id)?.exit.clone());
        Some(Report { id, grant: self.unsettled.get(&id).cloned().flatten(), state })
    }
}
