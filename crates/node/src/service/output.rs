//! The long poll by which `mohair run` reads a container's stdout and stderr as they grow.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::ContainerId;
use mohair_wire::long_poll_time;
use mohair_wire::proto::{ContainerStatus, MohairReadOutputRequest, MohairReadOutputResponse};
use tokio::time::{Instant, sleep_until};

use super::dir_watcher::DirWatcher;
use crate::blocking::blocking;
use crate::logs::{ContainerLogs, STDERR, STDOUT};
use crate::refusal::Refusal;
use crate::table::{ContainerTable, OutputSource};

const CHUNK_BYTES: u64 = 256 << 10;
/// A container's logs are not read until it is this old or has ended. Most short containers are thus read
/// once and never watched, which matters because closing an inotify descriptor holds up a process's exit for
/// milliseconds.
const FIRST_READ_DELAY: Duration = Duration::from_millis(50);

/// The part of a container's output that a master asks for.
#[derive(Clone, Copy, Debug)]
struct Range {
    stdout_offset: u64,
    stderr_offset: u64,
    /// The limit for each stream.
    bytes_max: u64,
}

/// Waits for stdout or stderr to grow past the request's offsets, or for the container to end.
pub(super) async fn read(
    id: ContainerId,
    request: &MohairReadOutputRequest,
    table: &ContainerTable,
    watcher: &DirWatcher,
) -> Result<MohairReadOutputResponse, Refusal> {
    let range = Range {
        stdout_offset: request.stdout_offset(),
        stderr_offset: request.stderr_offset(),
        bytes_max: request.bytes_max.map_or(CHUNK_BYTES, u64::from).clamp(1, CHUNK_BYTES),
    };
    let deadline = Instant::now() + long_poll_time(request.wait_ms());
    loop {
        let mut launch = match table.output(id)? {
            OutputSource::Live(launch) => launch,
            OutputSource::Ended(exit, logs) => {
                let mut response = match &logs {
                    Some(logs) => read_streams(logs, range).await,
                    None => {
                        let loss = loss_without_logs(id, range, table).map(str::to_owned);
                        MohairReadOutputResponse { loss, ..Default::default() }
                    }
                };
                if response.stdout().len().max(response.stderr().len()) < range.bytes_max as usize {
                    response.status = Some(ContainerStatus::complete(id, &exit));
                    table.mark_output_read(id);
                }
                return Ok(response);
            }
        };
        let logs = launch.borrow_and_update().clone();
        let output = async {
            match &logs {
                Some(logs) => await_bytes(logs, range, deadline, watcher).await,
                None => {
                    sleep_until(deadline).await;
                    MohairReadOutputResponse::default()
                }
            }
        };
        tokio::select! {
            response = output => return Ok(response),
            // The container has been launched, or has ended.
            _ = launch.changed() => {}
        }
    }
}

/// Says why output is lost, for an ended container that has no logs to read. It is not if it printed nothing.
fn loss_without_logs(id: ContainerId, range: Range, table: &ContainerTable) -> Option<&'static str> {
    if table.has_unreadable_logs(id) {
        return Some("its node has restarted, and could not open its logs as its user; see the node's log");
    }
    let has_been_read = range.stdout_offset > 0 || range.stderr_offset > 0;
    has_been_read.then_some("its logs have been truncated")
}

/// Waits for output beyond the offsets of `range`. The response is empty if `deadline` comes first.
async fn await_bytes(
    logs: &Arc<ContainerLogs>,
    range: Range,
    deadline: Instant,
    watcher: &DirWatcher,
) -> MohairReadOutputResponse {
    let first_read = deadline.min(logs.launched() + FIRST_READ_DELAY);
    if Instant::now() < first_read {
        sleep_until(first_read).await;
    }
    let mut watch = None;
    loop {
        let response = read_streams(logs, range).await;
        if !response.stdout().is_empty() || !response.stderr().is_empty() || Instant::now() >= deadline {
            return response;
        }
        // A new watch misses what was written just before it, so the logs are read again first.
        match watch.take() {
            None => watch = Some(watcher.watch(&logs.dir())),
            Some(watch) => tokio::select! {
                () = watch.written() => {}
                () = sleep_until(deadline) => {}
            },
        }
    }
}

/// Reads both streams. A log that cannot be read gives no bytes, and the reason as the response's `loss`.
async fn read_streams(logs: &ContainerLogs, range: Range) -> MohairReadOutputResponse {
    let logs = logs.clone();
    blocking(move || {
        let mut loss = None;
        let mut read = |name, offset| match logs.read(name, offset, range.bytes_max) {
            Ok(bytes) => Some(bytes.into()),
            Err(error) => {
                loss = Some(format!("cannot read {}: {error}", logs.dir().join(name).display()));
                None
            }
        };
        let stdout = read(STDOUT, range.stdout_offset);
        let stderr = read(STDERR, range.stderr_offset);
        MohairReadOutputResponse { stdout, stderr, status: None, loss }
    })
    .await
}
