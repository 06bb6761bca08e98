//! Hadoop's disk checks: a folder is bad if it cannot be written or has too little room.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mohair_isolate::Files;

use super::space::Space;
use crate::folders::{PRIVATE, Roots, SHARED};
use crate::settings::DiskSettings;

#[derive(Debug)]
pub(super) struct Disks {
    roots: Roots,
    files: Files,
    settings: DiskSettings,
    /// A name that no other node uses, since nodes may share a log folder.
    probe: String,
    /// What was wrong with each bad folder at the last check.
    faults: HashMap<PathBuf, String>,
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub good: Arc<Roots>,
    pub is_enough: bool,
    /// Empty if every folder is good.
    pub complaint: String,
}

impl Verdict {
    pub(super) fn trusting(roots: &Roots) -> Self {
        Self { good: Arc::new(roots.clone()), is_enough: true, complaint: String::new() }
    }
}

impl Disks {
    pub(super) fn new(roots: Roots, files: Files, settings: DiskSettings) -> Self {
        let probe = format!(".disk-check-{:x}", RandomState::new().hash_one(0));
        Self { roots, files, settings, probe, faults: HashMap::new() }
    }

    /// As of the last check.
    pub(super) fn bad(&self) -> HashSet<PathBuf> {
        self.faults.keys().cloned().collect()
    }

    /// Blocks.
    pub(super) fn check(&mut self) -> Verdict {
        let fault = |root: &PathBuf| Some((root.clone(), self.examine(root).err()?));
        self.faults = self.roots.all().filter_map(fault).collect();

        let (mut is_enough, mut complaints) = (true, Vec::new());
        let mut sift = |name: &str, all: &[PathBuf]| {
            let (bad, good): (Vec<_>, Vec<_>) =
                all.iter().cloned().partition(|it| self.faults.contains_key(it));
            is_enough &= self.settings.is_enough(good.len(), all.len());
            if !bad.is_empty() {
                let faults: Vec<_> = bad.iter().map(|root| self.faults[root].as_str()).collect();
                complaints.push(format!(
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
        Verdict { good: Arc::new(good), is_enough, complaint: complaints.join("; ") }
    }

    fn examine(&self, root: &Path) -> Result<(), String> {
        let was_bad = self.faults.contains_key(root);
        if !root.exists() {
            // If it cannot be made again, the next step says why.
            let _ = self.files.claim_dir(root, SHARED);
        }
        let unusable = |error: &dyn Display| format!("{} is unusable ({error})", root.display());
        let space = Space::of(root).map_err(|error| unusable(&error))?;
        let room = if was_bad { self.settings.to_return } else { self.settings.to_stay };
        space.check(room).map_err(|fault| format!("{} {fault}", root.display()))?;

        let probe = root.join(&self.probe);
        let written = self
            .files
            .claim_dir(&probe, PRIVATE)
            .and_then(|()| self.files.write_private(&probe.join("file"), b"."));
        written.and(self.files.remove(&probe)).map_err(|error| unusable(&error.cause))
    }
}
