//! Turns the facts of a container's end into a status, a cause and a few sentences.

use std::fmt::{Display, Write};
use std::path::Path;

use mohair_isolate::{
    FileError, LaunchError, MemoryKill, Termination, TerminationReason, WaitStatus, signal_name,
};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status, format_memory_mb, printable};
use rustix::process::Signal;

use crate::logs::{LogTail, SCRIPT_STDERR, STDERR};

const SUGGESTION_STEP_MB: u64 = 64;

/// What the node knows of a container, which together with the launcher's `Termination` explains its end.
#[derive(Debug)]
pub(super) struct ExitContext {
    pub id: ContainerId,
    pub is_shell: bool,
    pub program: String,
    /// The exit that came with the first request to stop.
    pub stop: Option<Exit>,
    /// The signals sent on request, and who asked.
    pub signals: Vec<(i32, ExitCause)>,
    pub memory_mb: i64,
    pub node_memory_mb: i64,
    pub processes_max: Option<u64>,
}

impl ExitContext {
    pub(super) fn explain(self, termination: &Termination) -> Exit {
        let id = self.id;
        let mut exit = match &termination.reason {
            TerminationReason::Exited(WaitStatus::Code(0)) => {
                Exit::new(exit_status::SUCCESS, ExitCause::Exited, "")
            }
            TerminationReason::Exited(status) => self.ended_by_itself(*status),
            TerminationReason::Stopped(_) => self.stop.clone().unwrap_or_else(|| launcher_lost(id)),
            TerminationReason::MemoryLimit(kill) => self.passed_memory_limit(kill),
            TerminationReason::VirtualMemoryLimit(kill) => self.passed_virtual_memory_limit(kill),
            TerminationReason::HostOutOfMemory(kill) => self.host_ran_out(kill),
            // The status still counts against a master, which would otherwise be retried for ever where no
            // Docker runs.
            TerminationReason::LaunchFailed(error @ LaunchError::DockerStopped(_)) => {
                Exit { status: exit_status::UNKNOWN, ..never_started(id, error) }
            }
            TerminationReason::LaunchFailed(error) => {
                launch_failure(id, error.exit_code().unwrap_or(exit_status::UNKNOWN), error)
            }
            TerminationReason::DockerLost(error) => {
                let message = format!("Container {id} was lost with the Docker daemon: {error}.");
                Exit::new(exit_status::ABORTED, ExitCause::Signal, message)
            }
            TerminationReason::MachineRestarted => {
                let message = format!("Container {id} was lost: its node's machine was restarted.");
                Exit::new(exit_status::ABORTED, ExitCause::NodeLost, message)
            }
            TerminationReason::RecordDamaged(path) => {
                let message =
                    format!("Container {id} has ended, but its record, {}, is damaged.", path.display());
                Exit::new(exit_status::ABORTED, ExitCause::NodeLost, message)
            }
            TerminationReason::Unrecorded => {
                let message =
                    format!("Container {id} was lost: its supervisor has ended, and its record is gone.");
                Exit::new(exit_status::ABORTED, ExitCause::NodeLost, message)
            }
            TerminationReason::SupervisorLost => Exit::new(
                exit_status::ABORTED,
                ExitCause::Signal,
                format!(
                    "Container {id} was stopped because something killed the process that supervised it."
                ),
            ),
        };
        if let Some(limit) = self.processes_max.filter(|_| termination.forks_refused > 0 && exit.status != 0)
        {
            let _ = write!(
                exit.diagnostics,
                "\nIt was refused a new process or thread {} times. A container may have {limit}; \
                 mohair.node.container-process-limit changes that.",
                termination.forks_refused
            );
        }
        if let Some(error) = &termination.lost_output {
            mention_lost_output(id, &mut exit, &termination.reason, error);
        }
        Exit { usage: Some(termination.usage), ..exit }
    }

    fn ended_by_itself(&self, status: WaitStatus) -> Exit {
        let code = status.shell_code();
        let (cause, message) = match status {
            WaitStatus::Signal(signal) => self.signalled(signal, "was killed by"),
            // The first process is bash or a JVM, and both report a signal in this way.
            WaitStatus::Code(129..=159) if self.is_shell => {
                self.signalled(code - 128, &format!("exited with code {code}, which stands for"))
            }
            WaitStatus::Code(126 | 127) if self.is_shell => {
                let fault = if code == 127 { "was not found" } else { "could not be run" };
                let message = format!("exited with code {code}: a program {fault}");
                (ExitCause::Exited, format!("{message}. Its command starts with {:?}", self.program))
            }
            WaitStatus::Code(_) => (ExitCause::Exited, format!("exited with code {code}")),
        };
        Exit::new(code, cause, format!("Container {} {message}.", self.id))
    }

    /// Says who sent a `signal`, in a clause that begins with `lead`.
    fn signalled(&self, signal: i32, lead: &str) -> (ExitCause, String) {
        let name = signal_name(signal);
        let asked_by = self.signals.iter().find(|(sent, _)| *sent == signal).map(|(_, cause)| *cause);
        let source = match (asked_by, name.as_str()) {
            (Some(ExitCause::StoppedByMaster), _) => "its ApplicationMaster asked for that",
            (Some(_), _) => "an operator asked for that",
            (None, "SIGSEGV" | "SIGBUS" | "SIGILL" | "SIGFPE" | "SIGABRT" | "SIGSYS" | "SIGTRAP") => {
                "the program crashed"
            }
            (None, _) => "Mohair did not send it, so it came from the program itself or from outside",
        };
        (asked_by.unwrap_or(ExitCause::Signal), format!("{lead} {name}: {source}"))
    }

    /// Spark quotes this message from the first amount to "memory used". The one for virtual memory has the
    /// same form.
    fn passed_memory_limit(&self, kill: &MemoryKill) -> Exit {
        let (peak_mb, limit_mb) = self.amounts(kill);
        let how = if kill.polled { "" } else { " The kernel stopped it there, so it needed more than that." };
        let diagnostics = format!(
            "Container {} was killed for passing its memory limit: {peak_mb} MB of {limit_mb} MB physical \
             memory used at its peak.{how}{}\n{}",
            self.id,
            largest_processes(kill),
            self.advice((limit_mb * 2).max(peak_mb + peak_mb / 4)),
        );
        Exit::new(exit_status::EXCEEDED_PHYSICAL_MEMORY, ExitCause::MemoryLimit, diagnostics)
    }

    fn passed_virtual_memory_limit(&self, kill: &MemoryKill) -> Exit {
        let (peak_mb, limit_mb) = self.amounts(kill);
        let enough_mb = self.memory_mb.max(1).cast_unsigned().saturating_mul(peak_mb) / limit_mb.max(1);
        let diagnostics = format!(
            "Container {} was killed for passing its limit on address space: {peak_mb} MB of {limit_mb} MB \
             virtual memory used.{}\n{} Or raise yarn.nodemanager.vmem-pmem-ratio, or turn \
             yarn.nodemanager.vmem-check-enabled off: untouched address space costs nothing.",
            self.id,
            largest_processes(kill),
            self.advice(enough_mb.saturating_add(enough_mb / 4)),
        );
        Exit::new(exit_status::EXCEEDED_VIRTUAL_MEMORY, ExitCause::VirtualMemoryLimit, diagnostics)
    }

    fn host_ran_out(&self, kill: &MemoryKill) -> Exit {
        let (peak_mb, granted_mb) = self.amounts(kill);
        let advice = match kill.limit_bytes {
            Some(_) => {
                "The node offers more than the machine can spare: delete what ended jobs have left in /dev/shm \
                 or another tmpfs, or else lower yarn.nodemanager.resource.memory-mb."
            }
            None => {
                "Containers here may take more than their grants, since yarn.nodemanager.pmem-check-enabled is false."
            }
        };
        let diagnostics = format!(
            "Container {} was killed by the kernel because its host ran out of memory, not by a limit of its \
             own: it had used up to {peak_mb} MB, and was granted {granted_mb} MB.{}\n{advice}",
            self.id,
            largest_processes(kill),
        );
        Exit::new(WaitStatus::Signal(9).shell_code(), ExitCause::HostOutOfMemory, diagnostics)
    }

    /// The peak and the limit, in MB.
    fn amounts(&self, kill: &MemoryKill) -> (u64, u64) {
        (
            megabytes(kill.peak_bytes),
            kill.limit_bytes.map_or(self.memory_mb.max(0).cast_unsigned(), megabytes),
        )
    }

    fn advice(&self, wanted_mb: u64) -> String {
        let wanted_mb = i64::try_from(wanted_mb.div_ceil(SUGGESTION_STEP_MB) * SUGGESTION_STEP_MB);
        let size_mb = wanted_mb.unwrap_or(i64::MAX).min(self.node_memory_mb);
        if size_mb <= self.memory_mb {
            return "This node has no more to give: make it use less, or use a larger node.".to_owned();
        }
        let size = format_memory_mb(size_mb);
        if self.is_shell {
            format!(
                "Try {size}; for a JVM, leave more room beside its heap, as spark.executor.memoryOverhead does."
            )
        } else {
            format!("Try {size}: --memory {size_mb}M.")
        }
    }
}

fn megabytes(bytes: u64) -> u64 {
    bytes.saturating_add(1 << 19) >> 20
}

fn largest_processes(kill: &MemoryKill) -> String {
    let mut text = String::from(if kill.largest.is_empty() { "" } else { "\nLargest processes:" });
    for process in &kill.largest {
        let command = printable(&process.command).replace('\n', " ");
        let _ = write!(text, "\n  {:>6} MB  pid {}  {command}", megabytes(process.bytes), process.pid);
    }
    text
}

/// Adds a loss of output to `exit`. A container that ended by itself fails for it, and one that was stopped
/// keeps its cause.
fn mention_lost_output(id: ContainerId, exit: &mut Exit, reason: &TerminationReason, error: &FileError) {
    let error = printable(&error.to_string()).into_owned();
    let TerminationReason::Exited(status) = reason else {
        let _ = write!(exit.diagnostics, "\nThe rest of its output was lost: {error}.");
        return;
    };
    let end = match *status {
        WaitStatus::Signal(signal) if signal == Signal::PIPE.as_raw() => {
            "Its next write ended it with SIGPIPE."
        }
        WaitStatus::Code(0) => "Its program exited with code 0.",
        _ => &exit.diagnostics,
    };
    exit.diagnostics = format!("Container {id} lost some of its output: {error}.\n{end}");
    exit.cause = ExitCause::OutputLost;
    if exit.status == exit_status::SUCCESS {
        exit.status = exit_status::DISKS_FAILED;
    }
}

pub(super) fn mention_full_log_disk(exit: &mut Exit, log_dir: &Path) {
    let line_break = if exit.diagnostics.is_empty() { "" } else { "\n" };
    let dir = log_dir.display();
    let _ = write!(exit.diagnostics, "{line_break}The disk of {dir} is full, so its logs may be incomplete.");
}

/// The exit of a container that could not be launched through a fault of its job.
pub(super) fn launch_failure(id: ContainerId, status: i32, why: &dyn Display) -> Exit {
    let diagnostics = format!("Container {id} could not be launched: {}.", printable(&why.to_string()));
    Exit::new(status, ExitCause::LaunchFailed, diagnostics)
}

/// The exit of a container that ran none of its code, and never will, through a fault of the node. Masters
/// replace such a container.
pub(super) fn never_started(id: ContainerId, why: &dyn Display) -> Exit {
    Exit { cause: ExitCause::NeverStarted, ..launch_failure(id, exit_status::ABORTED, why) }
}

pub(super) fn launcher_lost(id: ContainerId) -> Exit {
    let diagnostics =
        format!("Container {id} was lost: the process that launches its node's containers has ended.");
    Exit::new(exit_status::ABORTED, ExitCause::NodeLost, diagnostics)
}

/// Whether the program's own words may add anything. They do not when it was told to stop.
pub(super) fn wants_stderr(exit: &Exit) -> bool {
    use ExitCause::{Exited, HostOutOfMemory, MemoryLimit, Signal, VirtualMemoryLimit};
    exit.status != exit_status::SUCCESS
        && matches!(exit.cause, Exited | Signal | MemoryLimit | VirtualMemoryLimit | HostOutOfMemory)
}

/// Adds the last lines of stderr. They come last, and under these words, so that `mohair run` can leave out
/// what it has already shown.
pub(super) fn append_tails(exit: &mut Exit, tails: &[LogTail]) {
    for LogTail { name, text } in tails {
        let source = match name.as_str() {
            STDERR => String::new(),
            SCRIPT_STDERR => " from its launch script".to_owned(),
            name => format!(" ({})", printable(name)),
        };
        let _ = write!(exit.diagnostics, "\nLast lines of stderr{source}:\n{}", printable(text));
    }
}

#[cfg(test)]
mod tests {
    use mohair_isolate::ProcessMemory;

    use super::*;

    fn context() -> ExitContext {
        ExitContext {
            id: "container_1_0001_01_000002".parse().unwrap(),
            is_shell: false,
            program: "train".to_owned(),
            stop: None,
            signals: Vec::new(),
            memory_mb: 256,
            node_memory_mb: 1024,
            processes_max: None,
        }
    }

    fn kill(peak_mb: u64) -> MemoryKill {
        let largest = vec![ProcessMemory { pid: 7, command: "train \x1b[2J".to_owned(), bytes: 250 << 20 }];
        MemoryKill { limit_bytes: Some(256 << 20), peak_bytes: peak_mb << 20, polled: peak_mb > 256, largest }
    }

    #[test]
    fn a_memory_kill_gives_the_limit_the_peak_the_processes_and_a_size() {
        let exit = context().explain(&TerminationReason::MemoryLimit(kill(256)).into());
        assert_eq!((exit.status, exit.cause), (-104, ExitCause::MemoryLimit));
        assert_eq!(
            exit.diagnostics,
            "Container container_1_0001_01_000002 was killed for passing its memory limit: 256 MB of 256 MB \
             physical memory used at its peak. The kernel stopped it there, so it needed more than that.\n\
             Largest processes:\n     250 MB  pid 7  train \\u{1b}[2J\nTry 512 MB: --memory 512M."
        );
    }

    #[test]
    fn the_size_to_try_covers_the_peak_and_fits_the_node() {
        let told = |context: ExitContext, peak_mb| {
            context.explain(&TerminationReason::MemoryLimit(kill(peak_mb)).into()).diagnostics
        };
        assert!(told(context(), 600).contains("Try 768 MB"));
        assert!(told(context(), 900).contains("Try 1 GB"));
        assert!(told(ExitContext { node_memory_mb: 256, ..context() }, 256).contains("larger node"));
    }

    #[test]
    fn a_shells_code_for_a_signal_counts_as_that_signal() {
        let termination = TerminationReason::Exited(WaitStatus::Code(137)).into();
        assert_eq!(context().explain(&termination).cause, ExitCause::Exited);
        assert_eq!(
            ExitContext { is_shell: true, ..context() }.explain(&termination).cause,
            ExitCause::Signal
        );
    }
}
