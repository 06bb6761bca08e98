//! A container, from its grant until its node reports that no process is left.

use mohair_model::{Allocation, Exit, ExitCause, MILLI, Resources, Timestamp, Uptime, Usage, exit_status};

/// CPU use is a rate, and is measured over at least this long.
const RATE_SPAN_MIN_MS: i64 = 900;
/// A node repeats its last sample until it has a new one. A sample that is this old means an idle container.
const SAMPLE_AGE_MAX_MS: i64 = 10_000;
/// No machine has a million cores. The cap keeps a node's report from overflowing the totals.
const CPU_MILLI_MAX: i64 = 1 << 30;

/// An [`Allocation`], with how far its container has got and what it uses. Hadoop's `RMContainer`.
#[derive(Debug)]
pub struct Container {
    pub allocation: Allocation,
    phase: Phase,
    /// This is absent until the node reports a measurement, which Hadoop's nodes never do.
    measurement: Option<Box<Measurement>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The master has yet to hear of the container.
    Granted,
    /// The master has the token, and must start the container in time.
    Acquired {
        start_by: Uptime,
    },
    Running,
    /// The core has decided the container's end and told the master. The container stays charged until its node
    /// says that no process is left.
    Stopping(ExitCause),
}

#[derive(Debug)]
struct Measurement {
    usage: Usage,
    /// The CPU use between the last two samples, in thousandths of a core.
    cpu_milli: i64,
    sampled_at: Timestamp,
    sampled_cpu_ms: u64,
}

impl Container {
    pub(crate) fn new(allocation: Allocation, phase: Phase) -> Self {
        Self { allocation, phase, measurement: None }
    }

    /// The usage that the node last reported.
    pub fn usage(&self) -> Option<Usage> {
        self.measurement.as_ref().map(|measurement| measurement.usage)
    }

    /// The memory and CPU in use at the last measurement.
    pub fn used(&self) -> Option<Resources> {
        let measurement = self.measurement.as_ref()?;
        Some(Resources::new(mebibytes(measurement.usage.memory_bytes), measurement.cpu_milli))
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.phase, Phase::Granted | Phase::Acquired { .. })
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_))
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// When the container must have started, if its master has the token and it has not started yet.
    pub(crate) fn start_by(&self) -> Option<Uptime> {
        if let Phase::Acquired { start_by } = self.phase { Some(start_by) } else { None }
    }

    /// Whether the next attempt can take the container over.
    pub(crate) fn can_outlive_attempt(&self) -> bool {
        !self.allocation.is_master && matches!(self.phase, Phase::Acquired { .. } | Phase::Running)
    }

    /// Marks a granted container as handed out, and returns the allocation to sign into its token.
    pub(crate) fn acquire(&mut self, start_by: Uptime) -> Option<Allocation> {
        if self.phase != Phase::Granted {
            return None;
        }
        self.phase = Phase::Acquired { start_by };
        self.allocation.token_expires = start_by;
        Some(self.allocation.clone())
    }

    pub(crate) fn mark_running(&mut self) {
        if let Phase::Acquired { .. } = self.phase {
            self.phase = Phase::Running;
        }
    }

    pub(crate) fn mark_stopping(&mut self, cause: ExitCause) {
        self.phase = Phase::Stopping(cause);
    }

    /// The exit to report for this container if the ResourceManager stops it for `cause`.
    pub(crate) fn exit_when_stopped(&self, cause: ExitCause, diagnostics: String) -> Exit {
        Exit { status: status_when_stopped(cause), cause, diagnostics, usage: self.usage() }
    }

    /// The status and cause to record for an exit that the node reported. Hadoop's nodes are not told why they
    /// are to stop a container, so the core's own cause replaces theirs.
    pub(crate) fn status_and_cause(&self, exit: &Exit) -> (i32, ExitCause) {
        match self.phase {
            Phase::Stopping(cause) if exit.cause == ExitCause::StoppedByManager => {
                (status_when_stopped(cause), cause)
            }
            _ => (exit.status, exit.cause),
        }
    }

    pub(crate) fn measure(&mut self, usage: Usage, now: Timestamp) {
        let span_min_ms = if self.usage() == Some(usage) { SAMPLE_AGE_MAX_MS } else { RATE_SPAN_MIN_MS };
        let first =
            Measurement { usage, cpu_milli: 0, sampled_at: self.allocation.created, sampled_cpu_ms: 0 };
        let measurement = self.measurement.get_or_insert_with(|| Box::new(first));
        measurement.usage = usage;
        let elapsed_ms = now.0.saturating_sub(measurement.sampled_at.0);
        if elapsed_ms >= span_min_ms {
            let cpu_ms = usage.cpu_ms.saturating_sub(measurement.sampled_cpu_ms);
            measurement.cpu_milli = cpu_rate(cpu_ms, elapsed_ms).min(CPU_MILLI_MAX);
            measurement.sampled_at = now;
            measurement.sampled_cpu_ms = usage.cpu_ms;
        }
    }

    /// Every time of day that the container holds, so that all can follow a step of the wall clock.
    pub(crate) fn times_mut(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        let sampled_at = self.measurement.as_mut().map(|measurement| &mut measurement.sampled_at);
        std::iter::once(&mut self.allocation.created).chain(sampled_at)
    }
}

fn status_when_stopped(cause: ExitCause) -> i32 {
    match cause {
        ExitCause::Preempted => exit_status::PREEMPTED,
        ExitCause::ApplicationEnded => exit_status::KILLED_AFTER_APPLICATION,
        ExitCause::StoppedByOperator | ExitCause::StoppedByManager => exit_status::KILLED_BY_MANAGER,
        _ => exit_status::ABORTED,
    }
}

pub(crate) fn mebibytes(bytes: u64) -> i64 {
    bytes.div_ceil(1 << 20).cast_signed()
}

/// The mean CPU use, in thousandths of a core.
pub(crate) fn cpu_rate(cpu_ms: u64, elapsed_ms: i64) -> i64 {
    i64::try_from(cpu_ms).unwrap_or(i64::MAX).saturating_mul(MILLI) / elapsed_ms.max(1)
}
