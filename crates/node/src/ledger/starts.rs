//! Whether a container has started. A master runs its work elsewhere only on this node's word that it has not.

use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::{Exception, RemoteError};
use rustix::time::{ClockId, clock_gettime};

use super::{Ledger, Live, MEMORY_SPAN};
use crate::lock;
use crate::state::Stage;

/// By the monotonic clock, which every process of one boot shares.
pub(super) fn time_after_boot() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Ledger {
    /// The time after boot from which every start is on record.
    pub(crate) fn records_complete_since(&self) -> Duration {
        lock(&self.books).records_complete_since
    }

    /// For a node that has found the whole journal of an earlier node of this boot.
    pub(crate) fn extend_records_back_to(&self, time_after_boot: Duration) {
        lock(&self.books).records_complete_since = time_after_boot;
    }

    /// Returns whether a container whose start was sent at most `age` ago is sure never to run. One that has not
    /// arrived is ended on the spot, since its start may still be under way.
    pub(crate) fn check_start(&self, id: ContainerId, age: Duration) -> Result<bool, RemoteError> {
        self.check_open()?;
        let mut books = lock(&self.books);
        let is_on_record = age <= time_after_boot().saturating_sub(books.records_complete_since);
        if books.live.contains_key(&id) || !is_on_record {
            return Ok(false);
        }
        match books.ended.get(&id) {
            Some(ended) if ended.was_started => return Ok(false),
            Some(_) => {}
            // It may have run and been forgotten since.
            None if age >= MEMORY_SPAN => return Ok(false),
            None => {
                let diagnostics =
                    format!("Container {id} was never started: its start did not reach the node.");
                let exit = Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics);
                books.end_unstarted(id, exit, &self.journal);
                self.news.notify_one();
            }
        }
        // Unless its end is in the journal, this node would accept the start after a restart.
        let not_saved =
            |error| Exception::NodeNotReady.with(format!("This node cannot store its state: {error}"));
        books.save_ended(id, &self.journal).map(|()| true).map_err(not_saved)
    }
}

impl Live {
    /// Returns the exit to report, and whether the container counts as started.
    pub(super) fn judge_start(&self, mut exit: Exit) -> (Exit, bool) {
        let was_launched = self.launched.borrow().is_some() || matches!(self.stage, Some(Stage::Launched(_)));
        let is_unlaunched = !was_launched && exit.is_clusters_fault();
        let never_started = is_unlaunched || exit.cause == ExitCause::NeverStarted;
        // A node that is shutting down cannot be asked later, so the exit itself must tell.
        if is_unlaunched && exit.cause == ExitCause::NodeShutdown {
            exit.cause = ExitCause::NeverStarted;
        }
        (exit, !never_started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokens::Grant;

    #[test]
    fn a_node_vouches_only_for_starts_that_it_would_have_on_record() {
        let (ledger, grant) = (Ledger::new(Default::default(), Duration::ZERO), Grant::example(1));
        let older_than_the_ledger = time_after_boot();
        assert!(!ledger.check_start(grant.id, older_than_the_ledger).unwrap());
        assert!(ledger.report(grant.id).is_err());

        assert!(ledger.check_start(grant.id, Duration::ZERO).unwrap());
        let late_start = ledger.admit(&grant, &Default::default(), None, || unreachable!());
        assert!(late_start.unwrap_err().message.contains("was never started"));
        assert!(!ledger.check_start(grant.id, older_than_the_ledger).unwrap());
    }
}
