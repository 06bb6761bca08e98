//! Counts of ended containers, by cause.

use crate::{ExitCause, exit_status};

/// A program's own exit counts as `succeeded` or as `failed`. The other names follow [`ExitCause`], in its order.
const NAMES: [&str; ExitCause::ALL.len() + 1] = [
    "succeeded",
    "failed",
    "signal",
    "memory_limit",
    "virtual_memory_limit",
    "host_out_of_memory",
    "preempted",
    "stopped_by_master",
    "released",
    "stopped_by_operator",
    "stopped_by_manager",
    "application_ended",
    "launch_failed",
    "never_started",
    "node_lost",
    "node_shutdown",
    "node_unhealthy",
    "disks_failed",
    "log_limit",
    "output_lost",
    "filled_disk",
    "start_expired",
];

/// How many containers have ended with each cause.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExitCounts([u64; NAMES.len()]);

impl ExitCounts {
    pub fn count(&mut self, status: i32, cause: ExitCause) {
        let has_succeeded = cause == ExitCause::Exited && status == exit_status::SUCCESS;
        self.0[if has_succeeded { 0 } else { cause as usize }] += 1;
    }

    pub fn add(&mut self, more: &Self) {
        self.0.iter_mut().zip(more.0).for_each(|(count, more)| *count += more);
    }

    /// Lists every cause, including those at zero. The names are labels of metrics, so they never change.
    pub fn by_name(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.into_iter().zip(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_counted_under_its_own_name() {
        let name = |status, cause| {
            let mut counts = ExitCounts::default();
            counts.count(status, cause);
            counts.by_name().find(|&(_, count)| count == 1).unwrap().0
        };
        assert_eq!([name(0, ExitCause::Exited), name(3, ExitCause::Exited)], ["succeeded", "failed"]);
        for cause in ExitCause::ALL.into_iter().filter(|&cause| cause != ExitCause::Exited) {
            assert_eq!(name(0, cause).replace('_', ""), format!("{cause:?}").to_lowercase());
        }
    }
}
