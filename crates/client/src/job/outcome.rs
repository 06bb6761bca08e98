//! The result of a job.

use mohair_model::{ContainerId, Exit, exit_status};

/// How a job's containers ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// How many containers exited with 0.
    pub succeeded: u32,
    /// How many containers ended in any other way.
    pub failed: u32,
    /// The first container that failed, and its exit.
    pub first_failure: Option<(ContainerId, Exit)>,
}

impl Outcome {
    pub(super) fn ended(&self) -> u32 {
        self.succeeded + self.failed
    }

    pub(super) fn count(&mut self, status: i32) {
        match status {
            exit_status::SUCCESS => self.succeeded += 1,
            _ => self.failed += 1,
        }
    }

    /// Describes the failures, for the application's diagnostics.
    pub(super) fn summary(&self) -> String {
        let Some((id, Exit { status, cause, diagnostics, .. })) = &self.first_failure else {
            return String::new();
        };
        let failed = self.failed;
        let all = self.ended();
        format!(
            "{failed} of {all} containers failed. The first, {id}, {cause} with status {status}. {diagnostics}"
        )
    }
}
