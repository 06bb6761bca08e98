//! One file system that holds some of the node's directories, and whether it is short of room.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mohair_isolate::TreeSize;

use crate::dirs::Roots;
use crate::health::{Occupancy, Space};
use crate::settings::{DiskSettings, SpaceLimit};

/// The limit for a disk whose loss the node could bear, or for which the settings have no lower one.
const NEARLY_FULL: SpaceLimit = SpaceLimit { used_percent_max: 99.0, free_mb_min: 0 };

/// What a disk can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    Bytes,
    Inodes,
}

#[derive(Debug)]
pub(super) struct Disk {
    pub device: u64,
    pub space: Space,
    pub roots: Vec<PathBuf>,
    /// How full the disk may get before a container is stopped.
    limit: SpaceLimit,
}

impl Disk {
    /// Reads every disk that holds one of `roots`, and leaves out the roots that cannot be read. This blocks.
    pub(super) fn read_all(roots: &Roots, settings: &DiskSettings) -> Vec<Self> {
        let mut disks = BTreeMap::new();
        for root in roots.all() {
            let (Ok(metadata), Ok(space)) = (root.metadata(), Space::of(root)) else { continue };
            let device = metadata.dev();
            let disk =
                disks.entry(device).or_insert(Self { device, space, roots: Vec::new(), limit: NEARLY_FULL });
            disk.roots.push(root.clone());
        }
        let is_good = |root: &&PathBuf| {
            disks.values().any(|disk| disk.roots.contains(root) && disk.space.check(settings.limit).is_ok())
        };
        let has_enough = |all: &[PathBuf]| settings.is_enough(all.iter().filter(is_good).count(), all.len());
        // A container may use up a disk that the node can do without, as it may on Hadoop.
        if settings.interval.is_some() && !(has_enough(&roots.local) && has_enough(&roots.logs)) {
            let used_percent_max = settings.limit.used_percent_max.min(NEARLY_FULL.used_percent_max);
            disks
                .values_mut()
                .for_each(|disk| disk.limit = SpaceLimit { used_percent_max, ..settings.limit });
        }
        disks.into_values().collect()
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    pub(super) fn occupancy(&self, resource: Resource) -> Occupancy {
        match resource {
            Resource::Bytes => self.space.bytes,
            Resource::Inodes => self.space.inodes,
        }
    }

    pub(super) fn is_out_of(&self, resource: Resource) -> bool {
        match resource {
            Resource::Bytes => self.space.is_out_of_bytes(),
            Resource::Inodes => self.space.is_out_of_inodes(),
        }
    }

    /// Whether the disk would be past its limit with this `occupancy` of `resource`.
    pub(super) fn is_short(&self, resource: Resource, occupancy: Occupancy) -> bool {
        occupancy.used_percent() > self.limit.used_percent_max
            || (resource == Resource::Bytes && occupancy.free >> 20 < self.limit.free_mb_min)
    }

    pub(super) fn is_low_on(&self, resource: Resource) -> bool {
        self.is_out_of(resource) || self.is_short(resource, self.occupancy(resource))
    }

    /// The same disk, as full as it is at this moment. This blocks.
    pub(super) fn read_again(&self) -> Option<Self> {
        Some(Self { space: Space::of(self.roots.first()?).ok()?, roots: self.roots.clone(), ..*self })
    }
}

impl Resource {
    pub(super) const ALL: [Self; 2] = [Self::Bytes, Self::Inodes];

    pub(super) fn in_tree(self, size: &TreeSize) -> u64 {
        match self {
            Self::Bytes => size.bytes,
            Self::Inodes => size.files,
        }
    }

    pub(super) fn describe(self, amount: u64) -> String {
        match self {
            Self::Bytes => format!("{:.1} MB", amount as f64 / f64::from(1 << 20)),
            Self::Inodes => format!("{amount} files"),
        }
    }
}
