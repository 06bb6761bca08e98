//! Queries NVML in a child process, so that what the library leaks, and a call that hangs, end with that
//! process.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::card::DriverReport;
use super::nvml;
use crate::clock::timeout;
use crate::helper::ReportedError;

/// The only argument of such a process.
const ARGUMENT: &str = "__nvml";
const OUTPUT_BYTES_MAX: u64 = 1 << 20;

/// The line that the process prints, in JSON.
type Answer = Result<DriverReport, ReportedError>;

/// Why NVML is of no use.
#[derive(Debug, thiserror::Error)]
pub(super) enum NvmlFailure {
    #[error("no process can be started to ask NVML: {0}")]
    Spawn(io::Error),
    #[error("NVML cannot be asked: {0}")]
    NoAnswer(io::Error),
    #[error(transparent)]
    InProcess(ReportedError),
}

#[derive(Debug, Default)]
pub(super) struct NvmlProcess {
    /// A process that was killed for a timeout. In a stuck driver it cannot die, and no other is started
    /// until it has.
    killed: Option<Child>,
}

impl NvmlProcess {
    /// Returns `None` if there was no answer within `limit`.
    pub(super) async fn query(&mut self, limit: Duration) -> Option<Result<DriverReport, NvmlFailure>> {
        if let Some(killed) = &mut self.killed {
            timeout(limit, killed.wait()).await.ok()?.ok();
            self.killed = None;
        }
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("mohair")
            .arg(ARGUMENT)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = match command.process_group(0).kill_on_drop(true).spawn() {
            Ok(child) => child,
            Err(error) => return Some(Err(NvmlFailure::Spawn(error))),
        };
        let answer = timeout(limit, read_answer(&mut child)).await.ok();
        if answer.is_none() {
            let _ = child.start_kill();
            self.killed = Some(child);
        }
        answer.map(|answer| answer.map_err(NvmlFailure::NoAnswer)?.map_err(NvmlFailure::InProcess))
    }
}

async fn read_answer(child: &mut Child) -> io::Result<Answer> {
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut output = Vec::new();
    stdout.take(OUTPUT_BYTES_MAX).read_to_end(&mut output).await?;
    let status = child.wait().await?;
    let answer = output.split(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
    answer.ok_or_else(|| io::Error::other(format!("its process ended ({status})")))
}

/// Returns only if this process was not started to ask NVML.
pub(crate) fn run_if_nvml_process() {
    if std::env::args_os().nth(1).is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let answer: Answer = nvml::query().map_err(|error| match error {
        NvmlError::LibloadingError(_) => ReportedError::new("libnvidia-ml.so.1 cannot be loaded"),
        error => ReportedError::new(format!("NVML says that {error}")),
    });
    // The answer goes on a line of its own, because the library prints its warnings to standard output.
    let printed = writeln!(io::stdout(), "\n{}", serde_json::json!(answer));
    std::process::exit(printed.is_err().into());
}
