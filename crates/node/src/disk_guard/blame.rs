//! Decides who is filling a disk, in bytes or in inodes.

use crate::health::Occupancy;

/// Writers that together hold less than this share of a disk are not why it is full.
const SHARE_MIN: f64 = 0.02;
/// Growth by less than this share of a disk, such as some lines of a log, counts only when as little is free.
const GROWTH_MIN: f64 = 0.0005;

/// What a container, or an application's shared directory, holds of a disk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Amount {
    pub total: u64,
    /// The growth since the disk was last measured with room on it, if the size at that time is known.
    pub growth: Option<u64>,
}

/// The indexes of those in `held` that are filling a disk whose use has risen by `disk_growth`.
pub(super) fn culprits(disk: Occupancy, disk_growth: u64, is_exhausted: bool, held: &[Amount]) -> Vec<usize> {
    let writers = fastest_writers(disk, disk_growth, held);
    if !writers.is_empty() || !is_exhausted {
        return writers;
    }
    // A writer that filled the disk while the node was away has had no room to grow since.
    Vec::from_iter(held.iter().position(|amount| amount.growth.is_none() && amount.total > disk.used / 2))
}

/// A disk can fill for other reasons. So none is blamed unless `held` accounts for most of the growth, and
/// the fastest writers hold more than is left.
fn fastest_writers(disk: Occupancy, disk_growth: u64, held: &[Amount]) -> Vec<usize> {
    let growths = || held.iter().filter_map(|amount| amount.growth);
    let fastest = growths().max().unwrap_or(0);
    let growth_min = ((disk.size() as f64 * GROWTH_MIN) as u64).min(disk.free / 2);
    if fastest == 0 || growths().sum::<u64>() < growth_min.max(disk_growth / 2) {
        return Vec::new();
    }
    let is_fast = |amount: &Amount| amount.growth.is_some_and(|growth| growth > fastest / 2);
    let fast = || held.iter().enumerate().filter(|(_, amount)| is_fast(amount));
    let share_min = (disk.size() as f64 * SHARE_MIN) as u64;
    if fast().map(|(_, amount)| amount.total).sum::<u64>() < disk.free.max(share_min) {
        return Vec::new();
    }
    let largest = fast().map(|(_, amount)| amount.total).max().unwrap_or(0);
    fast().filter(|(_, amount)| amount.total >= share_min.min(largest) / 2).map(|(index, _)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a disk of a million, with each container's total and growth.
    fn blamed(free: u64, disk_growth: u64, held: &[(u64, Option<u64>)]) -> Vec<usize> {
        let held: Vec<_> = held.iter().map(|&(total, growth)| Amount { total, growth }).collect();
        culprits(Occupancy { used: 1_000_000 - free, free }, disk_growth, free == 0, &held)
    }

    #[test]
    fn the_writer_is_blamed_and_not_a_larger_or_a_small_neighbour() {
        assert_eq!(blamed(90_000, 2000, &[(500_000, Some(0)), (400_000, Some(1000)), (900, Some(900))]), [1]);
        assert_eq!(blamed(90_000, 1100, &[(500_000, Some(100)), (400_000, Some(1000))]), [1]);
    }

    #[test]
    fn many_small_writers_are_blamed_together() {
        assert_eq!(blamed(90_000, 2000, &[(4_000, Some(10)); 200]).len(), 200);
    }

    #[test]
    fn a_disk_that_others_filled_costs_no_container() {
        assert!(blamed(0, 300_000, &[(700_000, Some(4000)), (100, Some(100))]).is_empty());
        assert!(blamed(90_000, 1000, &[(30_000, Some(1000)), (500_000, Some(4))]).is_empty());
        assert!(blamed(90_000, 0, &[(500_000, Some(4))]).is_empty());
    }

    #[test]
    fn size_alone_counts_only_on_an_exhausted_disk_and_where_growth_is_unknown() {
        assert!(blamed(90_000, 0, &[(900_000, None)]).is_empty());
        assert!(blamed(0, 0, &[(900_000, Some(0))]).is_empty());
        assert_eq!(blamed(0, 0, &[(100, None), (900_000, None)]), [1]);
    }
}
