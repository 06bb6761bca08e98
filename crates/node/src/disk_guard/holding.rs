//! What a container or an application holds of one disk, and what is done if that is filling it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mohair_isolate::{FileOp, Launcher, Tree};
use mohair_model::{ContainerId, Exit, ExitCause, exit_status};

use super::KEPT_LOG_BYTES;
use super::blame::Amount;
use super::disk::{Disk, Resource};
use super::history::Baseline;

/// A container's own folders, or one shared folder of an application.
pub(super) struct Holding {
    /// The running containers that may be writing to it.
    pub containers: Vec<ContainerId>,
    pub trees: Vec<(Tree, u64)>,
    /// It was in use before this node started, so it cannot be taken to have started empty.
    pub is_adopted: bool,
    /// It is about to be deleted.
    pub is_condemned: bool,
}

/// For a container that has been found to be filling a disk.
#[derive(Clone, Debug)]
pub(super) struct Verdict {
    pub exit: Exit,
    /// What is deleted in its application's shared folder, once it has ended.
    pub deletions: Vec<FileOp>,
}

impl Holding {
    pub(super) fn amount(&self, baseline: Option<&Baseline>) -> Amount {
        let growth = |(tree, size): &(Tree, u64)| {
            let before = baseline?.sizes.get(tree).copied().or((!self.is_adopted).then_some(0))?;
            Some(i128::from(*size) - i128::from(before))
        };
        let growth: Option<i128> = self.trees.iter().map(growth).sum();
        Amount { total: self.total(), growth: growth.map(|growth| growth.try_into().unwrap_or(0)) }
    }

    pub(super) fn total(&self) -> u64 {
        self.trees.iter().map(|(_, size)| size).sum()
    }

    /// The containers to stop for this holding, which has `amount` of the disk. Blocks.
    pub(super) fn verdicts(
        &self,
        amount: Amount,
        disk: &Disk,
        resource: Resource,
        launcher: &Launcher,
    ) -> Vec<(ContainerId, Verdict)> {
        let Some((tree, size)) = self.trees.iter().max_by_key(|(_, size)| size) else { return Vec::new() };
        let (culprits, deletions) = match tree {
            Tree::Whole(_) => (self.containers.clone(), Vec::new()),
            Tree::Shared(folder) => {
                let writers = match resource {
                    Resource::Bytes => self.writers(folder, amount, disk, launcher),
                    Resource::Inodes => None,
                };
                writers
                    .unwrap_or((self.containers.clone(), vec![FileOp::ClearShared { path: folder.clone() }]))
            }
        };
        let (writer, deleted) = match tree {
            Tree::Whole(_) => ("it", "Its files"),
            Tree::Shared(_) => ("its application", "The files that filled that folder, and its own,"),
        };
        let verdict = |id| {
            let diagnostics = format!(
                "Container {id} was stopped for filling a disk: {writer} had written {} in {}, and the disk had room \
                 for {} more.\n{deleted} were deleted, but for the first {} KB of its logs. \
                 Make it write less, or use a larger disk.",
                resource.describe(*size),
                tree.folder().display(),
                resource.describe(disk.stock(resource).free),
                KEPT_LOG_BYTES >> 10,
            );
            let exit = Exit::new(exit_status::EXCESS_LOGS, ExitCause::FilledDisk, diagnostics);
            (id, Verdict { exit, deletions: deletions.clone() })
        };
        culprits.into_iter().map(verdict).collect()
    }

    /// Those that have large files open for writing in a shared folder, and the deletion of these files.
    /// `None` unless that gives the disk enough room.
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
        let stock = disk.stock(Resource::Bytes).after_freeing(files.values().sum());
        if files.is_empty() || disk.is_short(Resource::Bytes, stock) {
            return None;
        }
        Some((Vec::from_iter(writers), files.into_keys().map(|path| FileOp::Remove { path }).collect()))
    }
}
