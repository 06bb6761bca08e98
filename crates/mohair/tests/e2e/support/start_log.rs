//! A file in which tasks record their own starts, so that a test need not take Mohair's word for what ran.

use std::fs;
use std::path::{Path, PathBuf};

use super::wait_for;

/// Put [`StartLog::record`] in a task's script, and read [`StartLog::starts`] afterwards. A task can also
/// wait at a gate until the test opens it.
pub struct StartLog {
    starts: PathBuf,
    gate: PathBuf,
}

impl StartLog {
    pub fn new(dir: &Path, name: &str) -> Self {
        let starts = dir.join(format!("{name}.starts"));
        let gate = dir.join(format!("{name}.gate"));
        fs::write(&starts, "").unwrap();
        Self { starts, gate }
    }

    /// A shell command that records the container's id and its node's host.
    pub fn record(&self) -> String {
        format!("echo $CONTAINER_ID $NM_HOST >> {}", self.starts.display())
    }

    /// A shell command that waits until the gate is [opened](Self::open_gate), unless the container's number in
    /// the first attempt is at most `passing`.
    pub fn wait_at_gate(&self, passing: u32) -> String {
        let gate = self.gate.display();
        format!(
            "case $CONTAINER_ID in *_01_*) [ ${{CONTAINER_ID##*_}} -le {passing} ];; *) false;; esac \
             || until [ -e {gate} ]; do sleep 0.1; done"
        )
    }

    pub fn open_gate(&self) {
        fs::write(&self.gate, "").unwrap();
    }

    /// Returns one line for each start.
    pub fn starts(&self) -> Vec<String> {
        fs::read_to_string(&self.starts).unwrap().lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_starts(&self, count: usize) {
        wait_for(&format!("{count} tasks to start"), || (self.starts().len() >= count).then_some(()));
    }
}
