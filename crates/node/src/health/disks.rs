//! Hadoop's disk checks: a directory is bad if it cannot be written or has too little room.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mohair_isolate::{FileError, Files};

use super::space::{Shortage, Space};
use crate::dirs::{PRIVATE_MODE, Roots, SHARED_MODE};
use crate::settings::DiskSettings;

#[derive(Debug)]
pub(super) struct Disks {
    roots: Roots,
    files: Files,
    settings: DiskSettings,
    /// The name of the directory that a check writes. No other node uses it, because nodes may share a log
    /// root.
    probe: String,
    /// What was wrong with each bad root at the last check.
    faults: HashMap<PathBuf, RootFault>,
}

/// Why a root is bad. Each message completes a sentence that starts with the root's path.
#[derive(Debug, thiserror::Error)]
enum RootFault {
    #[error("is unusable ({0})")]
    Unreadable(#[from] io::Error),
    #[error("is unusable ({})", .0.cause)]
    Unwritable(#[from] FileError),
    #[error(transparent)]
    Full(#[from] Shortage),
}

/// The result of one check of all the roots.
#[derive(Debug)]
pub(super) struct DiskReport {
    pub good: Arc<Roots>,
    /// Whether enough roots are good for the node to be healthy.
    pub is_enough: bool,
    /// The text for the health report, which is empty if every root is good.
    pub problem: String,
}

impl DiskReport {
    pub(super) fn all_good(roots: &Roots) -> Self {
        Self { good: Arc::new(roots.clone()), is_enough: true, problem: String::new() }
    }
}

impl Disks {
    pub(super) fn new(roots: Roots, files: Files, settings: DiskSettings) -> Self {
        let probe = format!(".disk-check-{:x}", RandomState::new().hash_one(0));
        Self { roots, files, settings, probe, faults: HashMap::new() }
    }

    /// The roots that were bad at the last check.
    pub(super) fn bad(&self) -> HashSet<PathBuf> {
        self.faults.keys().cloned().collect()
    }

    /// Checks every root. This blocks.
    pub(super) fn check(&mut self) -> DiskReport {
        let fault = |root: &PathBuf| Some((root.clone(), self.examine(root).err()?));
        self.faults = self.roots.all().filter_map(fault).collect();

        let mut is_enough = true;
        let mut problems = Vec::new();
        let mut sift = |name: &str, all: &[PathBuf]| {
            let (bad, good): (Vec<_>, Vec<_>) =
                all.iter().cloned().partition(|root| self.faults.contains_key(root));
            is_enough &= self.settings.is_enough(good.len(), all.len());
            if !bad.is_empty() {
                let faults: Vec<_> =
                    bad.iter().map(|root| format!("{} {}", root.display(), self.faults[root])).collect();
                problems.push(format!(
                    "{}/{} {name} are bad: {}",
                    bad.len(),
                    all.len(),
                    faults.join(", and ")
                ));
            }
            good
        };
        let good =
            Roots { local: sift("local-dirs", &self.roots.local), logs: sift("log-dirs", &self.roots.logs) };
        DiskReport { good: Arc::new(good), is_enough, problem: problems.join("; ") }
    }

    fn examine(&self, root: &Path) -> Result<(), RootFault> {
        let was_bad = self.faults.contains_key(root);
        if !root.exists() {
            // If the root cannot be made again, the next step says why.
            let _ = self.files.claim_dir(root, SHARED_MODE);
        }
        let limit = if was_bad { self.settings.return_limit } else { self.settings.limit };
        Space::of(root)?.check(limit)?;

        let probe = root.join(&self.probe);
        let written = self
            .files
            .claim_dir(&probe, PRIVATE_MODE)
            .and_then(|()| self.files.write_private(&probe.join("file"), b"."));
        Ok(written.and(self.files.remove(&probe))?)
    }
}
