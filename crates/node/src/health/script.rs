//! Runs an operator's health script.

use std::io;
use std::path::Path;
use std::process::Stdio;

use mohair_model::printable;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::deadline::timeout;
use crate::settings::HealthScript;

const COMPLAINT_BYTES_MAX: usize = 4096;

/// Takes a program's children with it, unless it has ended by itself.
pub(crate) struct Running(pub Child);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Complaint {
    /// The script printed an error, or hung.
    Unhealthy(String),
    /// The script could not be run, which says nothing about the node.
    NotRun(String),
}

impl Complaint {
    pub(super) fn text(&self) -> &String {
        let (Self::Unhealthy(text) | Self::NotRun(text)) = self;
        text
    }
}

/// As in Hadoop, the script's exit code means nothing.
pub(super) async fn run(script: &HealthScript) -> Option<Complaint> {
    let (path, limit_ms) = (script.path.display(), script.time_limit.as_millis());
    match timeout(script.time_limit, error_lines(script)).await {
        Ok(Ok(lines)) if lines.is_empty() => None,
        Ok(Ok(lines)) => Some(Complaint::Unhealthy(printable(&lines.join("; ")).into_owned())),
        Ok(Err(error)) => Some(Complaint::NotRun(format!("the health script {path} cannot be run: {error}"))),
        Err(_) => {
            Some(Complaint::Unhealthy(format!("the health script {path} timed out after {limit_ms} ms")))
        }
    }
}

/// As a shell and Java do, it gives a file with no `#!` line to `sh`.
fn spawn(script: &HealthScript) -> io::Result<Child> {
    let spawn = |command: &mut Command| {
        command.args(&script.args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.process_group(0).spawn()
    };
    match spawn(&mut Command::new(&script.path)) {
        // A file that `sh` could not read, or a program for another processor, would pass in silence.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) && is_text(&script.path)? => {
            spawn(Command::new("/bin/sh").arg(&script.path))
        }
        result => result,
    }
}

fn is_text(path: &Path) -> io::Result<bool> {
    let mut start = [0; 128];
    let length = io::Read::read(&mut std::fs::File::open(path)?, &mut start)?;
    Ok(!start[..length].contains(&0))
}

async fn error_lines(script: &HealthScript) -> io::Result<Vec<String>> {
    let mut running = Running(spawn(script)?);
    let mut output = BufReader::new(running.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);

    let (mut lines, mut kept_bytes) = (Vec::new(), 0);
    let (mut piece, mut starts_line) = (Vec::new(), true);
    while (&mut output).take(COMPLAINT_BYTES_MAX as u64).read_until(b'\n', &mut piece).await? > 0 {
        if starts_line && piece.starts_with(b"ERROR") && kept_bytes < COMPLAINT_BYTES_MAX {
            lines.push(String::from_utf8_lossy(&piece).trim_end().to_owned());
            kept_bytes += piece.len();
        }
        starts_line = piece.ends_with(b"\n");
        piece.clear();
    }
    running.0.wait().await?;
    Ok(lines)
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn complaint(program: &str, text: &str, time_limit_ms: u64) -> Option<String> {
        let time_limit = Duration::from_millis(time_limit_ms);
        let args = vec!["-c".to_owned(), text.to_owned()];
        run(&HealthScript { path: program.into(), args, interval: Duration::MAX, time_limit })
            .await
            .map(|it| it.text().clone())
    }

    #[tokio::test]
    async fn only_error_lines_a_timeout_or_a_missing_script_count() {
        assert_eq!(complaint("sh", "echo no ERROR; exit 3", 60_000).await, None);
        assert_eq!(
            complaint("sh", "echo ok; echo ERROR fan; printf ERROR2", 60_000).await.unwrap(),
            "ERROR fan; ERROR2"
        );
        assert!(complaint("sh", "sleep 60", 20).await.unwrap().contains("timed out"));
        assert!(
            complaint("/no/such/script", "", 60_000).await.unwrap().contains("/no/such/script cannot be run")
        );
    }
}
