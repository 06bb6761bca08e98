//! Reads containers' logs: new output for `mohair run`, and the last of stderr for a diagnosis.
//!
//! A container controls its log folder, so every file is opened as its user, and never through a link.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mohair_isolate::Files;
use mohair_model::ContainerId;
use mohair_wire::proto::{ContainerStatus, MohairReadOutputRequest, MohairReadOutputResponse};
use mohair_wire::{RemoteError, hold_time};
use tokio::time::{Instant, sleep_until};

use crate::blocking;
use crate::ledger::{Ledger, Output};
use crate::watcher::Watcher;

pub(crate) const STDOUT: &str = "stdout";
pub(crate) const STDERR: &str = "stderr";
/// Where the launch script's own output goes, and whatever its command does not redirect.
pub(crate) const SCRIPT_STDOUT: &str = "prelaunch.out";
pub(crate) const SCRIPT_STDERR: &str = "prelaunch.err";

const CHUNK_BYTES: u64 = 256 << 10;
const TAIL_LINES_MAX: usize = 20;
/// A younger container is read when it ends. Most short ones are thus read once and never watched, which
/// matters because closing an inotify descriptor holds up the end of a process for milliseconds.
const YOUTH: Duration = Duration::from_millis(50);

/// An application's log folder on one disk. Its containers share this, since a busy node remembers thousands.
#[derive(Debug)]
pub(crate) struct LogHome {
    pub files: Files,
    pub folder: PathBuf,
}

/// A launched container's log folder.
#[derive(Debug)]
pub(crate) struct Logs {
    home: Arc<LogHome>,
    id: ContainerId,
    launched: Instant,
    /// A master will come for the output.
    pub is_awaited: bool,
    silent: AtomicBool,
}

/// The part of a container's output that a master asks for.
#[derive(Clone, Copy, Debug)]
struct Range {
    stdout_offset: u64,
    stderr_offset: u64,
    /// Of each stream.
    bytes_max: u64,
}

/// The end of a log.
#[derive(Debug)]
pub(crate) struct Tail {
    pub name: String,
    pub text: String,
}

impl Clone for Logs {
    fn clone(&self) -> Self {
        Self { home: self.home.clone(), silent: self.is_silent().into(), ..*self }
    }
}

impl Logs {
    pub(crate) fn new(home: Arc<LogHome>, id: ContainerId, is_awaited: bool) -> Self {
        Self { home, id, launched: Instant::now(), is_awaited, silent: false.into() }
    }

    pub(crate) fn files(&self) -> &Files {
        &self.home.files
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.home.folder.join(self.id.to_string())
    }

    /// It has ended without any output, so there is nothing to read or to remember.
    pub(crate) fn note_silence(&self) {
        self.silent.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Ordering::Relaxed)
    }

    /// The last lines that the launch script and the program wrote to stderr. Blocks.
    pub(crate) fn error_tails(&self, bytes_max: u64) -> Vec<Tail> {
        let mut logs = self.files().list(&self.folder()).unwrap_or_default();
        logs.retain(|log| !log.is_dir && log.bytes > 0);
        logs.sort_by_key(|log| std::cmp::Reverse(log.modified));
        let names = || logs.iter().filter_map(|log| Some((log.name.to_str()?, log.bytes)));
        // Applications choose the name: stderr, AppMaster.stderr, taskmanager.err.
        let is_programs = |name: &str| {
            name != SCRIPT_STDERR && (name.to_ascii_lowercase().contains(STDERR) || name.ends_with(".err"))
        };
        let chosen = [names().find(|(name, _)| *name == SCRIPT_STDERR), names().find(|it| is_programs(it.0))];
        let tail = |(name, length): (&str, u64)| {
            let bytes = self.read(name, length.saturating_sub(bytes_max), bytes_max).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.trim_end().lines().collect();
            // The first line is cut short, unless the whole log fits.
            let first = lines.len().saturating_sub(TAIL_LINES_MAX).max(usize::from(length > bytes_max));
            let text = lines.get(first.min(lines.len().checked_sub(1)?)..)?.join("\n");
            Some(Tail { name: name.to_owned(), text })
        };
        chosen.into_iter().flatten().filter_map(tail).collect()
    }

    fn read(&self, name: &str, offset: u64, bytes_max: u64) -> io::Result<Vec<u8>> {
        let mut file = self.files().open_read(&self.folder().join(name)).map_err(|error| error.kind())?;
        let unread = file.metadata()?.len().checked_sub(offset);
        let length = unread.ok_or_else(|| io::Error::other("it has been truncated"))?.min(bytes_max);
        let mut bytes = Vec::with_capacity(length as usize);
        if length > 0 {
            file.seek(SeekFrom::Start(offset))?;
            file.take(length).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// A log that cannot be read gives no bytes, and the reason as the `loss`.
    async fn read_streams(&self, range: Range) -> MohairReadOutputResponse {
        let logs = self.clone();
        blocking(move || {
            let mut loss = None;
            let mut read = |name, offset| match logs.read(name, offset, range.bytes_max) {
                Ok(bytes) => Some(bytes.into()),
                Err(error) => {
                    loss = Some(format!("cannot read {}: {error}", logs.folder().join(name).display()));
                    None
                }
            };
            let stdout = read(STDOUT, range.stdout_offset);
            let stderr = read(STDERR, range.stderr_offset);
            MohairReadOutputResponse { stdout, stderr, status: None, loss }
        })
        .await
    }
}

/// Waits for stdout or stderr to grow past the request's offsets, or for the container to end.
pub(crate) async fn read(
    id: ContainerId,
    request: &MohairReadOutputRequest,
    ledger: &Ledger,
    watcher: &Watcher,
) -> Result<MohairReadOutputResponse, RemoteError> {
    let range = Range {
        stdout_offset: request.stdout_offset(),
        stderr_offset: request.stderr_offset(),
        bytes_max: request.bytes_max.map_or(CHUNK_BYTES, u64::from).clamp(1, CHUNK_BYTES),
    };
    let deadline = Instant::now() + hold_time(request.wait_ms());
    loop {
        let mut progress = match ledger.output(id)? {
            Output::Live(progress) => progress,
            Output::Ended(exit, logs) => {
                let mut response = match &logs {
                    Some(logs) => logs.read_streams(range).await,
                    None => {
                        let loss = loss_without_logs(id, range, ledger).map(str::to_owned);
                        MohairReadOutputResponse { loss, ..Default::default() }
                    }
                };
                if response.stdout().len().max(response.stderr().len()) < range.bytes_max as usize {
                    response.status = Some(ContainerStatus::complete(id, &exit));
                    ledger.note_output_read(id);
                }
                return Ok(response);
            }
        };
        let logs = progress.borrow_and_update().clone();
        let news = async {
            match &logs {
                Some(logs) => await_bytes(logs, range, deadline, watcher).await,
                None => {
                    sleep_until(deadline).await;
                    MohairReadOutputResponse::default()
                }
            }
        };
        tokio::select! {
            response = news => return Ok(response),
            _ = progress.changed() => {}
        }
    }
}

/// For an ended container that has no logs to read: why that is a loss, unless it simply printed nothing.
fn loss_without_logs(id: ContainerId, range: Range, ledger: &Ledger) -> Option<&'static str> {
    if ledger.has_unreadable_logs(id) {
        return Some("its node has restarted, and could not open its logs as its user; see the node's log");
    }
    let has_been_read = range.stdout_offset > 0 || range.stderr_offset > 0;
    has_been_read.then_some("its logs have been truncated")
}

/// Empty if `deadline` comes first.
async fn await_bytes(
    logs: &Arc<Logs>,
    range: Range,
    deadline: Instant,
    watcher: &Watcher,
) -> MohairReadOutputResponse {
    let grown_up = deadline.min(logs.launched + YOUTH);
    if Instant::now() < grown_up {
        sleep_until(grown_up).await;
    }
    let mut watch = None;
    loop {
        let response = logs.read_streams(range).await;
        if !response.stdout().is_empty() || !response.stderr().is_empty() || Instant::now() >= deadline {
            return response;
        }
        // A new watch misses what was written just before it, so the logs are read again first.
        match watch.take() {
            None => watch = Some(watcher.watch(&logs.folder())),
            Some(watch) => tokio::select! {
                () = watch.written() => {}
                () = sleep_until(deadline) => {}
            },
        }
    }
}
