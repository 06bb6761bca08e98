//! How full a disk is, in bytes and in inodes.

use std::io;
use std::path::Path;

use crate::settings::Room;

const KEYS: &str = "yarn.nodemanager.disk-health-checker";
/// With less than either of these, a container's folders and its first line of output may not fit.
const FREE_BYTES_MIN: u64 = 64 << 10;
const FREE_INODES_MIN: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub bytes: Stock,
    /// Both amounts are zero on a file system that has no fixed number of them.
    pub inodes: Stock,
}

/// As `df` counts, so what is reserved for root is neither used nor free.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stock {
    pub used: u64,
    pub free: u64,
}

impl Stock {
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
    pub(crate) fn of(folder: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(folder)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Ok(Self {
            bytes: Stock {
                used: bytes(disk.f_blocks.saturating_sub(disk.f_bfree)),
                free: bytes(disk.f_bavail),
            },
            inodes: Stock { used: disk.f_files.saturating_sub(disk.f_ffree), free: disk.f_favail },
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

    /// The error completes a sentence that starts with the folder.
    pub(crate) fn check(&self, Room { used_percent_max, free_mb_min }: Room) -> Result<(), String> {
        let limit = || {
            format!(
                "above the limit of {used_percent_max}% ({KEYS}.max-disk-utilization-per-disk-percentage)"
            )
        };
        let (bytes_percent, inodes_percent) = (self.bytes.used_percent(), self.inodes.used_percent());
        let free_mb = self.bytes.free >> 20;
        if bytes_percent > used_percent_max {
            Err(format!("is {bytes_percent:.1}% full, {}", limit()))
        } else if inodes_percent > used_percent_max {
            Err(format!("has {inodes_percent:.1}% of its inodes in use, {}", limit()))
        } else if free_mb < free_mb_min {
            Err(format!(
                "has {free_mb} MB free, below the limit of {free_mb_min} MB ({KEYS}.min-free-space-per-disk-mb)"
            ))
        } else if self.is_out_of_bytes() {
            Err("is full".to_owned())
        } else if self.is_out_of_inodes() {
            Err("has no inodes left".to_owned())
        } else {
            Ok(())
        }
    }
}
