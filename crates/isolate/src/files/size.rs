//! How much of a disk a tree takes, and how fast it has been growing.

use std::ops::AddAssign;

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

/// A file that was last changed longer ago than this adds nothing to [`Amount::pace`].
const RECENT_SECONDS: f64 = 10.0;
/// Added to every age, so that the file being written at this moment has a finite weight.
const AGE_MIN_SECONDS: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TreeSize {
    pub bytes: Amount,
    /// Folders and links count too, since each takes an inode.
    pub files: Amount,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Amount {
    pub total: u64,
    /// An estimate of the growth in a second: the sum, over recent files, of each one's amount divided by its
    /// age. Two measurements would show no growth once the disk is full.
    pub pace: f64,
}

impl TreeSize {
    /// `now` is by the clock that stamps the files.
    pub(super) fn of_entry(stat: &Stat, now: f64) -> Self {
        let age = (now - change_time(stat)).max(0.0);
        let weight = if age < RECENT_SECONDS { 1.0 / (age + AGE_MIN_SECONDS) } else { 0.0 };
        let amount = |total: u64| Amount { total, pace: total as f64 * weight };
        let names = if FileType::from_raw_mode(stat.st_mode).is_dir() { 1 } else { stat.st_nlink.max(1) };
        Self { bytes: amount((stat.st_blocks as f64 * 512.0 / names as f64) as u64), files: amount(1) }
    }
}

/// In seconds. Unlike the time of modification, a program cannot set it, as `tar` and `cp -p` do.
pub(super) fn change_time(stat: &Stat) -> f64 {
    stat.st_ctime as f64 + stat.st_ctime_nsec as f64 / 1e9
}

impl AddAssign for TreeSize {
    fn add_assign(&mut self, other: Self) {
        for (own, more) in [(&mut self.bytes, other.bytes), (&mut self.files, other.files)] {
            own.total = own.total.saturating_add(more.total);
            own.pace += more.pace;
        }
    }
}
