//! How full a disk is, in bytes and in inodes.

use std::io;
use std::path::Path;

use crate::settings::SpaceLimit;

const KEYS: &str = "yarn.nodemanager.disk-health-checker";
/// With less than either of these, a container's directories and its first line of output may not fit.
const FREE_BYTES_MIN: u64 = 64 << 10;
const FREE_INODES_MIN: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub bytes: Occupancy,
    /// Both amounts are zero on a file system that has no fixed number of them.
    pub inodes: Occupancy,
}

/// Bytes or inodes, as `df` counts them. What is reserved for root is neither used nor free.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occupancy {
    pub used: u64,
    pub free: u64,
}

/// Why a disk counts as full. Each message completes a sentence that starts with a directory on it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Shortage {
    #[error(
        "is {percent:.1}% full, above the limit of {limit}% ({KEYS}.max-disk-utilization-per-disk-percentage)"
    )]
    BytesUsed { percent: f64, limit: f64 },
    #[error(
        "has {percent:.1}% of its inodes in use, above the limit of {limit}% \
         ({KEYS}.max-disk-utilization-per-disk-percentage)"
    )]
    InodesUsed { percent: f64, limit: f64 },
    #[error("has {free_mb} MB free, below the limit of {limit_mb} MB ({KEYS}.min-free-space-per-disk-mb)")]
    FreeSpace { free_mb: u64, limit_mb: u64 },
    #[error("is full")]
    OutOfBytes,
    #[error("has no inodes left")]
    OutOfInodes,
}

impl Occupancy {
    pub(crate) fn size(self) -> u64 {
        self.used.saturating_add(self.free)
    }

    pub(crate) fn after_freeing(self, amount: u64) -> Self {
        Self { used: self.used.saturating_sub(amount), free: self.free.saturating_add(amount) }
    }

    pub(crate) fn used_percent(self) -> f64 {
        100.0 * self.used as f64 / self.size().max(1) as f64
    }
}

impl Space {
    pub(crate) fn of(dir: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(Self {
            bytes: Occupancy {
                used: bytes(disk.f_blocks.saturating_sub(disk.f_bfree)),
                free: bytes(disk.f_bavail),
            },
            inodes: Occupancy { used: disk.f_files.saturating_sub(disk.f_ffree), free: disk.f_favail },
        })
    }

    pub(crate) fn is_out_of_bytes(&self) -> bool {
        self.bytes.size() > 0 && self.bytes.free < FREE_BYTES_MIN
    }

    pub(crate) fn is_out_of_inodes(&self) -> bool {
        self.inodes.size() > 0 && self.inodes.free < FREE_INODES_MIN
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_out_of_bytes() || self.is_out_of_inodes()
    }

    pub(crate) fn check(
        &self,
        SpaceLimit { used_percent_max, free_mb_min }: SpaceLimit,
    ) -> Result<(), Shortage> {
        let bytes_percent = self.bytes.used_percent();
        let inodes_percent = self.inodes.used_percent();
        let free_mb = self.bytes.free >> 20;
        if bytes_percent > used_percent_max {
            Err(Shortage::BytesUsed { percent: bytes_percent, limit: used_percent_max })
        } else if inodes_percent > used_percent_max {
            Err(Shortage::InodesUsed { percent: inodes_percent, limit: used_percent_max })
        } else if free_mb < free_mb_min {
            Err(Shortage::FreeSpace { free_mb, limit_mb: free_mb_min })
        } else if self.is_out_of_bytes() {
            Err(Shortage::OutOfBytes)
        } else if self.is_out_of_inodes() {
            Err(Shortage::OutOfInodes)
        } else {
            Ok(())
        }
    }
}
