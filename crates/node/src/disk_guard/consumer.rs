//! What a container or an application uses of one disk, and what is done if that is filling the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mohair_isolate::{FileOp, Launcher, Tree};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};

use super::blame::Amount;
use super::disk::{Disk, Resource};
use super::history::Baseline;

/// How much of each log is left to a container that was stopped.
pub(super) const KEPT_LOG_BYTES: u64 = 64 << 10;

/// A container's own directories, or one shared directory of an application.
pub(super) struct Consumer {
    /// The running containers that may be writing to these directories.
    pub containers: Vec<ContainerId>,
    /// Each directory with its size.
    pub trees: Vec<(Tree, u64)>,
    /// Whether the directories were in use before this run, so that they cannot be taken to have started
    /// empty.
    pub is_recovered: bool,
    /// Whether the directories are about to be deleted.
    pub is_evicted: bool,
}

/// The decision to stop a container that is filling a disk.
#[derive(Clone, Debug)]
pub(super) struct Eviction {
    pub exit: Exit,
    /// What is deleted in its application's shared directory, once the container has ended.
    pub deletions: Vec<FileOp>,
}

impl Consumer {
    pub(super) fn amount(&self, baseline: Option<&Baseline>) -> Amount {
        let growth = |(tree, size): &(Tree, u64)| {
            let before = baseline?.sizes.get(tree).copied().or((!self.is_recovered).then_some(0))?;
            Some(i128::from(*size) - i128::from(before))
        };
        let growth: Option<i128> = self.trees.iter().map(growth).sum();
        Amount { total: self.total(), growth: growth.map(|growth| growth.try_into().unwrap_or(0)) }
    }

    pub(super) fn total(&self) -> u64 {
        self.trees.iter().map(|(_, size)| size).sum()
    }

    /// The containers to stop for this consumer, which has `amount` of the disk. This blocks.
    pub(super) fn evictions(
        &self,
        amount: Amount,
        disk: &Disk,
        resource: Resource,
        launcher: &Launcher,
    ) -> Vec<(ContainerId, Eviction)> {
        let Some((tree, size)) = self.trees.iter().max_by_key(|(_, size)| size) else { return Vec::new() };
        let (culprits, deletions) = match tree {
            Tree::Whole(_) => (self.containers.clone(), Vec::new()),
            Tree::Shared(dir) => {
                let writers = match resource {
                    Resource::Bytes => self.writers(dir, amount, disk, launcher),
                    Resource::Inodes => None,
                };
                writers.unwrap_or((self.containers.clone(), vec![FileOp::ClearShared { path: dir.clone() }]))
            }
        };
        let (writer, deleted) = match tree {
            Tree::Whole(_) => ("it", "Its files"),
            Tree::Shared(_) => ("its application", "The files that filled that folder, and its own,"),
        };
        let eviction = |id| {
            let diagnostics = format!(
                "Container {id} was stopped for filling a disk: {writer} had written {} in {}, and the disk had room \
                 for {} more.\n{deleted} were deleted, but for the first {} KB of its logs. \
                 Make it write less, or use a larger disk.",
                resource.describe(*size),
                tree.dir().display(),
                resource.describe(disk.occupancy(resource).free),
                KEPT_LOG_BYTES >> 10,
            );
            let exit = Exit::new(exit_status::EXCESS_LOGS, ExitCause::FilledDisk, diagnostics);
            (id, Eviction { exit, deletions: deletions.clone() })
        };
        culprits.into_iter().map(eviction).collect()
    }

    /// The containers that have large files open for writing in a shared directory, and the deletion of those
    /// files. The result is `None` unless that gives the disk enough room.
    fn writers(
        &self,
        shared: &Path,
        amount: Amount,
        disk: &Disk,
        launcher: &Launcher,
    ) -> Option<(Vec<ContainerId>, Vec<FileOp>)> {
        let bytes_min = amount.growth.unwrap_or(amount.total) / 2;
        let mut open = launcher.find_writers(shared).ok()?;
        open.retain(|file| file.bytes >= bytes_min && self.containers.contains(&file.container));
        let writers: BTreeSet<ContainerId> = open.iter().map(|file| file.container).collect();
        let files: BTreeMap<PathBuf, u64> = open.into_iter().map(|file| (file.path, file.bytes)).collect();
        let occupancy = disk.occupancy(Resource::Bytes).after_freeing(files.values().sum());
        if files.is_empty() || disk.is_short(Resource::Bytes, occupancy) {
            return None;
        }
        Some((Vec::from_iter(writers), files.into_keys().map(|path| FileOp::Remove { path }).collect()))
    }
}
