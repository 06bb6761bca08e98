//! Stops a container whose logs have grown too large.

use std::path::PathBuf;
use std::time::Duration;

use mohair_conf::{Conf, Finding};
use mohair_isolate::Files;
use mohair_model::{ContainerId, Exit, ExitCause, Sourced, exit_status, printable};

use crate::blocking;

/// Bounds the work of one measurement.
const FOLDERS_MAX: usize = 1000;
const INTERVAL_MIN: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(crate) struct LogLimit {
    interval: Duration,
    folder_bytes_max: Sourced<u64>,
    total_bytes_max: Sourced<u64>,
}

#[derive(Default)]
struct Size {
    total: u64,
    largest_folder: u64,
    largest_file: (u64, PathBuf),
}

impl LogLimit {
    /// `None` if there is no limit.
    pub(crate) fn from_conf(conf: &Conf) -> Result<Option<Self>, Finding> {
        if !conf.flag("yarn.nodemanager.container-log-monitor.enable").value {
            return Ok(None);
        }
        Ok(Some(Self {
            interval: conf
                .millis("yarn.nodemanager.container-log-monitor.interval-ms")?
                .value
                .max(INTERVAL_MIN),
            folder_bytes_max: conf.get("yarn.nodemanager.container-log-monitor.dir-size-limit-bytes")?,
            total_bytes_max: conf.get("yarn.nodemanager.container-log-monitor.total-size-limit-bytes")?,
        }))
    }
}

/// Completes only when the logs in `folders`, one on each disk, pass a limit.
pub(super) async fn until_passed(
    limit: LogLimit,
    id: ContainerId,
    files: Files,
    folders: Vec<PathBuf>,
) -> Exit {
    loop {
        tokio::time::sleep(limit.interval).await;
        let (files, folders) = (files.clone(), folders.clone());
        let size = blocking(move || measure(&files, folders)).await;
        let measures = [(size.largest_folder, &limit.folder_bytes_max), (size.total, &limit.total_bytes_max)];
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

fn measure(files: &Files, folders: Vec<PathBuf>) -> Size {
    let mut size = Size::default();
    for top in folders {
        let (mut bytes, mut unread) = (0u64, vec![top]);
        for _ in 0..FOLDERS_MAX {
            let Some(folder) = unread.pop() else { break };
            for entry in files.list(&folder).unwrap_or_default() {
                let path = folder.join(entry.name);
                if entry.is_dir {
                    unread.push(path);
                    continue;
                }
                bytes = bytes.saturating_add(entry.bytes);
                size.largest_file = size.largest_file.max((entry.bytes, path));
            }
        }
        size.total = size.total.saturating_add(bytes);
        size.largest_folder = size.largest_folder.max(bytes);
    }
    size
}
