//! Runs an operator's health script.

use std::io;
use std::path::Path;
use std::process::Stdio;

use mohair_model::printable;
use rustix::io::Errno;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::clock::timeout;
use crate::process_group::ProcessGroup;
use crate::settings::HealthScript;

const PROBLEM_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ScriptProblem {
    /// The script printed an error, or hung.
    Unhealthy(String),
    /// The script could not be run, which says nothing about the node.
    NotRun(String),
}

impl ScriptProblem {
    pub(super) fn text(&self) -> &String {
        let (Self::Unhealthy(text) | Self::NotRun(text)) = self;
        text
    }
}

/// Runs a script once. As in Hadoop, only lines that start with `ERROR` count, and the exit code means
/// nothing.
pub(super) async fn run(script: &HealthScript) -> Option<ScriptProblem> {
    let path = script.path.display();
    let limit_ms = script.timeout.as_millis();
    match timeout(script.timeout, error_lines(script)).await {
        Ok(Ok(lines)) if lines.is_empty() => None,
        Ok(Ok(lines)) => Some(ScriptProblem::Unhealthy(printable(&lines.join("; ")).into_owned())),
        Ok(Err(error)) => {
            Some(ScriptProblem::NotRun(format!("the health script {path} cannot be run: {error}")))
        }
        Err(_) => {
            Some(ScriptProblem::Unhealthy(format!("the health script {path} timed out after {limit_ms} ms")))
        }
    }
}

/// Starts a script. Like a shell and like Java, it gives a file with no `#!` line to `sh`.
fn spawn(script: &HealthScript) -> io::Result<Child> {
    let spawn = |command: &mut Command| {
        command.args(&script.args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.process_group(0).spawn()
    };
    match spawn(&mut Command::new(&script.path)) {
        // Only text goes to `sh`. An unreadable file, or a program for another processor, would pass there in
        // silence.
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
    let mut group = ProcessGroup(spawn(script)?);
    let mut output = BufReader::new(group.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);

    let mut lines = Vec::new();
    let mut kept_bytes = 0;
    let mut piece = Vec::new();
    let mut starts_line = true;
    while (&mut output).take(PROBLEM_BYTES_MAX as u64).read_until(b'\n', &mut piece).await? > 0 {
        if starts_line && piece.starts_with(b"ERROR") && kept_bytes < PROBLEM_BYTES_MAX {
            lines.push(String::from_utf8_lossy(&piece).trim_end().to_owned());
            kept_bytes += piece.len();
        }
        starts_line = piece.ends_with(b"\n");
        piece.clear();
    }
    group.0.wait().await?;
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn problem(program: &str, text: &str, timeout_ms: u64) -> Option<String> {
        let timeout = Duration::from_millis(timeout_ms);
        let args = vec!["-c".to_owned(), text.to_owned()];
        run(&HealthScript { path: program.into(), args, interval: Duration::MAX, timeout })
            .await
            .map(|problem| problem.text().clone())
    }

    #[tokio::test]
    async fn only_error_lines_a_timeout_or_a_missing_script_count() {
        assert_eq!(problem("sh", "echo no ERROR; exit 3", 60_000).await, None);
        assert_eq!(
            problem("sh", "echo ok; echo ERROR fan; printf ERROR2", 60_000).await.unwrap(),
            "ERROR fan; ERROR2"
        );
        assert!(problem("sh", "sleep 60", 20).await.unwrap().contains("timed out"));
        assert!(
            problem("/no/such/script", "", 60_000).await.unwrap().contains("/no/such/script cannot be run")
        );
    }
}
