//! Stops a container whose logs have grown too large.

use std::path::PathBuf;

use mohair_isolate::Files;
use mohair_model::{ContainerId, Exit, ExitCause, exit_status, printable};

use crate::blocking::blocking;
use crate::settings::LogLimit;

/// Bounds the work of one measurement.
const DIRS_MAX: usize = 1000;

/// The size of a container's logs, in bytes.
#[derive(Default)]
struct Size {
    total: u64,
    largest_dir: u64,
    largest_file: (u64, PathBuf),
}

/// Completes only when the logs in `dirs`, one on each disk, exceed a limit. It returns the exit to report.
pub(super) async fn until_exceeded(
    limit: &LogLimit,
    id: ContainerId,
    files: &Files,
    dirs: &[PathBuf],
) -> Exit {
    loop {
        tokio::time::sleep(limit.interval).await;
        let files = files.clone();
        let dirs = dirs.to_vec();
        let size = blocking(move || measure(&files, dirs)).await;
        let measures = [(size.largest_dir, &limit.dir_bytes_max), (size.total, &limit.total_bytes_max)];
        if let Some((bytes, max)) = measures.into_iter().find(|(bytes, max)| *bytes > max.value) {
            let (file_bytes, file) = size.largest_file;
            let diagnostics = format!(
                "Container {id} was killed for passing its log size limit: {bytes} bytes of {}. The largest log is {}, \
                 with {file_bytes} bytes.\nLog less, or raise {}.",
                max.value,
                printable(&file.to_string_lossy()),
                max.origin.key,
            );
            return Exit::new(exit_status::EXCESS_LOGS, ExitCause::LogLimit, diagnostics);
        }
    }
}

fn measure(files: &Files, dirs: Vec<PathBuf>) -> Size {
    let mut size = Size::default();
    for top in dirs {
        let mut bytes = 0u64;
        let mut unread = vec![top];
        for _ in 0..DIRS_MAX {
            let Some(dir) = unread.pop() else { break };
            for entry in files.list(&dir).unwrap_or_default() {
                let path = dir.join(entry.name);
                if entry.is_dir {
                    unread.push(path);
                    continue;
                }
                bytes = bytes.saturating_add(entry.bytes);
                size.largest_file = size.largest_file.max((entry.bytes, path));
            }
        }
        size.total = size.total.saturating_add(bytes);
        size.largest_dir = size.largest_dir.max(bytes);
    }
    size
}
