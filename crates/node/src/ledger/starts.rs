//! Whether a container has started. A master runs its work elsewhere only on this node's word that it has not.

use std::time::Duration;

use mohair_model::{ContainerId, Exit, ExitCause, exit_status};
use mohair_wire::RemoteError;

use super::{Ledger, Live, MEMORY_SPAN};
use crate::lock;
use crate::state::Stage;

impl Ledger {
    /// The journal has a whole record of the node before this one, so a container that is not in it never came.
    pub(crate) fn trust_earlier_records(&self) {
        lock(&self.books).blank_at = None;
    }

    /// Returns whether a container whose start was sent at most `age` ago is sure never to run. One that has not
    /// arrived is ended on the spot, since its start may still be under way.
    pub(crate) fn check_start(&self, id: ContainerId, age: Duration) -> Result<bool, RemoteError> {
        self.check_open()?;
        let mut books = lock(&self.books);
        if books.live.contains_key(&id) || books.blank_at.is_some_and(|start| start.elapsed() < age) {
            return Ok(false);
        }
        if let Some(ended) = books.ended.get(&id) {
            return Ok(!ended.was_started);
        }
        // It may have run and been forgotten since.
        if age >= MEMORY_SPAN {
            return Ok(false);
        }
        let diagnostics = format!("Container {id} was never started: its start did not reach the node.");
        let exit = Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics);
        books.end_unstarted(id, exit, &self.journal);
        self.news.notify_one();
        Ok(true)
    }
}

impl Live {
    /// Returns the exit to report, and whether the container counts as started.
    pub(super) fn judge_start(&self, mut exit: Exit) -> (Exit, bool) {
        let was_launched = self.launched.borrow().is_some() || matches!(self.stage, Some(Stage::Launched(_)));
        let is_unlaunched = !was_launched && exit.is_clusters_fault();
        // The ResourceManager gives this cause to any container that it has not heard of in time.
        let is_ordered = self.interventions.stop.as_ref().is_some_and(|stop| stop.cause == exit.cause);
        let never_started = is_unlaunched || (exit.cause == ExitCause::NeverStarted && !is_ordered);
        // A node that is shutting down cannot be asked later, so the exit itself must tell.
        if is_unlaunched && exit.cause == ExitCause::NodeShutdown {
            exit.cause = ExitCause::NeverStarted;
        }
        (exit, !never_started)
    }
}
