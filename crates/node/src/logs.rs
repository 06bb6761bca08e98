//! A container's log directory: where it is, and how to read what is in it.
//!
//! A container controls its log directory, so every file is opened as its user, and never through a link.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mohair_isolate::Files;
use mohair_model::ContainerId;
use tokio::time::Instant;

pub(crate) const STDOUT: &str = "stdout";
pub(crate) const STDERR: &str = "stderr";
/// Where the launch script's own output goes, and whatever its command does not redirect.
pub(crate) const SCRIPT_STDOUT: &str = "prelaunch.out";
pub(crate) const SCRIPT_STDERR: &str = "prelaunch.err";

const TAIL_LINES_MAX: usize = 20;

/// An application's log directory on one disk. Its containers share this, because a busy node remembers
/// thousands of them.
#[derive(Debug)]
pub(crate) struct ApplicationLogDir {
    pub files: Files,
    pub dir: PathBuf,
}

/// A launched container's log directory. The table keeps it after the exit, so that the output can still be
/// read.
#[derive(Debug)]
pub(crate) struct ContainerLogs {
    parent: Arc<ApplicationLogDir>,
    id: ContainerId,
    launched: Instant,
    /// Whether a master has yet to read the output to its end.
    pub is_awaited: bool,
    silent: AtomicBool,
}

/// The end of a log.
#[derive(Debug)]
pub(crate) struct LogTail {
    pub name: String,
    pub text: String,
}

impl Clone for ContainerLogs {
    fn clone(&self) -> Self {
        Self { parent: self.parent.clone(), silent: self.is_silent().into(), ..*self }
    }
}

impl ContainerLogs {
    pub(crate) fn new(parent: Arc<ApplicationLogDir>, id: ContainerId, is_awaited: bool) -> Self {
        Self { parent, id, launched: Instant::now(), is_awaited, silent: false.into() }
    }

    pub(crate) fn files(&self) -> &Files {
        &self.parent.files
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.parent.dir.join(self.id.to_string())
    }

    pub(crate) fn launched(&self) -> Instant {
        self.launched
    }

    /// Records that the container ended without any output, so that there is nothing to read or to remember.
    pub(crate) fn mark_silent(&self) {
        self.silent.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.silent.load(Ordering::Relaxed)
    }

    /// The last lines that the launch script and the program wrote to stderr. This blocks.
    pub(crate) fn error_tails(&self, bytes_max: u64) -> Vec<LogTail> {
        let mut logs = self.files().list(&self.dir()).unwrap_or_default();
        logs.retain(|log| !log.is_dir && log.bytes > 0);
        logs.sort_by_key(|log| std::cmp::Reverse(log.modified));
        let names = || logs.iter().filter_map(|log| Some((log.name.to_str()?, log.bytes)));
        // Applications choose the name: stderr, AppMaster.stderr, taskmanager.err.
        let is_programs = |name: &str| {
            name != SCRIPT_STDERR && (name.to_ascii_lowercase().contains(STDERR) || name.ends_with(".err"))
        };
        let of_script = names().find(|(name, _)| *name == SCRIPT_STDERR);
        let of_program = names().find(|(name, _)| is_programs(name));
        let tail = |(name, length): (&str, u64)| {
            let bytes = self.read(name, length.saturating_sub(bytes_max), bytes_max).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.trim_end().lines().collect();
            // The first line is cut short, unless the whole log fits.
            let first = lines.len().saturating_sub(TAIL_LINES_MAX).max(usize::from(length > bytes_max));
            let text = lines.get(first.min(lines.len().checked_sub(1)?)..)?.join("\n");
            Some(LogTail { name: name.to_owned(), text })
        };
        [of_script, of_program].into_iter().flatten().filter_map(tail).collect()
    }

    /// Reads up to `bytes_max` bytes of the log `name`, from `offset` on. This blocks.
    pub(crate) fn read(&self, name: &str, offset: u64, bytes_max: u64) -> io::Result<Vec<u8>> {
        let mut file = self.files().open_read(&self.dir().join(name)).map_err(|error| error.kind())?;
        let unread = file.metadata()?.len().checked_sub(offset);
        let length = unread.ok_or_else(|| io::Error::other("it has been truncated"))?.min(bytes_max);
        let mut bytes = Vec::with_capacity(length as usize);
        if length > 0 {
            file.seek(SeekFrom::Start(offset))?;
            file.take(length).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }
}
