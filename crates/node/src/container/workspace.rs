//! The directories and GPUs of one container.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mohair_isolate::Files;

use crate::deletion::DeletionService;
use crate::dirs::Roots;
use crate::gpu::GpuAssignment;

/// What a container has to itself. Dropping this deletes the working directory and frees the GPUs, so a
/// launch that is abandoned at any step leaves nothing behind.
pub(super) struct Workspace {
    /// Access to files as the container's user.
    pub files: Files,
    /// The roots that were good when the container was prepared.
    pub roots: Arc<Roots>,
    pub work_dir: PathBuf,
    /// The directory that gets stdout and stderr.
    pub log_dir: PathBuf,
    /// The container's log directory on each disk, `log_dir` among them.
    pub log_dirs: Vec<PathBuf>,
    /// This is `None` without the GPU plugin.
    pub gpus: Option<GpuAssignment>,
    pub deletions: DeletionService,
    pub deletion_delay: Duration,
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.deletions.remove(std::mem::take(&mut self.work_dir), Some(&self.files), self.deletion_delay);
    }
}
